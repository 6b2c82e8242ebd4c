"""The stages of one solver step. Sums over the images are vectorized across probes; the rest loops over probes."""

import numpy as np

from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.jit import jit_inline, jit_kernel
from fastrkr.backend.cpu.memory import as_readonly
from fastrkr.backend.cpu.simd import LANES
from fastrkr.backend.cpu.threads import run_parallel
from fastrkr.backend.layout import LineSearchParams, SolverOutput, SolverState, StoppingParams
from fastrkr.typing import HostArray

_EPSILON = 1e-30  # prevents 0 / 0 for a probe whose residual is zero
_MAX_UNPRUNED_BLOCKS = 64


@jit_inline
def _compute_logistic_weights(residuals: HostArray, rank: int, floor: float, out: HostArray) -> None:
    n_blocks = len(residuals)
    delta = floor
    ceiling = np.inf
    for b in range(n_blocks):  # counting is faster than sorting here: it has no branches to mispredict
        if n_blocks > _MAX_UNPRUNED_BLOCKS and not delta < residuals[b] < ceiling:
            continue  # narrowing the range leaves about 2 log(B) candidates
        count_below = 0
        for k in range(n_blocks):
            count_below += residuals[k] < residuals[b]
        delta = max(delta, residuals[b] if count_below <= rank else floor)
        ceiling = min(ceiling, residuals[b] if count_below > rank else np.inf)

    for b in range(n_blocks):
        out[b] = 1 / (1 + np.exp(min(8 * (residuals[b] / delta - 1), 60)))


@jit_kernel
def _compute_block_weights(
    residuals: HostArray, rank: int, floor: float, out: HostArray, start: int, stop: int
) -> None:
    for p in range(start, stop):
        _compute_logistic_weights(residuals[p], rank, floor, out[p])


def compute_block_weights(squared_residuals: HostArray, rank: int, floor: float) -> HostArray:
    out = np.empty_like(squared_residuals)
    run_parallel(_compute_block_weights, len(out), out.shape[1] * 20, as_readonly(squared_residuals), rank, floor, out)
    return out


@jit_inline
def _dot_columns(a: HostArray, b: HostArray) -> HostArray:
    n, pitch = a.shape
    out = np.zeros(pitch, np.float32)
    for i in range(n):
        for p in range(0, pitch, LANES):
            simd.add_to(out, p, simd.load(a, i * pitch + p, LANES) * simd.load(b, i * pitch + p, LANES))
    return out


@jit_inline
def _add_scaled_columns(a: HostArray, factors: HostArray, b: HostArray, out: HostArray) -> None:
    """Set out = a + factors * b, with one factor per column."""
    n, pitch = out.shape
    for i in range(n):
        for p in range(0, pitch, LANES):
            offset = i * pitch + p
            simd.store(
                out, offset, simd.load(a, offset, LANES) + simd.load(factors, p, LANES) * simd.load(b, offset, LANES)
            )


@jit_kernel
def update_gradient(state: SolverState, weighted_correlation: HostArray, ridge: float) -> None:
    for offset in range(0, weighted_correlation.size, LANES):
        simd.store(state.previous_gradient, offset, simd.load(state.gradient, offset, LANES))
        simd.store(
            state.gradient,
            offset,
            simd.load(weighted_correlation, offset, LANES) - simd.load(state.alpha, offset, LANES) * ridge,
        )


@jit_kernel
def update_direction(state: SolverState, descent: HostArray, restart: bool) -> None:
    slope = _dot_columns(descent, state.gradient)
    beta = np.zeros(len(slope), np.float32)
    if not restart:
        previous_dots = _dot_columns(descent, state.previous_gradient)
        for p in range(len(beta)):
            beta[p] = max((slope[p] - previous_dots[p]) / (state.slope[p] + _EPSILON), 0)
    for p in range(len(slope)):
        state.slope[p] = slope[p]
    _add_scaled_columns(descent, beta, state.direction, state.direction)


