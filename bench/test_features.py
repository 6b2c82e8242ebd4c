"""Feature extraction from 96x84 faces."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bench.peers import extract_gabor_features, map_parallel
from fastrkr import SLF, ops

GROUP = "Features, 96x84"
GABOR_GROUP = "Gabor features"
SKIMAGE = "scikit-image LBP alone"
OPENCV = "`cv2.sepFilter2D` and NumPy"


@pytest.mark.parametrize(
    ("name", "slf", "target"),
    [("SLF()", SLF(), 50), pytest.param("SLF.four_level()", SLF.four_level(), None, marks=pytest.mark.long)],
)
def test_slf(timed, batch, name, slf, target):
    extract = partial(slf.set_params(device="cpu").transform, batch.probes)
    features = timed(GROUP, f"fastrkr `{name}`", extract, 5000, "images", {SKIMAGE: target}, 9)
    expected = ops.pooled_histograms(ops.lbp(batch.probes[-9:]), slf.n_bins, slf.levels, binning="uniform")
    assert_array_equal(features[-9:], expected)


def test_skimage_lbp(timed, batch):
    lbp = partial(pytest.importorskip("skimage.feature").local_binary_pattern, P=8, R=2)
    codes = timed(GROUP, SKIMAGE, lambda: map_parallel(lbp, batch.probes[:1000]), 1000, "images")
    # In both libraries, bit 0 is the comparison with the right neighbor.
    assert_array_equal(codes[0][2:-2, 2:-2] % 2, ops.lbp(batch.probes[:1])[0, 2:-2, 2:-2] % 2)


def test_gabor(timed, batch):
    extract = partial(SLF(pattern="gabor", device="cpu").transform, batch.probes[:512])
    features = timed(GABOR_GROUP, "fastrkr `SLF`", extract, 512, "images", {OPENCV: 2}, 3)
    assert_array_equal(features.sum(axis=1), 40 * 96 * 84)


def test_opencv_gabor(timed, batch):
    pytest.importorskip("cv2")
    images = batch.probes[:128]
    features = timed(GABOR_GROUP, OPENCV, lambda: map_parallel(extract_gabor_features, images), 128, "images", rounds=3)
    assert np.mean(features[0] == SLF(pattern="gabor", device="cpu").transform(images[:1])[0]) > 0.98


@pytest.mark.long
@pytest.mark.parametrize("name", ["fastrkr `ops.integral_histogram`", "NumPy"])
@pytest.mark.parametrize("n_bins", [16, 1024])
def test_integral_histogram(timed, n_bins, name):
    codes = np.random.default_rng(0).integers(n_bins, size=(8192 // n_bins, 96, 84))

    def integrate_with_numpy(image):
        sums = np.zeros((97, 85, n_bins), np.int32)
        np.put_along_axis(sums[1:, 1:], image[..., None], 1, axis=2)
        for view in (sums, sums.transpose(1, 0, 2)):
            for previous_row, row in pairwise(view):
                row += previous_row
        return sums

    function = partial(ops.integral_histogram, codes, n_bins)
    if name == "NumPy":
        function = partial(map_parallel, integrate_with_numpy, codes)
    histograms = timed(f"Integral histograms, {n_bins:,} bins", name, function, len(codes), "images")
    assert_array_equal(histograms[-1][-1, -1], np.bincount(codes[-1].ravel(), minlength=n_bins))
