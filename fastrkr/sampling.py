"""The layout of samples that are sorted by class, and deterministic sampling of their rows and classes."""

import math
from dataclasses import dataclass

import numpy as np

from fastrkr.backend.offsets import compute_offsets
from fastrkr.concurrency import lazy_property
from fastrkr.typing import HostArray

MAX_HELD_OUT_CLASSES = 500
FOLD_COUNT = 5
"""At most 1 / FOLD_COUNT of the classes are held out at a time, to serve as impostors."""


@dataclass(frozen=True, eq=False)
class ClassLayout:
    """The consecutive samples of C classes. `len` is the number of classes."""

    images_per_class: HostArray

    @classmethod
    def from_class_indices(cls, class_indices: HostArray) -> "ClassLayout":
        """Return the layout of samples with these sorted class indices. Classes without samples are dropped."""
        return cls(np.unique(class_indices, return_counts=True)[1])

    def __len__(self) -> int:
        return len(self.images_per_class)

    @lazy_property
    def class_indices(self) -> HostArray:
        """The (N,) class index of each sample."""
        return np.arange(len(self)).repeat(self.images_per_class)

    @lazy_property
    def class_offsets(self) -> HostArray:
        """The (C + 1,) index of each class's first sample, followed by the sample count."""
        return compute_offsets(self.images_per_class)

    def select_samples(self, sample_indices: HostArray) -> "ClassLayout":
        return self.from_class_indices(self.class_indices[sample_indices])


def sample_indices(count: int, max_count: int) -> HostArray:
    """Return at most `max_count` indices, evenly spaced over range(count)."""
    return np.arange(min(count, max_count)) * count // min(count, max_count)


def _sample_by_weight(weights: HostArray, costs: HostArray, budget: int) -> HostArray:
    """Return indices whose `costs` sum to about `budget`, with probabilities proportional to `weights`, capped at 1."""
    order = np.argsort(-weights, kind="stable")
    preceding_costs = compute_offsets(costs[order])[:-1]
    remaining_costs = np.cumsum((weights * costs)[order][::-1])[::-1]
    # factors[i] converts weights to probabilities if the i items with the largest weights have probability 1.
    factors = (budget - preceding_costs) / np.maximum(remaining_costs, 1e-300)
    is_uncertain = factors * weights[order] < 1
    factor = factors[is_uncertain.argmax()] if is_uncertain.any() else factors[-1]
    probabilities = np.minimum(factor * weights, 1)
    return np.flatnonzero(np.diff(np.floor(0.5 + np.cumsum(probabilities)), prepend=0))


def sample_by_class(
    images_per_class: HostArray, sample_size: int, max_per_class: int, weights: HostArray | None = None
) -> HostArray:
    """Return about `sample_size` rows, at most `max_per_class` per class. Classes are sampled by `weights` if given."""
    samples_per_class = np.minimum(images_per_class, max_per_class)
    if weights is None or not weights.any():
        classes = sample_indices(len(images_per_class), math.ceil(sample_size / samples_per_class.mean()))
    else:
        classes = _sample_by_weight(weights, samples_per_class, sample_size)

    class_offsets = compute_offsets(images_per_class)
    return np.concatenate(
        [class_offsets[c] + sample_indices(int(images_per_class[c]), max_per_class) for c in classes.tolist()]
    )


def find_oversized_classes(images_per_class: HostArray) -> HostArray:
    """Return a mask of the classes that have far more images than the median class."""
    return images_per_class > 2 * np.median(images_per_class) + 8


def select_held_out_classes(images_per_class: HostArray) -> HostArray:
    """Return the classes to hold out as impostors.

    Oversized classes stay enrolled, because real impostors are also scored against them.
    """
    eligible_classes = np.flatnonzero(~find_oversized_classes(images_per_class))
    return eligible_classes[sample_indices(len(eligible_classes), MAX_HELD_OUT_CLASSES)]
