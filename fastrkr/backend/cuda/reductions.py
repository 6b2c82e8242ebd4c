"""Launchers for reductions."""

import cupy
import numpy as np

from fastrkr.backend.cuda.launch import load_kernels
from fastrkr.backend.layout import PackedRows
from fastrkr.typing import Array

_KERNELS = load_kernels("reductions.cu")
_BLOCK_THREADS = 128  # rows have only a few hundred elements


def dot_columns(a: Array, b: Array) -> Array:
    n_items, n_rows, n_columns = a.shape
    out = cupy.empty((n_items, n_columns), np.float32)
    tiles_per_item = -(-n_columns // _BLOCK_THREADS)
    _KERNELS.dot_columns((n_items * tiles_per_item,), (_BLOCK_THREADS,), a, b, out, n_rows, n_columns, tiles_per_item)
    return out


def dot_rows(a: Array, b: Array) -> Array:
    out = cupy.empty(len(a), np.float32)
    _KERNELS.dot_rows((len(a),), (32,), a, b, out, a.shape[1], len(b))
    return out


def pack_rows(rows: Array) -> PackedRows:
    """Return the transposed rows. They are not quantized, because float32 products are fast enough on a GPU."""
    return (cupy.ascontiguousarray(rows.transpose(0, 2, 1)),)


def multiply_packed(rows: PackedRows, vectors: Array) -> Array:
    (columns,) = rows
    if len(columns) == 1:
        return cupy.matmul(vectors[:, 0], columns[0])[None]
    return cupy.matmul(vectors.transpose(1, 0, 2), columns)


def select_kth_smallest(rows: Array, k: int) -> Array:
    out = cupy.empty(len(rows), np.float32)
    _KERNELS.select_kth_smallest((len(rows),), (_BLOCK_THREADS,), rows, out, rows.shape[1], k)
    return out


def select_top_k(rows: Array, count: int) -> Array:
    out = cupy.empty((len(rows), count), np.int64)
    _KERNELS.select_top_k((len(rows),), (32,), rows, out, rows.shape[1], count)
    return out
