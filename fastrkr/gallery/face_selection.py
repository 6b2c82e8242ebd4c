"""Selecting the labeled person's face in enrollment images that show several faces."""

import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastrkr.backend import to_numpy
from fastrkr.backend.offsets import compute_offsets
from fastrkr.exceptions import EnrollmentWarning
from fastrkr.gallery.enrollment import GalleryConfig, NoUsableImagesError, enroll_samples
from fastrkr.gallery.fitting import set_false_accept_rate
from fastrkr.gallery.gallery import Gallery
from fastrkr.gallery.identification import score_source
from fastrkr.gallery.labels import check_labels, find_class_indices, normalize_label
from fastrkr.inputs.boxes import compute_visible_fractions
from fastrkr.inputs.cropping import MIN_SIDE
from fastrkr.inputs.image_source import ImageFormat, ImageSource
from fastrkr.inputs.source import Source
from fastrkr.messages import emit_warning, format_list
from fastrkr.typing import ArrayLike, HostArray

_FALSE_ACCEPT_RATE = 0.01  # for bystanders, independent of the gallery's rate
_DOMINANT_WIDTH_RATIO = 2
_MIN_VISIBLE_FRACTION = 0.9  # a narrower face that is cut off further by the image's edge is not its subject
_MATCH_REASON = "it matches their other photos"
_DOMINANT_REASON = "it is twice as wide as any other whole face"


class FaceSelection(NamedTuple):
    """The result for one image with several faces."""

    image_index: int
    item_index: int | None
    """The selected item of the source, or None if the image is ambiguous."""
    reason: str


class _MultiFaceImage(NamedTuple):
    items: HostArray
    """Its items in the source, widest first."""
    is_dominant: bool
    """Whether the first is much wider than the others."""


def _find_multi_face_images(source: ImageSource, face_counts: HostArray) -> dict[int, _MultiFaceImage]:
    offsets = compute_offsets(face_counts)
    items = np.flatnonzero((face_counts > 1).repeat(face_counts))
    frames = source.select(items).read_all(ImageFormat((MIN_SIDE, MIN_SIDE)), "cpu", strict=False)
    widths = np.zeros(len(source))
    widths[items] = np.nan_to_num(frames.boxes[:, 2])
    is_visible = np.ones(len(source), bool)
    is_visible[items] = ~(compute_visible_fractions(frames.boxes, frames.image_shapes) < _MIN_VISIBLE_FRACTION)

    images = {}
    for image in np.flatnonzero(face_counts > 1).tolist():
        faces = offsets[image] + np.argsort(-widths[offsets[image] : offsets[image + 1]], kind="stable")
        competitors = faces[1:][is_visible[faces[1:]] | (widths[faces[1:]] == widths[faces[0]])]
        images[image] = _MultiFaceImage(
            faces, bool(widths[faces[0]] >= _DOMINANT_WIDTH_RATIO * widths[competitors].max(initial=0))
        )
    return images


def _fit_reference_gallery(
    references: ImageSource, labels: HostArray, target: Gallery | GalleryConfig
) -> Gallery | None:
    """Return `target` with the reference faces added. Their errors and warnings are reported by the real enrollment."""
    if isinstance(target, GalleryConfig):
        target = target._replace(method=replace(target.method, false_accept_rate=_FALSE_ACCEPT_RATE))
    gallery = None if isinstance(target, GalleryConfig) else target
    if len(references):
        with warnings.catch_warnings(action="ignore"), suppress(NoUsableImagesError):
            gallery = enroll_samples(references, labels, target, strict=False).gallery
    return gallery and set_false_accept_rate(gallery, _FALSE_ACCEPT_RATE)


def _verify_faces(gallery: Gallery, faces: ImageSource, labels: HostArray) -> tuple[HostArray, HostArray]:
    """Return whether each face is verified as its label, and whether it is accepted as another class."""
    remaining_claims = find_class_indices(gallery.classes, labels.tolist())
    is_verified, is_other_class = [], []
    for matches in score_source(gallery, faces, 1, with_all_scores=True):
        claims, remaining_claims = np.split(remaining_claims, [len(matches)])
        claim_scores = matches.all_scores[np.arange(len(claims)), claims]
        is_other_class.append(matches.accepted & (matches.all_scores.argmax(axis=1) != claims))
        is_verified.append((claims >= 0) & (claim_scores >= gallery.claim_threshold) & ~is_other_class[-1])
    return np.concatenate(is_verified), np.concatenate(is_other_class)


