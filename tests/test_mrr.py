"""The `MRR` classifier, and its joint alignment and pixel coder."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

from fastrkr import MRR, ops, synthetic
from fastrkr.alignment import similarity
from fastrkr.alignment.aligner import ImageStack
from fastrkr.alignment.rasl import align_rasl
from fastrkr.coding.pixels import PixelCoder
from fastrkr.sampling import ClassLayout
from tests.internals import get_matcher
from tests.reference import compute_corner_errors
from tests.reference_mrr import ReferenceMRR


def test_scores_match_reference(faces, rng):
    model = MRR(n_candidates=11, eta2=20, device="cpu").fit(faces.images, faces.labels)
    probes = synthetic.jitter(faces.probes[::4], 4, rng)
    matches = model.identify(probes, top_k=1)

    reference_model = ReferenceMRR(get_matcher(model).coder.gallery, faces.labels, 11, eta2=20)
    expected = np.array([reference_model.compute_scores(probe) for probe in probes])
    assert_array_equal(matches.labels[:, 0], expected.argmax(axis=1))
    assert_allclose(matches.scores[:, 0], expected.max(axis=1), atol=0.05)


def test_rasl_aligns_occluded_images(rng):
    shape, image_shape = (36, 30), (48, 42)
    occluded = synthetic.occlude(synthetic.faces(1, 40, image_shape)[0], 0.03, rng)
    angle, scale, dx, dy = rng.normal([[0], [1], [0], [0]], [[0.03], [0.02], [1], [1]], (4, 40))
    true_transforms = similarity.create_centered(shape, image_shape, angle, scale, dx, dy)
    true_inverses = similarity.invert(true_transforms)
    initial_transforms = similarity.create_centered(shape, image_shape, np.zeros(40))
    images = ops.warp(occluded, similarity.compose(initial_transforms, true_inverses), image_shape, border="replicate")

    actual = align_rasl(ImageStack(images[:, None]), initial_transforms, shape)
    identity = np.eye(2, 3, dtype=np.float32)
    residual_transforms = similarity.remove_drift(similarity.compose(true_inverses, actual), identity[None])
    assert np.median(compute_corner_errors(initial_transforms, true_transforms, shape)) > 1.5
    assert np.median(compute_corner_errors(residual_transforms, identity, shape)) < 0.4
    assert_allclose(np.median(actual, axis=0), initial_transforms[0], atol=0.1)


@pytest.mark.parametrize("image_count", [6, 80])
def test_pixel_coder_minimizes_each_loss(rng, image_count):
    gallery = rng.standard_normal((image_count, 60), np.float32) / 60**0.5
    probes = gallery[:1] + 0.02 * rng.standard_normal(60, np.float32)
    probes[0, :6] += 1
    class_layout = ClassLayout(np.array([image_count]))

    expected = np.linalg.solve(gallery.astype(float) @ gallery.T + 0.01 * np.eye(image_count), gallery @ probes.T)
    assert_allclose(PixelCoder(gallery, class_layout, 0.01, "l2").encode(probes), expected, atol=1e-3)

    def compute_l1_objective(alpha):
        return np.sqrt((probes[0] - alpha @ gallery) ** 2 + 1e-10).sum() + alpha @ alpha

    l1_coefficients = PixelCoder(gallery, class_layout, 1, "l1").encode(probes)[:, 0]
    assert compute_l1_objective(l1_coefficients) < 1.02 * minimize(compute_l1_objective, np.zeros(image_count)).fun


@pytest.mark.parametrize("options", [{"eta1": 0}, {"eta2": 2.5}, {"n_candidates": None}, {"lam": 0}, {"loss": "l0"}])
def test_error_names_invalid_parameter(faces, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} is"):
        MRR(**options).fit(faces.images, faces.labels)
