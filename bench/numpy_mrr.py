"""MRR's online steps in optimized NumPy: in float32, on a batch, with everything else precomputed.

It receives the gallery that `MRR` aligned, and makes the same approximations as `MRR`.
"""

import numpy as np
from scipy import ndimage

from tests.reference_mrr import TEMPLATE_SHAPE, ReferenceMRR, compute_components

_Y, _X = np.indices(TEMPLATE_SHAPE, np.float32)
_HOMOGENEOUS_COORDINATES = np.stack([_X, _Y, np.ones_like(_X)]).reshape(3, -1)
_CENTER = np.float32([20.5, 23.5])
_INTERIOR_MASK = np.pad(np.ones((46, 40), np.float32), 1).ravel()
_RADIUS = float(np.hypot(*_CENTER))


def _create_filter_matrix(size, sigma, truncate):
    """Return the (size / 2 + 24, size) matrix that pads by 24 replicated pixels, blurs, and downsamples by 2."""
    padded = np.pad(np.eye(size), ((24, 24), (0, 0)), "edge")
    blurred = ndimage.gaussian_filter1d(padded, sigma, 0, mode="nearest", truncate=truncate)
    return np.float32(blurred.reshape(-1, 2, size).mean(axis=1))


_NARROW_BLUR, _WIDE_BLUR = (
    (_create_filter_matrix(96, *params), _create_filter_matrix(84, *params).T) for params in ((0.87, 4), (6, 2.5))
)


def _normalize_illumination(faces):
    log_faces = np.log(faces + np.float32(4))
    band = _NARROW_BLUR[0] @ log_faces @ _NARROW_BLUR[1] - _WIDE_BLUR[0] @ log_faces @ _WIDE_BLUR[1]
    return np.tanh(band / abs(band[:, 12:-12, 12:-12]).mean(axis=(1, 2), keepdims=True))


def _warp_with_coverage(images, transforms):
    x, y = (transforms @ _HOMOGENEOUS_COORDINATES).transpose(1, 0, 2)
    coverage = np.minimum(x - 11, 54 - x).clip(0, 1) * np.minimum(y - 11, 60 - y).clip(0, 1)
    x, y = x.clip(0, 64.99), y.clip(0, 70.99)
    left, top = np.floor(x), np.floor(y)
    indices = (top * 66 + left).astype(np.int32) + 72 * 66 * np.arange(len(images), dtype=np.int32)[:, None]
    top_left, top_right, bottom_left, bottom_right = (images.ravel().take(indices + step) for step in (0, 1, 66, 67))
    upper = top_left + (top_right - top_left) * (x - left)
    return upper + (bottom_left + (bottom_right - bottom_left) * (x - left) - upper) * (y - top), coverage


def _compute_updates(warped, targets, weights):
    """Return the (N, 3, 3) Gauss-Newton updates, limited to one pixel, and their lengths before that limit."""
    gy, gx = (part.reshape(targets.shape) for part in np.gradient(targets.reshape(-1, *TEMPLATE_SHAPE), axis=(1, 2)))
    x, y = _HOMOGENEOUS_COORDINATES[:2] - _CENTER[:, None]
    jacobian = np.stack([np.ones_like(gx), targets, gx, gy, gx * x + gy * y, gy * x - gx * y], axis=1)
    weighted = jacobian * (weights * _INTERIOR_MASK)[:, None]
    solution = np.linalg.solve(weighted @ jacobian.transpose(0, 2, 1), weighted @ warped[:, :, None])[:, :, 0]

    steps = -solution[:, 2:] / solution[:, 1:2]
    lengths = np.hypot(*steps[:, :2].T) + _RADIUS * np.hypot(*steps[:, 2:].T)
    steps /= np.maximum(lengths, 1)[:, None]
    updates = np.tile(np.eye(3, dtype=np.float32), (len(steps), 1, 1))
    updates[:, :2, :2] += np.stack([steps[:, 2], -steps[:, 3], steps[:, 3], steps[:, 2]], axis=1).reshape(-1, 2, 2)
    updates[:, :2, 2] = steps[:, :2] + _CENTER - updates[:, :2, :2] @ _CENTER
    return updates, lengths


def _align_to_subspace(images, transforms, project):
    """Update `transforms` in place, and return them."""
    rows = np.arange(len(images))
    targets, weights = np.float32(0), np.float32(1)
    for _ in range(12):
        warped, coverage = _warp_with_coverage(images[rows], transforms[rows])
        targets = project(targets + coverage * weights * (warped - targets), rows)
        errors = abs(warped - targets)
        min_errors = (np.sum(errors * coverage, axis=1) / coverage.sum(axis=1) / 4)[:, None]
        weights = min_errors / np.maximum(errors, min_errors)

        updates, lengths = _compute_updates(warped, targets, coverage * weights)
        transforms[rows] = transforms[rows] @ updates
        rows, targets, weights = (array[lengths >= 0.1] for array in (rows, targets, weights))
        if not len(rows):
            break
    return transforms


class NumpyMRR:
    """A classifier for a gallery that is sorted by label, with the same number of images in each class."""

    def __init__(self, gallery, labels, n_candidates, eta2=40):
        reference = ReferenceMRR(gallery, labels, n_candidates)
        self.classes = reference.classes
        self.n_candidates = n_candidates
        self.eta2 = eta2
        self.grid = np.float32(reference.grid)
        self.grid_templates = np.float32(reference.grid_templates)
        self.grid_masks = np.float32(reference.grid_masks)
        self.coarse_components = np.float32(reference.coarse_components)
        self.projector = np.float32(reference.projector)
        self.components = np.float32(compute_components(reference.gallery, 256))
        self.class_rows = np.float32(gallery).reshape(len(self.classes), -1, gallery.shape[1])
        self.class_grams = self.class_rows @ self.class_rows.transpose(0, 2, 1)
        self.class_factors = self.class_rows @ self.components.T

    def _search_grid(self, images):
        subsampled = np.pad(images[:, 12:-12:2, 12:-12:2], ((0, 0), (6, 6), (6, 6))).reshape(len(images), -1).T
        scores = np.sum((self.grid_templates @ subsampled) ** 2, axis=0) / (self.grid_masks @ subsampled**2)
        return self.grid[np.argmax(scores, axis=0)]

    def _compute_residuals(self, images, transforms):
        probes = np.multiply(*_warp_with_coverage(images, transforms))
        probes /= np.linalg.norm(probes, axis=1, keepdims=True)
        alpha = (self.projector @ probes.T).reshape(*self.class_rows.shape[:2], -1)
        return np.sum(alpha * (self.class_grams @ alpha - 2 * (self.class_rows @ probes.T)), axis=1).T

    def predict(self, faces):
        """Return the labels of (N, 96, 84) uint8 `faces`."""

        def project_coarse(warped, _):
            return warped @ self.coarse_components.T @ self.coarse_components

        images = _normalize_illumination(faces)
        transforms = _align_to_subspace(images, self._search_grid(images), project_coarse)

        candidates = np.argsort(self._compute_residuals(images, transforms), axis=1)[:, : self.n_candidates]
        factors = self.class_factors[candidates].reshape(len(faces), -1, len(self.components))
        bases = np.linalg.qr(factors.transpose(0, 2, 1) @ factors[:, :, : self.eta2])[0]

        def project_fine(warped, rows):
            coefficients = (warped @ self.components.T)[:, None] @ bases[rows]
            return (coefficients @ bases[rows].transpose(0, 2, 1))[:, 0] @ self.components

        transforms = _align_to_subspace(images, transforms, project_fine)
        return self.classes[self._compute_residuals(images, transforms).argmin(axis=1)]
