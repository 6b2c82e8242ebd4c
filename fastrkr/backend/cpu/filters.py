"""Separable filters."""

import numpy as np

from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.jit import jit_inline, jit_kernel
from fastrkr.backend.cpu.memory import as_readonly, empty
from fastrkr.backend.cpu.simd import LANES
from fastrkr.backend.cpu.threads import run_parallel
from fastrkr.typing import HostArray

_Y_LANES = 2 * LANES
_X_LANES = 8 * LANES  # enough independent accumulators to hide the multiply-add latency
# This many rows are filtered vertically before the horizontal pass: a load that spans two recent stores stalls.
_BAND_ROWS = 8


@jit_inline
def _filter_vertically(
    planes: HostArray, offsets: HostArray, taps: HostArray, padded_rows: HostArray, out_offset: int
) -> None:
    """Write the weighted sum of the rows at `offsets` to `padded_rows`, starting at `out_offset`.

    It writes up to `_Y_LANES` elements past the end of the row.
    """
    width = planes.shape[2]
    for x in range(0, width, _Y_LANES):
        total = simd.full(padded_rows, 0, _Y_LANES)
        count = planes.size - offsets[-1] - x
        for k in range(len(taps)):
            total = total + simd.cast_like(total, simd.load_partial(planes, offsets[k] + x, _Y_LANES, count)) * taps[k]
        simd.store(padded_rows, out_offset + x, total)


@jit_kernel
def _filter_separable(
    planes: HostArray,
    vertical_taps: HostArray,
    horizontal_taps: HostArray,
    step: int,
    out: HostArray,
    start: int,
    stop: int,
) -> None:
    _, height, width = planes.shape
    _, rows, columns = out.shape
    pad_y = (len(vertical_taps) - step) // 2
    pad_x = (len(horizontal_taps) - step) // 2
    pitch = width + 2 * pad_x  # a band's padded rows are contiguous, and are filtered horizontally as one row
    padded_rows = simd.allocate_scratch(_BAND_ROWS * pitch + len(horizontal_taps) + _X_LANES, np.float32)
    filtered_rows = simd.allocate_scratch(_BAND_ROWS * pitch + _X_LANES, np.float32)
    offsets = np.empty(len(vertical_taps), np.int64)

    for i in range(start, stop):
        for top in range(0, rows, _BAND_ROWS):
            band_rows = min(_BAND_ROWS, rows - top)
            for y in range(band_rows):
                for k in range(len(vertical_taps)):
                    offsets[k] = (i * height + min(max((top + y) * step + k - pad_y, 0), height - 1)) * width
                _filter_vertically(planes, offsets, vertical_taps, padded_rows, y * pitch + pad_x)

            for y in range(band_rows):
                first = np.uint64(y * pitch + pad_x)
                last = first + np.uint64(width - 1)
                for k in range(1, pad_x + 1):
                    padded_rows[first - np.uint64(k)] = padded_rows[first]
                    padded_rows[last + np.uint64(k)] = padded_rows[last]

            for x in range(0, band_rows * pitch, _X_LANES):
                total = simd.full(padded_rows, 0, _X_LANES)
                for k in range(len(horizontal_taps)):
                    total = total + simd.load(padded_rows, x + k, _X_LANES) * horizontal_taps[k]
                simd.store(filtered_rows, x, total)

            for y in range(band_rows):
                if step == 1:
                    for x in range(0, width, LANES):
                        x = max(min(x, width - LANES), 0)
                        value = simd.load(filtered_rows, y * pitch + x, LANES)
                        simd.store_partial(out, (i * rows + top + y) * width + x, value, width)
                else:
                    for x in range(columns):
                        out[i, top + y, x] = filtered_rows[np.uint64(y * pitch + x * step)]


def filter_separable(planes: HostArray, vertical_taps: HostArray, horizontal_taps: HostArray, step: int) -> HostArray:
    count, height, width = planes.shape
    out = empty((count, height // step, width // step), np.float32)
    run_parallel(
        _filter_separable, count, height * width * 0.4, as_readonly(planes), vertical_taps, horizontal_taps, step, out
    )
    return out
