"""Slow, direct NumPy implementations of the kernels, in float64, for `fastrkr check` and the tests.

They share no code with what they check.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

HostArray = npt.NDArray[Any]
Shape = tuple[int, int]
Kernel = Callable[[HostArray, HostArray], HostArray]


def compute_lbp(images: HostArray, radius: int) -> HostArray:
    _, height, width = images.shape
    padded = np.pad(images, ((0, 0), (radius, radius), (radius, radius)), "edge")
    ring = (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1)
    neighbors = (padded[:, radius * (1 + dy) :, radius * (1 + dx) :][:, :height, :width] for dy, dx in ring)
    return np.sum([(neighbor >= images) << bit for bit, neighbor in enumerate(neighbors)], axis=0)


def _interpolate_bilinear(image: HostArray, y: HostArray, x: HostArray) -> HostArray:
    """Return `image` at (y, x), interpolating along x first. Pixels outside the image are zero."""

    def read_pixels(rows: HostArray, columns: HostArray) -> HostArray:
        is_inside = (rows >= 0) & (rows < image.shape[0]) & (columns >= 0) & (columns < image.shape[1])
        return image[(rows * is_inside).astype(int), (columns * is_inside).astype(int)] * is_inside

    y_fraction, x_fraction = y - np.floor(y), x - np.floor(x)
    upper, lower = (
        (1 - x_fraction) * read_pixels(rows, np.floor(x)) + x_fraction * read_pixels(rows, np.ceil(x))
        for rows in (np.floor(y), np.ceil(y))
    )
    return (1 - y_fraction) * upper + y_fraction * lower


def compute_circular_lbp(image: HostArray, point_count: int, radius: float) -> HostArray:
    """Return the codes of scikit-image's `local_binary_pattern` with method="default"."""
    y, x = np.indices(image.shape)
    angles = 2 * np.pi * np.arange(point_count) / point_count
    offsets = np.round(radius * np.c_[-np.sin(angles), np.cos(angles)], 5)
    bits = [(_interpolate_bilinear(image, y + dy, x + dx) >= image) << bit for bit, (dy, dx) in enumerate(offsets)]
    return np.sum(bits, axis=0)


def warp_image(image: HostArray, transform: HostArray, shape: Shape, border: str = "constant") -> HostArray:
    x, y = np.tensordot(transform, np.stack([*np.indices(shape)[::-1], np.ones(shape)]), 1)
    if border == "replicate":
        x, y = x.clip(0, image.shape[1] - 1), y.clip(0, image.shape[0] - 1)
    return _interpolate_bilinear(image, y, x)


def _create_filter_matrix(
    size: int, centers: HostArray, compute_weights: Callable[[HostArray], HostArray], radius: int
) -> HostArray:
    """Return a (len(centers), size) matrix whose rows are normalized filter taps, with edges replicated."""
    positions = np.arange(-radius, size + radius)
    weights = compute_weights(np.abs(positions - centers[:, None]))
    matrix = weights @ (positions.clip(0, size - 1)[:, None] == np.arange(size))
    return matrix / matrix.sum(axis=1, keepdims=True)


def blur_images(images: HostArray, sigma: float, radius: int) -> HostArray:
    def evaluate_gaussian(distance: HostArray) -> HostArray:
        return np.exp(-0.5 * (distance / sigma) ** 2) * (distance <= radius)

    y_weights, x_weights = (
        _create_filter_matrix(size, np.arange(size), evaluate_gaussian, radius) for size in images.shape[1:]
    )
    return y_weights @ images @ x_weights.T


