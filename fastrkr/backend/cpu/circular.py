"""Local binary patterns on an interpolated circle, bit-identical to scikit-image's and OpenCV's.

No arithmetic in this module may be fused or reordered. A work item is a band of one image's rows.
"""

import numpy as np

from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.jit import jit_inline, jit_kernel
from fastrkr.backend.cpu.memory import as_readonly
from fastrkr.backend.cpu.simd import LANES, Lanes
from fastrkr.backend.cpu.threads import run_parallel
from fastrkr.backend.layout import CircularNeighborhood
from fastrkr.typing import HostArray

_BAND_ROWS = 32
_EPSILON = float(np.finfo(np.float32).eps)
_DEFAULT, _ROR, _UNIFORM, _NRI_UNIFORM, _VAR, _OPENCV = range(6)


@jit_inline
def _copy_band(image: HostArray, top: int, rows: int, padding: int, padded: HostArray) -> None:
    """Copy `rows` rows from `top`, with `padding` pixels on each side. Pixels outside the image are zero."""
    height, width = image.shape
    for y in range(top - padding, top + rows + padding):
        padded_row = padded[y - top + padding, padding:]
        for x in range(width):
            padded_row[x] = image[np.uint64(y), x] if 0 <= y < height else 0


@jit_inline
def _interpolate_linear(first: Lanes, second: Lanes, fraction: Lanes, complement: Lanes) -> Lanes:
    return simd.multiply_unfused(first, complement) + simd.multiply_unfused(second, fraction)


@jit_inline
def _sample_neighbor(
    padded: HostArray,
    center_offset: int,
    steps: HostArray,
    x_fractions: HostArray,
    y_fractions: HostArray,
    p: int,
    x: int,
) -> Lanes:
    """Return neighbor `p` of the vector of pixels that starts at `center_offset`, which is in column `x`."""
    offset = center_offset + steps[p, 0]
    nw = simd.load(padded, offset, LANES)
    if steps[p, 1] == 0 and steps[p, 2] == 0:
        return nw + simd.multiply_unfused(nw, 0)  # the point is on a pixel, but interpolation maps infinity to NaN
    ne = simd.load(padded, offset + steps[p, 1], LANES)
    sw = simd.load(padded, offset + steps[p, 2], LANES)
    se = simd.load(padded, offset + steps[p, 1] + steps[p, 2], LANES)
    fx = simd.load(x_fractions, p * x_fractions.shape[1] + x, LANES)
    fx_complement = simd.cast_like(fx, 1) - fx
    return _interpolate_linear(
        _interpolate_linear(nw, ne, fx, fx_complement),
        _interpolate_linear(sw, se, fx, fx_complement),
        y_fractions[p],
        1 - y_fractions[p],
    )


@jit_inline
def _find_min_rotation(code: Lanes, point_count: int) -> Lanes:
    min_code = code
    for _ in range(1, point_count):
        doubled = code + code
        code = simd.where_at_least(doubled, 1 << point_count, doubled - ((1 << point_count) - 1), doubled)
        min_code = simd.minimum(min_code, code)
    return min_code


