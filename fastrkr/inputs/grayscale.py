"""Converting pixels of any dtype and channel count to 8-bit grayscale."""

import itertools
import math

import numpy as np

from fastrkr.backend import get_namespace
from fastrkr.typing import Array, HostArray

NON_FINITE_ERROR = "it has NaN or infinite pixels"
_SAMPLE_PIXELS = 1024  # sorted per image to estimate its tail quantiles, which leaves 20 in each tail
_TAIL_FRACTION = 0.02  # at each end; enough to exclude a hot column of a small crop


class InvalidImageError(ValueError):
    """An image is invalid. The message is the reason, without the name of the item."""


def is_image_shape(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and 1 <= shape[2] <= 4)


def _composite_over_mean(values: Array, alpha: Array) -> Array:
    """Composite each image over the mean of its opaque pixels, so that the values of transparent pixels have no effect.

    Full opacity is 255 for uint8, and otherwise the image's maximum alpha.
    """
    xp = get_namespace(values)
    opacity = xp.maximum(alpha.astype(values.dtype), 0)
    opacity /= 255 if alpha.dtype == np.uint8 else xp.maximum(opacity.max(axis=(1, 2), keepdims=True), 1e-30)
    visible = xp.where(opacity == 0, 0, values) * opacity
    background = visible.sum(axis=(1, 2), keepdims=True) / xp.maximum(opacity.sum(axis=(1, 2), keepdims=True), 1e-30)
    return visible + background * (1 - opacity)


def _compute_robust_range(values: Array) -> tuple[Array, Array]:
    """Return the (N, 1, 1) minimum and maximum of each image, excluding outliers such as hot and dead pixels.

    An outlier is further from the range between the tail quantiles than that range is wide. Including it would compress
    the other pixels into a few gray levels.
    """
    xp = get_namespace(values)
    flat = values.reshape(len(values), -1)
    steps = itertools.count(max(flat.shape[1] // _SAMPLE_PIXELS, 1))
    step = next(step for step in steps if math.gcd(step, values.shape[2]) == 1)  # samples all columns equally
    sample = xp.sort(flat[:, ::step], axis=1)
    tail_count = int(_TAIL_FRACTION * sample.shape[1])
    low, high = sample[:, tail_count, None, None], sample[:, -1 - tail_count, None, None]

    spread = xp.where(high > low, high - low, np.inf)
    minima = xp.where(values < low - spread, low, values).min(axis=(1, 2), keepdims=True)
    maxima = xp.where(values > high + spread, high, values).max(axis=(1, 2), keepdims=True)
    return minima, maxima


def to_grayscale(stack: Array) -> tuple[Array, Array | None]:
    """Convert (N, H, W) or (N, H, W, channels) to (N, H, W) uint8, and return whether each image is finite.

    Color is RGB, with Pillow's luma weights. uint8 keeps its values, and the second result is then None. Any other
    dtype is rescaled per image from its minimum to its maximum, so its range does not matter.
    """
    xp = get_namespace(stack)
    channel_count = stack.shape[3] if stack.ndim == 4 else 1
    alpha = stack[..., -1] if channel_count in (2, 4) else None
    gray = stack[..., 0] if stack.ndim == 4 else stack
    if stack.dtype == np.uint8:
        if channel_count >= 3:
            red, green, blue = (stack[..., i].astype(np.uint32) for i in range(3))
            gray = ((red * 19595 + green * 38470 + blue * 7471 + 32768) >> 16).astype(np.uint8)
        if alpha is not None and int(alpha.min()) < 255:  # synchronizes the device
            gray = xp.rint(_composite_over_mean(gray.astype(np.float32), alpha)).astype(np.uint8)
        return xp.ascontiguousarray(gray), None

    dtype = np.result_type(stack.dtype, np.float32)
    with np.errstate(all="ignore"):
        if channel_count >= 3:
            red, green, blue = (stack[..., i].astype(dtype) for i in range(3))
            gray = red * 0.299 + green * 0.587 + blue * 0.114
        values = gray.astype(dtype, order="C")
        if alpha is not None:
            values = _composite_over_mean(values, alpha)
        is_finite = xp.isfinite(values).all(axis=(1, 2))

        minima, maxima = _compute_robust_range(values)
        values -= minima
        values /= xp.where(maxima > minima, maxima - minima, 1)
        values *= 255
        return xp.rint(xp.clip(values, 0, 255), out=values).astype(np.uint8), is_finite


def to_uint8(image: HostArray, *, keep_color: bool) -> HostArray:
    """Return one image as uint8 grayscale. With `keep_color`, an 8-bit RGB image is returned unchanged."""
    if keep_color and image.shape[2:] == (3,) and image.dtype == np.uint8:
        return image
    gray, is_finite = to_grayscale(image[None])
    if is_finite is not None and not is_finite[0]:
        raise InvalidImageError(NON_FINITE_ERROR)
    return gray[0]
