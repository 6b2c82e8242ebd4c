"""Bilinear warps of images with interleaved channels, vectorized over the channels of a pixel."""

import numpy as np

from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.jit import jit_inline, jit_kernel
from fastrkr.backend.cpu.memory import as_readonly, empty
from fastrkr.backend.cpu.simd import LANES, Lanes
from fastrkr.backend.cpu.threads import run_parallel
from fastrkr.backend.cpu.warps import BAND_ROWS, BATCH_PITCH, BATCH_PIXELS, compute_source_coordinates
from fastrkr.typing import HostArray, Shape

_SHORT_LANES = 4  # an image with at most this many channels uses a short vector
_PIXEL_NS = 2


@jit_inline
def _load_channels(images: HostArray, offset: int, like: Lanes, is_in_bounds: bool) -> Lanes:
    lanes = simd.get_lane_count(like)
    if is_in_bounds:
        return simd.cast_like(like, simd.load(images, offset, lanes))
    return simd.cast_like(like, simd.load_partial(images, offset, lanes, min(images.size - offset, lanes)))


@jit_inline
def _interpolate_channels(
    images: HostArray, offset: int, fx: float, fy: float, like: Lanes, is_in_bounds: bool
) -> Lanes:
    _, _, width, channels = images.shape
    nw = _load_channels(images, offset, like, is_in_bounds)
    sw = _load_channels(images, offset + width * channels, like, is_in_bounds)
    north = (_load_channels(images, offset + channels, like, is_in_bounds) - nw) * fx + nw
    south = (_load_channels(images, offset + (width + 1) * channels, like, is_in_bounds) - sw) * fx + sw
    return (south - north) * fy + north


@jit_kernel
def _warp_channels(
    images: HostArray,
    limits: HostArray,
    transforms: HostArray,
    zero_border: bool,
    out: HostArray,
    start: int,
    stop: int,
) -> None:
    _, height, width, channels = images.shape
    _, rows, columns, _ = out.shape
    band_count = -(-rows // BAND_ROWS)
    fractions = np.ones(3 * BATCH_PITCH, np.float32)
    corners = np.empty(BATCH_PITCH, np.int32)
    like_short = simd.full(out, 0, _SHORT_LANES)
    like_long = simd.full(out, 0, LANES)
    max_offset = images.size - (width + 1) * channels - _SHORT_LANES
    limit_values = limits[0], limits[1], limits[2], limits[3]

    for item in range(start, stop):
        i, band = divmod(item, band_count)
        transform = transforms[i if len(transforms) > 1 else 0]
        m = transform[0, 0], transform[0, 1], transform[0, 2], transform[1, 0], transform[1, 1], transform[1, 2]
        end = min((band + 1) * BAND_ROWS, rows) * columns
        for first in range(band * BAND_ROWS * columns, end, BATCH_PIXELS):
            count = min(BATCH_PIXELS, end - first)
            compute_source_coordinates(
                m, limit_values, (height, width), columns, first, count, zero_border, corners, fractions
            )
            for k in range(count):
                offset = (i * height * width + corners[np.uint64(k)]) * channels
                out_offset = (i * rows * columns + first + k) * channels
                fx = fractions[np.uint64(k)]
                fy = fractions[np.uint64(BATCH_PITCH + k)]
                coverage = fractions[np.uint64(2 * BATCH_PITCH + k)]

                # The next pixel overwrites the excess lanes.
                if channels <= _SHORT_LANES and offset <= max_offset and k + _SHORT_LANES <= count:
                    simd.prefetch(images, offset + 3 * width * channels)
                    simd.store(
                        out, out_offset, _interpolate_channels(images, offset, fx, fy, like_short, True) * coverage
                    )
                    continue

                for channel in range(0, channels, LANES):
                    value = _interpolate_channels(images, offset + channel, fx, fy, like_long, False) * coverage
                    simd.store_partial(out, out_offset + channel, value, channels - channel)


def warp_channels(
    images: HostArray, valid_shape: Shape, transforms: HostArray, zero_border: bool, shape: Shape
) -> HostArray:
    count, _, _, channels = images.shape
    out = empty((count, *shape, channels), np.float32)
    limits = np.array([-1, -1, valid_shape[1], valid_shape[0]], np.float32)
    item_ns = min(shape[0], BAND_ROWS) * shape[1] * _PIXEL_NS * -(-channels // _SHORT_LANES)
    run_parallel(
        _warp_channels,
        count * -(-shape[0] // BAND_ROWS),
        item_ns,
        as_readonly(images),
        limits,
        transforms,
        zero_border,
        out,
    )
    return out
