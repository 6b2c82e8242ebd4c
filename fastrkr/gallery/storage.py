"""Reading and writing gallery files, with their size limits and locking. docs/gallery-file.md has the format."""

import json
import math
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from fastrkr import files
from fastrkr.device_selection import DeviceSelection
from fastrkr.gallery.archive import CACHE_PREFIX, ArchiveMembers, write_archive
from fastrkr.gallery.enrollment_set import EnrollmentSet
from fastrkr.gallery.fingerprints import check_plug_in_options, export_fingerprints, read_fingerprints, verify_plug_ins
from fastrkr.gallery.fitting import restore_gallery
from fastrkr.gallery.gallery import Gallery
from fastrkr.gallery.migrations import HEADER, SOURCES, GalleryFileError, Members, check_format_version, migrate_members
from fastrkr.gallery.serialization import (
    check_saved_shape,
    create_method,
    export_members,
    read_enrollment,
    read_fitted_state,
)

MAX_BYTES = 4 << 30
"""The uncompressed size without the sources and the cache, which is about 220,000 images."""
_MAX_HEADER_BYTES = 64 << 20
_MAX_SOURCES_BYTES = 256 << 20
_MIN_SAMPLE_BYTES = 100
_ZIP_LOCAL_HEADER_BYTES = 30
_NPY_HEADER_BYTES = 128

Revisions = Mapping[Path, str]
"""For each file that a model was loaded from or saved to, the file's revision token at that time."""


def is_gallery(path: Path) -> bool:
    """Return whether the file starts like a gallery, which a damaged gallery also does."""
    prefix = files.read_prefix(path, _ZIP_LOCAL_HEADER_BYTES + len(HEADER))
    return prefix.startswith(b"PK") and prefix.endswith(HEADER.encode())


FILE_TYPE = files.FileType("a gallery", is_gallery, is_private=True)


def _list_required_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [member for member in archive.infolist() if not member.filename.startswith(CACHE_PREFIX)]


def _check_size(path: Path, member_sizes: list[tuple[str, int]]) -> None:
    """Raise if the uncompressed members exceed a limit. A name may occur more than once."""
    sizes = dict(member_sizes)
    total_bytes = sum(size for _, size in member_sizes) - sizes.get(SOURCES, 0)
    if total_bytes > MAX_BYTES or sizes[HEADER] > _MAX_HEADER_BYTES or sizes.get(SOURCES, 0) > _MAX_SOURCES_BYTES:
        raise GalleryFileError(
            f"{path} is too large: uncompressed, it has {total_bytes:,} bytes. The limit is {MAX_BYTES:,}, with "
            f"{_MAX_HEADER_BYTES:,} for {HEADER}, plus {_MAX_SOURCES_BYTES:,} for {SOURCES}."
        )


@contextmanager
def _open_members(path: Path) -> Iterator[tuple[zipfile.ZipFile, Members]]:
    """Yield the archive and its members in the current format. Any error within the block means a damaged file."""
    if not is_gallery(path):
        raise GalleryFileError(f"{path} is not a fastrkr gallery file, or its start is damaged.")

    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, [(member.filename, member.file_size) for member in _list_required_members(archive)])
            members = ArchiveMembers(archive, path.stat().st_size)
            header = members[HEADER]
            check_format_version(header["version"], path)
            image_count = sum(header["images_per_person"])
            if not 0 < image_count * max(math.prod(header["frame"]), _MIN_SAMPLE_BYTES) <= MAX_BYTES:
                raise ValueError(f"images_per_person sums to {image_count}, which is out of range")
            yield archive, migrate_members(members)
    except (GalleryFileError, MemoryError):
        raise
    except Exception as error:  # zipfile, zlib, json and NumPy each have their own exception types
        raise GalleryFileError(f"{path} is damaged ({error!r}); restore it from a backup, or enroll again.") from None


@contextmanager
def _report_load_errors(path: Path) -> Iterator[None]:
    """Wrap an error that does not mean a damaged file, such as one from a wrong plug-in."""
    try:
        yield
    except ValueError as error:
        raise GalleryFileError(f"{path} cannot be opened: {str(error).removesuffix('.')}.") from error


