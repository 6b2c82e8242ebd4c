"""`Identifier`'s block features, computed from each crop in one cache-resident pass."""

import numpy as np

from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.jit import jit_helper, jit_inline, jit_kernel
from fastrkr.backend.cpu.memory import as_readonly, empty
from fastrkr.backend.cpu.simd import LANES, Lanes
from fastrkr.backend.cpu.threads import run_parallel
from fastrkr.methods.identifier.kernels.cpu.planes import PAD, pad_plane
from fastrkr.methods.identifier.kernels.layout import (
    BLOCK_COUNT,
    BLOCK_GRID,
    CURVATURE_CHANNELS,
    EDGE_CHANNELS,
    FEATURES_PER_BLOCK,
    PATTERN_BINS,
    FeatureParams,
)
from fastrkr.typing import HostArray

_BLOCK_ROWS, _BLOCK_COLUMNS = BLOCK_GRID
_BLOCK_SIZE = 12
_CELL_SIZE = _BLOCK_SIZE // 2
_HEIGHT = _BLOCK_ROWS * _BLOCK_SIZE
_WIDTH = _BLOCK_COLUMNS * _BLOCK_SIZE
_PITCH = _WIDTH + 2 * PAD  # a multiple of `LANES`
_PLANE_SIZE = (_HEIGHT + 2 * PAD) * _PITCH
_CHANNELS = EDGE_CHANNELS + CURVATURE_CHANNELS
_CELL_ROWS = 2 * _BLOCK_ROWS  # equal to `LANES`
_CELL_COLUMNS = 2 * _BLOCK_COLUMNS
# A strip holds one channel's cell rows, between two guard rows that receive the contributions outside the crop.
_STRIP_SIZE = (_CELL_ROWS + 2) * _PITCH + LANES
# Eight independent accumulators hide the multiply-add latency. The filtered rows total 75 times this length.
_FILTER_LANES = 8 * LANES
_QUAD_SIZE = 4 * PATTERN_BINS
_MAX_HISTOGRAM_BINS = 4 * EDGE_CHANNELS  # the longest of a block's three histograms
_CROP_NS = 40_000


def _compute_triangle_weights(offsets: HostArray, radius: float) -> HostArray:
    return np.maximum(1 - np.abs(offsets) / radius, 0).astype(np.float32)


_CELL_TAPS = _compute_triangle_weights(np.arange(2 * _CELL_SIZE) - _CELL_SIZE + 0.5, _CELL_SIZE)
_BLOCK_TAPS = _compute_triangle_weights(np.arange(_BLOCK_SIZE)[:, None] + 0.5 - [0, _BLOCK_SIZE], 9)
_CORNER_WEIGHTS = np.einsum("ya,xb->yxab", _BLOCK_TAPS, _BLOCK_TAPS).ravel()
"""The weights of each pixel of a quad in its four blocks. A quad is the square between four block centers."""


@jit_kernel
def _filter_plane(source: HostArray, taps: HostArray, step: int, target: HostArray) -> None:
    """Filter the flat plane with taps `step` elements apart, over the crop's rows and two more on each side."""
    for offset in range((PAD - 2) * _PITCH, _PLANE_SIZE - (PAD - 2) * _PITCH, _FILTER_LANES):
        first = offset - len(taps) // 2 * step
        total = simd.full(target, 0, _FILTER_LANES)
        for k in range(len(taps)):
            total = total + simd.load(source, first + k * step, _FILTER_LANES) * taps[k]
        simd.store(target, offset, total)


@jit_inline
def _blur_plane(source: HostArray, taps: HostArray, scratch: HostArray, target: HostArray) -> None:
    _filter_plane(source, taps, _PITCH, scratch)
    _filter_plane(scratch, taps, 1, target)


@jit_inline
def _pool_channel(strips: HostArray, offset: int, channel: int, value: Lanes, upper: Lanes, lower: Lanes) -> None:
    simd.add_to(strips, offset + channel * _STRIP_SIZE, value * upper)
    simd.add_to(strips, offset + channel * _STRIP_SIZE + _PITCH, value * lower)


@jit_inline
def _pool_signed(
    strips: HostArray,
    offset: int,
    positive_channel: int,
    negative_channel: int,
    value: Lanes,
    upper: Lanes,
    lower: Lanes,
) -> None:
    """Pool the positive part of `value` into `positive_channel`, and the negative part into `negative_channel`."""
    positive = simd.maximum(value, 0)
    _pool_channel(strips, offset, positive_channel, positive, upper, lower)
    _pool_channel(strips, offset, negative_channel, positive - value, upper, lower)


