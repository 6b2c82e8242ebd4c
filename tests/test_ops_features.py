"""`ops.lbp`, `ops.integral_histogram` and `ops.pooled_histograms`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastrkr import ops
from fastrkr.check.reference import compute_integral_histogram, compute_lbp
from tests.reference import assign_uniform_bins, pool_pyramid


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (9, 31), (7, 32), (6, 33), (131, 70)])
@pytest.mark.parametrize("radius", [1, 2, 7])
def test_lbp_matches_reference_for_any_shape(run_op, rng, shape, radius):
    images = rng.integers(0, 4, (3, *shape), np.uint8)  # few gray levels, so that ties are common
    assert_array_equal(run_op(ops.lbp, images, radius), compute_lbp(images, radius))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int32, np.uint64, np.float16, np.float32, np.float64])
def test_lbp_accepts_any_dtype_and_layout(run_op, rng, dtype):
    images = np.asfortranarray(rng.integers(-3, 3, (4, 20, 70)).astype(dtype))[::2, :, ::-2]
    assert_array_equal(run_op(ops.lbp, images), compute_lbp(images, 2))


def test_lbp_bits_run_counterclockwise_from_east(run_op):
    image = np.zeros((1, 5, 5), np.uint8)
    image[0, 2, 2], image[0, 2, 4], image[0, 0, 2] = 5, 9, 5  # the east neighbor is brighter, and the north one equal
    assert run_op(ops.lbp, image)[0, 2, 2] == 0b101


@pytest.mark.parametrize("n_bins", [1, 16, 30, 59])
def test_integral_histogram_matches_reference(run_op, rng, n_bins):
    codes = rng.integers(0, 256, (2, 9, 13), np.uint8)
    expected = compute_integral_histogram(assign_uniform_bins(codes, n_bins), n_bins)
    assert_array_equal(run_op(ops.integral_histogram, codes, n_bins, binning="uniform"), expected)


@pytest.mark.parametrize("seed", range(8))
def test_pooled_histograms_match_reference(run_op, seed):
    rng = np.random.default_rng(seed)
    n_levels, n_bins = rng.integers(1, 4), int(rng.integers(1, 70))
    levels, sub_blocks = rng.integers(1, 4, (n_levels, 2)).tolist(), rng.integers(1, 3, (n_levels, 2)).tolist()
    box_ratios = rng.choice([0.2, 0.5, 0.75, 1], n_levels).tolist()
    codes = rng.integers(0, n_bins, (2, *rng.integers(6, 30, 2)))
    actual = run_op(ops.pooled_histograms, codes, n_bins, levels, sub_blocks=sub_blocks, box_ratios=box_ratios)
    assert_array_equal(actual, pool_pyramid(codes, n_bins, levels, sub_blocks, box_ratios))


def test_pooling_defaults_match_the_paper(run_op, faces):
    codes, levels = compute_lbp(faces.images[:1, ::2, ::2], 2).astype(np.uint8), [(5, 4), (3, 2), (4, 2), (2, 1)]
    expected = pool_pyramid(assign_uniform_bins(codes, 30), 30, levels, [(2, 2)] * 2 + [(1, 1)] * 2, [1, 0.5, 0.5, 0.5])
    assert_array_equal(run_op(ops.pooled_histograms, codes, 30, levels, binning="uniform"), expected)


@pytest.mark.parametrize(("shape", "dtype"), [((15, 17), np.uint8), ((16, 16), np.uint16), ((256, 256), np.uint32)])
def test_count_dtype_holds_the_largest_count(run_op, shape, dtype):
    counts = run_op(ops.pooled_histograms, np.zeros((1, *shape), np.uint8), 2, [(1, 1)], sub_blocks=[(1, 1)])
    assert counts.dtype == dtype
    assert counts.tolist() == [[shape[0] * shape[1], 0]]


def test_accepts_empty_batches(run_op):
    empty = np.zeros((0, 20, 20), np.uint8)
    assert run_op(ops.lbp, empty).shape == (0, 20, 20)
    assert run_op(ops.lbp, np.zeros((2, 3, 0))).shape == (2, 3, 0)
    assert run_op(ops.integral_histogram, empty, 4).shape == (0, 21, 21, 4)
    assert run_op(ops.pooled_histograms, empty, 4).shape == (0, 320)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda codes: ops.lbp(codes[0]), r"images has shape \(20, 20\).*images\[None\]"),
        (lambda codes: ops.lbp(codes, 0), "radius is 0"),
        (lambda codes: ops.lbp(codes.astype(complex)), "images has type complex"),
        (lambda codes: ops.integral_histogram(codes, 60, binning="uniform"), "n_bins is 60"),
        (lambda codes: ops.integral_histogram(codes + 300, 16), "codes has values from 305"),
        (lambda codes: ops.integral_histogram(codes, 5), "pass 0 to 4"),
        (lambda codes: ops.integral_histogram(codes / 2, 16), "codes has type float"),
        (lambda codes: ops.pooled_histograms(codes, 16, (5, 4)), r"levels is \(5, 4\)"),
        (lambda codes: ops.pooled_histograms(codes, 16, [(11, 2)]), "22x4 cells"),
        (lambda codes: ops.pooled_histograms(codes, 16, box_ratios=[1, 1]), "one entry for each"),
        (lambda codes: ops.pooled_histograms(codes, 16, box_ratios=[1.5]), "box_ratios is 1.5"),
    ],
)
def test_rejects_invalid_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(np.full((1, 20, 20), 5))


@pytest.mark.parametrize(("n_bins", "dtype"), [(257, np.int64), (300, np.uint8), (1025, np.uint16), (65536, np.int32)])
def test_integral_histogram_supports_more_than_256_bins(run_op, rng, n_bins, dtype):
    codes = rng.integers(0, n_bins, (2, 3, 2))
    codes[1, 1] = n_bins - 1
    codes = codes.astype(dtype)
    assert_array_equal(run_op(ops.integral_histogram, codes, n_bins), compute_integral_histogram(codes, n_bins))
    with pytest.raises(ValueError, match=f"pass 0 to {n_bins - 1}"):
        run_op(ops.integral_histogram, np.full((1, 2, 2), n_bins), n_bins)
