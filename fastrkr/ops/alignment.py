"""Warping and aligning images."""

from typing import NamedTuple

import numpy as np

from fastrkr.alignment.pyramid import Pyramid
from fastrkr.backend import (
    as_array,
    get_device,
    get_device_backend,
    get_namespace,
    is_cupy_array,
    to_device,
    use_device,
)
from fastrkr.backend.layout import Status
from fastrkr.chunks import map_rows
from fastrkr.ops.arguments import as_contiguous, check_real_array, require_finite
from fastrkr.typing import Array, ArrayLike, Shape
from fastrkr.validation import check_choice, check_integer, check_positive, check_shape

_MIN_TEMPLATE_SIDE = 8
# NumPy handles dtype objects faster than scalar types, which is measurable on a single small image.
_UINT8 = np.dtype(np.uint8)
_FLOAT32 = np.dtype(np.float32)


class Alignment(NamedTuple):
    """The result of `align`.

    Attributes
    ----------
    transforms : (N, 2, 3) float32 array
        The maps from template (x, y) to image (x, y), in the convention of `cv2.findTransformECC`.
    converged : (N,) bool array
        Whether the last step was below `tol`. That also happens at a wrong local optimum, as on a repeating pattern.
    status : (N,) int8 array
        Values of `Status`.
    n_iter : (N,) int32 array
        The number of steps at full resolution.
    residual : (N,) float32 array
        The fraction of the warped image's variance that the template does not explain. It is higher at a wrong optimum.
    """

    transforms: Array
    converged: Array
    status: Array
    n_iter: Array
    residual: Array


def _check_pixels(images: Array) -> Array:
    """Return (N, H, W) or (N, H, W, channels) `images` as contiguous uint8 or float32."""
    shape = images.shape
    if not (0 < shape[1] * shape[2] < 1 << 31 and shape[-1]):
        raise ValueError(f"images has shape {shape}; each image needs a channel and 1 to 2**31 - 1 pixels.")
    return as_contiguous(images, _UINT8 if images.dtype == _UINT8 else _FLOAT32)


def _subtract_means(images: Array) -> Array:
    """Return `images` as zero-mean (N, H, W) float32. A large offset would mask the detail in float32 sums."""
    _, height, width = images.shape
    sums = images.sum(axis=(1, 2), keepdims=True, dtype=np.promote_types(images.dtype, _FLOAT32))
    return _check_pixels(images - sums / (height * width))


def _check_transforms(name: str, value: ArrayLike, count: int, device: str) -> Array:
    """Return `value` on `device` as (count, 2, 3) float32, or as (1, 2, 3) if all images share one transform."""
    transforms = as_array(value)
    if transforms.shape == (2, 3):
        transforms = transforms[None]
    elif transforms.shape != (count, 2, 3):
        raise ValueError(f"{name} has shape {transforms.shape}; pass (2, 3), or ({count}, 2, 3) for one per image.")
    if is_cupy_array(transforms):  # a finiteness check would synchronize the device
        return to_device(transforms, device).astype(_FLOAT32, order="C")
    require_finite(name, transforms)
    transforms = transforms.astype(_FLOAT32, "C")
    return transforms if device == "cpu" else to_device(transforms, device)


def warp(images: Array, transforms: Array, shape: Shape, *, border: str = "constant") -> Array:
    """Resample each image bilinearly under an affine transform, as `cv2.warpAffine` does with `WARP_INVERSE_MAP`.

    Parameters
    ----------
    images : (N, H, W) or (N, H, W, channels) array
    transforms : (2, 3) or (N, 2, 3) array
        out[i, y, x] is images[i] at transforms[i] @ (x, y, 1). They may be on the host for any device.
    shape : (height, width)
        The shape of each output image.
    border : "constant" or "replicate"
        Pixels outside the image are zero for "constant", and equal the nearest pixel for "replicate".

    Returns
    -------
    (N, height, width) or (N, height, width, channels) float32 array
    """
    images = as_array(images)
    images = check_real_array("images", images, "N, H, W, channels" if images.ndim > 3 else "N, H, W")
    shape = check_shape("shape", shape)
    zero_border = check_choice("border", border, ("constant", "replicate")) == "constant"

    count, height, width = images.shape[:3]
    device = get_device(images)
    backend = get_device_backend(device)
    with use_device(device):
        pixels = _check_pixels(images)
        transforms = _check_transforms("transforms", transforms, count, device)
        bounds = None
        if height == 1 or width == 1:  # interpolation reads two pixels along each axis
            pixels = get_namespace(images).pad(pixels, ((0, 0), (0, 1), (0, 1), (0, 0))[: images.ndim], "edge")
            bounds = to_device(np.full((count, 4), (0, 0, width - 1, height - 1), np.float32), device)
        if images.ndim == 4:
            return backend.warp_channels(pixels, (height, width), transforms, zero_border, shape)

        out = backend.empty((count, 1, *shape), _FLOAT32)
        backend.warp(pixels[:, None], bounds, False, transforms, None, zero_border, out, None)
    return out[:, 0]


