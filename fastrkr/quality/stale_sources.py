"""Finding enrolled images whose source files were deleted or replaced."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastrkr.inputs.boxes import TiltedBoxes
from fastrkr.inputs.image_source import ImageSource
from fastrkr.inputs.source import InputFormat
from fastrkr.quality.duplicates import is_duplicate
from fastrkr.typing import HostArray


class StaleSources(NamedTuple):
    """Rows of the gallery."""

    deleted: list[int]
    replaced: list[int]


def find_stale_sources(
    pixels: HostArray,
    boxes: HostArray,
    paths: HostArray,
    input_format: InputFormat,
    roots: list[Path],
    current_rows: HostArray,
) -> StaleSources:
    """Check the enrolled images whose `paths` are, or are under, one of `roots`, except for those at `current_rows`.

    A file counts as replaced if its enrolled box now holds other pixels, so a change of box alone does not count.
    """
    root_paths = {os.path.abspath(root) for root in roots}
    root_prefixes = tuple(os.path.join(root, "") for root in root_paths)
    sources = {row: os.path.normpath(paths[row]) for row in np.setdiff1d(np.arange(len(paths)), current_rows).tolist()}
    rows = [row for row, source in sources.items() if source in root_paths or source.startswith(root_prefixes)]
    existing = [row for row in rows if os.path.exists(sources[row])]
    deleted = sorted(set(rows) - set(existing))
    if not existing:
        return StaleSources(deleted, [])

    source = ImageSource([sources[row] for row in existing], TiltedBoxes.from_rows(boxes[existing]))
    pairs = zip(existing, source.read_all(input_format, "cpu", strict=False).data, strict=True)
    return StaleSources(deleted, [row for row, current in pairs if not is_duplicate(pixels[row], current)])
