"""The inner loops that only `Identifier` uses. The modules `cpu` and `cuda` both implement `Kernels`."""

from functools import cache
from typing import Protocol

from fastrkr.backend import is_cupy_array
from fastrkr.backend.layout import AlignmentState
from fastrkr.methods.identifier.kernels.layout import (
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


class Kernels(Protocol):
    """Arguments are C-contiguous and are not validated. `faces` are (P, 56, d) float32, with d a multiple of 16."""

    def compute_orientation_fields(self, frames: Array, params: FieldParams, /) -> Array:
        """Return the (N, 4, 48, 44) float32 fields, as `identifier.alignment` defines them, of uint8 frames."""

    def align_fields(
        self,
        fields: Array,
        bounds: Array | None,
        state: AlignmentState,
        targets: Array,
        row_weights: Array,
        params: FieldWeightParams,
        step_count: int,
        /,
    ) -> Array:
        """Take Gauss-Newton steps of at most one pixel, each field toward its (4, *FIELD_SHAPE) target.

        Before each step, a pixel's weight is set to the square of the local cosine between the warped field and the
        target, divided by the reference cosine and clipped to [0, 1], times the (M or 1, 32) `row_weights`.
        Returns the warped fields, interpolated toward the targets where weight or coverage is below 1.
        """

    def extract_block_features(self, crops: Array, params: FeatureParams, /) -> Array:
        """Return the (N, 56, 155) features of (N, 96, 84) float32 crops. `identifier.features` defines them."""

    def attenuate_blocks(
        self, faces: Array, centered_mean_face: Array, params: ReconstructionParams, /
    ) -> tuple[Array, Array]:
        """Return the attenuated faces and their (P, 56) similarities, 1 + local(block . mean) / local(mean . mean).

        Each block is multiplied by its similarity divided by the reference similarity, clipped to [`min_gain`, 1].
        """

    def reconstruct_blocks(
        self, faces: Array, projections: Array, similarities: Array, params: ReconstructionParams, /
    ) -> Reconstruction:
        """Overwrite the projections p with reconstruction_gain * p + residual_gain * weight * (faces - p).

        A block's scaled residual is its local squared residual times exp(-clip(similarity, -1, `max_similarity`)). Its
        weight is a logistic function of that, and equals 0.5 at `midpoint` times the residual scale.
        """

    def rescore_candidates(
        self, dot_products: Array, candidates: Array, templates: Array, scales: Array, vectors: Array, /
    ) -> None:
        """Replace the approximate (P, C) `dot_products` by exact ones in the (P, k) `candidates` columns.

        `templates` is (C, d) int8 with (C,) `scales`, and d is a multiple of 64. The other columns are lowered by as
        much as the smallest exact value is below the last candidate's approximate value. The (P, d) `vectors` may be
        rounded as in `multiply_packed`.
        """

    def normalize_dot_products(self, dot_products: Array, residual_energies: Array, /) -> tuple[Array, Array]:
        """Overwrite each of the (M, C) dot products x with the cosine x / sqrt(x^2 + residual energy).

        Returns each row's int64 argmax, and the cosine there, raised to at least 1e-6.
        """

    def accumulate_crops(self, state: FusionState, rows: Array, crops: WeightedCrops, /) -> None:
        """Add crop i to the weighted means of probe rows[i % len(rows)], and keep it if its weight is the highest."""

    def compare_regions(
        self,
        state: FusionState,
        rows: Array,
        class_indices: Array,
        block_correlations: Array,
        tables: RegionTables,
        out: Array,
        /,
    ) -> None:
        """Fill `rows` of the (3, P, regions) `out`, for each probe's best crop against its entry of `class_indices`.

        out[0] is the cosine between the two residuals of a region, as if that class were not among the atoms. out[1] is
        the region's similarity, 1 + region . mean / mean . mean, and out[2] its mean block weight. `block_correlations`
        is (56, len(rows), rank): the dot products of the crops' blocks with the atoms' blocks.
        """


@cache
def _import_kernels(is_gpu: bool) -> Kernels:
    """Numba and CuPy are both slow to import, so each is imported on first use."""
    if is_gpu:
        from fastrkr.methods.identifier.kernels import cuda

        return cuda

    from fastrkr.methods.identifier.kernels import cpu

    return cpu


def get_kernels(array: Array) -> Kernels:
    return _import_kernels(is_cupy_array(array))
