"""Validation of array arguments."""

import math

import numpy as np
from numpy.typing import DTypeLike

from fastrkr.backend import as_array, get_device, get_namespace
from fastrkr.backend.counts import get_count_dtype
from fastrkr.typing import Array, ArrayLike

_MAX_PYTHON_CHECK_SIZE = 24  # up to this many elements, a Python loop is faster than NumPy


def check_real_array(name: str, value: ArrayLike, axes: str, first_argument: Array | None = None) -> Array:
    """Return `value` as a real array with the given `axes`, such as "N, H, W".

    If `first_argument` is given, `value` must be on the same device.
    """
    array = as_array(value)
    if array.dtype.kind not in "buif":
        raise TypeError(f"{name} has type {array.dtype}; pass real numbers.")
    if array.ndim != axes.count(",") + 1:
        hint = f" For a single item, pass {name}[None]." if array.ndim == axes.count(",") else ""
        raise ValueError(f"{name} has shape {array.shape}; pass an array of shape ({axes}).{hint}")
    if first_argument is not None and get_device(array) != get_device(first_argument):
        raise ValueError(
            f"{name} is on {get_device(array)} and the first argument is on {get_device(first_argument)}; "
            "move one with ops.to_device."
        )
    return array


def as_contiguous(array: Array, dtype: DTypeLike) -> Array:
    return array.astype(dtype, "C", copy=False)


def require_finite(name: str, array: Array) -> None:
    if array.dtype.kind != "f":
        return
    if array.size <= _MAX_PYTHON_CHECK_SIZE:
        is_finite = all(map(math.isfinite, array.ravel().tolist()))
    else:
        is_finite = bool(get_namespace(array).isfinite(array).all())  # synchronizes the device
    if not is_finite:
        raise ValueError(f"{name} has NaN or infinite values; replace or remove them.")


def require_histograms(name: str, array: Array) -> None:
    if array.dtype.kind in "if" and array.size and float(array.min()) < 0:  # synchronizes the device
        raise ValueError(f"{name} has negative values; this kernel requires non-negative histograms.")


def check_feature_pair(names: tuple[str, str], x: Array, y: Array, as_float: bool = False) -> tuple[Array, Array]:
    """Return two (rows, D) arrays in one dtype that the kernels support, and in which no row sum overflows."""
    n_columns = x.shape[1]
    if y.shape[1] != n_columns or not n_columns:
        raise ValueError(
            f"{names[0]} has {n_columns} columns and {names[1]} has {y.shape[1]}; pass equal, non-zero column counts."
        )

    dtype = np.result_type(x.dtype, y.dtype)
    if as_float or x.dtype.kind == "f" or y.dtype.kind == "f":
        dtype = np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)
    elif (dtype := np.result_type(*map(get_count_dtype, (x, y)))) in (bool, np.uint8, np.uint16) and (
        n_columns << 8 * dtype.itemsize <= 1 << 31
    ):
        dtype = np.dtype(f"u{dtype.itemsize}")
    else:
        dtype = np.dtype(np.int64)
        for name, array in zip(names, (x, y), strict=True):
            if array.itemsize == 8 and array.size and max(int(array.max()), -int(array.min())) * n_columns >= 1 << 63:
                raise OverflowError(f"{name} has values whose sums may not fit in 64 bits; pass float64.")

    is_same_array = x is y
    x = as_contiguous(x, dtype)
    require_finite(names[0], x)
    if is_same_array:
        return x, x
    y = as_contiguous(y, dtype)
    require_finite(names[1], y)
    return x, y