@jit_kernel
def run_line_search(state: SolverState, line_terms: HostArray, scales: HostArray, params: LineSearchParams) -> None:
    squared_norms = _dot_columns(state.direction, state.direction)
    alpha_dots = _dot_columns(state.direction, state.alpha)
    n_blocks = len(scales)
    cross = np.empty(n_blocks)
    energy = np.empty(n_blocks)
    weights = np.empty(n_blocks)
    residuals = np.empty(n_blocks)
    for p in range(len(squared_norms)):
        step = curvature = 0.0
        if not state.probe_index[p]:
            state.step[p] = step
            continue
        for b in range(n_blocks):
            cross[b] = line_terms[0, b, p] * scales[b, 0]
            energy[b] = line_terms[1, b, p] * scales[b, 0]
            weights[b] = state.extrapolated_weights[b, p]

        for _ in range(params.search_count):
            curvature = params.ridge * squared_norms[p] + _EPSILON
            negative_slope = -params.ridge * alpha_dots[p]
            for b in range(n_blocks):
                curvature += weights[b] * energy[b]
                negative_slope += weights[b] * cross[b]
            step = negative_slope / curvature
            for b in range(n_blocks):
                residuals[b] = state.residuals[b, p] + step * (step * energy[b] - 2 * cross[b])
            if params.reweight:
                _compute_logistic_weights(residuals, params.rank, params.floor, weights)

        weight_change = weight_energy = 0.0
        objective = params.floor
        for b in range(n_blocks):
            difference = weights[b] - state.weights[b, p]
            weight_change += difference * difference
            weight_energy += state.weights[b, p] * state.weights[b, p]
            objective += weights[b] * residuals[b]
            state.residuals[b, p] = residuals[b]
            state.weights[b, p] = weights[b]
            state.extrapolated_weights[b, p] = min(max(weights[b] + params.momentum * difference, 0), 1)
        state.step[p] = step
        state.change[p] = max(weight_change / weight_energy, step * step * curvature / objective)
    _add_scaled_columns(state.alpha, state.step, state.direction, state.alpha)


@jit_kernel
def apply_soft_threshold(state: SolverState, threshold: float, relaxation: float) -> None:
    n, pitch = state.alpha.shape
    squared_gaps = np.zeros(pitch, np.float32)
    squared_norms = np.zeros(pitch, np.float32)
    for i in range(n):
        for p in range(0, pitch, LANES):
            offset = i * pitch + p
            center = simd.load(state.center, offset, LANES)
            sparse = simd.load(state.sparse, offset, LANES)
            coefficients = simd.load(state.alpha, offset, LANES) + center
            gap = coefficients - sparse
            shifted = sparse + gap * relaxation + (sparse - center)
            dual = simd.minimum(simd.maximum(shifted, -threshold), threshold)
            sparse = shifted - dual
            center = sparse - dual
            simd.store(state.sparse, offset, sparse)
            simd.store(state.center, offset, center)
            simd.store(state.alpha, offset, coefficients - center)
            simd.add_to(squared_gaps, p, gap * gap)
            simd.add_to(squared_norms, p, coefficients * coefficients)

    for p in range(pitch):
        state.change[p] = max(state.change[p], squared_gaps[p] / (squared_norms[p] + 1e-6))


@jit_inline
def _compute_margins(coefficients: HostArray, class_offsets: HostArray) -> HostArray:
    pitch = coefficients.shape[1]
    margins = np.empty(pitch, np.float32)
    for p in range(0, pitch, LANES):
        best = runner_up = zero = simd.full(margins, 0, LANES)
        for c in range(len(class_offsets) - 1):
            class_sum = zero
            for i in range(class_offsets[c], class_offsets[c + 1]):
                class_sum = class_sum + simd.load(coefficients, i * pitch + p, LANES)
            runner_up = simd.maximum(runner_up, simd.minimum(best, class_sum))
            best = simd.maximum(best, class_sum)
        simd.store(margins, p, (best - runner_up) / (best + _EPSILON))
    return margins


@jit_kernel
def store_converged(state: SolverState, class_offsets: HostArray, params: StoppingParams, output: SolverOutput) -> None:
    margins = _compute_margins(state.output, class_offsets)
    columns = np.empty(len(margins), np.uint64)
    output_indices = np.empty(len(margins), np.uint64)
    stopped_count = 0
    for p in range(len(margins)):
        converged = state.change[p] < params.tol * max((margins[p] / params.close_margin) ** 2, params.min_slack)
        if state.probe_index[p] and (converged or params.is_last):
            output_index = int(state.probe_index[p]) - 1
            output.n_iter[output_index] = params.n_iter
            output.converged[output_index] = converged
            state.probe_index[p] = 0
            columns[stopped_count] = p
            output_indices[stopped_count] = output_index
            stopped_count += 1

    for row in range(len(state.output)):
        for k in range(stopped_count):
            output.columns[row, output_indices[k]] = state.output[row, columns[k]]


def find_active_columns(probe_index: HostArray) -> tuple[HostArray, int]:
    active = probe_index.nonzero()[0]
    columns = np.full(len(probe_index), -1, np.int32)
    columns[: len(active)] = active
    return columns, len(active)
