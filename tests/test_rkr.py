"""The `RKR` classifier."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastrkr import RKR, SLF, load, ops, synthetic
from tests.reference import compute_class_scores, compute_sci, encode_probes, extract_slf


@pytest.mark.parametrize("operator", ["tables", "dense"])
def test_scores_match_reference(device, faces, rng, operator):
    order = rng.permutation(20)
    gallery, labels = faces.images[order, ::2, ::2], faces.labels[order]
    probes = synthetic.occlude(faces.probes[:6, ::2, ::2], 0.2, rng)
    model = RKR(tau=0.6, max_iter=60, tol=1e-9, operator=operator, device=device).fit(gallery, labels)
    matches = model.identify(ops.to_device(probes, device), top_k=3)

    coefficients, block_weights, grams = encode_probes(extract_slf(gallery), extract_slf(probes), [64] * 20, 0.6)
    scores = compute_class_scores(coefficients, grams, labels)
    assert_array_equal(matches.labels, np.argsort(-scores)[:, :3])
    assert_allclose(matches.scores, -np.sort(-scores)[:, :3], atol=2e-3)
    assert_allclose(matches.block_weights, block_weights, atol=1e-2)
    assert_allclose(matches.sci, compute_sci(coefficients, labels), atol=3e-3)


def test_occluded_blocks_get_low_weights(faces, rng):
    probes = faces.probes.copy()
    probes[:, :38] = rng.integers(0, 256, probes[:, :38].shape)
    matches = RKR(tau=0.6).fit(faces.images, faces.labels).identify(probes)
    assert_array_equal(matches.labels[:, 0], faces.probe_labels)
    assert matches.block_weights[:, :8].mean() < 0.1 < 0.5 < matches.block_weights[:, 8:].mean()


def test_identifies_with_four_level_features(faces):
    assert RKR(SLF.four_level()).fit(faces.images, faces.labels).score(faces.probes, faces.probe_labels) > 0.9


def test_only_results_are_copied_to_the_host(emulator, faces):
    model = RKR(device="cuda").fit(faces.images[:12], faces.labels[:12])
    probes = ops.to_device(faces.probes[:4], "cuda")
    emulator.clear_event_log()
    matches = model.identify(probes)
    assert_array_equal(matches.labels[:, 0], faces.probe_labels[:4])
    assert max(emulator.event_log.synchronizations) <= 32 * 20 * 4  # the block weights of one warp of probes


def test_large_images_are_downscaled(faces):
    assert RKR().fit(faces.images[:5].repeat(6, 1).repeat(6, 2), faces.labels[:5]).image_shape_ == (256, 224)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "cubic"},
        {"penalty": "l3"},
        {"lam": 0},
        {"tau": 1.5},
        {"max_iter": -1},
        {"tol": np.nan},
        {"features": "lbp"},
        {"device": "gpu"},
        {"image_shape": 96},
        {"operator": "sparse"},
        {"memory_budget": 0},
    ],
)
def test_error_names_invalid_parameter(faces, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} is"):
        RKR(**options).fit(faces.images, faces.labels)


@pytest.mark.parametrize(
    "model",
    [
        RKR(penalty="l1"),
        RKR(kernel="chi2"),
        RKR(kernel="linear", max_iter=0),
        RKR(SLF(bfld=9), "gaussian", "l1"),
        RKR(SLF(pattern="orientation")),
        RKR(SLF.four_level(pooling="sum")),
        RKR(SLF([(2, 2)], pattern="gabor")),
    ],
    ids=repr,
)
def test_variants_identify_and_save(tmp_path, faces, model):
    model.fit(faces.images, faces.labels).save(tmp_path / "gallery.rkr")
    assert model.score(faces.probes, faces.probe_labels) > 0.9
    loaded = load(tmp_path / "gallery.rkr")
    assert_allclose(loaded.identify(faces.probes).scores, model.identify(faces.probes).scores, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"features": SLF(bfld=2), "kernel": "gaussian"}])
def test_zero_iterations_give_the_closed_form(device, faces, options):
    gallery, labels, probes = faces.images[:12], faces.labels[:12], faces.probes[:3]
    matches = RKR(max_iter=0, device=device, false_accept_rate=None, **options).fit(gallery, labels).identify(probes)
    assert (matches.labels[:, 0].tolist(), matches.n_iter.max(), matches.converged.all()) == ([0] * 3, 0, True)
    assert (matches.block_weights == 1).all()
    if not options:
        coefficients, _, grams = encode_probes(extract_slf(gallery), extract_slf(probes), [64] * 20, 0.8, max_iter=0)
        assert_allclose(matches.scores, -np.sort(-compute_class_scores(coefficients, grams, labels)), atol=1e-4)


def test_rejects_incompatible_options(faces):
    with pytest.raises(ValueError, match="bfld features are signed"):
        RKR(SLF(bfld=5)).fit(faces.images, faces.labels)
    with pytest.raises(ValueError, match="two images of at least one"):
        RKR(SLF(bfld=5), "linear").fit(faces.images[::4], faces.labels[::4])
    with pytest.raises(ValueError, match="requires the intersection kernel"):
        RKR(kernel="chi2", operator="tables").fit(faces.images, faces.labels)
    with pytest.raises(ValueError, match="Negative values"):
        RKR("precomputed", "chi2").fit(-np.ones((2, 3)), [0, 1])


def test_image_shape_of_precomputed_features_has_height_one(rng):
    model = RKR("precomputed", "linear").fit(rng.random((6, 10)), np.arange(6) // 2)
    assert (model.image_shape_, model.n_features_in_) == ((1, 10), 10)
