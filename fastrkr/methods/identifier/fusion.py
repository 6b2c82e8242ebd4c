"""Fusing the scores of several crops of a probe, weighted by how well each crop fits."""

import math

import numpy as np

from fastrkr.backend import get_backend, get_device_backend, get_namespace
from fastrkr.methods.identifier.config import FusionConfig, IdentifierConfig
from fastrkr.methods.identifier.kernels import get_kernels
from fastrkr.methods.identifier.kernels.layout import BLOCK_COUNT, CropScores, FusionState, WeightedCrops
from fastrkr.typing import Array


def create_fusion_state(probe_count: int, class_count: int, device: str, config: IdentifierConfig) -> FusionState:
    backend = get_device_backend(device)

    def allocate_floats(*shape: int) -> Array:
        return backend.empty((probe_count, *shape), np.float32)

    crop_counts = backend.empty((probe_count,), np.int32)
    crop_counts.fill(0)
    return FusionState(
        crop_counts=crop_counts,
        cosines=allocate_floats(class_count),
        block_weights=allocate_floats(BLOCK_COUNT),
        margins=allocate_floats(),
        total_log_weights=allocate_floats(),
        best_log_weights=allocate_floats(),
        alignment_factors=allocate_floats(),
        is_unaligned=backend.empty((probe_count,), bool),
        features=allocate_floats(BLOCK_COUNT, config.variation.block_dimensions),
        transforms=allocate_floats(2, 3),
    )


def fuse_crop_scores(
    state: FusionState, rows: Array, crops: CropScores, class_factors: Array | None, config: FusionConfig
) -> None:
    """Add one or two crops for each probe at `rows`.

    A crop's weight is best_cosine^cosine_exponent / residual_scale^residual_exponent. For an aligned crop it is
    multiplied by exp(-penalty_weight * alignment_penalty) of its best class. `class_factors` holds
    exp(-alignment_penalty) for each class, or is None for unaligned crops.
    """
    xp, backend = get_namespace(rows), get_backend(rows)
    factors = [crops.best_cosines, crops.residual_scales]
    alignment_factors = crops.best_cosines[:0]
    if class_factors is not None:
        alignment_factors = class_factors[crops.best_classes]
        factors.append(alignment_factors)

    exponents = np.array(
        [[config.cosine_exponent, -config.residual_exponent, config.penalty_weight][: len(factors)]], np.float32
    )
    log_weights = backend.dot_rows(xp.log(xp.stack(factors, axis=1)), backend.get_constant(exponents))
    weighted = WeightedCrops(
        log_weights, crops.cosines, crops.block_weights, alignment_factors, crops.features, crops.transforms
    )
    get_kernels(rows).accumulate_crops(state, rows, weighted)


def has_low_margin(state: FusionState, min_margin: float, config: FusionConfig) -> Array:
    """Return (P,) bool: whether each probe needs further crops."""
    return (state.margins < min_margin) | (state.alignment_factors <= math.exp(-config.max_alignment_penalty))
