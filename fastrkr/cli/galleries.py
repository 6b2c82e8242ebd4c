"""Opening gallery files, and enrolling galleries from directories of images."""

import re
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

import numpy as np

from fastrkr.cli.console import print_list, print_message
from fastrkr.cli.directories import find_labeled_images
from fastrkr.cli.faces import Face, FaceLocator, FaceSource
from fastrkr.device_selection import select_device
from fastrkr.embedders import Dlib
from fastrkr.gallery import storage
from fastrkr.gallery.check_cases import GALLERY_SUITES
from fastrkr.gallery.enrollment import EnrollmentResult, GalleryConfig, NoUsableImagesError, enroll_samples
from fastrkr.gallery.face_selection import select_faces
from fastrkr.gallery.gallery import Gallery
from fastrkr.gallery.labels import find_class_indices, normalize_label_text
from fastrkr.inputs.image_source import ImageFormat
from fastrkr.methods.identifier.method import IdentifierMethod
from fastrkr.typing import HostArray, Label


@dataclass
class LabeledFiles:
    """Image files with one label each."""

    paths: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    skipped_count: int = 0

    @classmethod
    def from_directory(cls, directory: Path) -> "LabeledFiles":
        return cls(*find_labeled_images(directory))

    def _select_faces(self, locator: FaceLocator, labels: list[Label], target: Gallery | GalleryConfig) -> list[Face]:
        """Return one face per file. Of several faces, the labeled person's is selected."""
        faces_per_image = locator.locate_all(self.paths)
        faces = [image_faces[0] for image_faces in faces_per_image]
        all_faces = [face for image_faces in faces_per_image for face in image_faces]
        face_counts = np.array(list(map(len, faces_per_image)))
        selections = select_faces(FaceSource(all_faces), face_counts, np.array(labels), target)

        lines = []
        for index, face_index, reason in selections:
            faces[index] = Face(self.paths[index], error=reason) if face_index is None else all_faces[face_index]
            if box := faces[index].box:
                lines.append(
                    f"{self.paths[index]}: 1 of {face_counts[index]}, at {box[0]:g}, {box[1]:g}, because {reason}"
                )
        print_list("One of several faces was selected", lines)
        return faces

    def _record_errors(self, errors: HostArray) -> None:
        lines = [f"{path}: {error}" for path, error in zip(self.paths, errors, strict=True) if error]
        print_list("Not enrolled", lines, len(lines))
        self.skipped_count = len(lines)

    def enroll(self, locator: FaceLocator | list[Face], target: Gallery | GalleryConfig) -> EnrollmentResult:
        """Enroll the files, print the invalid ones and set `skipped_count`. `locator` may list each file's face."""
        labels = parse_labels(target, self.labels) if isinstance(target, Gallery) else self.labels
        faces = self._select_faces(locator, labels, target) if isinstance(locator, FaceLocator) else locator
        try:
            result = enroll_samples(FaceSource(faces), labels, target, strict=False)
        except NoUsableImagesError as error:
            self._record_errors(error.errors)
            raise

        self._record_errors(result.errors)
        if missing_classes := sorted(set(self.labels) - set(compress(self.labels, result.errors == ""))):
            print_message(f"No image is valid for: {', '.join(missing_classes)}.")
        return result


def find_gallery_files(path: Path) -> LabeledFiles:
    """Return the labeled images in the directory `path`, or no images if `path` is a gallery file."""
    if not path.exists():
        raise ValueError(f"{path} does not exist; pass a gallery file, or a directory with a subdirectory per person.")
    return LabeledFiles.from_directory(path) if path.is_dir() else LabeledFiles()


def create_gallery_config(device: str, embedder_directory: Path | None) -> GalleryConfig:
    """Return the settings that the options --device and --embedder select."""
    device_selection = select_device(device, GALLERY_SUITES)
    embedder = None if embedder_directory is None else Dlib(embedder_directory)
    return GalleryConfig(IdentifierMethod(embedder=embedder), device_selection)


def read_gallery(path: Path, config: GalleryConfig) -> Gallery:
    """Read a gallery file with the device and the plug-ins of `config`. The file supplies all other settings."""
    plug_ins = {option: adapter.plug_in for option, adapter in config.method.plug_ins.items()}
    return storage.read_gallery(path, config.device_selection, plug_ins)[0]


def read_image_gallery(path: Path, config: GalleryConfig) -> Gallery:
    gallery = read_gallery(path, config)
    if not isinstance(gallery.input_format, ImageFormat):
        raise ValueError(f"{path} holds precomputed features, not images; open it with fastrkr.load in Python.")
    return gallery


def open_gallery(path: Path, files: LabeledFiles, locator: FaceLocator, config: GalleryConfig) -> Gallery:
    return files.enroll(locator, config).gallery if files.paths else read_image_gallery(path, config)


def describe_gallery(path: Path, gallery: Gallery) -> str:
    return f"{path} holds {len(gallery.enrollment)} images of {len(gallery.classes)} people."


def parse_labels(gallery: Gallery, names: list[str]) -> list[Label]:
    """Convert command-line arguments or directory names to labels of the gallery's type, which may be numeric."""
    has_numeric_labels = not isinstance(gallery.classes.item(0), str | bytes)

    def parse_label(name: str, class_index: int) -> Label:
        if class_index >= 0:
            return gallery.classes.item(class_index)
        if has_numeric_labels and not re.fullmatch(r"-?[0-9]+", name):
            raise ValueError(f"{name!r} is not an integer, but this gallery has numeric labels; pass an integer.")
        return int(name) if has_numeric_labels else name

    return list(map(parse_label, names, find_class_indices(gallery.classes, names, normalize_label_text).tolist()))
