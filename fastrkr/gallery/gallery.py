"""A fitted gallery. It is immutable: the functions in `fitting` and `editing` return a new one."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from fastrkr.chunks import split_into_chunks
from fastrkr.concurrency import lazy_property
from fastrkr.device_selection import DeviceSelection
from fastrkr.gallery.enrollment_set import EnrollmentSet
from fastrkr.gallery.thresholds import ImpostorScores, compute_claim_threshold
from fastrkr.inputs.source import InputFormat
from fastrkr.methods.base import Matcher, Method
from fastrkr.quality.inspectors import Inspector
from fastrkr.typing import HostArray


class Calibration(NamedTuple):
    impostors: ImpostorScores
    threshold: float
    fitted_image_count: int
    """The number of images at the last full fit."""
    fitted_class_count: int


@dataclass(frozen=True, eq=False)
class Gallery:
    method: Method[Any]
    enrollment: EnrollmentSet
    calibration: Calibration
    matcher: Matcher[Any]
    transforms: HostArray | None
    """`Matcher.transforms` on the host, since a GPU cannot be read after `fork`."""
    inspector: Inspector
    device_selection: DeviceSelection

    @property
    def device(self) -> str:
        return self.device_selection.device

    @property
    def classes(self) -> HostArray:
        return self.enrollment.classes

    @lazy_property
    def input_format(self) -> InputFormat:
        return self.method.input_format.restore_shape(self.enrollment.samples.data.shape[1:])

    @property
    def threshold(self) -> float:
        return self.calibration.threshold

    @property
    def claim_threshold(self) -> float:
        if (rate := self.method.false_accept_rate) is None:
            return -math.inf
        threshold = compute_claim_threshold(self.calibration.impostors, rate, self.threshold)
        return max(threshold, self.method.config.min_claim_score)

    @lazy_property
    def duplicate_class_pairs(self) -> set[tuple[int, int]]:
        """The pairs of class indices, in both orders, that were enrolled with the same image."""
        if self.inspector.allows_label_conflicts:
            return set()
        pairs = self.enrollment.class_layout.class_indices[self.enrollment.conflicting_pairs].tolist()
        return {pair for first, second in pairs for pair in ((first, second), (second, first))}

    def export_arrays(self) -> dict[str, HostArray]:
        """Return the matcher's cache, which is empty if this process cannot read its device."""
        return {} if self.device_selection.is_unavailable else self.matcher.export_arrays()

    def split_probes(self, probe_count: int) -> list[slice]:
        """Return chunks of probes that fit the method's memory budget."""
        probe_bytes = self.matcher.probe_bytes + 8 * math.prod(self.enrollment.samples.data.shape[1:])
        return split_into_chunks(probe_count, probe_bytes, self.device, self.method.memory_budget)
