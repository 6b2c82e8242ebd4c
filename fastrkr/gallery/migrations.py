"""The gallery format's version, and the migrations from older versions. No other module reads an older format."""

from collections import ChainMap
from collections.abc import Mapping
from typing import Any

FORMAT_VERSION = 2
HEADER = "gallery.json"
SOURCES = "sources.json"

Members = Mapping[str, Any]
"""The contents of a gallery file, by member name. docs/gallery-file.md describes them."""


class GalleryFileError(ValueError):
    """A saved gallery cannot be opened or replaced."""


def check_format_version(version: int, name: object) -> None:
    if version > FORMAT_VERSION:
        raise GalleryFileError(
            f"{name} has format version {version}, from a newer fastrkr; this one reads up to version "
            f"{FORMAT_VERSION}. Upgrade fastrkr."
        )


def migrate_members(members: Members) -> Members:
    """Return `members` in the current format. The header's "version" still states the version that was written."""
    header = members[HEADER]
    replacements = {HEADER: header}
    if header["version"] < 2:
        # Format 1 has no plug-ins or source paths. No method has version 0, so such a gallery is always refitted.
        replacements = {
            HEADER: header | {"method_version": 0, "plug_ins": {}},
            SOURCES: [""] * sum(header["images_per_person"]),
        }
    return ChainMap(replacements, members)  # type: ignore[arg-type]  # it is never written
