"""Enrolled samples with their labels, in an order that is independent of the order of enrollment."""

from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from fastrkr.chunks import MergeIndex
from fastrkr.concurrency import lazy_property
from fastrkr.gallery.interleaved import InterleavedArray
from fastrkr.gallery.labels import concatenate_labels, encode_labels
from fastrkr.inputs.source import Frames, Samples
from fastrkr.sampling import ClassLayout
from fastrkr.typing import HostArray

_MAX_IDENTICAL_SAMPLES = 16  # the copies of one sample that are paired; a placeholder image may have thousands


@dataclass(frozen=True, eq=False)
class EnrollmentSet:
    """N samples on the host, sorted by class."""

    samples: Samples
    classes: HostArray
    """The sorted distinct labels."""
    class_layout: ClassLayout
    paths: HostArray
    """(N,) objects: the absolute path of the file that each sample was read from, or ""."""
    checksums: HostArray

    def __len__(self) -> int:
        return len(self.checksums)

    @lazy_property
    def labels(self) -> HostArray:
        return self.classes[self.class_layout.class_indices]

    @property
    def boxes(self) -> HostArray:
        """(N, 5): each face's box and tilt. Feature rows have zeros, as in the gallery file and in `images_`."""
        return self.samples.boxes if isinstance(self.samples, Frames) else np.zeros((len(self), 5))

    @classmethod
    def from_unsorted(
        cls, samples: Samples, labels: HostArray, paths: HostArray, checksums: HostArray, indices: HostArray
    ) -> tuple[Self, HostArray]:
        """Sort the samples at `indices` by class and checksum, and drop duplicates within a class.

        Returns the set, and the index in `samples` of each of its rows.
        """
        classes, class_indices = encode_labels(labels[indices])
        order = np.lexsort((checksums[indices], class_indices))
        indices, class_indices = indices[order], class_indices[order]
        data = samples.data
        candidates = np.flatnonzero((np.diff(class_indices) == 0) & (np.diff(checksums[indices]) == 0)) + 1
        duplicates = [row for row in candidates if np.array_equal(data[indices[row]], data[indices[row - 1]])]
        indices = np.delete(indices, duplicates)

        owns_data = isinstance(data, np.ndarray) and data.base is None  # a view may alias the caller's array
        if not (owns_data and np.array_equal(indices, np.arange(len(samples)))):
            samples = samples.take(indices)
        class_layout = ClassLayout.from_class_indices(np.delete(class_indices, duplicates))
        return cls(samples, classes, class_layout, paths[indices], checksums[indices]), indices

    def select(self, indices: HostArray | None = None, labels: HostArray | None = None) -> Self:
        """Return the samples at `indices`, or all, in canonical order. `labels` replace those of the whole set."""
        indices = np.arange(len(self)) if indices is None else indices
        labels = self.labels if labels is None else labels
        return self.from_unsorted(self.samples, labels, self.paths, self.checksums, indices)[0]

    @lazy_property
    def conflicting_pairs(self) -> HostArray:
        """(pairs, 2): the rows that hold identical data under different labels."""
        order = np.argsort(self.checksums, kind="stable")
        _, starts, counts = np.unique(self.checksums[order], return_index=True, return_counts=True)
        stops = starts + np.minimum(counts, _MAX_IDENTICAL_SAMPLES)
        data, class_indices = self.samples.data, self.class_layout.class_indices
        pairs = [
            (first, second)
            for start, stop in zip(starts[counts > 1], stops[counts > 1], strict=True)
            for first, second in combinations(order[start:stop].tolist(), 2)
            if class_indices[first] != class_indices[second] and np.array_equal(data[first], data[second])
        ]
        return np.array(pairs, np.int64).reshape(-1, 2)

    def find_rows(self, labels: HostArray, checksums: HostArray) -> HostArray:
        """Return the row with each pair of label and checksum, or -1."""
        rows = {key: row for row, key in enumerate(zip(self.labels.tolist(), self.checksums.tolist(), strict=True))}
        return np.array([rows.get(key, -1) for key in zip(labels.tolist(), checksums.tolist(), strict=True)], np.int64)

    def find_missing(self, other: "EnrollmentSet") -> HostArray:
        """Return the rows of `other` that this set does not contain under the same label."""
        pairs = zip(self.find_rows(other.labels, other.checksums).tolist(), other.samples.data, strict=True)
        return np.flatnonzero([row < 0 or not np.array_equal(self.samples.data[row], data) for row, data in pairs])

    def merge(self, new: "EnrollmentSet") -> tuple["EnrollmentSet", MergeIndex]:
        """Return the union, in which a class's new samples follow its old ones, and the rows that both moved to."""
        classes, class_indices = encode_labels(concatenate_labels(self.labels, new.labels))
        rows = np.argsort(np.argsort(class_indices, kind="stable"))
        merge_index = MergeIndex(rows[: len(self)], rows[len(self) :], len(rows))

        columns = {
            name: InterleavedArray.merge(merge_index, column, new.samples.data)
            if name == "data"
            else merge_index.merge(column, getattr(new.samples, name))
            for name, column in vars(self.samples).items()
            if column is not None
        }
        merged = EnrollmentSet(
            samples=type(self.samples)(**columns),  # type: ignore[arg-type]  # the data only acts like an array
            classes=classes,
            class_layout=ClassLayout.from_class_indices(class_indices),
            paths=merge_index.merge(self.paths, new.paths),
            checksums=merge_index.merge(self.checksums, new.checksums),
        )
        return merged, merge_index
