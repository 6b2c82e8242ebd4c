"""Coding problems over a gallery's block features: one dictionary for all probes, or a few candidates for each."""

import math

import numpy as np

from fastrkr.backend import get_backend, get_device, get_namespace
from fastrkr.backend.offsets import pad_last_axis, pad_probes, round_up_to_lanes
from fastrkr.chunks import map_rows
from fastrkr.coding import preconditioners
from fastrkr.coding.operators import DenseGram, GramOperator, TableGram, estimate_table_cost
from fastrkr.coding.preconditioners import ExactPreconditioner, NystromPreconditioner, Preconditioner
from fastrkr.coding.scaling import ScaledKernel
from fastrkr.coding.solver import Solution
from fastrkr.memory import has_memory, require_memory
from fastrkr.typing import Array
from fastrkr.validation import check_choice

OPERATORS = "auto", "tables", "dense"
_DENSE_MEMORY_FACTOR = 4  # calibration builds a second set of matrices, and the probes also need memory


class Dictionary:
    """The A_b of SLF-RKR's equation 16, with the Gram operator and the preconditioner that the solver needs."""

    def __init__(self, features: Array, kernel: ScaledKernel, lam: float, operator: str = "auto") -> None:
        self.scaled_kernel = kernel
        self.block_kernel = kernel.block_kernel
        self.scales = kernel.scales
        self.features = features.astype(self.block_kernel.get_dtype(features), copy=False)
        self.lam = lam
        self.operator = self._create_operator(check_choice("operator", operator, OPERATORS))
        self.preconditioner = self._create_preconditioner()

    @property
    def probe_bytes(self) -> int:
        """The solver's working memory per probe, in bytes."""
        return 4 * len(self.features) * (4 * len(self.scales) + 12)

    def create_problem(self, probes: Array) -> "GramProblem":
        padded_probes = pad_probes(probes)
        return GramProblem(
            probe_count=len(probes),
            self_similarity=self.block_kernel.compute_diagonal(padded_probes) * self.scales,
            similarity=self.block_kernel(self.features, padded_probes),
            scales=self.scales,
            ridge=self.lam,
            operator=self.operator,
            preconditioner=self.preconditioner,
        )

    def _create_operator(self, name: str) -> GramOperator:
        # `features` has an integer dtype only under the intersection kernel.
        cost = estimate_table_cost(self.features, self.block_kernel.block_offsets)
        if name == "tables" and cost == np.inf:
            raise ValueError(
                "operator='tables' requires the intersection kernel and uint8 or uint16 counts; pass operator='auto'."
            )

        n = len(self.features)
        device = get_device(self.features)
        dense_bytes = 4 * len(self.scales) * n * n
        if name == "auto" and cost < np.inf:
            prefers_dense = len(self.scales) * n * n <= cost and has_memory(_DENSE_MEMORY_FACTOR * dense_bytes, device)
            name = "dense" if prefers_dense else "tables"
        if name == "tables":
            return TableGram(self.features, self.block_kernel.block_offsets)

        hint = "the intersection kernel on uint8 or uint16 counts needs no such matrices"
        require_memory(dense_bytes, f"Gram matrices of {n:,} images", hint, device)
        return DenseGram(self.block_kernel(self.features, self.features))

    def _compute_gram_columns(self, columns: Array) -> Array:
        """Return the given columns of the sum of K_b, as (n, len(columns))."""
        selected = self.features[columns]
        return map_rows(
            lambda chunk: [self.scaled_kernel.evaluate_sum(self.features[chunk], selected)],
            len(self.features),
            self.scaled_kernel.estimate_row_bytes(len(selected)),
            get_device(selected),
        )[0]

    def _create_preconditioner(self) -> ExactPreconditioner | NystromPreconditioner:
        xp = get_namespace(self.features)
        n = len(self.features)
        if n <= preconditioners.MAX_EXACT_ROWS:
            return ExactPreconditioner(self._compute_gram_columns(xp.arange(n)), self.lam)
        return NystromPreconditioner(
            self._compute_gram_columns,
            n,
            float((self.block_kernel.compute_diagonal(self.features) * self.scales).sum()),
            self.lam,
            xp,
        )


class GramProblem:
    """A `CodingProblem` that holds each block's k_b - K_b alpha in the (B, n, P) array `correlations`."""

    def __init__(
        self,
        *,
        probe_count: int,
        self_similarity: Array,
        similarity: Array,
        scales: Array,
        ridge: float,
        operator: GramOperator,
        preconditioner: Preconditioner,
    ) -> None:
        self.backend = get_backend(self_similarity)
        self.probe_count = probe_count
        self.self_similarity = self_similarity
        self.similarity = similarity
        """(B, n, P): the k_b, each block's kernel between the gallery and the probes."""
        self.scales = scales
        self.ridge = float(ridge)
        self.operator = operator
        self.preconditioner = preconditioner
        self.correlations = self.similarity
        self.products = self.backend.empty(self.correlations.shape, np.float32)

    def correlate_at_zero(self, weights: Array) -> Array:
        return self.backend.sum_weighted_blocks(self.similarity, weights * self.scales)

    def compute_initial_correlation(self) -> Array:
        return self.correlate_at_zero(get_namespace(self.self_similarity).ones_like(self.self_similarity))

    def measure_direction(self, direction: Array) -> Array:
        return self.operator.multiply_grams(direction, self.correlations, self.products)

    def take_step(self, step: Array, weights: Array) -> Array:
        weighted_correlation = self.backend.step_and_sum_blocks(
            self.correlations, self.products, step, weights, self.scales
        )
        free_buffer = (
            self.backend.empty(self.correlations.shape, np.float32)
            if self.correlations is self.similarity
            else self.correlations
        )
        self.correlations, self.products = self.products, free_buffer
        return weighted_correlation

    def keep_columns(self, columns: Array) -> None:
        """Keep only the probes in `columns`. Call `take_step` first.

        The two buffers swap roles, so nothing is allocated.
        """
        shape = (*self.correlations.shape[:2], len(columns))
        compacted, free_buffer = (
            array.ravel()[: math.prod(shape)].reshape(shape) for array in (self.products, self.correlations)
        )
        self.backend.take_columns(self.correlations, columns, compacted)
        self.correlations = compacted
        self.products = free_buffer


