"""Converting between a gallery and the members of the gallery format. Files, pickles and Dask workers all use it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fastrkr._version import __version__
from fastrkr.device_selection import DeviceSelection
from fastrkr.gallery.archive import CACHE_PREFIX
from fastrkr.gallery.enrollment_set import EnrollmentSet
from fastrkr.gallery.fitting import check_gallery_memory, restore_gallery
from fastrkr.gallery.gallery import Calibration, Gallery
from fastrkr.gallery.migrations import FORMAT_VERSION, HEADER, SOURCES, Members, check_format_version, migrate_members
from fastrkr.gallery.thresholds import ImpostorScores
from fastrkr.inputs.feature_source import FeatureFormat
from fastrkr.inputs.source import Frames, Samples, create_empty_messages
from fastrkr.methods import METHODS
from fastrkr.methods.base import CachedState, Method, MethodConfig
from fastrkr.quality.duplicates import compute_checksums
from fastrkr.sampling import ClassLayout
from fastrkr.typing import HostArray

FEATURE_DTYPES = "u1", "<u2", "<f4"
_MAX_SCORE = 1e6  # real scores are about 0 to 1


def export_members(gallery: Gallery, *, with_cache: bool) -> dict[str, Any]:
    """Return the members of a gallery file, except for its revision and its fingerprints."""
    enrollment, calibration = gallery.enrollment, gallery.calibration
    samples, impostors, dtype = enrollment.samples, calibration.impostors, gallery.classes.dtype
    # The format stores (N, D) feature rows with shape (N, 1, D), and with zeros as their geometry.
    pixels = (
        samples.data if isinstance(samples, Frames) else samples.data.reshape((len(samples), 1, samples.data.shape[1]))
    )
    image_shapes = samples.image_shapes if isinstance(samples, Frames) else np.zeros((len(samples), 2))
    header = {
        "version": FORMAT_VERSION,
        "written_by": f"fastrkr {__version__}",
        "method": gallery.method.name,
        "method_version": gallery.method.version,
        "parameters": gallery.method.options,
        "frame": pixels.shape[1:],
        "people": gallery.classes.tolist(),
        "label_type": "str" if dtype.kind == "U" else dtype.name if dtype.kind in "biufM" else "object",
        "images_per_person": enrollment.class_layout.images_per_class.tolist(),
        "threshold": gallery.threshold if math.isfinite(gallery.threshold) else None,
        "stranger_scores": impostors.scores.tolist(),
        "stranger_people": impostors.class_count,
        "texture_scores": impostors.noise_scores.tolist(),
        "claim_scores": impostors.claim_scores.tolist(),
        "texture_claim_scores": impostors.noise_claim_scores.tolist(),
        "fitted_size": calibration.fitted_image_count,
        "fitted_people": calibration.fitted_class_count,
    }
    members = {
        HEADER: header,
        SOURCES: enrollment.paths.tolist(),
        "pixels.npy": pixels,
        "boxes.npy": enrollment.boxes[:, :4].astype("<f8"),
        "shapes.npy": image_shapes.astype("<i8"),
        "tilts.npy": enrollment.boxes[:, 4].astype("<f8") if enrollment.boxes[:, 4].any() else None,
        "poses.npy": None if gallery.transforms is None else gallery.transforms.astype("<f4"),
        "outputs.npy": samples.outputs,
        CACHE_PREFIX: gallery.export_arrays() if with_cache else {},
    }
    return {name: member for name, member in members.items() if member is not None}


def get_array(members: Members, name: str, dtypes: tuple[str, ...], *shape: int) -> HostArray:
    array = members[name]
    if array.shape != shape or array.dtype not in dtypes:
        raise ValueError(
            f"{name} must be {' or '.join(dtypes)} of shape {shape}, got {array.dtype.str} of shape {array.shape}"
        )
    return np.asarray(array)


def is_current(header: Mapping[str, Any]) -> bool:
    """Return whether the transforms, the threshold and the cache were computed by the method's current version."""
    return header["method_version"] == METHODS[header["method"]].version


def _get_data_shape(header: Mapping[str, Any]) -> tuple[int, ...]:
    height, width = header["frame"]
    return (width,) if height == 1 else (height, width)