@jit_inline
def _pool_edges(
    band_pass: HostArray, saturation: float, pixel: int, strips: HostArray, offset: int, fraction: float
) -> None:
    """Decompose each gradient into two of the eight directions, one axial and one diagonal, and pool them."""
    dx = simd.load(band_pass, pixel + 1, LANES) - simd.load(band_pass, pixel - 1, LANES)
    dy = simd.load(band_pass, pixel + _PITCH, LANES) - simd.load(band_pass, pixel - _PITCH, LANES)
    zero = simd.cast_like(dx, 0)
    scale = simd.cast_like(dx, 1) / (simd.sqrt(dx * dx + dy * dy) + saturation)

    abs_dx = simd.absolute(dx)
    abs_dy = simd.absolute(dy)
    diagonal = simd.minimum(abs_dx, abs_dy)
    east = simd.where_at_least(dx, 0, abs_dx - diagonal, diagonal - abs_dx)
    south = simd.where_at_least(dy, 0, abs_dy - diagonal, diagonal - abs_dy)
    southward = simd.where_at_least(dy, 0, diagonal, zero - diagonal) * 2**0.5
    south_east = simd.where_at_least(dx * dy, 0, southward, zero)
    south_west = southward - south_east

    positive_weight = simd.where_at_least(simd.load(band_pass, pixel, LANES), 1e-5, scale, zero)
    for first, weight in ((0, positive_weight), (8, scale - positive_weight)):
        lower = weight * fraction
        upper = weight - lower
        _pool_signed(strips, offset, first, first + 4, east, upper, lower)
        _pool_signed(strips, offset, first + 1, first + 5, south_east, upper, lower)
        _pool_signed(strips, offset, first + 2, first + 6, south, upper, lower)
        _pool_signed(strips, offset, first + 3, first + 7, south_west, upper, lower)


@jit_inline
def _pool_curvatures(
    smoothed: HostArray, saturation: float, pixel: int, strips: HostArray, offset: int, fraction: float
) -> None:
    above = pixel - _PITCH
    below = pixel + _PITCH
    doubled = simd.load(smoothed, pixel, LANES) * 2
    xx = simd.load(smoothed, pixel + 1, LANES) + simd.load(smoothed, pixel - 1, LANES) - doubled
    yy = simd.load(smoothed, below, LANES) + simd.load(smoothed, above, LANES) - doubled
    diagonal = simd.load(smoothed, below + 1, LANES) + simd.load(smoothed, above - 1, LANES)
    antidiagonal = simd.load(smoothed, below - 1, LANES) + simd.load(smoothed, above + 1, LANES)
    xy = (diagonal - antidiagonal) * 0.25
    magnitude = simd.sqrt(xx * xx + yy * yy + xy * xy * 2 + 1e-8)
    weight = simd.cast_like(magnitude, 1) / (magnitude * (magnitude + saturation))
    lower = weight * fraction
    upper = weight - lower

    mean = (xx + yy) * 0.5
    first = EDGE_CHANNELS
    _pool_signed(strips, offset, first, first + 1, xx * simd.absolute(xx), upper, lower)
    _pool_signed(strips, offset, first + 2, first + 3, (mean + xy) * simd.absolute(mean + xy), upper, lower)
    _pool_signed(strips, offset, first + 4, first + 5, yy * simd.absolute(yy), upper, lower)
    _pool_signed(strips, offset, first + 6, first + 7, (mean - xy) * simd.absolute(mean - xy), upper, lower)


