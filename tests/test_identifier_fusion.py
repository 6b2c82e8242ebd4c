"""`Identifier`'s fusion of crops, with its kernels `normalize_dot_products` and `accumulate_crops`, against float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastrkr import ops
from fastrkr.methods.identifier.config import DEFAULT_CONFIG, FusionConfig
from fastrkr.methods.identifier.fusion import create_fusion_state, fuse_crop_scores, has_low_margin
from fastrkr.methods.identifier.kernels import get_kernels
from fastrkr.methods.identifier.kernels.layout import CropScores, FusionState
from tests.reference_identifier import compute_cosines, compute_crop_weights


def normalize_on_device(dot_products, residual_energies, device):
    """Return the cosines, and each row's best class and best cosine, on `device`."""
    cosines = ops.to_device(dot_products.copy(), device)
    return cosines, *get_kernels(cosines).normalize_dot_products(cosines, ops.to_device(residual_energies, device))


def create_poisoned_state(probe_count, class_count, device):
    """Return an empty `FusionState` whose uninitialized floats are NaN, so that reading one fails the test."""
    state = create_fusion_state(probe_count, class_count, device, DEFAULT_CONFIG)
    for array in state:
        if array.dtype == np.float32:
            array.fill(np.nan)
    return state


@pytest.mark.parametrize("class_count", [1, 2, 15, 16, 17, 31, 33, 257, 1100])
def test_normalize_dot_products_matches_reference(device, rng, class_count):
    """Row 0 is negative, row 1 is zero, row 2 has its maximum in the last column, and row 3 has tied maxima."""
    dot_products = rng.normal(0.2, 0.3, (5, class_count)).astype(np.float32)
    dot_products[0] = -np.abs(dot_products[0])
    dot_products[1] = 0
    dot_products[2, -1] = 9
    dot_products[3, class_count // 3 :: 2] = 9
    residual_energies = rng.uniform(0.01, 2, 5).astype(np.float32)

    outputs = normalize_on_device(dot_products, residual_energies, device)
    cosines, best_classes, best_cosines = map(ops.to_numpy, outputs)
    expected = compute_cosines(dot_products, residual_energies)
    assert_allclose(cosines, expected, rtol=1e-5)
    assert_array_equal(best_classes, expected.argmax(axis=1), strict=True)
    assert_allclose(best_cosines, np.maximum(expected.max(axis=1), 1e-6), rtol=1e-5)


@pytest.mark.parametrize("class_count", [1, 2, 17, 70, 300])
@pytest.mark.parametrize(
    ("config", "exponents"),
    [(FusionConfig(), (7, 5, 16)), (FusionConfig(cosine_exponent=9, residual_exponent=2, penalty_weight=4), (9, 2, 4))],
    ids=["default", "overridden"],
)
def test_fusion_matches_reference(device, rng, class_count, config, exponents):
    """Probe 0 gets one crop, whose weight underflows float32. Probe 1 gets four crops, and probe 2 gets two."""
    probe_indices = np.array([0, 1, 2, 2, 1, 1, 1])
    is_unaligned = np.isin(np.arange(7), (3, 4))
    dot_products = rng.normal(0.2, 0.3, (7, class_count)).astype(np.float32)
    dot_products[0] = -np.abs(dot_products[0])
    residual_energies, block_weights, residual_scales, features, transforms = (
        rng.uniform(0.7, 1, shape).astype(np.float32) for shape in ((7,), (7, 56), (7,), (7, 56, 96), (7, 2, 3))
    )
    class_penalties = rng.uniform(0, 0.05, class_count).astype(np.float32)

    class_factors = ops.to_device(np.exp(-class_penalties), device)
    state = create_poisoned_state(3, class_count, device)
    for batch, rows, factors in (
        (slice(3), [0, 1, 2], class_factors),
        (slice(3, 5), [2, 1], None),
        (slice(5, 7), [1], class_factors),
    ):
        crops = CropScores(
            *normalize_on_device(dot_products[batch], residual_energies[batch], device),
            *(ops.to_device(array[batch], device) for array in (block_weights, residual_scales, features, transforms)),
        )
        fuse_crop_scores(state, ops.to_device(np.array(rows), device), crops, factors, config)
    state = FusionState(*map(ops.to_numpy, state))

    cosines = compute_cosines(dot_products, residual_energies)
    crop_penalties = class_penalties[cosines.argmax(axis=1)] * ~is_unaligned
    crop_weights = compute_crop_weights(cosines, residual_scales, crop_penalties, exponents)
    assert state.crop_counts.tolist() == [1, 4, 2]
    for probe_index in range(3):
        weights = crop_weights * (probe_indices == probe_index)
        mean_cosines = weights @ cosines / weights.sum()
        second_cosine, best_cosine = np.sort(np.r_[mean_cosines, 0, 0])[-2:]
        assert_allclose(state.cosines[probe_index], mean_cosines, atol=1e-5)
        assert_allclose(state.block_weights[probe_index], weights @ block_weights / weights.sum(), atol=1e-5)
        assert state.margins[probe_index] == pytest.approx(best_cosine - second_cosine, abs=1e-5)
        assert state.total_log_weights[probe_index] == pytest.approx(np.log(weights.sum()), abs=1e-4)

        best_crop = weights.argmax()
        assert state.best_log_weights[probe_index] == pytest.approx(np.log(weights[best_crop]), abs=1e-4)
        assert state.is_unaligned[probe_index] == is_unaligned[best_crop]
        assert state.alignment_factors[probe_index] == np.exp(-crop_penalties[best_crop])
        assert_array_equal(state.features[probe_index], features[best_crop])
        assert_array_equal(state.transforms[probe_index], transforms[best_crop])


def test_low_margin_or_high_alignment_penalty_requests_further_crops(device):
    state = create_poisoned_state(3, 2, device)._replace(
        margins=ops.to_device(np.float32([0.21, 0.19, 0.21]), device),
        alignment_factors=ops.to_device(np.exp(-np.float32([0.09, 0.09, 0.11])), device),
    )
    config = FusionConfig(max_alignment_penalty=0.1)
    assert ops.to_numpy(has_low_margin(state, 0.2, config)).tolist() == [False, True, True]
