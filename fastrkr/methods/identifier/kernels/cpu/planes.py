"""A plane is a flat float32 array that holds an image with its edges replicated by `PAD` pixels.

Filters run over the whole plane without bounds checks, and their output at its border is never used.
"""

from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.jit import jit_inline
from fastrkr.backend.cpu.simd import LANES
from fastrkr.typing import HostArray

PAD = 6


@jit_inline
def pad_plane(image: HostArray, plane: HostArray) -> None:
    """Copy `image`, which must be at least `LANES` pixels wide, into `plane` with replicated edges."""
    height, width = image.shape
    pitch = width + 2 * PAD
    for y in range(height + 2 * PAD):
        row = image[min(max(y - PAD, 0), height - 1)]
        offset = y * pitch
        simd.store(plane, offset, simd.full(plane, row[0], LANES))
        simd.store(plane, offset + pitch - LANES, simd.full(plane, row[width - 1], LANES))
        for x in range(0, width, LANES):
            x = min(x, width - LANES)
            simd.store(plane, offset + PAD + x, simd.load(row, x, LANES))
