"""Anti-aliased bicubic resampling of boxes."""

import numpy as np

from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.jit import jit_helper, jit_inline, jit_kernel
from fastrkr.backend.cpu.memory import as_readonly
from fastrkr.backend.cpu.simd import LANES
from fastrkr.backend.cpu.threads import run_parallel
from fastrkr.typing import HostArray, Shape


@jit_helper
def _compute_taps(
    start: float, length: float, output_size: int, input_size: int
) -> tuple[HostArray, HostArray, HostArray]:
    """Return each output pixel's first input index, tap count and weights. Edges are replicated."""
    step = length / output_size
    support = max(step, 1.0)
    max_taps = int(4 * support) + 2
    starts = np.empty(output_size, np.int64)
    tap_counts = np.empty(output_size, np.int64)
    weights = np.zeros((output_size, max_taps), np.float32)
    for i in range(output_size):
        center = start + (i + 0.5) * step - 0.5
        low, high = int(np.floor(center - 2 * support)) + 1, int(np.ceil(center + 2 * support))
        if step == 1 and center == np.floor(center):
            low, high = int(center), int(center) + 1
        starts[i] = min(max(low, 0), input_size - 1)
        tap_counts[i] = min(max(high - 1, 0), input_size - 1) - starts[i] + 1

        total = 0.0
        for j in range(low, high):
            t = abs(j - center) / support
            weight = (1.5 * t - 2.5) * t * t + 1 if t < 1 else ((2.5 - 0.5 * t) * t - 4) * t + 2
            weights[i, min(max(j, 0), input_size - 1) - starts[i]] += weight
            total += weight
        for j in range(tap_counts[i]):
            weights[i, j] /= total
    return starts, tap_counts, weights


@jit_inline
def _sum_weighted_rows(
    source: HostArray, offset: int, pitch: int, weights: HostArray, i: int, tap_count: int
) -> simd.Lanes:
    total = simd.full(weights, 0, LANES)
    for j in range(tap_count):
        total = (
            total
            + simd.full(weights, simd.load(source, offset + j * pitch, LANES), LANES)
            * weights[np.uint64(i), np.uint64(j)]
        )
    return total


@jit_kernel
def _resample_boxes(images: HostArray, boxes: HostArray, out: HostArray, start: int, stop: int) -> None:
    """Resample `LANES` output rows at a time. Both passes sum whole vectors, and each is followed by a transpose.

    `images` must be at least `LANES` pixels wide.
    """
    _, height, width = images.shape
    _, rows, columns = out.shape
    resampled = simd.allocate_scratch((columns + LANES) * LANES, np.float32)
    tile = simd.allocate_scratch(LANES * LANES, np.float32)
    like_int32 = np.empty(0, np.int32)

    for i in range(start, stop):
        if i == start or (boxes[i] != boxes[i - 1]).any():
            x_starts, x_counts, x_weights = _compute_taps(boxes[i, 0], boxes[i, 2], columns, width)
            y_starts, y_counts, y_weights = _compute_taps(boxes[i, 1], boxes[i, 3], rows, height)
            left = min(x_starts[0], width - LANES)
            span = max(x_starts[-1] + x_counts[-1] - left, LANES)
            transposed = simd.allocate_scratch(span * LANES, np.float32)

        for top in range(0, rows, LANES):
            band_rows = min(LANES, rows - top)
            for x in range(0, span, LANES):
                x = min(x, span - LANES)
                for y in range(top, top + band_rows):
                    offset = (i * height + y_starts[y]) * width + left + x
                    simd.store(
                        tile, (y - top) * LANES, _sum_weighted_rows(images, offset, width, y_weights, y, y_counts[y])
                    )
                simd.transpose(tile, 0, LANES, transposed, x * LANES, LANES)

            for x in range(columns):
                value = _sum_weighted_rows(transposed, (x_starts[x] - left) * LANES, LANES, x_weights, x, x_counts[x])
                simd.store(resampled, x * LANES, simd.minimum(simd.maximum(value + 0.5, 0), 255))

            for x in range(0, columns, LANES):
                x = max(min(x, columns - LANES), 0)
                simd.transpose(resampled, x * LANES, LANES, tile, 0, LANES)
                for y in range(band_rows):
                    pixels = simd.full(like_int32, simd.load(tile, y * LANES, LANES), LANES)
                    simd.store_partial(out, (i * rows + top + y) * columns + x, pixels, columns)


def resample(images: HostArray, boxes: HostArray, shape: Shape) -> HostArray:
    if images.shape[2] < LANES:
        images = np.pad(images, ((0, 0), (0, 0), (0, LANES)), "edge")
    out = np.empty((len(images), *shape), np.uint8)
    run_parallel(_resample_boxes, len(images), shape[0] * shape[1], as_readonly(images), as_readonly(boxes), out)
    return out
