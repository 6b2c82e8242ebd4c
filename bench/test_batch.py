"""The `batch` protocols: 5,000 occluded probes against about 720 gallery images, from uint8 arrays to labels."""

import numpy as np
import pytest

from bench import peers, protocols
from bench.models import MinAccuracy, fit_batch_model, get_batch_min_accuracy

LBPH = "OpenCV's LBPH"
DIRECT = "the paper's direct method"
LASSO = "scikit-learn's Lasso"
TARGETS = {
    "Identifier": {LBPH: 15},
    "RKR": {LBPH: 10, DIRECT: 160},
    "RKR(max_iter=0)": {LBPH: 100},
    'RKR(penalty="l1")': {LASSO: 10},
}
SINGLE_PROBE_BOUNDS = {
    "Identifier": MinAccuracy(0.98, 0.98),
    "RKR": MinAccuracy(0.92, 0.98),
    LBPH: MinAccuracy(0.97, 0.98),
}


def time_prediction(timed, group, name, model, split, min_accuracy, *, rows=slice(None), targets=None, rounds=2):
    probes = split.probes[rows]
    check = {"truth": split.truth[rows], "min_accuracy": min_accuracy}
    timed(group, name, lambda: model.predict(probes), len(probes), "probes", targets, rounds, **check)


@pytest.mark.parametrize("name", TARGETS)
def test_fastrkr(timed, batch, name):
    model = fit_batch_model(name, batch, "cpu")
    min_accuracy = get_batch_min_accuracy(name)
    time_prediction(timed, "batch", f"fastrkr `{name}`", model, batch, min_accuracy, targets=TARGETS[name], rounds=3)


def test_lbph(timed, batch):
    pytest.importorskip("cv2")
    model = peers.ParallelLBPH(batch.gallery, batch.labels)
    time_prediction(timed, "batch", LBPH, model, batch, MinAccuracy(0.975, 0.995).get_value(), rows=slice(455))


def test_direct_method(timed, batch):
    model = peers.DirectRKR(batch.gallery, batch.labels, 0.6)
    min_accuracy = MinAccuracy(0.94, 0.99).get_value()
    time_prediction(timed, "batch", DIRECT, model, batch, min_accuracy, rows=slice(None, None, 50))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_lasso(timed, batch):
    model = peers.LassoRKR(batch.gallery, batch.labels, 0.6)
    time_prediction(timed, "batch", LASSO, model, batch, MinAccuracy(0.93, 0.96).get_value(), rows=slice(0, 448, 14))


def test_identifier_on_misaligned_probes(timed):
    split = protocols.create_batch_split(jitter=True)
    model = fit_batch_model("Identifier", split, "cpu")
    name = "fastrkr `Identifier`"
    min_accuracy = MinAccuracy(0.99, 0.995).get_value()
    time_prediction(timed, "batch-jitter", name, model, split, min_accuracy, targets={LBPH: 15}, rounds=3)


def test_lbph_on_misaligned_probes(timed):
    pytest.importorskip("cv2")
    split = protocols.create_batch_split(455, jitter=True)
    model = peers.ParallelLBPH(split.gallery, split.labels)
    time_prediction(timed, "batch-jitter", LBPH, model, split, MinAccuracy(0.705, 0.805).get_value())


@pytest.mark.parametrize("name", SINGLE_PROBE_BOUNDS)
def test_one_probe_per_call(timed, batch, name):
    if name == LBPH:
        pytest.importorskip("cv2")
        predict = peers.train_opencv_lbph(batch.gallery, batch.labels).predict
    else:
        model = fit_batch_model(name, batch, "cpu")

        def predict(probe):
            return model.predict(probe[None])

    def predict_each():
        return np.array([predict(probe)[0] for probe in batch.probes[:455:5]])

    row_name = name if name == LBPH else f"fastrkr `{name}`"
    check = {"truth": batch.truth[:455:5], "min_accuracy": SINGLE_PROBE_BOUNDS[name].get_value()}
    timed("One probe at a time", row_name, predict_each, 91, "probes", {LBPH: 2}, 3, **check)
