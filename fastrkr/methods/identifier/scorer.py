"""Comparing one crop per probe with the class templates. Aligned and unaligned crops have a scorer each."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from fastrkr.alignment.aligner import GaussNewtonAligner, ImageStack
from fastrkr.backend import get_device, get_namespace
from fastrkr.backend.packed_matrix import PackedMatrix
from fastrkr.chunks import MergeIndex, map_rows
from fastrkr.coding.shortlist import Shortlist
from fastrkr.methods.identifier.alignment import FieldModel, compute_orientation_fields, take_field_steps
from fastrkr.methods.identifier.config import IdentifierConfig
from fastrkr.methods.identifier.features import crop_faces, extract_features, mirror_features
from fastrkr.methods.identifier.kernels import get_kernels
from fastrkr.methods.identifier.kernels.layout import (
    FEATURES_PER_BLOCK,
    FIELD_SHAPE,
    CropScores,
    FusionState,
    RegionTables,
)
from fastrkr.methods.identifier.reconstruction import RobustReconstructor
from fastrkr.methods.identifier.regions import RegionCoder
from fastrkr.methods.identifier.subspace import FaceSubspace, Variation, VariationCoder, fit_variation, project_blocks
from fastrkr.methods.identifier.templates import ClassTemplates, create_templates
from fastrkr.methods.identifier.training_set import IMAGE_BYTES, TrainingSet
from fastrkr.typing import Array, HostArray

_FIELD_QUANTIZATION_SCALE = np.float32(1 / 127)


def _compute_class_faces(training_set: TrainingSet, subspace: FaceSubspace, classes: slice) -> Array:
    """Return (C, 56, d): each class's mean features, partly symmetrized, projected, and minus the mean face."""
    means = training_set.compute_class_means(training_set.extract_features, classes)
    prior_images = training_set.config.templates.mirror_prior_images
    mirror_weights = prior_images / (prior_images + training_set.class_layout.images_per_class[classes, None, None]) / 2
    features = means + get_namespace(means).asarray(mirror_weights, np.float32) * (mirror_features(means) - means)
    return project_blocks(features, subspace.block_projection) - subspace.mean_face


_FaceLoader = Callable[[FaceSubspace, slice], Array]
"""Returns the faces of a range of classes, relative to the subspace's mean face."""


def _create_all_templates(
    load_faces: _FaceLoader, class_count: int, coder: VariationCoder, subspace: FaceSubspace, region_coder: RegionCoder
) -> ClassTemplates:
    arrays = map_rows(
        lambda classes: create_templates(load_faces(subspace, classes), coder, subspace, region_coder),
        class_count,
        IMAGE_BYTES,
        get_device(subspace.components),
    )
    return ClassTemplates(*arrays)


