"""`Identifier`'s features of a 96x84 face. Each 12x12 block has three histograms.

- Edges: gradients of the band-passed log image, in eight directions, separately for its positive and negative part.
- Curvatures: second derivatives of the log image, as valleys and ridges in four orientations.
- Local binary patterns, which are the most robust to head pose.

Edges and curvatures have four cells per block, and a pixel of magnitude m has weight m / (m + saturation). The weight
falls linearly to zero at 6 pixels from the cell's center; for patterns, at 9 pixels from the block's center. A feature
is sqrt(bin fraction / 3), so dot products are the Hellinger kernel. A blank block has only its pattern histogram.
"""

import numpy as np

from fastrkr.alignment import similarity
from fastrkr.alignment.aligner import ImageStack
from fastrkr.alignment.geometry import FACE_SHAPE
from fastrkr.backend import get_backend
from fastrkr.features.pooling import create_bin_table
from fastrkr.methods.identifier.config import IdentifierConfig
from fastrkr.methods.identifier.kernels import get_kernels
from fastrkr.methods.identifier.kernels.layout import (
    BLOCK_COUNT,
    BLOCK_GRID,
    CURVATURE_CHANNELS,
    EDGE_CHANNELS,
    FEATURES_PER_BLOCK,
    FIELD_STEP,
    PATTERN_BINS,
)
from fastrkr.typing import Array, HostArray


def crop_faces(stack: ImageStack, transforms: Array) -> Array:
    """Return (N, 96, 84) float32 crops of frames, under transforms between their orientation fields."""
    return stack.warp(similarity.rescale(transforms, FIELD_STEP), FACE_SHAPE)[:, 0]


def extract_features(crops: Array, config: IdentifierConfig) -> Array:
    """Return the (N, 56, 155) float32 features of (N, 96, 84) float32 crops with values from 0 to 255."""
    return get_kernels(crops).extract_block_features(crops, config.features)


def _compute_mirror_indices() -> HostArray:
    """Return the index within a block of each feature of the block's mirror image."""
    cells = np.array([1, 0, 3, 2])[:, None]
    directions = (4 - np.arange(8)) % 8
    edges = EDGE_CHANNELS * cells + np.r_[directions, 8 + directions]
    curvatures = 4 * EDGE_CHANNELS + CURVATURE_CHANNELS * cells + np.array([0, 1, 6, 7, 4, 5, 2, 3])
    bins = create_bin_table(PATTERN_BINS, "uniform")
    patterns = np.empty(PATTERN_BINS, np.int64)
    patterns[bins] = bins[(np.arange(256)[:, None] >> directions & 1) @ (1 << np.arange(8))]
    return np.r_[edges.ravel(), curvatures.ravel(), edges.size + curvatures.size + patterns]


MIRROR_INDICES = _compute_mirror_indices()
_MIRROR_BLOCKS = np.arange(BLOCK_COUNT).reshape(BLOCK_GRID)[:, ::-1].ravel()
_MIRROR_FACE_INDICES = (FEATURES_PER_BLOCK * _MIRROR_BLOCKS[:, None] + MIRROR_INDICES).ravel()


def mirror_features(features: Array) -> Array:
    """Return the features of the faces' mirror images."""
    indices = get_backend(features).get_constant(_MIRROR_FACE_INDICES)
    return features.reshape(len(features), -1).take(indices, axis=1).reshape(features.shape)
