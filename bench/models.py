"""The models of the `batch` protocol, and the lower bounds on rank-1 accuracy that the speed benchmarks assert."""

from typing import NamedTuple

from sklearn.base import clone

from bench.protocols import load_speed_data
from fastrkr import RKR, Identifier


class MinAccuracy(NamedTuple):
    """A lower bound for each data set, as a fraction.

    Each is less than 0.01 under the measured accuracy or, on a small sample, permits one more error. That allows for
    the rounding of another processor.
    """

    yale: float
    generated: float

    def get_value(self):
        """Return the bound for the data set in use."""
        return self.yale if load_speed_data().name == "Yale B" else self.generated


_BATCH_MODELS = {
    "Identifier": (Identifier(), MinAccuracy(0.995, 0.995)),
    "RKR": (RKR(tau=0.6), MinAccuracy(0.95, 0.995)),
    "RKR(max_iter=0)": (RKR(max_iter=0), MinAccuracy(0.855, 0.995)),
    'RKR(penalty="l1")': (RKR(penalty="l1", lam=0.1, tau=0.6), MinAccuracy(0.965, 0.995)),
}


def create_batch_model(name, device):
    model, _ = _BATCH_MODELS[name]
    return clone(model).set_params(device=device)


def fit_batch_model(name, split, device):
    return create_batch_model(name, device).fit(split.gallery, split.labels)


def get_batch_min_accuracy(name):
    """Return the bound of the model `name` on the probes of `batch`. It also holds for the first 500 of them."""
    _, min_accuracy = _BATCH_MODELS[name]
    return min_accuracy.get_value()
