"""Launchers for the resampling, filter, binary pattern and histogram kernels."""

import cupy
import numpy as np
from numpy.typing import DTypeLike

from fastrkr.backend.cuda.launch import BLOCK_THREADS, load_kernels
from fastrkr.backend.cuda.runtime import get_constant
from fastrkr.backend.layout import CircularNeighborhood
from fastrkr.typing import Array, HostArray, Shape

_KERNELS = load_kernels(
    "resample.cu",
    "filters.cu",
    "lbp.cu",
    "circular.cu",
    "histograms.cu",
    filter_separable=("u8", "f32"),
    compute_lbp=("u8", "u16", "f32", "f64", "i64", "u64"),
    compute_circular_lbp=("u8, f64, f64", "f64, f64, f64", "u8, f32, i32", "f32, f32, i32", "f64, f64, i32"),
    count_along_rows=("u8", "u16"),
    count_cells=("u8", "u16", "u32"),
    pool_boxes=("u8", "u16", "u32"),
)
_MAX_INTEGRAL_BYTES = 1 << 29  # limits the integral histograms of one chunk
_TILE_BLOCK = 32, 8
_FILTER_TILE_WIDTH = 160  # at least the width of a frame, so that no column is filtered twice


def _get_tile_grid(shape: tuple[int, ...], tile_width: int) -> tuple[int]:
    """Return the launch grid that `tiles.cuh` expects for an output of `shape` (n_images, height, width)."""
    n_images, height, width = shape
    return (n_images * -(-height // _TILE_BLOCK[1]) * -(-width // tile_width),)


def resample(images: Array, boxes: HostArray, shape: Shape) -> Array:
    out = cupy.empty((len(images), *shape), np.uint8)
    arrays = images, cupy.asarray(boxes, order="C"), out
    _KERNELS.resample(_get_tile_grid(out.shape, _TILE_BLOCK[0]), _TILE_BLOCK, *arrays, *images.shape[1:], *shape)
    return out


def filter_separable(planes: Array, vertical_taps: HostArray, horizontal_taps: HostArray, step: int) -> Array:
    n_images, height, width = planes.shape
    out = cupy.empty((n_images, height // step, width // step), np.float32)
    row_bytes = 4 * ((_FILTER_TILE_WIDTH - 1) * step + len(horizontal_taps))
    _KERNELS.filter_separable(
        _get_tile_grid(out.shape, _FILTER_TILE_WIDTH),
        _TILE_BLOCK,
        planes=planes,
        vertical_taps=get_constant(vertical_taps),
        horizontal_taps=get_constant(horizontal_taps),
        out=out,
        height=height,
        width=width,
        n_vertical_taps=len(vertical_taps),
        n_horizontal_taps=len(horizontal_taps),
        step=step,
        tile_width=_FILTER_TILE_WIDTH,
        shared_bytes=row_bytes * _TILE_BLOCK[1],
    )
    return out


def compute_lbp(images: Array, radius: int) -> Array:
    n_images, height, width = images.shape
    codes = cupy.empty(images.shape, np.uint8)
    tiles_per_image = -(-height * width // BLOCK_THREADS)
    _KERNELS.compute_lbp(
        (n_images * tiles_per_image,), (BLOCK_THREADS,), images, codes, height, width, radius, tiles_per_image
    )
    return codes


def compute_circular_lbp(images: Array, neighborhood: CircularNeighborhood, method: int) -> Array:
    n_images, height, width = images.shape
    border = neighborhood.border
    out = cupy.empty((n_images, height - 2 * border, width - 2 * border), np.int32 if border else np.float64)
    arrays = images, get_constant(neighborhood.corners), get_constant(neighborhood.weights), out
    _KERNELS.compute_circular_lbp.launch_1d(
        out.size, *arrays, out.size, height, width, border, len(neighborhood.corners), method
    )
    return out


def compute_integral_histogram(codes: Array, bins: HostArray, n_bins: int) -> Array:
    n_images, height, width = codes.shape
    out = cupy.empty((n_images, height + 1, width + 1, n_bins), np.int32)
    total_rows = n_images * (height + 1)
    row_stride = (width + 1) * n_bins
    _KERNELS.count_along_rows.launch_1d(
        total_rows * n_bins, codes, get_constant(bins), out, total_rows, height, width, n_bins
    )
    _KERNELS.sum_along_columns.launch_1d(n_images * row_stride, out, n_images * row_stride, height + 1, row_stride)
    return out


def pool_histograms(
    codes: Array, bins: HostArray, n_bins: int, cells: HostArray, dtype: DTypeLike, summed: bool = False
) -> Array:
    n_images, height, width = codes.shape
    out = cupy.empty((n_images, len(cells), n_bins), dtype)
    device_cells = get_constant(cells.astype(np.int32))
    sizes = len(cells), height, width, n_bins
    if (cells[:, 2:4] == cells[:, 4:]).all():
        _KERNELS.count_cells((n_images * len(cells),), (64,), codes, get_constant(bins), device_cells, out, *sizes)
        return out

    chunk_size = max(_MAX_INTEGRAL_BYTES // (4 * (height + 1) * (width + 1) * n_bins), 1)
    for start in range(0, n_images, chunk_size):
        out_chunk = out[start : start + chunk_size]
        integral = compute_integral_histogram(codes[start : start + chunk_size], bins, n_bins)
        _KERNELS.pool_boxes.launch_1d(out_chunk.size, integral, device_cells, out_chunk, out_chunk.size, *sizes, summed)
    return out


def compute_grid_histograms(codes: Array, grid: Shape, n_bins: int, scale: float) -> Array:
    n_cells = grid[0] * grid[1]
    out = cupy.empty((len(codes), n_cells * n_bins), np.float32)
    _KERNELS.compute_grid_histograms((len(codes) * n_cells,), (64,), codes, out, *codes.shape[1:], *grid, n_bins, scale)
    return out
