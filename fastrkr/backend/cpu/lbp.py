"""Local binary patterns."""

import numpy as np

from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.jit import jit_kernel
from fastrkr.backend.cpu.memory import as_readonly
from fastrkr.backend.cpu.threads import run_parallel
from fastrkr.typing import HostArray

_VECTOR_PIXELS = 32
_BAND_ROWS = 128  # rows per work item, so that a single large image also uses all cores


@jit_kernel
def _compute_lbp(images: HostArray, radius: int, codes: HostArray, start: int, stop: int) -> None:
    """Copy each band of rows with replicated edges, and compute its codes without bounds checks."""
    _, height, width = images.shape
    band_count = -(-height // _BAND_ROWS)
    rx, ry = min(radius, width), min(radius, height)
    pitch = width + 2 * rx
    padded = np.zeros((min(height, _BAND_ROWS) + 2 * ry) * pitch + _VECTOR_PIXELS, images.dtype)
    dy = ry * pitch
    ring_offsets = (rx, rx - dy, -dy, -rx - dy, -rx, dy - rx, dy, dy + rx)

    for item in range(start, stop):
        i = item // band_count
        top = item % band_count * _BAND_ROWS
        rows = min(_BAND_ROWS, height - top)
        for y in range(rows + 2 * ry):
            row = images[i, min(max(top + y - ry, 0), height - 1)]
            padded_row = padded[y * pitch :]
            for x in range(0, width, _VECTOR_PIXELS):
                x = max(min(x, width - _VECTOR_PIXELS), 0)
                simd.store(padded_row, rx + x, simd.load_partial(row, x, _VECTOR_PIXELS, width))
            for x in range(rx):
                padded_row[x] = row[0]
                padded_row[rx + width + x] = row[width - 1]

        for y in range(rows):
            for x in range(0, width, _VECTOR_PIXELS):
                x = max(min(x, width - _VECTOR_PIXELS), 0)
                offset = (y + ry) * pitch + rx + x
                center = simd.load(padded, offset, _VECTOR_PIXELS)
                code = simd.full(codes, 0, _VECTOR_PIXELS)
                for bit in range(8):
                    code = simd.where_at_least(
                        simd.load(padded, offset + ring_offsets[bit], _VECTOR_PIXELS), center, code + (1 << bit), code
                    )
                simd.store_partial(codes, (i * height + top + y) * width + x, code, width)


def compute_lbp(images: HostArray, radius: int) -> HostArray:
    count, height, width = images.shape
    codes = np.empty(images.shape, np.uint8)
    run_parallel(
        _compute_lbp,
        count * -(-height // _BAND_ROWS) * (width > 0),
        min(height, _BAND_ROWS) * width * 0.2,
        as_readonly(images),
        radius,
        codes,
    )
    return codes
