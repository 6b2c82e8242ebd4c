"""Reductions. The summation order of an item does not depend on the number of items."""

import numpy as np

from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.jit import jit_helper, jit_inline, jit_kernel
from fastrkr.backend.cpu.memory import as_readonly
from fastrkr.backend.cpu.order_statistics import find_rank_lower_bound
from fastrkr.backend.cpu.simd import LANES, Lanes
from fastrkr.typing import HostArray

_TILE = 4 * LANES  # elements per accumulator
_MAXIMA_PER_RESULT = 4  # about a seventh more than `count` values then reach the threshold


@jit_kernel
def _dot_columns(a: HostArray, b: HostArray) -> HostArray:
    item_count, length, width = a.shape
    out = np.zeros((item_count, width), np.float32)
    for i in range(item_count):
        for x in range(0, width, _TILE):
            total = simd.full(out, 0, _TILE)
            for k in range(length):
                j = (i * length + k) * width + x
                total = total + simd.load_partial(a, j, _TILE, width - x) * simd.load_partial(b, j, _TILE, width - x)
            simd.store_partial(out, i * width + x, total, width - x)
    return out


@jit_inline
def dot_slices(a: HostArray, a_offset: int, b: HostArray, b_offset: int, length: int, total: Lanes) -> float:
    """Return the dot product of `length` elements of `a` and `b`, accumulated in `total`, a vector of zeros."""
    lanes = simd.get_lane_count(total)
    for k in range(0, length, lanes):
        values = simd.load_partial(a, a_offset + k, lanes, length - k)
        total = total + values * simd.load_partial(b, b_offset + k, lanes, length - k)
    return simd.reduce_sum(total)


@jit_kernel
def _dot_rows(a: HostArray, b: HostArray) -> HostArray:
    item_count, length = a.shape
    out = np.empty(item_count, np.float32)
    for i in range(item_count):
        b_row = i if i < len(b) else i % len(b)
        out[i] = dot_slices(a, i * length, b, b_row * length, length, simd.full(out, 0, _TILE))
    return out


@jit_helper
def _estimate_threshold(row: HostArray, count: int, maxima: HostArray) -> float:
    """Return a threshold that at least `count` values of `row` reach, and usually few more.

    `maxima` is scratch space for the maxima of disjoint subsets of `row`.
    """
    maxima[:] = 0
    for first in range(0, len(row), len(maxima)):
        for offset in range(0, min(len(maxima), len(row) - first), LANES):
            values = simd.load_partial(row, first + offset, LANES, len(row) - first - offset)
            simd.store(maxima, offset, simd.maximum(values, simd.load(maxima, offset, LANES)))

    rank = len(maxima) - count
    threshold = find_rank_lower_bound(maxima, rank, rank - count // 16)
    return threshold if threshold else -np.inf


@jit_helper
def _rank_candidates(values: HostArray, columns: HostArray, candidate_count: int, out: HostArray) -> None:
    """Write the `columns` of the largest of the first `candidate_count` values to `out`, in descending order.

    Ranks are computed by counting, which has no branch to mispredict.
    """
    for i in range(candidate_count):
        rank = np.int32(0)
        for j in range(candidate_count):
            precedes = (values[j] > values[i]) | ((values[j] == values[i]) & (j < i))
            rank = np.int32(rank + precedes)
        if rank < len(out):
            out[rank] = columns[i]


@jit_inline
def _replace_nan(value: float) -> float:
    return value if value == value else -np.inf


@jit_kernel
def _select_top_k(rows: HostArray, count: int) -> HostArray:
    """Collect the values that reach a threshold. When the buffer is full, keep the largest and raise the threshold."""
    out = np.empty((len(rows), count), np.int64)
    values = np.empty(2 * count + LANES, np.float32)
    columns = np.empty(len(values), np.int64)
    maxima = np.empty(-(-_MAXIMA_PER_RESULT * count // LANES) * LANES, np.float32)
    for i in range(len(rows)):
        row = rows[i]
        threshold = _estimate_threshold(row, count, maxima)
        candidate_count = 0
        for column in range(len(row)):
            if row[column] < threshold:
                continue
            values[candidate_count] = _replace_nan(row[column])
            columns[candidate_count] = column
            candidate_count += 1
            if candidate_count == len(values):
                _rank_candidates(values, columns, candidate_count, out[i])
                for k in range(count):
                    columns[k] = out[i, k]
                    values[k] = _replace_nan(row[columns[k]])
                candidate_count = count
                threshold = np.nextafter(values[count - 1], np.float32(np.inf))
        _rank_candidates(values, columns, candidate_count, out[i])
    return out


def select_top_k(rows: HostArray, count: int) -> HostArray:
    return _select_top_k(as_readonly(rows), count)


def dot_columns(a: HostArray, b: HostArray) -> HostArray:
    return _dot_columns(as_readonly(a), as_readonly(b))


def dot_rows(a: HostArray, b: HostArray) -> HostArray:
    return _dot_rows(as_readonly(a), as_readonly(b))


def select_kth_smallest(rows: HostArray, k: int) -> HostArray:
    return np.partition(rows, k, axis=1)[:, k]
