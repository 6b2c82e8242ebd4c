"""float32 matrix products that sum each entry's terms in index order, for any shapes.

BLAS chooses the order by shape, so a probe would round differently alone and in a batch. Binary patterns and stopping
tests amplify such a difference to 0.02 in a score.
"""

import numpy as np

from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.jit import jit_inline, jit_kernel
from fastrkr.backend.cpu.memory import as_readonly, empty
from fastrkr.backend.cpu.simd import LANES, Lanes
from fastrkr.backend.cpu.threads import run_parallel
from fastrkr.typing import HostArray

_TILE_COLUMNS = simd.TILE_BYTES // 4
_TILE_ROWS = 6  # with `_TILE_COLUMNS` columns, the accumulators fill three quarters of the registers
_BAND_ROWS = 40 * _TILE_ROWS  # rows that share a packed panel
_PANEL_DEPTH = 256  # a panel stays in L2 together with the matching slice of a band of `a`
_MAX_STREAMED_ROWS = 4  # up to this row count, packing would take longer than the product
_MAX_TRANSPOSED_COLUMNS = 2  # from three columns on, tiling is as fast on Zen 5
_STREAM_COLUMNS = 1024
_FMA_NS = 0.01


@jit_inline
def _load_row(matrix: HostArray, row: int, left: int, like: Lanes) -> Lanes:
    lanes = simd.get_lane_count(like)
    return simd.load_partial(matrix, row * matrix.shape[1] + left, lanes, matrix.shape[1] - left)


@jit_inline
def _store_row(out: HostArray, row: int, left: int, value: Lanes) -> None:
    simd.store_partial(out, row * out.shape[1] + left, value, out.shape[1] - left)


@jit_inline
def _multiply_tile(
    a: HostArray, top: int, first: int, depth: int, panel: HostArray, out: HostArray, left: int, zero: Lanes
) -> None:
    """Add `depth` terms to six rows of `out`. Rows past the end of `out` recompute its last row."""
    lanes = simd.get_lane_count(zero)
    last = len(out) - 1
    r0, r1, r2 = top, min(top + 1, last), min(top + 2, last)
    r3, r4, r5 = min(top + 3, last), min(top + 4, last), min(top + 5, last)
    s0 = s1 = s2 = s3 = s4 = s5 = zero
    if first:
        s0, s1, s2 = _load_row(out, r0, left, zero), _load_row(out, r1, left, zero), _load_row(out, r2, left, zero)
        s3, s4, s5 = _load_row(out, r3, left, zero), _load_row(out, r4, left, zero), _load_row(out, r5, left, zero)
    for k in range(depth):
        column = simd.load(panel, k * lanes, lanes)
        term = np.uint64(first + k)
        s0 = s0 + column * a[np.uint64(r0), term]
        s1 = s1 + column * a[np.uint64(r1), term]
        s2 = s2 + column * a[np.uint64(r2), term]
        s3 = s3 + column * a[np.uint64(r3), term]
        s4 = s4 + column * a[np.uint64(r4), term]
        s5 = s5 + column * a[np.uint64(r5), term]

    _store_row(out, r0, left, s0)
    _store_row(out, r1, left, s1)
    _store_row(out, r2, left, s2)
    _store_row(out, r3, left, s3)
    _store_row(out, r4, left, s4)
    _store_row(out, r5, left, s5)


@jit_inline
def _multiply_band(
    a: HostArray,
    b: HostArray,
    top: int,
    first: int,
    depth: int,
    panel: HostArray,
    out: HostArray,
    left: int,
    zero: Lanes,
) -> None:
    """Pack a panel of `b` that is as wide as the vector `zero`, and add its terms to a band of `out`."""
    lanes = simd.get_lane_count(zero)
    for k in range(depth):
        simd.store(panel, k * lanes, _load_row(b, first + k, left, zero))
    for row in range(top, min(top + _BAND_ROWS, len(out)), _TILE_ROWS):
        _multiply_tile(a, row, first, depth, panel, out, left, zero)


