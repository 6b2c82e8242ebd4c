"""The `SLF` feature transformer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, ndimage, signal
from sklearn.exceptions import NotFittedError

from fastrkr import SLF, ops
from fastrkr.check.reference import compute_lbp
from tests.reference import assign_uniform_bins, extract_slf, generate_gabor_filters, pool_pyramid


def test_default_features_match_the_paper(run_op, device, faces):
    slf = SLF(device=device)
    assert_array_equal(run_op(slf.fit_transform, faces.images[:3]), extract_slf(faces.images[:3]))
    assert slf.block_sizes_.tolist() == [64] * 20
    assert slf.device_.startswith(device)


def test_four_level_preset_matches_ops(faces):
    slf = SLF.four_level().fit(faces.images)
    assert slf.block_sizes_.tolist() == [120] * 26 + [30] * 10
    expected = ops.pooled_histograms(ops.lbp(faces.images), 30, slf.levels, binning="uniform")
    assert_array_equal(slf.transform(faces.images), expected)


def test_images_are_resampled_to_the_fitted_shape(faces):
    slf = SLF().fit(faces.images)
    assert slf.transform([faces.images[0].repeat(2, 0).repeat(2, 1)]).sum() == 96 * 84
    assert slf.transform([]).shape == (0, 1280)


def test_counts_of_a_large_flat_image_do_not_overflow():
    assert SLF().transform(np.zeros((1, 3000, 2400), np.uint8)).sum() == 3000 * 2400


def test_error_names_invalid_item(faces):
    with pytest.raises(ValueError, match=r"images\[1\] is invalid: it is None"):
        SLF().transform([faces.images[0], None])


def test_sum_pooling_matches_reference(run_op, device, faces):
    slf = SLF([(2, 1), (1, 2)], pooling="sum", device=device)
    bins = assign_uniform_bins(compute_lbp(faces.images[:1], 2), 16)
    expected = pool_pyramid(bins, 16, slf.levels, [(2, 2)] * 2, [1, 0.5], np.sum)
    assert_array_equal(run_op(slf.transform, faces.images[:1]), expected)
    with pytest.raises(ValueError, match="beyond 32 bits"):
        slf.transform(np.zeros((1, 2000, 2000), np.uint8))


def test_orientation_features_match_reference(run_op, device, rng):
    image = rng.integers(0, 256, (20, 24), np.uint8)
    gy, gx = (ndimage.sobel(image.astype(float), axis, mode="nearest") for axis in (0, 1))
    sectors = np.floor(np.arctan2(gy, gx) / (2 * np.pi) * 9 + 0.5).astype(int) % 9
    expected = pool_pyramid(sectors[None], 9, [(2, 2)], [(2, 2)], [1])
    actual = run_op(SLF([(2, 2)], 9, pattern="orientation", device=device).transform, image[None])
    assert abs(actual - expected).sum() <= 4  # a gradient exactly on a sector boundary may fall on either side


def test_gabor_features_match_reference(run_op, device, faces):
    image = faces.images[0, ::3, ::3]
    responses = [
        signal.correlate(np.pad(image - image.mean(), len(gabor_filter) // 2, "edge"), gabor_filter, "valid")
        for gabor_filter in generate_gabor_filters()
    ]
    bins = assign_uniform_bins(compute_lbp(np.abs(responses), 2), 16)
    expected = pool_pyramid(bins, 16, [(1, 1)], [(2, 2)], [1]).reshape(40, 4, 16).swapaxes(0, 1)

    actual = run_op(SLF([(1, 1)], pattern="gabor", device=device).transform, image[None]).reshape(4, 40, 16)
    assert abs(actual - expected).sum() < 0.002 * actual.sum()


@pytest.mark.parametrize("n_bins", [4, 16])
def test_bfld_solves_the_generalized_eigenproblem(faces, n_bins):
    images, labels = faces.images, faces.labels
    block = SLF(n_bins=n_bins).transform(images)[:, : 4 * n_bins].astype(float)
    class_means = np.array([block[labels == label].mean(axis=0) for label in labels])
    within_scatter = (block - class_means).T @ (block - class_means)
    between_scatter = (class_means - block.mean(axis=0)).T @ (class_means - block.mean(axis=0))
    ridge = 0.5 * np.trace(within_scatter) / min(block.shape)
    _, eigenvectors = linalg.eigh(between_scatter, within_scatter + ridge * np.eye(4 * n_bins))
    expected = (block - block.mean(axis=0)) @ eigenvectors[:, :-6:-1]
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)

    slf = SLF(n_bins=n_bins, bfld=5).fit(images, labels)
    assert slf.block_sizes_.tolist() == [5] * 20
    assert_allclose(abs(slf.transform(images)[:, :5]), abs(expected), atol=1e-3)
    with pytest.raises(NotFittedError):
        SLF(bfld=5).transform(images)
