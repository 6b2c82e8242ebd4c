"""Measure open-set identification, with a quarter of the classes as impostors: python -m bench.strangers [SEED]"""

import sys
from itertools import islice

import numpy as np

from bench.protocols import PROTOCOLS, iter_open_set_splits
from bench.tables import print_header, print_row
from fastrkr import Identifier

BASE_PROTOCOLS = {"strangers": "orl-5", "lighting-10": "lighting-10", "lfw-5": "lfw-5"}
"""For each row, the closed-set protocol from which its splits are derived."""


def measure_rates(model, splits):
    """Return three percentages, averaged over `splits`.

    They are the false-accept rate, the identification rate, and the identification rate at the threshold that 5% of the
    impostors exceed.
    """
    rates = []
    for split in splits:
        matches = model.fit(split.gallery, split.labels, split.box).identify(split.probes, split.box, top_k=1)
        is_genuine = np.isin(split.truth, split.labels)
        is_correct = matches.labels[:, 0] == split.truth
        scores = matches.scores[:, 0]
        is_above_threshold = scores > np.quantile(scores[~is_genuine], 0.95, method="higher")
        identification_rates = [
            (is_accepted & is_correct)[is_genuine].mean() for is_accepted in (matches.accepted, is_above_threshold)
        ]
        rates.append([matches.accepted[~is_genuine].mean(), *identification_rates])
    return 100 * np.mean(rates, axis=0)


def main(seed=0):
    rate_headings = "Impostors accepted", "Identification rate", "Identification rate at a measured 5%"
    print_header("Protocol", "`false_accept_rate`", *rate_headings)
    for name, base_protocol in BASE_PROTOCOLS.items():
        for false_accept_rate in (0.01, 0.05):
            splits = iter_open_set_splits(islice(PROTOCOLS[base_protocol](seed=int(seed)), 3))
            rates = measure_rates(Identifier(false_accept_rate), splits)
            print_row(f"`{name}`", false_accept_rate, *(f"{rate:.1f}" for rate in rates))


if __name__ == "__main__":
    main(*sys.argv[1:])
