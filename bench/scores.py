"""Measure `verify`, grouped probes and `predict_proba`: python -m bench.scores"""

import numpy as np
from sklearn.metrics import log_loss

from bench import datasets
from bench.protocols import LFW_BOX, PROTOCOLS
from bench.tables import print_header, print_row
from fastrkr import MRR, RKR, Identifier

DRAW_COUNT = 5
PROBABILITY_PROTOCOLS = "orl-5", "orl-1", "lfw-5"


def measure_verification(model, draw_index):
    """Return the percentages of genuine and of impostor claims that are accepted, on `verify-3`.

    The gallery is 30 classes of LFW with 3 images each. Each image of the other 138 claims every enrolled class.
    """
    images, labels, indices = datasets.load_faces("lfw")
    is_genuine = np.isin(labels, np.roll(np.unique(labels), -30 * draw_index)[:30])
    is_enrolled = is_genuine & (indices < 3)
    is_probe = is_genuine & ~is_enrolled

    model.fit(images[is_enrolled], labels[is_enrolled], LFW_BOX)
    genuine_claims = model.verify(images[is_probe], labels[is_probe], LFW_BOX)
    is_false_accept = model.decision_function(images[~is_genuine], LFW_BOX) >= genuine_claims.threshold
    return 100 * genuine_claims.accepted.mean(), 100 * is_false_accept.mean()


def measure_grouping(model):
    """Return the rank-1 accuracy and the identification rate in percent, for single probes and for groups of three.

    The gallery is LFW with 2 images per class, and the probes are each class's next three images.
    """
    images, labels, indices = datasets.load_faces("lfw")
    model.fit(images[indices < 2], labels[indices < 2], LFW_BOX)
    is_probe = (indices >= 2) & (indices < 5)

    rates = []
    for groups, expected_labels in ((None, labels[is_probe]), (labels[is_probe], np.unique(labels))):
        matches = model.identify(images[is_probe], LFW_BOX, groups=groups)
        is_correct = matches.labels[:, 0] == expected_labels
        rates.append((100 * is_correct.mean(), 100 * (is_correct & matches.accepted).mean()))
    return rates


def measure_calibration(model, protocol):
    """Return the log loss, the mean probability of the rank-1 class, and the rank-1 accuracy as a fraction."""
    split = next(PROTOCOLS[protocol]())
    probabilities = model.fit(split.gallery, split.labels, split.box).predict_proba(split.probes, split.box)
    accuracy = np.mean(model.classes_[probabilities.argmax(axis=1)] == split.truth)
    return log_loss(split.truth, probabilities, labels=model.classes_), probabilities.max(axis=1).mean(), accuracy


def main():
    print_header(
        "Model",
        "`verify-3`: genuine; impostor",
        "Single: rank-1 accuracy; identification rate",
        "Groups of three",
        *(f"`{protocol}`" for protocol in PROBABILITY_PROTOCOLS),
    )
    for model in (Identifier(), RKR(), MRR()):
        claim_rates = np.mean([measure_verification(model, index) for index in range(DRAW_COUNT)], axis=0)
        cells = ["{:.1f}; {:.1f}".format(*pair) for pair in (claim_rates, *measure_grouping(model))]
        cells += ["{:.2f}; {:.0%}, {:.0%}".format(*measure_calibration(model, name)) for name in PROBABILITY_PROTOCOLS]
        print_row(f"`{model}`", *cells)


if __name__ == "__main__":
    main()
