"""Run the accuracy protocols and print a table: python -m bench.accuracy [--seed N] [WORD ...]"""

import argparse

from bench.protocols import PROTOCOLS, VARIANTS, measure_accuracy
from bench.tables import matches_keywords, print_header
from fastrkr import MRR, RKR, SLF, Identifier

MODELS = {
    "Identifier()": Identifier(),
    "MRR(n_candidates=10)": MRR(n_candidates=10),
    'RKR(penalty="l1")': RKR(penalty="l1"),
    'RKR(penalty="l1", lam=0.1, tau=0.6)': RKR(penalty="l1", lam=0.1, tau=0.6),
    "RKR()": RKR(),
    "RKR(tau=0.6)": RKR(tau=0.6),
    "RKR(SLF.four_level())": RKR(SLF.four_level()),
}
TARGETS = {
    "Identifier()": {
        "lighting-5": 99,
        "occlusion-60": 96,
        "shift": 99.5,
        "jitter": 99.5,
        "jitter-occluded": 97,
        "jitter-occluded-50": 85,
        "orl-1": 83,
        "orl-5": 99,
        "lfw-5": 78,
        **dict.fromkeys(VARIANTS),
    },
    "MRR(n_candidates=10)": {"shift": 93.6, "jitter": None, "orl-5": None, "lfw-5": None},
    "RKR()": {"lighting-5": 84.5, "lighting-10": 97.0, "lighting-20": 99.2},
    "RKR(tau=0.6)": {"occlusion-40": None, "occlusion-50": 94.0, "occlusion-60": 77.9},
    'RKR(penalty="l1")': {"lighting-5": None},
    'RKR(penalty="l1", lam=0.1, tau=0.6)': {"occlusion-50": 96.0, "occlusion-60": 83.5},
    "RKR(SLF.four_level())": {"orl-1": None, "orl-5": None, "lfw-5": None},
}
"""For each model, its protocols and their target rank-1 accuracies in percent, or None."""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only rows whose model or protocol contains one of these")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    print_header("Model", "Protocol", "Rank-1 accuracy, %")
    for name, targets in TARGETS.items():
        model = MODELS[name].set_params(false_accept_rate=None)
        for protocol, target in targets.items():
            if matches_keywords(f"{name} {protocol}", args.words):
                accuracy = measure_accuracy(model, (PROTOCOLS | VARIANTS)[protocol](seed=args.seed))
                warning = f" Below its target of {target}." if accuracy < (target or 0) else ""
                print(f"| `{name}` | `{protocol}` | {accuracy:.1f} |{warning}", flush=True)


if __name__ == "__main__":
    main()
