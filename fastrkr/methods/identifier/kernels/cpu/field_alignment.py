"""Gauss-Newton steps on orientation fields, with per-pixel weights. Each row of pixels is one vector."""

import numpy as np

from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.gauss_newton import accumulate_normal_equations, apply_step
from fastrkr.backend.cpu.jit import jit_inline, jit_kernel
from fastrkr.backend.cpu.memory import as_readonly, empty
from fastrkr.backend.cpu.order_statistics import select_by_rank
from fastrkr.backend.cpu.simd import LANES
from fastrkr.backend.cpu.threads import run_parallel
from fastrkr.backend.cpu.warps import NO_BOUNDS, clamp, warp_rows
from fastrkr.backend.layout import AlignmentState, Status
from fastrkr.methods.identifier.kernels.layout import FIELD_SHAPE, FieldWeightParams
from fastrkr.typing import HostArray

_HEIGHT, _WIDTH = FIELD_SHAPE
_SIZE = _HEIGHT * _WIDTH  # a multiple of `LANES`
_ROW_LANES = 2 * LANES  # at least `_WIDTH`
_BLUR_RADIUS = 5
_PITCH = _ROW_LANES + LANES  # at least `_WIDTH + 2 * _BLUR_RADIUS`
_STEP_NS = 10_000


@jit_inline
def _compute_products(warped: HostArray, target: HostArray, coverage: HostArray, planes: HostArray) -> None:
    """Fill three `planes` with warped . target, warped . warped and target . target, each times `coverage`."""
    for offset in range(0, _SIZE, LANES):
        cross = warped_energy = target_energy = simd.full(planes, 0, LANES)
        for channel in range(4):
            a = simd.load(warped, channel * _SIZE + offset, LANES)
            b = simd.load(target, channel * _SIZE + offset, LANES)
            cross = cross + a * b
            warped_energy = warped_energy + a * a
            target_energy = target_energy + b * b
        weight = simd.load(coverage, offset, LANES)
        simd.store(planes, offset, cross * weight)
        simd.store(planes, _SIZE + offset, warped_energy * weight)
        simd.store(planes, 2 * _SIZE + offset, target_energy * weight)


@jit_inline
def _blur_planes(planes: HostArray, taps: HostArray, padded_rows: HostArray) -> None:
    """Blur the three `planes` in place. Each row overwrites the excess lanes of the previous row's vector."""
    for row in range(3 * _HEIGHT):
        y = row % _HEIGHT
        total = simd.full(padded_rows, 0, _ROW_LANES)
        for k in range(2 * _BLUR_RADIUS + 1):
            source_row = row - y + min(max(y + k - _BLUR_RADIUS, 0), _HEIGHT - 1)
            total = total + simd.load(planes, source_row * _WIDTH, _ROW_LANES) * taps[k]
        simd.store(padded_rows, row * _PITCH + _BLUR_RADIUS, total)

    for row in range(3 * _HEIGHT):
        first = np.uint64(row * _PITCH + _BLUR_RADIUS)
        last = first + np.uint64(_WIDTH - 1)
        for k in range(1, _BLUR_RADIUS + 1):
            padded_rows[first - np.uint64(k)] = padded_rows[first]
            padded_rows[last + np.uint64(k)] = padded_rows[last]

    for row in range(3 * _HEIGHT):
        total = simd.full(padded_rows, 0, _ROW_LANES)
        for k in range(2 * _BLUR_RADIUS + 1):
            total = total + simd.load(padded_rows, row * _PITCH + k, _ROW_LANES) * taps[k]
        simd.store(planes, row * _WIDTH, total)


@jit_inline
def _compute_pixel_weights(
    planes: HostArray, row_weights: HostArray, params: FieldWeightParams, samples: HostArray, weights: HostArray
) -> None:
    for offset in range(0, _SIZE, LANES):
        energies = simd.load(planes, _SIZE + offset, LANES) * simd.load(planes, 2 * _SIZE + offset, LANES)
        simd.store(planes, offset, simd.load(planes, offset, LANES) / simd.sqrt(energies + 1e-8))

    for y in range(_HEIGHT // 2):
        for x in range(_WIDTH // 2):
            samples[y * (_WIDTH // 2) + x] = planes[2 * (y * _WIDTH + x)]
    scale = 1 / max(select_by_rank(samples, params.reference_rank), params.min_reference)
    for y in range(_HEIGHT):
        ratio = clamp(simd.load(planes, y * _WIDTH, _ROW_LANES) * scale, 0, 1)
        simd.store(weights, y * _WIDTH, ratio * ratio * row_weights[y])


@jit_kernel
def _align_fields(
    fields: HostArray,
    bounds: HostArray,
    state: AlignmentState,
    targets: HostArray,
    row_weights: HostArray,
    params: FieldWeightParams,
    step_count: int,
    out: HostArray,
    start: int,
    stop: int,
) -> None:
    sums = np.empty((7, 7))
    planes = simd.allocate_scratch(3 * _SIZE + _ROW_LANES, np.float32)
    padded_rows = simd.allocate_scratch(3 * _HEIGHT * _PITCH, np.float32)
    samples = np.empty(_SIZE // 4, np.float32)
    weights = np.empty((_HEIGHT + 1, _WIDTH), np.float32)

    for i in range(start, stop):
        warped = state.warped[i]
        coverage = state.coverage[i]
        target = targets[i]
        for _ in range(step_count):
            _compute_products(warped, target, coverage, planes)
            _blur_planes(planes, params.taps, padded_rows)
            _compute_pixel_weights(planes, row_weights[i % len(row_weights)], params, samples, weights)
            if state.status[i] != Status.MAX_ITER.value:
                break

            accumulate_normal_equations(warped, target, coverage, weights, sums)
            state.n_iter[i] += 1
            if apply_step(sums, state.transforms[i], _HEIGHT, _WIDTH, 1.0) >= 0:
                warp_rows(fields, bounds, i, state.transforms[i], False, True, warped, coverage, 0, _HEIGHT)
            else:
                state.status[i] = Status.SINGULAR.value

        for offset in range(0, 4 * _SIZE, LANES):
            weight = simd.load(coverage, offset % _SIZE, LANES) * simd.load(weights, offset % _SIZE, LANES)
            reference = simd.load(target, offset, LANES)
            simd.store(out, i * 4 * _SIZE + offset, (simd.load(warped, offset, LANES) - reference) * weight + reference)


def align_fields(
    fields: HostArray,
    bounds: HostArray | None,
    state: AlignmentState,
    targets: HostArray,
    row_weights: HostArray,
    params: FieldWeightParams,
    step_count: int,
) -> HostArray:
    out = empty(targets.shape, np.float32)
    bounds = NO_BOUNDS if bounds is None else bounds
    arrays = as_readonly(fields), bounds, state, targets, as_readonly(row_weights)
    run_parallel(_align_fields, len(fields), step_count * _STEP_NS, *arrays, params, step_count, out)
    return out
