"""Shortlists, weighted sampling and incremental updates, which bound the cost of a large gallery, at small sizes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from fastrkr import RKR, SLF, Identifier, load, ops, synthetic
from fastrkr.chunks import MergeIndex
from fastrkr.coding.shortlist import Shortlist
from fastrkr.gallery.interleaved import InterleavedArray
from fastrkr.methods.rkr.matcher import ShortlistCoder
from fastrkr.sampling import sample_by_class
from tests.histograms import BLOCK_SIZES
from tests.internals import get_gallery, get_matcher, override_config, patch_default_config
from tests.reference import KERNELS, compute_class_scores, compute_sci, encode_probes


def has_shortlist(model):
    return isinstance(get_matcher(model).coder, ShortlistCoder)


def fit_with_shortlist(model, images, labels):
    model = override_config(clone(model), max_full_images=0).fit(images, labels)
    assert has_shortlist(model)
    return model


@pytest.mark.parametrize("kernel", ["intersection", "chi2", "linear"])
def test_rkr_coding_over_candidates_matches_reference(device, rng, kernel):
    """All 32 images are candidates, in a different order for each probe."""
    means = rng.gamma(2, 3, (8, sum(BLOCK_SIZES)))
    labels = np.arange(8).repeat(4)
    gallery, probes = rng.poisson(means[labels]).astype(np.uint8), rng.poisson(means[:5]).astype(np.uint8)
    probes[:, : BLOCK_SIZES[0]] = rng.poisson(12, (5, BLOCK_SIZES[0]))

    options = {"block_sizes": BLOCK_SIZES, "tau": 0.6, "max_iter": 80, "tol": 1e-9, "false_accept_rate": None}
    model = fit_with_shortlist(RKR("precomputed", kernel, device=device, **options), gallery, labels)
    matches = model.identify(probes, top_k=8)

    coefficients, block_weights, grams = encode_probes(gallery, probes, BLOCK_SIZES, 0.6, kernel=KERNELS[kernel])
    scores = compute_class_scores(coefficients, grams, labels)
    assert_allclose(matches.block_weights, block_weights, atol=0.01)
    assert_allclose(matches.scores, np.take_along_axis(scores, matches.labels, axis=1), atol=0.01)
    assert_allclose(matches.sci, compute_sci(coefficients, labels), atol=0.01)


@pytest.mark.parametrize(
    "model", [RKR(tau=0.6), RKR(max_iter=0), RKR(penalty="l1"), RKR(SLF(bfld=8), "gaussian")], ids=repr
)
def test_rkr_shortlist_identifies_probes_and_rejects_impostors(rng, model):
    images, labels = synthetic.faces(90, 4, seed=5)
    is_enrolled = (np.arange(360) % 4 < 3) & (labels < 60)
    model = fit_with_shortlist(model, images[is_enrolled], labels[is_enrolled])

    matches = model.identify(synthetic.occlude(images[~is_enrolled], 0.05, rng))
    assert np.mean(matches.labels[:60, 0] == np.arange(60)) >= 0.95
    assert matches.accepted[:60].mean() >= 0.6
    assert matches.accepted[60:].mean() <= 0.05


def test_scores_are_independent_of_the_batch(faces, rng):
    model = fit_with_shortlist(RKR(tau=0.6), faces.images, faces.labels)
    probes = synthetic.occlude(faces.probes, 0.3, rng)
    assert_allclose(model.identify(probes[7:8]).scores, model.identify(probes).scores[7:8], atol=1e-5)


def test_claim_outside_the_shortlist_is_rejected_at_any_rate():
    images, labels = synthetic.faces(220, 2)
    model = fit_with_shortlist(RKR(false_accept_rate=0.5), images[:400:2], labels[:400:2])
    impostors = images[400:]
    least_similar_labels = model.decision_function(impostors).argmin(axis=1)
    assert not model.verify(impostors, least_similar_labels).accepted.any()
    assert model.verify(images[1:400:2], labels[1:400:2]).accepted.mean() > 0.95


def test_one_class_does_not_fill_the_shortlist(device):
    angles = np.r_[np.linspace(0, 0.01, 50), 0.5, 0.6, 0.7, 0.8, 3]
    vectors = ops.to_device(np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32), device)
    class_indices = ops.to_device(np.r_[[0] * 50, 1:6], device)
    candidates = Shortlist(vectors).select_diverse_candidates(vectors[:1], 2, class_indices, 3)
    assert ops.to_numpy(candidates)[0, 2:].tolist() == [50, 51, 52, 53]


def test_incrementally_updated_shortlist_matches_its_file(monkeypatch, tmp_path):
    patch_default_config(monkeypatch, RKR, max_full_images=519)
    images, labels = synthetic.faces(134, 4, (48, 42), seed=6)
    model = RKR().fit(images[:516], labels[:516])
    assert not has_shortlist(model)

    model.add(images[516:524], labels[516:524])  # a shortlist needs another threshold, so this refits the gallery
    assert has_shortlist(model)
    assert get_gallery(model).calibration.fitted_image_count == 524

    for start in (524, 528):
        model.add(images[start : start + 3], -labels[start : start + 3])
    assert get_gallery(model).calibration.fitted_image_count == 524

    model.save(tmp_path / "gallery.rkr")
    probes = images[[527, 531, 533]]
    matches = model.identify(probes)
    assert matches.labels[:2, 0].tolist() == [-131, -132]
    assert_array_equal(load(tmp_path / "gallery.rkr").identify(probes).scores, matches.scores)


def test_identifier_shortlist_preserves_best_labels_and_scores(device):
    images, labels = synthetic.faces(45, 2, seed=4)
    exhaustive_model = Identifier(None, align=False, device="cpu").fit(images[::2], labels[::2])
    model = override_config(
        Identifier(None, align=False, device=device),
        subspace={"max_exhaustive_classes": 40, "shortlist_size": 20},
        sampling={"max_uniform_classes": 40},
    ).fit(images[::2], labels[::2])
    assert get_matcher(exhaustive_model).unaligned.shortlist is None
    assert get_matcher(model).unaligned.shortlist is not None

    expected = exhaustive_model.identify(images[1:12:2], top_k=45)
    actual = model.identify(images[1:12:2], top_k=45)
    assert_array_equal(actual.labels[:, 0], labels[1:12:2])
    assert_allclose(actual.scores[:, 0], expected.scores[:, 0], atol=0.02)


def test_atypical_classes_get_higher_sampling_weights():
    images, labels = synthetic.faces(60, 1, seed=4)
    images[:3] = images[:3, ::-1]
    model = override_config(Identifier(None, align=False), sampling={"max_uniform_classes": 40}).fit(images, labels)
    weights = get_matcher(model).training_set.class_weights
    assert weights[:3].min() > 3 * np.median(weights)


def test_classes_are_sampled_in_proportion_to_their_weights(rng):
    images_per_class = rng.integers(1, 9, 3000)
    weights = np.tile([0.0, 1, 3], 1000)
    weights[0] = 1e9

    rows = sample_by_class(images_per_class, 1000, 4, weights)
    classes = np.unique(np.arange(3000).repeat(images_per_class)[rows])
    assert len(np.unique(rows)) == len(rows) == pytest.approx(1000, rel=0.1)
    assert classes[classes % 3 == 0].tolist() == [0]
    assert np.sum(classes % 3 == 2) / np.sum(classes % 3 == 1) == pytest.approx(3, rel=0.3)
    assert len(sample_by_class(images_per_class, 10**6, 8, weights + 1)) == images_per_class.sum()


def test_interleaved_array_matches_merged_array(rng):
    interleaved = merged = rng.integers(0, 255, (9, 2, 3), np.uint8)
    for dtype in (np.uint8, np.float32):
        order = rng.permutation(len(merged) + 2)
        merge_index = MergeIndex(np.sort(order[2:]), order[:2], len(order))
        new_rows = rng.uniform(0, 255, (2, 2, 3)).astype(dtype)
        interleaved = InterleavedArray.merge(merge_index, interleaved, new_rows)
        merged = merge_index.merge(merged, new_rows)
        for rows in (slice(None), slice(2, 7), order, int(order[0]), order[:0]):
            assert_array_equal(interleaved[rows], merged[rows], strict=True)
