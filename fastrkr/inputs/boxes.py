"""Validating the `boxes` argument: one box for all images, one per image, or a list per image.

Internally a box has five values: x, y, width, height, and the tilt of the face about the box's center, in degrees
clockwise. A fifth value from a caller is more likely a detector's confidence, so only `TiltedBoxes` can supply tilts.
"""

from typing import Any

import numpy as np

from fastrkr.backend import to_numpy
from fastrkr.typing import ArrayLike, HostArray

WHOLE_IMAGE_BOX = 0.0, 0.0, 0.0, 0.0, np.inf
"""The sentinel for an image without a box, in an array of other images' boxes."""
_BOXES_HINT = "pass one (x, y, width, height) for all images, one per image, or a list of them per image"


class TiltedBoxes(np.ndarray[Any, np.dtype[np.float64]]):
    """A (faces, 4) array of boxes with their `tilts`. Only indexing by rows preserves the tilts."""

    tilts: HostArray | None = None

    @classmethod
    def from_rows(cls, rows: HostArray) -> "TiltedBoxes":
        boxes = np.array(rows[..., :4], np.float64).view(cls)
        boxes.tilts = np.array(rows[..., 4], np.float64)
        return boxes

    def __getitem__(self, index: Any) -> Any:
        selected = np.asarray(self)[index]
        if self.tilts is None or self.ndim != 2 or isinstance(index, tuple) or index is None or np.ndim(index) > 1:
            return selected
        return self.from_rows(np.concatenate([selected, self.tilts[index][..., None]], axis=-1))

    def __reduce__(self) -> Any:
        return (np.array, (np.asarray(self),)) if self.tilts is None else (self.from_rows, (to_box_array(self),))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def to_box_array(boxes: Any) -> HostArray:
    """Return `boxes` as (..., 5) float64 with tilts. Raises a ValueError unless it is a regular array of boxes."""
    if boxes is None:
        return np.array(WHOLE_IMAGE_BOX)
    if isinstance(boxes, list | tuple) and any(box is None or isinstance(box, TiltedBoxes) for box in boxes):
        return np.stack([to_box_array(box) for box in boxes])

    try:
        array = np.asarray(to_numpy(boxes), np.float64)
    except TypeError as error:
        raise ValueError(error) from None
    if array.shape == (0,):
        return array.reshape(0, 5)
    if array.shape[-1:] != (4,):
        raise ValueError(f"boxes has shape {array.shape}; pass (x, y, width, height) along its last axis.")

    tilts = getattr(boxes, "tilts", None)
    return np.concatenate([array, np.broadcast_to(0 if tilts is None else tilts, array.shape[:-1])[..., None]], axis=-1)


def _to_box_array_or_none(boxes: Any) -> HostArray | None:
    try:
        return to_box_array(boxes)
    except ValueError:
        return None


def get_per_image_boxes(boxes: ArrayLike | None) -> Any:
    """Return `boxes` as a sequence with one entry per image, or None if it applies to all images."""
    array = _to_box_array_or_none(boxes)
    if array is None:
        return boxes if isinstance(boxes, list | tuple) or (isinstance(boxes, np.ndarray) and boxes.ndim) else None
    if array.ndim > 2:
        return list(map(TiltedBoxes.from_rows, array))
    return TiltedBoxes.from_rows(array) if array.ndim == 2 else None


def check_boxes(boxes: ArrayLike, image_count: int) -> tuple[HostArray, HostArray | None]:
    """Return the (P, 5) boxes with tilts, and each box's image index, or None if every image has exactly one box."""
    array = _to_box_array_or_none(boxes)
    if array is not None and array.shape in ((5,), (image_count, 5)):
        return np.broadcast_to(array.reshape(-1, 5), (image_count, 5)), None
    if image_count == 1 and array is not None and array.ndim == 2:
        return array, np.zeros(len(array), np.int64)

    per_image_boxes = get_per_image_boxes(boxes)
    entry_arrays = [] if per_image_boxes is None else list(map(_to_box_array_or_none, per_image_boxes))
    rows = [entry.reshape(-1, 5) for entry in entry_arrays if entry is not None and entry.ndim <= 2]
    if not image_count or len(rows) != image_count or len(entry_arrays) != image_count:
        raise ValueError(f"boxes has shape {_get_shape(boxes)} for {image_count} images; {_BOXES_HINT}.")

    boxes_per_image = np.array(list(map(len, rows)))
    image_indices = None if (boxes_per_image == 1).all() else np.arange(image_count).repeat(boxes_per_image)
    return np.concatenate(rows), image_indices


def _get_shape(boxes: Any) -> tuple[int, ...]:
    try:
        return to_numpy(boxes).shape
    except (TypeError, ValueError):  # ragged lists
        return (len(boxes),) if isinstance(boxes, list | tuple) else ()


def is_whole_image(boxes: HostArray) -> HostArray:
    return (boxes == WHOLE_IMAGE_BOX).all(axis=1)


def create_rotation_matrices(tilts: HostArray) -> HostArray:
    """Return (N, 2, 2) matrices that map a vector in the upright face to image coordinates."""
    cos, sin = np.cos(np.radians(tilts)), np.sin(np.radians(tilts))
    return np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)


def compute_visible_fractions(boxes: HostArray, image_shapes: HostArray) -> HostArray:
    """Return the fraction of each box's area inside its (height, width) image, or NaN for an empty box."""
    corners = boxes[:, :2]
    sides = boxes[:, 2:4]
    with np.errstate(all="ignore"):
        return ((np.minimum(corners + sides, image_shapes[..., ::-1]) - np.maximum(corners, 0)).clip(0) / sides).prod(
            axis=1
        )
