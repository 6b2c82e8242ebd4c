"""Ridge coding of aligned pixels (MRR, equations 9 and 12)."""

from itertools import pairwise

import numpy as np

from fastrkr.backend import get_backend, get_namespace
from fastrkr.backend.offsets import compute_offsets
from fastrkr.sampling import ClassLayout
from fastrkr.typing import Array

_ADMM_STEPS = 30


class PixelCoder:
    """Minimizes |y - A alpha|_2^2 + lam |alpha|_2^2 over unit-norm gallery rows. With loss="l1", the loss is |.|_1."""

    def __init__(self, gallery: Array, class_layout: ClassLayout, lam: float, loss: str) -> None:
        xp = get_namespace(gallery)
        n_images, n_pixels = gallery.shape
        self.gallery = gallery
        self.class_layout = class_layout
        self.loss = loss
        self.class_row_ranges = list(pairwise(class_layout.class_offsets.tolist()))
        self.class_offsets = xp.asarray(class_layout.class_offsets)
        self.gram_offsets = xp.asarray(compute_offsets(class_layout.images_per_class**2))
        self.grams = xp.concatenate([(gallery[a:b] @ gallery[a:b].T).ravel() for a, b in self.class_row_ranges])

        self.threshold = 0.3 / n_pixels**0.5  # ADMM's 1 / mu: the typical error of an unoccluded pixel
        ridge = lam if loss == "l2" else 2 * lam * self.threshold
        rows = gallery.astype(np.float64)
        if n_images <= n_pixels:
            projector = xp.linalg.inv(rows @ rows.T + ridge * xp.eye(n_images)) @ rows
        else:
            projector = rows @ xp.linalg.inv(rows.T @ rows + ridge * xp.eye(n_pixels))
        self.projector = projector.astype(np.float32)

    def encode(self, probes: Array) -> Array:
        """Return the (n, P) coefficients of (P, n_pixels) `probes`."""
        xp = get_namespace(probes)
        alpha = self.projector @ probes.T
        dual = xp.zeros_like(probes)
        for _ in range(_ADMM_STEPS if self.loss == "l1" else 0):
            reconstructions = alpha.T @ self.gallery
            previous_dual = dual
            dual = xp.clip(probes - reconstructions + dual, -self.threshold, self.threshold)
            alpha = self.projector @ (reconstructions + 2 * dual - previous_dual).T
        return alpha

    def compute_scores(self, probes: Array, alpha: Array) -> Array:
        """Return (C, P) scores: 1 minus each class's residual norm relative to the probe's norm, squared for l2.

        P must be a multiple of the backend's `LANES`.
        """
        xp = get_namespace(probes)
        backend = get_backend(probes)
        if self.loss == "l1":
            residual_norms = [
                xp.abs(probes - alpha[a:b].T @ self.gallery[a:b]).sum(axis=1) for a, b in self.class_row_ranges
            ]
            return 1 - xp.stack(residual_norms) / (xp.abs(probes).sum(axis=1) + 1e-20)

        energies = backend.compute_class_energies(
            self.grams, self.class_offsets, self.gram_offsets, alpha, xp.ones_like(alpha[:1])
        )
        return 2 * backend.sum_by_class(alpha * (self.gallery @ probes.T), self.class_offsets) - energies
