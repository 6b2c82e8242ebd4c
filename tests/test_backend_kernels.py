"""The generic backend operations that have no public `ops` function: packed products, block dots and top-k."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastrkr.backend.packed_matrix import PackedMatrix
from fastrkr.backend.reductions import dot_blocks, get_top_k_indices


@pytest.mark.parametrize(
    ("vector_count", "block_count", "row_count", "length"),
    [(0, 1, 3, 5), (1, 1, 1, 1), (5, 1, 33, 31), (7, 3, 32, 96), (49, 2, 70, 33), (100, 1, 17, 5376)],
)
def test_packed_product_error_is_relative_to_the_norms(run_op, rng, vector_count, block_count, row_count, length):
    """The norms span twelve orders of magnitude. Some rows and vectors are zero, constant or one-hot."""
    rows = rng.standard_normal((row_count, block_count, length), np.float32)
    vectors = rng.standard_normal((vector_count, block_count, length), np.float32)
    for array in (rows, vectors):
        array[1:2] = 0
        array[2:3] = 1
        array[3:4, :, 1:] = 0
        array *= 10 ** rng.uniform(-6, 6, (len(array), block_count, 1))

    actual = run_op(lambda a, b: PackedMatrix(a.transpose(1, 0, 2)).multiply_vectors(b), rows, vectors)
    expected = np.einsum("nbd,pbd->bpn", rows.astype(float), vectors)
    norms = np.einsum("nb,pb->bpn", np.linalg.norm(rows, axis=2), np.linalg.norm(vectors, axis=2))
    assert actual.shape == expected.shape
    assert (np.abs(actual - expected) <= np.where(np.abs(expected) > 0.9 * norms, 2e-3, 1e-4) * norms).all()


def test_packed_product_rounding_is_independent_of_the_batch(rng):
    matrix = PackedMatrix(rng.standard_normal((70, 155), np.float32))
    vectors = rng.standard_normal((2000, 155), np.float32)
    for count in (1, 6, 49):
        assert_array_equal(matrix.multiply_vectors(vectors[-count:]), matrix.multiply_vectors(vectors)[-count:])


def test_dot_blocks_broadcasts_a_single_item(run_op, rng):
    a, b = rng.standard_normal((5, 3, 70), np.float32), rng.standard_normal((1, 3, 70), np.float32)
    assert_allclose(run_op(dot_blocks, a, b), (a * b.astype(float)).sum(axis=2), atol=1e-4)


@pytest.mark.parametrize(("length", "k"), [(1, 2), (31, 31), (33, 6), (300, 40), (300, 128), (300, 200), (5000, 3)])
def test_top_k_indices_match_a_stable_sort(run_op, rng, length, k):
    scores = rng.integers(-9, 9, (4, length)).astype(np.float32)
    scores[0, ::2] = -np.inf
    scores[1] = np.sort(scores[1]) - 9
    assert_array_equal(run_op(get_top_k_indices, scores, k), np.argsort(-scores, axis=1, kind="stable")[:, :k])
