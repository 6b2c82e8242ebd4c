"""Detection of the GPUs that this process can use."""

import re
import sys
from functools import cache

from fastrkr.concurrency import register_fork_reset

_FORK_ERROR = "this process was forked after its parent used CUDA, which CUDA does not allow; start it with 'spawn'"

_device_errors: dict[int, str | None] = {}
_is_forked = False


def _handle_fork() -> None:
    global _is_forked
    _is_forked = _is_forked or None in _device_errors.values()


register_fork_reset(_handle_fork)


def _probe_device(device_index: int) -> str | None:
    """Return an error message, or None if NVRTC, cuBLAS and cuSOLVER work. CuPy loads each only on first use."""
    cupy = sys.modules["cupy"]
    try:
        with cupy.cuda.Device(device_index):
            identity = cupy.eye(2, dtype="float32")
            float(cupy.linalg.cholesky(identity @ identity).sum())
    except Exception as error:  # each missing library raises a different exception type
        return f"CuPy cannot use GPU {device_index} ({error})"
    return None


@cache
def _get_cupy_error() -> str | None:
    try:
        import cupy

        return None if cupy.cuda.runtime.getDeviceCount() else "the driver reports no CUDA device"
    except ImportError as error:
        return f"CuPy cannot be imported ({error}); `fastrkr info` names the extra to install"
    except OSError as error:
        return f"CuPy cannot create its cache directory ({error}); set CUPY_CACHE_DIR to a writable directory"
    except Exception as error:  # a missing or outdated driver
        return f"CuPy is installed but cannot use a GPU ({error})"


def get_cuda_error(device: str = "cuda") -> str | None:
    """Return the reason why `device`, which is "cuda" or "cuda:N", is unavailable, or None if it is available."""
    if error := _FORK_ERROR if _is_forked else _get_cupy_error():
        return error
    device_index = get_device_index(device)
    if device_index not in _device_errors:
        device_count = sys.modules["cupy"].cuda.runtime.getDeviceCount()
        if device_index >= device_count:
            return f"GPU {device_index} does not exist; the last device is 'cuda:{device_count - 1}'"
        _device_errors[device_index] = _probe_device(device_index)
    return _device_errors[device_index]


def get_device_index(device: str) -> int:
    """Return the N of "cuda:N". For "cuda", return the index of this thread's current device."""
    return int(device.partition(":")[2] or sys.modules["cupy"].cuda.runtime.getDevice())


def resolve_device(device: str) -> str:
    """Convert "auto", "cpu", "cuda" or "cuda:N" to "cpu" or "cuda:N"."""
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise ValueError(f"device is {device!r}; pass 'auto', 'cpu', 'cuda' or 'cuda:N'.")
    if device == "cpu" or (device == "auto" and get_cuda_error()):
        return "cpu"
    if error := get_cuda_error(device):
        raise RuntimeError(f"device={device!r} is not available: {error}. Pass device='cpu' or 'auto'.")
    return f"cuda:{get_device_index(device)}"
