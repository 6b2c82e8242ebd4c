"""Aligned and pooled host memory for kernels."""

import math
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import DTypeLike

from fastrkr.backend.cpu.jit import jit_kernel
from fastrkr.typing import HostArray

_CACHE_LINE_BYTES = 64
_MIN_ALIGNED_ELEMENTS = 8192  # aligning an array takes 1 microsecond
_MIN_POOLED_BYTES = 4 << 20  # the C allocator reuses smaller blocks itself
_MAX_FREE_BUFFERS = 3  # the number of large arrays in the solver

_thread_state = threading.local()


class BufferPool:
    """Reuses one chunk's large arrays for the next chunk on the same thread. New pages cost `RKR` 10% of its time."""

    def __init__(self) -> None:
        self._free_buffers_by_thread: dict[int, deque[HostArray]] = {}

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make `empty` use this pool on this thread, within the context. Free buffers are released with the pool."""
        previous = getattr(_thread_state, "free_buffers", None)
        _thread_state.free_buffers = self._free_buffers_by_thread.setdefault(
            threading.get_ident(), deque(maxlen=_MAX_FREE_BUFFERS)
        )
        try:
            yield
        finally:
            _thread_state.free_buffers = previous


def _release_buffer(free_buffers_ref: weakref.ref[deque[HostArray]], buffer: HostArray) -> None:
    if (free_buffers := free_buffers_ref()) is not None:
        free_buffers.append(buffer)


def _allocate_bytes(size: int) -> HostArray:
    free_buffers = getattr(_thread_state, "free_buffers", None)
    if free_buffers is None or size < _MIN_POOLED_BYTES:
        return np.empty(size, np.uint8)

    # Buffers of another size are freed, so that they do not increase peak memory.
    while free_buffers and len(free_buffers[-1]) != size:
        free_buffers.pop()
    buffer = free_buffers.pop() if free_buffers else np.empty(size, np.uint8)

    view = np.frombuffer(buffer.data, np.uint8)  # every derived array holds a reference to it
    weakref.finalize(view, _release_buffer, weakref.ref(free_buffers), buffer)
    return view


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> HostArray:
    """Return an uninitialized array, like `np.empty`, aligned to a cache line unless it is small."""
    count = math.prod(shape)
    if count < _MIN_ALIGNED_ELEMENTS:
        return np.empty(shape, dtype)
    buffer = _allocate_bytes(count * np.dtype(dtype).itemsize + _CACHE_LINE_BYTES)
    return np.ndarray(shape, dtype, buffer, _get_alignment_offset(buffer))


@jit_kernel
def _get_alignment_offset(buffer: HostArray) -> int:
    """Return the byte offset of the first cache line boundary in `buffer`.

    This is compiled because reading an address through `ctypes` takes longer than running a small kernel.
    """
    return int(-np.int64(buffer.ctypes.data) & (_CACHE_LINE_BYTES - 1))


def as_readonly(array: HostArray) -> HostArray:
    """Return a read-only view, so that Numba does not compile separately for writable and read-only inputs."""
    view = array.view()
    view.setflags(write=False)
    return view