def align(
    images: Array,
    template: Array,
    init: Array | None = None,
    *,
    loss: str = "l2",
    max_iter: int = 30,
    tol: float = 0.01,
) -> Alignment:
    """Estimate the similarity transform from a template to each image, by coarse-to-fine Gauss-Newton.

    The fit is invariant to gain and brightness, and ignores pixels outside the image. An image that fails is reported
    in its own `status`, and does not affect the others.

    Parameters
    ----------
    images : (N, H, W) array
    template : (h, w) or (r, h, w) array
        One image, or several that span a subspace.
    init : (2, 3) or (N, 2, 3) array, optional
        The initial transforms. The default is the best of a grid of shifts, angles and scales about the image's
        center, so pass `init` for a small template in a large image.
    loss : str, default "l2"
        "l2", or "l1", which is robust to occlusion.
    max_iter : int, default 30
        The maximum number of steps on each pyramid level.
    tol : float, default 0.01
        An image has converged when a step would move no corner by this many pixels.

    Returns
    -------
    Alignment
    """
    images = check_real_array("images", images, "N, H, W")
    check_choice("loss", loss, ("l2", "l1"))
    max_iter = check_integer("max_iter", max_iter, 1)
    tol = check_positive("tol", tol)

    xp = get_namespace(images)
    device = get_device(images)
    with use_device(device):
        template = check_real_array("template", template, "h, w" if as_array(template).ndim < 3 else "r, h, w", images)
        require_finite("template", template)
        if not template.size or min(*template.shape[-2:], *images.shape[1:]) < _MIN_TEMPLATE_SIDE:
            raise ValueError(
                f"template has shape {template.shape} and images has shape {images.shape}; pass at least 8x8 pixels."
            )
        templates = _subtract_means(template.reshape(-1, *template.shape[-2:]))[:, None]
        if not bool((templates != templates[:, :, :1, :1]).any()):  # synchronizes the device
            raise ValueError("template is blank; pass one whose pixels are not all equal.")

        count = len(images)
        init_transforms = None if init is None else _check_transforms("init", init, count, device)
        if init_transforms is not None and len(init_transforms) < count:
            init_transforms = init_transforms.repeat(count, axis=0)
        pyramid = Pyramid(templates, images.shape[1:], loss, init_transforms is None)

        def align_chunk(chunk: slice) -> list[Array]:
            with np.errstate(all="ignore"):  # NaN affects only its own image, and is reported in its status
                pixels = _check_pixels(images[chunk]) if images.dtype == _UINT8 else _subtract_means(images[chunk])
                chunk_init = None if init_transforms is None else init_transforms[chunk]
                aligner = pyramid.align(pixels[:, None], chunk_init, max_iter, tol)
                residual = pyramid.compute_residuals(aligner)
            return [
                aligner.transforms,
                xp.where(aligner.is_outside, np.int8(Status.OUTSIDE), aligner.status),
                aligner.n_iter,
                residual,
            ]

        if count > 1:
            item_bytes = 8 * images.shape[1] * images.shape[2] + 32 * templates[0].size
            transforms, status, n_iter, residual = map_rows(align_chunk, count, item_bytes, device)
        elif count:  # starting the threads would add 50% to the time for one image
            transforms, status, n_iter, residual = align_chunk(slice(1))
        else:
            transforms = xp.empty((0, 2, 3), np.float32)
            status, n_iter, residual = (xp.empty(0, dtype) for dtype in (np.int8, np.int32, np.float32))
        return Alignment(transforms, status == Status.CONVERGED.value, status, n_iter, residual)
