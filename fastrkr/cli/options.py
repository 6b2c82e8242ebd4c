"""The options that several commands share."""

from pathlib import Path
from typing import NamedTuple


class BoxOptions(NamedTuple):
    """The options that locate the faces in the images."""

    box: str | None
    boxes: Path | None
    detect: bool
    detector: Path | None
