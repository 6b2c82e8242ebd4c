"""Kernels between all pairs of rows."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from fastrkr.backend import as_array, get_backend, get_device, use_device
from fastrkr.backend.layout import PairwiseTerm
from fastrkr.backend.offsets import compute_block_offsets
from fastrkr.coding.kernels import compute_gaussian_blocks, compute_gaussian_widths, compute_linear_blocks
from fastrkr.memory import require_memory
from fastrkr.ops.arguments import check_feature_pair, check_real_array, require_histograms
from fastrkr.typing import Array, HostArray
from fastrkr.validation import check_positive


def intersection_kernel(X: Array, Y: Array | None = None, *, block_sizes: Sequence[int] | None = None) -> Array:
    """Compute the sum of element-wise minima, for all pairs of rows.

    Parameters
    ----------
    X : (M, D) array
    Y : (N, D) array, optional
        The default is X.
    block_sizes : sequence of int, optional
        The number of columns in each of B blocks. If it is given, the result has one matrix per block.

    Returns
    -------
    (M, N) or (B, M, N) array
        Integer input gives exact sums: int32 for uint8, and int64 otherwise. float32 and float64 keep their dtype.
    """
    sums = _evaluate_kernel(partial(_sum_pairwise, PairwiseTerm.MINIMUM), X, Y, block_sizes, as_float=False)
    if sums.dtype == np.int32 and any(
        as_array(array).dtype not in (bool, np.uint8) for array in (X, Y) if array is not None
    ):
        with use_device(get_device(sums)):
            return sums.astype(np.int64)  # the result's dtype must not depend on the input's values
    return sums


def chi2_kernel(
    X: Array, Y: Array | None = None, *, block_sizes: Sequence[int] | None = None, distance: bool = False
) -> Array:
    """Compute the sum of 2xy / (x + y), for all pairs of rows.

    Bins that are zero in both rows contribute nothing. Negative values raise ValueError.

    Parameters
    ----------
    X : (M, D) array
    Y : (N, D) array, optional
        The default is X.
    block_sizes : sequence of int, optional
        The number of columns in each of B blocks. If it is given, the result has one matrix per block.
    distance : bool, default False
        Sum (x - y)^2 / (x + y) instead.

    Returns
    -------
    (M, N) or (B, M, N) array
        The dtype is float32 for input dtypes that it represents exactly, and float64 otherwise.
    """
    term = PairwiseTerm.CHI2_DISTANCE if distance else PairwiseTerm.CHI2
    return _evaluate_kernel(partial(_sum_pairwise, term), X, Y, block_sizes, as_float=True, needs_histograms=True)


def gaussian_kernel(
    X: Array, Y: Array | None = None, *, gamma: float | None = None, block_sizes: Sequence[int] | None = None
) -> Array:
    """Compute ``exp(-gamma * |x - y|^2)``, for all pairs of rows.

    Parameters
    ----------
    X : (M, D) array
    Y : (N, D) array, optional
        The default is X.
    gamma : float, optional
        The default, for each block, is 1 over the mean squared distance between the rows of Y.
    block_sizes : sequence of int, optional
        The number of columns in each of B blocks. If it is given, the result has one matrix per block.

    Returns
    -------
    (M, N) or (B, M, N) array
        The dtype is float32 for input dtypes that it represents exactly, and float64 otherwise.
    """

    def compute_blocks(x: Array, y: Array, block_offsets: HostArray) -> Array:
        if gamma is None and len(y):
            return compute_gaussian_blocks(x, y, block_offsets, compute_gaussian_widths(y, block_offsets))
        width = 1.0 if gamma is None else check_positive("gamma", gamma) ** -0.5
        return compute_gaussian_blocks(x, y, block_offsets, np.full(len(block_offsets) - 1, width))

    return _evaluate_kernel(compute_blocks, X, Y, block_sizes, as_float=True)


def linear_kernel(X: Array, Y: Array | None = None, *, block_sizes: Sequence[int] | None = None) -> Array:
    """Compute the dot product, for all pairs of rows.

    Parameters
    ----------
    X : (M, D) array
    Y : (N, D) array, optional
        The default is X.
    block_sizes : sequence of int, optional
        The number of columns in each of B blocks. If it is given, the result has one matrix per block.

    Returns
    -------
    (M, N) or (B, M, N) array
        The dtype is float32 for input dtypes that it represents exactly, and float64 otherwise.
    """
    return _evaluate_kernel(compute_linear_blocks, X, Y, block_sizes, as_float=True)


def _sum_pairwise(term: PairwiseTerm, x: Array, y: Array, block_offsets: HostArray) -> Array:
    dtype = x.dtype if x.dtype.kind == "f" else np.int32 if x.dtype == np.uint8 else np.int64
    return get_backend(x).sum_pairwise(x, y, block_offsets, term, dtype)


def _evaluate_kernel(
    compute_blocks: Callable[..., Array],
    X: Array,
    Y: Array | None,
    block_sizes: Sequence[int] | None,
    as_float: bool,
    needs_histograms: bool = False,
) -> Array:
    X = check_real_array("X", X, "rows, columns")
    with use_device(get_device(X)):
        Y = X if Y is None else check_real_array("Y", Y, "rows, columns", X)
        if needs_histograms:
            require_histograms("X", X)
            require_histograms("Y", Y)
        X, Y = check_feature_pair(("X", "Y"), X, Y, as_float)
        block_offsets = compute_block_offsets(block_sizes, X.shape[1])

        required_bytes = (len(block_offsets) - 1) * len(X) * len(Y) * (4 if X.dtype in (np.uint8, np.float32) else 8)
        require_memory(required_bytes, "The kernel matrix", "pass fewer rows of X at a time", get_device(X))
        blocks = compute_blocks(X, Y, block_offsets)
    return blocks[0] if block_sizes is None else blocks
