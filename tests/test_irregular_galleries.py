"""Galleries with shared traits, oversized classes or mixed crops, and held-out scoring, on generated faces.

`python -m bench.real` measures such galleries on real faces.
"""

import numpy as np
import pytest

from bench.traits import apply_trait
from fastrkr import MRR, RKR, Identifier, synthetic
from fastrkr.gallery.calibration import identify_held_out, score_held_out
from tests.conftest import FaceSplit
from tests.internals import get_gallery, get_matcher, override_config

ENROLLED_CLASS_COUNT = 20


@pytest.fixture(scope="module")
def open_set():
    """Return 20 enrolled classes with 3 images each, and 2 probes for each of them and of 40 impostor classes."""
    images, labels = synthetic.faces(60, 5, seed=21)
    is_probe = np.arange(300) % 5 >= 3
    is_enrolled = (labels < ENROLLED_CLASS_COUNT) & ~is_probe
    return FaceSplit(images[is_enrolled], labels[is_enrolled], images[is_probe], labels[is_probe])


def measure_rates(model, split):
    """Return the identification rate and the false-accept rate."""
    matches = model.identify(split.probes, top_k=1)
    is_genuine = split.probe_labels < ENROLLED_CLASS_COUNT
    is_identified = matches.accepted & (matches.labels[:, 0] == split.probe_labels)
    return is_identified[is_genuine].mean(), matches.accepted[~is_genuine].mean()


@pytest.mark.parametrize("trait", ["mask", "sunglasses", "wall"])
def test_shared_trait_does_not_cause_false_matches(open_set, rng, trait):
    images = open_set.images.copy()
    images[open_set.labels == 4] = apply_trait(images[open_set.labels == 4], trait, rng)
    matches = Identifier().fit(images, open_set.labels).identify(apply_trait(open_set.probes, trait, rng), top_k=1)

    is_accepted_as_trait_class = matches.accepted & (matches.labels[:, 0] == 4)
    assert is_accepted_as_trait_class[open_set.probe_labels == 4].all()
    assert is_accepted_as_trait_class[open_set.probe_labels != 4].mean() <= 0.05


def test_oversized_class_does_not_lower_the_identification_rate(open_set):
    oversized_class_images, _ = synthetic.faces(1, 200, seed=22)
    model = Identifier().fit(np.r_[open_set.images, oversized_class_images], np.r_[open_set.labels, [99] * 200])
    identification_rate, false_accept_rate = measure_rates(model, open_set)
    assert identification_rate >= 0.95
    assert false_accept_rate <= 0.025


@pytest.mark.parametrize("estimator_type", [Identifier, RKR, MRR])
def test_adding_an_oversized_class_keeps_the_false_accept_rate(open_set, estimator_type):
    oversized_class_images, _ = synthetic.faces(1, 43, seed=22)
    model = override_config(estimator_type(), min_incremental_images=10, max_incremental_growth=2)
    model.fit(open_set.images, open_set.labels).add(oversized_class_images[3:], [99] * 40)
    assert get_gallery(model).calibration.fitted_image_count == 60

    _, false_accept_rate = measure_rates(model, open_set)
    assert false_accept_rate <= 0.025
    assert model.predict(oversized_class_images[:3]).tolist() == [99] * 3


@pytest.mark.parametrize("align", [True, False])
def test_held_out_classes_score_as_if_never_enrolled(open_set, align):
    images, labels = open_set.images, open_set.labels
    is_kept = labels < 16
    gallery = get_gallery(Identifier(None, align=align).fit(images, labels))
    (held_out_scores,) = score_held_out(gallery, is_kept, np.flatnonzero(~is_kept), lambda _, scores: [scores.max(1)])

    subset_model = Identifier(None, align=align).fit(images[is_kept], labels[is_kept])
    expected_scores = subset_model.identify(images[~is_kept]).scores[:, 0]
    assert held_out_scores.mean() == pytest.approx(expected_scores.mean(), abs=0.015)


def test_held_out_image_is_not_matched_against_itself(open_set):
    model = Identifier(None).fit(open_set.images, open_set.labels)
    _, best_labels, best_scores = identify_held_out(get_gallery(model), np.arange(3))
    assert best_labels.tolist() == [0] * 3
    assert best_scores.max() < model.identify(open_set.images[:3]).scores[:, 0].min() - 0.1


@pytest.mark.parametrize(("scale", "cluster_count"), [(1, 1), (0.7, 2), (1.5, 2)])
def test_rare_crop_cluster_keeps_its_identification_rate(rng, scale, cluster_count):
    """With a single search template, that rate is about 83%."""
    images, labels = synthetic.faces(40, 6, seed=2)
    is_rare = labels < 8
    is_enrolled = np.arange(len(images)) % 6 < 3
    images[is_rare] = synthetic.displace(images[is_rare], scale=scale)
    model = Identifier().fit(images[is_enrolled], labels[is_enrolled])

    probe_rows = np.flatnonzero(is_rare & ~is_enrolled).repeat(4)
    matches = model.identify(synthetic.jitter(images[probe_rows], 5, rng))
    assert np.mean(matches.accepted & (matches.labels[:, 0] == labels[probe_rows])) >= 0.96
    assert len(get_matcher(model).aligned.field_model.search_templates) == cluster_count
