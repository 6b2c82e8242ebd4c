"""Queries of NVIDIA's driver. They do not need CuPy, so they can determine which CuPy package to install."""

import ctypes
import sys
from typing import NamedTuple

_CAPABILITY_MAJOR_ATTRIBUTE = 75  # values of the driver's CUdevice_attribute enumeration
_CAPABILITY_MINOR_ATTRIBUTE = 76


class DriverInfo(NamedTuple):
    cuda: tuple[int, int]
    """The newest CUDA version that the driver supports."""
    capability: tuple[int, int]
    """The compute capability of the first GPU."""

    @property
    def extra(self) -> str | None:
        """The name of the package extra to install, or None if neither extra supports this driver and GPU.

        CUDA 13 requires driver 580 and a Turing or later GPU. fastrkr's kernels require Pascal or later.
        """
        if self.cuda >= (13, 0) and self.capability >= (7, 5):
            return "cuda13"
        return "cuda12" if self.cuda >= (12, 0) and self.capability >= (6, 1) else None


def find_driver() -> DriverInfo | None:
    """Return the driver's CUDA version and the GPU's compute capability, or None if there is no driver or no GPU."""
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None

    version, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    error_code = (
        library.cuInit(0)
        or library.cuDriverGetVersion(ctypes.byref(version))
        or library.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR_ATTRIBUTE, 0)
        or library.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR_ATTRIBUTE, 0)
    )
    return (
        None
        if error_code
        else DriverInfo((version.value // 1000, version.value % 1000 // 10), (major.value, minor.value))
    )
