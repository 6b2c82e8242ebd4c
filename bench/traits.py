"""The `shared-trait` protocol: the images of one enrolled class, the target, share a trait with every probe."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from bench.datasets import load_faces, load_yale
from bench.galleries import MFR2_BOX
from bench.protocols import LFW_BOX, Split, create_split

HEADINGS = "Impostors", "Other enrolled classes", "Target class"
"""The column headings of `TargetRates`."""
_TARGET_COUNT = 5


class Trial(NamedTuple):
    split: Split
    """Its probes are of impostors, other enrolled classes and the target class, all with the trait."""
    target_label: object


class TargetRates(NamedTuple):
    """The percentage of each group of probes that is accepted as the target class."""

    impostors: float
    """The maximum over the trials."""
    other_classes: float
    """The maximum over the trials."""
    target_class: float
    """The mean over the trials."""


def _draw_mask(x, y, gray_level=205, pleat_amplitude=14):
    is_covered = (y > 0.56 + 0.5 * (x - 0.5) ** 2) & (((x - 0.5) / 0.46) ** 2 + ((y - 0.6) / 0.45) ** 4 < 1)
    return is_covered, gray_level + pleat_amplitude * np.sin(55 * y) - 60 * (x - 0.5) ** 2


def _draw_sunglasses(x, y):
    is_lens = ((np.abs(x - 0.5) - 0.2) / 0.18) ** 2 + ((y - 0.45) / 0.095) ** 2 < 1
    return is_lens | ((np.abs(y - 0.42) < 0.015) & (np.abs(x - 0.5) < 0.45)), 18 + 60 * np.abs(y - 0.45)


def _is_background(x, y):
    return (x - 0.5) ** 2 + (y - 0.5) ** 2 > 0.25


def _draw_bricks(x, y):
    row = np.floor(14 * y)
    return _is_background(x, y), np.where((14 * y - row < 0.2) | ((6 * x + row / 2) % 1 < 0.1), 210, 110)


OVERLAYS = {
    "mask": _draw_mask,
    "sunglasses": _draw_sunglasses,
    "wall": lambda x, y: (_is_background(x, y), 190 + 0 * x),
    "dark mask": partial(_draw_mask, gray_level=45, pleat_amplitude=3),
    "checked scarf": lambda x, y: (y > 0.66, 120 + 70 * np.sign(np.sin(40 * x) * np.sin(45 * y))),
    "cap": lambda x, y: (y < 0.33 - 0.3 * (x - 0.5) ** 2, 60 + 25 * np.sin(70 * x) + 90 * (np.abs(y - 0.22) < 0.02)),
    "bricks": _draw_bricks,
    "hood": lambda x, y: (((x - 0.5) / 0.38) ** 2 + ((y - 0.55) / 0.4) ** 2 > 1, 70 + 30 * np.sin(25 * (x + y))),
    "eye patch": lambda x, y: (
        (np.hypot(x - 0.3, y - 0.45) < 0.14) | (np.abs(y - 0.55 + 0.45 * x) < 0.015),
        20 + 0 * x,
    ),
    "curtain": lambda x, y: (x > 0.68, 150 + 45 * np.sin(60 * x + 4 * y)),
}
"""Each function maps coordinates in the crop, from 0 to 1, to the trait's boolean mask and its gray levels."""
FILTERS = {
    "blur": lambda images, rng: gaussian_filter(images, (0, 2, 2)),
    "grain": lambda images, rng: images + 15 * rng.standard_normal(images.shape),
    "blinds": lambda images, rng: images * (0.75 + 0.25 * np.sin(0.4 * np.arange(images.shape[1])))[:, None],
}
"""Camera and lighting effects, which change the whole image."""


def apply_trait(images, trait, rng, box=None):
    """Return copies of `images` with `trait`. An overlay has a shift of up to 3%, and noise, drawn per image."""
    if trait in FILTERS:
        return FILTERS[trait](images.astype(float), rng).clip(0, 255).astype(np.uint8)

    height, width = images.shape[1:]
    left, top, box_width, box_height = box or (0, 0, width, height)
    y, x = np.mgrid[:height, :width]
    result = images.copy()
    for image in result:
        dx, dy = rng.uniform(-0.03, 0.03, 2)
        is_covered, gray_levels = OVERLAYS[trait]((x - left) / box_width + dx, (y - top) / box_height + dy)
        image[is_covered] = (gray_levels + 3 * rng.standard_normal(image.shape)).clip(0, 255)[is_covered]
    return result


