"""Splitting a range into chunks within a memory budget, and merging old and new rows."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastrkr.backend import get_device_backend, get_namespace, to_device, use_device
from fastrkr.backend.offsets import round_up_to_lanes
from fastrkr.typing import Array
from fastrkr.validation import check_positive


def split_into_chunks(count: int, item_bytes: int, device: str, budget: float | None = None) -> list[slice]:
    """Return slices of range(count) whose working memory, summed over all workers, is within `budget` bytes.

    The chunk size is at least the backend's `LANES`, which is the fewest probes that the solver processes.
    """
    backend = get_device_backend(device)
    n_workers = backend.get_worker_count()
    with use_device(device):
        budget = backend.get_memory_budget() if budget is None else check_positive("memory_budget", budget)

    max_size = max(int(min(budget / n_workers / item_bytes, backend.CHUNK_PROBES)) // backend.LANES, 1) * backend.LANES
    # In each round every worker gets one chunk, and all chunks have about the same size.
    round_count = math.ceil(count / (n_workers * max_size))
    size = round_up_to_lanes(math.ceil(count / (n_workers * round_count)), backend.LANES) if count else max_size
    if size < max_size and size % (8 * backend.LANES) == 0:
        # A power-of-two row stride causes cache and memory conflicts, which cost the solver 8%.
        size += backend.LANES
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def map_rows(function: Callable[[slice], Sequence[Array]], count: int, item_bytes: int, device: str) -> list[Array]:
    """Call `function` on chunks of range(count), and concatenate each array that it returns. `count` is at least 1."""
    chunks = split_into_chunks(count, item_bytes, device)
    outputs = []
    for chunk, arrays in zip(chunks, get_device_backend(device).map_chunks(function, chunks), strict=True):
        if not chunk.start:
            outputs = [get_namespace(array).empty((count, *array.shape[1:]), array.dtype) for array in arrays]
        for out, array in zip(outputs, arrays, strict=True):
            out[chunk] = array
    return outputs


class MergeIndex(NamedTuple):
    """The indices of a gallery's old and new rows after a merge. A new row may replace an old one."""

    old_indices: Array
    new_indices: Array
    row_count: int

    def to(self, device: str) -> "MergeIndex":
        return MergeIndex(to_device(self.old_indices, device), to_device(self.new_indices, device), self.row_count)

    def merge(self, old_rows: Array, new_rows: Array) -> Array:
        out = get_namespace(old_rows).empty(
            (self.row_count, *old_rows.shape[1:]), np.result_type(old_rows.dtype, new_rows.dtype)
        )
        out[self.old_indices] = old_rows
        out[self.new_indices] = new_rows
        return out