@jit_kernel
def _compute_skimage_codes(
    images: HostArray,
    neighborhood: CircularNeighborhood,
    method: tuple[int, ...],
    out: HostArray,
    start: int,
    stop: int,
) -> None:
    """Compute scikit-image's codes. The method is encoded as len(method), so that it is a compile-time constant."""
    _, height, width = images.shape
    band_count = -(-height // _BAND_ROWS)
    point_count = len(neighborhood.corners)
    padding = neighborhood.padding
    pitch = width + 2 * padding + LANES
    padded = np.zeros((min(height, _BAND_ROWS) + 2 * padding, pitch))
    steps = np.empty((point_count, 3), np.int64)  # offset of a neighbor's top left pixel, then its x and y steps
    x_fractions = np.empty((point_count, width + LANES))  # the rounding of a fraction depends on the position
    y_fractions = np.empty(point_count)
    for p in range(point_count):
        row, column, row_step, column_step = neighborhood.corners[p]
        steps[p] = row * pitch + column, column_step, row_step * pitch
        for x in range(width + LANES):
            x_fractions[p, x] = (x + neighborhood.weights[p, 1]) - np.floor(x + neighborhood.weights[p, 1])
    zero = simd.full(np.empty(0, np.int32), 0, LANES)

    for item in range(start, stop):
        i = item // band_count
        top = item % band_count * _BAND_ROWS
        rows = min(_BAND_ROWS, height - top)
        _copy_band(images[i], top, rows, padding, padded)
        for y in range(top, top + rows):
            for p in range(point_count):
                y_fractions[p] = (y + neighborhood.weights[p, 0]) - np.floor(y + neighborhood.weights[p, 0])
            for x in range(0, width, LANES):
                center_offset = (y - top + padding) * pitch + padding + x
                center = simd.load(padded, center_offset, LANES)
                code = set_count = transitions = rotation = previous_bit = zero
                total = sum_squares = simd.cast_like(center, 0)
                for p in range(point_count):
                    sample = _sample_neighbor(padded, center_offset, steps, x_fractions, y_fractions, p, x)
                    if len(method) == _VAR:
                        total = total + sample
                        sum_squares = sum_squares + simd.multiply_unfused(sample, sample)
                    elif len(method) <= _ROR:
                        code = simd.where_at_least(sample - center, 0, code + (1 << p), code)
                    else:
                        is_set = simd.where_at_least(sample - center, 0, zero + 1, zero)
                        change = is_set - previous_bit if p else zero
                        transitions = transitions + simd.maximum(change, zero - change)
                        rotation = simd.where_at_least(change, 1, zero + (point_count - p), rotation)
                        set_count = set_count + is_set
                        previous_bit = is_set

                if len(method) == _ROR:
                    code = _find_min_rotation(code, point_count)
                elif len(method) == _UNIFORM:
                    code = simd.where_at_least(transitions, 3, zero + (point_count + 1), set_count)
                elif len(method) == _NRI_UNIFORM:
                    code = simd.where_at_least(set_count, 1, (set_count - 1) * point_count + rotation + 1, zero)
                    code = simd.where_at_least(transitions, 3, zero + (point_count * (point_count - 1) + 2), code)
                result = simd.cast_like(center, code)
                if len(method) == _VAR:
                    variance = (sum_squares - simd.multiply_unfused(total, total) / point_count) / point_count
                    magnitude = simd.maximum(variance, result - variance)
                    # A variance of 0 becomes NaN.
                    result = simd.where_at_least(result, magnitude, simd.cast_like(center, np.nan), variance)
                simd.store_partial(out, (i * height + y) * width + x, result, width - x)


@jit_kernel
def _compute_opencv_codes(
    images: HostArray, neighborhood: CircularNeighborhood, out: HostArray, start: int, stop: int
) -> None:
    """Compute OpenCV's codes, with scalar loops along each row that LLVM auto-vectorizes."""
    _, rows, columns = out.shape
    band_count = -(-rows // _BAND_ROWS)
    padding = neighborhood.padding
    padded = np.zeros((min(rows, _BAND_ROWS) + 2 * padding, images.shape[2] + 2 * padding), neighborhood.weights.dtype)
    left = padding + neighborhood.border
    for item in range(start, stop):
        i = item // band_count
        top = item % band_count * _BAND_ROWS
        band_rows = min(_BAND_ROWS, rows - top)
        _copy_band(images[i], top + neighborhood.border, band_rows, padding, padded)
        for y in range(band_rows):
            code = out[i, top + y]
            code[:] = 0
            center = padded[y + padding, left:]
            for p in range(len(neighborhood.corners)):
                row, column, row_step, column_step = neighborhood.corners[p]
                nw = padded[y + padding + row, left + column :]
                ne = nw[column_step:]
                sw = padded[y + padding + row + row_step, left + column :]
                se = sw[column_step:]
                a, b, c, d = neighborhood.weights[p]
                bit = np.int32(1 << p)
                for x in range(columns):
                    value = np.float32(a * nw[x] + b * ne[x] + c * sw[x] + d * se[x])
                    code[x] |= bit if (value > center[x]) | (abs(value - center[x]) < _EPSILON) else 0


def compute_circular_lbp(images: HostArray, neighborhood: CircularNeighborhood, method: int) -> HostArray:
    count, height, width = images.shape
    shape = count, height - 2 * neighborhood.border, width - 2 * neighborhood.border
    item_count = count * -(-shape[1] // _BAND_ROWS)
    band_ns = min(height, _BAND_ROWS) * width * len(neighborhood.corners) * 0.2
    out = np.empty(shape, np.int32 if method == _OPENCV else np.float64)
    if method == _OPENCV:
        run_parallel(_compute_opencv_codes, item_count, band_ns, as_readonly(images), neighborhood, out)
    else:
        run_parallel(_compute_skimage_codes, item_count, band_ns, as_readonly(images), neighborhood, (0,) * method, out)
    return out
