"""MRR's online steps in float64 NumPy, one probe at a time, over a gallery that is already aligned."""

import itertools

import numpy as np
from scipy import linalg, ndimage

from fastrkr.check.reference import warp_image
from tests.reference import take_gauss_newton_step

TEMPLATE_SHAPE = 48, 42


def normalize_illumination(face):
    """Return the 72x66 band-pass image of a 96x84 face, padded by 24 replicated pixels."""
    log_image = np.log(np.pad(face, 24, "edge") + 4.0)
    narrow_blur = ndimage.gaussian_filter(log_image, 0.87, mode="nearest")
    wide_blur = ndimage.gaussian_filter(log_image, 6, mode="nearest", truncate=2.5)
    band_pass = (narrow_blur - wide_blur).reshape(72, 2, 66, 2).mean(axis=(1, 3))
    return np.tanh(band_pass / abs(band_pass[12:-12, 12:-12]).mean())


def compute_components(rows, rank):
    """Return the leading `rank` right singular vectors of `rows`."""
    eigenvalues, eigenvectors = linalg.eigh(rows @ rows.T, subset_by_index=[max(len(rows) - rank, 0), len(rows) - 1])
    return (eigenvectors / np.sqrt(eigenvalues)).T[::-1] @ rows


def create_transform(angle, scale, dx, dy):
    linear = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return np.c_[linear, [32.5 + dx, 35.5 + dy] - linear @ [20.5, 23.5]]


def warp_with_coverage(image, transform):
    """Return the warped image, and the fraction of each of its pixels that lies inside the face."""
    y, x = np.indices(TEMPLATE_SHAPE)
    column, row = np.tensordot(transform, [x, y, np.ones(TEMPLATE_SHAPE)], 1)
    coverage = np.minimum(column - 11, 54 - column).clip(0, 1) * np.minimum(row - 11, 60 - row).clip(0, 1)
    return warp_image(image, transform, TEMPLATE_SHAPE, "replicate"), coverage


def align_to_subspace(image, transform, basis):
    target, weights = 0, 1
    for _ in range(12):
        warped, coverage = warp_with_coverage(image, transform)
        inpainted = target + coverage * weights * (warped - target)
        target = (basis.T @ (basis @ inpainted.ravel())).reshape(TEMPLATE_SHAPE)
        min_error = np.sum(abs(warped - target) * coverage) / coverage.sum() / 4
        weights = min_error / np.maximum(abs(warped - target), min_error)

        updated, step_length = take_gauss_newton_step(transform, warped[None], target[None], coverage * weights)
        transform = transform + (updated - transform) * min(1 / step_length, 1)
        if step_length < 0.1:
            break
    return transform


class ReferenceMRR:
    def __init__(self, gallery, labels, n_candidates, eta1=25, eta2=40, lam=0.01):
        self.gallery = gallery.astype(float)
        self.labels = labels
        self.classes = np.unique(labels)
        self.n_candidates = n_candidates
        self.eta2 = eta2
        self.coarse_components = compute_components(self.gallery, eta1)
        self.projector = np.linalg.solve(self.gallery @ self.gallery.T + lam * np.eye(len(labels)), self.gallery)

        shifts = range(-6, 7, 2)
        grid_params = itertools.product((-0.14, 0, 0.14), (0.91, 1, 1.1), shifts, shifts)
        self.grid = [create_transform(*params) for params in grid_params]
        inverses = [np.linalg.inv(np.r_[transform, [[0, 0, 1]]])[:2] for transform in self.grid]
        templates = np.array(
            [
                [warp_image(component, inverse, (72, 66))[::2, ::2].ravel() for inverse in inverses]
                for component in self.coarse_components[:4].reshape(-1, *TEMPLATE_SHAPE)
            ]
        )
        self.grid_templates = templates / np.linalg.norm(templates, axis=2, keepdims=True)
        self.grid_masks = (templates[0] != 0).astype(float)

    def compute_residuals(self, image, transform):
        probe = np.prod(warp_with_coverage(image, transform), axis=0).ravel()
        probe /= np.linalg.norm(probe)
        class_coefficients = (self.labels == self.classes[:, None]) * (self.projector @ probe)
        return np.sum((probe - class_coefficients @ self.gallery) ** 2, axis=1)

    def compute_scores(self, face):
        image = normalize_illumination(face)
        subsampled = np.pad(image[12:-12, 12:-12], 12)[::2, ::2].ravel()
        grid_scores = np.sum((self.grid_templates @ subsampled) ** 2, axis=0) / (self.grid_masks @ subsampled**2)
        coarse_transform = align_to_subspace(image, self.grid[grid_scores.argmax()], self.coarse_components)

        candidates = self.classes[np.argsort(self.compute_residuals(image, coarse_transform))[: self.n_candidates]]
        fine_components = compute_components(self.gallery[np.isin(self.labels, candidates)], self.eta2)
        return 1 - self.compute_residuals(image, align_to_subspace(image, coarse_transform, fine_components))
