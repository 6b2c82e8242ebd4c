"""Gauss-Newton steps on a similarity transform, vectorized over 16 pixels."""

import numpy as np

from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.jit import jit_helper, jit_inline, jit_kernel
from fastrkr.backend.cpu.memory import as_readonly
from fastrkr.backend.cpu.simd import LANES, Lanes
from fastrkr.backend.cpu.threads import run_parallel
from fastrkr.backend.cpu.warps import NO_BOUNDS, PIXEL_NS, clamp, warp_rows
from fastrkr.backend.layout import AlignmentState, Status
from fastrkr.typing import HostArray

_NO_WEIGHTS = np.empty((1, 0, 0), np.float32)


@jit_inline
def _compute_coordinates(top: int, offset: int, width: int, like_int32: HostArray) -> tuple[Lanes, Lanes]:
    """Return x and y of 16 consecutive pixels, starting at `offset` in row `top` and wrapping to later rows.

    `like_int32` is any int32 array.
    """
    offsets = simd.get_lane_indices(LANES) + offset
    row_steps = simd.full(like_int32, (offsets + 0.5) * (1 / width), LANES)
    return offsets - simd.cast_like(offsets, row_steps) * width, simd.cast_like(offsets, row_steps) + top


@jit_helper
def accumulate_normal_equations(
    warped: HostArray, target: HostArray, coverage: HostArray, weights: HostArray, sums: HostArray
) -> None:
    """Build the regression of `warped` on a constant, `target`, and its derivatives by x, y, scale and angle.

    The lower triangle of the 7x7 `sums` receives the weighted products of those six regressors and `warped`. Border
    pixels have no derivative, and get zero weight.
    """
    channels, height, width = warped.shape
    size = height * width
    lane_sums = simd.allocate_scratch(28 * LANES, np.float32)
    inverse_radius = 2 / np.hypot(height, width)
    like_int32 = np.empty(0, np.int32)

    for channel in range(channels):
        top = 0
        for start in range(width + 1, size - width - 1, LANES):
            offset = min(start, size - width - 1 - LANES)
            while offset >= (top + 1) * width:
                top += 1
            x, y = _compute_coordinates(top, offset - top * width, width, like_int32)
            weight = simd.load(coverage, offset, LANES) * simd.minimum(simd.minimum(x, x * -1 + (width - 1)), 1)
            if offset < start:  # the last vector overlaps the previous one
                weight = weight * clamp(simd.get_lane_indices(LANES) - (start - offset - 1), 0, 1)
            if weights.size:
                weight = weight * simd.load(weights, offset, LANES)

            x, y = (x - (width - 1) / 2) * inverse_radius, (y - (height - 1) / 2) * inverse_radius
            offset += channel * size
            gx = (simd.load(target, offset + 1, LANES) - simd.load(target, offset - 1, LANES)) * 0.5
            gy = (simd.load(target, offset + width, LANES) - simd.load(target, offset - width, LANES)) * 0.5
            one = simd.full(lane_sums, 1, LANES)
            reference = simd.load(target, offset, LANES)
            observed = simd.load(warped, offset, LANES)
            simd.add_products(lane_sums, weight, (one, reference, gx, gy, gx * x + gy * y, gy * x - gx * y, observed))

    for i in range(7):
        for j in range(i + 1):
            sums[i, j] = simd.reduce_sum(simd.load(lane_sums, (i * (i + 1) // 2 + j) * LANES, LANES))


@jit_helper
def _solve_cholesky(sums: HostArray) -> bool:
    """Solve in place, leaving the six coefficients in the last row of `sums`. Return False if it is singular."""
    for j in range(6):
        diagonal = sums[j, j]
        for i in range(j, 7):
            for k in range(j):
                sums[i, j] -= sums[i, k] * sums[j, k]
            if i == j and not sums[j, j] > 1e-5 * diagonal:
                return False
            sums[i, j] = np.sqrt(sums[j, j]) if i == j else sums[i, j] / sums[j, j]

    for j in range(5, -1, -1):
        for k in range(j + 1, 6):
            sums[6, j] -= sums[k, j] * sums[6, k]
        sums[6, j] /= sums[j, j]
    return True


@jit_helper
def apply_step(sums: HostArray, transform: HostArray, height: int, width: int, max_displacement: float) -> float:
    """Solve the normal equations in `sums`, and apply the step to `transform`, limited to `max_displacement`.

    Return the corner displacement of the unlimited step, or NaN if there is no solution.
    """
    energy = sums[6, 6]
    target_variance = sums[1, 1] - sums[1, 0] ** 2 / sums[0, 0]
    if not (_solve_cholesky(sums) and sums[6, 1] > 0 and sums[6, 1] ** 2 * target_variance > 1e-7 * energy):
        return np.nan

    gain = sums[6, 1]
    displacement = (np.hypot(sums[6, 2], sums[6, 3]) + np.hypot(sums[6, 4], sums[6, 5])) / gain
    factor = -min(max_displacement / max(displacement, 1e-30), 1) / gain
    inverse_radius = 2 / np.hypot(height, width)
    cx = (width - 1) / 2
    cy = (height - 1) / 2
    a = 1 + factor * inverse_radius * sums[6, 4]
    b = factor * inverse_radius * sums[6, 5]
    tx = factor * sums[6, 2] + cx - a * cx + b * cy
    ty = factor * sums[6, 3] + cy - b * cx - a * cy

    for row in transform:
        p, q = row[0], row[1]
        row[0] = p * a + q * b
        row[1] = q * a - p * b
        row[2] += p * tx + q * ty
    return displacement


@jit_kernel
def _run_gauss_newton(
    images: HostArray,
    bounds: HostArray,
    state: AlignmentState,
    targets: HostArray,
    weights: HostArray,
    max_displacement: float,
    tol: float,
    max_steps: int,
    start: int,
    stop: int,
) -> None:
    height, width = state.warped.shape[2:]
    sums = np.empty((7, 7))
    for i in range(start, stop):
        transform = state.transforms[i]
        for _ in range(max_steps):
            if state.status[i] != Status.MAX_ITER.value:
                break
            accumulate_normal_equations(
                state.warped[i], targets[i % len(targets)], state.coverage[i], weights[i % len(weights)], sums
            )
            displacement = apply_step(sums, transform, height, width, max_displacement)
            state.n_iter[i] += 1
            if displacement >= tol:
                warp_rows(images, bounds, i, transform, False, False, state.warped[i], state.coverage[i], 0, height)
            else:
                state.status[i] = Status.CONVERGED.value if displacement < tol else Status.SINGULAR.value


def run_gauss_newton(
    images: HostArray,
    bounds: HostArray | None,
    state: AlignmentState,
    targets: HostArray,
    weights: HostArray | None,
    max_displacement: float,
    tol: float,
    max_steps: int,
) -> None:
    item_ns = targets[:1].size * 3 * PIXEL_NS * min(max_steps, 3)  # most images need about three steps
    bounds = NO_BOUNDS if bounds is None else bounds
    weights = _NO_WEIGHTS if weights is None else weights
    run_parallel(
        _run_gauss_newton,
        len(images),
        item_ns,
        as_readonly(images),
        bounds,
        state,
        targets,
        weights,
        max_displacement,
        tol,
        max_steps,
    )