@jit_kernel
def _multiply_tiled(a: HostArray, b: HostArray, out: HostArray, start: int, stop: int) -> None:
    """Compute a @ b by tiles. A work item is a band of rows."""
    n_terms, columns = b.shape
    panel = simd.allocate_scratch(_PANEL_DEPTH * max(_TILE_COLUMNS, LANES), np.float32)
    max_depth = _PANEL_DEPTH if columns > LANES else _PANEL_DEPTH * max(_TILE_COLUMNS // LANES, 1)
    for top in range(start * _BAND_ROWS, stop * _BAND_ROWS, _BAND_ROWS):
        for first in range(0, n_terms, max_depth):
            depth = min(max_depth, n_terms - first)
            left = 0
            while left < columns:
                if columns - left > 2 * LANES:
                    _multiply_band(a, b, top, first, depth, panel, out, left, simd.full(panel, 0, _TILE_COLUMNS))
                    left += _TILE_COLUMNS
                else:
                    _multiply_band(a, b, top, first, depth, panel, out, left, simd.full(panel, 0, LANES))
                    left += LANES


@jit_kernel
def _multiply_streamed(a: HostArray, b: HostArray, out: HostArray, start: int, stop: int) -> None:
    """Compute a @ b for a few rows. A work item is a range of columns, whose sums stay in L1 while `b` is streamed."""
    n_terms, columns = b.shape
    sums = simd.allocate_scratch(len(a) * _STREAM_COLUMNS, np.float32)
    for left in range(start * _STREAM_COLUMNS, stop * _STREAM_COLUMNS, _STREAM_COLUMNS):
        width = min(_STREAM_COLUMNS, columns - left)
        sums[:] = 0
        for k in range(n_terms):
            for row in range(len(a)):
                factor = a[row, k]
                for x in range(0, width, LANES):
                    offset = row * _STREAM_COLUMNS + x
                    simd.prefetch(b, (k + 2) * columns + left + x)
                    values = simd.load_partial(b, k * columns + left + x, LANES, width - x)
                    simd.store(sums, offset, simd.load(sums, offset, LANES) + values * factor)
        for row in range(len(a)):
            for x in range(width):
                out[row, left + x] = sums[row * _STREAM_COLUMNS + x]


@jit_kernel
def _multiply_transposed(a: HostArray, b: HostArray, out: HostArray, start: int, stop: int) -> None:
    """Compute a @ b for a few columns, which would leave most lanes unused.

    A work item is `LANES` rows of `a`, transposed so that each row occupies one lane.
    """
    rows, n_terms = a.shape
    columns = b.shape[1]
    tile = simd.allocate_scratch(LANES * LANES, np.float32)
    sums = simd.allocate_scratch(columns * LANES, np.float32)
    for item in range(start, stop):
        top = min(item * LANES, rows - LANES)
        sums[:] = 0
        for first in range(0, n_terms, LANES):
            left = min(first, n_terms - LANES)
            simd.transpose(a, top * n_terms + left, n_terms, tile, 0, LANES)
            for column in range(columns):
                total = simd.load(sums, column * LANES, LANES)
                for k in range(first - left, LANES):
                    simd.prefetch(a, (top + k) * n_terms + left + 8 * LANES)
                    total = total + simd.load(tile, k * LANES, LANES) * b[np.uint64(left + k), column]
                simd.store(sums, column * LANES, total)
        for row in range(item * LANES - top, LANES):
            for column in range(columns):
                out[top + row, column] = sums[column * LANES + row]


def multiply_matrices(a: HostArray, b: HostArray, out: HostArray | None = None) -> HostArray:
    rows, n_terms = a.shape
    columns = b.shape[1]
    if out is None:
        if columns <= LANES < rows and not a.flags.c_contiguous:  # reads the large operand sequentially
            return np.ascontiguousarray(multiply_matrices(b.T, a.T).T)
        out = empty((rows, columns), np.float32)

    b = as_readonly(np.ascontiguousarray(b))
    if rows <= _MAX_STREAMED_ROWS:
        item_ns = n_terms * _STREAM_COLUMNS * 0.1
        run_parallel(
            _multiply_streamed, -(-columns // _STREAM_COLUMNS), item_ns, as_readonly(np.ascontiguousarray(a)), b, out
        )
    elif columns <= _MAX_TRANSPOSED_COLUMNS and min(rows, n_terms) >= LANES and a.flags.c_contiguous:
        run_parallel(_multiply_transposed, -(-rows // LANES), LANES * n_terms * 0.1, as_readonly(a), b, out)
    else:
        a = as_readonly(a if a.flags.forc else np.ascontiguousarray(a))
        item_ns = _BAND_ROWS * n_terms * max(columns, LANES) * _FMA_NS
        run_parallel(_multiply_tiled, -(-rows // _BAND_ROWS), item_ns, a, b, out)
    return out
