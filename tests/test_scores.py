"""The outputs other than the best label: class scores, probabilities, claims, groups, and several boxes per image."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_validate

from fastrkr import MRR, RKR, Identifier, load, synthetic


@pytest.fixture(scope="module", params=[Identifier, RKR, MRR])
def model(request, faces):
    return request.param().fit(faces.images, np.char.add("p", faces.labels.astype(str)))


def test_scores_are_in_the_order_of_the_classes(model, faces):
    scores = model.decision_function(faces.probes)
    matches = model.identify(faces.probes, top_k=12)
    assert_array_equal(np.take_along_axis(scores, np.searchsorted(model.classes_, matches.labels), 1), matches.scores)
    probabilities = model.predict_proba(faces.probes)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(probabilities.argmax(axis=1), scores.argmax(axis=1))
    assert model.predict_proba([]).shape == model.decision_function([]).shape == (0, 12)
    with pytest.raises(ValueError, match=r"images\[1\] is invalid"):
        model.predict_proba([faces.probes[0], None])


@pytest.mark.parametrize("estimator_type", [Identifier, RKR, MRR])
@pytest.mark.parametrize(("class_count", "scorer"), [(3, "top_k_accuracy"), (2, "roc_auc")])
def test_supports_scikit_learn_scorers(faces, estimator_type, class_count, scorer):
    images, labels = faces.images[: 4 * class_count], faces.labels[: 4 * class_count]
    scorers = ["roc_auc_ovr", "neg_log_loss", scorer]
    model = estimator_type(false_accept_rate=None)
    results = cross_validate(model, images, labels, cv=2, scoring=scorers, error_score="raise")
    assert min(results["test_roc_auc_ovr"].min(), results[f"test_{scorer}"].min()) > 0.9
    assert results["test_neg_log_loss"].min() > -0.4


def test_probabilities_are_calibrated_where_errors_are_common(rng):
    labels = np.arange(3000) % 20
    rows = rng.standard_normal((20, 30))[labels] + 2.2 * rng.standard_normal((3000, 30))
    probabilities = RKR("precomputed", "gaussian").fit(rows[:400], labels[:400]).predict_proba(rows[400:])
    accuracy = np.mean(probabilities.argmax(axis=1) == labels[400:])
    assert 0.3 < accuracy < 0.85
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.12)
    assert log_loss(labels[400:], probabilities) < 0.7 * np.log(20)


def test_verify_accepts_only_true_claims(model, faces, tmp_path):
    probes = [faces.probes[0], faces.probes[0], None, faces.probes[0]]
    claims = model.verify(probes, ["p0", "p1", "p0", "nobody"])
    assert claims.accepted.tolist() == [True, False, False, False]
    assert_array_equal(claims.scores, [*model.decision_function(probes[:1])[0, :2], np.nan, np.nan])
    assert claims.errors.tolist() == ["", "", "it is None", "'nobody' is not in the gallery"]
    assert claims.threshold < model.threshold_
    model.save(tmp_path / "gallery.rkr")
    assert load(tmp_path / "gallery.rkr").verify([], []).threshold == claims.threshold
    for labels in (["p0"], ["p0"] * 5):
        with pytest.raises(ValueError, match="one label per image"):
            model.verify(iter(probes), labels)


@pytest.mark.parametrize("estimator_type", [Identifier, RKR, MRR])
def test_false_claims_are_accepted_at_the_requested_rate(estimator_type, rng):
    images, labels = synthetic.faces(230, 3, seed=2)
    model = estimator_type(false_accept_rate=0.05).fit(images[:90], labels[:90])
    assert 0.01 < model.verify(images[90:], rng.integers(30, size=600)).accepted.mean() < 0.08


def test_group_scores_are_means_over_images(model, faces):
    probes = [*faces.probes[[3, 0, 4, 1]], None, None, faces.probes[5]]
    groups = ["b", 7, "b", 7, 7, ("no", "face"), "b"]
    matches = model.identify(iter(probes), top_k=2, groups=groups)
    assert matches.labels[:, 0].tolist() == ["p1", "p0", ""]
    assert matches.accepted.tolist() == [True, True, False]
    scores = model.decision_function(faces.probes[3:6])
    mean_scores = np.sort(scores.mean(axis=0))[::-1]
    expected = mean_scores[:2] - mean_scores[1:6].mean() + np.sort(scores)[:, -6:-1].mean()
    assert_allclose(matches.scores[0], expected, atol=1e-6)
    assert matches.notes[1] == "1 of its 3 images could not be used"
    assert matches.errors.tolist() == ["", "", "it is None"]
    assert model.identify([], groups=[]).labels.shape == (0, 5)
    for invalid_groups in (groups[1:], [*groups, 1], [None] * 7):
        with pytest.raises(ValueError, match="groups"):
            model.identify(probes, groups=invalid_groups)


def test_identical_frames_do_not_raise_an_impostor_score(model):
    impostors = synthetic.faces(20, 1, seed=9)[0]
    matches = model.identify(impostors.repeat(5, axis=0), groups=np.arange(20).repeat(5))
    assert_allclose(matches.scores, model.identify(impostors).scores, atol=1e-6)


@pytest.mark.parametrize("estimator_type", [Identifier, RKR, MRR])
def test_impostor_groups_are_accepted_at_the_requested_rate(estimator_type):
    images, labels = synthetic.faces(230, 3, seed=2)
    model = estimator_type(false_accept_rate=0.05).fit(images[:90], labels[:90])
    assert model.identify(images[90:], groups=labels[90:]).accepted.mean() < 0.07


def test_accepts_several_boxes_per_image(model, faces):
    image = np.hstack(list(faces.probes[[0, 3, 6]]))
    boxes = np.array([(84 * index, 0, 84, 96) for index in range(3)])
    assert model.predict([image], boxes).tolist() == ["p0", "p1", "p2"]
    ragged_boxes = [boxes[::-1], np.empty((0, 4)), [], boxes[1]]
    for images in ([image] * 4, np.stack([image] * 4), iter([image] * 4)):
        assert model.predict(images, ragged_boxes).tolist() == ["p2", "p1", "p0", "p1"]
    claims = model.verify([image, image], ["p0", "p1", "p1", "p1"], [boxes[:2], boxes[:2]])
    assert claims.accepted.tolist() == [True, True, False, True]
    assert len(model.identify([image], np.empty((0, 4)))) == 0
    with pytest.raises(ValueError, match=r"images\[1\] is invalid"):
        model.predict([image, None], [boxes, boxes[:1]])
    with pytest.raises(ValueError, match=r"shape \(3, 5\)"):
        model.predict([image], np.c_[boxes, [99, 98, 97]])
    assert model.predict([image, faces.probes[9]], [boxes[2], None]).tolist() == ["p2", "p3"]
    with pytest.raises(ValueError, match="for 2 images"):
        model.predict([image, image], boxes)


def test_evaluate_and_report_agree_with_identify(model, faces, tmp_path):
    probes = [*faces.probes, faces.images[0], None]
    evaluation = model.evaluate(probes, [f"p{label}" for label in (*faces.probe_labels, 0, 0)])
    assert evaluation.accuracy == model.score(faces.probes, np.char.add("p", faces.probe_labels.astype(str)))
    assert (evaluation.n_enrolled, evaluation.failures, len(evaluation.stand_ins)) == (1, ["images[37]: it is None"], 3)
    assert "false accepts" in str(evaluation)
    matches = model.report(tmp_path / "report.html", probes[:2], names=["<first>", "second"])
    assert_array_equal(matches.scores, model.identify(probes[:2]).scores)
    assert "&lt;first&gt;" in (tmp_path / "report.html").read_text()


def test_edit_without_effect_does_not_recalibrate_probabilities(monkeypatch, faces):
    model = RKR().fit(faces.images[:16], faces.labels[:16])
    expected = model.predict_proba(faces.probes[:2])
    monkeypatch.delattr("fastrkr.estimators.state.fit_temperature")  # so that calling it fails the test
    model.add(faces.images[:1], faces.labels[:1]).remove([]).rename(0, 0)
    assert_array_equal(model.predict_proba(faces.probes[:2]), expected)
