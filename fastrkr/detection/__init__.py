"""Face detection with dlib or OpenCV. It always runs on the CPU."""

import os
from pathlib import Path

import numpy as np

from fastrkr.detection.hog import HogDetector
from fastrkr.detection.tiles import Detector, search_tiles
from fastrkr.detection.yunet import YuNetDetector
from fastrkr.inputs.boxes import TiltedBoxes
from fastrkr.inputs.cropping import load_item
from fastrkr.inputs.grayscale import InvalidImageError, to_uint8
from fastrkr.inputs.items import materialize_item
from fastrkr.typing import HostArray

_FULL_RESOLUTION = 1 << 30, 1 << 30
_MIN_TILT = 10  # degrees; a detector's estimate is no more accurate, and alignment corrects smaller angles


def create_detector(model: str | os.PathLike[str] | None) -> Detector:
    """Return the detector for `model`. Raises if its library or file is missing, or the file is not a YuNet model."""
    return HogDetector() if model is None else YuNetDetector(Path(model))


def detect_faces(image: object, detector: Detector) -> HostArray:
    """Return (faces, 5) boxes and tilts, rounded to integers, largest first."""
    with load_item(materialize_item(image), _FULL_RESOLUTION, keep_color=detector.accepts_color) as decoded:
        pixels = to_uint8(decoded.pixels, keep_color=detector.accepts_color) if decoded.pixels.size else decoded.pixels

    faces = search_tiles(detector, pixels)
    faces[np.abs(faces[:, 4]) < _MIN_TILT, 4] = 0
    return faces[np.argsort(-faces[:, 2], kind="stable")].round() + 0.0  # adding 0.0 turns -0.0 into 0.0


def detect(image: object, model: str | os.PathLike[str] | None = None) -> TiltedBoxes:
    """Detect the faces in an image of any size.

    Parameters
    ----------
    image : array, PIL image, path, bytes or open file
        One image. An array is RGB or grayscale.
    model : path, optional
        A YuNet model file for OpenCV, which also detects masked and non-frontal faces. It requires the `opencv` extra.
        The default is dlib's HOG detector, which detects frontal faces at least 36 pixels wide. It requires the
        `detect` extra, and no download.

    Returns
    -------
    (faces, 4) float64 array
        The x, y, width and height of each face in the upright image, largest first, framed as the classifiers expect.
        Its attribute `tilts` holds each face's in-plane rotation, in degrees clockwise. A classifier that receives this
        array, or rows of it, starts from those angles.

    Raises
    ------
    ValueError
        If `image` is invalid, or `model` is not a YuNet file.

    Examples
    --------
    >>> matches = model.identify([photo], fastrkr.detect(photo))  # one row per face
    """
    detector = create_detector(model)
    try:
        return TiltedBoxes.from_rows(detect_faces(image, detector))
    except InvalidImageError as error:
        raise ValueError(f"image is invalid: {error}.") from None
