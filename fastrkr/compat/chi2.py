"""Drop-in replacements for scikit-learn's chi-square kernels."""

import numpy as np

from fastrkr import ops
from fastrkr.backend import as_array, get_device, get_namespace, use_device
from fastrkr.typing import Array
from fastrkr.validation import check_positive


def _check_samples(name: str, value: Array) -> Array:
    if hasattr(value, "tocsr"):
        raise TypeError(f"{name} is sparse, and dense data is required; pass {name}.toarray().")
    array = as_array(value)
    if array.dtype.kind == "c" or not array.size:
        raise ValueError(f"{name} has shape {array.shape} and type {array.dtype}; pass a non-empty real array.")
    return array if array.dtype.kind in "buif" else array.astype(np.float64)


def additive_chi2_kernel(X: Array, Y: Array | None = None) -> Array:
    """Compute minus the sum of (x - y)^2 / (x + y) for all pairs of rows, as scikit-learn's function does.

    Parameters
    ----------
    X : (M, D) array
    Y : (N, D) array, optional
        The default is X.

    Returns
    -------
    (M, N) array
        The dtype is float32 if X and Y are both float32, and float64 otherwise.
    """
    X = _check_samples("X", X)
    Y = None if Y is None else _check_samples("Y", Y)
    with use_device(get_device(X)):
        if not (X.dtype == np.float32 and (Y is None or Y.dtype == np.float32)):
            X = X.astype(np.float64, copy=False)
        distances = ops.chi2_kernel(X, Y, distance=True)
        return get_namespace(distances).negative(distances, out=distances)


def chi2_kernel(X: Array, Y: Array | None = None, gamma: float = 1.0) -> Array:
    """Compute exp(gamma * additive_chi2_kernel(X, Y)), as scikit-learn's function does.

    Parameters
    ----------
    X : (M, D) array
    Y : (N, D) array, optional
        The default is X.
    gamma : float, default 1

    Returns
    -------
    (M, N) array
    """
    gamma = check_positive("gamma", gamma)
    exponents = additive_chi2_kernel(X, Y)
    with use_device(get_device(exponents)):
        exponents *= gamma
        return get_namespace(exponents).exp(exponents, out=exponents)