@jit_helper
def _pool_vertically(smoothed: HostArray, band_pass: HostArray, params: FeatureParams, strips: HostArray) -> None:
    """Distribute each row of pixels between the cell rows above and below it."""
    strips[:] = 0
    for y in range(_HEIGHT):
        strip_row, remainder = divmod(y + _CELL_SIZE // 2, _CELL_SIZE)
        fraction = (remainder + 0.5) / _CELL_SIZE
        for x in range(0, _PITCH, LANES):
            _pool_edges(
                band_pass, params.edge_saturation, (y + PAD) * _PITCH + x, strips, strip_row * _PITCH + x, fraction
            )
            _pool_curvatures(
                smoothed, params.curvature_saturation, (y + PAD) * _PITCH + x, strips, strip_row * _PITCH + x, fraction
            )


@jit_helper
def _pool_horizontally(strips: HostArray, transposed: HostArray, out: HostArray) -> None:
    """Pool the columns of `strips` into cells, after a transpose that puts each cell row in one lane."""
    for channel in range(_CHANNELS):
        for x in range(0, _PITCH, LANES):
            simd.transpose(strips, channel * _STRIP_SIZE + _PITCH + x, _PITCH, transposed, x * LANES, LANES)
        transposed[: PAD * LANES] = 0
        transposed[(PAD + _WIDTH) * LANES :] = 0

        is_edge = channel < EDGE_CHANNELS
        cell_channels = EDGE_CHANNELS if is_edge else CURVATURE_CHANNELS
        feature = channel if is_edge else 3 * EDGE_CHANNELS + channel
        for column in range(_CELL_COLUMNS):
            total = simd.full(transposed, 0, LANES)
            for k in range(len(_CELL_TAPS)):
                total = (
                    total
                    + simd.load(transposed, (PAD + column * _CELL_SIZE - _CELL_SIZE // 2 + k) * LANES, LANES)
                    * _CELL_TAPS[k]
                )
            simd.store(transposed, 0, total)
            for row in range(_CELL_ROWS):
                block = row // 2 * _BLOCK_COLUMNS + column // 2
                out[np.uint64(block), np.uint64(feature + (row % 2 * 2 + column % 2) * cell_channels)] = transposed[row]


@jit_helper
def _pool_patterns(smoothed: HostArray, bins: HostArray, codes: HostArray, quads: HostArray, out: HostArray) -> None:
    """Write each block's binary pattern histogram. `quads` is scratch space, indexed by quad, bin and corner block."""
    dy = 2 * _PITCH
    ring_offsets = (2, 2 - dy, -dy, -2 - dy, -2, dy - 2, dy, dy + 2)
    for offset in range(PAD * _PITCH, _PLANE_SIZE - PAD * _PITCH, LANES):
        center = simd.load(smoothed, offset, LANES) - 1e-3
        code = simd.cast_like(center, 0)
        for bit in range(8):
            code = simd.where_at_least(
                simd.load(smoothed, offset + ring_offsets[bit], LANES), center, code + (1 << bit), code
            )
        simd.store(codes, offset, code)

    quads[:] = 0
    for y in range(_HEIGHT):
        row, quad_y = divmod(y + _CELL_SIZE, _BLOCK_SIZE)
        for quad_x in range(_BLOCK_SIZE):
            weights = simd.load(_CORNER_WEIGHTS, 4 * (quad_y * _BLOCK_SIZE + quad_x), 4)
            first_column = int(quad_x < _CELL_SIZE)  # the first quad starts left of the crop
            for column in range(first_column, first_column + _BLOCK_COLUMNS):
                code_bin = bins[codes[np.uint64((y + PAD) * _PITCH + PAD - _CELL_SIZE + column * _BLOCK_SIZE + quad_x)]]
                simd.add_to(quads, (row * (_BLOCK_COLUMNS + 1) + column) * _QUAD_SIZE + 4 * code_bin, weights)

    for block in range(BLOCK_COUNT):
        above = (block + block // _BLOCK_COLUMNS) * _QUAD_SIZE
        below = above + (_BLOCK_COLUMNS + 1) * _QUAD_SIZE
        for k in range(PATTERN_BINS):
            upper = quads[np.uint64(above + 4 * k + 3)] + quads[np.uint64(above + _QUAD_SIZE + 4 * k + 2)]
            lower = quads[np.uint64(below + 4 * k + 1)] + quads[np.uint64(below + _QUAD_SIZE + 4 * k)]
            out[block, 4 * _CHANNELS + k] = upper + lower


@jit_inline
def _normalize_histogram(block: HostArray, start: int, stop: int) -> None:
    values = simd.load_partial(block, start, _MAX_HISTOGRAM_BINS, stop - start)
    scale = np.float32(1 / 3) / (simd.reduce_sum(values) + np.float32(0.1))
    simd.store_partial(block, start, simd.sqrt(values * scale), stop - start)


@jit_kernel
def _extract_block_features(crops: HostArray, params: FeatureParams, out: HostArray, start: int, stop: int) -> None:
    plane = simd.allocate_scratch(_PLANE_SIZE, np.float32)
    scratch = simd.allocate_scratch(_PLANE_SIZE, np.float32)
    smoothed = simd.allocate_scratch(_PLANE_SIZE, np.float32)
    band_pass = simd.allocate_scratch(_PLANE_SIZE, np.float32)
    codes = simd.allocate_scratch(_PLANE_SIZE, np.uint8)
    strips = simd.allocate_scratch(_CHANNELS * _STRIP_SIZE, np.float32)
    transposed = simd.allocate_scratch(_PITCH * LANES, np.float32)
    quads = simd.allocate_scratch((_BLOCK_ROWS + 1) * (_BLOCK_COLUMNS + 1) * _QUAD_SIZE, np.float32)

    for i in range(start, stop):
        pad_plane(crops[i], plane)
        _blur_plane(plane, params.smoothing_taps, scratch, smoothed)
        _pool_patterns(smoothed, params.pattern_bins, codes, quads, out[i])

        for offset in range(0, _PLANE_SIZE, LANES):
            simd.store(plane, offset, simd.log(simd.load(plane, offset, LANES) + 1))
        _blur_plane(plane, params.narrow_taps, scratch, smoothed)
        _blur_plane(plane, params.wide_taps, scratch, band_pass)
        for offset in range(0, _PLANE_SIZE, LANES):
            simd.store(band_pass, offset, simd.load(smoothed, offset, LANES) - simd.load(band_pass, offset, LANES))

        _pool_vertically(smoothed, band_pass, params, strips)
        _pool_horizontally(strips, transposed, out[i])

        for block_index in range(BLOCK_COUNT):
            block = out[i, block_index]
            _normalize_histogram(block, 0, 4 * EDGE_CHANNELS)
            _normalize_histogram(block, 4 * EDGE_CHANNELS, 4 * _CHANNELS)
            _normalize_histogram(block, 4 * _CHANNELS, FEATURES_PER_BLOCK)


def extract_block_features(crops: HostArray, params: FeatureParams) -> HostArray:
    out = empty((len(crops), BLOCK_COUNT, FEATURES_PER_BLOCK), np.float32)
    run_parallel(_extract_block_features, len(crops), _CROP_NS, as_readonly(crops), params, out)
    return out
