"""dlib's HOG face detector, whose weights are built into the library."""

import math
import threading
from importlib import import_module
from importlib.util import find_spec

import numpy as np
from PIL import Image, ImageOps

from fastrkr.detection.tiles import create_face_boxes
from fastrkr.typing import HostArray

_UPSCALE_FACTOR = 2.25  # the detection window is 80 pixels wide; a factor of 2 misses one in six 36-pixel faces
_MIN_SCORE = -0.05  # dlib's default is 0, but on color images, where it uses the strongest channel
_MIN_TRUNCATED_SCORE = 0.0  # for a square that crosses the image border, which may be half of a bystander's face
# If no square inside the image reaches _MIN_SCORE, the best one is accepted that has at least this score, and whose
# box spans at least this fraction of the image height.
_MIN_PORTRAIT_SCORE = -0.5
_MIN_PORTRAIT_FRACTION = 0.25
_RESAMPLING = Image.Resampling.BILINEAR
_FILTER_TILTS = 0, 0, 0, -25, 25  # the tilt in degrees to which each of dlib's five filters responds most
# These convert dlib's square to a face box, so that both have the same mean on LFW.
_BOX_HEIGHT_RATIO = 1.24
_UPWARD_SHIFT = 0.04

# Detections lie on a coarse grid of positions and scales. Each face is therefore detected again in several patches,
# scaled so that its square has these sides, with every second patch mirrored. Averaging gains two points on lfw-5.
_PATCH_FACE_SIDES = 80, 83, 86, 89, 92, 95
_PATCH_SIDE = 136

_thread_state = threading.local()  # a detector stores its current image, so it is not thread-safe


def _detect_squares(image: Image.Image) -> HostArray:
    """Return (faces, 5) squares by descending score: center x, center y, side, tilt and score."""
    if not hasattr(_thread_state, "detector"):
        _thread_state.detector = import_module("dlib").get_frontal_face_detector()
    detections = zip(*_thread_state.detector.run(np.asarray(image), 0, _MIN_PORTRAIT_SCORE), strict=True)
    rows = [
        (rectangle.dcenter().x, rectangle.dcenter().y, rectangle.width(), _FILTER_TILTS[int(filter_index)], score)
        for rectangle, score, filter_index in detections
    ]
    return np.array(rows).reshape(-1, 5)


def _refine_square(image: Image.Image, square: HostArray) -> HostArray:
    x, y, side, _, score = square
    detections = [square]
    for index, face_side in enumerate(_PATCH_FACE_SIDES):
        radius = round(_PATCH_SIDE / 2 * side / face_side)
        left, top = round(x) - radius, round(y) - radius
        region = left, top, left + 2 * radius, top + 2 * radius
        patch = image.crop(region).resize((_PATCH_SIDE, _PATCH_SIDE), _RESAMPLING)
        for detection in _detect_squares(ImageOps.mirror(patch) if index % 2 else patch)[:1]:
            if index % 2:
                detection[0] = _PATCH_SIDE - detection[0]
                detection[3] = -detection[3]
            detection[:3] = detection[:3] * (2 * radius / _PATCH_SIDE) + (left, top, 0)
            detections.append(detection)
    return np.append(np.mean(detections, axis=0)[:4], score)


class HogDetector:
    accepts_color = False
    max_face_width = math.inf

    def __init__(self) -> None:
        if find_spec("dlib") is None:
            raise ImportError("Face detection requires fastrkr's 'detect' extra, which installs dlib-bin.")

    def __call__(self, pixels: HostArray) -> HostArray:
        image = Image.fromarray(pixels)
        squares = _detect_squares(
            image.resize((round(image.width * _UPSCALE_FACTOR), round(image.height * _UPSCALE_FACTOR)), _RESAMPLING)
        )
        squares[:, :3] /= _UPSCALE_FACTOR

        centers = squares[:, :2]
        is_inside = np.minimum(centers, image.size - centers).min(axis=1) >= squares[:, 2] / 2
        is_accepted = squares[:, 4] >= np.where(is_inside, _MIN_SCORE, _MIN_TRUNCATED_SCORE)
        if not (is_accepted & is_inside).any():
            is_large = _BOX_HEIGHT_RATIO * squares[:, 2] >= _MIN_PORTRAIT_FRACTION * image.height
            is_accepted[np.flatnonzero(is_large & is_inside)[:1]] = True

        squares = np.array([_refine_square(image, square) for square in squares[is_accepted]]).reshape(-1, 5)
        boxes = create_face_boxes(squares[:, :2], _BOX_HEIGHT_RATIO * squares[:, 2], squares[:, 3], _UPWARD_SHIFT)
        return np.column_stack([boxes, squares[:, 4]])
