"""Validating, normalizing and looking up class labels."""

import unicodedata
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from fastrkr.backend import to_numpy
from fastrkr.typing import ArrayLike, HostArray, Label


def check_labels(labels: ArrayLike | None, image_count: int) -> HostArray:
    """Return a copy of `labels` as an array with one entry per image, without converting any value."""
    if labels is None:
        raise ValueError("labels is None: fitting requires y to be passed, but the target y is None.")

    array = to_numpy(labels)
    if array.shape == (image_count, 1):  # a column vector, as OpenCV and data frames produce
        labels = array = array[:, 0]
    if array.ndim != 1 or len(array) != image_count:
        actual = f"{len(array)} entries" if array.ndim == 1 else f"shape {array.shape}"
        raise ValueError(f"labels has {actual} for {image_count} images; pass one label per image.")
    if isinstance(labels, list | tuple) and array.tolist() != list(labels):
        array = np.array(labels, object)  # NumPy converted 1 to "1", or rounded a large integer
    if array.dtype.kind == "f" and not (np.nan_to_num(array, posinf=0.5, neginf=0.5) % 1 == 0).all():
        raise ValueError("Unknown label type: labels has continuous values; pass strings or integers.")
    for index, label in enumerate(array.tolist()):
        if label is None or label != label or label == "":
            raise ValueError(f"labels[{index}] is {label!r}; give every image a label.")

    return array.copy()


def concatenate_labels(first: HostArray, second: HostArray) -> HostArray:
    """Concatenate without NumPy's promotion of numbers to strings, or of int64 and uint64 to floats."""
    if first.dtype.kind == second.dtype.kind:
        return np.concatenate([first, second])
    return check_labels([*first.tolist(), *second.tolist()], len(first) + len(second))


def encode_labels(labels: HostArray) -> tuple[HostArray, HostArray]:
    """Return the sorted distinct labels, and each label's index among them."""
    try:
        return np.unique(labels, return_inverse=True)
    except TypeError:
        raise ValueError("labels mixes types that cannot be sorted; pass all strings or all numbers.") from None


def append_invalid_label(classes: HostArray) -> HostArray:
    """Return `classes`, followed by a label for invalid probes that differs from all of them."""
    invalid_label: Label = None
    if classes.dtype.kind in "US":
        invalid_label = ""
    elif classes.dtype.kind in "iuf":
        used = set(classes.tolist())
        start = np.iinfo(classes.dtype).max if classes.dtype.kind == "u" else -1
        invalid_label = next(label for label in range(start, start - len(classes) - 1, -1) if label not in used)
        if classes.dtype.kind != "f" and invalid_label < np.iinfo(classes.dtype).min:
            invalid_label = None

    return np.append(classes, np.array(invalid_label, object if invalid_label is None else classes.dtype))


def normalize_label(label: Label) -> Label:
    """Return a string in Unicode form NFC, so that macOS's and Linux's spellings of José are equal."""
    return unicodedata.normalize("NFC", label) if isinstance(label, str) else label


def normalize_label_text(label: Label) -> str:
    """Return the key under which a label equals the name of a directory or a command-line argument."""
    return normalize_label(str(label))


def find_class_indices(
    classes: HostArray, labels: Iterable[Label], key: Callable[[Label], Hashable] = normalize_label
) -> HostArray:
    """Return the index in `classes` of each label, or -1. Labels are compared by `key`."""
    indices = {key(label): index for index, label in enumerate(classes.tolist())}
    return np.array([indices.get(key(label), -1) for label in labels], np.int64)


def unify_spellings(labels: HostArray, classes: HostArray | None) -> HostArray:
    """Give equivalent Unicode strings one spelling: the one in `classes`, or else the first in sorted order."""
    if labels.dtype.kind not in "UO":
        return labels
    names = sorted({label for label in labels.tolist() if isinstance(label, str) and not label.isascii()}, reverse=True)
    if not names:
        return labels

    spellings = {normalize_label(name): name for name in [*names, *([] if classes is None else classes.tolist())]}
    unified = [spellings.get(normalize_label(label), label) for label in labels.tolist()]
    return np.array(unified, str if labels.dtype.kind == "U" else object)