class TemplateScorer:
    def __init__(
        self,
        config: IdentifierConfig,
        variation: Variation,
        subspace: FaceSubspace,
        region_coder: RegionCoder,
        classes: ClassTemplates,
    ) -> None:
        self.config = config
        self.variation = variation
        self.subspace = subspace
        self.region_coder = region_coder
        self.classes = classes
        self.reconstructor = RobustReconstructor(subspace, config)
        self._block_projection = PackedMatrix(subspace.block_projection.T)
        self._template_rows = classes.templates.reshape(len(classes.templates), -1)
        has_shortlist = len(subspace.components) > config.subspace.reconstruction_rank
        self.shortlist = Shortlist(classes.projected_templates) if has_shortlist else None
        self._score_matrix = PackedMatrix(
            subspace.components if has_shortlist else self._template_rows * classes.quantization_scales[:, None]
        )

    def score_crops(self, stack: ImageStack, transforms: Array) -> CropScores:
        blocks = extract_features(crop_faces(stack, transforms), self.config).reshape(-1, FEATURES_PER_BLOCK)
        faces = self._block_projection.multiply_vectors(blocks).reshape(-1, *self.subspace.mean_face.shape)
        faces -= self.subspace.mean_face
        reconstruction = self.reconstructor.reconstruct(faces)
        cosines = self._multiply_templates(reconstruction.features)
        best_classes, best_cosines = get_kernels(faces).normalize_dot_products(
            cosines, reconstruction.residual_energies
        )
        return CropScores(
            cosines,
            best_classes,
            best_cosines,
            reconstruction.block_weights,
            reconstruction.residual_scales,
            faces,
            transforms,
        )

    def _multiply_templates(self, faces: Array) -> Array:
        """Return (P, C) dot products. With a shortlist, only the candidates' are exact; the rest are projected."""
        products = self._score_matrix.multiply_vectors(faces)
        if self.shortlist is None:
            return products

        candidates, dot_products = self.shortlist.select_candidates(products, self.config.subspace.shortlist_size)
        get_kernels(faces).rescore_candidates(
            dot_products,
            candidates,
            self._template_rows,
            self.classes.quantization_scales,
            faces.reshape(len(faces), -1),
        )
        return dot_products

    def compare_regions(self, state: FusionState, rows: Array, class_indices: Array, out: Array) -> None:
        """Run `Kernels.compare_regions` for the probes at `rows`, whose best crop came from this scorer."""
        coder, classes = self.region_coder, self.classes
        tables = RegionTables(
            membership=coder.membership,
            inverses=coder.inverses,
            centered_mean_face=coder.centered_mean_face,
            mean_face_energies=coder.mean_face_energies,
            coefficients=classes.coefficients,
            residuals=classes.residuals,
            residual_quantization_scales=classes.residual_quantization_scales,
            region_coefficients=classes.region_coefficients,
            region_residual_norms=classes.region_residual_norms,
        )
        block_correlations = coder.packed_block_atoms.multiply_vectors(state.features[rows])
        get_kernels(out).compare_regions(state, rows, class_indices, block_correlations, tables, out)

    @classmethod
    def _fit_to_variation(
        cls, config: IdentifierConfig, variation: Variation, rank: int, class_count: int, load_faces: _FaceLoader
    ) -> Self:
        coder = VariationCoder(variation, config)
        subspace = coder.fit_subspace(rank)
        region_coder = RegionCoder(subspace, config)
        classes = _create_all_templates(load_faces, class_count, coder, subspace, region_coder)
        return cls(config, variation, subspace, region_coder, classes)

    @classmethod
    def fit(cls, training_set: TrainingSet) -> Self:
        config, class_count = training_set.config, len(training_set.class_layout)
        is_exhaustive = class_count <= config.subspace.max_exhaustive_classes
        rank = config.subspace.reconstruction_rank if is_exhaustive else config.subspace.shortlist_rank
        variation = fit_variation(training_set.draw_sample(), config)
        return cls._fit_to_variation(config, variation, rank, class_count, partial(_compute_class_faces, training_set))

    def add_classes(self, class_merge: MergeIndex, training_set: TrainingSet) -> "TemplateScorer":
        """Return a scorer with the same subspace, and with new templates for the classes at `class_merge.new_indices`.

        `training_set` holds all images of those classes.
        """
        load_faces = partial(_compute_class_faces, training_set)
        coder = VariationCoder(self.variation, self.config)
        new_classes = _create_all_templates(
            load_faces, len(class_merge.new_indices), coder, self.subspace, self.region_coder
        )
        classes = ClassTemplates(*map(class_merge.to(training_set.device).merge, self.classes, new_classes))
        variation = self.variation.remap_classes(class_merge.old_indices)
        return TemplateScorer(self.config, variation, self.subspace, self.region_coder, classes)

    def select_classes(self, kept_classes: HostArray, untrained_classes: HostArray) -> "TemplateScorer":
        """Return a scorer of `kept_classes`, without the atoms of `untrained_classes`. No image is read again."""
        old = self.classes
        kept_rows = get_namespace(old.templates).asarray(kept_classes)
        new_indices = np.full(len(old.templates), -1)
        new_indices[kept_classes] = np.arange(len(kept_classes))
        new_indices[untrained_classes] = -1
        variation = self.variation.remap_classes(new_indices)
        if len(variation.means) == len(self.variation.means):
            classes = ClassTemplates(*(array[kept_rows] for array in old))
            return TemplateScorer(self.config, variation, self.subspace, self.region_coder, classes)

        def load_faces(subspace: FaceSubspace, classes: slice) -> Array:
            rows = kept_rows[classes]
            reconstructions = (old.coefficients[rows] @ self.region_coder.atoms).reshape(-1, *subspace.mean_face.shape)
            residuals = old.residuals[rows] * old.residual_quantization_scales[rows][:, None, None]
            return residuals + reconstructions + (self.subspace.mean_face - subspace.mean_face)

        return self._fit_to_variation(
            self.config, variation, len(self.subspace.components), len(kept_classes), load_faces
        )


def _compute_class_fields(training_set: TrainingSet) -> Array:
    def warp_fields(stack: ImageStack, transforms: Array) -> Array:
        return compute_orientation_fields(stack, training_set.config).warp(transforms, FIELD_SHAPE, zero_border=True)

    def compute_chunk(classes: slice) -> list[Array]:
        means = training_set.compute_class_means(warp_fields, classes)
        return [get_namespace(means).rint(means / _FIELD_QUANTIZATION_SCALE).clip(-127, 127).astype(np.int8)]

    return map_rows(compute_chunk, len(training_set.class_layout), IMAGE_BYTES, training_set.device)[0]


class AlignedScorer(NamedTuple):
    field_model: FieldModel
    class_fields: Array
    """(C, 4, 32, 28) int8: the mean of each class's aligned fields."""
    scorer: TemplateScorer

    @classmethod
    def fit(cls, training_set: TrainingSet, field_model: FieldModel) -> "AlignedScorer":
        return cls(field_model, _compute_class_fields(training_set), TemplateScorer.fit(training_set))

    def add_classes(self, class_merge: MergeIndex, training_set: TrainingSet) -> "AlignedScorer":
        class_fields = class_merge.to(training_set.device).merge(self.class_fields, _compute_class_fields(training_set))
        return AlignedScorer(self.field_model, class_fields, self.scorer.add_classes(class_merge, training_set))

    def select_classes(self, kept_classes: HostArray, untrained_classes: HostArray) -> "AlignedScorer":
        class_fields = self.class_fields[get_namespace(self.class_fields).asarray(kept_classes)]
        return AlignedScorer(
            self.field_model, class_fields, self.scorer.select_classes(kept_classes, untrained_classes)
        )

    def align_to_classes(self, fields: ImageStack, transforms: Array, class_indices: Array) -> GaussNewtonAligner:
        """Refine `transforms` in place, by aligning each field to the mean field of its entry of `class_indices`."""
        config = self.scorer.config
        aligner = GaussNewtonAligner(fields, transforms, FIELD_SHAPE)
        targets = self.class_fields[class_indices] * _FIELD_QUANTIZATION_SCALE
        take_field_steps(aligner, targets, config.alignment.realignment_steps, config)
        return aligner
