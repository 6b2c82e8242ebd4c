"""Launchers for passes over the solver's large arrays."""

import cupy
import numpy as np

from fastrkr.backend.cuda.launch import CudaFunction, load_kernels
from fastrkr.backend.layout import BINS_PER_GROUP, CountTables
from fastrkr.typing import Array

LANES = 32
COLUMN_BLOCK = LANES, 16
"""The shape of the thread block that `columns.cuh` requires."""
MAX_SLOTS = 12288  # floats in 48 KiB, the shared memory that a thread block can use on every GPU
_ELEMENTWISE_ROWS = 8  # rows per thread block, in the kernels with one thread per row and probe

_KERNELS = load_kernels("tables.cu", "coding.cu")


def multiply_tables(tables: CountTables, vectors: Array, correlations: Array, out: Array) -> Array:
    n_blocks, n_images, n_probes = out.shape
    probes_per_block = min(1 << (MAX_SLOTS // tables.max_slots).bit_length() - 1, LANES)
    dots = cupy.empty((2, n_blocks, n_probes), np.float32)
    args = *tables[:-1], vectors, correlations, out, dots, n_images, n_probes
    _KERNELS.multiply_tables(
        (n_probes // probes_per_block, n_blocks),
        (probes_per_block, BINS_PER_GROUP),
        *args,
        shared_bytes=4 * tables.max_slots * probes_per_block,
    )
    return dots


def dot_block_columns(vectors: Array, a: Array, b: Array) -> Array:
    n_blocks, n_images, n_probes = a.shape
    out = cupy.empty((2, n_blocks, n_probes), np.float32)
    _KERNELS.dot_block_columns((n_probes // LANES, n_blocks), COLUMN_BLOCK, vectors, a, b, out, n_images, n_probes)
    return out


def _launch_elementwise(function: CudaFunction, n_rows: int, n_probes: int, *args: object) -> None:
    function((-(-n_rows // _ELEMENTWISE_ROWS), n_probes // LANES), (LANES, _ELEMENTWISE_ROWS), *args)


def step_and_sum_blocks(blocks: Array, deltas: Array, step: Array, weights: Array, scales: Array) -> Array:
    _, n_images, n_probes = blocks.shape
    out = cupy.empty((n_images, n_probes), np.float32)
    _launch_elementwise(
        _KERNELS.step_and_sum_blocks, n_images, n_probes, blocks, deltas, step, weights, scales, out, *blocks.shape
    )
    return out


def sum_weighted_blocks(blocks: Array, weights: Array) -> Array:
    _, n_images, n_probes = blocks.shape
    out = cupy.empty((n_images, n_probes), np.float32)
    _launch_elementwise(_KERNELS.sum_weighted_blocks, n_images, n_probes, blocks, weights, out, *blocks.shape)
    return out


def take_columns(source: Array, columns: Array, out: Array) -> None:
    n_rows = out.size // len(columns)
    _launch_elementwise(
        _KERNELS.take_columns, n_rows, len(columns), source, columns, out, n_rows, source.shape[-1], len(columns)
    )


def sum_by_class(values: Array, class_offsets: Array) -> Array:
    out = cupy.empty((len(class_offsets) - 1, values.shape[1]), np.float32)
    _KERNELS.sum_by_class.launch_1d(out.size, values, class_offsets, out, out.size, out.shape[1])
    return out


def compute_class_energies(
    grams: Array, class_offsets: Array, gram_offsets: Array, alpha: Array, weights: Array
) -> Array:
    out = cupy.empty((len(class_offsets) - 1, alpha.shape[1]), np.float32)
    _KERNELS.compute_class_energies.launch_1d(
        out.size, grams, class_offsets, gram_offsets, alpha, weights, out, len(weights), out.size, out.shape[1]
    )
    return out


def multiply_matrices(a: Array, b: Array, out: Array | None = None) -> Array:
    return cupy.matmul(a, b, out=out)
