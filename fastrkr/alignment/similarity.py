"""Transforms: (..., 2, 3) float32 arrays that map template (x, y) to image (x, y), with pixel centers on integers."""

import numpy as np

from fastrkr.backend import get_backend, get_namespace, to_numpy
from fastrkr.typing import Array, HostArray, Shape


def create_centered(
    template_shape: Shape,
    image_shape: Shape,
    angle: float | HostArray = 0,
    scale: float | HostArray = 1,
    dx: float | HostArray = 0,
    dy: float | HostArray = 0,
) -> HostArray:
    """Return similarities that rotate and scale about the template's center, and map it (dx, dy) from the image's."""
    a, b, dx, dy = np.broadcast_arrays(scale * np.cos(angle), scale * np.sin(angle), dx, dy)
    (ty, tx), (iy, ix) = (np.array([template_shape, image_shape]) - 1) / 2
    rows = [a, -b, ix + dx - a * tx + b * ty, b, a, iy + dy - b * tx - a * ty]
    return np.stack(rows, axis=-1).reshape(-1, 2, 3).astype(np.float32)


def get_corners(template_shape: Shape) -> HostArray:
    """Return the template's corners in homogeneous coordinates, as (3, 4)."""
    height, width = template_shape
    return np.array([[0, width - 1] * 2, [0, 0, height - 1, height - 1], [1] * 4], np.float32)


def compute_squared_displacements(transforms: HostArray, template_shape: Shape, image_shape: Shape) -> HostArray:
    """Return the (N,) mean squared distances of the template's corners from those of a centered template."""
    return (
        (((transforms - create_centered(template_shape, image_shape)) @ get_corners(template_shape)) ** 2)
        .sum(axis=1)
        .mean(axis=1)
    )


def compose(outer: Array, inner: Array) -> Array:
    """Return the transforms that apply `inner` and then `outer`."""
    result = outer[..., :1] * inner[..., None, 0, :] + outer[..., 1:2] * inner[..., None, 1, :]
    result[..., 2] += outer[..., 2]
    return result


def invert(transforms: HostArray) -> HostArray:
    linear = np.linalg.inv(transforms[..., :2])
    return np.concatenate([linear, -linear @ transforms[..., 2:]], axis=-1)


def rescale(transforms: Array, factor: float) -> Array:
    """Return the equivalent `transforms` between a template and an image that are both resized by `factor`."""
    offset = (factor - 1) / 2
    get_constant = get_backend(transforms).get_constant
    result = transforms @ get_constant(np.array([[1, 0, -offset], [0, 1, -offset], [0, 0, factor]], np.float32))
    result += get_constant(np.array([0, 0, offset], np.float32))
    return result


def mirror(transforms: Array, template_shape: Shape, image_shape: Shape) -> Array:
    """Return the equivalent `transforms` between a template and an image that are both flipped horizontally."""
    xp = get_namespace(transforms)
    inner, outer = (
        xp.asarray([[-1, 0, width - 1], [0, 1, 0]], np.float32) for _, width in (template_shape, image_shape)
    )
    return compose(outer, compose(transforms, inner))


def remove_drift(transforms: Array, target: HostArray) -> Array:
    """Return `transforms` composed with the one correction that makes their median `target`.

    Without it, joint alignment would progressively zoom in.
    """
    xp = get_namespace(transforms)
    return compose(transforms, xp.asarray(compose(invert(np.median(to_numpy(transforms), axis=0)), target[0])))
