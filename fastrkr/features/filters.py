"""Gaussian blur and derivatives of (..., H, W) uint8 or float32 images, with edges replicated."""

import math
from functools import cache

import numpy as np

from fastrkr.backend import get_backend
from fastrkr.typing import Array, HostArray

SOBEL_TAPS = np.array([0.25, 0.5, 0.25], np.float32)
_IDENTITY_TAPS = np.array([1], np.float32)
_DIFFERENCE_TAPS = np.array([-0.5, 0, 0.5], np.float32)


@cache
def create_gaussian_taps(sigma: float, step: int = 1) -> HostArray:
    tap_count = step + 2 * max(int(2.5 * sigma + 1 - step / 2), 0)
    taps = np.exp(-0.5 * ((np.arange(tap_count) - (tap_count - 1) / 2) / sigma) ** 2)
    return (taps / taps.sum()).astype(np.float32)


def filter_separable(images: Array, y_taps: HostArray, x_taps: HostArray, step: int = 1) -> Array:
    planes = images.reshape(math.prod(images.shape[:-2]), *images.shape[-2:])
    out = get_backend(images).filter_separable(planes, y_taps, x_taps, step)
    return out.reshape(*images.shape[:-2], *out.shape[1:])


def blur(images: Array, sigma: float, step: int = 1) -> Array:
    """Return `images` blurred and downsampled by `step`.

    Output pixel i is centered on input position (i + 0.5) * step - 0.5.
    """
    return filter_separable(images, create_gaussian_taps(sigma, step), create_gaussian_taps(sigma, step), step)


def compute_gradient(images: Array, smoothing_taps: HostArray = _IDENTITY_TAPS) -> tuple[Array, Array]:
    """Return the central differences along x and along y, each filtered by `smoothing_taps` along the other axis."""
    return filter_separable(images, smoothing_taps, _DIFFERENCE_TAPS), filter_separable(
        images, _DIFFERENCE_TAPS, smoothing_taps
    )