def select_faces(
    source: ImageSource, face_counts: HostArray, labels: HostArray, target: Gallery | GalleryConfig
) -> list[FaceSelection]:
    """Select a face in each image that has several. `face_counts` and `labels` have one entry per image.

    Faces are compared with reference faces: those already enrolled, and those alone in their image. A label with none
    takes the widest face of one image as its reference. Unless that face is dominant, it is unconfirmed until the
    widest face of another image with that label matches it.
    """
    if not (face_counts > 1).any():
        return []

    images = _find_multi_face_images(source, face_counts)
    keys = list(map(normalize_label, labels.tolist()))
    is_single = face_counts == 1
    references = dict(
        zip(np.flatnonzero(is_single).tolist(), compute_offsets(face_counts)[:-1][is_single], strict=True)
    )
    referenced_keys = {keys[index] for index in references}
    referenced_keys |= set(map(normalize_label, target.classes.tolist())) if isinstance(target, Gallery) else set()
    unconfirmed = {}
    for index, image in sorted(images.items(), key=lambda entry: not entry[1].is_dominant):
        if keys[index] not in referenced_keys:
            referenced_keys.add(keys[index])
            references[index] = image.items[0]
            if not image.is_dominant:
                unconfirmed[keys[index]] = index

    is_verified = np.zeros(len(source), bool)
    is_other_class = np.zeros(len(source), bool)
    candidates = [image.items for index, image in images.items() if index not in references]
    reference_faces = source.select(np.array(list(references.values()), int))
    if candidates and (gallery := _fit_reference_gallery(reference_faces, labels[list(references)], target)):
        items = np.concatenate(candidates)
        is_verified[items], is_other_class[items] = _verify_faces(
            gallery, source.select(items), labels.repeat(face_counts)[items]
        )

    def select_face(index: int, items: HostArray, is_dominant: bool) -> FaceSelection:
        if is_verified[items].sum() == 1 and (keys[index] not in unconfirmed or is_verified[items[0]]):
            return FaceSelection(index, int(items[is_verified[items]][0]), _MATCH_REASON)
        if is_dominant and not is_other_class[items[0]] and (is_verified[items[0]] or not is_verified[items].any()):
            return FaceSelection(index, int(items[0]), _DOMINANT_REASON)
        reason = f"it has {len(items)} faces, and none is clearly {labels[index]}'s; crop it, or give it one box"
        return FaceSelection(index, None, reason)

    selections = {index: select_face(index, *image) for index, image in images.items()}
    for key in {
        keys[index] for index, selection in selections.items() if selection.reason == _MATCH_REASON
    } & unconfirmed.keys():
        index = unconfirmed[key]
        selections[index] = FaceSelection(index, int(references[index]), _MATCH_REASON)
    return list(selections.values())


def select_one_face_per_label(source: Source[Any], labels: ArrayLike, target: Gallery | GalleryConfig) -> Source[Any]:
    """If there is one label per image and not per box, return one face per image. An ambiguous image raises."""
    if not isinstance(source, ImageSource) or source.image_indices is None or labels is None:
        return source
    if len(np.atleast_1d(to_numpy(labels))) != source.image_count:
        return source

    face_counts = np.bincount(source.image_indices, minlength=source.image_count)
    if not face_counts.all():
        raise ValueError(f"images[{face_counts.argmin()}] has no box, and so no face for its label; leave it out.")

    items = compute_offsets(face_counts)[:-1]
    lines = []
    for image, item, reason in select_faces(source, face_counts, check_labels(labels, source.image_count), target):
        if item is None:
            raise ValueError(f"{source.describe_item(int(items[image]))} is invalid: {reason}.")
        lines.append(f"{source.describe_item(item)}: box {item - items[image]}, as {reason}")
        items[image] = item
    if lines:
        emit_warning(format_list("One of several faces was enrolled", lines), EnrollmentWarning)

    return source.select(items)
