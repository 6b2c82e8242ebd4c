"""`ops.robust_code` and `ops.block_weights`, and the operators behind them."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso

from fastrkr import ops
from fastrkr.backend import cpu
from fastrkr.backend.offsets import compute_offsets
from fastrkr.check.reference import compute_block_weights, compute_intersection_kernel
from fastrkr.coding.dictionary import Dictionary
from fastrkr.coding.operators import DenseGram, TableGram
from fastrkr.coding.preconditioners import invert_spd
from fastrkr.coding.scaling import ScaledKernel
from tests.histograms import BLOCK_SIZES, generate_histograms
from tests.reference import KERNELS, compute_block_kernels, compute_squared_distances, encode_probes


@pytest.mark.parametrize("n_blocks", [1, 5, 20, 33, 100])
@pytest.mark.parametrize("tau", [0.01, 0.29, 0.6, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_block_weights_match_reference(run_op, rng, n_blocks, tau, dtype):
    residuals = rng.random((4, n_blocks)).astype(dtype)
    residuals[1], residuals[2] = residuals[1].round(1), 0
    actual = run_op(ops.block_weights, residuals, tau)
    assert actual.dtype == dtype
    assert_allclose(actual, compute_block_weights(residuals.astype(float), tau), atol=2e-6)


@pytest.mark.parametrize(("dtype", "mean_count"), [(np.uint8, 0.3), (np.uint8, 12), (np.uint16, 100)])
@pytest.mark.parametrize("row_count", [1, 4, 23])
def test_table_products_match_gram_products(device, rng, dtype, mean_count, row_count):
    gallery, _ = generate_histograms(rng, 1, mean_count)
    counts = gallery[:row_count].astype(dtype)
    vectors = rng.standard_normal((row_count, 32), np.float32)
    out = ops.to_device(np.full((len(BLOCK_SIZES), row_count, 32), np.nan, np.float32), device)
    dot_operand = rng.standard_normal(out.shape, np.float32)

    operator = TableGram(ops.to_device(counts, device), compute_offsets(BLOCK_SIZES))
    dot_products = operator.multiply_grams(ops.to_device(vectors, device), ops.to_device(dot_operand, device), out)

    expected = compute_block_kernels(compute_intersection_kernel, counts, counts, BLOCK_SIZES) @ vectors
    assert_allclose(ops.to_numpy(out), expected, atol=1e-5 * abs(expected).max())
    expected_dot_products = (vectors * np.stack([dot_operand, expected])).sum(axis=2)
    assert_allclose(ops.to_numpy(dot_products), expected_dot_products, atol=1e-5 * abs(expected_dot_products).max())


@pytest.mark.parametrize(
    ("dtype", "operator"), [(np.uint8, "tables"), (np.uint16, "dense"), (np.float64, "auto"), (np.int32, "auto")]
)
def test_robust_code_converges_to_reference(run_op, rng, dtype, operator):
    gallery, probes = (array.astype(dtype) for array in generate_histograms(rng, 35))
    result = run_op(ops.robust_code, gallery, probes, BLOCK_SIZES, tau=0.6, max_iter=100, tol=1e-9, operator=operator)
    coefficients, block_weights, _ = encode_probes(gallery, probes, BLOCK_SIZES, 0.6)
    assert result.converged.all()
    assert len(set(result.n_iter)) > 1
    assert_allclose(result.coefficients, coefficients, atol=1e-3)
    assert_allclose(result.block_weights, block_weights, atol=5e-3)
    assert result.block_weights[:, :2].mean() < 0.05


def create_gaussian_kernel(gallery):
    """Return a kernel that must be called on each block in turn, because each block has its own bandwidth."""
    blocks = np.split(gallery, np.cumsum(BLOCK_SIZES)[:-1], axis=1)
    bandwidths = itertools.cycle(compute_squared_distances(block, block).mean() for block in blocks)
    return lambda x, y: np.exp(-compute_squared_distances(x, y) / next(bandwidths))


@pytest.mark.parametrize("kernel", ["chi2", "linear", "gaussian"])
def test_other_kernels_converge_to_reference(run_op, rng, kernel):
    gallery, probes = generate_histograms(rng, 4)
    result = run_op(ops.robust_code, gallery, probes, BLOCK_SIZES, kernel=kernel, tau=0.6, max_iter=100, tol=1e-9)
    reference_kernel = create_gaussian_kernel(gallery) if kernel == "gaussian" else KERNELS[kernel]
    coefficients, _, _ = encode_probes(gallery, probes, BLOCK_SIZES, 0.6, kernel=reference_kernel)
    assert_allclose(result.coefficients, coefficients, atol=2e-3)


def test_zero_iterations_give_the_closed_form(run_op, rng):
    gallery, probes = generate_histograms(rng, 3)
    result = run_op(ops.robust_code, gallery, probes, BLOCK_SIZES, max_iter=0)
    coefficients, _, _ = encode_probes(gallery, probes, BLOCK_SIZES, 0.8, max_iter=0)
    assert_allclose(result.coefficients, coefficients, atol=1e-5)
    assert (result.block_weights == 1).all()


@pytest.mark.parametrize(("penalty", "max_iter"), [("l2", 2), ("l1", 1)])
def test_reaching_max_iter_is_reported(rng, penalty, max_iter):
    result = ops.robust_code(*generate_histograms(rng, 5), BLOCK_SIZES, penalty=penalty, max_iter=max_iter, tol=1e-9)
    assert result.n_iter.tolist() == [max_iter] * 5
    assert not result.converged.any()


def test_degenerate_input_gives_finite_results(run_op, rng):
    gallery = generate_histograms(rng, 1)[0].astype(np.uint8)
    gallery[1], gallery[:, :16] = gallery[0], 0
    result = run_op(ops.robust_code, gallery, np.stack([gallery[5], gallery[0], 0 * gallery[0]]), BLOCK_SIZES)
    assert all(np.isfinite(array).all() for array in result)
    assert result.coefficients[0].argmax() == 5
    assert run_op(ops.robust_code, gallery, gallery[:0], BLOCK_SIZES).coefficients.shape == (0, 23)


@pytest.mark.parametrize(
    ("operator", "max_iter", "lam"), [("tables", 60, 0.1), ("dense", 0, 0.1), ("dense", 60, 0.005)]
)
def test_l1_solution_is_optimal_and_matches_lasso(run_op, rng, operator, max_iter, lam):
    gallery, probes = (array.astype(np.uint8) for array in generate_histograms(rng, 3))
    options = {"penalty": "l1", "lam": lam, "tau": 0.6, "max_iter": max_iter, "tol": 1e-7, "operator": operator}
    result = run_op(ops.robust_code, gallery, probes, BLOCK_SIZES, **options)
    assert result.converged.all()
    assert (result.coefficients == 0).any()
    expected_weights = compute_block_weights(result.squared_residuals, 0.6) if max_iter else 1
    assert_allclose(result.block_weights, expected_weights, atol=1e-4)

    grams = compute_block_kernels(compute_intersection_kernel, gallery, gallery, BLOCK_SIZES)
    similarities = compute_block_kernels(compute_intersection_kernel, gallery, probes, BLOCK_SIZES)
    scales = len(gallery) / np.einsum("bii->b", grams)
    for probe_index, (alpha, weights) in enumerate(zip(result.coefficients, result.block_weights, strict=True)):
        gram, target = np.tensordot(weights * scales, grams, 1), (weights * scales) @ similarities[:, :, probe_index]
        negative_gradient = 2 * (target - gram @ alpha)
        assert_allclose(negative_gradient[alpha != 0], lam * np.sign(alpha[alpha != 0]), atol=2e-3)
        assert abs(negative_gradient).max() < lam + 2e-3

        cholesky_factor = np.linalg.cholesky(gram)
        lasso = Lasso(lam / (2 * len(gram)), fit_intercept=False, tol=1e-10, max_iter=10**5)
        lasso.fit(cholesky_factor.T, np.linalg.solve(cholesky_factor, target))
        assert_allclose(alpha, lasso.coef_, atol=1e-3)


@pytest.mark.parametrize(
    ("row_count", "dtype", "operator_type"), [(20, "u1", DenseGram), (900, "u1", TableGram), (900, "f4", DenseGram)]
)
def test_auto_operator_depends_on_gallery_size_and_dtype(rng, row_count, dtype, operator_type):
    counts = rng.poisson(6, (row_count, 128)).astype(dtype)
    kernel = ScaledKernel.fit("intersection", counts, compute_offsets([64, 64]))
    assert isinstance(Dictionary(counts, kernel, 0.1).operator, operator_type)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tau": 0}, "tau is 0"),
        ({"lam": -1}, "lam is -1"),
        ({"max_iter": 1.5}, "max_iter"),
        ({"operator": "tables"}, "uint8"),
    ],
)
def test_rejects_invalid_options(options, message):
    with pytest.raises(ValueError, match=message):
        ops.robust_code(np.ones((2, 4)), np.ones((2, 4)), [2, 2], **options)


def test_rejects_negative_features():
    with pytest.raises(ValueError, match="probes has negative values"):
        ops.robust_code(np.ones((2, 4)), -np.ones((2, 4)), [2, 2])


def test_inverts_ill_conditioned_matrix(rng):
    rows = rng.random((1200, 300))
    matrix = rows @ rows.T + 0.01 * np.eye(1200)
    assert_allclose(invert_spd(matrix), np.linalg.inv(matrix), atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_matrix_product_rounding_is_independent_of_shape(seed):
    rng = np.random.default_rng(seed)
    row_count, inner_size, column_count = rng.choice([1, 5, 16, 17, 63, 257, 1100], 3)
    a = rng.standard_normal((row_count, inner_size), np.float32).copy("CF"[seed % 2])
    b = rng.standard_normal((inner_size, column_count), np.float32)

    product = cpu.multiply_matrices(a, b)
    assert_allclose(product, a.astype(float) @ b, atol=1e-3)
    for count in (1, 2, 4, 5, 16, 33):
        assert_array_equal(cpu.multiply_matrices(a, b[:, -count:]), product[:, -count:])
        assert_array_equal(cpu.multiply_matrices(a[-count:], b), product[-count:])
