"""Enrolling a source into a new or an existing gallery. The estimators and the command line both call this."""

import os
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastrkr.device_selection import CPU_SELECTION, DeviceSelection
from fastrkr.exceptions import CropWarning, EnrollmentWarning, MultiPageWarning
from fastrkr.gallery.enrollment_set import EnrollmentSet
from fastrkr.gallery.fitting import add_samples, check_gallery_memory, fit_gallery
from fastrkr.gallery.gallery import Gallery
from fastrkr.gallery.labels import check_labels, unify_spellings
from fastrkr.inputs.source import Source
from fastrkr.messages import emit_warning, format_list
from fastrkr.methods.base import Method
from fastrkr.quality.duplicates import compute_checksums
from fastrkr.quality.inspectors import create_inspector
from fastrkr.typing import ArrayLike, HostArray

WHOLE_PHOTO_ERROR = "it looks like a whole photo, but the gallery holds face crops; crop it, or give its box"


class GalleryConfig(NamedTuple):
    """The settings of a gallery that is not yet fitted."""

    method: Method[Any]
    device_selection: DeviceSelection


class EnrollmentResult(NamedTuple):
    gallery: Gallery
    errors: HostArray
    """(N,): why each item was not enrolled, or ""."""
    rows: HostArray
    """(N,): each item's row in the gallery; -1 if it is invalid, or a near duplicate of an enrolled image."""


class NoUsableImagesError(ValueError):
    def __init__(self, errors: HostArray) -> None:
        super().__init__("No image to enroll is valid.")
        self.errors = errors


def _update_paths(gallery: Gallery, rows: HostArray, paths: HostArray) -> Gallery:
    """Record the new path of each sample that was enrolled again, if its recorded file no longer exists."""
    old_paths = gallery.enrollment.paths
    moved = {
        row: path
        for row, path in zip(rows.tolist(), paths.tolist(), strict=True)
        if row >= 0 and path and old_paths[row] != path and not os.path.exists(old_paths[row])
    }
    if not moved:
        return gallery

    new_paths = old_paths.copy()
    new_paths[list(moved)] = list(moved.values())
    return replace(gallery, enrollment=replace(gallery.enrollment, paths=new_paths))


def _warn_label_conflicts(result: EnrollmentResult, source: Source[Any], items: HostArray, data: HostArray) -> None:
    """Warn about the `items` of `source`, whose pixels are `data`, that are also enrolled under another label."""
    gallery, _, rows = result
    labels = gallery.enrollment.labels
    pairs = [(int(items[index]), row) for index, row in gallery.inspector.find_duplicates(data)]
    lines = {
        frozenset((rows[item], row)): f"{source.describe_item(item)}: as {labels[rows[item]]}, and as {labels[row]}"
        for item, row in pairs
        if rows[item] >= 0 and labels[rows[item]] != labels[row]
    }
    if lines:
        heading = "The same photo is enrolled under two labels, so probes of that face will be rejected"
        emit_warning(format_list(heading, list(lines.values())), EnrollmentWarning)


def _add_new_samples(gallery: Gallery, new: EnrollmentSet) -> Gallery:
    """Add the samples that do not duplicate an enrolled sample of the same class."""
    pairs = gallery.inspector.find_duplicates(new.samples.data)
    duplicates = [index for index, row in pairs if new.labels[index] == gallery.enrollment.labels[row]]
    return add_samples(gallery, new.select(np.setdiff1d(np.arange(len(new)), duplicates)))


def enroll_samples(
    source: Source[Any], labels: ArrayLike, target: Gallery | GalleryConfig, *, strict: bool
) -> EnrollmentResult:
    """Enroll the items that are new to their class. An invalid item raises if `strict`, and is otherwise skipped."""
    old = target if isinstance(target, Gallery) else None
    labels = unify_spellings(check_labels(labels, len(source)), old.classes if old else None)
    if not len(source):
        if old is None:
            raise ValueError("images is empty; pass at least one image to enroll.")
        return EnrollmentResult(old, np.empty(0, object), np.empty(0, np.int64))

    input_format = old.input_format if old else target.method.input_format.resolve_shape(source)
    selection = check_gallery_memory(
        target.method, len(source), input_format.shape, CPU_SELECTION if old else target.device_selection
    )
    samples = source.read_all(input_format, selection.device, strict=strict)
    paths, checksums = source.get_paths(), compute_checksums(samples.data)
    inspector = old.inspector if old else create_inspector(samples, checksums, input_format)
    errors = samples.errors.copy()
    errors[inspector.find_whole_photos(source, samples, labels)] = WHOLE_PHOTO_ERROR
    if strict:
        source.raise_for_errors(errors)
    if not len(valid_items := np.flatnonzero(errors == "")):
        raise NoUsableImagesError(errors)
    if names := [source.describe_item(item) for item in np.flatnonzero(samples.notes).tolist()]:
        emit_warning(format_list("Only the first page or frame was read of", names), MultiPageWarning)

    new, items = EnrollmentSet.from_unsorted(samples, labels, paths, checksums, valid_items)
    del samples, inspector  # frees the unsorted copy before fitting
    if old and (message := old.inspector.get_crop_warning(source, valid_items)):
        emit_warning(message, CropWarning)
    gallery = _add_new_samples(old, new) if old else fit_gallery(target.method, new, selection)

    rows = np.where(errors == "", gallery.enrollment.find_rows(labels, checksums), -1)
    result = EnrollmentResult(_update_paths(gallery, rows, paths), errors, rows)
    if not gallery.inspector.allows_label_conflicts:
        _warn_label_conflicts(result, source, items, new.samples.data)
    return result
