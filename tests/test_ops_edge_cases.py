"""Inputs for which an op could return a plausible but wrong result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastrkr import ops, synthetic
from fastrkr.check.reference import warp_image
from tests.reference import compute_squared_distances


def test_histograms_use_values_as_bin_indices_by_default(run_op, faces):
    values = faces.images[:2] // 16
    expected = [np.bincount(image.ravel(), minlength=16) for image in values]
    assert_array_equal(run_op(ops.integral_histogram, values, 16)[:, -1, -1], expected)
    assert_array_equal(run_op(ops.pooled_histograms, values, 16, [(1, 1)], sub_blocks=[(1, 1)]), expected)

    for function in (ops.integral_histogram, ops.pooled_histograms):
        with pytest.raises(ValueError, match=r"increase n_bins, or for codes from ops\.lbp pass binning='uniform'"):
            function(ops.lbp(faces.images[:2]), 16)


@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e-30), ("f4", 1e25), ("f8", 1e-200), ("f8", 1e200)])
def test_gaussian_kernel_is_accurate_at_extreme_scales(run_op, rng, dtype, scale):
    x = rng.random((7, 20))
    distances = compute_squared_distances(x, x)
    scaled = (x * scale).astype(dtype)

    assert_allclose(run_op(ops.gaussian_kernel, scaled), np.exp(-distances / distances.mean()), atol=1e-5)
    if dtype == "f4":
        assert_allclose(run_op(ops.gaussian_kernel, scaled, gamma=scale**-2), np.exp(-distances), atol=1e-5)


def test_alignment_at_wrong_local_minimum_has_higher_residual(run_op, rng):
    y, x = np.indices((70, 110))
    periodic_pattern = np.sin(x * np.pi / 8) * np.sin(y * np.pi / 8)
    image = 100 + 60 * periodic_pattern + 12 * synthetic._generate_texture(rng, (70, 110), 24)
    template = image[20:44, 30:54]
    initial_transforms = np.array([[[1, 0, 30.5], [0, 1, 20]], [[1, 0, 46.5], [0, 1, 20]]])  # one period apart

    alignment = run_op(ops.align, np.stack([image] * 2), template, initial_transforms)
    assert alignment.converged.all()

    crops = [warp_image(image, transform, template.shape).ravel() for transform in alignment.transforms]
    expected = [1 - np.corrcoef(crop, template.ravel())[0, 1] ** 2 for crop in crops]
    assert_allclose(alignment.residual, expected, atol=1e-3)
    assert alignment.residual[0] < 0.01 < 0.05 < alignment.residual[1]
