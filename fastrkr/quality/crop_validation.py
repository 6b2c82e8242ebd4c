"""Detecting images that are not faces cropped as the gallery's are.

An image's fit is the cosine between its orientation field and the gallery's mean field, at the best transform of a
grid, relative to that of the gallery's own images. A low fit alone is weak evidence, since faces that are 60% occluded
fit no better than misread boxes. The images are therefore recropped, and a crop is wrong if another fits far better.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastrkr.alignment import similarity
from fastrkr.alignment.aligner import ImageStack
from fastrkr.alignment.geometry import FACE_SHAPE, MARGIN, create_image_stack
from fastrkr.alignment.grid_search import GridSearch, TransformGrid
from fastrkr.backend.reductions import normalize_rows
from fastrkr.features.filters import blur
from fastrkr.inputs.boxes import is_whole_image
from fastrkr.inputs.image_source import ImageFormat, ImageSource
from fastrkr.inputs.source import Frames
from fastrkr.methods.identifier.alignment import compute_orientation_fields
from fastrkr.methods.identifier.config import DEFAULT_CONFIG
from fastrkr.methods.identifier.kernels.layout import FIELD_SHAPE
from fastrkr.sampling import sample_indices
from fastrkr.typing import HostArray

SAMPLE_SIZE = 8
"""The number of images that are examined of one chunk, or of one class."""
_GALLERY_SAMPLE_SIZE = 64
_MIN_GALLERY_SIZE = 4
_MIN_RELIABLE_COUNT = 3  # fewer images are examined only if their geometry differs from the gallery's
_MIN_GALLERY_SIMILARITY = 0.3  # face crops have about 0.55, and whole scenes 0.2
_MAX_BOXED_AREA_FRACTION = 0.6

# Fits, as measured by `python -m bench.crops`.
_GOOD_FIT = 0.75  # no other crop is tried
_MIN_FIT_GAIN = 0.25  # of another crop; no correct crop has shown this much, under any tested occlusion
_MIN_ALTERNATIVE_FIT = 0.65
_MIN_FACE_FIT = 0.25  # textures have 0.13, and faces in near darkness 0.35
_MAX_WHOLE_PHOTO_FIT = 0.45  # whole LFW photos have 0.38

_TEMPLATE_SHAPE = FIELD_SHAPE[0] // 2, FIELD_SHAPE[1] // 2
_GRID = TransformGrid((-2.0, -1.0, 0.0, 1.0, 2.0), (-0.14, 0.0, 0.14), (0.9, 1.0, 1.11), displacement_penalty=0.0)
_HINT = (
    "Crop the probes and the gallery in the same way: whole photos need boxes (--box, --boxes or --detect), and a box "
    "is x, y, width and height in pixels, not two corners or a center."
)


class CropDiagnosis(NamedTuple):
    fit: float
    cause: str
    """Empty unless another crop fits far better."""


def _read_frames(source: ImageSource) -> Frames:
    return source.read(slice(0, len(source)), ImageFormat(FACE_SHAPE, MARGIN), "cpu")


def _compute_small_fields(frames: Frames) -> ImageStack:
    fields = compute_orientation_fields(create_image_stack(frames), DEFAULT_CONFIG)
    return fields.wrap_downsampled(blur(fields.images, 0.6, 2), 2, rotate_vectors=True)


def _scale_boxes(boxes: HostArray, factor: float) -> HostArray:
    return np.hstack([boxes[:, :2] + (1 - factor) / 2 * boxes[:, 2:], factor * boxes[:, 2:]])


class CropValidator:
    """A model, on the host, of the appearance and the cropping of the `frames` at `indices`."""

    def __init__(self, frames: Frames, image_format: ImageFormat, indices: HostArray) -> None:
        sample = frames.take(indices[sample_indices(len(indices), _GALLERY_SAMPLE_SIZE)])
        fields = _compute_small_fields(_read_frames(ImageSource(image_format.remove_margin(sample.data))))
        field_shape = fields.images.shape[2:]
        rows = normalize_rows(
            fields.warp(similarity.create_centered(_TEMPLATE_SHAPE, field_shape), _TEMPLATE_SHAPE, zero_border=True)
        )
        self._mean_field = normalize_rows(rows.sum(axis=0, keepdims=True))[0]
        self._grid_search = GridSearch(
            self._mean_field.reshape(1, 4, *_TEMPLATE_SHAPE), field_shape, _GRID, rotate_vectors=True
        )
        leave_one_out_means = normalize_rows(rows.sum(axis=0) - rows)
        self.gallery_similarity = float(np.median((self._align_rows(fields) * leave_one_out_means).sum(axis=1)))
        self.can_validate = len(rows) >= _MIN_GALLERY_SIZE and self.gallery_similarity >= _MIN_GALLERY_SIMILARITY

        self._relative_box = np.median(sample.boxes[:, :4] / np.tile(sample.image_shapes[:, ::-1], 2), axis=0)
        self._image_shapes = set(map(tuple, sample.image_shapes.tolist()))
        self._has_boxes = bool(self._relative_box[2] * self._relative_box[3] < _MAX_BOXED_AREA_FRACTION)

    def _align_rows(self, fields: ImageStack) -> HostArray:
        return normalize_rows(fields.warp(self._grid_search.search(fields), _TEMPLATE_SHAPE, zero_border=True))

    def _compute_fits(self, frames: Frames) -> HostArray:
        fits = self._align_rows(_compute_small_fields(frames)) @ self._mean_field / self.gallery_similarity
        return np.where(frames.errors == "", fits, 0)

    def _iter_alternative_boxes(self, frames: Frames, has_boxes: bool) -> Iterator[tuple[HostArray, str]]:
        """Yield other boxes for the same images, each with the mistake that it would correct."""
        boxes = frames.boxes[:, :4]
        corners, sides = boxes[:, :2], boxes[:, 2:]
        image_sides = np.tile(frames.image_shapes[:, ::-1], 2)
        if has_boxes:
            yield np.hstack([corners, sides - corners]), "the boxes hold two corners, not x, y, width and height"
            yield (
                np.hstack([corners - sides / 2, sides]),
                "the boxes start with their center, not their top left corner",
            )
            yield _scale_boxes(boxes, 1.45), "the boxes are tighter than the gallery's"
            yield image_sides * (0, 0, 1, 1), "the gallery was enrolled without boxes"
        elif self._has_boxes:
            yield self._relative_box * image_sides, "the gallery was enrolled with boxes, and these have none"
        cause = "the boxes are looser than the gallery's" if has_boxes else "these are whole photos, or looser crops"
        for factor in (0.7, 0.5, 0.35):
            yield _scale_boxes(boxes, factor), cause

    def diagnose(self, source: ImageSource, indices: HostArray) -> CropDiagnosis:
        """Examine a sample of the valid items at `indices`."""
        indices = indices[sample_indices(len(indices), SAMPLE_SIZE)]
        frames = _read_frames(source.select(indices))
        fit = float(np.median(self._compute_fits(frames)))
        if fit >= _GOOD_FIT:
            return CropDiagnosis(fit, "")

        has_boxes = source.boxes is not None and not is_whole_image(source.boxes[indices]).all()
        alternatives, causes = zip(*self._iter_alternative_boxes(frames, has_boxes), strict=True)
        # The alternatives of one image are consecutive items, so that it is decoded once.
        recropped = source.select(indices.repeat(len(causes)), np.stack(alternatives, axis=1).reshape(-1, 4))
        fits = np.median(self._compute_fits(_read_frames(recropped)).reshape(len(indices), -1), axis=0)
        best_fit, cause = max(zip(fits.tolist(), causes, strict=True))
        return CropDiagnosis(fit, cause if best_fit >= max(fit + _MIN_FIT_GAIN, _MIN_ALTERNATIVE_FIT) else "")

    def _has_same_geometry(self, source: ImageSource, indices: HostArray) -> bool:
        is_unboxed = source.boxes is None and not self._has_boxes
        return is_unboxed and source.select(indices).get_most_common_shape() in self._image_shapes

    def get_warning(self, source: ImageSource, indices: HostArray) -> str:
        """Return the warning about the valid items at `indices`, or an empty string."""
        # Examining a single probe can take as long as identifying it.
        if not self.can_validate or (len(indices) < _MIN_RELIABLE_COUNT and self._has_same_geometry(source, indices)):
            return ""

        fit, cause = self.diagnose(source, indices)
        if cause:
            return (
                f"These faces are cropped unlike the gallery's, so expect wrong results. Most likely {cause}. " + _HINT
            )
        if fit < _MIN_FACE_FIT and len(indices) >= _MIN_RELIABLE_COUNT:
            return f"These images do not look like the gallery's face crops, so expect wrong results. {_HINT}"
        return ""

    def are_whole_photos(self, source: ImageSource, indices: HostArray) -> bool:
        """Classify items that have no boxes and are much larger than the gallery's faces."""
        if not self.can_validate:
            return False

        fit, cause = self.diagnose(source, indices)
        return bool(cause) or fit < (_MAX_WHOLE_PHOTO_FIT if self._has_boxes else _MIN_FACE_FIT)
