"""Gradient orientation fields, computed from each frame in one cache-resident pass."""

import numpy as np

from fastrkr.alignment.geometry import FRAME_SHAPE, MARGIN
from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.jit import jit_helper, jit_kernel
from fastrkr.backend.cpu.memory import as_readonly, empty
from fastrkr.backend.cpu.order_statistics import select_by_rank
from fastrkr.backend.cpu.simd import LANES
from fastrkr.backend.cpu.threads import run_parallel
from fastrkr.methods.identifier.kernels.cpu.planes import PAD, pad_plane
from fastrkr.methods.identifier.kernels.layout import FIELD_STEP, FieldParams
from fastrkr.typing import HostArray

_HEIGHT, _WIDTH = FRAME_SHAPE
_FIELD_ROWS = _HEIGHT // FIELD_STEP  # a multiple of `LANES`
_FIELD_COLUMNS = _WIDTH // FIELD_STEP
_PITCH = _WIDTH + 2 * PAD  # a multiple of `LANES`
_PLANE_SIZE = (_HEIGHT + 2 * PAD) * _PITCH
_SAMPLE_STRIDE = 4
_FRAME_NS = 30_000


@jit_helper
def _compute_smoothed_log(frame: HostArray, taps: HostArray, plane: HostArray, scratch: HostArray) -> None:
    pad_plane(frame, plane)
    for offset in range(0, _PLANE_SIZE, LANES):
        simd.store(plane, offset, simd.log(simd.load(plane, offset, LANES) + 4))
    for source, target, step in ((plane, scratch, _PITCH), (scratch, plane, 1)):
        for offset in range(_PITCH, _PLANE_SIZE - _PITCH, LANES):
            neighbor_sum = simd.load(source, offset - step, LANES) + simd.load(source, offset + step, LANES)
            simd.store(target, offset, neighbor_sum * taps[0] + simd.load(source, offset, LANES) * taps[1])


@jit_helper
def _compute_median_energy(plane: HostArray, samples: HostArray) -> float:
    """Return the median squared norm of the central differences, sampled over the frame without its margin."""
    count = 0
    for y in range(PAD + MARGIN, PAD + _HEIGHT - MARGIN, _SAMPLE_STRIDE):
        for offset in range(y * _PITCH + PAD + MARGIN, (y + 1) * _PITCH - PAD - MARGIN, _SAMPLE_STRIDE):
            dx = plane[np.uint64(offset + 1)] - plane[np.uint64(offset - 1)]
            dy = plane[np.uint64(offset + _PITCH)] - plane[np.uint64(offset - _PITCH)]
            samples[count] = dx * dx + dy * dy
            count += 1
    return select_by_rank(samples[:count], count // 2)


@jit_helper
def _pool_vertically(plane: HostArray, floor: float, params: FieldParams, strips: HostArray) -> None:
    """Add each row of pixels to the three nearest field rows. Each strip has two guard rows on each side."""
    strips[:] = 0
    strip_size = (_FIELD_ROWS + 4) * _PITCH
    for y in range(_HEIGHT + 2 * FIELD_STEP):
        row, tap = divmod(y, FIELD_STEP)
        for x in range(0, _PITCH, LANES):
            offset = (y + PAD - FIELD_STEP) * _PITCH + x
            dx = simd.load(plane, offset + 1, LANES) - simd.load(plane, offset - 1, LANES)
            dy = simd.load(plane, offset + _PITCH, LANES) - simd.load(plane, offset - _PITCH, LANES)
            scale = simd.cast_like(dx, 1) / simd.sqrt(dx * dx + dy * dy + floor)
            dx = dx * scale
            dy = dy * scale

            for k in range(3):
                weight = params.pooling_taps[tap + k * FIELD_STEP]
                strip_offset = (row + 2 - k) * _PITCH + x
                simd.add_to(strips, strip_offset, dx * (weight * params.signed_weight))
                simd.add_to(strips, strip_offset + strip_size, dy * (weight * params.signed_weight))
                simd.add_to(strips, strip_offset + 2 * strip_size, (dx * dx - dy * dy) * weight)
                simd.add_to(strips, strip_offset + 3 * strip_size, dx * dy * (2 * weight))


@jit_helper
def _pool_horizontally(
    strips: HostArray, taps: HostArray, transposed: HostArray, sums: HostArray, out: HostArray
) -> None:
    """Pool the columns of `strips` into `out`, transposing 16 field rows at a time so that each occupies one lane."""
    for channel in range(4):
        for top in range(0, _FIELD_ROWS, LANES):
            for x in range(0, _PITCH, LANES):
                simd.transpose(
                    strips, (channel * (_FIELD_ROWS + 4) + 2 + top) * _PITCH + x, _PITCH, transposed, x * LANES, LANES
                )

            for column in range(_FIELD_COLUMNS):
                first = PAD + (column - 1) * FIELD_STEP
                total = simd.full(transposed, 0, LANES)
                for k in range(3 * FIELD_STEP):
                    total = total + simd.load(transposed, (first + k) * LANES, LANES) * taps[k]
                simd.store(sums, column * LANES, total)

            for x in range(0, _FIELD_COLUMNS, LANES):
                x = min(x, _FIELD_COLUMNS - LANES)
                simd.transpose(
                    sums, x * LANES, LANES, out, (channel * _FIELD_ROWS + top) * _FIELD_COLUMNS + x, _FIELD_COLUMNS
                )


@jit_kernel
def _compute_orientation_fields(frames: HostArray, params: FieldParams, out: HostArray, start: int, stop: int) -> None:
    plane = simd.allocate_scratch(_PLANE_SIZE, np.float32)
    scratch = simd.allocate_scratch(_PLANE_SIZE, np.float32)
    strips = simd.allocate_scratch(4 * (_FIELD_ROWS + 4) * _PITCH, np.float32)
    transposed = simd.allocate_scratch(_PITCH * LANES, np.float32)
    for i in range(start, stop):
        _compute_smoothed_log(frames[i], params.smoothing_taps, plane, scratch)
        _pool_vertically(
            plane, params.magnitude_floor * _compute_median_energy(plane, transposed) + 1e-8, params, strips
        )
        _pool_horizontally(strips, params.pooling_taps, transposed, scratch, out[i])


def compute_orientation_fields(frames: HostArray, params: FieldParams) -> HostArray:
    out = empty((len(frames), 4, _FIELD_ROWS, _FIELD_COLUMNS), np.float32)
    run_parallel(_compute_orientation_fields, len(frames), _FRAME_NS, as_readonly(frames), params, out)
    return out
