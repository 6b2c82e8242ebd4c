"""Selecting a few candidates from a large gallery, by one product with a low-dimensional vector for each row.

Under an arbitrary kernel, those vectors are whitened kernel principal components, fitted to a sample of the rows.
"""

from typing import NamedTuple

import numpy as np

from fastrkr.backend import get_backend, get_device, get_namespace
from fastrkr.backend.packed_matrix import PackedMatrix
from fastrkr.backend.reductions import get_top_k_indices, normalize_rows
from fastrkr.chunks import map_rows
from fastrkr.coding.scaling import ScaledKernel
from fastrkr.sampling import sample_by_class, sample_indices
from fastrkr.typing import Array, HostArray

# Halving both constants suffices for a homogeneous gallery, but loses 10 points of accuracy on a minority of classes
# whose images differ from the rest.
_LANDMARK_COUNT = 1024
_RANK = 384
_MAX_IMAGES_PER_CLASS = 8  # keeps a class with thousands of video frames from dominating the components
_MIN_RELATIVE_EIGENVALUE = 1e-4  # features with few dimensions have only rounding error below this
_REPEATED_CLASS_PENALTY = np.float32(4)  # exceeds the range of a cosine


class KernelPCA(NamedTuple):
    landmarks: Array
    """(L, D): the sampled gallery features."""
    coefficients: Array
    """(L, rank): maps a row's kernel values with the landmarks to its components."""
    center: Array
    """(rank,): the mean of the landmarks' components."""

    @classmethod
    def fit(cls, features: Array, images_per_class: HostArray, kernel: ScaledKernel) -> "KernelPCA":
        xp = get_namespace(features)
        indices = sample_by_class(images_per_class, _LANDMARK_COUNT, _MAX_IMAGES_PER_CLASS)
        if len(indices) < _LANDMARK_COUNT // 2:  # the gallery has few classes, with many images each
            indices = sample_indices(len(features), _LANDMARK_COUNT)
        landmarks = features[xp.asarray(indices)]

        gram = kernel.evaluate_sum(landmarks, landmarks).astype(np.float64)
        mean = gram.mean(axis=0)
        eigenvalues, eigenvectors = xp.linalg.eigh(gram - mean - mean[:, None] + mean.mean())
        floor = _MIN_RELATIVE_EIGENVALUE * xp.abs(eigenvalues[-1]) + 1e-12
        coefficients = eigenvectors[:, -_RANK:] / (xp.abs(eigenvalues[-_RANK:]) + floor)
        coefficients -= coefficients.mean(axis=0)  # folds the centering of a row's kernel values into the product
        return cls(landmarks, xp.ascontiguousarray(coefficients, np.float32), (mean @ coefficients).astype(np.float32))

    def transform(self, features: Array, kernel: ScaledKernel) -> Array:
        """Return the (N, rank) unit-norm components of `features`."""

        def transform_chunk(chunk: slice) -> list[Array]:
            kernel_values = kernel.evaluate_sum(features[chunk], self.landmarks)
            return [
                normalize_rows(get_backend(features).multiply_matrices(kernel_values, self.coefficients) - self.center)
            ]

        return map_rows(
            transform_chunk, len(features), kernel.estimate_row_bytes(len(self.landmarks)), get_device(features)
        )[0]


class Shortlist:
    def __init__(self, vectors: Array) -> None:
        """`vectors` is (n, rank) float32, with one row per gallery row."""
        self.vectors = vectors
        self.packed_vectors = PackedMatrix(vectors)

    def select_candidates(self, probes: Array, count: int) -> tuple[Array, Array]:
        """Return the (P, count) most similar rows to (P, rank) `probes`, best first, and all (P, n) dot products."""
        similarities = self.packed_vectors.multiply_vectors(probes)
        return get_top_k_indices(similarities, count), similarities

    def select_diverse_candidates(self, probes: Array, count: int, class_indices: Array, round_count: int) -> Array:
        """Return (P, round_count * count) gallery rows for unit-norm `probes`.

        The top class of each round is penalized in all later rounds. Otherwise a class with many video frames could
        fill the shortlist, and would be compared with no other class.
        """
        xp = get_namespace(probes)
        indices, similarities = self.select_candidates(probes, count)
        round_indices = [indices]
        probe_indices = xp.arange(len(probes))[:, None]
        for _ in range(round_count - 1):
            similarities[probe_indices, round_indices[-1]] = -np.inf
            similarities -= _REPEATED_CLASS_PENALTY * (class_indices == class_indices[round_indices[-1][:, :1]])
            round_indices.append(get_top_k_indices(similarities, count))
        return xp.concatenate(round_indices, axis=1)
