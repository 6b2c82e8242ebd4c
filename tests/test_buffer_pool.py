"""The CPU backend's `BufferPool`.

The tests compare buffer objects and not addresses, because the C allocator may also return an address again.
"""

import weakref

import numpy as np

from fastrkr.backend import cpu
from fastrkr.backend.cpu.memory import BufferPool
from fastrkr.backend.cpu.threads import run_serially

POOLED_SHAPE = 1024, 2048  # 8 MiB of float32


def get_buffer_ref(array):
    """Return a weak reference to the array that owns the memory of `array`."""
    while array.base is not None:
        array = array.base.obj if isinstance(array.base, memoryview) else array.base
    return weakref.ref(array)


def allocate_and_free(shape=POOLED_SHAPE):
    return get_buffer_ref(cpu.empty(shape, np.float32))


def test_freed_buffer_is_reused():
    pool = BufferPool()
    with pool.activate():
        buffer_ref = allocate_and_free()
    assert buffer_ref() is not None

    with pool.activate():
        assert allocate_and_free()() is buffer_ref()


def test_buffer_is_not_reused_while_a_view_exists():
    with BufferPool().activate():
        view = cpu.empty(POOLED_SHAPE, np.float32)[5:]
        assert not np.shares_memory(cpu.empty(POOLED_SHAPE, np.float32), view)


def test_buffer_is_released_by_another_size_or_with_the_pool():
    with BufferPool().activate():
        first_ref = allocate_and_free()
        second_ref = allocate_and_free((1025, 2048))
        assert first_ref() is None
        assert second_ref() is not None
    assert second_ref() is None


def test_map_chunks_reuses_a_buffer_for_the_next_chunk():
    with run_serially():
        first_buffer, second_buffer = cpu.map_chunks(lambda _: allocate_and_free()(), range(2))
    assert first_buffer is not None
    assert second_buffer is first_buffer