def read_enrollment(members: Members, output_columns: int | None = None) -> EnrollmentSet:
    """Return the validated samples. `output_columns` is the width of the encoder's outputs, if they are to be read."""
    header = members[HEADER]
    classes = np.array(header["people"], header["label_type"])
    class_layout = ClassLayout(np.array(header["images_per_person"], np.int64))
    if class_layout.images_per_class.shape != classes.shape or class_layout.images_per_class.min() < 1:
        raise ValueError("images_per_person must have one positive count for each entry of people")
    if not (classes[:-1] < classes[1:]).all():
        raise ValueError("people must be sorted and distinct")

    count = int(class_layout.images_per_class.sum())
    paths = members[SOURCES]
    if len(paths) != count or not all(isinstance(path, str) for path in paths):
        raise ValueError(f"{SOURCES} must hold {count} strings, one per image")

    messages = create_empty_messages(count), create_empty_messages(count)
    outputs = get_array(members, "outputs.npy", FEATURE_DTYPES, count, output_columns) if output_columns else None
    if len(_get_data_shape(header)) == 1:
        samples = Samples(get_array(members, "pixels.npy", FEATURE_DTYPES, count, *header["frame"])[:, 0], *messages)
    else:
        pixels = get_array(members, "pixels.npy", ("u1",), count, *header["frame"])
        tilts = get_array(members, "tilts.npy", ("<f8",), count) if "tilts.npy" in members else np.zeros(count)
        boxes = np.column_stack([get_array(members, "boxes.npy", ("<f8",), count, 4), tilts])
        samples = Frames(
            pixels, *messages, boxes, get_array(members, "shapes.npy", ("<i8",), count, 2), outputs=outputs
        )

    return EnrollmentSet(samples, classes, class_layout, np.array(paths, object), compute_checksums(samples.data))


def read_fitted_state(members: Members) -> tuple[Calibration, CachedState] | None:
    """Return the validated calibration and cache, or None if the gallery must be refitted."""
    header = members[HEADER]
    if not is_current(header):
        return None

    keys = "stranger_scores", "texture_scores", "claim_scores", "texture_claim_scores"
    scores, *other_scores = (np.array(header[key], np.float32) for key in keys)
    if not (np.abs(np.concatenate([[header["threshold"] or 0], scores, *other_scores])) < _MAX_SCORE).all():
        raise ValueError(f"threshold and the calibration scores must be finite and below {_MAX_SCORE:g} in magnitude")
    image_count, class_count = int(header["fitted_size"]), int(header["fitted_people"])
    if min(image_count, class_count) < 1:
        raise ValueError(f"fitted_size and fitted_people must be at least 1, got {image_count} and {class_count}")

    impostors = ImpostorScores(scores, int(header["stranger_people"]), *other_scores)
    threshold = -math.inf if header["threshold"] is None else float(header["threshold"])
    transforms = (
        get_array(members, "poses.npy", ("<f4",), sum(header["images_per_person"]), 2, 3)
        if "poses.npy" in members
        else None
    )
    return Calibration(impostors, threshold, image_count, class_count), CachedState(transforms, members[CACHE_PREFIX])


def create_method(header: Mapping[str, Any], arguments: Mapping[str, Any]) -> Method[Any]:
    """Return the saved method. `arguments` holds those that the format does not store, such as plug-ins."""
    return METHODS[header["method"]](**{**header["parameters"], **arguments})


def check_saved_shape(method: Method[Any], header: Mapping[str, Any], selection: DeviceSelection) -> DeviceSelection:
    """Validate the header's frame against the method, and return the device that has enough memory for the gallery."""
    data_shape = _get_data_shape(header)
    if (len(data_shape) == 1) != isinstance(method.input_format, FeatureFormat):
        raise ValueError(f"frame is {header['frame']}, which does not match the features parameter")
    shape = method.input_format.restore_shape(data_shape).shape
    return check_gallery_memory(method, sum(header["images_per_person"]), shape, selection)


def export_state(gallery: Gallery) -> dict[str, Any]:
    """Return a gallery for pickling: built-in types, NumPy arrays and the fitted plug-ins, but no private class."""
    members = export_members(gallery, with_cache=True)
    members["pixels.npy"] = np.asarray(members["pixels.npy"])
    members[HEADER] |= {"people": gallery.classes, "label_type": gallery.classes.dtype}  # not limited to JSON's types
    return {
        "members": members,
        "plug_ins": {option: adapter.plug_in for option, adapter in gallery.method.plug_ins.items()},
    }


def import_state(state: Mapping[str, Any], selection: DeviceSelection, config: MethodConfig | None = None) -> Gallery:
    """Rebuild a gallery from the result of `export_state`, in this or any earlier version."""
    check_format_version(state["members"][HEADER]["version"], "The pickled model")
    members = migrate_members(state["members"])
    method = create_method(members[HEADER], state["plug_ins"] | ({"config": config} if config else {}))
    if method.encoder:
        method = replace(method, encoder=replace(method.encoder, is_fitted=True))

    selection = check_saved_shape(method, members[HEADER], selection)
    enrollment = read_enrollment(members, members["outputs.npy"].shape[1] if method.encoder else None)
    return restore_gallery(method, enrollment, read_fitted_state(members), selection)
