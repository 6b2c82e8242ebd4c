"""Bilinear warps, vectorized over 16 output pixels."""

import numpy as np

from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.jit import jit_helper, jit_inline, jit_kernel
from fastrkr.backend.cpu.memory import as_readonly
from fastrkr.backend.cpu.simd import LANES, Lanes
from fastrkr.backend.cpu.threads import run_parallel
from fastrkr.typing import HostArray

PIXEL_NS = 0.7
NO_BOUNDS = np.empty((0, 4), np.float32)
_NO_SOURCES = np.empty(0, np.int64)
_NO_COVERAGE = np.empty((0, 0, 0), np.float32)
BATCH_PIXELS = 1024
BATCH_PITCH = BATCH_PIXELS + LANES
_MAX_SMALL_IMAGE_BYTES = 1 << 18  # two such images fit in L2
BAND_ROWS = 64  # rows per work item, so that a single large image also uses all cores

_Limits = tuple[float, float, float, float]
_Affine = tuple[float, float, float, float, float, float]


@jit_inline
def clamp(value: Lanes, low: float, high: float) -> Lanes:
    return simd.minimum(simd.maximum(value, low), high)  # NaN becomes `low`


@jit_inline
def _compute_coverage(x: Lanes, y: Lanes, limits: _Limits) -> Lanes:
    left, top, right, bottom = limits
    return clamp(simd.minimum(x - left, x * -1 + right), 0, 1) * clamp(simd.minimum(y - top, y * -1 + bottom), 0, 1)


@jit_inline
def compute_source_coordinates(
    m: _Affine,
    limits: _Limits,
    shape: tuple[int, int],
    columns: int,
    first: int,
    count: int,
    with_coverage: bool,
    corners: HostArray,
    fractions: HostArray,
) -> None:
    """Compute the source coordinates of `count` output pixels, starting at the flat index `first`.

    `corners` receives the flat index of each one's top left source pixel. The three rows of `fractions` receive the
    fractional x, the fractional y and, if `with_coverage` is set, the coverage.
    """
    height, width = shape
    v, u = divmod(first, columns)
    processed = 0
    while processed < count:  # one row per iteration; the next row overwrites the excess lanes of the last vector
        length = min(columns - u, count - processed)
        lane_columns = simd.get_lane_indices(LANES) + u
        row_x = np.float32(v) * m[1] + m[2]
        row_y = np.float32(v) * m[4] + m[5]
        for k in range(processed, processed + length, LANES):
            x = lane_columns * m[0] + row_x
            y = lane_columns * m[3] + row_y
            lane_columns = lane_columns + LANES
            if with_coverage:
                simd.store(fractions, 2 * BATCH_PITCH + k, _compute_coverage(x, y, limits))
            x = clamp(x, 0, width - 1)
            y = clamp(y, 0, height - 1)
            column = simd.minimum(simd.full(corners, x, LANES), width - 2)
            row = simd.minimum(simd.full(corners, y, LANES), height - 2)
            simd.store(corners, k, row * width + column)
            simd.store(fractions, k, x - column)
            simd.store(fractions, BATCH_PITCH + k, y - row)
        processed += length
        u = 0
        v += 1
    simd.store(corners, count, simd.full(corners, 0, LANES))  # the last vector's unused lanes are read too


@jit_inline
def _sample_bilinear(
    image: HostArray,
    m: _Affine,
    limits: _Limits,
    zero_border: bool,
    out: HostArray,
    coverage: HostArray,
    top: int,
    bottom: int,
) -> None:
    """Warp rows `top` to `bottom`, computing a batch's coordinates before reading any of its pixels.

    Loading an index immediately after storing it would stall.
    """
    channels, height, width = image.shape
    _, rows, columns = out.shape
    fractions = np.empty(3 * BATCH_PITCH, np.float32)
    corners = np.empty(BATCH_PITCH, np.int32)
    is_small = image.nbytes <= _MAX_SMALL_IMAGE_BYTES

    for first in range(top * columns, bottom * columns, BATCH_PIXELS):
        count = min(BATCH_PIXELS, bottom * columns - first)
        compute_source_coordinates(
            m, limits, (height, width), columns, first, count, zero_border or coverage.size > 0, corners, fractions
        )
        for k in range(0, count if coverage.size else 0, LANES):
            simd.store_partial(coverage, first + k, simd.load(fractions, 2 * BATCH_PITCH + k, LANES), count - k)

        for channel in range(channels):
            for k in range(0, count, LANES):
                offset = channel * rows * columns + first + k
                # The hardware prefetcher misses diagonal access, so prefetch the next small image, or a later row.
                simd.prefetch(image, image.size + offset if is_small else corners[k] + 2 * width)
                nw, ne, sw, se = simd.gather_2x2(image, channel * height * width, width, corners, k)
                fx = simd.load(fractions, k, LANES)
                north, south = (ne - nw) * fx + nw, (se - sw) * fx + sw
                value = (south - north) * simd.load(fractions, BATCH_PITCH + k, LANES) + north
                if zero_border:
                    value = value * simd.load(fractions, 2 * BATCH_PITCH + k, LANES)
                simd.store_partial(out, offset, value, count - k)


