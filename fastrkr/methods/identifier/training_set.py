"""A gallery's frames with their transforms, and the sample that the variation is fitted to.

A uniform sample of a large gallery would miss the few classes whose images come from another camera or room, and what
those have in common would count as each one's appearance. Classes are therefore weighted by their distance from others.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastrkr.alignment.aligner import ImageStack
from fastrkr.alignment.geometry import create_image_stack
from fastrkr.alignment.subspace import compute_principal_components
from fastrkr.backend import get_backend, get_device, get_namespace, to_numpy
from fastrkr.backend.reductions import dot_items
from fastrkr.chunks import map_rows
from fastrkr.inputs.source import Frames
from fastrkr.methods.identifier.alignment import create_initial_transforms
from fastrkr.methods.identifier.augmentation import augment_crops
from fastrkr.methods.identifier.config import IdentifierConfig
from fastrkr.methods.identifier.features import crop_faces, extract_features
from fastrkr.methods.identifier.subspace import TrainingSample
from fastrkr.sampling import (
    FOLD_COUNT,
    MAX_HELD_OUT_CLASSES,
    ClassLayout,
    sample_by_class,
    sample_indices,
    select_held_out_classes,
)
from fastrkr.typing import Array, HostArray

IMAGE_BYTES = 1 << 20
"""The working memory per image."""
_MEAN_BATCH_SIZE = 128


@dataclass(frozen=True)
class TrainingSet:
    """The subset of `frames` at `frame_indices`. The frames stay on the host."""

    config: IdentifierConfig
    frames: Frames
    transforms: Array
    """One for each of `frames`, on the device."""
    frame_indices: HostArray
    class_layout: ClassLayout
    class_weights: HostArray | None = None
    """Each class's weight in `draw_sample`, or None for uniform weights."""

    @property
    def device(self) -> str:
        return get_device(self.transforms)

    def _load_images(self, sample_indices: HostArray) -> tuple[ImageStack, Array]:
        frame_indices = self.frame_indices[sample_indices]
        stack = create_image_stack(self.frames.take(frame_indices).to(self.device))
        return stack, self.transforms[get_namespace(self.transforms).asarray(frame_indices)]

    def extract_features(self, stack: ImageStack, transforms: Array) -> Array:
        return extract_features(crop_faces(stack, transforms), self.config)

    def _draw_sample_indices(self) -> HostArray:
        """Classes with several images get the larger share, since only they show within-class variation."""
        config = self.config.sampling
        sizes = self.class_layout.images_per_class
        parts = []
        for is_included, budget in (
            (sizes > 1, config.max_multi_image_samples),
            (sizes == 1, config.max_single_image_samples),
        ):
            if is_included.any():
                weights = None if self.class_weights is None else self.class_weights[is_included]
                indices = sample_by_class(sizes[is_included], budget, config.max_images_per_class, weights)
                parts.append(np.flatnonzero(is_included.repeat(sizes))[indices])
        return np.sort(np.concatenate(parts))

    def draw_sample(self) -> TrainingSample:
        indices = self._draw_sample_indices()
        (features,) = map_rows(
            lambda part: [self.extract_features(*self._load_images(indices[part]))],
            len(indices),
            IMAGE_BYTES,
            self.device,
        )
        class_indices = self.class_layout.class_indices[indices]

        # The augmented images are spread evenly over the sampled classes, and cycle through each class's images.
        layout = ClassLayout.from_class_indices(class_indices)
        counter = np.arange(self.config.augmentation.image_count)
        classes = counter * len(layout) // len(counter)
        rows = layout.class_offsets[classes] + counter % layout.images_per_class[classes]
        augmented = augment_crops(crop_faces(*self._load_images(indices[rows])), self.config.augmentation)
        deltas = extract_features(augmented, self.config) - features[get_namespace(features).asarray(rows)]
        return TrainingSample(features, class_indices, deltas, class_indices[rows])

    def compute_class_means(self, function: Callable[[ImageStack, Array], Array], classes: slice) -> Array:
        """Return the mean of `function(stack, transforms)` over the images of each class in `classes`."""
        xp = get_namespace(self.transforms)
        sizes = self.class_layout.images_per_class[classes]
        first_index, end_index = self.class_layout.class_offsets[[classes.start, classes.stop]]
        for start in range(first_index, end_index, _MEAN_BATCH_SIZE):
            indices = np.arange(start, min(start + _MEAN_BATCH_SIZE, end_index))
            values = function(*self._load_images(indices))
            if start == first_index:
                sums = xp.zeros((len(sizes), values[0].size), np.float32)
            class_indices = self.class_layout.class_indices[indices] - classes.start
            offsets = xp.asarray(ClassLayout.from_class_indices(class_indices).class_offsets)
            batch_sums = get_backend(values).sum_by_class(values.reshape(len(indices), -1), offsets)
            sums[class_indices[0] : class_indices[-1] + 1] += batch_sums

        return (sums / xp.asarray(sizes[:, None], np.float32)).reshape(len(sizes), *values.shape[1:])

    def select_samples(self, sample_indices: HostArray) -> Self:
        class_layout = self.class_layout.select_samples(sample_indices)
        return replace(
            self, frame_indices=self.frame_indices[sample_indices], class_layout=class_layout, class_weights=None
        )

    def reset_transforms(self) -> Self:
        """Return the same images, unaligned."""
        return replace(self, transforms=create_initial_transforms(len(self.transforms), self.device))


def compute_sampling_weights(
    frames: Frames, class_layout: ClassLayout, device: str, config: IdentifierConfig
) -> HostArray | None:
    """Return each class's weight, computed from its first image, or None for uniform weights."""
    sampling = config.sampling
    class_count = len(class_layout)
    if class_count <= sampling.max_uniform_classes:
        return None

    first_images = class_layout.class_offsets[:-1]

    def extract_rows(frame_indices: HostArray) -> Array:
        stack = create_image_stack(frames.take(frame_indices).to(device))
        crops = crop_faces(stack, create_initial_transforms(len(frame_indices), device))
        return extract_features(crops, config).reshape(len(crops), -1)

    references = extract_rows(first_images[sample_indices(class_count, sampling.reference_classes)])
    center = references.mean(axis=0)
    references -= center
    components = compute_principal_components(references, sampling.component_count).T
    references = references @ components

    def compute_distances(classes: slice) -> list[Array]:
        points = (extract_rows(first_images[classes]) - center) @ components
        partial_distances = dot_items(references, references) - 2 * points @ references.T
        nearest = get_backend(points).select_kth_smallest(
            partial_distances, min(sampling.neighbor_rank, len(references) - 1)
        )
        return [get_namespace(points).maximum(nearest + dot_items(points, points), 0)]

    (distances,) = map_rows(compute_distances, class_count, IMAGE_BYTES, device)
    weights = to_numpy(distances).astype(np.float64) ** sampling.distance_exponent
    if class_count >= FOLD_COUNT * MAX_HELD_OUT_CLASSES:
        weights[select_held_out_classes(class_layout.images_per_class)] = 0  # holding them out then requires no refit
    return weights
