"""A drop-in replacement for scikit-image's local binary patterns."""

import math
import warnings

import numpy as np

from fastrkr.backend import as_array, get_backend, get_device, use_device
from fastrkr.features.neighborhoods import SKIMAGE_METHODS, create_skimage_neighborhood
from fastrkr.ops.arguments import as_contiguous
from fastrkr.typing import Array

_MAX_POINTS = 4096


def local_binary_pattern(image: Array, P: int, R: float, method: str = "default") -> Array:
    """Compute the codes of scikit-image's `local_binary_pattern`, bit for bit, for one image or a batch.

    Parameters
    ----------
    image : (H, W) or (N, H, W) array
    P : int
        The number of points on the circle: at most 30 for "default" and "ror", and 4,096 for the other methods.
    R : float
        The radius of the circle.
    method : str, default "default"
        "default", "ror", "uniform", "nri_uniform" or "var".

    Returns
    -------
    float64 array
        The codes, with the shape of `image`.
    """
    image = as_array(image)
    if image.ndim not in (2, 3) or 0 in image.shape[-2:]:
        raise ValueError(
            f"image has shape {image.shape}; pass a non-empty (height, width) or (N, height, width) array."
        )
    if image.ndim == 3 and image.shape[2] in (3, 4) and image.shape[1] > 4:
        raise ValueError(f"image has shape {image.shape}, which looks like a color image; convert it to grayscale.")
    if method.lower() not in SKIMAGE_METHODS:
        raise KeyError(f"method is {method!r}; pass one of {', '.join(map(repr, SKIMAGE_METHODS))}.")

    method_index = SKIMAGE_METHODS[method.lower()]
    point_count = math.trunc(P)
    max_points = 30 if method_index <= SKIMAGE_METHODS["ror"] else _MAX_POINTS
    if not 0 <= point_count <= max_points:
        raise ValueError(f"P is {P}; method {method!r} takes from 0 to {max_points} points.")
    if not math.isfinite(R):
        raise ValueError(f"R is {R}; pass a finite radius.")

    if image.dtype.kind == "f":
        warnings.warn("Patterns of floating-point images depend on rounding noise; prefer integers.", stacklevel=2)
    with use_device(get_device(image)):
        images = as_contiguous(image, np.uint8 if image.dtype == np.uint8 else np.float64).reshape(
            -1, *image.shape[-2:]
        )
        neighborhood = create_skimage_neighborhood(point_count, float(R), max(images.shape[1:]))
        return get_backend(images).compute_circular_lbp(images, neighborhood, method_index).reshape(image.shape)
