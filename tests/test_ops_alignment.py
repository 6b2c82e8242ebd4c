"""`ops.warp` and `ops.align`, and the kernels behind them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from fastrkr import ops, synthetic
from fastrkr.alignment import similarity
from fastrkr.alignment.aligner import GaussNewtonAligner, ImageStack
from fastrkr.alignment.subspace import compute_leading_subspaces
from fastrkr.check.reference import warp_image
from fastrkr.features.filters import blur, create_gaussian_taps
from tests.reference import compute_corner_errors, take_gauss_newton_step

TEMPLATE_SHAPE = 40, 34


def generate_alignment_problems(rng, image_count, displacement_scale=1.0):
    """Return eight lightings of one face as templates, larger images of the first, and their random true transforms."""
    lightings = synthetic.faces(1, 8, (48, 42))[0].astype(np.float32)
    angle, scale, dx, dy = displacement_scale * rng.uniform(-1, 1, (4, image_count))
    transforms = similarity.create_centered(TEMPLATE_SHAPE, (50, 46), 0.2 * angle, 1 + 0.1 * scale, 5 * dx, 5 * dy)
    inverses = similarity.invert(transforms) + np.array([[0, 0, 4], [0, 0, 4]])
    images = np.stack([warp_image(lightings[0], inverse, (50, 46), "replicate") for inverse in inverses])
    return lightings[:, 4:-4, 4:-4], images, transforms


@pytest.mark.parametrize(("image_shape", "output_shape"), [((1, 1), (3, 3)), ((2, 9), (1, 17)), ((23, 31), (19, 27))])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
@pytest.mark.parametrize("border", ["constant", "replicate"])
def test_warp_matches_reference(run_op, rng, image_shape, output_shape, dtype, border):
    images = rng.integers(0, 256, (4, *image_shape)).astype(dtype)
    transforms = np.eye(2, 3) + rng.normal(0, [0.3, 0.3, 2], (4, 2, 3))
    transforms[3] *= 1e12

    actual = run_op(ops.warp, images, transforms, output_shape, border=border)
    expected = [warp_image(images[i], transforms[i], output_shape, border) for i in range(3)]
    assert_allclose(actual[:3], expected, atol=5e-3)
    assert np.isfinite(actual).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("shape", [(3, 20, 23, 3), (2, 9, 8, 1), (1, 1, 6, 4), (2, 7, 7, 19), (0, 5, 5, 2)], ids=str)
@pytest.mark.parametrize("border", ["constant", "replicate"])
def test_warp_with_channels_matches_reference(run_op, rng, dtype, shape, border):
    images = rng.integers(0, 256, shape).astype(dtype)
    transforms = (np.eye(2, 3) * 0.4 + rng.normal(0, [0.1, 0.1, 2], (len(images), 2, 3))).astype(np.float32)

    actual = run_op(ops.warp, images, transforms, (67, 29), border=border)
    assert actual.shape == (len(images), 67, 29, shape[3])
    for i, channel in np.ndindex(len(images), shape[3]):
        expected = warp_image(images[i, ..., channel], transforms[i], (67, 29), border)
        assert_allclose(actual[i, ..., channel], expected, atol=0.01)


def test_identity_warp_copies_images(run_op, faces):
    assert_array_equal(run_op(ops.warp, faces.images[:2], np.eye(2, 3), (96, 84)), faces.images[:2])
    assert run_op(ops.warp, faces.images[:0], np.eye(2, 3), (5, 6)).shape == (0, 5, 6)


def test_warp_rotates_vector_channels(device):
    vectors = np.float32([np.cos(0.5), np.sin(0.5), np.cos(1), np.sin(1)])
    field = np.ones((1, 4, 9, 9), np.float32) * vectors[:, None, None]
    rotation = ops.to_device(similarity.create_centered((5, 5), (9, 9), 0.3), device)

    warped = ImageStack(ops.to_device(field, device), rotate_vectors=True).warp(rotation, (5, 5))
    assert_allclose(ops.to_numpy(warped)[0, :, 2, 2], [np.cos(0.2), np.sin(0.2), np.cos(0.4), np.sin(0.4)], atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "sigma", "step"), [((5, 3), 1, 1), ((20, 33), 2, 1), ((31, 70), 1, 2), ((18, 32), 1.5, 3)]
)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_blur_matches_scipy(run_op, rng, shape, sigma, step, dtype):
    images, taps = rng.integers(0, 256, (2, *shape)).astype(dtype), create_gaussian_taps(sigma, step)
    expected = ndimage.correlate(images.astype(float), np.outer(taps, taps)[None], mode="nearest")
    expected = expected[:, step // 2 :: step, step // 2 :: step][:, : shape[0] // step, : shape[1] // step]
    assert_allclose(run_op(blur, images, sigma, step), expected, atol=1e-3)


@pytest.mark.parametrize("shape", [(8, 8), (17, 21)])
def test_gauss_newton_step_matches_least_squares(device, rng, shape):
    images = ndimage.gaussian_filter(rng.standard_normal((3, 2, 20, 24), np.float32), (0, 0, 1.5, 1.5))
    angle, scale, dx, dy = rng.normal([[0], [1], [1.5], [0]], [[0.03], [0.03], [0.4], [0.4]], (4, 3))
    initial_transforms = similarity.create_centered(shape, (20, 24), angle, scale, dx, dy)
    shift = similarity.create_centered(shape, (20, 24), dx=1)[0]
    targets = np.float32([[warp_image(channel, shift, shape) for channel in image] for image in images])
    weights = rng.random((3, *shape), np.float32)

    stack = ImageStack(ops.to_device(images, device))
    aligner = GaussNewtonAligner(stack, ops.to_device(initial_transforms.copy(), device), shape)
    aligner.take_steps(ops.to_device(targets, device), ops.to_device(weights, device), max_step_length=99)

    for i, (image, transform) in enumerate(zip(images, initial_transforms, strict=True)):
        warped = np.array([warp_image(channel, transform, shape, "replicate") for channel in image])
        coverage = warp_image(np.ones((20, 24)), transform, shape)
        expected, _ = take_gauss_newton_step(transform, warped, targets[i], weights[i] * coverage)
        assert_allclose(ops.to_numpy(aligner.transforms)[i], expected, atol=1e-3)
        expected_channel = warp_image(image[1], expected, shape, "replicate")
        assert_allclose(ops.to_numpy(aligner.warped)[i, 1], expected_channel, atol=1e-3)


@pytest.mark.parametrize("loss", ["l2", "l1"])
@pytest.mark.parametrize("use_subspace", [False, True])
def test_align_recovers_transforms(run_op, rng, loss, use_subspace):
    templates, images, expected = generate_alignment_problems(rng, 5)
    result = run_op(ops.align, 0.5 * images + 30000, templates[1:] if use_subspace else templates[0], loss=loss)
    assert result.converged.all()
    assert compute_corner_errors(result.transforms, expected, TEMPLATE_SHAPE).max() < (0.5 if use_subspace else 0.2)


def test_align_starts_from_initial_transforms(run_op, rng):
    templates, images, expected = generate_alignment_problems(rng, 3)
    perturbation = similarity.create_centered(TEMPLATE_SHAPE, TEMPLATE_SHAPE, 0.05, 1.04, 2, -1)
    initial_transforms = similarity.compose(expected, perturbation)

    result = run_op(ops.align, images.round().astype(np.uint8), templates[0], initial_transforms)
    assert compute_corner_errors(result.transforms, expected, TEMPLATE_SHAPE).max() < 0.2

    result = run_op(ops.align, images, templates[0], initial_transforms, max_iter=1, tol=1e-6)
    assert (result.status == ops.Status.MAX_ITER).all()


def test_l1_loss_is_robust_to_occlusion(rng):
    templates, images, expected = generate_alignment_problems(rng, 30, 0.3)
    images[:, 26:40, 8:22] = 255
    l2_errors, l1_errors = (
        compute_corner_errors(ops.align(images, templates[0], expected, loss=loss).transforms, expected, TEMPLATE_SHAPE)
        for loss in ("l2", "l1")
    )
    assert np.median(l1_errors) < min(0.3, np.median(l2_errors) / 2)


@pytest.mark.parametrize("loss", ["l2", "l1"])
def test_failed_alignment_does_not_affect_other_images(run_op, rng, loss):
    templates, images, initial_transforms = generate_alignment_problems(rng, 5)
    images[1], images[2, 20, 20] = 7, np.nan
    initial_transforms[3, :, 2] += 200

    result = run_op(ops.align, images, templates[0], initial_transforms, loss=loss)
    status_names = [ops.Status(status).name for status in result.status]
    assert status_names == ["CONVERGED", "SINGULAR", "SINGULAR", "OUTSIDE", "CONVERGED"]
    assert np.isfinite(result.transforms).all()

    expected = run_op(ops.align, images[::4], templates[0], initial_transforms[::4], loss=loss)
    assert_allclose(result.transforms[::4], expected.transforms, atol=1e-3)


def test_aligning_stripes_is_singular(run_op):
    stripes = np.sin(np.arange(30) / 2) * np.ones((1, 30, 1))
    assert run_op(ops.align, stripes, stripes[0]).status == ops.Status.SINGULAR
    assert run_op(ops.align, stripes[:0], stripes[0]).transforms.shape == (0, 2, 3)


def test_leading_subspaces_capture_the_energy_of_the_svd(run_op, rng):
    rows = (rng.standard_normal((3, 50, 40)) / np.arange(1, 41) ** 0.8).astype(np.float32)
    rows[2, 4:] = 0
    energies = ((rows @ run_op(compute_leading_subspaces, rows, 8)) ** 2).sum(axis=(1, 2))
    assert_allclose(energies, (np.linalg.svd(rows.astype(float)).S[:, :8] ** 2).sum(axis=1), rtol=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda images: ops.warp(images, np.eye(3), (5, 5)), r"transforms has shape \(3, 3\)"),
        (lambda images: ops.warp(images, np.full((2, 3), np.nan), (5, 5)), "transforms has NaN"),
        (lambda images: ops.warp(images, np.eye(2, 3), 5), "shape is 5"),
        (lambda images: ops.align(images, images[0, :5]), "at least 8x8"),
        (lambda images: ops.align(images, 0 * images[0] + 3), "template is blank"),
        (lambda images: ops.align(images, images[0], loss="huber"), "loss is 'huber'"),
    ],
)
def test_rejects_invalid_arguments(faces, call, message):
    with pytest.raises(ValueError, match=message):
        call(faces.images[:2])
