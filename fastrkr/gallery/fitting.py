"""Fitting a gallery, adding samples to it, and changing its device or its false-accept rate."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from fastrkr.backend import synchronize_device, to_numpy, use_device
from fastrkr.device_selection import DeviceSelection
from fastrkr.gallery.calibration import score_impostors
from fastrkr.gallery.enrollment_set import EnrollmentSet
from fastrkr.gallery.gallery import Calibration, Gallery
from fastrkr.gallery.thresholds import NO_IMPOSTOR_SCORES, compute_threshold
from fastrkr.memory import require_memory
from fastrkr.methods.base import CachedState, Matcher, Method
from fastrkr.quality.inspectors import create_inspector
from fastrkr.sampling import find_oversized_classes
from fastrkr.typing import HostArray

_INCREMENTAL_MEMORY_FRACTION = 0.75  # of a fit's memory: a copy of the fitted state, without the temporaries


def check_gallery_memory(
    method: Method[Any], sample_count: int, shape: tuple[int, ...], selection: DeviceSelection
) -> DeviceSelection:
    """Return the device for a gallery of this size. Raises a MemoryError if no permitted device has enough memory."""
    required_bytes = sample_count * method.estimate_sample_bytes(shape)
    description = f"A gallery of {sample_count:,} images"
    require_memory(required_bytes, description, "enroll fewer images, or use a machine with more memory")

    def check_device(candidate: DeviceSelection) -> DeviceSelection:
        if candidate.device != "cpu":
            require_memory(required_bytes, description, "pass device='cpu'", candidate.device)
        return candidate

    return selection.run_with_cpu_fallback(check_device)


def fit_encoder(method: Method[Any], enrollment: EnrollmentSet) -> Method[Any]:
    """Return the method with its encoder fitted to `enrollment`, or `method` itself if that changes nothing."""
    encoder = method.encoder and method.encoder.fit(enrollment.samples.data, enrollment.class_layout.class_indices)
    return method if encoder is method.encoder else replace(method, encoder=encoder)


def _replace_outputs(enrollment: EnrollmentSet, outputs: HostArray) -> EnrollmentSet:
    return replace(enrollment, samples=replace(enrollment.samples, outputs=outputs))


def _download_transforms(matcher: Matcher[Any]) -> HostArray | None:
    return None if matcher.transforms is None else to_numpy(matcher.transforms)


def _build_gallery(
    method: Method[Any],
    enrollment: EnrollmentSet,
    calibration: Calibration,
    cache: CachedState,
    selection: DeviceSelection,
) -> Gallery:
    with use_device(selection.device):
        matcher = method.fit(enrollment.samples, enrollment.class_layout, selection.device, cache)
    synchronize_device(selection.device)
    inspector = create_inspector(enrollment.samples, enrollment.checksums, method.input_format)
    return Gallery(method, enrollment, calibration, matcher, _download_transforms(matcher), inspector, selection)


def _calibrate(gallery: Gallery) -> Gallery:
    if gallery.method.false_accept_rate is None:
        return gallery
    calibration = gallery.calibration._replace(impostors=score_impostors(gallery))
    return set_false_accept_rate(replace(gallery, calibration=calibration), gallery.method.false_accept_rate)


def fit_gallery(method: Method[Any], enrollment: EnrollmentSet, selection: DeviceSelection) -> Gallery:
    """Fit and calibrate from scratch. The result depends on the order of the samples within each class."""
    fitted_method = fit_encoder(method, enrollment)
    if fitted_method.encoder and (fitted_method is not method or enrollment.samples.outputs is None):
        enrollment = _replace_outputs(enrollment, fitted_method.encoder.encode(enrollment.samples.data))

    calibration = Calibration(NO_IMPOSTOR_SCORES, -math.inf, len(enrollment), len(enrollment.classes))
    return selection.run_with_cpu_fallback(
        lambda candidate: _calibrate(_build_gallery(fitted_method, enrollment, calibration, CachedState(), candidate))
    )


def restore_gallery(
    method: Method[Any],
    enrollment: EnrollmentSet,
    fitted_state: tuple[Calibration, CachedState] | None,
    selection: DeviceSelection,
) -> Gallery:
    """Rebuild a gallery from `fitted_state`, or refit it if that is None. The encoder must already be fitted."""
    if fitted_state is None:
        return fit_gallery(method, enrollment, selection)
    return selection.run_with_cpu_fallback(partial(_build_gallery, method, enrollment, *fitted_state))


def move_gallery(gallery: Gallery, selection: DeviceSelection) -> Gallery:
    if selection.device == gallery.device:
        return replace(gallery, device_selection=selection)

    selection = check_gallery_memory(gallery.method, len(gallery.enrollment), gallery.input_format.shape, selection)
    cache = CachedState(gallery.transforms, gallery.export_arrays())
    return restore_gallery(gallery.method, gallery.enrollment, (gallery.calibration, cache), selection)


def set_false_accept_rate(gallery: Gallery, false_accept_rate: float | None) -> Gallery:
    """Return the gallery with a new threshold. It is refitted only if it has never been calibrated."""
    method = replace(gallery.method, false_accept_rate=false_accept_rate)
    if false_accept_rate is None:
        calibration = gallery.calibration._replace(impostors=NO_IMPOSTOR_SCORES, threshold=-math.inf)
        return replace(gallery, method=method, calibration=calibration)
    if gallery.method.false_accept_rate is None:
        return fit_gallery(method, gallery.enrollment.select(), gallery.device_selection)

    images_per_class = gallery.enrollment.class_layout.images_per_class
    threshold = compute_threshold(
        gallery.calibration.impostors, false_accept_rate, method.config.impostor_prior, images_per_class
    )
    return replace(gallery, method=method, calibration=gallery.calibration._replace(threshold=threshold))


def _requires_refit(gallery: Gallery, new: EnrollmentSet) -> bool:
    config, calibration = gallery.method.config, gallery.calibration
    image_growth = (len(gallery.enrollment) + len(new)) / calibration.fitted_image_count
    class_growth = len({*gallery.classes.tolist(), *new.classes.tolist()}) / calibration.fitted_class_count
    return (
        len(gallery.enrollment) < config.min_incremental_images
        or len(new) > config.max_incremental_images
        or max(image_growth, class_growth) > config.max_incremental_growth
    )


def add_samples(gallery: Gallery, new: EnrollmentSet) -> Gallery:
    """Return the gallery with those samples of `new` that it lacks, updated incrementally where that is accurate."""
    if not len(missing := gallery.enrollment.find_missing(new)):
        return gallery

    method, new = gallery.method, new.select(missing)
    is_refit = _requires_refit(gallery, new)
    sample_count = int((len(gallery.enrollment) + len(new)) * (1 if is_refit else _INCREMENTAL_MEMORY_FRACTION))
    selection = check_gallery_memory(method, sample_count, gallery.input_format.shape, gallery.device_selection)
    if method.encoder and (outputs := gallery.enrollment.samples.outputs) is not None:
        new = _replace_outputs(new, method.encoder.encode(new.samples.data, outputs.shape[1]))
    enrollment, merge_index = gallery.enrollment.merge(new)

    matcher = None
    if not is_refit and selection == gallery.device_selection and fit_encoder(method, enrollment) is method:
        with use_device(gallery.device):
            matcher = gallery.matcher.add_samples(enrollment.samples, enrollment.class_layout, merge_index)
        synchronize_device(gallery.device)
    if matcher is None:
        return fit_gallery(method, enrollment.select(), selection)

    inspector = gallery.inspector.add_samples(enrollment.samples, enrollment.checksums, merge_index)
    gallery = replace(
        gallery, enrollment=enrollment, matcher=matcher, transforms=_download_transforms(matcher), inspector=inspector
    )
    changed_classes = enrollment.class_layout.class_indices[merge_index.new_indices]
    is_oversized = find_oversized_classes(enrollment.class_layout.images_per_class)[changed_classes]
    return _calibrate(gallery) if method.config.recalibrates_oversized_classes and is_oversized.any() else gallery
