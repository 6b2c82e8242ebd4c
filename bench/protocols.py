"""The accuracy protocols, each of which yields `Split`s, and the data of the speed benchmarks."""

import re
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from bench.datasets import MissingDataError, load_baboon, load_faces, load_yale
from fastrkr import synthetic

LFW_BOX = (67, 65, 116, 127)


class Split(NamedTuple):
    gallery: np.ndarray
    labels: np.ndarray
    probes: np.ndarray
    truth: np.ndarray
    """The ground-truth labels of the probes."""
    box: tuple | None = None


class SpeedData(NamedTuple):
    name: str
    split: Split
    """Its probes are not occluded."""
    occluder: Image.Image | None


def shuffle_within_classes(labels, rng):
    """Return each image's index in a random permutation of its class."""
    indices = np.empty(len(labels), int)
    for label in np.unique(labels):
        indices[labels == label] = rng.permutation(np.sum(labels == label))
    return indices


def create_split(images, labels, is_enrolled, is_probe, box=None):
    return Split(images[is_enrolled], labels[is_enrolled], images[is_probe], labels[is_probe], box)


def iter_lighting_splits(images_per_class, seed=0, split_count=10):
    images, labels, _ = load_yale()
    for split_index in range(split_count):
        indices = shuffle_within_classes(labels, np.random.default_rng([seed, split_index]))
        is_enrolled = indices < images_per_class
        yield create_split(images, labels, is_enrolled, ~is_enrolled & (indices < images_per_class + 32))


def iter_occlusion_splits(percent, seed=0, jitter=0, load_occluder=load_baboon, split_count=3):
    images, labels, subsets = load_yale()
    split = create_split(images, labels, subsets <= 2, subsets == 3)
    for split_index in range(split_count):
        rng = np.random.default_rng([seed, split_index])
        probes = synthetic.jitter(split.probes, jitter, rng) if jitter else split.probes
        yield split._replace(probes=synthetic.occlude(probes, percent / 100, rng, load_occluder()))


def iter_misaligned_splits(kind, seed=0, class_range=slice(20)):
    images, labels, _ = load_yale("192x168")
    rng = np.random.default_rng([seed, 0])
    indices = shuffle_within_classes(labels, rng)
    is_selected = np.isin(labels, np.unique(labels)[class_range])
    split = create_split(images, labels, is_selected & (indices < 32), is_selected & (indices >= 32))
    if kind == "shift":
        yield split._replace(probes=synthetic.displace(split.probes, dx=10, dy=10))
    else:
        yield split._replace(probes=synthetic.jitter(split.probes, 12, rng))


def iter_fixed_splits(dataset, images_per_class, box=None, seed=0):
    """Yield one split, which enrolls the first `images_per_class` images of each class. `seed` has no effect."""
    images, labels, indices = load_faces(dataset)
    yield create_split(images, labels, indices < images_per_class, indices >= images_per_class, box)


def _get_natural_sort_key(label):
    return re.sub(r"\d+", lambda match: match[0].zfill(4), str(label))


def iter_open_set_splits(splits):
    """Yield `splits` with the last quarter of the classes moved from the gallery to the probes, as impostors."""
    for split in splits:
        classes = sorted(set(split.labels.tolist()), key=_get_natural_sort_key)
        is_enrolled = np.isin(split.labels, classes[: len(classes) - len(classes) // 4])
        probes = np.concatenate([split.probes, split.gallery[~is_enrolled]])
        truth = np.r_[split.truth, split.labels[~is_enrolled]]
        yield Split(split.gallery[is_enrolled], split.labels[is_enrolled], probes, truth, split.box)


@cache
def load_speed_data():
    """Return the faces of the speed benchmarks: Yale B if it is available, and otherwise generated faces."""
    try:
        images, labels, subsets = load_yale()
        return SpeedData("Yale B", create_split(images, labels, subsets <= 2, subsets == 3), load_baboon())
    except MissingDataError:
        images, labels = synthetic.faces(38, 31)
        is_enrolled = np.arange(len(images)) % 31 < 19
        return SpeedData("generated faces", create_split(images, labels, is_enrolled, ~is_enrolled), None)


def create_batch_split(probe_count=5000, jitter=False):
    """Return the `occlusion-50` gallery with independently occluded probes; with `jitter`, as in `jitter-occluded`."""
    _, split, occluder = load_speed_data()
    indices = np.arange(probe_count) % len(split.probes)
    rng = np.random.default_rng(0)
    probes = synthetic.jitter(split.probes[indices], 6, rng) if jitter else split.probes[indices]
    probes = synthetic.occlude(probes, 0.3 if jitter else 0.5, rng, occluder)
    return split._replace(probes=probes, truth=split.truth[indices])


PROTOCOLS = {
    **{f"lighting-{count}": partial(iter_lighting_splits, count) for count in (5, 10, 20)},
    **{f"occlusion-{percent}": partial(iter_occlusion_splits, percent) for percent in (40, 50, 60)},
    **{kind: partial(iter_misaligned_splits, kind) for kind in ("shift", "jitter")},
    "jitter-occluded": partial(iter_occlusion_splits, 30, jitter=6),
    "jitter-occluded-50": partial(iter_occlusion_splits, 50, jitter=6),
    **{f"orl-{count}": partial(iter_fixed_splits, "orl", count) for count in (1, 5)},
    "lfw-5": partial(iter_fixed_splits, "lfw", 5, LFW_BOX),
}


def _iter_lfw_last_5_splits(seed=0):
    images, labels, indices = load_faces("lfw")
    is_enrolled = indices >= np.sum(labels[:, None] == labels, axis=1) - 5
    yield create_split(images, labels, is_enrolled, ~is_enrolled, LFW_BOX)


def _iter_degraded_orl_splits(seed=0):
    split = next(iter_fixed_splits("orl", 5))
    rng = np.random.default_rng(seed)
    yield split._replace(probes=synthetic.occlude(synthetic.jitter(split.probes, 6, rng), 0.3, rng))


def _vary_occluder(protocol, load_occluder):
    return partial(PROTOCOLS[protocol], load_occluder=load_occluder)


VARIANTS = {
    "jitter, the other 18 people": partial(iter_misaligned_splits, "jitter", class_range=slice(20, None)),
    "jitter-occluded-50, black square": _vary_occluder("jitter-occluded-50", lambda: Image.new("L", (1, 1))),
    "jitter-occluded-50, random texture": _vary_occluder("jitter-occluded-50", lambda: None),
    "jitter-occluded, another face": _vary_occluder(
        "jitter-occluded", lambda: Image.fromarray(load_faces("orl")[0][0])
    ),
    "orl-5, jittered and 30% occluded": _iter_degraded_orl_splits,
    "lfw-5, the last 5 photos": _iter_lfw_last_5_splits,
}
"""Variants of `PROTOCOLS` with other classes, images and occluders."""


def measure_accuracy(model, splits):
    """Return the rank-1 accuracy in percent, averaged over `splits`."""
    accuracies = []
    for split in splits:
        model.fit(split.gallery, split.labels, split.box)
        accuracies.append(np.mean(model.predict(split.probes, split.box) == split.truth))
    return 100 * np.mean(accuracies)
