"""Measure `Identifier` on realistic galleries: python -m bench.real [--seed N] [--model NAME] [WORD ...]"""

import argparse
from typing import NamedTuple

import numpy as np

import fastrkr
from bench import datasets, galleries, protocols, traits
from bench.tables import matches_keywords, print_header, print_percentages


class OpenSetRates(NamedTuple):
    """Rates in percent. A rate is NaN if the split has no probes for it."""

    rank1_accuracy: float
    identification_rate: float
    """Of the genuine probes, those that are accepted with the correct label."""
    false_accept_rate: float


def measure_rates(model, split):
    """Return the `OpenSetRates` of a fitted `model` on the probes of `split`."""
    matches = model.identify(split.probes, split.box, top_k=1)
    is_genuine = np.isin(split.truth, model.classes_)
    is_correct = matches.labels[:, 0] == split.truth
    groups = is_correct[is_genuine], (is_correct & matches.accepted)[is_genuine], matches.accepted[~is_genuine]
    return OpenSetRates(*(100 * group.mean() if len(group) else np.nan for group in groups))


def evaluate_split(model, split):
    """Fit `model` to the gallery of `split`, and return its `OpenSetRates`."""
    return measure_rates(model.fit(split.gallery, split.labels, split.box), split)


def evaluate_after_add(model, split):
    """Fit `model`, add 29 images of the majority class, and return its `OpenSetRates`."""
    model.fit(split.gallery, split.labels, split.box)
    model.add(datasets.load_majority_class()[:29], [galleries.MAJORITY_LABEL] * 29, split.box)
    return measure_rates(model, split)


ROWS = {
    "`lfw-large`": (evaluate_split, galleries.create_lfw_large_split),
    "`lfw-5`": (evaluate_split, lambda seed: next(protocols.PROTOCOLS["lfw-5"]())),
    "`masks`": (evaluate_split, lambda seed: next(galleries.iter_mask_splits())),
    "`lopsided`, 5 photos": (evaluate_split, lambda seed: galleries.create_imbalanced_split(5, seed)),
    "`lopsided`, 100 photos": (evaluate_split, lambda seed: galleries.create_imbalanced_split(100, seed)),
    "`lopsided-frames`, none": (evaluate_split, lambda seed: galleries.create_video_frames_split(0, seed)),
    "`lopsided-frames`, 4,000": (evaluate_split, lambda seed: galleries.create_video_frames_split(4000, seed)),
    "`grown`, before": (evaluate_split, galleries.create_incremental_split),
    "`grown`, after": (evaluate_after_add, galleries.create_incremental_split),
}
"""For each row, its evaluation function and a function from the seed to its split."""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only rows that contain one of these; 'trait' selects all traits")
    parser.add_argument("--seed", type=int, default=0, help="selects other classes")
    parser.add_argument("--model", default="Identifier", choices=["Identifier", "RKR", "MRR"])
    args = parser.parse_args()
    model = getattr(fastrkr, args.model)()

    print_header("Protocol", "Rank-1 accuracy", "Identification rate", "Impostors accepted")
    for name, (evaluate, create_split) in ROWS.items():
        if matches_keywords(name, args.words):
            print_percentages(name, evaluate(model, create_split(args.seed)))

    print()
    print_header("Trait", *traits.HEADINGS)
    for name, iter_trials in traits.TRAITS.items():
        if matches_keywords(f"trait {name}", args.words):
            rates = traits.measure_target_rates(model, iter_trials(seed=args.seed))
            print_percentages(name.capitalize().replace("lfw", "LFW"), rates)


if __name__ == "__main__":
    main()
