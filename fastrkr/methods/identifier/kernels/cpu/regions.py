"""Per-region sums for the comparison of a probe with one class."""

import numpy as np

from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.jit import jit_kernel
from fastrkr.backend.cpu.memory import as_readonly
from fastrkr.backend.cpu.reductions import dot_slices
from fastrkr.backend.cpu.simd import LANES
from fastrkr.methods.identifier.kernels.layout import FusionState, RegionTables
from fastrkr.typing import HostArray

_TILE = 2 * LANES  # elements per accumulator


@jit_kernel
def _compare_regions(
    state: FusionState,
    rows: HostArray,
    class_indices: HostArray,
    block_correlations: HostArray,
    tables: RegionTables,
    out: HostArray,
) -> None:
    faces = state.features
    _, n_blocks, length = faces.shape
    n_regions, rank, _ = tables.inverses.shape
    block_sums = np.empty((n_blocks, 3), np.float32)
    correlations = simd.allocate_scratch(rank + _TILE, np.float32)
    zero = simd.full(correlations, 0, _TILE)
    for row, probe in enumerate(rows):
        class_index = class_indices[probe]
        for block in range(n_blocks):
            offset = (probe * n_blocks + block) * length
            block_sums[block, 0] = dot_slices(faces, offset, faces, offset, length, zero)
            block_sums[block, 1] = dot_slices(faces, offset, tables.centered_mean_face, block * length, length, zero)
            block_sums[block, 2] = dot_slices(
                faces, offset, tables.residuals, (class_index * n_blocks + block) * length, length, zero
            )

        for region in range(n_regions):
            energy = mean_face_dot = class_dot = weight_sum = member_count = 0.0
            correlations[:] = 0
            for block in range(n_blocks):
                if tables.membership[block, region]:
                    member_count += 1
                    weight_sum += state.block_weights[probe, block]
                    energy += block_sums[block, 0]
                    mean_face_dot += block_sums[block, 1]
                    class_dot += block_sums[block, 2] * tables.residual_quantization_scales[class_index]
                    for k in range(0, rank, _TILE):
                        offset = (block * len(rows) + row) * rank + k
                        simd.add_to(correlations, k, simd.load_partial(block_correlations, offset, _TILE, rank - k))

            explained_dot = 0.0
            for k in range(rank):
                coefficient = dot_slices(correlations, 0, tables.inverses, (region * rank + k) * rank, rank, zero)
                class_coefficient = tables.region_coefficients[class_index, region, k]
                class_dot -= correlations[k] * class_coefficient
                explained_dot += coefficient * (class_coefficient + tables.coefficients[class_index, k])
                energy -= (correlations[k] + coefficient) * coefficient

            residual_dot = (class_dot - explained_dot) / tables.region_residual_norms[class_index, region]
            class_dot /= tables.region_residual_norms[class_index, region]
            out[0, probe, region] = class_dot / np.sqrt(max(energy - residual_dot**2, 1e-12) + class_dot**2)
            out[1, probe, region] = 1 + mean_face_dot / tables.mean_face_energies[region]
            out[2, probe, region] = weight_sum / member_count


def compare_regions(
    state: FusionState,
    rows: HostArray,
    class_indices: HostArray,
    block_correlations: HostArray,
    tables: RegionTables,
    out: HostArray,
) -> None:
    _compare_regions(state, rows, class_indices, block_correlations, RegionTables(*map(as_readonly, tables)), out)
