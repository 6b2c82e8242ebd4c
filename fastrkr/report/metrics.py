"""Closed-set and open-set identification metrics."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from fastrkr.typing import HostArray

MAX_RANK = 20


@dataclass(frozen=True)
class Outcomes:
    """The results of P valid probes against one gallery."""

    true_labels: HostArray
    is_known: HostArray
    """(P,): whether the probe's class is enrolled. Any other probe is an impostor."""
    labels: HostArray
    """(P, k): the predicted labels, best first."""
    scores: HostArray
    """(P,): the best class's score."""
    threshold: float

    @property
    def is_correct(self) -> HostArray:
        return self.labels[:, 0] == self.true_labels

    def compute_cmc(self) -> HostArray:
        """Return the cumulative match characteristic: the accuracy on known probes at ranks 1 to k."""
        return (self.labels == self.true_labels[:, None])[self.is_known].cumsum(axis=1).mean(axis=0)

    def compute_accept_rates(self) -> tuple[float, float]:
        """Return the false-accept rate and the identification rate at the threshold."""
        accepted = self.scores >= self.threshold
        return float(accepted[~self.is_known].mean()), float((accepted & self.is_correct)[self.is_known].mean())

    def compute_roc(self) -> tuple[HostArray, HostArray]:
        """Return the false-accept and true-accept rates at every threshold. A misidentified probe is no true accept."""
        from sklearn.metrics import roc_curve  # slow to import

        error_score = self.scores.min() - 1
        scores = np.where(self.is_correct | ~self.is_known, self.scores, error_score)
        false_accept_rates, true_accept_rates, thresholds = roc_curve(self.is_known, scores)
        return false_accept_rates[thresholds > error_score], true_accept_rates[thresholds > error_score]

    def count_confusions(self) -> list[tuple[str, int]]:
        is_confused = self.is_known & ~self.is_correct
        pairs = zip(self.true_labels[is_confused].tolist(), self.labels[is_confused, 0].tolist(), strict=True)
        return Counter(f"{true_label} taken for {label}" for true_label, label in pairs).most_common(10)


def compute_metric_rows(closed_set: Outcomes, open_set: Outcomes | None) -> list[tuple[str, str, float]]:
    """Return (measure, at, value) rows, with rates in percent. The strings are part of the CSV output's format."""
    rows = [("probes", "known people", float(closed_set.is_known.sum()))]
    rows += [("right, %", f"rank {rank}", 100 * float(rate)) for rank, rate in enumerate(closed_set.compute_cmc(), 1)]
    if open_set:
        rows.append(("probes", "strangers", float((~open_set.is_known).sum())))
        for kind, rate in zip(("false", "true"), open_set.compute_accept_rates(), strict=True):
            rows.append((f"{kind} accepts, %", "the gallery's threshold", 100 * rate))

        false_accept_rates, true_accept_rates = open_set.compute_roc()
        for max_rate in (0.001, 0.01, 0.05, 0.1):
            rate = float(true_accept_rates[false_accept_rates <= max_rate].max())
            rows.append(("true accepts, %", f"{max_rate:.1%} false accepts", 100 * rate))

    return rows + [("confusions", pair, float(count)) for pair, count in closed_set.count_confusions()]
