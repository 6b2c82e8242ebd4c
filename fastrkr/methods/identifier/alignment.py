"""Face alignment on fields of gradient orientations, which are insensitive to lighting and to occluders.

Transforms in this module map between fields, which are `FIELD_STEP` times smaller than frames.
"""

from collections.abc import Iterable
from itertools import repeat
from typing import Self

import numpy as np

from fastrkr.alignment import similarity
from fastrkr.alignment.aligner import GaussNewtonAligner, ImageStack
from fastrkr.alignment.geometry import FRAME_SHAPE
from fastrkr.alignment.grid_search import GridSearch
from fastrkr.alignment.subspace import Subspace, compute_principal_components
from fastrkr.backend import get_backend, get_device, get_device_backend, get_namespace, to_device, to_numpy
from fastrkr.backend.reductions import normalize_rows
from fastrkr.concurrency import lazy_property
from fastrkr.methods.identifier.config import AlignmentConfig, IdentifierConfig
from fastrkr.methods.identifier.kernels import get_kernels
from fastrkr.methods.identifier.kernels.layout import FIELD_SHAPE, FIELD_STEP
from fastrkr.sampling import ClassLayout
from fastrkr.typing import Array, HostArray

_STACK_SHAPE = FRAME_SHAPE[0] // FIELD_STEP, FRAME_SHAPE[1] // FIELD_STEP
INITIAL_TRANSFORM = similarity.create_centered(FIELD_SHAPE, _STACK_SHAPE)
_MIRROR_SIGNS = np.array([-1, 1, 1, -1], np.float32)[:, None, None]
_UNIFORM_ROW_WEIGHTS = np.ones((1, FIELD_SHAPE[0]), np.float32)


def create_initial_transforms(count: int, device: str) -> Array:
    """Return the (count, 2, 3) transforms of unaligned crops."""
    return get_device_backend(device).get_constant(INITIAL_TRANSFORM).repeat(count, axis=0)


def compute_orientation_fields(stack: ImageStack, config: IdentifierConfig) -> ImageStack:
    """Return four channels: the unit gradient, and the same at twice the angle, which ignores the light's direction.

    The gradient is that of log(gray + 4). One that is weak relative to the face's median has a norm below 1.
    """
    fields = get_kernels(stack.images).compute_orientation_fields(stack.images[:, 0], config.fields)
    return stack.wrap_downsampled(fields, FIELD_STEP, rotate_vectors=True)


def _compute_cluster_templates(
    mean_field: HostArray, fields: HostArray, class_layout: ClassLayout, config: AlignmentConfig
) -> HostArray:
    """Return the unit-norm `mean_field`, followed by the mean of each other crop cluster, such as tight crops.

    A search with the mean field alone would move a probe from a rare cluster toward the common cluster's geometry.
    """
    class_fields = normalize_rows(np.add.reduceat(fields, class_layout.class_offsets[:-1]))
    cosines = class_fields @ class_fields.T
    templates = mean_field.reshape(1, -1)
    while len(templates) < config.max_clusters:
        is_neighbor = cosines > (class_fields @ templates.T).max(axis=1) + config.min_cluster_gain
        is_member = is_neighbor[is_neighbor.sum(axis=1).argmax()]
        if is_member.sum() < config.min_cluster_classes:
            break
        templates = np.vstack([templates, normalize_rows(class_fields[is_member].sum(axis=0, keepdims=True))])

    return templates.reshape(-1, *mean_field.shape)


