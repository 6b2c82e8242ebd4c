"""Verification: accepting or rejecting the claim that a probe shows a given person."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fastrkr.gallery.gallery import Gallery
from fastrkr.gallery.labels import find_class_indices
from fastrkr.gallery.matches import Matches
from fastrkr.typing import HostArray


@dataclass(frozen=True, eq=False)
class Claims:
    """What `verify` returns, for P claims in input order.

    Attributes
    ----------
    scores : (P,) float32 array
        Of the claimed person, as in `decision_function`. NaN where there is an error.
    accepted : (P,) bool array
        Whether the score reaches `threshold`.
    errors : (P,) array of str
        Why the image is a bad item, or that the label is nobody's; or "".
    threshold : float
        The score that about `false_accept_rate` of false claims reach.
    """

    scores: HostArray
    accepted: HostArray
    errors: HostArray
    threshold: float

    def __len__(self) -> int:
        return len(self.scores)


def verify_claims(gallery: Gallery, chunks: Iterable[Matches], labels: HostArray) -> Claims:
    """Look up each probe's claimed label in its matches, which must hold all scores."""
    class_indices = find_class_indices(gallery.classes, labels.tolist())
    scores = np.empty(len(labels), np.float32)
    errors = np.empty(len(labels), object)
    start = 0
    for matches in chunks:
        stop = start + len(matches)
        if stop > len(labels):
            raise ValueError(f"labels has {len(labels)} entries for at least {stop} images; pass one label per image.")
        scores[start:stop] = matches.all_scores[np.arange(len(matches)), class_indices[start:stop]]
        errors[start:stop] = matches.errors
        start = stop
    if start < len(labels):
        raise ValueError(f"labels has {len(labels)} entries for {start} images; pass one label per image.")

    for row in np.flatnonzero(class_indices < 0).tolist():
        errors[row] = errors[row] or f"{labels.item(row)!r} is not in the gallery"
        scores[row] = np.nan

    return Claims(scores, scores >= gallery.claim_threshold, errors, gallery.claim_threshold)
