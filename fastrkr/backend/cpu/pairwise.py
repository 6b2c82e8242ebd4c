"""Sums of a term between all pairs of rows, tiled like a matrix product."""

import numpy as np
from numpy.typing import DTypeLike

from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.jit import jit_inline, jit_kernel
from fastrkr.backend.cpu.memory import as_readonly, empty
from fastrkr.backend.cpu.simd import LANES, Lanes
from fastrkr.backend.cpu.threads import run_parallel
from fastrkr.backend.layout import PairwiseTerm
from fastrkr.backend.offsets import pad_blocks
from fastrkr.typing import HostArray

_PANEL_DEPTH = 96  # words per pass: a panel of at most 24 kB stays in L1, and uint16 sums fit in 32 bits
_BAND_ROWS = 1024  # rows of x that share a panel


@jit_kernel
def _sum_bytes(
    words: HostArray, block_offsets: HostArray, sums: HostArray, out_offset: int, start: int, stop: int
) -> None:
    zero = simd.full(words, 0, 8)
    for i in range(start, stop):
        for block in range(len(block_offsets) - 1):
            word = block_offsets[block]
            end = block_offsets[block + 1]
            totals = zero
            while word + 8 <= end:
                totals = totals + simd.intersect_lanes(simd.load(words, i * words.shape[1] + word, 8), zero)
                word += 8
            total = np.int64(simd.reduce_sum(totals))
            for k in range(word, end):
                for shift in range(0, 64, 8):
                    total += np.int64(words[i, k]) >> shift & 255
            sums[block, out_offset + i] = total


@jit_inline
def _accumulate_terms(
    total_b: Lanes, total_c: Lanes, a: Lanes, b: float, c: float, one: object, term: tuple[int, ...]
) -> tuple[Lanes, Lanes]:
    """Return total_b + term(a, b) and total_c + term(a, c).

    The `PairwiseTerm` is encoded as len(term), so that it is a compile-time constant.
    """
    if len(term) == PairwiseTerm.MINIMUM:
        term_b = simd.intersect_lanes(a, b)
        term_c = simd.intersect_lanes(a, c)
        # A fused multiply by a 1 unknown to the compiler moves the sum off the ports that execute float minima.
        if isinstance(one, (np.float32, np.float64)):
            return total_b + term_b * one, total_c + term_c * one
        return total_b + term_b, total_c + term_c
    if len(term) == PairwiseTerm.SQUARED_DISTANCE:
        return total_b + (a - b) * (a - b), total_c + (a - c) * (a - c)

    if len(term) == PairwiseTerm.CHI2:
        numerator_b = numerator_c = a
        factor_b = simd.cast_like(a, b + b)
        factor_c = simd.cast_like(a, c + c)
    else:
        numerator_b = factor_b = a - b
        numerator_c = factor_c = a - c
    if isinstance(one, np.float32):
        return (
            total_b + numerator_b / simd.maximum(a + b, 1.2e-38) * factor_b,
            total_c + numerator_c / simd.maximum(a + c, 1.2e-38) * factor_c,
        )

    # Both terms share one division, which is a third faster. `sum_pairwise` keeps the product in range.
    sum_b = simd.maximum(a + b, 1e-150)
    sum_c = simd.maximum(a + c, 1e-150)
    reciprocal = simd.cast_like(a, one) / (sum_b * sum_c)
    return total_b + reciprocal * sum_c * numerator_b * factor_b, total_c + reciprocal * sum_b * numerator_c * factor_c


@jit_inline
def _prefetch_rows(out: HostArray, first_row: int, left: int, lanes: int) -> None:
    """Prefetch the output of four rows of a tile. Their stride is too large for the hardware prefetcher."""
    for row in range(first_row, first_row + 4):
        for column in range(left, left + lanes, LANES):
            simd.prefetch(out, row * out.shape[2] + column)


