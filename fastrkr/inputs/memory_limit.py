"""Limiting the pixels that are decoded concurrently, so that peak memory is independent of the thread count."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fastrkr.concurrency import register_fork_reset

_MAX_RESERVED_PIXELS = 50_000_000  # four phone photos, at up to 10 bytes per pixel


class _PixelBudget:
    def __init__(self) -> None:
        self.condition = threading.Condition()
        self.reserved_pixels = 0


_budget = _PixelBudget()
register_fork_reset(_budget.__init__)  # type: ignore[misc]  # other threads may hold reservations


def _trim_heap() -> None:
    """Return freed memory to the system. glibc keeps it per thread, so each thread would retain a large image."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


@contextmanager
def reserve_pixels(pixel_count: int) -> Iterator[None]:
    """Block until `pixel_count` pixels fit the budget. An image above the whole budget is decoded alone."""
    condition = _budget.condition
    with condition:
        condition.wait_for(
            lambda: not _budget.reserved_pixels or _budget.reserved_pixels + pixel_count <= _MAX_RESERVED_PIXELS
        )
        _budget.reserved_pixels += pixel_count
    try:
        yield
    finally:
        if pixel_count > _MAX_RESERVED_PIXELS // 2:
            _trim_heap()
        with condition:
            _budget.reserved_pixels -= pixel_count
            condition.notify_all()
