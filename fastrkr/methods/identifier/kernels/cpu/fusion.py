"""The passes over all classes that turn a crop's dot products into cosines, and add them to a weighted mean."""

import numpy as np

from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.jit import jit_inline, jit_kernel
from fastrkr.backend.cpu.simd import LANES
from fastrkr.methods.identifier.kernels.layout import FusionState, WeightedCrops
from fastrkr.typing import HostArray


@jit_kernel
def _normalize_dot_products(
    dot_products: HostArray, residual_energies: HostArray, best_classes: HostArray, best_cosines: HostArray
) -> None:
    for crop in range(len(dot_products)):
        row = dot_products[crop]
        for offset in range(0, len(row), LANES):
            values = simd.load_partial(row, offset, LANES, len(row) - offset)
            simd.store_partial(
                row, offset, values / simd.sqrt(values * values + residual_energies[crop]), len(row) - offset
            )
        best_cosines[crop] = max(row[best_classes[crop]], 1e-6)


def normalize_dot_products(dot_products: HostArray, residual_energies: HostArray) -> tuple[HostArray, HostArray]:
    best_classes = dot_products.argmax(axis=1)
    best_cosines = np.empty_like(residual_energies)
    _normalize_dot_products(dot_products, residual_energies, best_classes, best_cosines)
    return best_classes, best_cosines


@jit_inline
def _update_mean(mean: HostArray, values: HostArray, fraction: float, scratch: HostArray) -> float:
    """Move `mean` toward `values` by `fraction`, and return its margin. With a fraction of 1, `mean` is not read."""
    lane_best = lane_runner_up = simd.full(mean, 0, LANES)
    for offset in range(0, len(mean), LANES):
        remaining = len(mean) - offset
        updated = simd.load_partial(values, offset, LANES, remaining) * fraction
        if fraction < 1:
            updated = updated + simd.load_partial(mean, offset, LANES, remaining) * (1 - fraction)
        simd.store_partial(mean, offset, updated, remaining)
        lane_runner_up = simd.maximum(lane_runner_up, simd.minimum(lane_best, updated))
        lane_best = simd.maximum(lane_best, updated)

    simd.store(scratch, 0, lane_best)
    simd.store(scratch, LANES, lane_runner_up)
    best = runner_up = 0.0
    for value in scratch:
        runner_up = max(runner_up, min(best, value))
        best = max(best, value)
    return best - runner_up


@jit_inline
def _copy_row(source: HostArray, source_row: int, target: HostArray, target_row: int) -> None:
    size = source.size // len(source)
    for offset in range(0, size, LANES):
        values = simd.load_partial(source, source_row * size + offset, LANES, size - offset)
        simd.store_partial(target, target_row * size + offset, values, size - offset)


@jit_kernel
def accumulate_crops(state: FusionState, rows: HostArray, crops: WeightedCrops) -> None:
    scratch = np.empty(2 * LANES, np.float32)
    for crop, log_weight in enumerate(crops.log_weights):
        probe = rows[crop % len(rows)]
        is_first = state.crop_counts[probe] == 0
        state.crop_counts[probe] += 1
        total = (
            np.float64(log_weight) if is_first else np.logaddexp(np.float64(log_weight), state.total_log_weights[probe])
        )
        state.total_log_weights[probe] = total

        fraction = np.exp(log_weight - total)
        state.margins[probe] = _update_mean(state.cosines[probe], crops.cosines[crop], fraction, scratch)
        _update_mean(state.block_weights[probe], crops.block_weights[crop], fraction, scratch)
        if is_first or log_weight > state.best_log_weights[probe]:
            state.best_log_weights[probe] = log_weight
            state.is_unaligned[probe] = not len(crops.alignment_factors)
            state.alignment_factors[probe] = crops.alignment_factors[crop] if len(crops.alignment_factors) else 1
            _copy_row(crops.features, crop, state.features, probe)
            _copy_row(crops.transforms, crop, state.transforms, probe)
