"""The frame in which faces are aligned, and conversions between its coordinates and those of the input image."""

import numpy as np

from fastrkr.alignment import similarity
from fastrkr.alignment.aligner import ImageStack
from fastrkr.backend import get_namespace, to_numpy
from fastrkr.inputs.boxes import create_rotation_matrices
from fastrkr.inputs.source import Frames
from fastrkr.typing import Array, HostArray

FRAME_SHAPE = 144, 132
MARGIN = 24
FACE_SHAPE = FRAME_SHAPE[0] - 2 * MARGIN, FRAME_SHAPE[1] - 2 * MARGIN


def create_image_stack(frames: Frames) -> ImageStack:
    """Return `frames` as a stack whose bounds exclude the margin that is outside the input image, ignoring tilt."""
    corner = frames.boxes[:, :2]
    scale = FACE_SHAPE[::-1] / np.maximum(frames.boxes[:, 2:4], 1)
    with np.errstate(invalid="ignore"):  # an invalid image's box is not finite
        bounds = np.concatenate(
            [MARGIN - corner * scale, MARGIN + (frames.image_shapes[:, ::-1] - corner) * scale - 1], axis=1
        )
    bounds = np.nan_to_num(bounds).clip(0, (FRAME_SHAPE[1] - 1, FRAME_SHAPE[0] - 1) * 2).astype(np.float32)
    return ImageStack(frames.data[:, None], get_namespace(frames.data).asarray(bounds))


def to_image_coordinates(transforms: Array, boxes: HostArray) -> HostArray:
    """Convert face-to-frame `transforms` to face-to-image transforms, for the images that `boxes` refer to."""
    with np.errstate(invalid="ignore"):
        linear = create_rotation_matrices(boxes[:, 4]) * (boxes[:, 2:4] / FACE_SHAPE[::-1])[:, None]
        shift = boxes[:, :2] + boxes[:, 2:4] / 2 - 0.5 - linear @ ((np.array(FRAME_SHAPE[::-1]) - 1) / 2)
        frame_to_image = np.concatenate([linear, shift[:, :, None]], axis=2)
        return similarity.compose(frame_to_image, to_numpy(transforms)[: len(boxes)])


def to_frame_coordinates(transforms: HostArray, boxes: HostArray) -> HostArray:
    """Convert face-to-image `transforms` to face-to-frame transforms. This inverts `to_image_coordinates`."""
    frame_to_image = to_image_coordinates(
        similarity.create_centered(FACE_SHAPE, FACE_SHAPE, np.zeros(len(boxes))), boxes
    )
    return similarity.compose(similarity.invert(frame_to_image), transforms).astype(np.float32)
