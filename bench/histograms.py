"""The inputs and the result check of the intersection kernel's benchmarks, on the CPU and on a GPU."""

import numpy as np


def generate_histograms(dtype):
    """Return 1,000 and 2,000 histograms of 1,280 bins."""
    counts = np.random.default_rng(0).poisson(6, (3000, 1280)).astype(dtype)
    return counts[:1000], counts[1000:]


def convert_l1_to_intersection(distances, x, y):
    return (x.sum(axis=1, dtype=float)[:, None] + y.sum(axis=1, dtype=float) - distances) / 2


def assert_is_intersection(similarity, x, y):
    """Assert that every 97th row of `similarity` is the exact intersection kernel of `x` and `y`."""
    np.testing.assert_array_equal(similarity[::97], [np.minimum(row, y).sum(axis=1) for row in x[::97]])
