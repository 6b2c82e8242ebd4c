"""Exact and approximate inverses of the unweighted system matrix, the sum of K_b plus lam * I."""

from collections.abc import Callable
from types import ModuleType
from typing import Protocol

import numpy as np

from fastrkr.backend import get_backend, get_namespace
from fastrkr.typing import Array

MAX_EXACT_ROWS = 3000
"""The largest number of gallery rows for which the exact inverse is computed."""
_NYSTROM_RANK = 1024
_MAX_BASE_CASE_ORDER = 64


def invert_cholesky_factor(matrix: Array) -> Array:
    """Return the lower triangular L for which L'L is the inverse of the symmetric positive definite `matrix`.

    L has the dtype of `matrix`. The recursion on halves consists of matrix products, so it runs on either device and
    concurrently with other threads. SciPy's factorizations hold the GIL, and NumPy's compute only in float64.
    """
    xp = get_namespace(matrix)
    if len(matrix) <= _MAX_BASE_CASE_ORDER:
        return xp.tril(xp.linalg.inv(xp.linalg.cholesky(matrix)))

    half = len(matrix) // 2
    upper_left = invert_cholesky_factor(matrix[:half, :half])
    off_diagonal = matrix[half:, :half] @ upper_left.T
    lower_right = invert_cholesky_factor(matrix[half:, half:] - off_diagonal @ off_diagonal.T)

    inverse_factor = xp.zeros(matrix.shape, matrix.dtype)
    inverse_factor[:half, :half] = upper_left
    inverse_factor[half:, half:] = lower_right
    inverse_factor[half:, :half] = -(lower_right @ (off_diagonal @ upper_left))
    return inverse_factor


def invert_spd(matrix: Array) -> Array:
    """Return the float32 inverse of the symmetric positive definite `matrix`."""
    inverse_factor = invert_cholesky_factor(matrix)
    return (inverse_factor.T @ inverse_factor).astype(np.float32)


class Preconditioner(Protocol):
    steps_per_solve: int
    """The approximate number of solver steps that one solve of the unweighted system takes."""

    def __call__(self, gradient: Array, /) -> Array: ...


class ExactPreconditioner:
    """The exact inverse. It is (n, n), so it suits only small galleries."""

    steps_per_solve = 1

    def __init__(self, gram: Array, lam: float) -> None:
        try:
            self.inverse = invert_spd(gram + lam * get_namespace(gram).eye(len(gram)))
        except np.linalg.LinAlgError as error:
            raise np.linalg.LinAlgError(
                f"The gallery's kernel matrix is not positive definite with lam={lam:g}; increase lam, or pass a "
                "kernel that is positive semi-definite."
            ) from error

    def __call__(self, gradient: Array) -> Array:
        return get_backend(gradient).multiply_matrices(self.inverse, gradient)


class NystromPreconditioner:
    """The inverse of a Nystrom approximation plus `floor` * I, in O(n) memory.

    `floor` is `lam` plus the mean diagonal entry that the approximation omits. The result is `floor` times too large,
    which does not affect a line search. `ops.robust_code` needs this class, because it returns coefficients over all
    rows of a gallery of any size.
    """

    steps_per_solve = 3

    def __init__(
        self, compute_columns: Callable[[Array], Array], n: int, trace: float, lam: float, xp: ModuleType
    ) -> None:
        landmarks = xp.asarray(np.sort(np.random.default_rng(0).permutation(n)[:_NYSTROM_RANK]))
        self.factor = compute_columns(landmarks)
        landmark_gram = self.factor[landmarks].astype(np.float64)
        landmark_gram = (landmark_gram + landmark_gram.T) / 2 + 1e-4 * trace / n * xp.eye(len(landmark_gram))

        chunks = [slice(start, start + 4096) for start in range(0, n, 4096)]
        # Use float64 throughout: the largest eigenvalue is about 1e6 times `floor`, and must cancel to that accuracy.
        products = sum(rows.T @ rows for rows in (self.factor[chunk].astype(np.float64) for chunk in chunks))
        self.floor = lam + max(trace - float(xp.trace(xp.linalg.solve(landmark_gram, products))), 1e-3 * trace) / n
        inverse_factor = invert_cholesky_factor(products + self.floor * landmark_gram)
        for chunk in chunks:
            self.factor[chunk] = self.factor[chunk].astype(np.float64) @ inverse_factor.T

    def __call__(self, gradient: Array) -> Array:
        multiply = get_backend(gradient).multiply_matrices
        return gradient - multiply(self.factor, multiply(self.factor.T, gradient))
