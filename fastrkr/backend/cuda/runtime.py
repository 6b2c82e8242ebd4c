"""Memory management and prefetching, on the calling thread's current device."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache

import cupy
import numpy as np

from fastrkr.backend import use_device
from fastrkr.backend.protocol import Item, Loaded, Result
from fastrkr.concurrency import submit_or_run
from fastrkr.typing import Array, HostArray

_MAX_CACHED_CONSTANTS = 512  # the largest user, Gabor features, needs about 100


@lru_cache(_MAX_CACHED_CONSTANTS)
def _upload_constant(data: bytes, dtype: np.dtype[np.generic], shape: tuple[int, ...], device_index: int) -> Array:
    """Return `data` as a device array. The upload is blocking, so that any stream can read the result."""
    return cupy.asarray(np.frombuffer(data, dtype).reshape(shape), blocking=True)


def get_constant(values: HostArray) -> Array:
    return _upload_constant(values.tobytes(), values.dtype, values.shape, cupy.cuda.runtime.getDevice())


def synchronize() -> None:
    cupy.cuda.get_current_stream().synchronize()


def get_free_memory() -> int:
    return cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()


def get_memory_budget() -> int:
    """Return half of the free memory. The rest is for the next chunk's pixels, fragmentation and other processes."""
    return get_free_memory() // 2


def get_worker_count() -> int:
    return 1


def map_chunks(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    return map(function, items)


@cache
def _get_loading_stream(device: str) -> cupy.cuda.Stream:
    """Return the device's loading stream. It is reused, because CuPy pools memory per stream."""
    return cupy.cuda.Stream(non_blocking=True)


def map_loaded(
    load: Callable[[Item], Loaded], compute: Callable[[Loaded], Result], items: Iterable[Item], device: str
) -> Iterator[Result]:
    """Yield compute(load(item)) for each item, while a second thread loads the next item on a separate stream.

    CuPy stages the uploads in its pool of pinned memory.
    """

    def load_in_background(item: Item) -> Loaded:
        with use_device(device), _get_loading_stream(device):
            loaded = load(item)
            synchronize()
        return loaded

    def compute_and_synchronize(loaded: Loaded) -> Result:
        with use_device(device):
            try:
                return compute(loaded)
            finally:
                synchronize()  # the loading stream reuses `loaded`'s memory as soon as it is freed

    items = iter(items)
    for first_item in items:
        with use_device(device):
            loaded = load(first_item)
        with ThreadPoolExecutor(1, "fastrkr-load") as executor:
            for item in items:
                future = submit_or_run(executor, load_in_background, item)
                yield compute_and_synchronize(loaded)
                loaded = future.result()
        yield compute_and_synchronize(loaded)
