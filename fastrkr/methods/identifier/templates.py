"""The arrays that are stored per class. Their size is independent of the class's image count."""

from typing import NamedTuple

import numpy as np

from fastrkr.backend import get_namespace
from fastrkr.backend.reductions import dot_blocks, dot_items
from fastrkr.methods.identifier.kernels.layout import BLOCK_GRID
from fastrkr.methods.identifier.regions import RegionCoder
from fastrkr.methods.identifier.subspace import FaceSubspace, VariationCoder
from fastrkr.typing import Array


class ClassTemplates(NamedTuple):
    """One row per class. int8 takes a quarter of the memory of float32, with no measurable loss of accuracy."""

    templates: Array
    """(C, 56, d) int8: the residual of the class's mean face, coded over the gallery's variation."""
    quantization_scales: Array
    """(C,): the factors that give the templates unit norm."""
    projected_templates: Array
    """(C, rank): the unit templates in the coordinates of the leading components."""
    residuals: Array
    """(C, 56, d) int8: the residuals of `RegionCoder.encode_faces`."""
    residual_quantization_scales: Array
    coefficients: Array
    """(C, rank): the whole-face coefficients."""
    region_coefficients: Array
    """(C, regions, rank): each region's coefficients, minus `coefficients`."""
    region_residual_norms: Array
    """(C, regions). They are stored because a residual can be 1/1000 of its face, below int8 resolution."""
    region_similarities: Array
    """(C, regions): the similarity to the mean face."""
    outlier_scores: Array
    """(C,): 0 unless every region differs from the mean face, and higher if every region has a repeating texture."""


def _quantize_int8(faces: Array) -> tuple[Array, Array]:
    """Return int8 faces and the scale of each."""
    xp = get_namespace(faces)
    scales = xp.abs(faces).max(axis=(1, 2)) / 127 + np.float32(1e-20)
    return xp.rint(faces / scales[:, None, None]).astype(np.int8), scales


def _extract_texture(faces: Array) -> Array:
    """Return the part of each block that its neighbors predict, which is a texture such as grain or stripes."""
    xp = get_namespace(faces)
    residuals = faces.reshape(len(faces), *BLOCK_GRID, -1).copy()
    for axes in ((0, 1, 2, 3), (0, 2, 1, 3)):
        neighbors = xp.zeros_like(residuals)
        neighbors.transpose(axes)[:, 1:] += residuals.transpose(axes)[:, :-1]
        neighbors.transpose(axes)[:, :-1] += residuals.transpose(axes)[:, 1:]
        slopes = xp.maximum(dot_items(residuals, neighbors), 0) / (dot_items(neighbors, neighbors) + np.float32(1e-20))
        residuals -= slopes[:, None, None, None] * neighbors
    return faces - residuals.reshape(faces.shape)


def create_templates(
    faces: Array, variation_coder: VariationCoder, subspace: FaceSubspace, region_coder: RegionCoder
) -> ClassTemplates:
    xp, config = get_namespace(faces), variation_coder.config.templates
    residuals = variation_coder.compute_residuals(faces)
    texture = _extract_texture(residuals)
    templates, _ = _quantize_int8(residuals - region_coder.encode_faces(texture)[1])
    rows = templates.reshape(len(faces), -1).astype(np.float32)
    quantization_scales = 1 / xp.sqrt(dot_items(rows, rows) + np.float32(1e-12))

    similarities = region_coder.compute_similarities(faces)
    energies = region_coder.average_regions(dot_blocks(residuals, residuals))
    texture_fractions = region_coder.average_regions(dot_blocks(residuals, texture)) / (energies + np.float32(1e-20))
    excess_texture = xp.maximum(texture_fractions.min(axis=1) - config.typical_texture_fraction, 0)
    outlier_weights = xp.clip((1 - similarities.max(axis=1)) / config.outlier_dissimilarity, 0, 1)

    coefficients, face_residuals = region_coder.encode_faces(faces)
    region_coefficients, region_residual_norms = region_coder.encode_regions(faces, coefficients, face_residuals)
    quantized_residuals, residual_quantization_scales = _quantize_int8(face_residuals)
    return ClassTemplates(
        templates=templates,
        quantization_scales=quantization_scales,
        projected_templates=rows @ subspace.components.T * quantization_scales[:, None],
        residuals=quantized_residuals,
        residual_quantization_scales=residual_quantization_scales,
        coefficients=coefficients,
        region_coefficients=region_coefficients,
        region_residual_norms=region_residual_norms,
        region_similarities=similarities,
        outlier_scores=(config.base_outlier_score + config.texture_outlier_weight * excess_texture) * outlier_weights,
    )
