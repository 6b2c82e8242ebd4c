"""Protocols with realistic galleries: large, imbalanced, extended by `add`, or probed with masked faces."""

import numpy as np

from bench.datasets import LFW_CROP, load_faces, load_lfw_large, load_majority_class
from bench.protocols import LFW_BOX, Split, create_split, iter_fixed_splits
from fastrkr import synthetic

CROPPED_LFW_BOX = (LFW_BOX[0] - LFW_CROP[0], LFW_BOX[1] - LFW_CROP[1], *LFW_BOX[2:])
MFR2_BOX = (28, 22, 104, 118)
MAJORITY_LABEL = "prolific"


def create_lfw_large_split(seed=0):
    """Return `lfw-large`, with 472 genuine probes and then 813 impostors.

    The impostors are one fifth of the classes that have a single image, and `seed` selects which fifth.
    """
    images, labels = load_lfw_large()
    _, class_offsets, images_per_class = np.unique(labels, return_index=True, return_counts=True)
    genuine_rows = (class_offsets + images_per_class - 1)[images_per_class >= 3]
    impostor_rows = class_offsets[images_per_class == 1][seed % 5 :: 5]
    probe_rows = np.r_[genuine_rows, impostor_rows]
    gallery_rows = np.setdiff1d(np.arange(len(labels)), probe_rows)
    return create_split(images, labels, gallery_rows, probe_rows, CROPPED_LFW_BOX)


def iter_mask_splits(seed=0):
    """Yield the one split of `masks`. `seed` has no effect."""
    unmasked_images, unmasked_labels, _ = load_faces("mfr2/bare")
    masked_images, masked_labels, _ = load_faces("mfr2/masked")
    yield Split(unmasked_images, unmasked_labels, masked_images, masked_labels, MFR2_BOX)


def _extend_gallery(split, images, label):
    return split._replace(gallery=np.r_[split.gallery, images], labels=np.r_[split.labels, [label] * len(images)])


def create_imbalanced_split(image_count, seed=0):
    """Return `lopsided`: 30 classes of `lfw-5`, and one more with `image_count` images. The other 138 are impostors."""
    split = next(iter_fixed_splits("lfw", 5))
    left, top, width, height = LFW_CROP
    gallery, probes = (images[:, top : top + height, left : left + width] for images in (split.gallery, split.probes))
    is_enrolled = np.isin(split.labels, np.roll(np.unique(split.labels), -30 * seed)[:30])
    balanced = Split(gallery[is_enrolled], split.labels[is_enrolled], probes, split.truth, CROPPED_LFW_BOX)
    return _extend_gallery(balanced, load_majority_class()[:image_count], MAJORITY_LABEL)


def create_video_frames_split(frame_count, seed=0):
    """Return `lopsided-frames`: `orl-2`, where one class also has `frame_count` slightly displaced copies of images."""
    split = next(iter_fixed_splits("orl", 2))
    label = np.unique(split.labels)[seed]
    originals = np.r_[split.gallery[split.labels == label], split.probes[split.truth == label][:2]]
    copies = originals[np.arange(frame_count) % len(originals)]
    degrees, zoom, dx, dy = np.random.default_rng(seed).uniform(-1, 1, (4, frame_count))
    frames = synthetic.displace(copies, 2 * degrees, 1 + 0.02 * zoom, 1.5 * dx, 1.5 * dy)

    is_probe = split.truth != label
    return _extend_gallery(split._replace(probes=split.probes[is_probe], truth=split.truth[is_probe]), frames, label)


def create_incremental_split(seed=0):
    """Return `grown` before its `add`: 200 classes of `lfw-large` with 3 images each, and its impostors."""
    split = create_lfw_large_split(seed)
    _, class_offsets, images_per_class = np.unique(split.labels, return_index=True, return_counts=True)
    rows = (np.roll(class_offsets[images_per_class >= 3], -60 * seed)[:200, None] + np.arange(3)).ravel()
    is_probe = np.isin(split.truth, split.labels[rows]) | ~np.isin(split.truth, split.labels)
    return Split(split.gallery[rows], split.labels[rows], split.probes[is_probe], split.truth[is_probe], split.box)
