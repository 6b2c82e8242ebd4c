"""The solver on the benchmarks' linear `CodingProblem`, which has no Gram matrices."""

import numpy as np
from numpy.testing import assert_allclose

from bench.baselines.linear import LinearDictionary
from fastrkr.coding.solver import SolverParams, solve
from tests.reference import compute_linear_kernel, encode_probes


def test_solver_continues_with_only_the_last_probe_active(rng):
    features = rng.random((26, 6, 20), np.float32) / 2.6
    dictionary, params = LinearDictionary(features[:25], 0.1), SolverParams(0.6, 50, 1e-6)
    probes = rng.random((20, 6, 20), np.float32) / 2.6
    solution = solve(dictionary.create_problem(probes), params)

    order = np.argsort(solution.n_iter[:20])  # the slowest probe becomes the last, which the padding repeats
    assert solution.n_iter[order[-1]] > solution.n_iter[order[0]]
    sorted_solution = solve(dictionary.create_problem(probes[order]), params)
    assert_allclose(sorted_solution.alpha[:, :20], solution.alpha[:, order], atol=5e-3)


def test_solver_converges_to_reference(rng):
    features = rng.random((30, 6, 20), np.float32)
    features[25:, 2:] = features[:5, 2:]
    features /= np.linalg.norm(features, axis=2, keepdims=True)
    solution = solve(LinearDictionary(features[:25], 0.5).create_problem(features[25:]), SolverParams(0.8, 200, 1e-9))

    rows = features.reshape(30, -1)
    coefficients, _, _ = encode_probes(rows[:25], rows[25:], [20] * 6, 0.8, lam=0.5, kernel=compute_linear_kernel)
    assert_allclose(solution.alpha.T[:5], coefficients, atol=2e-3)
