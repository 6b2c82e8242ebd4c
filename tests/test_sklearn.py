"""Compatibility with scikit-learn: its estimator checks, pipelines and model selection."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_decision_proba_consistency, parametrize_with_checks
from sklearn.utils.validation import check_is_fitted, validate_data

from fastrkr import MRR, RKR, SLF, Identifier, load, ops, synthetic

# Nearby rows of a table are rendered as the same image, which is then enrolled under two labels.
pytestmark = pytest.mark.filterwarnings("ignore::fastrkr.exceptions.EnrollmentWarning")

FACES = synthetic.faces(24, 1, (48, 42))[0]


class TabularMixin:
    """scikit-learn checks only estimators of tables, so this renders each row as a face that depends on its values."""

    def render_faces(self, X, reset):
        X = validate_data(self, X, reset=reset, dtype=np.float64)
        centers = np.random.default_rng(0).normal(size=(len(FACES), X.shape[1]))
        log_weights = -3 * ((X[:, None] - centers) ** 2).mean(axis=2)
        return np.tensordot(np.exp(np.maximum(log_weights - log_weights.max(axis=1, keepdims=True), -30)), FACES, 1)

    def fit(self, X, y=None):
        super().fit(self.render_faces(X, reset=True), y)
        return self

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = True, False
        return tags


class TabularClassifierMixin(TabularMixin):
    def predict(self, X):
        check_is_fitted(self)
        return super().predict(self.render_faces(X, reset=False))

    def decision_function(self, X):
        check_is_fitted(self)
        return super().decision_function(self.render_faces(X, reset=False))

    def predict_proba(self, X):
        check_is_fitted(self)
        return super().predict_proba(self.render_faces(X, reset=False))


class TabularIdentifier(TabularClassifierMixin, Identifier):
    pass


class TabularMRR(TabularClassifierMixin, MRR):
    pass


class TabularSLF(TabularMixin, SLF):
    def transform(self, X):
        return super().transform(self.render_faces(X, reset=False))


def get_expected_failures(estimator):
    if isinstance(estimator, SLF):
        return {}
    reasons = {"check_supervised_y_2d": "a column of labels is accepted without a warning"}
    if isinstance(estimator, RKR):
        reasons["check_decision_proba_consistency"] = "the check passes negative values, which histograms cannot have"
        reasons["check_fit_score_takes_y"] = "the arguments are named images and labels"
        reasons["check_non_transformer_estimators_n_iter"] = "max_iter is per probe, so the count is Matches.n_iter"
    return reasons


@pytest.mark.long
@parametrize_with_checks(
    [RKR("precomputed"), TabularIdentifier(None), TabularMRR(false_accept_rate=None), TabularSLF()],
    expected_failed_checks=get_expected_failures,
)
def test_passes_estimator_checks(estimator, check):
    check(estimator)


def test_scores_and_probabilities_agree():
    check_decision_proba_consistency("RKR", RKR("precomputed", "gaussian"))


def test_classifies_in_a_pipeline(faces):
    for classifier in (RKR("precomputed", block_sizes=[64] * 20), SVC(kernel=ops.intersection_kernel)):
        pipeline = make_pipeline(SLF(), classifier).fit(faces.images, faces.labels)
        assert pipeline.score(faces.probes, faces.probe_labels) > 0.9


@pytest.mark.parametrize("model", [Identifier(), MRR(), RKR()], ids=repr)
def test_supports_cross_validation(faces, model):
    assert cross_val_score(model, faces.images, faces.labels, cv=2).mean() > 0.9


@pytest.mark.long
def test_supports_parallel_grid_search(faces):
    grid = {"features__n_bins": [1, 16], "tau": [0.6, 0.8]}
    search = GridSearchCV(RKR(SLF()), grid, cv=2, n_jobs=2, error_score="raise")
    assert search.fit(faces.images, faces.labels).best_params_["features__n_bins"] == 16


def test_precomputed_features_give_the_same_matches(device, faces):
    gallery, probes = SLF().transform(faces.images[:16]), SLF().transform(faces.probes[:6]).astype(float)
    probes[1, 0], probes[2, 0] = np.nan, -1
    model = RKR("precomputed", block_sizes=[64] * 20, false_accept_rate=None, device=device)
    actual = model.fit(gallery, faces.labels[:16]).identify(probes)

    expected = RKR().fit(faces.images[:16], faces.labels[:16]).identify(faces.probes[:6])
    valid_rows = [0, 3, 4, 5]
    assert_allclose(actual.scores[valid_rows], expected.scores[valid_rows], atol=1e-3)
    assert np.flatnonzero(actual.errors).tolist() == [1, 2]


def test_classifies_precomputed_digit_features(tmp_path):
    digits, labels = load_digits(return_X_y=True)
    model = RKR("precomputed", block_sizes=[8] * 8).fit(digits[:800], labels[:800])
    model.add(digits[800:900], labels[800:900])
    model.save(tmp_path / "digits.rkr")
    assert model.score(digits[900:], labels[900:]) > 0.88
    assert_array_equal(load(tmp_path / "digits.rkr").predict(digits[900:]), model.predict(digits[900:]))
    assert model.identify(digits[:0]).labels.shape == (0, 5)
