"""A gallery's data after `add`. Copying all of it into the new order would dominate the time of that call."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from fastrkr.chunks import MergeIndex
from fastrkr.typing import HostArray, Rows


@dataclass(frozen=True)
class InterleavedArray:
    """A read-only array whose rows come from two arrays. It can be indexed on its first axis only."""

    base_rows: HostArray
    added_rows: HostArray
    source_indices: HostArray
    """Each row's index in the concatenation of `base_rows` and `added_rows`."""

    @classmethod
    def merge(cls, merge_index: MergeIndex, old: "HostArray | InterleavedArray", new: HostArray) -> Self:
        if not isinstance(old, InterleavedArray):
            old = cls(old, new[:0], np.arange(len(old)))
        source_indices = merge_index.merge(old.source_indices, len(old) + np.arange(len(new)))
        return cls(old.base_rows, np.concatenate([old.added_rows, new]), source_indices)

    def __len__(self) -> int:
        return len(self.source_indices)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.base_rows.shape[1:]

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return np.result_type(self.base_rows, self.added_rows)

    @property
    def nbytes(self) -> int:
        return len(self) * self[0].nbytes

    def reshape(self, shape: tuple[int, ...]) -> Self:
        """Return a view of `shape`, whose first axis must be unchanged."""
        base_rows, added_rows = (rows.reshape(-1, *shape[1:]) for rows in (self.base_rows, self.added_rows))
        return replace(self, base_rows=base_rows, added_rows=added_rows)

    def __getitem__(self, rows: Rows | int) -> HostArray:
        indices = self.source_indices[rows]
        if not indices.ndim:
            return self[np.array([rows])][0]

        is_added = indices >= len(self.base_rows)
        result = self.base_rows[np.where(is_added, 0, indices)].astype(self.dtype, copy=False)
        result[is_added] = self.added_rows[indices[is_added] - len(self.base_rows)]
        return result

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> HostArray:
        return np.asarray(self[:], dtype)
