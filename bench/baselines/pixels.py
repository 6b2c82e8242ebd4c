"""Baselines that code pixels robustly, at half resolution."""

import numpy as np

from bench.baselines.linear import LinearDictionary
from fastrkr.backend.cpu import map_chunks
from fastrkr.backend.reductions import normalize_rows
from fastrkr.coding.penalties import Penalty
from fastrkr.coding.solver import SolverParams, solve
from fastrkr.features.filters import blur

_SOFT_THRESHOLD = 0.01
_CHUNK_SIZE = 128


def solve_sparse_coding(gallery, probes, step_count=100):
    """Return the alpha and e that minimize |alpha|_1 + |e|_1 subject to probes = alpha @ gallery + e, by ADMM."""
    n = len(gallery)
    inverse = np.linalg.inv(gallery.astype(float) @ gallery.T + np.eye(n)).astype(np.float32)
    sparse, dual = np.zeros((2, len(probes), n + gallery.shape[1]), np.float32)
    for _ in range(step_count):
        target = sparse - dual
        alpha = (target[:, :n] + (probes - target[:, n:]) @ gallery.T) @ inverse
        shifted = np.hstack([alpha, probes - alpha @ gallery]) + dual
        dual = shifted.clip(-_SOFT_THRESHOLD, _SOFT_THRESHOLD)
        sparse = shifted - dual
    return sparse[:, :n], sparse[:, n:]


class RobustSRC:
    """Sparse coding over the gallery and the identity matrix (SLF-RKR, equations 3 and 4)."""

    def extract_gallery_rows(self, images):
        return normalize_rows(blur(np.ascontiguousarray(images), 0.7, 2))

    def extract_probe_rows(self, images):
        return self.extract_gallery_rows(images)

    def fit(self, images, labels):
        self.gallery = self.extract_gallery_rows(images)
        self.labels = np.asarray(labels)
        self.classes = np.unique(labels)
        return self

    def find_nearest_classes(self, probes, alpha, weights=1):
        """Return, for each probe, the class whose coefficients leave the smallest weighted residual."""
        reconstructions = (alpha[:, mask] @ self.gallery[mask] for mask in self.labels == self.classes[:, None])
        residuals = [np.sum(weights * (probes - reconstruction) ** 2, axis=1) for reconstruction in reconstructions]
        return self.classes[np.argmin(residuals, axis=0)]

    def classify_rows(self, probes):
        alpha, errors = solve_sparse_coding(self.gallery, probes)
        return self.find_nearest_classes(probes - errors, alpha)

    def predict(self, images):
        chunks = np.array_split(np.asarray(images), -(-len(images) // _CHUNK_SIZE))
        labels = map_chunks(lambda chunk: self.classify_rows(self.extract_probe_rows(chunk)), chunks)
        return np.concatenate(list(labels))


class RSC(RobustSRC):
    """Robust sparse coding (equation 7), by fastrkr's solver with the linear kernel and one block per pixel."""

    params = SolverParams(0.6, 10, 1e-4, Penalty("l1", 2))

    def fit(self, images, labels):
        super().fit(images, labels)
        self.gain = self.gallery.shape[1] ** 0.5  # the solver expects blocks of unit scale
        self.dictionary = LinearDictionary(self.gain * self.gallery[:, :, None], self.params.penalty.ridge)
        return self

    def classify_rows(self, probes):
        solution = solve(self.dictionary.create_problem(self.gain * probes[:, :, None]), self.params)
        return self.find_nearest_classes(probes, solution.alpha.T[: len(probes)], solution.weights.T[: len(probes)])
