"""The cache-resident passes before and after a face is projected onto a gallery's components."""

import numpy as np

from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.jit import jit_helper, jit_kernel
from fastrkr.backend.cpu.memory import empty
from fastrkr.backend.cpu.order_statistics import select_by_rank
from fastrkr.backend.cpu.simd import LANES
from fastrkr.methods.identifier.kernels.layout import BLOCK_COUNT, BLOCK_GRID, Reconstruction, ReconstructionParams
from fastrkr.typing import HostArray

_BLOCK_ROWS, _BLOCK_COLUMNS = BLOCK_GRID


@jit_helper
def _compute_local_means(values: HostArray, side_weight: float, out: HostArray) -> None:
    for block in range(BLOCK_COUNT):
        total = 0.0
        for dy in range(-1, 2):
            row = min(max(block // _BLOCK_COLUMNS + dy, 0), _BLOCK_ROWS - 1)
            for dx in range(-1, 2):
                column = min(max(block % _BLOCK_COLUMNS + dx, 0), _BLOCK_COLUMNS - 1)
                weight = (side_weight if dy else 1 - 2 * side_weight) * (side_weight if dx else 1 - 2 * side_weight)
                total += weight * values[row * _BLOCK_COLUMNS + column]
        out[block] = total


@jit_helper
def _compute_local_dots(
    face: HostArray, mean_face: HostArray, neighbor_weight: float, scratch: HostArray, out: HostArray
) -> None:
    length = face.shape[1]
    for block in range(BLOCK_COUNT):
        total = simd.full(scratch, 0, LANES)
        for offset in range(block * length, (block + 1) * length, LANES):
            total = total + simd.load(face, offset, LANES) * simd.load(mean_face, offset, LANES)
        scratch[block] = simd.reduce_sum(total)
    _compute_local_means(scratch, neighbor_weight, out)


@jit_kernel
def _attenuate_blocks(
    faces: HostArray, mean_face: HostArray, params: ReconstructionParams, attenuated: HostArray, similarities: HostArray
) -> None:
    length = faces.shape[2]
    scratch = np.empty(BLOCK_COUNT, np.float32)
    mean_energies = np.empty(BLOCK_COUNT, np.float32)
    _compute_local_dots(mean_face, mean_face, params.neighbor_weight, scratch, mean_energies)
    for i in range(len(faces)):
        face_similarities = similarities[i]
        _compute_local_dots(faces[i], mean_face, params.neighbor_weight, scratch, face_similarities)
        for block in range(BLOCK_COUNT):
            face_similarities[block] = 1 + face_similarities[block] / (mean_energies[block] + 1e-9)

        reference = max(select_by_rank(face_similarities, params.reference_rank), params.min_reference)
        for block in range(BLOCK_COUNT):
            gain = min(max(face_similarities[block] / reference, params.min_gain), 1)
            first = (i * BLOCK_COUNT + block) * length
            for offset in range(first, first + length, LANES):
                simd.store(attenuated, offset, simd.load(faces, offset, LANES) * gain)


def attenuate_blocks(
    faces: HostArray, centered_mean_face: HostArray, params: ReconstructionParams
) -> tuple[HostArray, HostArray]:
    attenuated = empty(faces.shape, np.float32)
    similarities = np.empty(faces.shape[:2], np.float32)
    _attenuate_blocks(faces, centered_mean_face, params, attenuated, similarities)
    return attenuated, similarities


@jit_kernel
def _reconstruct_blocks(
    faces: HostArray, similarities: HostArray, params: ReconstructionParams, out: Reconstruction
) -> None:
    length = faces.shape[2]
    squared_residuals = np.empty(BLOCK_COUNT, np.float32)
    scaled = np.empty(BLOCK_COUNT, np.float32)
    for i in range(len(faces)):
        for block in range(BLOCK_COUNT):
            total = simd.full(squared_residuals, 0, LANES)
            first = (i * BLOCK_COUNT + block) * length
            for offset in range(first, first + length, LANES):
                residual = simd.load(faces, offset, LANES) - simd.load(out.features, offset, LANES)
                total = total + residual * residual
            squared_residuals[block] = simd.reduce_sum(total)

        _compute_local_means(squared_residuals, params.neighbor_weight, scaled)
        for block in range(BLOCK_COUNT):
            scaled[block] = scaled[block] * np.exp(-min(max(similarities[i, block], -1), params.max_similarity))
        out.residual_scales[i] = select_by_rank(scaled, params.scale_rank) + 1e-4

        residual_energy = 1e-2
        for block in range(BLOCK_COUNT):
            excess = scaled[block] / (params.midpoint * out.residual_scales[i]) - 1
            weight = out.block_weights[i, block] = 1 / (1 + np.exp(min(params.steepness * excess, 60)))
            residual_energy += weight * weight * squared_residuals[block]
            first = (i * BLOCK_COUNT + block) * length
            for offset in range(first, first + length, LANES):
                projection = simd.load(out.features, offset, LANES)
                residual = simd.load(faces, offset, LANES) - projection
                simd.store(
                    out.features,
                    offset,
                    projection * params.reconstruction_gain + residual * (params.residual_gain * weight),
                )
        out.residual_energies[i] = residual_energy


def reconstruct_blocks(
    faces: HostArray, projections: HostArray, similarities: HostArray, params: ReconstructionParams
) -> Reconstruction:
    count = len(faces)
    out = Reconstruction(
        projections, np.empty(count, np.float32), np.empty_like(similarities), np.empty(count, np.float32)
    )
    _reconstruct_blocks(faces, similarities, params, out)
    return out
