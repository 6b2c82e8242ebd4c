"""Comparing face regions separately, and penalizing a match that rests on an occluder shared with the class.

Every common mask, hat, pair of glasses or background leaves at least one region visible. Each region is coded by
itself: in the whole face's residual, the atoms that approximate a mask leave the same pattern on every wearer's eyes.
"""

from typing import NamedTuple

import numpy as np

from fastrkr.backend import get_backend, get_namespace
from fastrkr.backend.packed_matrix import PackedMatrix
from fastrkr.backend.reductions import dot_blocks, dot_items
from fastrkr.coding.preconditioners import invert_spd
from fastrkr.methods.identifier.config import IdentifierConfig, RegionConfig
from fastrkr.methods.identifier.kernels.layout import BLOCK_COUNT, BLOCK_GRID
from fastrkr.methods.identifier.subspace import FaceSubspace
from fastrkr.typing import Array, HostArray

REGION_COUNT = 7


def _create_membership(config: RegionConfig) -> HostArray:
    """Return (56, regions) float32, with 1 where a block belongs to a region."""
    row, column = np.indices(BLOCK_GRID).reshape(2, -1)
    radius = np.hypot((row - 3.5) / 4, (column - 3) / 3.5)
    halves = row < 4, row >= 4, column < 3, column > 3
    brow_and_mouth = (row < 2) | (row > 4)  # it excludes glasses, which lie lower in a looser crop
    masks = *halves, brow_and_mouth, radius < config.inner_radius, radius < config.core_radius
    return np.stack(masks, axis=1).astype(np.float32)


def _view_by_block(faces: Array) -> Array:
    """Return a (56, N, d) view."""
    return faces.reshape(len(faces), BLOCK_COUNT, -1).transpose(1, 0, 2)


class RegionCoder:
    """Ridge coding of whole faces and of each region, over the leading components."""

    def __init__(self, subspace: FaceSubspace, config: IdentifierConfig) -> None:
        xp = get_namespace(subspace.mean_face)
        self._eigenvalues = subspace.eigenvalues[: config.subspace.reconstruction_rank]
        self.atoms = subspace.components[: len(self._eigenvalues)] * xp.sqrt(self._eigenvalues[:, None])
        self._block_atoms = xp.ascontiguousarray(_view_by_block(self.atoms))
        self.packed_block_atoms = PackedMatrix(self._block_atoms)

        self._host_membership = _create_membership(config.regions)
        self.membership = xp.asarray(self._host_membership)
        grams = self._sum_regions(self._block_atoms @ self._block_atoms.transpose(0, 2, 1))
        self.inverses = xp.stack([invert_spd(gram + xp.eye(len(gram))) for gram in grams])
        self.centered_mean_face = mean_face = subspace.centered_mean_face
        self.mean_face_energies = dot_items(mean_face, mean_face) @ self.membership + np.float32(1e-9)

    def _sum_regions(self, blocks: Array) -> Array:
        """Return (regions, ...) sums of (56, ...) values."""
        return (self.membership.T @ blocks.reshape(BLOCK_COUNT, -1)).reshape(REGION_COUNT, *blocks.shape[1:])

    def average_regions(self, block_values: Array) -> Array:
        """Return (N, regions) means of (N, 56) values."""
        return block_values @ get_backend(block_values).get_constant(
            self._host_membership / self._host_membership.sum(axis=0)
        )

    def encode_faces(self, faces: Array) -> tuple[Array, Array]:
        """Return the whole-face ridge coefficients and residuals."""
        rows = faces.reshape(len(faces), -1)
        coefficients = rows @ self.atoms.T / (1 + self._eigenvalues)
        return coefficients, (rows - coefficients @ self.atoms).reshape(faces.shape)

    def encode_regions(self, faces: Array, coefficients: Array, residuals: Array) -> tuple[Array, Array]:
        """Return the `region_coefficients` and `region_residual_norms` of `ClassTemplates`, given `encode_faces`."""
        xp = get_namespace(faces)
        correlations = self._sum_regions(_view_by_block(faces) @ self._block_atoms.transpose(0, 2, 1))
        region_coefficients = correlations @ self.inverses - coefficients
        norms = []
        for region, is_member in enumerate(self._host_membership.T):
            blocks = xp.asarray(np.flatnonzero(is_member))
            region_residuals = (
                _view_by_block(residuals)[blocks] - region_coefficients[region] @ self._block_atoms[blocks]
            )
            norms.append(xp.sqrt(dot_blocks(region_residuals, region_residuals).sum(axis=0)) + np.float32(1e-12))

        return xp.ascontiguousarray(region_coefficients.transpose(1, 0, 2)), xp.stack(norms, axis=1)

    def compute_similarities(self, faces: Array) -> Array:
        """Return (N, regions): about 1 where a region resembles the mean face, and 0 where it is uncorrelated."""
        return 1 + dot_blocks(faces, self.centered_mean_face[None]) @ self.membership / self.mean_face_energies


class RegionComparison(NamedTuple):
    """The comparison of P probes with one class each."""

    cosines: Array
    """(P, regions)."""
    similarities: Array
    """(P, regions): the probe's similarity to the mean face."""
    weights: Array
    """(P, regions): the mean weight of the probe's blocks."""
    class_similarities: Array
    """(P, regions): the class's similarity to the mean face, at most 1."""
    class_outlier_scores: Array
    """(P,)."""


class PenalizedMargins(NamedTuple):
    margins: Array
    shared_occlusion_weights: Array
    """(P,): from 0 to 1, the evidence that probe and class share an occluder."""
    shared_outlier_scores: Array
    """(P,): the product of the outlier scores of probe and class."""


def apply_region_penalty(margins: Array, regions: RegionComparison, config: RegionConfig) -> PenalizedMargins:
    """Lower each margin toward the worst visible region's cosine, as far as that is below the best region's."""
    xp = get_namespace(margins)
    biases = np.array([0] * (REGION_COUNT - 2) + [config.inner_bias, config.core_bias], np.float32)
    unbiased_cosines = regions.cosines - get_backend(margins).get_constant(biases)
    best_region = xp.arange(len(margins)), unbiased_cosines.argmax(axis=1)

    # A region that is occluded or in shadow only in the probe is no evidence against the match.
    similarity_deficits = regions.class_similarities - regions.similarities
    weight_deficits = regions.weights[best_region][:, None] - regions.weights
    compensation = config.similarity_compensation * xp.maximum(similarity_deficits - config.similarity_tolerance, 0)
    compensation += config.weight_compensation * xp.maximum(weight_deficits - config.weight_tolerance, 0)
    worst_cosines = (regions.cosines + compensation).min(axis=1)

    excess_gaps = unbiased_cosines[best_region] - worst_cosines - config.typical_gap
    occlusion_weights = xp.clip(excess_gaps / (config.shared_occlusion_gap - config.typical_gap), 0, 1)
    margins = margins - occlusion_weights * xp.maximum(margins - worst_cosines - config.worst_region_allowance, 0)

    # A condition that affects the whole of both faces, such as hard lighting, leaves no region to compare.
    outlier_scores = xp.maximum(1 - regions.similarities.max(axis=1), 0) * regions.class_outlier_scores
    return PenalizedMargins(margins - outlier_scores, occlusion_weights, outlier_scores)
