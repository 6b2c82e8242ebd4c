"""The circular LBP neighborhoods of scikit-image and OpenCV."""

from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

from fastrkr.backend.layout import CircularNeighborhood
from fastrkr.typing import HostArray

SKIMAGE_METHODS = {name: index for index, name in enumerate(("default", "ror", "uniform", "nri_uniform", "var"))}
OPENCV_METHOD = len(SKIMAGE_METHODS)


def _compute_circle_offsets(point_count: int, radius: float) -> HostArray:
    angles = 2 * np.pi * np.arange(point_count, dtype=np.float64) / point_count
    return np.stack([-radius * np.sin(angles), radius * np.cos(angles)], axis=1)


def _create_neighborhood(
    offsets: HostArray, weights: HostArray, border: int, max_offset: float
) -> CircularNeighborhood:
    floors = np.floor(offsets)
    corners = np.concatenate([floors.clip(-max_offset - 1, max_offset), np.ceil(offsets) - floors], axis=1).astype(
        np.int64
    )
    return CircularNeighborhood(corners, np.ascontiguousarray(weights), int(abs(corners).max(initial=0)) + 1, border)


@lru_cache(64)
def create_skimage_neighborhood(point_count: int, radius: float, max_image_side: int) -> CircularNeighborhood:
    """Return scikit-image's neighborhood, with offsets clipped at `max_image_side`, where all are outside the image."""
    offsets = np.round(_compute_circle_offsets(point_count, radius), 5)
    return _create_neighborhood(offsets, np.pad(offsets, ((0, 0), (0, 2))), 0, max_image_side)


@lru_cache(64)
def create_opencv_neighborhood(point_count: int, radius: int, dtype: DTypeLike) -> CircularNeighborhood:
    offsets = _compute_circle_offsets(point_count, radius).astype(np.float32)
    fy, fx = (offsets - np.floor(offsets)).T
    weights = np.stack([(1 - fx) * (1 - fy), fx * (1 - fy), (1 - fx) * fy, fx * fy], axis=1)
    return _create_neighborhood(offsets, weights.astype(dtype), radius, np.inf)
