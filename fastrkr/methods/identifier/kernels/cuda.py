"""Launchers for `Identifier`'s CUDA kernels."""

import cupy
import numpy as np

from fastrkr.alignment.geometry import FRAME_SHAPE
from fastrkr.backend.cuda.alignment import get_bounds_arguments
from fastrkr.backend.cuda.launch import BLOCK_THREADS, load_kernels
from fastrkr.backend.cuda.runtime import get_constant
from fastrkr.backend.layout import AlignmentState
from fastrkr.methods.identifier.kernels.layout import (
    BLOCK_GRID,
    FEATURES_PER_BLOCK,
    FIELD_STEP,
    FeatureParams,
    FieldParams,
    FieldWeightParams,
    FusionState,
    Reconstruction,
    ReconstructionParams,
    RegionTables,
    WeightedCrops,
)
from fastrkr.typing import Array

_KERNELS = load_kernels(
    "identifier_rescoring.cu",
    "identifier_features.cu",
    "identifier_orientation_fields.cu",
    "identifier_field_alignment.cu",
    "identifier_reconstruction.cu",
    "identifier_fusion.cu",
    "identifier_regions.cu",
)
_SMALL_BLOCK_THREADS = 128
_WARP_SIZE = 32


def extract_block_features(crops: Array, params: FeatureParams) -> Array:
    grid_rows, grid_columns = BLOCK_GRID
    out = cupy.empty((len(crops), grid_rows * grid_columns, FEATURES_PER_BLOCK), np.float32)
    taps = params.smoothing_taps, params.narrow_taps, params.wide_taps
    arrays = crops, *map(get_constant, taps), get_constant(params.pattern_bins), out
    _KERNELS.extract_block_features(
        (len(crops) * grid_rows,),
        (BLOCK_THREADS,),
        *arrays,
        *map(len, taps),
        params.edge_saturation,
        params.curvature_saturation,
    )
    return out


def compute_orientation_fields(frames: Array, params: FieldParams) -> Array:
    height, width = FRAME_SHAPE
    out = cupy.empty((len(frames), 4, height // FIELD_STEP, width // FIELD_STEP), np.float32)
    arrays = frames, get_constant(params.smoothing_taps), get_constant(params.pooling_taps), out
    _KERNELS.compute_orientation_fields(
        (len(frames),), (BLOCK_THREADS,), *arrays, params.magnitude_floor, params.signed_weight
    )
    return out


def align_fields(
    fields: Array,
    bounds: Array | None,
    state: AlignmentState,
    targets: Array,
    row_weights: Array,
    params: FieldWeightParams,
    step_count: int,
) -> Array:
    out = cupy.empty(targets.shape, np.float32)
    _KERNELS.align_fields(
        (len(fields),),
        (_SMALL_BLOCK_THREADS,),
        fields,
        *fields.shape[2:],
        **get_bounds_arguments(fields, bounds),
        **state._asdict(),
        targets=targets,
        row_weights=row_weights,
        row_weight_stride=row_weights.shape[1] * (len(row_weights) > 1),
        taps=get_constant(params.taps),
        reference_rank=params.reference_rank,
        min_reference=params.min_reference,
        step_count=step_count,
        out=out,
    )
    return out


def rescore_candidates(dot_products: Array, candidates: Array, templates: Array, scales: Array, vectors: Array) -> None:
    sizes = len(templates), candidates.shape[1], templates.shape[1]
    arrays = dot_products, candidates, templates, scales, vectors
    _KERNELS.rescore_candidates(
        (len(dot_products),), (_SMALL_BLOCK_THREADS,), *arrays, *sizes, shared_bytes=4 * candidates.shape[1]
    )


def attenuate_blocks(faces: Array, centered_mean_face: Array, params: ReconstructionParams) -> tuple[Array, Array]:
    attenuated = cupy.empty(faces.shape, np.float32)
    similarities = cupy.empty(faces.shape[:2], np.float32)
    _KERNELS.attenuate_blocks(
        (len(faces),),
        (_SMALL_BLOCK_THREADS,),
        faces=faces,
        centered_mean_face=centered_mean_face,
        out=attenuated,
        similarities=similarities,
        block_length=faces.shape[2],
        neighbor_weight=params.neighbor_weight,
        reference_rank=params.reference_rank,
        min_reference=params.min_reference,
        min_gain=params.min_gain,
    )
    return attenuated, similarities


def reconstruct_blocks(
    faces: Array, projections: Array, similarities: Array, params: ReconstructionParams
) -> Reconstruction:
    face_count = len(faces)
    out = Reconstruction(
        features=projections,
        residual_energies=cupy.empty(face_count, np.float32),
        block_weights=cupy.empty_like(similarities),
        residual_scales=cupy.empty(face_count, np.float32),
    )
    _KERNELS.reconstruct_blocks(
        (face_count,),
        (_SMALL_BLOCK_THREADS,),
        faces=faces,
        similarities=similarities,
        **out._asdict(),
        block_length=faces.shape[2],
        neighbor_weight=params.neighbor_weight,
        max_similarity=params.max_similarity,
        scale_rank=params.scale_rank,
        midpoint=params.midpoint,
        steepness=params.steepness,
        reconstruction_gain=params.reconstruction_gain,
        residual_gain=params.residual_gain,
    )
    return out


def normalize_dot_products(dot_products: Array, residual_energies: Array) -> tuple[Array, Array]:
    crop_count, class_count = dot_products.shape
    best_classes, best_cosines = cupy.empty(crop_count, np.int64), cupy.empty(crop_count, np.float32)
    _KERNELS.normalize_dot_products(
        (crop_count,), (_WARP_SIZE,), dot_products, residual_energies, best_classes, best_cosines, class_count
    )
    return best_classes, best_cosines


def accumulate_crops(state: FusionState, rows: Array, crops: WeightedCrops) -> None:
    _KERNELS.accumulate_crops(
        (len(rows),),
        (_WARP_SIZE,),
        **state._replace(is_unaligned=state.is_unaligned.view(np.uint8))._asdict(),
        **{f"new_{name}": array for name, array in crops._asdict().items()},
        rows=rows,
        is_aligned=len(crops.alignment_factors) > 0,
        crop_count=len(crops.cosines),
        class_count=crops.cosines.shape[1],
        block_count=crops.block_weights.shape[1],
        feature_count=crops.features.shape[1] * crops.features.shape[2],
    )


def compare_regions(
    state: FusionState, rows: Array, class_indices: Array, block_correlations: Array, tables: RegionTables, out: Array
) -> None:
    n_regions, rank, _ = tables.inverses.shape
    _KERNELS.compare_regions(
        (len(rows),),
        (n_regions * _WARP_SIZE,),
        faces=state.features,
        block_weights=state.block_weights,
        rows=rows,
        class_indices=class_indices,
        block_correlations=block_correlations,
        **tables._asdict(),
        cosines=out[0],
        similarities=out[1],
        mean_weights=out[2],
        n_blocks=state.features.shape[1],
        block_length=state.features.shape[2],
        rank=rank,
        shared_bytes=4 * n_regions * rank,
    )
