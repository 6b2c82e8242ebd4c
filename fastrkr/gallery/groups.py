"""One match for a group of probes that show the same person."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from fastrkr.backend import to_numpy
from fastrkr.gallery.gallery import Gallery
from fastrkr.gallery.identification import rank_classes, score_source
from fastrkr.gallery.matches import Matches
from fastrkr.inputs.image_source import ImageSource
from fastrkr.methods.base import MatchOutput
from fastrkr.typing import ArrayLike, HostArray

_COHORT_SIZE = 5


def _index_groups(groups: ArrayLike) -> HostArray:
    """Return each probe's group index, counted from 0 in order of first appearance."""
    group_ids = np.array(groups, object) if isinstance(groups, list | tuple) else to_numpy(groups)
    if group_ids.ndim != 1:
        raise ValueError(f"groups has shape {group_ids.shape}; pass one id per image.")
    for index, group_id in enumerate(group_ids.tolist()):
        if group_id is None or group_id != group_id:
            raise ValueError(
                f"groups[{index}] is {group_id!r}; give every image an id, and an ungrouped one a unique id."
            )

    indices: dict[object, int] = {}
    return np.array([indices.setdefault(group_id, len(indices)) for group_id in group_ids.tolist()], np.int64)


def _compute_cohort_mean(sorted_scores: HostArray) -> float:
    """Return the mean score of the runners-up, given the scores in descending order."""
    return (
        float(sorted_scores[1 : 1 + _COHORT_SIZE].mean(dtype=np.float64)) if len(sorted_scores) > _COHORT_SIZE else 0.0
    )


@dataclass
class _GroupAccumulator:
    score_sums: HostArray
    best_match: Matches
    """The row of the valid probe with the highest score, or else of the first probe."""
    cohort_sum: float = 0
    valid_count: int = 0
    probe_count: int = 0

    def add_probe(self, matches: Matches, row: int) -> None:
        self.probe_count += 1
        if not matches.errors[row]:
            if not self.best_match.scores[0, 0] >= matches.scores[row, 0]:  # also if the first is NaN
                self.best_match = matches.take([row])
            self.score_sums += matches.all_scores[row]
            self.cohort_sum += _compute_cohort_mean(matches.scores[row])
            self.valid_count += 1

    def compute_scores(self) -> HostArray:
        """Return the mean scores, shifted so that the cohort mean equals its average over the single probes.

        The runners-up differ between probes, so averaging lowers them and widens the best class's margin. On LFW the
        shift raises the identification rate of groups by a quarter. Impostor groups are accepted no more often than
        single impostors.
        """
        means = self.score_sums / max(self.valid_count, 1)
        top_means = np.sort(np.partition(means, max(len(means) - 1 - _COHORT_SIZE, 0))[-1 - _COHORT_SIZE :])[::-1]
        return means + (self.cohort_sum / max(self.valid_count, 1) - _compute_cohort_mean(top_means))

    @property
    def note(self) -> str:
        invalid_count = self.probe_count - self.valid_count
        return (
            f"{invalid_count} of its {self.probe_count} images could not be used"
            if invalid_count and self.valid_count
            else ""
        )


def _rank_groups(gallery: Gallery, accumulators: list[_GroupAccumulator], top_k: int) -> Matches:
    best = Matches.concatenate([accumulator.best_match for accumulator in accumulators])
    scores = np.stack([accumulator.compute_scores() for accumulator in accumulators], axis=1).astype(np.float32)
    block_weights = None if best.block_weights is None else best.block_weights.T
    output = MatchOutput(scores, best.sci, best.n_iter, best.converged, block_weights, best.transforms)
    return rank_classes(
        gallery, output, best.errors, np.array([accumulator.note for accumulator in accumulators], object), top_k
    )


def _aggregate_groups(
    gallery: Gallery, chunks: Iterable[Matches], group_indices: HostArray, top_k: int
) -> Iterator[Matches]:
    group_sizes = np.bincount(group_indices)
    pending: dict[int, _GroupAccumulator] = {}
    next_group = start = 0
    for matches in chunks:
        stop = start + len(matches)
        if stop > len(group_indices):
            raise ValueError(
                f"groups has {len(group_indices)} entries for at least {stop} images; pass one id per image."
            )
        for row, group in enumerate(group_indices[start:stop].tolist()):
            if group not in pending:
                pending[group] = _GroupAccumulator(np.zeros(len(gallery.classes)), matches.take([row]))
            pending[group].add_probe(matches, row)
        start = stop

        complete = []
        while next_group in pending and pending[next_group].probe_count == group_sizes[next_group]:
            complete.append(pending.pop(next_group))
            next_group += 1
        if complete:
            yield _rank_groups(gallery, complete, top_k)

    if start < len(group_indices):
        raise ValueError(f"groups has {len(group_indices)} entries for {start} images; pass one id per image.")
    if not start:
        yield from score_source(gallery, ImageSource([]), top_k)


def identify_groups(
    gallery: Gallery, identify: Callable[..., Iterator[Matches]], groups: ArrayLike | None, top_k: int
) -> Iterator[Matches]:
    """Return one row per group, in order of first appearance; or one row per probe if `groups` is None.

    `identify(top_k, with_all_scores=...)` returns the matches of the single probes.
    """
    if groups is None:
        return identify(top_k, with_all_scores=False)
    group_indices = _index_groups(groups)
    return _aggregate_groups(gallery, identify(1 + _COHORT_SIZE, with_all_scores=True), group_indices, top_k)
