"""Moving arrays to a device that has passed the self-test."""

from fastrkr import backend
from fastrkr.device_selection import select_device
from fastrkr.ops.check_cases import KERNEL_SUITE
from fastrkr.typing import Array, ArrayLike


def to_device(x: ArrayLike, device: str) -> Array:
    """Return `x` on a device, without a copy if it is already there.

    Parameters
    ----------
    x : array
        A NumPy or CuPy array, or any DLPack producer.
    device : str
        "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    numpy.ndarray or cupy.ndarray
    """
    return backend.to_device(x, select_device(device, [KERNEL_SUITE]).device)
