"""Locating faces in image files: as whole images, in one fixed box, from a boxes file, or with a detector."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastrkr.backend import get_device_backend
from fastrkr.cli.box_index import BoxIndex, read_box_index
from fastrkr.cli.boxes_file import Box
from fastrkr.cli.console import print_list, show_progress
from fastrkr.cli.options import BoxOptions
from fastrkr.detection import create_detector, detect_faces
from fastrkr.detection.tiles import Detector
from fastrkr.inputs.boxes import WHOLE_IMAGE_BOX, TiltedBoxes
from fastrkr.inputs.grayscale import InvalidImageError
from fastrkr.inputs.image_source import ImageSource

NO_FACE_ERROR = "no face was found"


class Face(NamedTuple):
    path: str
    box: Box | None = None
    error: str = ""


class FaceSource(ImageSource):
    """One item per face. Error messages name an item by its path alone."""

    def __init__(self, faces: list[Face]) -> None:
        items = [InvalidImageError(face.error) if face.error else face.path for face in faces]
        boxes = None
        if any(face.box for face in faces):
            boxes = TiltedBoxes.from_rows(np.array([face.box or WHOLE_IMAGE_BOX for face in faces]))
        super().__init__(items, boxes)
        self.faces = faces

    def describe_item(self, index: int) -> str:
        return self.faces[index if self.image_indices is None else self.image_indices[index]].path


@dataclass(frozen=True)
class FaceLocator:
    box: Box | None = None
    box_index: BoxIndex | None = None
    detector: Detector | None = None

    @classmethod
    def from_options(cls, box_options: BoxOptions, images: list[str], *, with_labels: bool = False) -> "FaceLocator":
        uses_detector = box_options.detect or box_options.detector is not None
        if (box_options.box is not None) + (box_options.boxes is not None) + uses_detector > 1:
            raise ValueError("Pass only one of --box, --boxes and --detect.")
        if uses_detector:
            return cls(detector=create_detector(box_options.detector))
        if box_options.boxes:
            box_index = read_box_index(box_options.boxes, images, with_labels=with_labels)
            if not with_labels:  # `unselected` is not printed, because the file may cover other directories
                print_list(f"{box_options.boxes} lists photos that do not exist", box_index.missing, 5)
            return cls(box_index=box_index)
        if box_options.box is None:
            return cls()
        try:
            x, y, width, height = map(float, box_options.box.split(","))
        except ValueError:
            raise ValueError(f"--box is {box_options.box!r}; pass X,Y,WIDTH,HEIGHT in pixels.") from None
        return cls((x, y, width, height, 0))

    @property
    def batch_size(self) -> int:
        """The number of files that are located before their faces are identified, which takes a few seconds."""
        return 8192 if self.detector is None else 16 * get_device_backend("cpu").get_worker_count()

    def _detect_faces(self, path: str) -> list[Face]:
        assert self.detector is not None
        try:
            boxes = detect_faces(path, self.detector).tolist()
        except InvalidImageError as error:
            return [Face(path, error=str(error))]
        return [Face(path, tuple(box)) for box in boxes] or [Face(path, error=NO_FACE_ERROR)]

    def _look_up_faces(self, path: str) -> list[Face]:
        assert self.box_index is not None
        rows = self.box_index.rows.get(path, [])
        return [Face(path, row.box, row.error) for row in rows] or [Face(path, error="the boxes file does not list it")]

    def iter_faces(self, paths: list[str]) -> Iterator[list[Face]]:
        """Yield each file's faces, or a single entry with an error if it has none."""
        if self.detector is not None:
            return get_device_backend("cpu").map_chunks(self._detect_faces, paths)
        if self.box_index is not None:
            return map(self._look_up_faces, paths)
        return ([Face(path, self.box)] for path in paths)

    def locate_all(self, paths: list[str]) -> list[list[Face]]:
        """Return the faces of each file in a gallery or probe set, and show a progress bar."""
        faces_per_image = []
        with show_progress("Reading", len(paths)) as advance:
            for faces in self.restrict_to(paths).iter_faces(paths):
                faces_per_image.append(faces)
                advance(1)
        return faces_per_image

    def restrict_to(self, paths: list[str]) -> "FaceLocator":
        """Return the locator for a gallery or probe set. A set that the boxes file omits entirely consists of crops."""
        return self if self.box_index is None or any(path in self.box_index.rows for path in paths) else FaceLocator()
