"""Reductions that are slow in CuPy: its `einsum` copies and transposes, and its `partition` sorts."""

import math

from fastrkr.backend import get_backend, get_namespace
from fastrkr.typing import Array

_MAX_SELECTION_COUNT = 128  # selection takes time quadratic in `count`, so larger counts use a sort


def dot_columns(a: Array, b: Array) -> Array:
    """Return the sum of a * b over axis 1, for C-contiguous float32 arrays of the same shape."""
    shape = *a.shape[:2], math.prod(a.shape[2:])
    return get_backend(a).dot_columns(a.reshape(shape), b.reshape(shape)).reshape(len(a), *a.shape[2:])


def dot_items(a: Array, b: Array) -> Array:
    """Return the (N,) sums of a * b over all axes except the first."""
    shape = len(a), math.prod(a.shape[1:])
    return get_backend(a).dot_rows(a.reshape(shape), b.reshape(shape))


def dot_blocks(a: Array, b: Array) -> Array:
    """Return the (N, B) sums of a * b over the last axis of (N, B, d) arrays. `b` may also be (1, B, d)."""
    length = a.shape[2]
    return get_backend(a).dot_rows(a.reshape(-1, length), b.reshape(-1, length)).reshape(a.shape[:2])


def normalize_rows(items: Array) -> Array:
    """Return (N, ...) float32 items as (N, D) rows of unit L2 norm. A zero row stays zero."""
    rows = items.reshape(len(items), -1)
    return rows / (get_namespace(rows).sqrt(dot_items(rows, rows))[:, None] + 1e-20)


def get_top_k_indices(scores: Array, count: int) -> Array:
    """Return the (N, min(count, columns)) indices of each row's highest scores, in descending order of score.

    Ties go to the lowest index.
    """
    xp = get_namespace(scores)
    count = min(count, scores.shape[1])
    if count > _MAX_SELECTION_COUNT:
        return xp.argsort(-scores, axis=1, kind="stable")[:, :count]
    return get_backend(scores).select_top_k(xp.ascontiguousarray(scores), count)
