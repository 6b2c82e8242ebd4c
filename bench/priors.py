"""Derive each method's `ImpostorPrior`, and check its rates on small galleries: python -m bench.priors [METHOD ...]"""

import sys
from collections import defaultdict
from itertools import product
from typing import NamedTuple

import numpy as np

import fastrkr
from bench import datasets, protocols
from bench.tables import print_header, print_row
from fastrkr import synthetic
from fastrkr.gallery.thresholds import fit_tail
from fastrkr.methods.base import PRIOR_CLASS_COUNTS, PRIOR_RATE, ImpostorPrior

CLASS_COUNTS = *PRIOR_CLASS_COUNTS, 15, 25
IMAGES_PER_CLASS = 1, 4
DRAW_COUNT = 3
MAX_IMPOSTOR_PROBES = 200
MAX_GENUINE_PROBES = 50


class Trial(NamedTuple):
    dataset: str
    class_count: int
    images_per_class: int
    threshold: float
    impostor_scores: np.ndarray
    """The rank-1 score of each impostor."""
    genuine_scores: np.ndarray
    """The rank-1 score of each genuine probe, or -inf if its label is incorrect."""


def iter_datasets():
    """Yield the name, images, labels and box of each data set."""
    yield "ORL", *datasets.load_faces("orl")[:2], None
    yield "Yale B", *datasets.load_yale()[:2], None
    yield "LFW", *datasets.load_faces("lfw")[:2], protocols.LFW_BOX
    yield "generated", *synthetic.faces(75, 6), None


def iter_trials(model_type):
    cases = product(iter_datasets(), CLASS_COUNTS, IMAGES_PER_CLASS, range(DRAW_COUNT))
    for (dataset, images, labels, box), class_count, images_per_class, draw_index in cases:
        rng = np.random.default_rng([class_count, images_per_class, draw_index])
        is_genuine = np.isin(labels, rng.permutation(np.unique(labels))[:class_count])
        is_enrolled = is_genuine & (protocols.shuffle_within_classes(labels, rng) < images_per_class)
        impostor_rows = rng.permutation(np.flatnonzero(~is_genuine))[:MAX_IMPOSTOR_PROBES]
        genuine_rows = rng.permutation(np.flatnonzero(is_genuine & ~is_enrolled))[:MAX_GENUINE_PROBES]

        model = model_type().fit(images[is_enrolled], labels[is_enrolled], box)
        matches = model.identify(images[genuine_rows], box, top_k=1)
        genuine_scores = np.where(matches.labels[:, 0] == labels[genuine_rows], matches.scores[:, 0], -np.inf)
        impostor_scores = model.identify(images[impostor_rows], box, top_k=1).scores[:, 0]
        yield Trial(dataset, class_count, images_per_class, model.threshold_, impostor_scores, genuine_scores)


def derive_prior(trials):
    """Return the prior whose levels are those of the data set with the highest impostor scores."""
    scores = defaultdict(list)
    for trial in trials:
        scores[trial.class_count, trial.images_per_class, trial.dataset].append(trial.impostor_scores)

    levels = defaultdict(lambda: -np.inf)
    for (class_count, images_per_class, _), draws in scores.items():
        level = float(np.quantile(np.concatenate(draws), 1 - PRIOR_RATE))
        levels[class_count, images_per_class] = max(levels[class_count, images_per_class], level)

    rows = (
        tuple(round(levels[class_count, images_per_class], 2) for class_count in PRIOR_CLASS_COUNTS)
        for images_per_class in IMAGES_PER_CLASS
    )
    tail_scale = np.median([fit_tail(trial.impostor_scores)[1] for trial in trials])
    return ImpostorPrior(*rows, round(float(tail_scale), 3))


def format_rates(trials):
    """Return a cell with the false-accept rate, that of the worst data set, and the identification rate, in percent."""
    rates_by_dataset = defaultdict(list)
    for trial in trials:
        rates_by_dataset[trial.dataset].append(np.mean(trial.impostor_scores >= trial.threshold))
    false_accept_rates = 100 * np.mean(list(rates_by_dataset.values()), axis=1)
    identification_rate = 100 * np.mean([np.mean(trial.genuine_scores >= trial.threshold) for trial in trials])
    return f"{false_accept_rates.mean():.1f} ({false_accept_rates.max():.1f}); {identification_rate:.0f}"


def main(model_names):
    print_header("Classes", *CLASS_COUNTS)
    priors = {}
    for name in model_names:
        trials = list(iter_trials(getattr(fastrkr, name)))
        cells = (format_rates([trial for trial in trials if trial.class_count == count]) for count in CLASS_COUNTS)
        print_row(f"`{name}`", *cells)
        priors[name] = derive_prior(trials)

    for name, prior in priors.items():
        print(f"{name}: {prior}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["Identifier", "RKR", "MRR"])
