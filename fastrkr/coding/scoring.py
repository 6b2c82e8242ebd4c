"""Class scores and the sparsity concentration index (SCI), from coding coefficients."""

from itertools import pairwise

import numpy as np

from fastrkr.backend import get_backend, get_namespace
from fastrkr.backend.offsets import compute_offsets
from fastrkr.coding.dictionary import Dictionary, GramProblem
from fastrkr.coding.operators import TableGram
from fastrkr.coding.solver import Solution
from fastrkr.sampling import ClassLayout
from fastrkr.typing import Array

_MAX_DENSE_CLASS_IMAGES = 300


class ClassResiduals:
    """Scores each class by its reconstruction residual (SLF-RKR, equation 18). The gallery is sorted by class."""

    def __init__(self, dictionary: Dictionary, class_layout: ClassLayout) -> None:
        xp = get_namespace(dictionary.features)
        features, sizes = dictionary.features, class_layout.images_per_class
        row_ranges = list(enumerate(pairwise(class_layout.class_offsets.tolist())))

        # A class's Gram matrices are quadratic in its image count, so a large class uses a `TableGram` instead.
        uses_table = (sizes > _MAX_DENSE_CLASS_IMAGES) & isinstance(dictionary.operator, TableGram)
        self.table_operators = {
            index: (TableGram(features[a:b], dictionary.block_kernel.block_offsets), a, b)
            for index, (a, b) in row_ranges
            if uses_table[index]
        }
        grams = (
            dictionary.block_kernel(features[a:b], features[a:b]).ravel()
            for index, (a, b) in row_ranges
            if not uses_table[index]
        )
        self.grams = xp.concatenate([xp.empty(0, np.float32), *grams])
        self.class_offsets = xp.asarray(class_layout.class_offsets)
        self.gram_offsets = xp.asarray(compute_offsets(np.where(uses_table, 0, sizes**2)))
        self.scales = dictionary.scales

    def compute_scores(self, problem: GramProblem, solution: Solution) -> Array:
        """Return (C, P) scores, at most 1: the fraction of each probe's weighted energy that each class explains."""
        probe_energies = (solution.weights * problem.self_similarity).sum(axis=0)
        return self._compute_explained_fractions(
            solution.alpha, solution.weights * self.scales, problem.correlate_at_zero(solution.weights), probe_energies
        )

    def solve_closed_form(self, problem: GramProblem) -> tuple[Array, Array]:
        """Return coefficients and scores for unit block weights and the l2 penalty. It needs the exact inverse."""
        weighted_correlation = problem.compute_initial_correlation()
        alpha = problem.preconditioner(weighted_correlation)
        weights = get_namespace(alpha).ones_like(problem.self_similarity) * self.scales
        return alpha, self._compute_explained_fractions(
            alpha, weights, weighted_correlation, problem.self_similarity.sum(axis=0)
        )

    def _compute_explained_fractions(
        self, alpha: Array, weights: Array, weighted_correlation: Array, probe_energies: Array
    ) -> Array:
        backend = get_backend(alpha)
        explained = 2 * backend.sum_by_class(weighted_correlation * alpha, self.class_offsets)
        explained -= backend.compute_class_energies(self.grams, self.class_offsets, self.gram_offsets, alpha, weights)
        for class_index, (operator, start, stop) in self.table_operators.items():
            class_alpha = alpha[start:stop]
            gram_products = backend.empty((len(weights), stop - start, alpha.shape[1]), np.float32)
            _, energies = operator.multiply_grams(class_alpha, gram_products, gram_products)
            explained[class_index] -= (energies * weights).sum(axis=0)
        return explained / get_namespace(probe_energies).maximum(probe_energies, 1e-30)


def compute_sci(alpha: Array, class_offsets: Array) -> Array:
    """Return the (P,) SCI, which is 1 if one class has all of the l1 mass, and 0 if all classes have equal mass."""
    return compute_sci_from_mass(get_backend(alpha).sum_by_class(get_namespace(alpha).abs(alpha), class_offsets))


def compute_sci_from_mass(class_masses: Array) -> Array:
    """Return the (P,) SCI from the (C, P) l1 masses of the classes' coefficients."""
    return compute_sci_from_max(len(class_masses), class_masses.max(axis=0), class_masses.sum(axis=0))


def compute_sci_from_max(class_count: int, max_masses: Array, total_masses: Array) -> Array:
    """Return the (P,) SCI from each probe's largest class l1 mass and its total l1 mass."""
    xp = get_namespace(max_masses)
    if class_count == 1:
        return xp.ones(len(max_masses), np.float32)
    max_fractions = max_masses / xp.maximum(total_masses, 1e-30)
    return xp.clip((class_count * max_fractions - 1) / (class_count - 1), 0, 1)