@jit_kernel
def _sum_pairwise(
    x: HostArray,
    y: HostArray,
    block_offsets: HostArray,
    sums: HostArray,
    bias: int,
    term: tuple[int, ...],
    like_pass: HostArray,
    like_total: HostArray,
    out: HostArray,
    start: int,
    stop: int,
) -> None:
    """Sum the term over each block. A work item is a tile of rows of y, one per lane, and `_BAND_ROWS` rows of x.

    Rows of x are processed four at a time. `like_pass` and `like_total` give the accumulator dtypes within a pass and
    across passes, and like_pass[0] is 1. A uint64 word holds eight bytes: the loop then sums |a - b|, and `sums` (row
    sums of x, then of y) converts that to min = (a + b - |a - b|) / 2. An int32 word holds two uint16 values, made
    signed by an offset that adding `bias` per word undoes.
    """
    lanes = simd.get_tile_lanes(like_pass)
    panel = simd.allocate_scratch(_PANEL_DEPTH * lanes, like_pass.dtype)
    totals = simd.allocate_scratch((min(_BAND_ROWS, len(x)) + 3) * lanes, like_total.dtype)
    zero = simd.full(panel, 0, lanes)
    one = like_pass[0]
    tile_count = -(-len(y) // lanes)
    for item in range(start, stop):
        top, left = item // tile_count * _BAND_ROWS, item % tile_count * lanes
        rows = min(_BAND_ROWS, len(x) - top)
        width = min(lanes, len(y) - left)
        for block in range(len(block_offsets) - 1):
            for first in range(block_offsets[block], block_offsets[block + 1], _PANEL_DEPTH):
                depth = min(_PANEL_DEPTH, block_offsets[block + 1] - first)
                for j in range(width):
                    for k in range(depth):
                        panel[np.uint64(k * lanes + j)] = y[np.uint64(left + j), np.uint64(first + k)]

                for r in range(0, rows, 4):
                    r0, r1 = np.uint64(top + r), np.uint64(top + min(r + 1, rows - 1))
                    r2, r3 = np.uint64(top + min(r + 2, rows - 1)), np.uint64(top + min(r + 3, rows - 1))
                    if first + depth == block_offsets[block + 1]:
                        _prefetch_rows(out, block * len(x) + top + r, left, lanes)
                    a = b = c = d = zero
                    for k in range(depth):
                        column = simd.load(panel, k * lanes, lanes)
                        word = np.uint64(first + k)
                        a, b = _accumulate_terms(a, b, column, x[r0, word], x[r1, word], one, term)
                        c, d = _accumulate_terms(c, d, column, x[r2, word], x[r3, word], one, term)
                    if first == block_offsets[block]:
                        simd.store(totals, r * lanes, a)
                        simd.store(totals, (r + 1) * lanes, b)
                        simd.store(totals, (r + 2) * lanes, c)
                        simd.store(totals, (r + 3) * lanes, d)
                    else:
                        simd.add_to(totals, r * lanes, a)
                        simd.add_to(totals, (r + 1) * lanes, b)
                        simd.add_to(totals, (r + 2) * lanes, c)
                        simd.add_to(totals, (r + 3) * lanes, d)

            for r in range(rows):
                total = simd.load(totals, r * lanes, lanes)
                if sums.size:
                    y_sums = simd.full(totals, simd.load(sums, block * sums.shape[1] + len(x) + left, lanes), lanes)
                    total = (y_sums + sums[block, top + r] - total) / 2
                if bias:
                    total = total + bias * (block_offsets[block + 1] - block_offsets[block])
                if width == lanes:
                    simd.store(out, (block * len(x) + top + r) * len(y) + left, total)
                else:
                    simd.store(totals, r * lanes, total)
                    for j in range(width):
                        out[block, top + r, left + j] = totals[r * lanes + j]


def sum_pairwise(
    x: HostArray, y: HostArray, block_offsets: HostArray, term: PairwiseTerm, dtype: DTypeLike
) -> HostArray:
    if x.dtype == np.float64 and term in (PairwiseTerm.CHI2, PairwiseTerm.CHI2_DISTANCE):
        max_value = max(x.max(initial=0), y.max(initial=0))
        if max_value and not 1e-100 < max_value < 1e100:
            return sum_pairwise(x / max_value, y / max_value, block_offsets, term, dtype) * max_value

    n_blocks = len(block_offsets) - 1
    sums = np.empty((0, 0), np.int64)
    if x.dtype == np.uint8:
        x = pad_blocks(x, block_offsets, 8)[0].view(np.uint64)
        y, block_offsets = pad_blocks(y, block_offsets, 8)
        y = y.view(np.uint64)
        block_offsets = block_offsets // 8
        sums = np.zeros((n_blocks, len(x) + len(y) + simd.TILE_BYTES), np.int64)
        run_parallel(_sum_bytes, len(x), x.shape[1] * 0.3, as_readonly(x), block_offsets, sums, 0)
        run_parallel(_sum_bytes, len(y), y.shape[1] * 0.3, as_readonly(y), block_offsets, sums, len(x))

    bias = 0
    if x.dtype == np.uint16:  # only signed int16 pairs can be widened and added in one instruction
        x = (pad_blocks(x, block_offsets, 2)[0] ^ np.uint16(1 << 15)).view(np.int32)
        y, block_offsets = pad_blocks(y, block_offsets, 2)
        y = (y ^ np.uint16(1 << 15)).view(np.int32)
        block_offsets = block_offsets // 2
        bias = 2 << 15

    like_pass = np.ones(1, x.dtype)
    like_total = np.empty(0, np.int64 if x.dtype.kind in "iu" else x.dtype)
    out = empty((n_blocks, len(x), len(y)), dtype)
    item_count = -(-len(x) // _BAND_ROWS) * -(-len(y) * like_pass.itemsize // simd.TILE_BYTES)
    item_ns = (min(len(x), _BAND_ROWS) + 40) * x.shape[1] * (0.6 if term == PairwiseTerm.MINIMUM else 3)
    run_parallel(
        _sum_pairwise,
        item_count,
        item_ns,
        as_readonly(x),
        as_readonly(y),
        block_offsets,
        sums,
        bias,
        (0,) * term,
        like_pass,
        like_total,
        out,
    )
    return out


@jit_kernel
def _sum_harmonic_terms(probes: HostArray, columns: HostArray, out: HostArray, start: int, stop: int) -> None:
    """Add the terms to `out`. A work item is 32 probes and 1,024 images, reusing each row of `columns` from L1."""
    pitch = columns.shape[1]
    tile_count = -(-pitch // 1024)
    for item in range(start, stop):
        top, left = item // tile_count * 32, item % tile_count * 1024
        for k in range(len(columns)):
            for p in range(top, min(top + 32, len(probes))):
                a = probes[p, k]
                if a > 0:
                    for i in range(left, min(left + 1024, pitch), LANES):
                        b = simd.load(columns, k * pitch + i, LANES)
                        simd.add_to(out, p * pitch + i, b / (b + a) * a)


def sum_harmonic_terms(probes: HostArray, columns: HostArray) -> HostArray:
    out = empty((len(probes), columns.shape[1]), np.float32)
    out[...] = 0
    item_count = -(-len(probes) // 32) * -(-columns.shape[1] // 1024)
    run_parallel(_sum_harmonic_terms, item_count, out.size * len(columns) * 0.02 / item_count, probes, columns, out)
    return out


@jit_kernel
def compute_paired_chi2(x: HostArray, x_rows: HostArray, y: HostArray, y_rows: HostArray) -> HostArray:
    out = np.empty(len(x_rows))
    width = x.shape[1]
    for pair in range(len(out)):
        total = simd.full(out, 0, LANES)
        for k in range(0, width, LANES):
            a = simd.load_partial(x, x_rows[pair] * width + k, LANES, width - k)
            b = simd.load_partial(y, y_rows[pair] * width + k, LANES, width - k)
            difference = simd.full(out, a - b, LANES)
            total = total + difference * difference / simd.maximum(a + b, 1e-30)
        out[pair] = simd.reduce_sum(total)
    return out
