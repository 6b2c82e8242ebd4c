"""Pairwise kernels between 1,000 and 2,000 histograms of 1,280 bins."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import additive_chi2_kernel

from bench.histograms import assert_is_intersection, convert_l1_to_intersection, generate_histograms
from bench.peers import map_parallel
from fastrkr import compat, ops

UNIT = "G bin pairs"
PAIR_COUNT = 1000 * 2000 * 1280 / 1e9


@pytest.mark.long
@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_intersection_of_large_counts(timed, dtype):
    x, y = np.split(np.random.default_rng(0).integers(0, 60_001, (3000, 1280)).astype(dtype), [1000])
    group = "Intersection, counts up to 60,000"
    name = "fastrkr uint16" if dtype == "uint16" else "float32"
    similarity = timed(group, name, lambda: ops.intersection_kernel(x, y), PAIR_COUNT, UNIT, {"float32": 1.6}, 21)
    assert_allclose(similarity[0], np.minimum(x[0], y).sum(axis=1, dtype=float), rtol=1e-5 * (dtype == "float32"))


@pytest.mark.parametrize("dtype", ["uint8", "float32", pytest.param("float64", marks=pytest.mark.long)])
def test_intersection(timed, dtype):
    x, y = generate_histograms(dtype)
    name = "fastrkr `intersection_kernel`"
    function = partial(ops.intersection_kernel, x, y)
    targets = {"`cv2.batchDistance`": 2, "faiss": 3}
    similarity = timed(f"Intersection, {dtype}", name, function, PAIR_COUNT, UNIT, targets, 21)
    assert_is_intersection(similarity, x, y)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.long)])
@pytest.mark.parametrize("name", ["fastrkr `additive_chi2_kernel`", "scikit-learn"])
def test_chi2(timed, dtype, name):
    x, y = generate_histograms(dtype)
    function = partial(compat.additive_chi2_kernel, x, y)
    if name == "scikit-learn":
        x = x[:160]

        def function():
            return np.concatenate(map_parallel(lambda rows: additive_chi2_kernel(rows, y), np.split(x, 8)))

    similarity = timed(f"Chi-square, {dtype}", name, function, len(x) * y.size / 1e9, UNIT, {"scikit-learn": 10})
    assert_allclose(similarity[:3], additive_chi2_kernel(x[:3], y), rtol=1e-5)


def test_opencv_l1_distance(timed):
    cv2 = pytest.importorskip("cv2")
    x, y = generate_histograms("uint8")
    # The Python binding returns only the K nearest rows, and K=1 adds the least work to the distances.
    find_nearest = partial(cv2.batchDistance, x, y, cv2.CV_32S, normType=cv2.NORM_L1, K=1)
    distances, indices = timed("Intersection, uint8", "`cv2.batchDistance`", find_nearest, PAIR_COUNT, UNIT, rounds=21)
    assert_array_equal(distances[:, 0], abs(x.astype(int) - y[indices[:, 0]]).sum(axis=1))


def test_faiss_l1_distance(timed):
    faiss = pytest.importorskip("faiss")
    x, y = generate_histograms("float32")
    function = partial(faiss.pairwise_distances, x, y, faiss.METRIC_L1)
    distances = timed("Intersection, float32", "faiss", function, PAIR_COUNT, UNIT, rounds=9)
    assert_is_intersection(convert_l1_to_intersection(distances, x, y), x, y)
