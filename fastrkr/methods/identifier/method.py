"""`Identifier`'s validated options, and fitting its matcher."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from fastrkr.alignment.aligner import ImageStack
from fastrkr.alignment.geometry import FACE_SHAPE, MARGIN, create_image_stack
from fastrkr.alignment.joint_alignment import align_gallery, select_alignment_sample
from fastrkr.backend import to_device
from fastrkr.inputs.image_source import ImageFormat
from fastrkr.inputs.source import Frames
from fastrkr.methods.base import CachedState, CacheMissError, Method
from fastrkr.methods.identifier.alignment import (
    FieldModel,
    align_jointly,
    compute_orientation_fields,
    create_initial_transforms,
)
from fastrkr.methods.identifier.cache import restore_aligned_scorer, restore_scorer
from fastrkr.methods.identifier.config import DEFAULT_CONFIG, IdentifierConfig
from fastrkr.methods.identifier.embedding import EmbeddingEncoder
from fastrkr.methods.identifier.matcher import IdentifierMatcher
from fastrkr.methods.identifier.training_set import TrainingSet, compute_sampling_weights
from fastrkr.methods.options import IdentifierOptions
from fastrkr.sampling import ClassLayout
from fastrkr.typing import Array, HostArray, Shape


@dataclass(eq=False)
class IdentifierMethod(IdentifierOptions, Method[Frames]):
    config: IdentifierConfig = field(default=DEFAULT_CONFIG, kw_only=True)

    name = "Identifier"
    version = 4
    input_format = ImageFormat(FACE_SHAPE, MARGIN)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.align not in (True, False):
            raise ValueError(f"align is {self.align!r}; pass True or False.")
        if self.embedder is not None and (not callable(self.embedder) or isinstance(self.embedder, type)):
            raise ValueError(
                f"embedder is {self.embedder!r}; pass a function from crops to vectors, such as "
                "fastrkr.embedders.Dlib(folder)."
            )

        if self.encoder is None and self.embedder is not None:
            self.encoder = EmbeddingEncoder(self.embedder)

    def estimate_sample_bytes(self, shape: Shape) -> int:
        return 80_000  # two copies of a frame, and at worst one class per image

    def fit(self, samples: Frames, class_layout: ClassLayout, device: str, cache: CachedState) -> IdentifierMatcher:
        create_training_set = partial(
            TrainingSet, self.config, samples, frame_indices=np.arange(len(samples)), class_layout=class_layout
        )
        transforms = None if cache.transforms is None else to_device(cache.transforms, device)
        if not self.align:
            transforms = create_initial_transforms(len(samples), device)
        if transforms is not None:
            with suppress(CacheMissError):
                aligned = restore_aligned_scorer(cache, len(class_layout), device, self.config) if self.align else None
                unaligned = restore_scorer(cache, len(class_layout), device, self.config)
                return IdentifierMatcher(create_training_set(transforms), unaligned, aligned, self.encoder)

        class_weights = compute_sampling_weights(samples, class_layout, device, self.config)
        field_model = None
        if transforms is None or self.align:
            transforms, field_model = self._fit_alignment(samples, class_layout, class_weights, transforms, device)
        return IdentifierMatcher.fit(
            create_training_set(transforms, class_weights=class_weights), field_model, self.encoder
        )

    def _fit_alignment(
        self,
        frames: Frames,
        class_layout: ClassLayout,
        class_weights: HostArray | None,
        transforms: Array | None,
        device: str,
    ) -> tuple[Array, FieldModel]:
        """Align the frames unless `transforms` is given, and fit the model that probes are aligned to."""
        config = self.config
        indices = select_alignment_sample(class_layout.images_per_class, config.alignment.sample_size, class_weights)
        sample_layout = class_layout.select_samples(indices)

        def load_fields(frame_indices: HostArray) -> ImageStack:
            return compute_orientation_fields(create_image_stack(frames.take(frame_indices).to(device)), config)

        if transforms is None:
            transforms = align_gallery(
                load_fields,
                len(frames),
                indices,
                partial(align_jointly, class_layout=sample_layout, config=config),
                lambda fields, aligned: partial(
                    FieldModel.fit(fields, aligned, sample_layout, config).align_gallery_images,
                    gallery_transforms=aligned,
                ),
            )

        return transforms, FieldModel.fit(
            load_fields(indices), transforms[to_device(indices, device)], sample_layout, config
        )
