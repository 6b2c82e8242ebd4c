"""Augmented copies of gallery faces, whose feature differences are variation that belongs to no class.

Without them, lighting or blur that is unique to one class's images would count as that class's appearance, and a
gallery with one image per class would have no within-class variation.
"""

from collections.abc import Callable

import numpy as np

from fastrkr.alignment import similarity
from fastrkr.alignment.aligner import ImageStack
from fastrkr.alignment.geometry import FACE_SHAPE
from fastrkr.backend import get_namespace, to_numpy
from fastrkr.features.filters import blur
from fastrkr.methods.identifier.config import AugmentationConfig
from fastrkr.typing import Array


def _apply_jitter(crops: Array, rng: np.random.Generator, config: AugmentationConfig) -> Array:
    deviations = np.array([config.angle_std, config.scale_std, config.shift_std, config.shift_std])
    angle, scale_change, dx, dy = deviations[:, None] * rng.standard_normal((4, len(crops)))
    transforms = similarity.create_centered(FACE_SHAPE, FACE_SHAPE, angle, 1 + scale_change, dx, dy)
    return ImageStack(crops[:, None]).warp(get_namespace(crops).asarray(transforms), FACE_SHAPE)[:, 0]


def _apply_shadow(crops: Array, rng: np.random.Generator, config: AugmentationConfig) -> Array:
    """Cover about half of each crop with a shadow so deep that sensor noise is visible."""
    xp = get_namespace(crops)
    ranges = (0, 2 * np.pi), config.shadow_offset_range, config.shadow_steepness_range, config.black_level_range
    angle, offset, steepness, black_level = (rng.uniform(low, high, (len(crops), 1, 1)) for low, high in ranges)
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in FACE_SHAPE), indexing="ij")
    depth = steepness * (np.cos(angle) * x + config.shadow_vertical_scale * np.sin(angle) * y + offset)
    illumination = xp.asarray(config.ambient_light + 1 / (1 + np.exp(depth)), np.float32)
    return crops * illumination + xp.asarray(black_level + rng.standard_normal(crops.shape, np.float32), np.float32)


def _add_noise(crops: Array, rng: np.random.Generator, config: AugmentationConfig) -> Array:
    levels = rng.uniform(*config.noise_level_range, len(crops)) * to_numpy(crops).std(axis=(1, 2))
    noise = levels[:, None, None] * rng.standard_normal(crops.shape, np.float32)
    return crops + get_namespace(crops).asarray(noise, np.float32)


_AUGMENTATIONS: dict[str, Callable[[Array, np.random.Generator, AugmentationConfig], Array]] = {
    "jitter": _apply_jitter,
    "shadow": _apply_shadow,
    "noise": _add_noise,
    "weak_blur": lambda crops, _, config: blur(crops, config.weak_blur_sigma),
    "strong_blur": lambda crops, _, config: blur(crops, config.strong_blur_sigma),
}


def augment_crops(crops: Array, config: AugmentationConfig) -> Array:
    """Return float32 crops with one augmentation each. The result is deterministic."""
    xp = get_namespace(crops)
    rng = np.random.default_rng(0)
    augmented = xp.empty_like(crops)
    for start, name in enumerate(config.sequence):
        rows = slice(start, None, len(config.sequence))
        augmented[rows] = _AUGMENTATIONS[name](xp.ascontiguousarray(crops[rows]), rng, config)
    return xp.clip(xp.rint(augmented), 0, 255)