class FieldModel:
    """The principal components of a gallery's aligned fields and their mirror images, which center the faces."""

    def __init__(self, components: Array, search_templates: Array, config: IdentifierConfig) -> None:
        self.components = components
        self.search_templates = search_templates
        self.config = config
        subspaces = {rank: Subspace(components[:rank]) for rank in set(config.alignment.subspace_ranks)}
        self._subspaces = [subspaces[rank] for rank in config.alignment.subspace_ranks]

        first_row, last_row = config.alignment.upper_face_rows
        rows = np.arange(FIELD_SHAPE[0], dtype=np.float32)
        self._upper_face_weights = np.clip((last_row - rows) / (last_row - first_row), 0, 1)[None]

    @classmethod
    def fit(
        cls, fields: ImageStack, transforms: Array, class_layout: ClassLayout, config: IdentifierConfig, rank: int = 0
    ) -> Self:
        """`rank` defaults to the largest that `align` uses."""
        aligned = fields.warp(transforms, FIELD_SHAPE, zero_border=True)
        mirrored = aligned[..., ::-1] * get_backend(aligned).get_constant(_MIRROR_SIGNS)
        samples = get_namespace(aligned).concatenate([aligned, mirrored])
        components = compute_principal_components(samples, rank or max(config.alignment.subspace_ranks))
        templates = _compute_cluster_templates(
            to_numpy(components[0]), to_numpy(aligned + mirrored), class_layout, config.alignment
        )
        return cls(components, to_device(templates, get_device(components)), config)

    def _create_grid_search(self, templates: Array) -> GridSearch:
        return GridSearch(
            templates, _STACK_SHAPE, self.config.alignment.grid, rotate_vectors=True, is_template_set=True
        )

    @lazy_property
    def grid_search(self) -> GridSearch:
        return self._create_grid_search(self.search_templates)

    @lazy_property
    def _upper_face_search(self) -> GridSearch:
        weights = get_backend(self.components).get_constant(self._upper_face_weights)
        return self._create_grid_search(self.search_templates * weights.T)

    def search_gallery_images(self, fields: ImageStack, gallery_transforms: Array) -> Array:
        """Run the grid search, with a further penalty on displacements well above those of `gallery_transforms`."""
        config = self.config.alignment
        displacements = similarity.compute_squared_displacements(
            to_numpy(gallery_transforms), FIELD_SHAPE, _STACK_SHAPE
        )
        limit = max(config.max_displacement_factor * float(np.median(displacements)), config.min_max_displacement)
        return self.grid_search.search(fields, limit, config.excess_displacement_weight)

    def align(self, fields: ImageStack) -> GaussNewtonAligner:
        return _align_to_subspaces(fields, self.grid_search.search(fields), self._subspaces, self.config)

    def align_gallery_images(self, fields: ImageStack, gallery_transforms: Array) -> GaussNewtonAligner:
        transforms = self.search_gallery_images(fields, gallery_transforms)
        return _align_to_subspaces(fields, transforms, self._subspaces, self.config)

    def align_alternatives(self, tiled_fields: ImageStack) -> GaussNewtonAligner:
        """Align fields that are tiled twice: the first half without the grid search, the second on the upper face.

        An occluder can mislead the grid search, and the edge of a mask resembles a mouth or eyes.
        """
        count = len(tiled_fields.images) // 2
        initial_transforms = create_initial_transforms(count, get_device(self.components))
        upper_face_transforms = self._upper_face_search.search(tiled_fields[count:])
        transforms = get_namespace(self.components).concatenate([initial_transforms, upper_face_transforms])
        row_weights = get_backend(transforms).get_constant(
            np.concatenate([_UNIFORM_ROW_WEIGHTS, self._upper_face_weights])
        )
        return _align_to_subspaces(
            tiled_fields, transforms, self._subspaces, self.config, row_weights.repeat(count, axis=0)
        )


def take_field_steps(
    aligner: GaussNewtonAligner,
    targets: Array,
    step_count: int,
    config: IdentifierConfig,
    row_weights: Array | None = None,
) -> Array:
    """Step each field toward its target. Returns the warped fields, with low-weight pixels filled from `targets`."""
    stack = aligner.stack
    row_weights = aligner.backend.get_constant(_UNIFORM_ROW_WEIGHTS) if row_weights is None else row_weights
    return get_kernels(targets).align_fields(
        stack.images, stack.bounds, aligner.state, targets, row_weights, config.field_weights, step_count
    )


def _align_to_subspaces(
    fields: ImageStack,
    transforms: Array,
    subspaces: Iterable[Subspace],
    config: IdentifierConfig,
    row_weights: Array | None = None,
) -> GaussNewtonAligner:
    """Take one step toward the projection onto each subspace. `transforms` is updated in place."""
    aligner = GaussNewtonAligner(fields, transforms, FIELD_SHAPE)
    inpainted = aligner.warped * aligner.coverage[:, None]
    for subspace in subspaces:
        inpainted = take_field_steps(aligner, subspace(inpainted), 1, config, row_weights)
    return aligner


def align_jointly(fields: ImageStack, class_layout: ClassLayout, config: IdentifierConfig) -> Array:
    """Return transforms that align the fields to each other."""
    xp = get_namespace(fields.images)
    transforms = create_initial_transforms(len(fields.images), get_device(fields.images))
    for iteration in range(config.alignment.joint_iterations):
        model = FieldModel.fit(fields, transforms, class_layout, config, config.alignment.joint_rank)
        if iteration == 0:
            transforms = model.search_gallery_images(fields, model.grid_search.search(fields))
        subspaces = repeat(Subspace(model.components), config.alignment.joint_steps)
        transforms = _align_to_subspaces(fields, transforms, subspaces, config).transforms
        with_mirrors = xp.concatenate([transforms, similarity.mirror(transforms, FIELD_SHAPE, _STACK_SHAPE)])
        transforms = similarity.remove_drift(with_mirrors, INITIAL_TRANSFORM)[: len(transforms)]

    return transforms
