"""Launchers for the stages of a solver step."""

from typing import Any

import cupy
import numpy as np

from fastrkr.backend.cuda.coding import COLUMN_BLOCK, LANES
from fastrkr.backend.cuda.launch import BLOCK_THREADS, CudaFunction, load_kernels
from fastrkr.backend.layout import LineSearchParams, SolverOutput, SolverState, StoppingParams
from fastrkr.typing import Array

_KERNELS = load_kernels("solver_steps.cu", compute_block_weights=("f32", "f64"))


def _launch_per_probe(function: CudaFunction, state: SolverState, *args: object, **kwargs: Any) -> None:
    function((len(state.probe_index) // LANES,), COLUMN_BLOCK, *args, **kwargs)


def compute_block_weights(squared_residuals: Array, rank: int, floor: float) -> Array:
    out = cupy.empty(squared_residuals.shape, squared_residuals.dtype)
    _KERNELS.compute_block_weights((len(out),), (32,), squared_residuals, out, out.shape[1], rank, floor)
    return out


def update_gradient(state: SolverState, weighted_correlation: Array, ridge: float) -> None:
    _KERNELS.update_gradient.launch_1d(
        weighted_correlation.size,
        weighted_correlation,
        state.alpha,
        state.gradient,
        state.previous_gradient,
        weighted_correlation.size,
        ridge,
    )


def update_direction(state: SolverState, descent: Array, restart: bool) -> None:
    arrays = descent, state.gradient, state.previous_gradient, state.direction, state.slope
    _launch_per_probe(_KERNELS.update_direction, state, *arrays, *descent.shape, restart)


def run_line_search(state: SolverState, line_terms: Array, scales: Array, params: LineSearchParams) -> None:
    _launch_per_probe(
        _KERNELS.run_line_search,
        state,
        line_terms=line_terms,
        scales=scales,
        direction=state.direction,
        alpha=state.alpha,
        residuals=state.residuals,
        weights=state.weights,
        extrapolated_weights=state.extrapolated_weights,
        steps=state.step,
        changes=state.change,
        n_images=len(state.alpha),
        n_blocks=len(state.extrapolated_weights),
        n_probes=len(state.probe_index),
        **params._asdict(),
    )


def apply_soft_threshold(state: SolverState, threshold: float, relaxation: float) -> None:
    arrays = state.alpha, state.center, state.sparse, state.change
    _launch_per_probe(_KERNELS.apply_soft_threshold, state, *arrays, *state.alpha.shape, threshold, relaxation)


def store_converged(state: SolverState, class_offsets: Array, params: StoppingParams, output: SolverOutput) -> None:
    n_rows, n_probes = state.output.shape
    _launch_per_probe(
        _KERNELS.store_converged,
        state,
        output=state.output,
        changes=state.change,
        class_offsets=class_offsets,
        probe_index=state.probe_index,
        stored_columns=output.columns,
        stored_n_iter=output.n_iter,
        stored_converged=output.converged.view(np.uint8),
        n_rows=n_rows,
        n_probes=n_probes,
        batch_size=len(output.n_iter),
        n_classes=len(class_offsets) - 1,
        **params._asdict(),
    )


def find_active_columns(probe_index: Array) -> tuple[Array, int]:
    columns = cupy.empty(len(probe_index) + 1, np.int32)
    _KERNELS.find_active_columns((1,), (BLOCK_THREADS,), probe_index, columns, len(probe_index))
    return columns[:-1], int(columns[-1])
