"""An emulation of CuPy's API on NumPy."""

from types import SimpleNamespace

import numpy as np

from tests.emulator import runtime
from tests.emulator.arrays import ndarray, recorded_calls, unwrap_arrays, wrap_function
from tests.emulator.linalg import linalg
from tests.emulator.module import HostKernel
from tests.emulator.runtime import clear_event_log, event_log, settings

__all__ = ["HostKernel", "clear_event_log", "event_log", "linalg", "ndarray", "recorded_calls", "settings"]
__version__ = "emulated"


def from_dlpack(producer):
    """Wrap the `host` array of a mock producer, the only kind that reports a GPU here."""
    return ndarray(np.from_dlpack(producer.host))


def asarray(value, dtype=None, order=None, *, blocking=False):
    if isinstance(value, ndarray):
        return wrap_function(np.asarray, "asarray")(value, dtype, order)
    host = np.asarray(value, dtype)
    if host.dtype.kind not in "buifc" or host.dtype == np.longdouble:
        raise ValueError(f"Unsupported dtype {host.dtype}")
    event_log.uploads.append(host.nbytes)
    array = ndarray(np.array(host, host.dtype.newbyteorder("="), order=order or ("F" if host.flags.fnc else "C")))
    if blocking:
        runtime.get_current_stream().synchronize()
    return array


def empty(shape, dtype=float):
    """Return an array with all bits set (NaN for floats), which exposes reads of uninitialized memory."""
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[...] = 0xFF if array.dtype != bool else 1
    return ndarray(array)


def empty_like(array):
    return empty(array.shape, array.dtype)


class RawModule:
    def __init__(self, *, code, options, name_expressions):
        self.code = code

    def get_function(self, expression):
        kernel = HostKernel(self.code, expression)

        def launch(grid, block, args, shared_mem):
            for type_code, array in zip(kernel.signature, args, strict=True):
                if isinstance(array, ndarray):
                    array._memory.check_access()
                    if type_code[0] == "w":
                        array._memory.record_write()
            event_log.launches.append(expression)
            kernel(grid, block, unwrap_arrays(args), shared_mem)

        return launch


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0)


cuda = SimpleNamespace(
    Device=runtime.Device,
    Stream=runtime.Stream,
    get_current_stream=runtime.get_current_stream,
    runtime=SimpleNamespace(
        memGetInfo=lambda: (settings.free_bytes, 80 << 30),
        getDevice=runtime.get_current_device,
        getDeviceCount=lambda: settings.device_count,
        getDeviceProperties=lambda index: {"name": b"the emulator"},
        driverGetVersion=lambda: settings.driver_version,
        runtimeGetVersion=lambda: 13000,
    ),
)
recorded_calls.update((f"cuda.{name}",) for name in vars(cuda))
recorded_calls.update((f"cuda.runtime.{name}",) for name in vars(cuda.runtime))


def __getattr__(name):
    if name.startswith("_"):
        raise AttributeError(name)
    return wrap_function(getattr(np, name), name, name)
