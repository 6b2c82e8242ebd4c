"""`Identifier` and `MRR`, the classifiers that align their probes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from fastrkr import MRR, Identifier, ops, synthetic
from fastrkr.alignment import similarity
from tests.internals import override_config
from tests.reference import compute_corner_errors

FACE_SHAPE = 96, 84


@pytest.fixture(scope="module", params=[Identifier(), MRR(n_candidates=5), MRR(loss="l1")], ids=repr)
def model(request, faces):
    return request.param.set_params(device="cpu").fit(faces.images, faces.labels)


def test_identifies_misaligned_and_occluded_probes(model, faces, rng):
    probes = synthetic.occlude(synthetic.jitter(faces.probes, 5, rng), 0.1, rng)
    assert model.score(probes, faces.probe_labels) > 0.94


def test_transforms_are_in_input_image_coordinates(model, faces):
    """Each face is rotated and scaled by 2 into a larger image, and its box is slightly offset."""
    face_to_image = similarity.create_centered(FACE_SHAPE, (300, 260), 0.1, 2, 13, -21)
    images = ops.warp(faces.probes, similarity.invert(face_to_image)[0], (300, 260), border="replicate")
    matches = model.identify(images.round().astype(np.uint8), (62, 26, 175, 200))
    assert_array_equal(matches.labels[:, 0], faces.probe_labels)
    assert matches.converged.mean() > 0.9

    expected = similarity.compose(face_to_image, model.identify(faces.probes).transforms)
    assert np.median(compute_corner_errors(matches.transforms, expected, FACE_SHAPE)) < 2


def test_reports_boxes_that_are_empty_or_mostly_outside(model, faces):
    boxes = [(-6, -5, 84, 96), (60, 0, 84, 96), (10, 10, 0, 40), (np.nan, 0, 84, 96), (-500, -500, 84, 96)]
    outside_error, empty_error = "over 50% of its box is outside the image", "the image or its box is empty"
    for images in (faces.probes[:5], list(faces.probes[:5])):
        matches = model.identify(images, boxes)
        assert matches.labels[0, 0] == faces.probe_labels[0]
        assert matches.errors.tolist() == ["", outside_error, empty_error, empty_error, outside_error]


@pytest.mark.parametrize("image_count", [1, 2, 5])
def test_fits_gallery_of_few_images(model, faces, image_count):
    matches = clone(model).fit(faces.images[:image_count], faces.labels[:image_count]).identify(faces.probes[:2])
    assert np.isfinite(matches.scores).all()
    assert np.isfinite(matches.transforms).all()
    assert (matches.labels[:, 0] == 0).all()


def test_fits_gallery_larger_than_the_alignment_sample(model, faces):
    changes = {"rasl_sample_size": 20} if isinstance(model, MRR) else {"alignment": {"sample_size": 20}}
    sampled_model = override_config(clone(model), **changes).fit(faces.images, faces.labels)
    assert sampled_model.score(faces.probes, faces.probe_labels) > 0.97
    assert not np.allclose(sampled_model.identify(faces.probes[:1]).scores, model.identify(faces.probes[:1]).scores)


@pytest.mark.long
@pytest.mark.parametrize("model", [Identifier(), MRR(eta1=4, n_candidates=2, loss="l1")], ids=["Identifier", "MRR"])
def test_every_device_recovers_a_shift_and_gpu_matches_cpu(device, faces, model, rng):
    images, labels = faces.images[:12:2], faces.labels[:12:2]
    genuine_probes = synthetic.jitter(faces.probes[:7:3], 4, rng)
    probes = np.concatenate([genuine_probes, faces.probes[-1:]])  # the last is an impostor
    device_model = clone(model).set_params(device=device).fit(images, labels)
    actual = device_model.identify(ops.to_device(probes, device))
    assert actual.labels[:3, 0].tolist() == [0, 1, 2]

    shifted_probes = np.pad(genuine_probes, ((0, 0), (2, 0), (3, 0)), "edge")[:, :-2, :-3]
    shifted_transforms = device_model.identify(shifted_probes).transforms
    expected_transforms = actual.transforms[:3] + np.array([[0, 0, 3], [0, 0, 2]])
    assert compute_corner_errors(shifted_transforms, expected_transforms, FACE_SHAPE).max() < 0.5

    if device != "cpu":
        expected = clone(model).set_params(device="cpu").fit(images, labels).identify(probes)
        assert_allclose(actual.scores, expected.scores, atol=0.02)
        assert compute_corner_errors(actual.transforms, expected.transforms, FACE_SHAPE)[:3].max() < 0.3


@pytest.mark.parametrize("align", [True, False])
def test_identifier_block_weights_locate_the_occlusion(faces, rng, align):
    probes = faces.probes.copy()
    probes[:, :, :36] = rng.integers(0, 256, probes[:, :, :36].shape)
    matches = Identifier(align=align).fit(faces.images, faces.labels).identify(probes)

    weights = matches.block_weights.reshape(-1, 8, 7)
    assert weights[:, :, :3].mean() < 0.1 < 0.4 < weights[:, :, 3:].mean()
    if not align:
        assert_allclose(matches.transforms, np.tile(np.eye(2, 3), (36, 1, 1)), atol=1e-5)
