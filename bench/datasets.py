"""Loaders for the face data sets under FASTRKR_DATA, in their authors' layouts. docs/accuracy.md lists the layouts."""

import os
import re
import zipfile
import zlib
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

LFW_CROP = (37, 33, 176, 192)
"""The x, y, width and height to which `load_lfw_large` and `load_majority_class` crop a photo, to save memory."""
MAJORITY_CLASS = "Colin_Powell"
"""The LFW class that makes a gallery imbalanced."""

_SUBSET_ANGLES = 12, 25, 52, 77  # the boundaries of Yale B's five subsets, in degrees between the light and the camera
_SOURCES = {
    "yale": "CroppedYale/, the cropped images of the Extended Yale Face Database B, from "
    "http://vision.ucsd.edu/~leekc/ExtYaleDatabase/ExtYaleB.html",
    "orl": "orl/, with s1/ to s40/, the ORL Database of Faces, from https://cam-orl.co.uk/facedatabase.html",
    "lfw": "lfw/, all of Labeled Faces in the Wild (lfw.tgz, not aligned), from http://vis-www.cs.umass.edu/lfw/",
    "mfr2": "mfr2/, with its mfr2_labels.txt, from https://github.com/aqeelanwar/MaskTheFace",
    "baboon": "4.2.03.tiff, the baboon of the USC-SIPI image database, from https://sipi.usc.edu/database/",
}


class MissingDataError(SystemExit):
    """A data set is missing. As a `SystemExit`, it ends a script with its message and no traceback."""

    def __init__(self, name):
        root = os.environ.get("FASTRKR_DATA")
        prefix = f"FASTRKR_DATA={root} does not contain" if root else "Set FASTRKR_DATA to a directory that contains"
        super().__init__(f"{prefix} {_SOURCES[name]}")


def _find_files(*patterns):
    """Return the matches of the first pattern that has any, in natural order. A data set may be in a subdirectory."""
    root = os.environ.get("FASTRKR_DATA")
    for pattern in [*patterns, *(f"*/{pattern}" for pattern in patterns)] if root else []:
        if paths := [path for path in Path(root).glob(pattern) if not path.name.startswith(".")]:
            return sorted(paths, key=lambda path: (path.parent.name, len(path.name), path.name))
    return []


def _read_grayscale(file):
    return np.asarray(Image.open(file).convert("L"))


def _read_cropped_yale(paths, size):
    height, width = map(int, size.split("x"))
    paths = sorted(paths, key=lambda path: path.name)
    labels, *angles = np.array([re.findall(r"yaleB(\d+)_P00A(.\d+)E(.\d+)", path.name)[0] for path in paths], int).T
    off_axis_angles = np.degrees(np.arccos(np.cos(np.radians(angles)).prod(axis=0))).round(6)
    images = [Image.open(path).convert("L").resize((width, height), Image.Resampling.BICUBIC) for path in paths]
    return np.stack(images), labels.astype(np.int32), 1 + np.searchsorted(_SUBSET_ANGLES, off_axis_angles)


@cache
def load_yale(size="96x84"):
    """Return Yale B's images, labels and lighting subsets (1 to 5)."""
    if archives := _find_files(f"yaleb_{size}.npz"):
        with np.load(archives[0]) as archive:
            return archive["images"], archive["labels"], archive["subset"]
    if paths := _find_files("yaleB*/yaleB*_P00A*E*[0-9].pgm"):  # excludes _Ambient.pgm and .bad
        return _read_cropped_yale(paths, size)
    raise MissingDataError("yale")


def _find_lfw_paths_by_class():
    paths_by_class = {}
    for path in _find_files("lfw/*/*.jpg"):
        paths_by_class.setdefault(path.parent.name, []).append(path)
    return paths_by_class


def _find_mfr2_paths(is_masked):
    if paths := _find_files(f"mfr2/{'masked' if is_masked else 'bare'}/*/*.jpg"):
        return paths

    for labels_file in _find_files("mfr2_labels.txt"):
        for line in filter(str.strip, labels_file.read_text().splitlines()):
            name, number, mask_type = map(str.strip, line.split(","))
            if (mask_type != "no-mask") == is_masked:
                paths.append(labels_file.parent / name / f"{name}_{int(number):04}.png")
    return sorted(paths, key=lambda path: (path.parent.name, path.name))


def find_paths(name):
    """Return the image paths of "orl", "mfr2/bare", "mfr2/masked", or "lfw" (its 168 classes with 6 to 10 images)."""
    if name == "lfw":
        paths = [path for group in _find_lfw_paths_by_class().values() if 6 <= len(group) <= 10 for path in group]
    elif name == "orl":
        paths = _find_files("s[0-9]*/[0-9]*.pgm")
    else:
        paths = _find_mfr2_paths(name == "mfr2/masked")
    if not paths:
        raise MissingDataError(name.partition("/")[0])
    return paths


@cache
def load_faces(name):
    """Return the grayscale images at `find_paths(name)`, their labels, and each image's index within its class."""
    paths = find_paths(name)
    labels = np.array([path.parent.name for path in paths])
    return np.stack(list(map(_read_grayscale, paths))), labels, np.arange(len(labels)) - np.searchsorted(labels, labels)


def _require_full_lfw():
    if MAJORITY_CLASS not in (paths_by_class := _find_lfw_paths_by_class()):
        raise MissingDataError("lfw")
    return paths_by_class


def _read_lfw_crops(paths):
    left, top, width, height = LFW_CROP
    return np.stack([_read_grayscale(path)[top : top + height, left : left + width].copy() for path in paths])


@cache
def load_lfw_large():
    """Return the images and labels of LFW's classes with at most 10 images, except about half of those with 3 to 5."""
    if archives := _find_files("lfw_large.zip"):
        with zipfile.ZipFile(archives[0]) as archive:
            names = sorted(name.split("/") for name in archive.namelist() if name.endswith(".jpg"))
            return np.stack([_read_grayscale(archive.open("/".join(name))) for name in names]), np.array(names)[:, 0]

    paths = [
        path
        for name, class_paths in _require_full_lfw().items()
        if len(class_paths) <= 10 and not (3 <= len(class_paths) <= 5 and zlib.crc32(name.encode()) % 2)
        for path in class_paths
    ]
    return _read_lfw_crops(paths), np.array([path.parent.name for path in paths])


@cache
def load_majority_class():
    """Return the first 100 images of `MAJORITY_CLASS`, which no other loader includes."""
    if paths := _find_files("lfw_prolific/*.jpg"):
        return np.stack(list(map(_read_grayscale, paths)))
    return _read_lfw_crops(_require_full_lfw()[MAJORITY_CLASS][:100])


def load_baboon():
    if paths := _find_files("baboon.png", "4.2.03.tiff"):
        return Image.open(paths[0])
    raise MissingDataError("baboon")
