"""Detecting faces of any size in bounded memory, over the tiles of an image pyramid."""

import math
from collections.abc import Iterator
from typing import Protocol

import numpy as np
from PIL import Image

from fastrkr.inputs.boxes import compute_visible_fractions
from fastrkr.typing import HostArray

_MIN_LEVEL_SIDE = 20
_MIN_VISIBLE_FRACTION = 0.55  # of a box's area, so that the box is still valid after rounding
_MAX_TILE_PIXELS = 6_500_000  # a detector call on this many takes about 0.6 GB
_PYRAMID_FACTOR = 4
_TILE_OVERLAP = 320  # pixels; a wider face is at least 80 pixels wide on the next level
_MIN_DOWNSCALED_FACE_WIDTH = 60  # pixels; a narrower face is located more accurately on the previous level
_MAX_OVERLAP_FRACTION = 0.5  # of the smaller box; a part of a face, or the same face on two levels, overlaps more


class Detector(Protocol):
    accepts_color: bool
    max_face_width: float
    """The width in pixels of the largest face that is detected reliably."""

    def __call__(self, pixels: HostArray) -> HostArray:
        """Return (faces, 6) for uint8 grayscale or RGB `pixels`: x, y, width, height, tilt and confidence."""


def _split_axis(length: int, max_length: int) -> Iterator[slice]:
    tile_count = max(math.ceil((length - _TILE_OVERLAP) / (max_length - _TILE_OVERLAP)), 1)
    step = math.ceil((length - _TILE_OVERLAP) / tile_count)
    return (slice(index * step, (index + 1) * step + _TILE_OVERLAP) for index in range(tile_count))


def _iter_tiles(height: int, width: int) -> Iterator[tuple[slice, slice]]:
    max_height = (
        height if height * width <= _MAX_TILE_PIXELS else max(math.isqrt(_MAX_TILE_PIXELS), _MAX_TILE_PIXELS // width)
    )
    for rows in _split_axis(height, max(max_height, _TILE_OVERLAP + 1)):
        for columns in _split_axis(width, max(_MAX_TILE_PIXELS // (rows.stop - rows.start), _TILE_OVERLAP + 1)):
            yield rows, columns


def _suppress_overlaps(faces: HostArray) -> HostArray:
    """Return `faces` without those that overlap an earlier one that is kept (non-maximum suppression)."""
    starts = faces[:, :2]
    ends = starts + faces[:, 2:4]
    areas = faces[:, 2:4].prod(axis=1)
    kept: list[int] = []
    for index in range(len(faces)):
        overlaps = (np.minimum(ends[kept], ends[index]) - np.maximum(starts[kept], starts[index])).clip(0).prod(axis=1)
        if not (overlaps > _MAX_OVERLAP_FRACTION * np.minimum(areas[kept], areas[index])).any():
            kept.append(index)
    return faces[kept]


def search_tiles(detector: Detector, pixels: HostArray) -> HostArray:
    """Return (faces, 5) boxes and tilts, for the faces that are mostly inside the image."""
    image_shape = np.array(pixels.shape[:2])
    level_faces = [np.empty((0, 6))]
    scale = 1
    while min(pixels.shape[:2]) >= _MIN_LEVEL_SIDE:
        tiles = list(_iter_tiles(*pixels.shape[:2]))
        tile_faces = []
        for rows, columns in tiles:
            tile_faces.append(detector(np.ascontiguousarray(pixels[rows, columns])))
            tile_faces[-1][:, :2] += columns.start, rows.start

        faces = np.concatenate(tile_faces)
        faces = faces[faces[:, 2] >= _MIN_DOWNSCALED_FACE_WIDTH] if scale > 1 else faces
        faces[:, :4] *= scale
        level_faces.append(faces[np.argsort(-faces[:, 5], kind="stable")])

        if len(tiles) == 1 and min(pixels.shape[:2]) <= detector.max_face_width:
            break
        pixels = np.asarray(Image.fromarray(pixels).reduce(_PYRAMID_FACTOR))
        scale *= _PYRAMID_FACTOR

    faces = np.concatenate(level_faces[::-1])  # a finer level may detect only a part of a large face
    return _suppress_overlaps(faces[compute_visible_fractions(faces, image_shape) > _MIN_VISIBLE_FRACTION])[:, :5]


def create_face_boxes(centers: HostArray, heights: HostArray, tilts: HostArray, upward_shift: float) -> HostArray:
    """Return (faces, 5) boxes and tilts, with LFW's aspect ratio.

    Each box's center is `upward_shift` times its height above `centers`, along the vertical axis of the face.
    """
    angles = np.radians(tilts)
    sides = heights[:, None] * (116 / 127, 1)
    centers = centers + upward_shift * heights[:, None] * np.column_stack([np.sin(angles), -np.cos(angles)])
    return np.column_stack([centers - sides / 2, sides, tilts])