@jit_inline
def _rotate_channels(out: HostArray, channel: int, cos: float, sin: float, top: int, bottom: int) -> None:
    """Rotate the vectors whose x and y components are in `channel` and `channel + 1`."""
    _, rows, columns = out.shape
    for offset in range((channel * rows + top) * columns, (channel * rows + bottom) * columns, LANES):
        count = (channel * rows + bottom) * columns - offset
        x = simd.load_partial(out, offset, LANES, count)
        y = simd.load_partial(out, offset + rows * columns, LANES, count)
        simd.store_partial(out, offset, x * cos + y * sin, count)
        simd.store_partial(out, offset + rows * columns, y * cos - x * sin, count)


@jit_helper
def warp_rows(
    images: HostArray,
    bounds: HostArray,
    source_index: int,
    transform: HostArray,
    zero_border: bool,
    rotate_vectors: bool,
    out: HostArray,
    coverage: HostArray,
    top: int,
    bottom: int,
) -> None:
    """Warp images[source_index] into the rows of `out` from `top` up to, but excluding, `bottom`."""
    image = images[source_index]
    _, height, width = image.shape
    m = transform[0, 0], transform[0, 1], transform[0, 2], transform[1, 0], transform[1, 1], transform[1, 2]
    limits = -1.0, -1.0, float(width), float(height)  # the coordinates at which coverage reaches 0
    if len(bounds):
        source_bounds = bounds[source_index]
        limits = source_bounds[0] - 1.0, source_bounds[1] - 1.0, source_bounds[2] + 1.0, source_bounds[3] + 1.0

    _sample_bilinear(image, m, limits, zero_border, out, coverage, top, bottom)
    if rotate_vectors:
        norm = max(np.hypot(m[0] + m[4], m[3] - m[1]), 1e-30)
        cos, sin = (m[0] + m[4]) / norm, (m[3] - m[1]) / norm
        _rotate_channels(out, 0, cos, sin, top, bottom)
        _rotate_channels(out, 2, cos * cos - sin * sin, 2 * cos * sin, top, bottom)


@jit_kernel
def _warp_images(
    images: HostArray,
    bounds: HostArray,
    rotate_vectors: bool,
    transforms: HostArray,
    source_indices: HostArray,
    zero_border: bool,
    out: HostArray,
    coverage: HostArray,
    start: int,
    stop: int,
) -> None:
    rows = out.shape[2]
    band_count = -(-rows // BAND_ROWS)
    no_coverage = np.empty((0, 0), np.float32)
    for item in range(start, stop):
        i, band = divmod(item, band_count)
        source_index = source_indices[i] if len(source_indices) else i
        transform = transforms[i if len(transforms) > 1 else 0]
        image_coverage = coverage[i] if len(coverage) else no_coverage
        bottom = min((band + 1) * BAND_ROWS, rows)
        warp_rows(
            images,
            bounds,
            source_index,
            transform,
            zero_border,
            rotate_vectors,
            out[i],
            image_coverage,
            band * BAND_ROWS,
            bottom,
        )


def warp(
    images: HostArray,
    bounds: HostArray | None,
    rotate_vectors: bool,
    transforms: HostArray,
    source_indices: HostArray | None,
    zero_border: bool,
    out: HostArray,
    coverage: HostArray | None,
) -> None:
    count, channels, rows, columns = out.shape
    run_parallel(
        _warp_images,
        count * -(-rows // BAND_ROWS),
        channels * min(rows, BAND_ROWS) * columns * PIXEL_NS,
        as_readonly(images),
        NO_BOUNDS if bounds is None else bounds,
        rotate_vectors,
        transforms,
        _NO_SOURCES if source_indices is None else source_indices,
        zero_border,
        out,
        _NO_COVERAGE if coverage is None else coverage,
    )
