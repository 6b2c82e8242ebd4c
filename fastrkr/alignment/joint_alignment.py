"""Aligning a gallery of any size: a sample is aligned jointly, and the remaining images are aligned to the sample."""

from collections.abc import Callable

import numpy as np

from fastrkr.alignment.aligner import GaussNewtonAligner, ImageStack
from fastrkr.backend import get_device, get_namespace
from fastrkr.chunks import map_rows
from fastrkr.sampling import sample_by_class, sample_indices
from fastrkr.typing import Array, HostArray

_IMAGE_BYTES = 1 << 20
_MAX_WEIGHTED_IMAGES_PER_CLASS = 2
_MAX_IMAGES_PER_CLASS = 32  # keeps a class with thousands of video frames from dominating the face model


def select_alignment_sample(
    images_per_class: HostArray, sample_size: int, weights: HostArray | None = None
) -> HostArray:
    """Return about `sample_size` rows from as many classes as possible, sampling classes by `weights` if given."""
    if weights is not None:
        return sample_by_class(images_per_class, sample_size, _MAX_WEIGHTED_IMAGES_PER_CLASS, weights)
    rows = sample_by_class(images_per_class, int(images_per_class.sum()), _MAX_IMAGES_PER_CLASS)
    return rows[sample_indices(len(rows), sample_size)]


def align_gallery(
    load_stack: Callable[[HostArray], ImageStack],
    image_count: int,
    sample_rows: HostArray,
    align_jointly: Callable[[ImageStack], Array],
    create_aligner: Callable[[ImageStack, Array], Callable[[ImageStack], GaussNewtonAligner]],
) -> Array:
    """Return the (image_count, 2, 3) transforms of the images that `load_stack` loads by row index.

    `align_jointly` returns the transforms of the images at `sample_rows`. `create_aligner` takes those images and
    transforms, and returns the function that aligns the remaining images.
    """
    sample_stack = load_stack(sample_rows)
    xp = get_namespace(sample_stack.images)
    sample_transforms = align_jointly(sample_stack)
    transforms = xp.empty((image_count, 2, 3), np.float32)
    transforms[xp.asarray(sample_rows)] = sample_transforms

    remaining_rows = np.setdiff1d(np.arange(image_count), sample_rows)
    if len(remaining_rows):
        align_to_sample = create_aligner(sample_stack, sample_transforms)
        (transforms[xp.asarray(remaining_rows)],) = map_rows(
            lambda chunk: [align_to_sample(load_stack(remaining_rows[chunk])).transforms],
            len(remaining_rows),
            _IMAGE_BYTES,
            get_device(sample_transforms),
        )
    return transforms
