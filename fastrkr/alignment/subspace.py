"""Linear subspaces of images."""

import numpy as np

from fastrkr.backend import get_namespace, to_numpy
from fastrkr.backend.packed_matrix import MatrixFactory, PackedMatrix
from fastrkr.typing import Array, Rows


def compute_principal_components(images: Array, rank: int) -> Array:
    """Return at most `rank` uncentered principal components of `images`, as (r, ...) orthonormal images.

    The first component has the sign of the mean image.
    """
    xp = get_namespace(images)
    rows = images.reshape(len(images), -1).astype(np.float64)
    eigenvalues, eigenvectors = xp.linalg.eigh(rows @ rows.T)
    eigenvalues = eigenvalues[::-1]
    eigenvectors = eigenvectors[:, ::-1]
    rank = max(min(rank, int((to_numpy(eigenvalues) > 1e-9 * float(eigenvalues[0])).sum())), 1)
    coefficients = eigenvectors[:, :rank] / xp.sqrt(xp.maximum(eigenvalues[:rank], 1e-30))
    coefficients *= xp.where(coefficients.sum(axis=0) < 0, -1, 1)
    return (coefficients.T @ rows).astype(np.float32).reshape(rank, *images.shape[1:])


class Subspace:
    def __init__(self, components: Array, create_matrix: MatrixFactory = PackedMatrix) -> None:
        self.components = components
        """(r, C, h, w): the orthonormal basis."""
        rows = components.reshape(len(components), -1)
        self._projection_matrix = create_matrix(rows)
        self._reconstruction_matrix = create_matrix(rows.T)

    def compute_coordinates(self, images: Array) -> Array:
        return self._projection_matrix.multiply_vectors(images)

    def reconstruct(self, coordinates: Array) -> Array:
        return self._reconstruction_matrix.multiply_vectors(coordinates).reshape(-1, *self.components.shape[1:])

    def __call__(self, images: Array, _: Rows | None = None) -> Array:
        """Return the projections of `images` onto the subspace. As a `Projection`, it ignores the row indices."""
        return self.reconstruct(self.compute_coordinates(images))


def compute_leading_subspaces(rows: Array, rank: int, iteration_count: int = 2) -> Array:
    """Return (P, R, rank) orthonormal bases close to the leading right singular vectors of (P, m, R) `rows`.

    Subspace iteration starts from the first `rank` coordinates, which suits rows that are expressed in the gallery's
    principal components. It is far cheaper than an eigendecomposition per probe. Basis vectors beyond a matrix's own
    rank are near zero.
    """
    xp = get_namespace(rows)
    rank = min(rank, rows.shape[2])
    projections = rows[:, :, :rank]
    identity = xp.eye(rank)
    for iteration in range(iteration_count):
        basis = rows.transpose(0, 2, 1) @ projections
        gram = (basis.transpose(0, 2, 1) @ basis).astype(np.float64)
        cholesky_factor = xp.linalg.cholesky(gram + (2e-5 * gram + 1e-20) * identity)
        basis = basis @ xp.linalg.inv(cholesky_factor).astype(np.float32).transpose(0, 2, 1)
        if iteration + 1 < iteration_count:
            projections = rows @ basis
    return basis
