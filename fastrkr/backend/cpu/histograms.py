"""Integral histograms and max pooling. `bins` maps each of the 256 codes to its bin."""

import numpy as np
from numpy.typing import DTypeLike

from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.jit import jit_inline, jit_kernel
from fastrkr.backend.cpu.memory import as_readonly
from fastrkr.backend.cpu.simd import LANES
from fastrkr.backend.cpu.threads import run_parallel
from fastrkr.typing import HostArray, Shape

_MAX_BYTE_BINS = 64
_BINS_PER_SEGMENT = 1024  # one page of memory


@jit_kernel
def _compute_integral_histogram(codes: HostArray, bins: HostArray, out: HostArray, start: int, stop: int) -> None:
    _, height, width = codes.shape
    n_bins = out.shape[3]
    vectorized_bins = n_bins // LANES * LANES
    one_hot = np.zeros((256, n_bins), np.int32)
    for code in range(256):
        one_hot[code, bins[code]] = 1
    row = np.empty(n_bins, np.int32)
    flat = out.reshape(-1)
    pitch = (width + 1) * n_bins
    for i in range(start, stop):
        out[i, 0] = 0
        out[i, :, 0] = 0
        for y in range(height):
            row[:] = 0
            for x in range(width):
                offset = (i * (height + 1) + y + 1) * pitch + (x + 1) * n_bins
                code = codes[i, y, x]
                for b in range(0, vectorized_bins, LANES):
                    total = simd.load(row, b, LANES) + simd.load(one_hot, code * n_bins + b, LANES)
                    simd.store(row, b, total)
                    simd.store(flat, offset + b, total + simd.load(flat, offset + b - pitch, LANES))
                for b in range(vectorized_bins, n_bins):
                    row[b] += one_hot[code, b]
                    flat[np.uint64(offset + b)] = row[b] + flat[np.uint64(offset + b - pitch)]


