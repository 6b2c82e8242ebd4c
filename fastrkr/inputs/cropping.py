"""Cropping boxes from images, and resampling them to frames of one size."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from fastrkr.backend import as_array, get_backend, get_namespace, to_numpy
from fastrkr.inputs.boxes import compute_visible_fractions, create_rotation_matrices, is_whole_image
from fastrkr.inputs.decoding import DecodedImage, ImageLayout, decode_image
from fastrkr.inputs.grayscale import NON_FINITE_ERROR, InvalidImageError, is_image_shape, to_grayscale
from fastrkr.inputs.items import ENCODED_TYPES
from fastrkr.inputs.source import Frames, create_empty_messages
from fastrkr.typing import Array, HostArray, Shape

MIN_SIDE = 10
_MAX_BOX_COORDINATE = 1e9  # in pixels; a box beyond it is invalid anyway
_MAX_STACKED_VALUES = 1 << 16  # per image; up to this size, copying it into a stack is faster than cropping it alone


def _find_box_errors(boxes: HostArray, image_shapes: HostArray) -> HostArray:
    sides = boxes[:, 2:4]
    errors = create_empty_messages(len(boxes))
    errors[~(compute_visible_fractions(boxes, image_shapes) >= 0.5)] = "over 50% of its box is outside the image"
    errors[sides.min(axis=1) < MIN_SIDE] = f"the face is under {MIN_SIDE} pixels wide or high"
    errors[~(np.isfinite(boxes).all(axis=1) & (sides > 0).all(axis=1))] = "the image or its box is empty"
    return errors


def _resample_tilted_boxes(gray: Array, boxes: HostArray, shape: Shape, margin: int) -> Array:
    """Return the upright frame of each tilted box.

    The enclosing square is first resampled at twice the frame's resolution, so that the rotation adds little blur.
    """
    frame_shape = shape[0] + 2 * margin, shape[1] + 2 * margin
    pixel_steps = boxes[:, 2:4] / shape[::-1]
    square_sides = np.hypot(*(pixel_steps * frame_shape[::-1]).T)[:, None]
    squares = np.hstack([boxes[:, :2] + boxes[:, 2:4] / 2 - square_sides / 2, square_sides, square_sides])
    resampled_side = 2 * round(np.hypot(*frame_shape))
    backend = get_backend(gray)
    resampled = backend.resample(gray, squares, (resampled_side, resampled_side))

    linear = create_rotation_matrices(boxes[:, 4]) * (pixel_steps * resampled_side / square_sides)[:, None]
    shifts = (resampled_side - 1) / 2 - linear @ ((np.array(frame_shape[::-1]) - 1) / 2)
    transforms = get_namespace(gray).asarray(np.concatenate([linear, shifts[:, :, None]], axis=2), np.float32)
    out = backend.empty((len(boxes), 1, *frame_shape), np.float32)
    backend.warp(resampled[:, None], None, False, transforms, None, False, out, None)
    return (out[:, 0] + 0.5).astype(np.uint8)


def _resample_boxes(gray: Array, boxes: HostArray, shape: Shape, margin: int) -> Array:
    """Resample each box to `shape`, with `margin` frame pixels on each side."""
    if len(tilted_rows := np.flatnonzero(boxes[:, 4])):
        rows = get_namespace(gray).asarray(tilted_rows)
        pixels = _resample_boxes(gray, boxes * (1, 1, 1, 1, 0), shape, margin).copy()
        pixels[rows] = _resample_tilted_boxes(gray[rows] if len(gray) > 1 else gray, boxes[tilted_rows], shape, margin)
        return pixels

    boxes = boxes[:, :4]
    if not margin and gray.shape[1:] == shape and (boxes == (0, 0, shape[1], shape[0])).all():
        return gray

    border = boxes[:, 2:] / shape[::-1] * margin
    outer_boxes = np.concatenate([boxes[:, :2] - border, boxes[:, 2:] + 2 * border], axis=1)
    return get_backend(gray).resample(gray, outer_boxes, (shape[0] + 2 * margin, shape[1] + 2 * margin))


def to_image_array(item: object) -> Array:
    if isinstance(item, InvalidImageError):  # an earlier stage, such as a detector, has rejected it
        raise InvalidImageError(*item.args)
    if item is None:
        raise InvalidImageError("it is None")

    try:
        array = as_array(item)
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.dtype.kind not in "buif" or not is_image_shape(array.shape):
        raise InvalidImageError(
            f"it is a {type(item).__name__} of shape {array.shape} and dtype {array.dtype}, "
            "not a path, a file, bytes, a PIL image, or an array of shape (height, width) or (height, width, channels)"
        )
    return array


def load_item(
    item: object, min_shape: Shape, boxes: HostArray | None = None, **decode_options: bool
) -> AbstractContextManager[DecodedImage]:
    """Return a context with the pixels of any item on the host. The other arguments are those of `decode_image`."""
    if isinstance(item, ENCODED_TYPES):
        valid_boxes = boxes[:, :4] if boxes is not None and (np.abs(boxes) < _MAX_BOX_COORDINATE).all() else None
        return decode_image(item, min_shape, valid_boxes, **decode_options)

    array = to_numpy(to_image_array(item))
    return nullcontext(DecodedImage(array, ImageLayout.from_shape(*array.shape[:2]), ""))


def crop_stack(
    stack: Array, boxes: HostArray | None, shape: Shape, margin: int, layout: ImageLayout | None = None
) -> Frames:
    """Crop one box from each image, or several boxes from a stack of one image.

    `layout` locates the pixels within the original images. If it is None, `stack` holds whole images.
    """
    layout = layout or ImageLayout.from_shape(*stack.shape[1:3])
    image_shapes = np.tile(layout.shape, (len(stack if boxes is None else boxes), 1))
    whole_boxes = np.concatenate([0.0 * image_shapes, image_shapes[:, ::-1], 0.0 * image_shapes[:, :1]], axis=1)
    boxes = whole_boxes if boxes is None else np.where(is_whole_image(boxes)[:, None], whole_boxes, boxes)
    errors = _find_box_errors(boxes, image_shapes)

    if not stack.size:
        stack = get_namespace(stack).zeros((len(stack), *shape), np.uint8)
    gray, is_finite = to_grayscale(stack)
    if is_finite is not None:
        errors[(errors == "") & ~to_numpy(is_finite)] = NON_FINITE_ERROR

    x, y, width, height = layout.extent
    scales = (gray.shape[2] / max(width, 1), gray.shape[1] / max(height, 1)) * 2 + (1,)
    scaled_boxes = np.where((errors == "")[:, None], (boxes - (x, y, 0, 0, 0)) * scales, (0, 0, 1, 1, 0))
    if len(gray) == len(boxes):
        pixels = _resample_boxes(gray, scaled_boxes, shape, margin)
    else:
        pixels = np.concatenate([_resample_boxes(gray, box[None], shape, margin) for box in scaled_boxes])
    return Frames(pixels, errors, create_empty_messages(len(boxes)), boxes, image_shapes)


def is_same_image(item: object, other: object) -> bool:
    return item is other or (isinstance(item, str | os.PathLike) and type(item) is type(other) and item == other)


def _iter_image_runs(items: Sequence[object]) -> Iterator[slice]:
    """Yield a slice for each run of consecutive items that are the same image, as for its several boxes."""
    start = 0
    for index in range(1, len(items) + 1):
        if index == len(items) or not is_same_image(items[start], items[index]):
            yield slice(start, index)
            start = index


def crop_items(items: Sequence[object], boxes: HostArray | None, shape: Shape, margin: int) -> Frames:
    """Crop a list of items on the host.

    An image with several boxes is decoded once. Small images of one layout, shape and dtype are cropped as one stack.
    """
    pixels = np.zeros((len(items), shape[0] + 2 * margin, shape[1] + 2 * margin), np.uint8)
    errors, notes = create_empty_messages(len(items)), create_empty_messages(len(items))
    frames = Frames(pixels, errors, notes, np.zeros((len(items), 5)), np.zeros((len(items), 2), int))

    def crop_rows(rows: slice | list[int], stack: HostArray, layout: ImageLayout) -> None:
        cropped = crop_stack(stack, None if boxes is None else boxes[rows], shape, margin, layout)
        for name in ("data", "errors", "boxes", "image_shapes"):
            getattr(frames, name)[rows] = getattr(cropped, name)

    groups: defaultdict[tuple[Any, ...], dict[int, HostArray]] = defaultdict(dict)
    for run in _iter_image_runs(items):
        try:
            with load_item(items[run.start], shape, None if boxes is None else boxes[run]) as image:
                frames.notes[run] = image.note
                if image.pixels.size > _MAX_STACKED_VALUES:
                    crop_rows(run, image.pixels[None], image.layout)
                else:
                    group_key = image.layout, image.pixels.shape, image.pixels.dtype
                    groups[group_key].update(dict.fromkeys(range(run.start, run.stop), image.pixels))
        except InvalidImageError as error:
            frames.errors[run] = str(error)

    for (layout, *_), images in groups.items():
        crop_rows(list(images), np.stack(list(images.values())), layout)
    return frames
