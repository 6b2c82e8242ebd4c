"""Type aliases."""

from collections.abc import Iterable
from typing import Any, Protocol, TypeAlias

import numpy.typing as npt

HostArray: TypeAlias = npt.NDArray[Any]
Array: TypeAlias = npt.NDArray[Any]
"""A NumPy or a CuPy array. Shared code uses only their common API, so it is type-checked against NumPy's."""


class DLPackProducer(Protocol):
    """An array of another library, such as a PyTorch tensor."""

    def __dlpack_device__(self) -> tuple[int, int]: ...


ArrayLike: TypeAlias = npt.ArrayLike | DLPackProducer
"""Any value that a caller may pass as an array."""
Images: TypeAlias = ArrayLike | Iterable[object]
"""An array with the batch axis first, or an iterable of arrays, PIL images and paths. Items are validated when read."""
Rows: TypeAlias = Array | slice
"""A row selector: an index array, a boolean mask or a slice."""
Shape: TypeAlias = tuple[int, int]
"""An image's (height, width)."""
Label: TypeAlias = Any
"""A class label, such as a name or a number, of the type that the caller passed."""