def downsample_images(images: HostArray, factor: int) -> HostArray:
    """Return `images` downsampled by `factor`, with an anti-aliased bicubic filter."""

    def evaluate_cubic(distance: HostArray) -> HostArray:
        t = distance / factor
        return np.select([t < 1, t < 2], [1.5 * t**3 - 2.5 * t**2 + 1, -0.5 * t**3 + 2.5 * t**2 - 4 * t + 2])

    y_weights, x_weights = (
        _create_filter_matrix(size, (np.arange(size // factor) + 0.5) * factor - 0.5, evaluate_cubic, 2 * factor)
        for size in images.shape[1:]
    )
    return (y_weights @ images @ x_weights.T).clip(0, 255)


def compute_integral_histogram(codes: HostArray, n_bins: int) -> HostArray:
    counts = (codes[..., None] == np.arange(n_bins)).cumsum(axis=1).cumsum(axis=2)
    return np.pad(counts, ((0, 0), (1, 0), (1, 0), (0, 0)))


def pool_histograms(
    codes: HostArray, n_bins: int, grid: Shape, box_ratio: float, pool: Callable[..., HostArray] = np.max
) -> HostArray:
    """Return (N, cells * n_bins): each bin's count, pooled over the positions of a box in each cell of `grid`."""
    y_edges, x_edges = (np.arange(1, count) * size // count for count, size in zip(grid, codes.shape[1:], strict=True))
    cells = [cell for band in np.split(codes, y_edges, axis=1) for cell in np.split(band, x_edges, axis=2)]
    windows = (
        np.lib.stride_tricks.sliding_window_view(cell, [max(int(box_ratio * n), 1) for n in cell.shape[1:]], (1, 2))
        for cell in cells
    )
    return np.hstack([pool((boxes[..., None] == np.arange(n_bins)).sum(axis=(3, 4)), axis=(1, 2)) for boxes in windows])


def compute_intersection_kernel(x: HostArray, y: HostArray) -> HostArray:
    return np.reshape([np.minimum(row, y).sum(axis=1, dtype=np.float64) for row in x], (len(x), len(y)))


def compute_chi2_distances(x: HostArray, y: HostArray) -> HostArray:
    return np.stack([((row - y) ** 2 / np.maximum(row + y, 1e-300)).sum(axis=1) for row in x.astype(np.float64)])


def compute_gaussian_kernel(x: HostArray, y: HostArray) -> HostArray:
    distances = np.stack([((row - y) ** 2).sum(axis=1) for row in x.astype(np.float64)])
    return np.exp(-distances / (2 * y.astype(np.float64).var(axis=0).sum()))


def compute_block_weights(residuals: HostArray, tau: float, min_delta: float = 1e-12) -> HostArray:
    rank = max(int(round(tau * residuals.shape[-1], 6)), 1) - 1
    delta = np.maximum(np.sort(residuals, axis=-1)[..., rank, None], min_delta)
    return 1 / (1 + np.exp(np.minimum(8 * (residuals / delta - 1), 60)))


def _compute_block_grams(gallery: HostArray, probe: HostArray, block_sizes: Sequence[int], kernel: Kernel) -> HostArray:
    """Return each block's scaled kernel over the gallery rows and then the probe, as (B, n + 1, n + 1)."""
    blocks = np.split(np.vstack([gallery, probe]), np.cumsum(block_sizes)[:-1], axis=1)
    return np.stack([gram / gram.diagonal()[:-1].mean() for gram in map(kernel, blocks, blocks)])


def solve_robust_coding(
    gallery: HostArray,
    probe: HostArray,
    block_sizes: Sequence[int],
    tau: float,
    lam: float = 0.1,
    max_iter: int = 200,
    kernel: Kernel = compute_intersection_kernel,
) -> tuple[HostArray, HostArray, HostArray]:
    """Return the coefficients, block weights and weighted Gram matrix of SLF-RKR's Table 1, with exact solves."""
    block_grams = _compute_block_grams(gallery, probe, block_sizes, kernel)
    next_weights = np.ones(len(block_sizes))
    for _ in range(max_iter + 1):
        weights, gram = next_weights, np.tensordot(next_weights, block_grams, 1)
        alpha = np.linalg.solve(gram[:-1, :-1] + lam * np.eye(len(gallery)), gram[:-1, -1])
        difference = np.append(alpha, -1)
        next_weights = compute_block_weights(block_grams @ difference @ difference, tau, 1e-3)
        if np.sum((next_weights - weights) ** 2) < 1e-12 * np.sum(weights**2):
            break
    return alpha, weights, gram


def solve_sparse_coding(gallery: HostArray, probe: HostArray, block_sizes: Sequence[int], lam: float) -> HostArray:
    """Return the l1-penalized coefficients with all block weights 1, by coordinate descent."""
    gram = _compute_block_grams(gallery, probe, block_sizes, compute_intersection_kernel).sum(axis=0)
    alpha = np.zeros(len(gallery))
    for _ in range(300):
        for i, row in enumerate(gram[:-1]):
            correlation = row[-1] - row[:-1] @ alpha + row[i] * alpha[i]
            alpha[i] = (correlation - np.clip(correlation, -lam / 2, lam / 2)) / row[i]
    return alpha
