"""`Identifier`'s matcher. It scores one crop of a probe if that gives a clear margin, and otherwise up to six."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastrkr.alignment import similarity
from fastrkr.alignment.aligner import GaussNewtonAligner, ImageStack
from fastrkr.alignment.geometry import create_image_stack, to_image_coordinates
from fastrkr.backend import get_namespace, synchronize_device, to_numpy
from fastrkr.backend.layout import Status
from fastrkr.backend.reductions import get_top_k_indices
from fastrkr.chunks import MergeIndex
from fastrkr.coding.scoring import compute_sci_from_mass
from fastrkr.concurrency import lazy_property
from fastrkr.inputs.source import Frames
from fastrkr.methods.adapters import Encoder
from fastrkr.methods.base import MatchOutput
from fastrkr.methods.identifier.alignment import FieldModel, compute_orientation_fields, create_initial_transforms
from fastrkr.methods.identifier.cache import export_scorers
from fastrkr.methods.identifier.config import IdentifierConfig
from fastrkr.methods.identifier.embedding import EmbeddingFusion
from fastrkr.methods.identifier.fusion import create_fusion_state, fuse_crop_scores, has_low_margin
from fastrkr.methods.identifier.kernels.layout import BLOCK_GRID, FIELD_STEP, FusionState
from fastrkr.methods.identifier.regions import REGION_COUNT, RegionComparison, apply_region_penalty
from fastrkr.methods.identifier.scorer import AlignedScorer, TemplateScorer
from fastrkr.methods.identifier.training_set import IMAGE_BYTES, TrainingSet
from fastrkr.sampling import ClassLayout
from fastrkr.typing import Array, HostArray


@dataclass(frozen=True)
class IdentifierMatcher:
    training_set: TrainingSet
    unaligned: TemplateScorer
    aligned: AlignedScorer | None
    encoder: Encoder | None
    block_grid = BLOCK_GRID

    @property
    def config(self) -> IdentifierConfig:
        return self.training_set.config

    @property
    def transforms(self) -> Array | None:
        return self.training_set.transforms if self.aligned else None

    @property
    def probe_bytes(self) -> int:
        return IMAGE_BYTES + 64 * len(self.training_set.class_layout)

    def score(self, probes: Frames) -> MatchOutput:
        xp = get_namespace(probes.data)
        stack = create_image_stack(probes)
        state = create_fusion_state(
            len(probes), len(self.training_set.class_layout), self.training_set.device, self.config
        )
        if self.aligned is None:
            self._fuse_unaligned_crops(state, xp.arange(len(probes)), stack)
            converged = xp.ones(len(probes), bool)
        else:
            converged = self._fuse_crops_until_clear(self.aligned, state, stack)

        # The best class's score is its margin over the cohort, minus the region penalty. All classes are shifted by
        # the same amount, because penalizing the runner-up separately costs one point of rank-1 accuracy.
        cohort_size = self.config.fusion.cohort_size
        top_classes = get_top_k_indices(state.cosines, 1 + cohort_size)
        top_cosines = xp.take_along_axis(state.cosines, top_classes, axis=1)
        margins = top_cosines[:, 0] - xp.maximum(top_cosines[:, 1:], 0).sum(axis=1) / cohort_size
        regions = self._compare_regions(state, xp.ascontiguousarray(top_classes[:, 0]))
        penalized = apply_region_penalty(margins, regions, self.config.regions)
        scores = state.cosines + (penalized.margins - top_cosines[:, 0])[:, None]
        if self._embedding_fusion:
            scores = self._embedding_fusion.fuse_scores(scores, probes, regions.similarities, penalized)

        return MatchOutput(
            scores=scores.T,
            sci=compute_sci_from_mass(xp.maximum(scores, 0).T),
            n_iter=state.crop_counts,
            converged=converged,
            block_weights=state.block_weights.T,
            transforms=to_image_coordinates(similarity.rescale(to_numpy(state.transforms), FIELD_STEP), probes.boxes),
        )

    def _fuse_unaligned_crops(self, state: FusionState, rows: Array, stack: ImageStack) -> None:
        crops = self.unaligned.score_crops(stack, create_initial_transforms(len(rows), self.training_set.device))
        fuse_crop_scores(state, rows, crops, None, self.config.fusion)

    def _fuse_crops_until_clear(self, aligned: AlignedScorer, state: FusionState, stack: ImageStack) -> Array:
        """Fuse 1, 2 or 6 crops per probe. Returns whether each probe's first alignment was solvable and in bounds."""
        xp = get_namespace(state.margins)
        config = self.config.fusion

        def fuse_aligned_crops(rows: Array, stack: ImageStack, aligner: GaussNewtonAligner) -> None:
            crops = aligned.scorer.score_crops(stack, aligner.transforms)
            fuse_crop_scores(state, rows, crops, self._alignment_factors, config)

        fields = compute_orientation_fields(stack, self.config)
        aligner = aligned.field_model.align(fields)
        fuse_aligned_crops(xp.arange(len(state.margins)), stack, aligner)
        converged = ~(aligner.has_status(Status.SINGULAR) | aligner.is_outside)

        rows = xp.flatnonzero(
            has_low_margin(state, config.min_margin_after_one_crop, config)
        )  # synchronizes the device
        if not len(rows):
            return converged
        self._fuse_unaligned_crops(state, rows, stack[rows])

        rows = xp.flatnonzero(
            has_low_margin(state, config.min_margin_after_two_crops, config)
        )  # synchronizes the device
        if not len(rows):
            return converged
        tiled_rows = xp.tile(rows, 2)
        stack, fields = stack[tiled_rows], fields[tiled_rows]
        fuse_aligned_crops(rows, stack, aligned.field_model.align_alternatives(fields))
        top_classes = get_top_k_indices(state.cosines[rows], 2)
        target_classes = xp.concatenate([top_classes[:, 0], top_classes[:, -1]])
        fuse_aligned_crops(rows, stack, aligned.align_to_classes(fields, state.transforms[tiled_rows], target_classes))
        return converged

    def _compare_regions(self, state: FusionState, class_indices: Array) -> RegionComparison:
        """Compare each probe's best crop with one class, by the scorer that the crop came from."""
        xp = get_namespace(class_indices)
        out = xp.empty((3, len(class_indices), REGION_COUNT), np.float32)
        for scorer, is_selected in zip(self._scorers, (~state.is_unaligned, state.is_unaligned), strict=True):
            if len(rows := xp.flatnonzero(is_selected)):  # synchronizes the device
                scorer.compare_regions(state, rows, class_indices, out)

        statistics = self._region_statistics[state.is_unaligned.view(np.uint8), class_indices]
        return RegionComparison(out[0], out[1], out[2], statistics[:, :-1], statistics[:, -1])

    @property
    def _scorers(self) -> tuple[TemplateScorer, TemplateScorer]:
        """The scorers of aligned and of unaligned crops."""
        return self.aligned.scorer if self.aligned else self.unaligned, self.unaligned

    # Other threads and streams read the following lazy arrays, so each is synchronized before it is stored.

    @lazy_property
    def _region_statistics(self) -> Array:
        """(2, C, regions + 1): for aligned and for unaligned crops, each class's similarities and its outlier score."""
        aligned, unaligned = (scorer.classes for scorer in self._scorers)
        xp = get_namespace(aligned.outlier_scores)
        outlier_scores = xp.stack(
            [aligned.outlier_scores, xp.maximum(aligned.outlier_scores, unaligned.outlier_scores)]
        )
        similarities = xp.minimum(xp.stack([aligned.region_similarities, unaligned.region_similarities]), 1)
        statistics = xp.concatenate([similarities, outlier_scores[:, :, None]], axis=2)
        synchronize_device(self.training_set.device)
        return statistics

    @lazy_property
    def _alignment_factors(self) -> Array:
        """(C,): exp(-alignment_penalty), where the penalty is the increase of a class's outlier score by alignment."""
        aligned_scores, unaligned_scores = (scorer.classes.outlier_scores for scorer in self._scorers)
        xp = get_namespace(aligned_scores)
        factors = xp.exp(xp.minimum(unaligned_scores - aligned_scores, 0))
        synchronize_device(self.training_set.device)
        return factors

    @lazy_property
    def _embedding_fusion(self) -> EmbeddingFusion | None:
        """None without an embedder, or with one class, which has no between-class distances."""
        training_set = self.training_set
        if self.encoder is None or training_set.frames.outputs is None or len(training_set.class_layout) < 2:
            return None

        outputs = training_set.frames.outputs[training_set.frame_indices]
        fusion = EmbeddingFusion(self.encoder, outputs, training_set.class_layout, training_set.device, self.config)
        synchronize_device(training_set.device)
        return fusion

    @classmethod
    def fit(cls, training_set: TrainingSet, field_model: FieldModel | None, encoder: Encoder | None) -> Self:
        aligned = AlignedScorer.fit(training_set, field_model) if field_model else None
        return cls(training_set, TemplateScorer.fit(training_set.reset_transforms()), aligned, encoder)

    def _update_classes(self, training_set: TrainingSet, class_merge: MergeIndex) -> Self:
        """Return the matcher of `training_set`, with new templates for the classes at `class_merge.new_indices`."""
        changed = training_set.select_samples(
            np.flatnonzero(np.isin(training_set.class_layout.class_indices, class_merge.new_indices))
        )
        aligned = self.aligned.add_classes(class_merge, changed) if self.aligned else None
        unaligned = self.unaligned.add_classes(class_merge, changed.reset_transforms())
        return replace(self, training_set=training_set, unaligned=unaligned, aligned=aligned)

    def add_samples(self, samples: Frames, class_layout: ClassLayout, merge_index: MergeIndex) -> Self:
        """The subspaces are unchanged, and only the classes with new images get new templates."""
        device = self.training_set.device
        old_transforms = self.training_set.transforms
        if self.aligned:
            fields = compute_orientation_fields(
                create_image_stack(samples.take(merge_index.new_indices).to(device)), self.config
            )
            new_transforms = self.aligned.field_model.align_gallery_images(fields, old_transforms).transforms
        else:
            new_transforms = create_initial_transforms(len(merge_index.new_indices), device)

        transforms = merge_index.to(device).merge(old_transforms, new_transforms)
        training_set = TrainingSet(self.config, samples, transforms, np.arange(len(samples)), class_layout)
        old_classes, new_classes = (np.unique(class_layout.class_indices[rows]) for rows in merge_index[:2])
        return self._update_classes(training_set, MergeIndex(old_classes, new_classes, len(class_layout)))

    def select_samples(self, sample_indices: HostArray) -> Self:
        """A class that loses an image loses all of its atoms, because each of them depends on that image."""
        old_layout = self.training_set.class_layout
        training_set = self.training_set.select_samples(sample_indices)
        kept_classes = np.unique(old_layout.class_indices[sample_indices])
        reduced_classes = np.flatnonzero(
            training_set.class_layout.images_per_class < old_layout.images_per_class[kept_classes]
        )
        untrained_classes = kept_classes[reduced_classes]
        has_atoms = np.isin(
            to_numpy(self.unaligned.variation.mean_classes), np.setdiff1d(kept_classes, untrained_classes)
        )
        if (
            len(reduced_classes) > self.config.subspace.max_untrained_fraction * len(kept_classes)
            or not has_atoms.any()
        ):
            return self.fit(training_set, self.aligned.field_model if self.aligned else None, self.encoder)

        aligned = self.aligned.select_classes(kept_classes, untrained_classes) if self.aligned else None
        unaligned = self.unaligned.select_classes(kept_classes, untrained_classes)
        subset = replace(self, training_set=training_set, unaligned=unaligned, aligned=aligned)
        if not len(reduced_classes):
            return subset
        return subset._update_classes(
            training_set, MergeIndex(np.arange(len(kept_classes)), reduced_classes, len(kept_classes))
        )

    def export_arrays(self) -> dict[str, HostArray]:
        return export_scorers(self.unaligned, self.aligned)
