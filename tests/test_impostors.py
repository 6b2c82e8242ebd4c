"""Rejecting impostors: the calibration folds, and the threshold that they give."""

import numpy as np
import pytest

from fastrkr import MRR, RKR, Identifier, synthetic
from fastrkr.gallery.calibration import iter_folds
from fastrkr.gallery.thresholds import NO_IMPOSTOR_SCORES, compute_threshold
from fastrkr.methods.base import ImpostorPrior
from fastrkr.sampling import ClassLayout, find_oversized_classes


@pytest.fixture(scope="module")
def impostors():
    return synthetic.faces(60, 1, seed=11)[0]


@pytest.mark.parametrize("estimator_type", [Identifier, RKR, MRR])
def test_rejects_impostors_according_to_false_accept_rate(estimator_type, faces, impostors):
    model = estimator_type().fit(faces.images, faces.labels)
    assert model.identify(faces.probes).accepted.mean() > 0.85  # with 12 classes, the prior still raises the threshold
    assert model.identify(impostors).accepted.mean() < 0.04
    assert estimator_type(false_accept_rate=0.3).fit(faces.images, faces.labels).threshold_ < model.threshold_

    closed_set_model = estimator_type(false_accept_rate=None).fit(faces.images, faces.labels)
    assert closed_set_model.identify([*impostors[:5], None]).accepted.tolist() == [True] * 5 + [False]


@pytest.mark.parametrize(("class_count", "images_per_class"), [(1, 1), (1, 4), (2, 1), (2, 4), (3, 1), (12, 1)])
def test_small_gallery_accepts_probes_and_rejects_impostors(faces, impostors, class_count, images_per_class):
    is_enrolled = (faces.labels < class_count) & (np.arange(48) % 4 < images_per_class)
    model = Identifier().fit(faces.images[is_enrolled], faces.labels[is_enrolled])
    assert model.identify(faces.probes[faces.probe_labels < class_count]).accepted.mean() > 0.6
    assert model.identify(faces.images[is_enrolled]).accepted.all()
    assert model.identify(impostors).accepted.mean() < 0.04


@pytest.mark.parametrize("images_per_class", [[3, 1], [1] * 7, [200, 1, 5, 40, 2, 9], [2] * 1200, [1] * 4000])
def test_folds_exclude_the_classes_of_their_probes(images_per_class):
    layout = ClassLayout(np.array(images_per_class))
    probe_rows = []
    for fold in iter_folds(layout, max_images=10_000):
        assert not fold.is_enrolled[layout.class_indices[fold.probe_rows]].any()
        assert fold.is_enrolled.mean() >= 0.5
        assert fold.is_enrolled[layout.images_per_class >= 40].all()
        probe_rows += fold.probe_rows.tolist()

    assert len(set(probe_rows)) == len(probe_rows) <= 500
    eligible_class_count = np.sum(~find_oversized_classes(layout.images_per_class))
    assert len(set(layout.class_indices[probe_rows])) == min(eligible_class_count, 500)


@pytest.mark.parametrize("class_count", [10, 300])
def test_threshold_holds_for_new_impostors(rng, class_count):
    def sample_scores(count):
        """Return five correlated scores for each of `count` classes."""
        logits = 1.5 + 0.33 * rng.standard_normal((count, 1)) + 0.1 * rng.standard_normal((count, 5))
        return 1 / (1 + np.exp(logits.ravel()))

    prior = ImpostorPrior((0,) * 5, (0,) * 5, 0.04)
    thresholds = []
    for _ in range(200):
        scores = NO_IMPOSTOR_SCORES._replace(scores=sample_scores(class_count), class_count=class_count)
        thresholds.append(compute_threshold(scores, 0.02, prior, np.full(class_count, 5)))
    assert 0.005 < np.mean(sample_scores(20000)[:, None] >= thresholds) < 0.025
