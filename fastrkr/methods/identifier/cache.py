"""Exporting a fitted matcher's arrays and restoring it from them. The keys are member names in the gallery file."""

import numpy as np
from numpy.typing import DTypeLike

from fastrkr.backend import to_numpy
from fastrkr.methods.base import CachedState
from fastrkr.methods.identifier.alignment import FieldModel
from fastrkr.methods.identifier.config import IdentifierConfig
from fastrkr.methods.identifier.kernels.layout import BLOCK_COUNT, FEATURES_PER_BLOCK, FIELD_SHAPE
from fastrkr.methods.identifier.regions import REGION_COUNT, RegionCoder
from fastrkr.methods.identifier.scorer import AlignedScorer, TemplateScorer
from fastrkr.methods.identifier.subspace import FaceSubspace, Variation
from fastrkr.methods.identifier.templates import ClassTemplates
from fastrkr.typing import Array, HostArray

_VARIATION_KEYS = {"means": "mean_owners", "symmetric": "symmetric_owners", "asymmetric": "asymmetric_owners"}
"""The keys of a `Variation`'s rows and class indices. Scoring does not read the rows, so float16 suffices."""
_SUBSPACE_KEYS = "reduction", "centre", "axes", "strengths"
_TEMPLATE_KEYS = (
    *("templates", "template_units", "short", "rests", "rest_units"),
    *("codes", "part_codes", "part_lengths", "part_likeness", "oddness"),
)


def _export_scorer(scorer: TemplateScorer, prefix: str) -> dict[str, Array]:
    arrays = dict(zip(_SUBSPACE_KEYS + _TEMPLATE_KEYS, scorer.subspace + scorer.classes, strict=True))
    for keys, rows, classes in zip(
        _VARIATION_KEYS.items(), scorer.variation[1::2], scorer.variation[2::2], strict=True
    ):
        arrays.update(zip(keys, (rows.astype(np.float16), classes), strict=True))
    return {f"{prefix}_{key}": array for key, array in arrays.items()}


def export_scorers(unaligned: TemplateScorer, aligned: AlignedScorer | None) -> dict[str, HostArray]:
    arrays = _export_scorer(unaligned, "given")
    if aligned:
        model = aligned.field_model
        arrays |= {
            "field_axes": model.components,
            "field_templates": model.search_templates,
            "fields": aligned.class_fields,
        }
        arrays |= _export_scorer(aligned.scorer, "aligned")
    return {key: to_numpy(array) for key, array in arrays.items()}


def restore_scorer(
    cache: CachedState, class_count: int, device: str, config: IdentifierConfig, prefix: str = "given"
) -> TemplateScorer:
    def load_array(key: str, *shape: int | None, dtype: DTypeLike = np.float32) -> Array:
        return cache.load_array(f"{prefix}_{key}", dtype, shape, device)

    dimensions = config.variation.block_dimensions
    components = load_array("axes", None, BLOCK_COUNT * dimensions)
    subspace = FaceSubspace(
        block_projection=load_array("reduction", FEATURES_PER_BLOCK, dimensions),
        mean_face=load_array("centre", BLOCK_COUNT, dimensions),
        components=components,
        eigenvalues=load_array("strengths", len(components)),
    )
    variation = [subspace.block_projection]
    for rows_key, classes_key in _VARIATION_KEYS.items():
        rows = load_array(rows_key, None, BLOCK_COUNT * dimensions, dtype=np.float16)
        variation += rows, load_array(classes_key, len(rows), dtype=np.int64)

    rank = min(len(components), config.subspace.reconstruction_rank)
    classes = ClassTemplates(
        templates=load_array("templates", class_count, BLOCK_COUNT, dimensions, dtype=np.int8),
        quantization_scales=load_array("template_units", class_count),
        projected_templates=load_array("short", class_count, len(components)),
        residuals=load_array("rests", class_count, BLOCK_COUNT, dimensions, dtype=np.int8),
        residual_quantization_scales=load_array("rest_units", class_count),
        coefficients=load_array("codes", class_count, rank),
        region_coefficients=load_array("part_codes", class_count, REGION_COUNT, rank),
        region_residual_norms=load_array("part_lengths", class_count, REGION_COUNT),
        region_similarities=load_array("part_likeness", class_count, REGION_COUNT),
        outlier_scores=load_array("oddness", class_count),
    )
    return TemplateScorer(config, Variation(*variation), subspace, RegionCoder(subspace, config), classes)


def restore_aligned_scorer(
    cache: CachedState, class_count: int, device: str, config: IdentifierConfig
) -> AlignedScorer:
    components = cache.load_array("field_axes", np.float32, (None, 4, *FIELD_SHAPE), device)
    templates = cache.load_array("field_templates", np.float32, (None, 4, *FIELD_SHAPE), device)
    return AlignedScorer(
        field_model=FieldModel(components, templates[: config.alignment.max_clusters], config),
        class_fields=cache.load_array("fields", np.int8, (class_count, 4, *FIELD_SHAPE), device),
        scorer=restore_scorer(cache, class_count, device, config, "aligned"),
    )
