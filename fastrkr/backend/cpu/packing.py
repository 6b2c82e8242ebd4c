"""Products of vectors quantized to int16, which take half the time and memory of float32.

Each vector is scaled to a fixed norm, at which no sum of products can overflow 32 bits. The sums are exact, so a
probe's results depend neither on its batch nor on the processor. Each int32 holds two adjacent values.
"""

import numpy as np

from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.jit import jit_helper, jit_inline, jit_kernel
from fastrkr.backend.cpu.memory import as_readonly, empty
from fastrkr.backend.cpu.reductions import dot_slices
from fastrkr.backend.cpu.simd import LANES, Lanes
from fastrkr.backend.cpu.threads import run_parallel
from fastrkr.backend.layout import PackedRows
from fastrkr.typing import HostArray

_QUANTIZED_NORM = 32_000  # leaves headroom for rounding in an int16
_PANEL_ROWS = 32  # interleaved rows; the same on every processor, so that pickles are portable
_TILE_COLUMNS = simd.REGISTER_BYTES // 2  # two registers, so that six rows of sums fit in sixteen registers
_TILE_ROWS = 6
_BAND_ROWS = 8 * _TILE_ROWS  # vectors per pass over the rows; they stay in L2 together with a panel
QUANTIZATION_LANES = 2 * LANES
_PAIR_NS = 0.3  # per pair of values, for one row of a tile


@jit_helper
def quantize_int16(source: HostArray, source_offset: int, length: int, target: HostArray, target_offset: int) -> float:
    """Quantize `length` values into `target`, zero-padded to a multiple of `QUANTIZATION_LANES`. Return the scale."""
    squared_norm = dot_slices(
        source, source_offset, source, source_offset, length, simd.full(source, 0, QUANTIZATION_LANES)
    )
    scale = np.sqrt(squared_norm + np.float32(1e-30)) / np.float32(_QUANTIZED_NORM)

    inverse_scale = np.float32(1) / scale
    for k in range(0, length, QUANTIZATION_LANES):
        # The conversion truncates, so the values are made positive first.
        biased = simd.load_partial(source, source_offset + k, QUANTIZATION_LANES, length - k) * inverse_scale + 32768.5
        simd.store(
            target, target_offset + k // 2, simd.pack_int16_pairs(simd.full(target, biased, QUANTIZATION_LANES) - 32768)
        )
    return scale


@jit_inline
def get_packed_pitch(length: int) -> int:
    return -(-length // QUANTIZATION_LANES) * LANES


@jit_kernel
def _pack_panels(rows: HostArray, panels: HostArray, scales: HostArray, start: int, stop: int) -> None:
    """Quantize and interleave `rows`. A work item is one panel."""
    _, count, length = rows.shape
    _, n_panels, n_pairs, _ = panels.shape
    pitch = get_packed_pitch(length)
    quantized = simd.allocate_scratch(_PANEL_ROWS * pitch, np.int32)
    for item in range(start, stop):
        block, panel = divmod(item, n_panels)
        first = panel * _PANEL_ROWS
        for row in range(first, min(first + _PANEL_ROWS, count)):
            scales[block, row] = quantize_int16(
                rows, (block * count + row) * length, length, quantized, (row - first) * pitch
            )
        for pair in range(n_pairs):
            for row in range(_PANEL_ROWS):
                panels[block, panel, pair, row] = quantized[row * pitch + pair]


def pack_rows(rows: HostArray) -> PackedRows:
    n_blocks, count, length = rows.shape
    n_panels = -(-count // _PANEL_ROWS)
    panels = empty((n_blocks, n_panels, -(-length // 2), _PANEL_ROWS), np.int32)
    scales = np.empty((n_blocks, count), np.float32)
    run_parallel(
        _pack_panels, n_blocks * n_panels, _PANEL_ROWS * length, as_readonly(np.ascontiguousarray(rows)), panels, scales
    )
    return panels, scales


@jit_inline
def _multiply_tile(
    vectors: HostArray, offset: int, pitch: int, panels: HostArray, panel_offset: int, n_pairs: int
) -> tuple[Lanes, ...]:
    """Return the dot products of six vectors with `_TILE_COLUMNS` packed rows."""
    s0 = s1 = s2 = s3 = s4 = s5 = simd.full(panels, 0, _TILE_COLUMNS)
    for pair in range(n_pairs):
        column = simd.load(panels, panel_offset + pair * _PANEL_ROWS, _TILE_COLUMNS)
        s0 = s0 + simd.dot_int16_pairs(column, vectors[np.uint64(offset + pair)])
        s1 = s1 + simd.dot_int16_pairs(column, vectors[np.uint64(offset + pair + pitch)])
        s2 = s2 + simd.dot_int16_pairs(column, vectors[np.uint64(offset + pair + 2 * pitch)])
        s3 = s3 + simd.dot_int16_pairs(column, vectors[np.uint64(offset + pair + 3 * pitch)])
        s4 = s4 + simd.dot_int16_pairs(column, vectors[np.uint64(offset + pair + 4 * pitch)])
        s5 = s5 + simd.dot_int16_pairs(column, vectors[np.uint64(offset + pair + 5 * pitch)])
    return s0, s1, s2, s3, s4, s5


@jit_kernel
def _multiply_packed(
    panels: HostArray, scales: HostArray, vectors: HostArray, out: HostArray, start: int, stop: int
) -> None:
    """Multiply `vectors` with the packed rows. A work item is one panel and one band of vectors, in one block."""
    n_blocks, n_panels, n_pairs, _ = panels.shape
    count, _, length = vectors.shape
    columns = out.shape[2]
    pitch = get_packed_pitch(length)
    band = simd.allocate_scratch(min(count + _TILE_ROWS, _BAND_ROWS) * pitch, np.int32)
    band_scales = np.empty(_BAND_ROWS, np.float32)
    for item in range(start, stop):
        panel = item % n_panels
        block = item // n_panels % n_blocks
        top = item // (n_panels * n_blocks) * _BAND_ROWS
        height = min(_BAND_ROWS, count - top)
        if item == start or not panel:
            for row in range(height):
                band_scales[row] = quantize_int16(
                    vectors, ((top + row) * n_blocks + block) * length, length, band, row * pitch
                )

        for left in range(panel * _PANEL_ROWS, min((panel + 1) * _PANEL_ROWS, columns), _TILE_COLUMNS):
            panel_offset = (block * n_panels + panel) * n_pairs * _PANEL_ROWS + left % _PANEL_ROWS
            column_scales = simd.load_partial(scales, block * columns + left, _TILE_COLUMNS, columns - left)
            for tile_top in range(0, height, _TILE_ROWS):
                sums = _multiply_tile(band, tile_top * pitch, pitch, panels, panel_offset, n_pairs)
                for row in range(tile_top, min(tile_top + _TILE_ROWS, height)):
                    products = column_scales * sums[row - tile_top] * band_scales[row]
                    simd.store_partial(out, (block * count + top + row) * columns + left, products, columns - left)


def multiply_packed(rows: PackedRows, vectors: HostArray) -> HostArray:
    panels, scales = map(as_readonly, rows)
    n_blocks, n_panels, n_pairs, _ = panels.shape
    count = len(vectors)
    out = empty((n_blocks, count, scales.shape[1]), np.float32)
    item_ns = _PAIR_NS * n_pairs * min(count + _TILE_ROWS, _BAND_ROWS)
    item_count = -(-count // _BAND_ROWS) * n_blocks * n_panels
    run_parallel(_multiply_packed, item_count, item_ns, panels, scales, as_readonly(np.ascontiguousarray(vectors)), out)
    return out
