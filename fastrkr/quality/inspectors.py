"""The checks of new inputs against a gallery's samples. `create_inspector` selects those that apply."""

from collections import defaultdict
from typing import Any

import numpy as np

from fastrkr.chunks import MergeIndex
from fastrkr.concurrency import lazy_property
from fastrkr.inputs.boxes import is_whole_image
from fastrkr.inputs.image_source import ImageFormat, ImageSource
from fastrkr.inputs.source import Frames, InputFormat, Samples
from fastrkr.quality.crop_validation import CropValidator
from fastrkr.quality.duplicates import compute_checksums, compute_thumbnails, find_duplicates
from fastrkr.typing import HostArray

_LARGE_AREA_RATIO = 2  # an image without a box is checked from this multiple of the median face area
_MAX_CHECKED_CLASSES = 500  # each takes a few milliseconds


class Inspector:
    """The checks for feature rows, which can only be compared exactly."""

    allows_label_conflicts = True
    """Whether equal samples may have different labels."""

    def __init__(self, samples: Samples, checksums: HostArray) -> None:
        self.samples = samples
        self.checksums = checksums

    def add_samples(self, samples: Any, checksums: HostArray, merge_index: MergeIndex) -> "Inspector":
        """Return the inspector of all `samples`, of which those at `merge_index.new_indices` are new."""
        return Inspector(samples, checksums)

    def find_duplicates(self, data: HostArray) -> list[tuple[int, int]]:
        """Return pairs of a row of the non-empty `data` and a row of the gallery that it duplicates."""
        rows = {checksum: row for row, checksum in enumerate(self.checksums.tolist())}
        pairs = ((index, rows.get(checksum)) for index, checksum in enumerate(compute_checksums(data).tolist()))
        return [
            (index, row)
            for index, row in pairs
            if row is not None and np.array_equal(data[index], self.samples.data[row])
        ]

    def get_crop_warning(self, source: Any, indices: HostArray) -> str:
        """Return a message if the valid items at `indices` are cropped unlike the gallery, and otherwise ""."""
        return ""

    def find_whole_photos(self, source: Any, samples: Any, labels: HostArray) -> list[int]:
        """Return the items to enroll that are whole photos and not face crops. `samples` were read from `source`."""
        return []


class ImageInspector(Inspector):
    allows_label_conflicts = False
    samples: Frames

    def __init__(
        self, frames: Frames, checksums: HostArray, image_format: ImageFormat, thumbnails: HostArray | None = None
    ) -> None:
        super().__init__(frames, checksums)
        self.image_format = image_format
        self._initial_thumbnails = thumbnails

    @lazy_property
    def thumbnails(self) -> HostArray:
        return compute_thumbnails(self.samples.data) if self._initial_thumbnails is None else self._initial_thumbnails

    @lazy_property
    def crop_validator(self) -> CropValidator:
        return CropValidator(self.samples, self.image_format, np.arange(len(self.samples)))

    def add_samples(self, samples: Frames, checksums: HostArray, merge_index: MergeIndex) -> "ImageInspector":
        thumbnails = merge_index.merge(self.thumbnails, compute_thumbnails(samples.data[merge_index.new_indices]))
        return ImageInspector(samples, checksums, self.image_format, thumbnails)

    def find_duplicates(self, data: HostArray) -> list[tuple[int, int]]:
        return find_duplicates(data, self.samples.data, self.thumbnails)

    def get_crop_warning(self, source: ImageSource, indices: HostArray) -> str:
        return self.crop_validator.get_warning(source, indices)

    def find_whole_photos(self, source: ImageSource, samples: Frames, labels: HostArray) -> list[int]:
        """Among face crops, a whole photo would attract all other whole photos. Each class is checked as a unit."""
        is_valid = samples.errors == ""
        is_unboxed = np.ones(len(source), bool) if source.boxes is None else is_whole_image(source.boxes)
        if not (is_valid & is_unboxed).any():
            return []

        areas = samples.boxes[:, 2:4].prod(axis=1)
        median_area = np.median(self.samples.boxes[self.samples.errors == "", 2:4].prod(axis=1))
        is_large = is_unboxed & (areas >= _LARGE_AREA_RATIO * median_area)
        items_by_label = defaultdict(list)
        for item in np.flatnonzero(is_valid & is_large).tolist():
            items_by_label[labels[item]].append(item)
        if not items_by_label:
            return []

        if samples is self.samples:  # a first enrollment is compared with its own images of normal size
            validator = CropValidator(samples, self.image_format, np.flatnonzero(is_valid & ~is_large))
        else:
            validator = self.crop_validator
        groups = sorted(items_by_label.values(), key=lambda items: -areas[items].max())[:_MAX_CHECKED_CLASSES]
        return [item for items in groups if validator.are_whole_photos(source, np.array(items)) for item in items]


def create_inspector(samples: Samples, checksums: HostArray, input_format: InputFormat) -> Inspector:
    if isinstance(samples, Frames) and isinstance(input_format, ImageFormat):
        return ImageInspector(samples, checksums, input_format.restore_shape(samples.data.shape[1:]))
    return Inspector(samples, checksums)
