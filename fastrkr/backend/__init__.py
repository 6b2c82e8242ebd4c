"""Array conversion, device placement and backend selection.

`backend.cpu` and `backend.cuda` are plain modules that implement `protocol.Backend`.
"""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from types import ModuleType
from typing import Any, cast

import numpy as np

from fastrkr.backend.devices import get_device_index, resolve_device
from fastrkr.backend.protocol import Backend
from fastrkr.typing import Array, ArrayLike, HostArray

_DLPACK_CUDA_TYPES = 2, 13  # device memory and managed memory
_MAX_PINNED_BYTES = 256 << 20  # CuPy retains the pinned buffers that `asarray` uploads through
_HOST_CONTEXT = nullcontext()


def is_cupy_array(x: object) -> bool:
    # A CuPy array cannot exist until CuPy has been imported.
    return type(x) is not np.ndarray and isinstance(x, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_foreign_gpu_array(x: Any) -> bool:
    """Return whether `x` is a GPU array of a library other than CuPy."""
    return hasattr(x, "__dlpack_device__") and not is_cupy_array(x) and x.__dlpack_device__()[0] in _DLPACK_CUDA_TYPES


def as_array(x: Any) -> Array:
    """Return `x` as a NumPy or CuPy array.

    A DLPack producer, such as a PyTorch or JAX tensor, is wrapped without a copy.
    """
    if type(x) is np.ndarray or is_cupy_array(x):
        return cast(Array, x)
    if isinstance(x, np.ndarray) or not hasattr(x, "__dlpack_device__"):
        return np.asarray(x)
    x = x.detach() if getattr(x, "requires_grad", False) else x
    if not is_foreign_gpu_array(x):
        return np.from_dlpack(x)
    with use_device(resolve_device(f"cuda:{x.__dlpack_device__()[1]}")):
        return sys.modules["cupy"].from_dlpack(x)  # this orders the producer's work before CuPy's current stream


def get_namespace(x: Any) -> ModuleType:
    """Return the array library that handles `x`.

    Parameters
    ----------
    x : array
        A NumPy array, a CuPy array or any DLPack producer.

    Returns
    -------
    module
        `cupy` if `x` is on a CUDA device, and otherwise `numpy`.
    """
    if isinstance(x, np.ndarray):
        return np
    return sys.modules["cupy"] if is_cupy_array(as_array(x) if hasattr(x, "__dlpack_device__") else x) else np


def get_device(x: object) -> str:
    return f"cuda:{cast(Any, x).device.id}" if is_cupy_array(x) else "cpu"


@cache
def get_device_backend(device: str) -> Backend:
    """Return the backend module of `device`. It is imported on first use, since Numba and CuPy are slow to import."""
    if device == "cpu":
        from fastrkr.backend import cpu

        return cpu
    from fastrkr.backend import cuda

    return cuda


def get_backend(x: Array) -> Backend:
    return get_device_backend("cuda" if is_cupy_array(x) else "cpu")


def use_device(device: str) -> AbstractContextManager[None]:
    """Return a context in which this thread allocates and launches on `device`, which is "cpu" or "cuda:N"."""
    return _HOST_CONTEXT if device == "cpu" else _use_gpu(device)


@contextmanager
def _use_gpu(device: str) -> Iterator[None]:
    import cupyx

    # A failed factorization raises in NumPy, but CuPy ignores it by default.
    with sys.modules["cupy"].cuda.Device(get_device_index(device)), cupyx.errstate(linalg="raise"):
        yield


def synchronize_device(device: str) -> None:
    """Wait for this thread's work on `device`, so that other threads, streams and GPUs can read the results."""
    with use_device(device):
        get_device_backend(device).synchronize()


def to_numpy(x: object) -> HostArray:
    """Return `x` as a NumPy array, without a copy if it is already in host memory.

    Parameters
    ----------
    x : array
        A NumPy array, a CuPy array or any DLPack producer.

    Returns
    -------
    numpy.ndarray
    """
    array = as_array(x)
    if not is_cupy_array(array):
        return array
    with use_device(get_device(array)):  # otherwise `get` waits for the stream of the current device
        return cast(Any, array).get()


def to_device(x: ArrayLike, device: str) -> Array:
    """Return `x` on `device`, which is "cpu" or "cuda:N", without a copy if it is already there."""
    array = as_array(x)
    if get_device(array) == device:
        return array

    # Copies between GPUs also go through the host: CuPy's direct copy does not wait for the source's stream.
    host_array = to_numpy(array)
    if device == "cpu":
        return host_array

    cupy = sys.modules["cupy"]
    host_array = host_array.astype(np.float64) if host_array.dtype == np.longdouble else host_array
    with use_device(device):
        if host_array.nbytes <= _MAX_PINNED_BYTES:
            return cupy.asarray(host_array)
        device_array = cupy.empty(host_array.shape, host_array.dtype.newbyteorder("="))
        device_array.set(np.ascontiguousarray(host_array, device_array.dtype))
        return device_array
