"""Selection of the narrowest dtype for integer counts."""

from typing import Any

import numpy as np

from fastrkr.typing import Array


def get_count_dtype(array: Array) -> np.dtype[Any]:
    """Return uint8 or uint16 if `array` holds integers that fit, since those kernels are several times faster."""
    if array.dtype.kind not in "iu" or array.dtype in (np.uint8, np.uint16) or not array.size:
        return array.dtype
    low, high = int(array.min()), int(array.max())  # synchronizes with the device
    return np.min_scalar_type(high) if low >= 0 and high < 1 << 16 else array.dtype
