"""Launchers for the warp and Gauss-Newton kernels."""

from typing import Any

import cupy
import numpy as np

from fastrkr.backend.cuda.launch import BLOCK_THREADS, load_kernels
from fastrkr.backend.cuda.runtime import get_constant
from fastrkr.backend.layout import AlignmentState
from fastrkr.typing import Array, Shape

_KERNELS = load_kernels("alignment.cu", warp=("u8", "f32"), warp_channels=("u8", "f32"), run_gauss_newton=("u8", "f32"))

_GAUSS_NEWTON_THREADS = 128


def get_bounds_arguments(images: Array, bounds: Array | None) -> dict[str, Any]:
    """Return the kernel arguments `bounds` and `bounds_stride`. With `bounds=None`, all images share full bounds."""
    if bounds is None:
        return {
            "bounds": get_constant(np.array([0, 0, images.shape[3] - 1, images.shape[2] - 1], np.float32)),
            "bounds_stride": 0,
        }
    return {"bounds": bounds, "bounds_stride": 4}


def warp(
    images: Array,
    bounds: Array | None,
    rotate_vectors: bool,
    transforms: Array,
    source_indices: Array | None,
    zero_border: bool,
    out: Array,
    coverage: Array | None,
) -> None:
    out_count, _, out_height, out_width = out.shape
    tiles_per_image = -(-out_height * out_width // BLOCK_THREADS)
    _KERNELS.warp(
        (out_count * tiles_per_image,),
        (BLOCK_THREADS,),
        images,
        *images.shape[1:],
        **get_bounds_arguments(images, bounds),
        rotate_vectors=rotate_vectors,
        transforms=transforms,
        transform_stride=6 * (len(transforms) > 1),
        source_indices=cupy.empty(0, np.int64) if source_indices is None else source_indices,
        has_source_indices=source_indices is not None,
        zero_border=zero_border,
        out=out,
        out_height=out_height,
        out_width=out_width,
        tiles_per_image=tiles_per_image,
        coverage=cupy.empty(0, np.float32) if coverage is None else coverage,
        has_coverage=coverage is not None,
    )


def warp_channels(images: Array, valid_shape: Shape, transforms: Array, zero_border: bool, shape: Shape) -> Array:
    out = cupy.empty((len(images), *shape, images.shape[3]), np.float32)
    bounds = get_constant(np.array([0, 0, valid_shape[1] - 1, valid_shape[0] - 1], np.float32))
    transform_stride = 6 * (len(transforms) > 1)
    _KERNELS.warp_channels.launch_1d(
        out.size, images, *images.shape[1:], bounds, transforms, transform_stride, zero_border, out, out.size, *shape
    )
    return out


def run_gauss_newton(
    images: Array,
    bounds: Array | None,
    state: AlignmentState,
    targets: Array,
    weights: Array | None,
    max_displacement: float,
    tol: float,
    max_steps: int,
) -> None:
    _, channels, out_height, out_width = state.warped.shape
    _KERNELS.run_gauss_newton(
        (len(images),),
        (_GAUSS_NEWTON_THREADS,),
        images,
        *images.shape[1:],
        **get_bounds_arguments(images, bounds),
        **state._asdict(),
        out_height=out_height,
        out_width=out_width,
        targets=targets,
        target_stride=channels * out_height * out_width * (len(targets) > 1),
        weights=cupy.empty(0, np.float32) if weights is None else weights,
        weight_stride=0 if weights is None else out_height * out_width,
        max_displacement=max_displacement,
        tol=tol,
        max_steps=max_steps,
    )
