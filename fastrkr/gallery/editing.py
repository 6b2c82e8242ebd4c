"""Removing and renaming. Both refit the gallery, so that nothing fitted to the old samples or labels remains."""

import os
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from fastrkr.gallery.enrollment_set import EnrollmentSet
from fastrkr.gallery.fitting import fit_gallery
from fastrkr.gallery.gallery import Gallery
from fastrkr.gallery.labels import check_labels, find_class_indices, normalize_label, unify_spellings
from fastrkr.typing import HostArray, Label


class EnrolledImage(NamedTuple):
    """One image of a gallery.

    Attributes
    ----------
    label : str or int
    source : str
        The absolute path of the file that it was read from; or without one, "#" and a checksum of its pixels.
    box : (x, y, width, height)
        The face's box in that file.
    """

    label: Label
    source: str
    box: tuple[float, ...]


def list_images(enrollment: EnrollmentSet) -> list[EnrolledImage]:
    columns = enrollment.labels, enrollment.paths, enrollment.checksums, enrollment.boxes[:, :4]
    return [
        EnrolledImage(label, path or f"#{checksum:08x}", tuple(box))
        for label, path, checksum, box in zip(*(column.tolist() for column in columns), strict=True)
    ]


def _create_class_mask(gallery: Gallery, labels: list[Label], parameter: str = "labels") -> HostArray:
    """Return whether each sample has one of `labels`, all of which must be enrolled."""
    class_indices = find_class_indices(gallery.classes, labels)
    if (class_indices < 0).any():
        raise ValueError(f"{parameter}: {labels[class_indices.argmin()]!r} is not in the gallery. Nothing was changed.")
    # A file from 0.1.0 may have one class for each Unicode spelling of a label. This lookup matches all of them.
    return np.isin(find_class_indices(gallery.classes, gallery.enrollment.labels.tolist()), class_indices)


def _remove_samples(gallery: Gallery, is_removed: HostArray) -> Gallery:
    if is_removed.all():
        raise ValueError(
            f"That would remove all {len(is_removed)} images, and a gallery cannot be empty; discard it instead."
        )
    if not is_removed.any():
        return gallery
    return fit_gallery(gallery.method, gallery.enrollment.select(np.flatnonzero(~is_removed)), gallery.device_selection)


def remove_classes(gallery: Gallery, labels: list[Label]) -> Gallery:
    return _remove_samples(gallery, _create_class_mask(gallery, labels))


def _match_sources(path: str, sources: set[str]) -> set[str]:
    """Match `path` as a whole, or else as a suffix, since its directory may have moved."""
    full_path = normalize_label(path if path in sources else os.path.abspath(path))
    if matches := {source for source in sources if normalize_label(os.path.normpath(source)) == full_path}:
        return matches

    suffix = PurePath(normalize_label(path)).parts
    matches = {source for source in sources if PurePath(normalize_label(source)).parts[-len(suffix) :] == suffix}
    if len(matches) > 1:
        raise ValueError(
            f"{path} could be {' or '.join(sorted(matches)[:2])}; give more of its path. Nothing was removed."
        )
    if not matches:
        raise ValueError(
            f"No such image is enrolled from {path}; list the images to see their sources. Nothing was removed."
        )
    return matches


def remove_images(gallery: Gallery, paths: list[str], labels: list[Label]) -> Gallery:
    """Remove the faces that were enrolled from `paths`; if there are `labels`, only those with one of them."""
    sources = np.array([image.source for image in list_images(gallery.enrollment)], object)
    is_eligible = _create_class_mask(gallery, labels) if labels else np.ones(len(sources), bool)
    eligible_sources = set(sources[is_eligible].tolist())
    removed = {source for path in paths for source in _match_sources(path, eligible_sources)}
    return _remove_samples(gallery, is_eligible & [source in removed for source in sources])


def rename_class(gallery: Gallery, old: Label, new: Label) -> Gallery:
    """Relabel a class. If `new` is already enrolled, the two classes are merged."""
    old_labels = gallery.enrollment.labels
    is_renamed = _create_class_mask(gallery, [old], "old")
    if np.ndim(new) or new is None or new != new or new == "":
        raise ValueError(f"new is {new!r}; pass a non-empty string or an integer.")

    (new,) = unify_spellings(check_labels([new], 1), old_labels[~is_renamed]).tolist()
    labels = [new if renamed else label for label, renamed in zip(old_labels.tolist(), is_renamed, strict=True)]
    if labels == old_labels.tolist():
        return gallery
    enrollment = gallery.enrollment.select(labels=check_labels(labels, len(labels)))
    return fit_gallery(gallery.method, enrollment, gallery.device_selection)
