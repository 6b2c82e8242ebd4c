"""Rendering the report's images as data URIs."""

import base64
import io
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image

from fastrkr.alignment.geometry import create_image_stack, to_frame_coordinates
from fastrkr.inputs.boxes import TiltedBoxes, is_whole_image
from fastrkr.inputs.cropping import load_item
from fastrkr.inputs.grayscale import InvalidImageError, to_uint8
from fastrkr.inputs.image_source import ImageSource
from fastrkr.report.results import PhotoResult, ReportData
from fastrkr.typing import HostArray, Shape

_OVERLAY_COLOR = 230, 57, 23
_MAX_OVERVIEW_SIDE = 900  # pixels; an overview of this size takes about 70 kB
_MAX_FACE_AREA_FRACTION = 0.6  # an image whose boxes all cover more than this is a crop, and gets no overview


class Overview(NamedTuple):
    """A downscaled copy of a whole photo."""

    uri: str
    size: tuple[int, int]
    boxes: HostArray
    """(faces, 4): x, y, width and height, in percent of the photo's width and height."""


class RenderedPhoto(NamedTuple):
    overview: Overview | None
    crop_uris: list[str]
    """The aligned crop of each face."""
    weight_uris: list[str | None]
    """The overlay of each face's block weights, or None if the method has no block grid."""


def _encode_data_uri(image: Image.Image, image_type: str, quality: int = 85) -> str:
    buffer = io.BytesIO()
    image.save(buffer, image_type, quality=quality)
    return f"data:image/{image_type};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _render_face(face: HostArray) -> str:
    """Return the face as a JPEG, scaled to a maximum of 255 because some faces are nearly black."""
    pixels = face * (255 / max(float(face.max()), 1))
    return _encode_data_uri(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), "jpeg")


def _read_thumbnail(item: object) -> Image.Image:
    with load_item(item, (_MAX_OVERVIEW_SIDE // 4,) * 2, allow_downscale=True, keep_color=True) as photo:
        image = Image.fromarray(to_uint8(photo.pixels, keep_color=True))
    image.thumbnail((_MAX_OVERVIEW_SIDE, _MAX_OVERVIEW_SIDE))
    return image


def render_photo(report: ReportData, photo: PhotoResult) -> RenderedPhoto | None:
    """Return the images for a photo's card, or None if the photo can no longer be read."""
    boxes = None if photo.faces[0].box is None else np.array([face.box for face in photo.faces])
    source = ImageSource([photo.item] * len(photo.faces), None if boxes is None else TiltedBoxes.from_rows(boxes))
    frames = source.read(slice(0, len(source)), report.image_format, "cpu")
    if frames.errors.any():
        return None

    crops = frames.data
    if photo.faces[0].transform is not None:
        transforms = np.array([face.transform for face in photo.faces])
        frame_transforms = to_frame_coordinates(transforms, frames.boxes)
        crops = create_image_stack(frames).warp(frame_transforms, report.image_format.shape)[:, 0]

    relative_boxes = frames.boxes[:, :4] / np.tile(frames.image_shapes[:, ::-1], 2)
    has_background = relative_boxes[:, 2:].prod(axis=1).min() < _MAX_FACE_AREA_FRACTION
    overview = None
    if has_background and boxes is not None and not is_whole_image(boxes).all():
        with suppress(InvalidImageError):
            image = _read_thumbnail(photo.item)
            overview = Overview(_encode_data_uri(image, "jpeg", 70), image.size, 100 * relative_boxes)

    weight_uris = [render_weights(face.weights, report.gallery.matcher.block_grid) for face in photo.faces]
    return RenderedPhoto(overview, list(map(_render_face, crops)), weight_uris)


def render_portrait(report: ReportData, class_index: int) -> str:
    """Return the brightest of the class's first 20 images."""
    enrollment = report.gallery.enrollment
    start, stop = enrollment.class_layout.class_offsets[class_index : class_index + 2]
    faces = report.image_format.remove_margin(enrollment.samples.data[start : min(stop, start + 20)])
    return _render_face(faces[faces.mean(axis=(1, 2)).argmax()])


def render_weights(weights: HostArray | None, grid: Shape | None) -> str | None:
    """Return a PNG with one pixel per block, whose opacity rises as the block's weight falls.

    The scale is logarithmic, because about half of an unoccluded face has intermediate weights.
    """
    if not grid or weights is None:
        return None

    weights = weights[: grid[0] * grid[1]].reshape(grid)
    pixels = np.empty((*grid, 4), np.uint8)
    pixels[..., :3] = _OVERLAY_COLOR
    pixels[..., 3] = 170 * np.clip(-np.log10(weights + 1e-9) / 2.5, 0, 1) ** 1.5
    return _encode_data_uri(Image.fromarray(pixels), "png")
