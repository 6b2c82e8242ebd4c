"""Block-based Fisher discriminants (BFLD; SLF-RKR, section 4.5)."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fastrkr.backend import get_backend, get_namespace, to_numpy
from fastrkr.typing import Array, HostArray

# The fraction of the mean within-class variance that is added in every direction, since few images span few directions.
_SHRINKAGE = 0.5


def check_bfld_classes(class_indices: HostArray) -> None:
    images_per_class = np.bincount(class_indices)
    if len(images_per_class) < 2 or images_per_class.max() < 2:
        raise ValueError(
            "bfld estimates between-class and within-class scatter, so it needs two people, and two images of at least "
            f"one; labels has {len(images_per_class)} people with at most {images_per_class.max()} images each. "
            "Pass bfld=None."
        )


def _fit_block_directions(block: HostArray, class_indices: HostArray, rank: int) -> HostArray:
    """Return the (d, rank) Fisher directions of a centered (n, d) `block`.

    They maximize the ratio of between-class to within-class variance.
    """
    from scipy.linalg import eigh  # slow to import, and few models need it

    images_per_class = np.bincount(class_indices)
    # The directions lie in the span of the rows.
    basis = np.linalg.qr(block.T)[0] if len(block) < block.shape[1] else np.eye(block.shape[1])
    rows = block @ basis

    class_means = np.zeros((len(images_per_class), rows.shape[1]))
    np.add.at(class_means, class_indices, rows / images_per_class[class_indices, None])
    within = rows - class_means[class_indices]
    between = class_means * np.sqrt(images_per_class)[:, None]
    ridge = _SHRINKAGE * np.sum(within**2) / min(block.shape) + 1e-6
    _, directions = eigh(between.T @ between, within.T @ within + ridge * np.eye(rows.shape[1]))
    return basis @ directions[:, ::-1][:, :rank]


@dataclass(frozen=True)
class Discriminants:
    block_offsets: HostArray
    mean: Array
    directions: Array
    """(D, rank): the directions of all blocks, stacked."""

    @classmethod
    def fit(cls, features: Array, block_offsets: HostArray, class_indices: HostArray, max_rank: int) -> "Discriminants":
        """Fit at most `max_rank` directions per block, and fewer than there are classes. `class_indices` start at 0."""
        xp = get_namespace(features)
        rows = to_numpy(features)
        mean = rows.mean(axis=0, dtype=np.float64)
        rank = max(min(max_rank, int(class_indices.max()), int(np.diff(block_offsets).min())), 1)
        directions = [
            _fit_block_directions(rows[:, a:b] - mean[a:b], class_indices, rank)
            for a, b in pairwise(block_offsets.tolist())
        ]
        return cls(
            block_offsets,
            xp.asarray(mean.astype(np.float32)),
            xp.asarray(np.concatenate(directions).astype(np.float32)),
        )

    @property
    def block_sizes(self) -> HostArray:
        return np.full(len(self.block_offsets) - 1, self.directions.shape[1])

    def __call__(self, features: Array) -> Array:
        """Return the signed (N, B * rank) float32 projections of `features`, with each block scaled to unit norm."""
        xp = get_namespace(features)
        multiply = get_backend(features).multiply_matrices
        bounds = pairwise(self.block_offsets.tolist())
        blocks = xp.stack(
            [multiply((features[:, a:b] - self.mean[a:b]).astype(np.float32), self.directions[a:b]) for a, b in bounds],
            axis=1,
        )
        blocks /= xp.sqrt((blocks * blocks).sum(axis=2, keepdims=True)) + 1e-20
        return blocks.reshape(len(features), blocks.shape[1] * blocks.shape[2])