def read_header(path: Path) -> dict[str, Any]:
    """Return the header, after verifying the checksums of all required members."""
    with _open_members(path) as (archive, members):
        for member in _list_required_members(archive):
            with archive.open(member) as stream:
                while stream.read(1 << 20):  # zipfile compares the checksum at the end
                    pass
        return members[HEADER]


def read_enrollment_set(path: Path) -> EnrollmentSet:
    """Return the samples without fitting anything, so that no plug-in is needed."""
    with _open_members(path) as (_, members):
        return read_enrollment(members)


def read_gallery(path: Path, selection: DeviceSelection, plug_ins: Mapping[str, Any]) -> tuple[Gallery, Revisions]:
    """Return the gallery and its revision. One from another version of its method is refitted."""
    with _open_members(path) as (_, members):
        header = members[HEADER]
        fingerprints = read_fingerprints(members)
        with _report_load_errors(path) if fingerprints or plug_ins else nullcontext():
            check_plug_in_options(fingerprints, plug_ins)
            method = create_method(header, plug_ins)

        selection = check_saved_shape(method, header, selection)
        output_columns = fingerprints[method.encoder.option].outputs.shape[1] if method.encoder else None
        enrollment = read_enrollment(members, output_columns)
        fitted_state = read_fitted_state(members)
        revisions = {path.resolve(): header["revision"]}

    with _report_load_errors(path):
        return restore_gallery(
            verify_plug_ins(method, enrollment, fingerprints), enrollment, fitted_state, selection
        ), revisions


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Block other writers of `path`. Readers need no lock, because a file is only ever replaced atomically."""
    from filelock import FileLock  # slow to import, and only writers need it

    path = path.resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The directory {path.parent} does not exist.")

    lock_path = path.with_name(f".{path.name}.lock")
    with FileLock(lock_path, mode=0o600, is_singleton=True):
        files.copy_ownership(path, lock_path)
        yield


def _to_json_value(value: object) -> object:
    if not isinstance(value, np.generic | np.ndarray):
        raise ValueError(f"{value!r} cannot be saved; labels and parameters must be strings or numbers.")
    return value.tolist()


def _check_revision(path: Path, revisions: Revisions) -> None:
    if path in revisions and path.is_file() and is_gallery(path):
        with _open_members(path) as (_, members):
            has_changed = members[HEADER]["revision"] != revisions[path]
        if has_changed:
            raise GalleryFileError(
                f"{path} has changed since this model loaded or saved it, and saving would undo that; load it again "
                "and repeat your changes, or save under another name."
            )


def write_gallery(gallery: Gallery, path: Path, revisions: Revisions) -> Revisions:
    """Replace `path` atomically, unless its revision differs from the one in `revisions`. Returns the new revisions."""
    files.check_writable(path, FILE_TYPE)
    path = path.resolve()
    fingerprint_entries, fingerprint_arrays = export_fingerprints(gallery)
    arrays = export_members(gallery, with_cache=len(gallery.enrollment) >= gallery.method.config.min_incremental_images)
    arrays |= fingerprint_arrays
    header = arrays.pop(HEADER) | {"revision": uuid.uuid4().hex, "plug_ins": fingerprint_entries}
    texts = {HEADER: json.dumps(header, default=_to_json_value), SOURCES: json.dumps(arrays.pop(SOURCES))}
    cache = arrays.pop(CACHE_PREFIX)
    if json.loads(texts[HEADER])["people"] != header["people"]:
        raise ValueError("labels must be strings or numbers for a gallery to be saved.")
    array_sizes = [(name, array.nbytes + _NPY_HEADER_BYTES) for name, array in arrays.items()]
    _check_size(path, array_sizes + [(name, len(text)) for name, text in texts.items()])

    with lock_file(path):
        _check_revision(path, revisions)
        # A killed writer's temporary file may hold classes that were removed since, so a fixed name overwrites it.
        with files.open_atomic(path, FILE_TYPE, f".{path.name}.draft") as file:
            write_archive(file, texts, arrays, cache)

    return {**revisions, path: header["revision"]}