def iter_synthetic_trials(trait, seed=0, dataset="orl", box=None, class_count=40, enrolled_count=25):
    images, labels, indices = load_faces(dataset)
    rng = np.random.default_rng(seed)
    classes = sorted(set(labels.tolist()), key=lambda label: (len(label), label))
    classes = (rng.permutation(classes) if seed else np.array(classes))[:class_count]
    is_enrolled = np.isin(labels, classes[:enrolled_count]) & (indices < 5)
    is_probe = np.isin(labels, classes) & ~is_enrolled

    for target_label in classes[: enrolled_count : enrolled_count // _TARGET_COUNT]:
        split = create_split(images, labels, is_enrolled, is_probe, box)
        is_target = split.labels == target_label
        split.gallery[is_target] = apply_trait(split.gallery[is_target], trait, rng, box)
        yield Trial(split._replace(probes=apply_trait(split.probes, trait, rng, box)), target_label)


def _select_alternate_rows(mask):
    """Return `mask` with every second true element cleared."""
    return mask & (np.cumsum(mask) % 2 == 1)


def _create_trial(images, labels, is_enrolled, has_trait, target_label, box=None):
    """Return a trial that enrolls `is_enrolled`, and half of the target class's images that have the trait."""
    is_added = _select_alternate_rows(has_trait & (labels == target_label))
    return Trial(create_split(images, labels, is_enrolled | is_added, has_trait & ~is_added, box), target_label)


def iter_side_light_trials(seed=0, enroll_all=False):
    """Yield trials on Yale B. With `enroll_all`, all of the target's side-lit images are enrolled, and none probed."""
    images, labels, subsets = load_yale()
    classes = np.roll(np.unique(labels), -7 * seed)[:25]
    is_enrolled = np.zeros(len(labels), bool)
    for label in classes:
        is_enrolled[np.flatnonzero((labels == label) & (subsets == 1))[:5]] = True

    for target_label in classes[:: 25 // _TARGET_COUNT]:
        is_added = (subsets == 4) & (labels == target_label) & enroll_all
        yield _create_trial(images, labels, is_enrolled | is_added, (subsets == 4) & ~is_added, target_label)


def iter_real_mask_trials(seed=0):
    unmasked_images, unmasked_labels, _ = load_faces("mfr2/bare")
    masked_images, masked_labels, _ = load_faces("mfr2/masked")
    images = np.r_[unmasked_images, masked_images]
    labels = np.r_[unmasked_labels, masked_labels]
    is_masked = np.arange(len(labels)) >= len(unmasked_images)
    classes = np.roll(np.unique(labels), -13 * seed)[:40]
    is_enrolled = np.isin(labels, classes) & ~is_masked

    for target_label in [label for label in classes if np.sum(masked_labels == label) >= 4][: 2 * _TARGET_COUNT]:
        yield _create_trial(images, labels, is_enrolled, is_masked, target_label, MFR2_BOX)


_iter_lfw_trials = partial(iter_synthetic_trials, dataset="lfw", box=LFW_BOX, class_count=80, enrolled_count=50)
TRAITS = {
    **{trait: partial(iter_synthetic_trials, trait) for trait in OVERLAYS | FILTERS},
    "side light": iter_side_light_trials,
    "side light, all enrolled": partial(iter_side_light_trials, enroll_all=True),
    "real masks": iter_real_mask_trials,
    **{f"{trait}, on LFW": partial(_iter_lfw_trials, trait) for trait in ("mask", "wall")},
}


def measure_target_rates(model, trials):
    """Fit `model` to each trial's gallery, and return the `TargetRates` over all `trials`."""
    rates = []
    for split, target_label in trials:
        matches = model.fit(split.gallery, split.labels, split.box).identify(split.probes, split.box, top_k=1)
        is_accepted_as_target = matches.accepted & (matches.labels[:, 0] == target_label)
        is_genuine = np.isin(split.truth, split.labels)
        groups = ~is_genuine, is_genuine & (split.truth != target_label), split.truth == target_label
        rates.append([100 * is_accepted_as_target[group].mean() if group.any() else np.nan for group in groups])

    impostors, other_classes, target_class = np.transpose(rates)
    return TargetRates(impostors.max(), other_classes.max(), target_class.mean())
