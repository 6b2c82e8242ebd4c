"""Gradient orientation codes, and the Gabor energies from which binary patterns are computed."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from fastrkr.backend import get_namespace
from fastrkr.features.filters import SOBEL_TAPS, compute_gradient, filter_separable
from fastrkr.typing import Array, HostArray

SCALE_COUNT = 5
ORIENTATION_COUNT = 8


def compute_orientation_codes(images: Array, n_bins: int) -> Array:
    """Return the (N, H, W) uint8 sector, out of `n_bins`, of the Sobel gradient. Sector 0 is centered on +x."""
    xp = get_namespace(images)
    gx, gy = compute_gradient(images, SOBEL_TAPS)
    sectors = xp.arctan2(gy, gx) * np.float32(n_bins / (2 * np.pi)) + np.float32(n_bins + 0.5)
    return sectors.astype(np.uint8) % np.uint8(n_bins)


@cache
def _create_gabor_taps(scale: int, frequency_factor: float) -> tuple[HostArray, HostArray]:
    """Return cosine and sine taps at `frequency_factor` times the scale's frequency.

    The sigma of their Gaussian envelope is the scale's wavelength.
    """
    frequency = np.pi / 2 / 2 ** (scale / 2)
    sigma = 4 * 2 ** (scale / 2)
    offsets = np.arange(-int(2.5 * sigma), int(2.5 * sigma) + 1)
    wave = np.exp(-0.5 * (offsets / sigma) ** 2 + 1j * frequency_factor * frequency * offsets)
    wave /= abs(wave).sum()
    return wave.real.astype(np.float32), wave.imag.astype(np.float32)


def iter_gabor_energies(images: Array) -> Iterator[tuple[int, Array]]:
    """Yield the index, scale * 8 + orientation, and the squared magnitude of each of 40 Gabor filters' responses.

    Edges are replicated. An isotropic Gaussian makes each filter separable, and mirrored orientations share their four
    real responses. Binary patterns only compare values, so no square root is taken. Subtracting the mean removes the
    filters' small DC response.
    """
    centered = images.astype(np.float32)
    centered -= centered.mean(axis=(1, 2), keepdims=True)

    for scale in range(SCALE_COUNT):
        for orientation in range(ORIENTATION_COUNT // 2 + 1):
            angle = np.pi * orientation / ORIENTATION_COUNT
            cos_y, sin_y = _create_gabor_taps(scale, np.sin(angle))
            cos_x, sin_x = _create_gabor_taps(scale, np.cos(angle))
            cos_cos = filter_separable(centered, cos_y, cos_x)
            if orientation in (0, ORIENTATION_COUNT // 2):
                odd = (
                    filter_separable(centered, sin_y, cos_x)
                    if orientation
                    else filter_separable(centered, cos_y, sin_x)
                )
                yield scale * ORIENTATION_COUNT + orientation, cos_cos * cos_cos + odd * odd
                continue

            sin_sin, cos_sin, sin_cos = (
                filter_separable(centered, *taps) for taps in ((sin_y, sin_x), (cos_y, sin_x), (sin_y, cos_x))
            )
            yield scale * ORIENTATION_COUNT + orientation, (cos_cos - sin_sin) ** 2 + (sin_cos + cos_sin) ** 2
            yield ((scale + 1) * ORIENTATION_COUNT - orientation, (cos_cos + sin_sin) ** 2 + (sin_cos - cos_sin) ** 2)
