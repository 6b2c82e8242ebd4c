"""The pairwise kernels of `ops`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastrkr import ops
from fastrkr.check.reference import compute_gaussian_kernel, compute_intersection_kernel
from tests.reference import compute_block_kernels, compute_chi2_kernel, compute_linear_kernel, compute_squared_distances

SPECIALIZED_DTYPES = [np.uint8, np.uint16, np.float32, np.float64]


def generate_array(rng, shape, dtype):
    if np.dtype(dtype).kind == "f":
        return rng.random(shape).astype(dtype)
    if dtype is bool:
        return rng.random(shape) < 0.5
    limits = np.iinfo(dtype)
    return rng.integers(max(limits.min, -(2**33)), min(limits.max, 2**33), shape, dtype, endpoint=True)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    assert_allclose(actual, expected, rtol={"f4": 1e-5, "f8": 1e-13}.get(actual.dtype.str[1:], 0))


@pytest.mark.parametrize("dtype", SPECIALIZED_DTYPES)
@pytest.mark.parametrize(
    ("x_count", "y_count", "column_count"),
    [(0, 3, 5), (3, 0, 5), (1, 1, 1), (5, 33, 7), (127, 129, 65), (1027, 63, 17), (6, 65, 801)],
)
def test_intersection_matches_reference_around_tile_sizes(run_op, rng, dtype, x_count, y_count, column_count):
    x, y = generate_array(rng, (x_count, column_count), dtype), generate_array(rng, (y_count, column_count), dtype)
    assert_close(run_op(ops.intersection_kernel, x, y), compute_intersection_kernel(x, y))


@pytest.mark.parametrize(
    "dtype", [*SPECIALIZED_DTYPES, bool, np.int8, np.int16, np.int32, np.uint32, np.int64, np.uint64, np.float16]
)
def test_block_intersection_accepts_any_dtype(run_op, rng, dtype):
    x, block_sizes = generate_array(rng, (20, 300), dtype)[::2, ::2], [1, 8, 30, 111]
    expected = compute_block_kernels(compute_intersection_kernel, x, x, block_sizes)
    assert_close(run_op(ops.intersection_kernel, x, block_sizes=block_sizes), expected)


@pytest.mark.parametrize(("low", "high"), [(0, 255), (0, 256), (-1, 9), (0, 65535), (0, 65536)])
def test_int64_intersection_is_exact_at_narrower_dtype_limits(run_op, rng, low, high):
    x = rng.integers(low, high, (5, 20))
    x[0, 0], x[:, 1] = low, high
    expected = compute_intersection_kernel(x, x).astype(np.int64)
    assert_array_equal(run_op(ops.intersection_kernel, x), expected, strict=True)


def test_intersection_accepts_mixed_dtypes(run_op, rng):
    x, y = generate_array(rng, (4, 9), np.uint8), 300 * generate_array(rng, (3, 9), np.float64)
    assert_close(run_op(ops.intersection_kernel, x, y), compute_intersection_kernel(x, y))


def test_intersection_accepts_unaligned_view(device, rng):
    buffer = generate_array(rng, 33, np.uint8)
    host_view, device_view = (array[1:].reshape(4, 8) for array in (buffer, ops.to_device(buffer, device)))
    assert_close(ops.to_numpy(ops.intersection_kernel(device_view)), compute_intersection_kernel(host_view, host_view))


@pytest.mark.parametrize(("dtype", "column_count"), [(np.uint16, 32768), (np.uint16, 70000), (np.uint8, 9_000_000)])
def test_sums_do_not_overflow(dtype, column_count):
    max_value = np.iinfo(dtype).max
    x = np.full((1, column_count), max_value, dtype)
    assert_array_equal(ops.intersection_kernel(x), [[max_value * column_count]])


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((np.ones(3),), {}, r"X has shape \(3,\)"),
        ((np.ones((2, 3)), np.ones((2, 4))), {}, "X has 3 columns and Y has 4"),
        ((np.ones((2, 3)), np.full((2, 3), np.nan)), {}, "Y has NaN"),
        ((np.ones((2, 3)),), {"block_sizes": [2, 2]}, "sum to the 3 columns"),
        ((np.full((2, 3), 2**62),), {}, "may not fit in 64 bits"),
    ],
)
def test_rejects_invalid_arguments(args, options, message):
    with pytest.raises((ValueError, OverflowError), match=message):
        ops.intersection_kernel(*args, **options)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_other_kernels_match_reference(run_op, rng, dtype):
    x, y = rng.poisson(2, (19, 140)).astype(dtype), rng.poisson(2, (67, 140)).astype(dtype)
    block_sizes = [3, 117, 20]

    for op, reference_kernel in (
        (ops.chi2_kernel, compute_chi2_kernel),
        (ops.linear_kernel, compute_linear_kernel),
        (ops.gaussian_kernel, compute_gaussian_kernel),
    ):
        assert_close(run_op(op, x, y), reference_kernel(x, y))
        expected = compute_block_kernels(reference_kernel, x, y, block_sizes)
        assert_close(run_op(op, x, y, block_sizes=block_sizes), expected)
        assert run_op(op, x, y[:0]).shape == (19, 0)

    expected = np.exp(-0.01 * compute_squared_distances(x, x))
    assert_close(run_op(ops.gaussian_kernel, x, gamma=0.01), expected)
