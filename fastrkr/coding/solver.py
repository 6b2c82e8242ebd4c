"""Robust kernel representation (SLF-RKR, Table 1, step 2) for a batch of probes."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from fastrkr.backend import get_backend, get_namespace
from fastrkr.backend.layout import LineSearchParams, SolverOutput, SolverState, StoppingParams
from fastrkr.backend.offsets import round_up_to_lanes
from fastrkr.coding.penalties import L2, Penalty
from fastrkr.coding.preconditioners import Preconditioner
from fastrkr.coding.state import StateTable
from fastrkr.typing import Array
from fastrkr.validation import check_integer, check_positive

_ADMM_STEPS_PER_ITERATION = 10
_FIXED_WEIGHT_ITERATIONS = 30  # applies with max_iter=0, when the problem has no closed form
# The margin, as a fraction of the top class's summed coefficients, at which `tol` applies unscaled. Under occlusion,
# 0.14 takes 15% more steps for the same labels, and 0.07 loses 0.5 points of agreement with the converged labels.
_CLOSE_MARGIN = 0.1
_MIN_SLACK = 0.1  # the minimum factor on `tol`, so that a probe with tied classes also stops
RESIDUAL_FLOOR = 1e-3
"""The minimum delta, in units of a block's self-similarity. An enrolled image's residual is only rounding error."""
# The weights converge slowly, so each step extrapolates beyond the latest ones. On occlusion-50, this and the second
# line search raise agreement with the fully converged label from 98.6% to 99.4%, at the cost of half a step.
_MOMENTUM = 0.5
_RELAXATION = 1.6  # ADMM's over-relaxation factor, which is usually from 1.5 to 1.8


class StoppingRule:
    """Stops a probe when a step changes its weights (the paper's test) and its objective by less than `tol`.

    Given `class_offsets`, `tol` is looser for a probe with a large margin, whose top class further steps cannot change,
    and tighter for one with a small margin. Steps are counted from 0.
    """

    def __init__(
        self, max_iter: int, tol: float, is_sparse: bool, steps_per_solve: int, class_offsets: Array | None
    ) -> None:
        self.tol = tol
        self.class_offsets = class_offsets
        self.steps_per_iteration = (_ADMM_STEPS_PER_ITERATION if is_sparse else 1) * steps_per_solve
        self.first_step = steps_per_solve - 1
        """The step that ends the unweighted solve."""
        has_closed_form = self.steps_per_iteration == 1
        iteration_count = max_iter or (0 if has_closed_form else _FIXED_WEIGHT_ITERATIONS)
        self.last_step = self.first_step + self.steps_per_iteration * iteration_count

    def store_converged(self, state: SolverState, step: int, output: SolverOutput) -> None:
        is_last = step == self.last_step
        # The margin is unreliable before the first reweighting.
        class_offsets = self.class_offsets if step > self.first_step else None
        params = StoppingParams(
            # A step's change is scaled as if all steps of an iteration had one direction. A closed form is exact.
            tol=self.tol / self.steps_per_iteration**2 if self.last_step else math.inf,
            close_margin=_CLOSE_MARGIN,
            min_slack=1.0 if is_last or class_offsets is None else _MIN_SLACK,
            is_last=is_last,
            n_iter=math.ceil((step - self.first_step) / self.steps_per_iteration),
        )
        if class_offsets is None:
            class_offsets = get_namespace(state.alpha).empty(0, np.int64)
        get_backend(state.alpha).store_converged(state, class_offsets, params, output)


@dataclass(frozen=True)
class SolverParams:
    tau: float
    max_iter: int
    tol: float
    penalty: Penalty = L2
    """Under l1, the dictionary must be built with `penalty.ridge`. Under l2, the dictionary's `lam` applies."""

    def __post_init__(self) -> None:
        check_positive("tau", self.tau, 1)
        check_integer("max_iter", self.max_iter, 0)
        check_positive("tol", self.tol, or_zero=True)


class CodingProblem(Protocol):
    """The residuals of `probe_count` probes over a dictionary, starting from alpha = 0.

    The weighted correlation is the (n, P) sum over blocks of w_b (k_b - K_b alpha). It is -1/2 times the gradient of
    the objective without the penalty.
    """

    probe_count: int
    self_similarity: Array
    """(B, P): each block's similarity to itself, which is its squared residual at alpha = 0."""
    scales: Array
    """(B, 1): the factor on each block's kernel."""
    ridge: float
    """The `lam` that the preconditioner was built with."""
    preconditioner: Preconditioner

    def compute_initial_correlation(self) -> Array:
        """Return the weighted correlation at alpha = 0, with all weights 1."""

    def measure_direction(self, direction: Array) -> Array:
        """Return the (2, B, P) coefficients, cross then energy, of the squared residuals along `direction`.

        A step t adds scales * (t^2 energy - 2 t cross) to the squared residuals.
        """

    def take_step(self, step: Array, weights: Array) -> Array:
        """Move by `step` along the last measured direction, and return the weighted correlation there."""

    def keep_columns(self, columns: Array) -> None:
        """Keep only the probes in `columns`."""


class Solution(NamedTuple):
    """The solver's result. Probes are on the last axis, padded with zeros to a multiple of the backend's `LANES`."""

    alpha: Array
    weights: Array
    residuals: Array
    n_iter: Array
    converged: Array


def get_delta_rank(tau: float, n_blocks: int) -> int:
    """Return the index of delta among the sorted squared residuals, of which it is the floor(tau B)-th smallest."""
    return max(int(tau * n_blocks + 1e-9), 1) - 1


def solve(problem: CodingProblem, params: SolverParams, class_offsets: Array | None = None) -> Solution:
    """Minimize sum_b w_b |phi(y_b) - phi(A_b) alpha|^2 + lam |alpha|^2, reweighting by residuals (equations 14, 17).

    The paper solves exactly between weight updates. Here the weights change with every step of conjugate gradients,
    preconditioned by the unweighted system, which also gives the first iterate. The residuals are updated by linearity,
    so a step costs one Gram product. Both methods have the same fixed points.

    Under the l1 penalty, each step is the inexact ridge update of an ADMM iteration, and 10 steps count as one
    iteration. A large gallery's low-rank preconditioner triples the steps per iteration, including the initial
    unweighted one.
    """
    xp = get_namespace(problem.self_similarity)
    backend = get_backend(problem.self_similarity)
    penalty = params.penalty
    rule = StoppingRule(
        params.max_iter, params.tol, penalty.is_sparse, problem.preconditioner.steps_per_solve, class_offsets
    )
    weighted_correlation = problem.compute_initial_correlation()
    n_images = len(weighted_correlation)
    n_blocks, width = problem.self_similarity.shape
    table = StateTable(problem.self_similarity, n_images, problem.probe_count, penalty.is_sparse)
    output = SolverOutput(xp.zeros_like(table.state.output), xp.zeros(width, np.int32), xp.zeros(width, bool))
    backend.update_gradient(table.state, weighted_correlation, problem.ridge)

    for step in range(rule.last_step + 1):
        state = table.state
        # The first reweighting, and each update of ADMM's center, change the problem too much for conjugacy to help.
        backend.update_direction(state, problem.preconditioner(state.gradient), step < 2 or penalty.is_sparse)
        search_params = LineSearchParams(
            ridge=problem.ridge,
            # The residuals along the line are known, so a second search with the new weights needs no Gram product.
            search_count=2 if step else 1,
            reweight=bool(params.max_iter and step >= rule.first_step),
            rank=get_delta_rank(params.tau, n_blocks),
            floor=RESIDUAL_FLOOR,
            momentum=_MOMENTUM if step > rule.first_step and not penalty.is_sparse else 0.0,
        )
        backend.run_line_search(state, problem.measure_direction(state.direction), problem.scales, search_params)
        if penalty.is_sparse:  # completes the ADMM iteration, which updates the center of the ridge term
            backend.apply_soft_threshold(state, penalty.lam / (2 * penalty.ridge), _RELAXATION)

        active_count = len(state.probe_index)
        if step == rule.last_step or (step >= rule.first_step and params.tol > 0):
            rule.store_converged(state, step, output)
            if step == rule.last_step:
                break
            columns, active_count = backend.find_active_columns(state.probe_index)  # synchronizes the device
            if not active_count:
                break

        backend.update_gradient(state, problem.take_step(state.step, state.extrapolated_weights), problem.ridge)
        if (required_width := round_up_to_lanes(active_count, backend.LANES)) < len(state.probe_index):
            problem.keep_columns(columns[:required_width])
            table.keep_columns(columns[:required_width])

    alpha = output.columns[:n_images]
    weights, residuals = output.columns[n_images:].reshape(2, n_blocks, width)
    return Solution(alpha, weights, residuals, output.n_iter, output.converged)
