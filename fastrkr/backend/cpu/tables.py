"""The intersection Gram product on integer counts, without a Gram matrix."""

import numpy as np

from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.jit import jit_inline, jit_kernel
from fastrkr.backend.cpu.simd import LANES
from fastrkr.backend.cpu.threads import run_parallel
from fastrkr.backend.layout import BINS_PER_GROUP, CountTables
from fastrkr.typing import HostArray

TABLE_ROWS = 4096
"""The number of images in a segment, whose values are read in random order: 256 kB, which stays in L2."""


_PREFETCH_ROWS = 48  # 16 rows hide less of the memory latency on Zen 5


@jit_inline
def _load_row(array: HostArray, index: int | np.uint64) -> simd.Lanes:
    return simd.load(array, np.int64(index) * LANES, LANES)


@jit_inline
def _sum_four_rows(array: HostArray, word: np.uint64) -> simd.Lanes:
    """Return the sum of the rows indexed by the four uint16 in `word`.

    Loading all four indices at once leaves the load ports free for the rows.
    """
    mask = np.uint64(0xFFFF)
    low = _load_row(array, word & mask) + _load_row(array, word >> np.uint64(16) & mask)
    high = _load_row(array, word >> np.uint64(32) & mask) + _load_row(array, word >> np.uint64(48))
    return low + high


@jit_inline
def _compute_suffix_sums(tables: CountTables, first_bin: int, tile: HostArray, sums: HostArray) -> None:
    """Sum `tile` over the images whose count is at least each slot's, for one group and segment.

    Reading the images in order of count takes 14 microseconds per probe at n=719 on Zen 5. Adding each image to its
    slot instead takes 20 to 35, because it stalls on stores.
    """
    for k in range(first_bin, first_bin + BINS_PER_GROUP):
        running_sum = simd.full(sums, 0, LANES)
        for quad in range(tables.quad_offsets[k], tables.quad_offsets[k + 1]):
            running_sum = running_sum + _sum_four_rows(tile, tables.quads[np.uint64(quad)])
            simd.store(sums, np.int64(tables.quad_slots[np.uint64(quad)]) * LANES, running_sum)


@jit_inline
def _compute_prefix_sums(tables: CountTables, group: int, vector_sum: simd.Lanes, table: HostArray) -> None:
    """Convert suffix sums to table entries: the sum over the images of value * min(image count, slot count)."""
    for k in range(BINS_PER_GROUP):
        first = tables.slot_offsets[group, k]
        running_sum = vector_sum * tables.min_counts[group, k]
        simd.store(table, first * LANES, running_sum)
        for slot in range(first + 1, tables.slot_offsets[group, k + 1]):
            running_sum = running_sum + _load_row(table, slot)
            simd.store(table, slot * LANES, running_sum)


@jit_inline
def _sum_table_entries(table: HostArray, words: HostArray, image: int) -> simd.Lanes:
    i = np.uint64(image)
    low = _sum_four_rows(table, words[i, 0]) + _sum_four_rows(table, words[i, 1])
    high = _sum_four_rows(table, words[i, 2]) + _sum_four_rows(table, words[i, 3])
    return low + high


@jit_kernel
def _multiply_tables(
    tables: CountTables,
    vectors: HostArray,
    correlations: HostArray,
    out: HostArray,
    dots: HostArray,
    start: int,
    stop: int,
) -> None:
    """Compute the products with one probe per lane, so that all lanes share each index.

    A work item is one vector of probes in one block.
    """
    n, pitch = vectors.shape
    n_blocks = len(out)
    n_segments = -(-n // TABLE_ROWS)
    table = simd.allocate_scratch(tables.max_slots * LANES, np.float32)
    segment_table = simd.allocate_scratch(tables.max_slots * LANES, np.float32)
    tile = simd.allocate_scratch((n + n_segments) * LANES, np.float32)  # a row of zeros follows each segment
    totals = simd.allocate_scratch(n * LANES, np.float32)
    vector_sum = zero = simd.full(table, 0, LANES)

    for item in range(start, stop):
        left = item // n_blocks * LANES
        block = item % n_blocks
        if item == start or block == 0:
            vector_sum = zero
            for i in range(n):
                value = simd.load(vectors, i * pitch + left, LANES)
                simd.store(tile, (i + i // TABLE_ROWS) * LANES, value)
                vector_sum = vector_sum + value

        first_group = tables.group_offsets[block]
        last_group = tables.group_offsets[block + 1] - 1
        cross = energy = zero
        for group in range(first_group, last_group + 1):
            _compute_suffix_sums(tables, group * n_segments * BINS_PER_GROUP, tile, table)
            for segment in range(1, n_segments):
                rows = tile[segment * (TABLE_ROWS + 1) * LANES :]
                _compute_suffix_sums(tables, (group * n_segments + segment) * BINS_PER_GROUP, rows, segment_table)
                for slot in range(tables.slot_offsets[group, BINS_PER_GROUP]):
                    simd.add_to(table, slot * LANES, _load_row(segment_table, slot))
            _compute_prefix_sums(tables, group, vector_sum, table)

            words = tables.slots[group]
            for i in range(n):
                total = _sum_table_entries(table, words, i)
                if group > first_group:
                    total = total + _load_row(totals, i)
                if group < last_group:
                    simd.store(totals, i * LANES, total)
                    continue
                offset = (block * n + i) * pitch + left
                simd.prefetch(out, offset + _PREFETCH_ROWS * pitch)
                simd.prefetch(correlations, offset + _PREFETCH_ROWS * pitch)
                simd.store(out, offset, total)
                value = _load_row(tile, i + i // TABLE_ROWS)
                cross = cross + value * simd.load(correlations, offset, LANES)
                energy = energy + value * total

        simd.store(dots, block * pitch + left, cross)
        simd.store(dots, (n_blocks + block) * pitch + left, energy)


def multiply_tables(tables: CountTables, vectors: HostArray, correlations: HostArray, out: HostArray) -> HostArray:
    dots = np.empty((2, len(out), vectors.shape[1]), np.float32)
    word_tables = tables._replace(slots=tables.slots.view(np.uint64), quads=tables.quads.view(np.uint64)[:, 0])
    item_count = len(out) * vectors.shape[1] // LANES
    run_parallel(
        _multiply_tables, item_count, tables.slots.size / len(out) * 0.5, word_tables, vectors, correlations, out, dots
    )
    return dots