@jit_kernel
def _compute_wide_integral_histogram(codes: HostArray, out: HostArray, start: int, stop: int) -> None:
    """Compute integral histograms with too many bins for a one-hot table.

    A work item is a segment of an image's bins.
    """
    _, height, width = codes.shape
    n_bins = out.shape[3]
    segment_count = -(-n_bins // _BINS_PER_SEGMENT)
    row = simd.allocate_scratch(_BINS_PER_SEGMENT, np.int32)
    zero = simd.full(row, 0, LANES)
    pitch = (width + 1) * n_bins
    for item in range(start, stop):
        i, segment = divmod(item, segment_count)
        first = segment * _BINS_PER_SEGMENT
        count = min(_BINS_PER_SEGMENT, n_bins - first)
        for y in range(height + 1):
            row[:] = 0
            for x in range(width + 1):
                if x and y and first <= codes[i, y - 1, x - 1] < first + count:
                    row[codes[i, y - 1, x - 1] - first] += 1
                offset = (i * (height + 1) + y) * pitch + x * n_bins + first
                for b in range(0, count, LANES):
                    above = simd.load_partial(out, offset + b - pitch, LANES, count - b) if y else zero
                    simd.store_partial(out, offset + b, simd.load(row, b, LANES) + above, count - b)


def compute_integral_histogram(codes: HostArray, bins: HostArray, n_bins: int) -> HostArray:
    count, height, width = codes.shape
    out = np.empty((count, height + 1, width + 1, n_bins), np.int32)
    if codes.dtype == np.uint16:
        segment_count = -(-n_bins // _BINS_PER_SEGMENT)
        run_parallel(
            _compute_wide_integral_histogram,
            count * segment_count,
            out[:1].size / segment_count * 0.3,
            as_readonly(codes),
            out,
        )
    else:
        run_parallel(_compute_integral_histogram, count, height * width * n_bins * 0.3, as_readonly(codes), bins, out)
    return out


@jit_inline
def _count_row(
    image: HostArray, bins: HostArray, y: int, left: int, width: int, table: HostArray, pitch: int, increment: int
) -> None:
    """Add `increment` to the bin of each pixel in row `y`. Pixel x counts in the histogram at table[x * pitch:]."""
    for x in range(width):
        table[np.uint64(x * pitch + bins[image[np.uint64(y), np.uint64(left + x)]])] += increment


@jit_inline
def _count_in_bytes(
    image: HostArray, one_hot: HostArray, top: int, left: int, height: int, width: int, out: HostArray
) -> None:
    """Compute a histogram by summing one-hot byte vectors, since increments of one bin in memory are serialized."""
    total = simd.full(out, 0, _MAX_BYTE_BINS)
    max_rows = 255 // width  # more rows could overflow a byte
    for first in range(top, top + height, max_rows):
        counts = simd.full(one_hot, 0, _MAX_BYTE_BINS)
        for y in range(first, min(first + max_rows, top + height)):
            for x in range(left, left + width):
                counts = counts + simd.load(one_hot, image[np.uint64(y), np.uint64(x)] * _MAX_BYTE_BINS, _MAX_BYTE_BINS)
        total = total + counts
    simd.store(out, 0, total)


@jit_kernel
def _pool_histograms(
    codes: HostArray, bins: HostArray, cells: HostArray, summed: bool, out: HostArray, start: int, stop: int
) -> None:
    """Pool each cell, keeping only one histogram per column: the band of the integral histogram for a row of boxes."""
    n_bins = out.shape[2]
    pitch = -(-n_bins // LANES) * LANES
    columns = simd.allocate_scratch(cells[:, 3].max() * pitch, np.int32)
    pooled = simd.allocate_scratch(max(pitch, _MAX_BYTE_BINS), np.int32)
    one_hot = simd.allocate_scratch(256 * _MAX_BYTE_BINS, np.uint8)
    for code in range(256 if n_bins <= _MAX_BYTE_BINS else 0):
        one_hot[code * _MAX_BYTE_BINS + bins[code]] = 1
    zero = simd.full(pooled, 0, LANES)
    for i in range(start, stop):
        image = codes[i]
        for c in range(len(cells)):
            top = cells[c, 0]
            left = cells[c, 1]
            height = cells[c, 2]
            width = cells[c, 3]
            box_height = cells[c, 4]
            box_width = cells[c, 5]
            for b in range(0, pitch, LANES):
                simd.store(pooled, b, zero)

            is_single_box = box_height == height and box_width == width
            if is_single_box and n_bins <= _MAX_BYTE_BINS and width <= 255:
                _count_in_bytes(image, one_hot, top, left, height, width, pooled)
            elif is_single_box:
                for x in range(left, left + width):  # column-major: along a row, increments of one bin are serialized
                    for y in range(top, top + height):
                        pooled[bins[image[np.uint64(y), np.uint64(x)]]] += 1
            else:
                columns[: width * pitch] = 0
                for y in range(height):
                    _count_row(image, bins, top + y, left, width, columns, pitch, 1)
                    if y < box_height - 1:
                        continue
                    for b in range(0, pitch, LANES):
                        box = zero
                        accumulator = simd.load(pooled, b, LANES)
                        for x in range(box_width - 1):
                            box = box + simd.load(columns, x * pitch + b, LANES)
                        for x in range(width - box_width + 1):
                            box = box + simd.load(columns, (x + box_width - 1) * pitch + b, LANES)
                            accumulator = accumulator + box if summed else simd.maximum(accumulator, box)
                            box = box - simd.load(columns, x * pitch + b, LANES)
                        simd.store(pooled, b, accumulator)
                    _count_row(image, bins, top + y - box_height + 1, left, width, columns, pitch, -1)
            for b in range(n_bins):
                out[i, c, b] = pooled[b]


def pool_histograms(
    codes: HostArray, bins: HostArray, n_bins: int, cells: HostArray, dtype: DTypeLike, summed: bool = False
) -> HostArray:
    out = np.empty((len(codes), len(cells), n_bins), dtype)
    pixel_count = int(cells[:, 2] @ cells[:, 3])
    run_parallel(
        _pool_histograms, len(codes), pixel_count * 0.7, as_readonly(codes), bins, as_readonly(cells), summed, out
    )
    return out


@jit_kernel
def _compute_grid_histograms(codes: HostArray, scale: np.float32, out: HostArray, start: int, stop: int) -> None:
    _, grid_rows, grid_columns, n_bins = out.shape
    height = codes.shape[1] // grid_rows
    width = codes.shape[2] // grid_columns
    counts = np.zeros(n_bins, np.int32)
    for i in range(start, stop):
        for row in range(grid_rows):
            for column in range(grid_columns):
                for x in range(column * width, (column + 1) * width):
                    for y in range(row * height, (row + 1) * height):
                        counts[np.uint64(codes[i, np.uint64(y), np.uint64(x)])] += 1
                histogram = out[i, row, column]
                for b in range(n_bins):
                    histogram[b] = np.float32(counts[b]) * scale
                    counts[b] = 0


def compute_grid_histograms(codes: HostArray, grid: Shape, n_bins: int, scale: float) -> HostArray:
    out = np.empty((len(codes), *grid, n_bins), np.float32)
    run_parallel(
        _compute_grid_histograms, len(codes), codes[:1].size + 0.1 * out[:1].size, codes, np.float32(scale), out
    )
    return out.reshape(len(codes), -1)
