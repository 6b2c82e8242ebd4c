"""A `CodingProblem` for the linear kernel, which keeps its residuals in feature space."""

import numpy as np

from fastrkr.backend import get_backend, get_namespace
from fastrkr.backend.offsets import pad_last_axis, round_up_to_lanes
from fastrkr.backend.reductions import dot_columns
from fastrkr.coding.preconditioners import ExactPreconditioner


class LinearDictionary:
    """A dictionary of (n, B, d) float32 features, whose blocks must already have unit scale."""

    def __init__(self, features, lam):
        self.features = features.reshape(len(features), -1)
        self.lam = lam
        self.preconditioner = ExactPreconditioner(self.features @ self.features.T, lam)

    def create_problem(self, probes):
        return LinearProblem(self, probes)


class LinearProblem:
    """A `CodingProblem` that holds y_b - A_b alpha in the (B, d, P) array `residuals`.

    A step costs two matrix products, which exclude the padding columns.
    """

    def __init__(self, dictionary, probes):
        self.xp = get_namespace(probes)
        self.backend = get_backend(probes)
        self.features = dictionary.features
        self.ridge = float(dictionary.lam)
        self.preconditioner = dictionary.preconditioner
        self.probe_count = len(probes)
        self.width = round_up_to_lanes(self.probe_count, self.backend.LANES)
        self.residuals = probes.transpose(1, 2, 0).copy()
        self.self_similarity = pad_last_axis(dot_columns(self.residuals, self.residuals), self.width)
        self.scales = self.xp.ones((len(self.residuals), 1), np.float32)

    def _correlate_blocks(self, blocks):
        correlation = self.backend.multiply_matrices(self.features, blocks.reshape(-1, self.probe_count))
        return pad_last_axis(correlation, self.width)

    def compute_initial_correlation(self):
        return self._correlate_blocks(self.residuals)

    def measure_direction(self, direction):
        products = self.backend.multiply_matrices(self.features.T, direction[:, : self.probe_count])
        self.products = products.reshape(self.residuals.shape)
        coefficients = [dot_columns(self.products, self.residuals), dot_columns(self.products, self.products)]
        return pad_last_axis(self.xp.stack(coefficients), self.width)

    def take_step(self, step, weights):
        self.products *= step[: self.probe_count]
        self.residuals -= self.products
        weighted_residuals = self.xp.multiply(self.residuals, weights[:, None, : self.probe_count], out=self.products)
        return self._correlate_blocks(weighted_residuals)

    def keep_columns(self, columns):
        compacted = self.backend.empty((*self.residuals.shape[:2], len(columns)), np.float32)
        self.backend.take_columns(self.residuals, columns, compacted)
        self.residuals = compacted
        self.probe_count = self.width = len(columns)
