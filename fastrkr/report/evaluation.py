"""Evaluating a gallery on labeled probes."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fastrkr.gallery.editing import remove_classes
from fastrkr.gallery.gallery import Gallery
from fastrkr.gallery.identification import identify_sources, score_source
from fastrkr.gallery.labels import find_class_indices, normalize_label_text
from fastrkr.gallery.matches import Matches
from fastrkr.inputs.source import Source
from fastrkr.report import metrics, plots
from fastrkr.report.metrics import MAX_RANK, Outcomes
from fastrkr.typing import HostArray, Label

_CHUNK_SIZE = 4096  # probes in memory at once
_PRINTED_RANKS = 1, 2, 3, 5, 10, 20


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The result of `evaluate`. Printing it shows the table of metrics.

    Attributes
    ----------
    failures : list of str
        The invalid probes, each with its error. They are excluded from the metrics.
    n_enrolled : int
        The number of probes that are excluded because they are enrolled, and would match trivially.
    stand_ins : list
        If no probe was an impostor, the classes that were held out of the gallery to serve as impostors.
    """

    _closed_set: Outcomes
    _open_set: Outcomes | None
    failures: list[str]
    n_enrolled: int
    stand_ins: list[Label]

    @property
    def accuracy(self) -> float:
        """The rank-1 accuracy on the probes of enrolled classes, from 0 to 1."""
        return float(self._closed_set.compute_cmc()[0])

    @property
    def rows(self) -> list[tuple[str, str, float]]:
        """The table, as (measure, condition, value) tuples. Rates are in percent."""
        count_row, *metric_rows = metrics.compute_metric_rows(self._closed_set, self._open_set)
        excluded_rows = [
            ("probes", "with no result, left out", len(self.failures)),
            ("probes", "enrolled already, left out", self.n_enrolled),
        ]
        return [(measure, at, round(value, 1)) for measure, at, value in (count_row, *excluded_rows, *metric_rows)]

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Plot the CMC curve, the ROC curve and the most frequent confusions. This requires the `plots` extra.

        Parameters
        ----------
        path : path
            The output file, whose name ends in .png, .svg or .pdf.
        """
        plots.draw_plots(self._closed_set, self._open_set, Path(path))

    def __repr__(self) -> str:
        hidden_ranks = {f"rank {rank}" for rank in range(MAX_RANK + 1) if rank not in _PRINTED_RANKS}
        rows = [row for row in self.rows if row[1] not in hidden_ranks]
        width = max(len(at) for _, at, _ in rows)
        return "\n".join(f"{measure:<18}{at:<{width}}{value:>9g}" for measure, at, value in rows)


def _flag_enrolled_probes(gallery: Gallery, source: Source[Any]) -> HostArray:
    is_enrolled = np.zeros(len(source), bool)
    for start in range(0, len(source), _CHUNK_SIZE):
        part = slice(start, min(start + _CHUNK_SIZE, len(source)))
        data = source.read(part, gallery.input_format, "cpu").data
        is_enrolled[[start + index for index, _ in gallery.inspector.find_duplicates(data)]] = True
    return is_enrolled


def _collect_outcomes(gallery: Gallery, matches: Matches, true_labels: HostArray, is_included: HostArray) -> Outcomes:
    """Return the outcomes of the included probes. Labels are compared as text, because directory names are strings."""
    class_indices = find_class_indices(gallery.classes, true_labels[is_included].tolist(), normalize_label_text)
    is_known = class_indices >= 0
    label_texts = np.where(is_known, gallery.classes[class_indices].astype(str), true_labels[is_included].astype(str))
    labels = matches.labels[is_included].astype(str)
    return Outcomes(label_texts, is_known, labels, matches.scores[is_included, 0], gallery.threshold)


def evaluate_gallery(
    gallery: Gallery,
    source: Source[Any],
    true_labels: HostArray,
    track_progress: Callable[[Iterable[Matches]], Iterable[Matches]] = iter,
) -> Evaluation:
    """Return the closed-set and open-set results. `track_progress` wraps the chunks of each pass over the probes."""
    is_enrolled = _flag_enrolled_probes(gallery, source)
    if len(source) and is_enrolled.all():
        raise ValueError(f"All {len(source)} images are enrolled already; pass probes that are not in the gallery.")

    matches = Matches.concatenate(list(track_progress(identify_sources(gallery, [source], MAX_RANK))))
    failures = [f"{source.describe_item(row)}: {error}" for row, error in enumerate(matches.errors) if error]
    is_included = ~is_enrolled & (matches.errors == "")
    closed_set = _collect_outcomes(gallery, matches, true_labels, is_included)
    if not closed_set.is_known.any():
        details = f" {len(failures)} are invalid, such as {failures[0]}." if failures else ""
        raise ValueError(f"No valid probe has the label of an enrolled class; use the gallery's labels.{details}")

    open_set = None if closed_set.is_known.all() else closed_set
    stand_ins = gallery.classes[1::4].tolist() if open_set is None else []
    if stand_ins:
        reduced_gallery = remove_classes(gallery, stand_ins)
        matches = Matches.concatenate(list(track_progress(score_source(reduced_gallery, source, MAX_RANK))))
        open_set = _collect_outcomes(reduced_gallery, matches, true_labels, is_included)
        open_set = open_set if 0 < open_set.is_known.sum() < len(open_set.is_known) else None
    return Evaluation(closed_set, open_set, failures, int(is_enrolled.sum()), stand_ins)
