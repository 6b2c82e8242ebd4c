"""The float64 references that only the tests need. They follow the papers, and extend `fastrkr.check.reference`."""

import itertools
import math

import numpy as np

from fastrkr.check.reference import compute_intersection_kernel, compute_lbp, pool_histograms, solve_robust_coding


def assign_uniform_bins(codes, n_bins):
    """Return the bin of each LBP code, with the 58 uniform patterns and then all others spread over `n_bins`."""
    uniform = [c for c in range(256) if sum((c >> i & 1) != (c >> (i + 1) % 8 & 1) for i in range(8)) <= 2]
    return np.array([(uniform.index(c) if c in uniform else 58) * n_bins // 59 for c in range(256)])[codes]


def pool_pyramid(bins, n_bins, levels, sub_blocks, box_ratios, pool=np.max):
    """Return the pooled histograms of (N, H, W) `bins`, ordered by level, then block, then sub-block."""
    histograms = []
    for (rows, columns), (sub_rows, sub_columns), box_ratio in zip(levels, sub_blocks, box_ratios, strict=True):
        cells = pool_histograms(bins, n_bins, (rows * sub_rows, columns * sub_columns), box_ratio, pool)
        histograms.append(cells.reshape(len(bins), rows, sub_rows, columns, -1).swapaxes(2, 3).reshape(len(bins), -1))
    return np.hstack(histograms)


def extract_slf(images):
    """Return the features of `SLF` with its default parameters."""
    return pool_pyramid(assign_uniform_bins(compute_lbp(images, 2), 16), 16, [(5, 4)], [(2, 2)], [1])


def generate_gabor_filters():
    for scale, orientation in itertools.product(range(5), range(8)):
        frequency, angle = math.pi / 2 / math.sqrt(2) ** scale, math.pi * orientation / 8
        radius = int(10 * 2 ** (scale / 2) + 1e-9)
        y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
        envelope = np.exp(-(frequency**2) * (x**2 + y**2) / (2 * (2 * math.pi) ** 2))
        yield envelope / envelope.sum() * np.exp(1j * frequency * (x * math.cos(angle) + y * math.sin(angle)))


def compute_chi2_kernel(x, y):
    a, b = x[:, None].astype(float), y[None].astype(float)
    return np.divide(2 * a * b, a + b, out=0 * (a + b), where=a + b > 0).sum(axis=2)


def compute_linear_kernel(x, y):
    return x.astype(float) @ y.T.astype(float)


KERNELS = {"intersection": compute_intersection_kernel, "chi2": compute_chi2_kernel, "linear": compute_linear_kernel}


def compute_squared_distances(x, y):
    return ((x[:, None].astype(float) - y[None]) ** 2).sum(axis=2)


def compute_block_kernels(kernel, x, y, block_sizes):
    boundaries = np.cumsum(block_sizes)[:-1]
    return np.array(list(map(kernel, np.split(x, boundaries, axis=1), np.split(y, boundaries, axis=1))))


def encode_probes(gallery, probes, block_sizes, tau, **options):
    """Return the coefficients, block weights and Gram matrices of `solve_robust_coding`, each stacked over `probes`."""
    solutions = [solve_robust_coding(gallery, probe, block_sizes, tau, **options) for probe in probes]
    return tuple(map(np.array, zip(*solutions, strict=True)))


def compute_class_scores(coefficients, grams, labels):
    """Return (P, C): 1 - (the residual of SLF-RKR's equation 18) / (the probe's weighted energy)."""
    class_masks = labels == np.unique(labels)[:, None]
    scores = []
    for alpha, gram in zip(coefficients, grams, strict=True):
        differences = [np.append(alpha * mask, -1) for mask in class_masks]
        scores.append([1 - difference @ gram @ difference / gram[-1, -1] for difference in differences])
    return np.array(scores)


def compute_sci(coefficients, labels):
    """Return each probe's sparsity concentration index."""
    masses = np.abs(coefficients) @ (labels[:, None] == np.unique(labels))
    class_count = masses.shape[1]
    return (class_count * masses.max(axis=1) / masses.sum(axis=1) - 1) / (class_count - 1)


def compute_corner_errors(actual, expected, shape):
    """Return, for each pair of transforms, the largest distance between their images of a corner of `shape`."""
    corners = [[0, shape[1] - 1] * 2, [0, 0, shape[0] - 1, shape[0] - 1], [1] * 4]
    return np.linalg.norm((actual - expected) @ corners, axis=-2).max(axis=-1)


def take_gauss_newton_step(transform, warped, target, weights):
    """Return the updated transform, and the step's length in pixels.

    `warped` is regressed on `target` and its derivatives, and `transform` is composed with the inverse of that motion.
    """
    height, width = weights.shape
    y, x = np.indices(weights.shape) - np.reshape([(height - 1) / 2, (width - 1) / 2], (2, 1, 1))
    gy, gx = np.gradient(target.astype(float), axis=(1, 2))
    regressors = np.stack([np.ones_like(gx), target, gx, gy, gx * x + gy * y, gy * x - gx * y], axis=-1)
    sqrt_weights = np.sqrt(np.pad(weights[1:-1, 1:-1], 1))
    design_matrix = (regressors * sqrt_weights[..., None]).reshape(-1, 6)
    _, gain, *motion = np.linalg.lstsq(design_matrix, (warped * sqrt_weights).ravel())[0]

    tx, ty, a, b = -np.array(motion) / gain
    centering = np.array([[1, 0, (width - 1) / 2], [0, 1, (height - 1) / 2], [0, 0, 1]])
    step = centering @ [[1 + a, -b, tx], [b, 1 + a, ty], [0, 0, 1]] @ np.linalg.inv(centering)
    return transform @ step, math.hypot(tx, ty) + math.hypot(a, b) * math.hypot(height, width) / 2