class _PerProbeMatrices:
    """One (M, K) matrix for each of P probes. It implements both `GramOperator` and `Preconditioner`."""

    steps_per_solve = 1

    def __init__(self, matrices: Array) -> None:
        self.matrices = matrices

    def __call__(self, vectors: Array) -> Array:
        """Return the (M, P) products with (K, P) `vectors`. Both may have padding after the last probe."""
        xp = get_namespace(vectors)
        probe_vectors = xp.ascontiguousarray(vectors[:, : len(self.matrices)].T)
        products = (self.matrices @ probe_vectors[:, :, None])[:, :, 0]
        return xp.ascontiguousarray(pad_last_axis(products.T, vectors.shape[1]))

    def multiply_grams(self, vectors: Array, dot_operand: Array, out: Array) -> Array:
        out[...] = self(vectors).reshape(out.shape)
        return get_backend(out).dot_block_columns(vectors, dot_operand, out)

    def keep_columns(self, columns: Array) -> None:
        self.matrices = self.matrices[columns]


class CandidateProblem(GramProblem):
    """The `CodingProblem` of (P, D) probes over their (P, K, D) candidates."""

    def __init__(self, kernel: ScaledKernel, candidates: Array, probes: Array, ridge: float) -> None:
        xp = get_namespace(probes)
        probe_count, n_candidates, _ = candidates.shape
        padded_count = round_up_to_lanes(probe_count, get_backend(probes).LANES)
        self.grams = kernel.block_kernel.evaluate_batched(candidates, candidates)
        """(P, B, K, K): each probe's Gram matrix for each block."""
        system = self._sum_weighted_grams(kernel.scales.T).astype(np.float64) + ridge * xp.eye(n_candidates)
        self._inverse_operator = _PerProbeMatrices(xp.linalg.inv(system).astype(np.float32))
        self._gram_operator = _PerProbeMatrices(self.grams.reshape(probe_count, -1, n_candidates))

        similarity = kernel.block_kernel.evaluate_batched(probes[:, None], candidates)[:, :, 0]
        super().__init__(
            probe_count=probe_count,
            self_similarity=pad_last_axis(kernel.block_kernel.compute_diagonal(probes) * kernel.scales, padded_count),
            similarity=xp.ascontiguousarray(pad_last_axis(similarity.transpose(1, 2, 0), padded_count)),
            scales=kernel.scales,
            ridge=ridge,
            operator=self._gram_operator,
            preconditioner=self._inverse_operator,
        )

    def _sum_weighted_grams(self, weights: Array) -> Array:
        """Return the (P, K, K) sums of each probe's Gram matrices, under (P, B) or shared (1, B) `weights`."""
        count, n_blocks, n_candidates, _ = self.grams.shape
        return (weights[:, None] @ self.grams.reshape(count, n_blocks, -1)).reshape(count, n_candidates, n_candidates)

    def keep_columns(self, columns: Array) -> None:
        super().keep_columns(columns)
        self._gram_operator.keep_columns(columns)
        self._inverse_operator.keep_columns(columns)

    def compute_class_scores(self, solution: Solution, class_indices: Array) -> tuple[Array, Array]:
        """Return the (P, K) scores (SLF-RKR, equation 18) and l1 masses of the class of each candidate."""
        xp = get_namespace(class_indices)

        def get_probe_rows(array: Array) -> Array:
            return xp.ascontiguousarray(array[:, : self.probe_count].T)

        alpha = get_probe_rows(solution.alpha)[:, :, None]
        weighted_correlation = get_probe_rows(self.correlate_at_zero(solution.weights))[:, :, None]
        probe_energies = get_probe_rows(solution.weights * self.self_similarity).sum(axis=1, keepdims=True)

        is_same_class = (class_indices[:, :, None] == class_indices[:, None, :]).astype(np.float32)
        class_grams = self._sum_weighted_grams(get_probe_rows(solution.weights * self.scales)) * is_same_class
        explained_energies = is_same_class @ (alpha * (2 * weighted_correlation - class_grams @ alpha))
        return explained_energies[:, :, 0] / xp.maximum(probe_energies, 1e-30), (is_same_class @ xp.abs(alpha))[:, :, 0]
