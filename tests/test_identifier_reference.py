"""`Identifier`'s kernels and scores, against their float64 references."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastrkr import Identifier, ops, synthetic
from fastrkr.alignment import similarity
from fastrkr.alignment.aligner import GaussNewtonAligner, ImageStack
from fastrkr.backend.layout import Status
from fastrkr.methods.identifier.alignment import INITIAL_TRANSFORM, compute_orientation_fields, take_field_steps
from fastrkr.methods.identifier.config import DEFAULT_CONFIG
from fastrkr.methods.identifier.features import extract_features, mirror_features
from fastrkr.methods.identifier.kernels import get_kernels
from fastrkr.methods.identifier.kernels.layout import FIELD_SHAPE
from fastrkr.methods.identifier.reconstruction import RobustReconstructor
from fastrkr.methods.identifier.subspace import FaceSubspace, compute_generated_variation
from tests import reference_identifier as reference
from tests.internals import get_matcher, override_config
from tests.reference import take_gauss_newton_step


@pytest.fixture
def crops(faces, rng):
    """Return a face, noise, a face with a constant region and a black one, and a nearly black face."""
    occluded = faces.images[5].copy()
    occluded[:40] = 200
    occluded[70:, :50] = 0
    noise = rng.uniform(0, 255, (96, 84))
    return np.stack([faces.images[0], noise, occluded, faces.images[9] // 60]).astype(np.float32)


@pytest.fixture
def frames(crops):
    return np.pad(crops.astype(np.uint8), ((0, 0), (24, 24), (24, 24)), "edge")


def test_features_match_reference(run_op, crops):
    expected = np.stack([reference.extract_features(crop) for crop in crops])
    actual = run_op(extract_features, crops, DEFAULT_CONFIG)
    assert_allclose(actual**2, expected**2, atol=2e-3)  # rounding may move a pixel into another bin
    assert np.abs(actual - expected).mean() < 1e-4
    assert run_op(extract_features, crops[:0], DEFAULT_CONFIG).shape == (0, 56, 155)


def test_mirrored_features_match_features_of_the_mirror_image(run_op, crops):
    features = np.stack([reference.extract_features(crop) for crop in crops])
    expected = np.stack([reference.extract_features(crop[:, ::-1]) for crop in crops])
    assert_allclose(run_op(mirror_features, features), expected, atol=1e-6)


def test_orientation_fields_match_reference(run_op, frames, rng):
    frames[1] = rng.integers(0, 256, frames[1].shape)
    actual = run_op(lambda stack: compute_orientation_fields(ImageStack(stack[:, None]), DEFAULT_CONFIG).images, frames)
    assert_allclose(actual, [reference.compute_orientation_field(frame) for frame in frames], atol=5e-3)


def test_field_step_weights_pixels_by_local_cosine(device, frames):
    """The frames are a face, noise, that face occluded, and a constant. Every target is the face, slightly moved."""
    frames[2, 64:] = frames[0, 64:]
    frames[3] = 9
    bounds = np.tile(np.float32([33, 0, 131, 143]), (4, 1))
    stack = ImageStack(ops.to_device(frames[:, None], device), ops.to_device(bounds, device))
    fields = compute_orientation_fields(stack, DEFAULT_CONFIG)
    target_transform = similarity.create_centered(FIELD_SHAPE, (48, 44), 0.01, 1.005, 0.2, -0.1)
    targets = fields[:1].warp(ops.to_device(target_transform, device), FIELD_SHAPE).repeat(4, axis=0)
    row_weights = np.linspace(1, 0.2, 4 * 32, dtype=np.float32).reshape(4, 32)

    aligner = GaussNewtonAligner(fields, ops.to_device(INITIAL_TRANSFORM.repeat(4, axis=0), device), FIELD_SHAPE)
    warped, coverage, target = (ops.to_numpy(array).copy() for array in (aligner.warped, aligner.coverage, targets[0]))
    inpainted = ops.to_numpy(take_field_steps(aligner, targets, 1, DEFAULT_CONFIG, ops.to_device(row_weights, device)))
    transforms, new_warped, new_coverage, status, _ = map(ops.to_numpy, aligner.state)

    for i in range(4):
        weights = reference.compute_field_weights(warped[i], target, coverage[i]) * row_weights[i, :, None]
        assert_allclose(inpainted[i], target + (new_warped[i] - target) * new_coverage[i] * weights, atol=1e-4)
        if i in (0, 2):
            expected, _ = take_gauss_newton_step(INITIAL_TRANSFORM[0], warped[i], target, weights * coverage[i])
            assert_allclose(transforms[i], expected, atol=2e-3)
    assert status[3] == Status.SINGULAR


def test_reconstruction_matches_reference(device, rng):
    mean_face = rng.standard_normal((56, 96), np.float32)
    components = np.linalg.qr(rng.standard_normal((56 * 96, 20), np.float32)).Q.T.copy()
    features = rng.standard_normal((3, 56, 96), np.float32)
    features[1, :20] -= mean_face[:20]
    features[2] *= np.linspace(0.5, 2, 56, dtype=np.float32)[:, None]

    arrays = (ops.to_device(array, device) for array in (mean_face, components, np.full(20, 3, np.float32)))
    subspace = FaceSubspace(None, *arrays)  # reconstruction does not use `block_projection`
    reconstruction = RobustReconstructor(subspace, DEFAULT_CONFIG).reconstruct(ops.to_device(features, device))

    for index, face in enumerate(features):
        expected_fields = reference.reconstruct_face(face, mean_face - mean_face.mean(axis=0), 3**0.5 * components)
        for actual, expected in zip(reconstruction, expected_fields, strict=True):
            # The error of a `PackedMatrix` is 1e-5 times the norm of these faces, which is 73.
            assert_allclose(ops.to_numpy(actual)[index], expected, rtol=1e-3, atol=4e-4)


@pytest.mark.parametrize(("length", "candidate_count"), [(64, 1), (192, 9), (5376, 40)])
def test_candidates_get_exact_dot_products(device, rng, length, candidate_count):
    templates = rng.integers(-127, 128, (40, length), np.int8)
    scales = (1 / np.linalg.norm(templates.astype(float), axis=1)).astype(np.float32)
    vectors = rng.standard_normal((5, length), np.float32) / np.float32(length**0.5)
    estimates = rng.standard_normal((5, 40), np.float32)
    estimates[0] -= 9
    candidates = np.argsort(-estimates, axis=1)[:, :candidate_count].copy()

    actual = ops.to_device(estimates.copy(), device)
    args = (ops.to_device(array, device) for array in (candidates, templates, scales, vectors))
    get_kernels(actual).rescore_candidates(actual, *args)

    for probe_index, columns in enumerate(candidates):
        exact = templates[columns] @ vectors[probe_index].astype(float) * scales[columns]
        expected = estimates[probe_index] + min(exact.min() - estimates[probe_index, columns[-1]], 0)
        expected[columns] = exact
        assert_allclose(ops.to_numpy(actual)[probe_index], expected, atol=1e-4)


def stack_with_mirrored(features):
    return np.stack([features, mirror_features(features)]).astype(float)


def test_scores_match_reference(device, faces, rng):
    """One class is enrolled with a scarf and one under stripes, so that both region penalties are nonzero."""
    images, labels, clean_probes = faces.images[:30].copy(), faces.labels[:30], faces.probes[:27:3]
    scarf = rng.integers(0, 256, (40, 84))
    stripes = 0.7 + 0.3 * np.sin(0.5 * np.arange(96))[:, None]
    images[:4, 56:] = scarf
    images[4:8] = images[4:8] * stripes
    scarf_probes = clean_probes.copy()
    scarf_probes[:, 56:] = scarf
    occluded_probes = synthetic.occlude(clean_probes, 0.4, rng)
    probes = np.concatenate([clean_probes, occluded_probes, scarf_probes, np.uint8(clean_probes * stripes)])

    model = override_config(Identifier(None, align=False, device="cpu"), subspace={"iterations": 30})
    sample = get_matcher(model.fit(images, labels)).training_set.draw_sample()
    matches = model.set_params(device=device).identify(probes, top_k=8)
    assert model.device_.startswith(device)

    reference_model = reference.ReferenceIdentifier(
        stack_with_mirrored(sample.features),
        labels,
        stack_with_mirrored(sample.augmentation_deltas),
        stack_with_mirrored(compute_generated_variation(DEFAULT_CONFIG)),
    )
    probe_features = [reference.extract_features(probe) for probe in probes]
    expected = np.array([reference_model.compute_scores(features) for features in probe_features])
    assert_allclose(matches.scores, np.take_along_axis(expected, matches.labels, axis=1), atol=0.01)
    assert_allclose(matches.scores[:, 0], expected.max(axis=1), atol=0.01)

    _, block_weights = reference_model.compare_with_templates(reference_model.project_features(probe_features[9]))
    assert_allclose(matches.block_weights[9], block_weights, atol=0.03)
