"""Matching the rows of a boxes file to image paths."""

import os
from collections import defaultdict
from pathlib import Path, PurePath
from typing import NamedTuple
from unicodedata import normalize

from fastrkr.cli.boxes_file import BoxRow, read_box_rows


class BoxIndex(NamedTuple):
    rows: dict[str, list[BoxRow]]
    """The rows of each listed image, by image path."""
    missing: list[str]
    """A message for each row whose file does not exist."""
    unselected: list[str]
    """A message for each row whose file exists, but is not among the images."""


def _split_path(path: str | Path) -> tuple[str, ...]:
    return PurePath(normalize("NFC", os.path.normpath(path))).parts


def read_box_index(file: Path, images: list[str], *, with_labels: bool = False) -> BoxIndex:
    """Return the rows of `file`, matched to `images`.

    A row's path is resolved against the directory of `file`, then against the working directory. If it exists in
    neither, it is matched against the trailing components of the image paths.
    """
    images_by_suffix = defaultdict(list)
    for image in dict.fromkeys(images):
        parts = _split_path(os.path.abspath(image))
        for start in range(len(parts)):
            images_by_suffix[parts[start:]].append(image)

    box_index = BoxIndex({}, [], [])
    rows = read_box_rows(file, with_labels)
    for row in rows:
        row_path = row.path.replace("\\", "/")
        existing_paths = [os.path.abspath(path) for path in (file.parent / row_path, row_path) if os.path.isfile(path)]
        suffixes = map(_split_path, existing_paths or [row_path])
        matches = next(filter(None, map(images_by_suffix.get, suffixes)), [])
        if len({os.path.abspath(image) for image in matches}) > 1:
            raise ValueError(
                f"{file} lists {row_path}, which could be {matches[0]} or {matches[1]}; use a longer path."
            )
        for image in matches:
            box_index.rows.setdefault(image, []).append(row)
        if not matches:
            messages = box_index.unselected if existing_paths else box_index.missing
            messages.append(f"line {row.line}: {row_path}" if row_path else row.error)

    if with_labels and not rows:
        raise ValueError(f"No row of {file} has a label; fill in the label column for each face to enroll.")
    if not box_index.rows:
        raise ValueError(f"{file} lists none of the images, such as {images[0]}.")
    return box_index
