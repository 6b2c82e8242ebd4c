"""Launchers for sums over all pairs of rows."""

import cupy
from numpy.typing import DTypeLike

from fastrkr.backend.cuda.launch import load_kernels
from fastrkr.backend.cuda.runtime import get_constant
from fastrkr.backend.layout import PairwiseTerm
from fastrkr.backend.offsets import pad_blocks
from fastrkr.typing import Array, HostArray

_KERNELS = load_kernels(
    "pairwise.cu",
    sum_minima=(
        "u8, i32",
        "u16, i64",
        "i64, i64",
        "f64, f64",
        "u8, f32",
        "u16, f32",
        "i64, f32",
        "f32, f32",
        "f64, f32",
    ),
    sum_float_terms=("f32", "f64"),
)
_TILE_SIZE = 128
_PROBES_PER_PASS = 16


def sum_harmonic_terms(probes: Array, columns: Array) -> Array:
    out = cupy.empty((len(probes), columns.shape[1]), probes.dtype)
    grid = -(-columns.shape[1] // _TILE_SIZE), -(-len(probes) // _PROBES_PER_PASS)
    _KERNELS.sum_harmonic_terms(grid, (_TILE_SIZE,), probes, columns, out, *out.shape, len(columns))
    return out


def compute_paired_chi2(x: Array, x_rows: Array, y: Array, y_rows: Array) -> Array:
    a, b = x[x_rows], y[y_rows]
    return ((a - b).astype("float64") ** 2 / cupy.maximum(a + b, 1e-30)).sum(axis=1)


def _align_to_word(array: cupy.ndarray) -> Array:
    """Return `array`, or a copy if it is a view whose address is not a multiple of 4 bytes."""
    return array.copy() if array.data.ptr % 4 else array


def sum_pairwise(x: Array, y: Array, block_offsets: HostArray, term: PairwiseTerm, dtype: DTypeLike) -> Array:
    if term != PairwiseTerm.MINIMUM:
        out = cupy.empty((len(block_offsets) - 1, len(x), len(y)), x.dtype)
        grid = (len(out) * -(-len(x) // 16) * -(-len(y) // 16),)
        _KERNELS.sum_float_terms(grid, (256,), x, y, get_constant(block_offsets), out, len(x), len(y), x.shape[1], term)
        return out.astype(dtype, copy=False)

    values_per_word = max(4 // x.itemsize, 1)
    x = pad_blocks(x, block_offsets, values_per_word)[0]
    y, block_offsets = pad_blocks(y, block_offsets, values_per_word)
    x, y = _align_to_word(x), _align_to_word(y)
    out = cupy.empty((len(block_offsets) - 1, len(x), len(y)), dtype)
    grid = (len(out) * -(-len(x) // _TILE_SIZE) * -(-len(y) // _TILE_SIZE),)
    word_offsets = get_constant(block_offsets // values_per_word)
    _KERNELS.sum_minima(grid, (256,), x, y, word_offsets, out, len(x), len(y), x.shape[1] // values_per_word)
    return out
