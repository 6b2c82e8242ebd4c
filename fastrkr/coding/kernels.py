"""Kernels that are evaluated separately on each block of columns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from fastrkr.backend import get_backend, get_device, get_namespace, to_device, to_numpy
from fastrkr.backend.layout import PairwiseTerm
from fastrkr.backend.offsets import compute_offsets, pad_blocks
from fastrkr.plug_ins import Kernel, check_output, get_plug_in_name
from fastrkr.typing import Array, HostArray

_DIAGONAL_BATCH_ROWS = 64  # each batch's full kernel matrix is computed, and only its diagonal is kept
# Widths outside (1 / _MAX_WIDTH, _MAX_WIDTH) put squared distances outside float32's range, so features are rescaled.
_MAX_WIDTH = 1e10
_WORD_BYTES = 8  # a backend pads unaligned blocks to this size one at a time, which is slow for thousands
_MAX_SCALED = 1e15  # the clipping limit, in widths: effectively infinite, but finite in float32 when squared


def sum_blocks(features: Array, block_offsets: HostArray) -> Array:
    """Return the (B, N) float32 sums of each block, computed as the intersection with a row of maximum values."""
    max_value = np.iinfo(features.dtype).max if features.dtype.kind in "iu" else np.inf
    max_row = get_namespace(features).full((1, features.shape[1]), max_value, features.dtype)
    return get_backend(features).sum_pairwise(max_row, features, block_offsets, PairwiseTerm.MINIMUM, np.float32)[:, 0]


def compute_gaussian_widths(features: Array, block_offsets: HostArray) -> HostArray:
    """Return each block's root mean squared distance between rows, as (B,), or 1 where that is 0.

    The mean squared distance is twice the sum of the columns' variances.
    """
    xp = get_namespace(features)
    widths = []
    for start, stop in pairwise(block_offsets.tolist()):
        # Convert first: given a `dtype`, CuPy's `var` still computes the mean in the input's dtype.
        block = features[:, start:stop].astype(np.float64)
        max_magnitude = xp.maximum(xp.abs(block).max(), 1e-300)  # unscaled squares could exceed float64's range
        block /= max_magnitude
        widths.append(max_magnitude * xp.sqrt(2 * block.var(axis=0).sum()))
    host_widths = to_numpy(xp.stack(widths))
    return np.where(host_widths > 0, host_widths, 1)


def compute_linear_blocks(x: Array, y: Array, block_offsets: HostArray, use_blas: bool = True) -> Array:
    """Return each block's dot products, as (B, len(x), len(y)).

    With `use_blas`, float64 is also supported, but the rounding of a row depends on the number of rows.
    """
    multiply = get_namespace(x).matmul if use_blas else get_backend(x).multiply_matrices
    out = get_backend(x).empty((len(block_offsets) - 1, len(x), len(y)), x.dtype)
    for block, (start, stop) in enumerate(pairwise(block_offsets.tolist())):
        multiply(x[:, start:stop], y[:, start:stop].T, out[block])
    return out


def compute_gaussian_blocks(x: Array, y: Array, block_offsets: HostArray, widths: HostArray) -> Array:
    """Return exp(-|x - y|^2 / width^2) for each block, as (B, len(x), len(y))."""
    backend = get_backend(x)
    if len(y) and not (widths.min() > 1 / _MAX_WIDTH and widths.max() < _MAX_WIDTH):
        column_widths = backend.get_constant(widths.repeat(np.diff(block_offsets)))
        origin = y[0].astype(np.float64)
        with np.errstate(over="ignore"):
            x, y = (
                ((rows - origin) / column_widths).clip(-_MAX_SCALED, _MAX_SCALED).astype(rows.dtype) for rows in (x, y)
            )
        widths = np.ones_like(widths)

    exponents = backend.sum_pairwise(x, y, block_offsets, PairwiseTerm.SQUARED_DISTANCE, x.dtype)
    with np.errstate(over="ignore"):
        exponents *= backend.get_constant((-1 / widths**2).astype(x.dtype))[:, None, None]
    return get_namespace(x).exp(exponents, out=exponents)


@dataclass(frozen=True)
class BlockKernel(ABC):
    """A kernel between rows, evaluated on each block. Results are float32."""

    block_offsets: HostArray

    needs_histograms: ClassVar[bool] = False

    @classmethod
    def fit(cls, gallery: Array, block_offsets: HostArray) -> Self:
        return cls(block_offsets)

    def get_dtype(self, *features: Array) -> DTypeLike:
        """Return the dtype that `features` are converted to before the kernel is evaluated."""
        return np.float32

    @abstractmethod
    def _evaluate_blocks(self, x: Array, y: Array) -> Array:
        """Implement `__call__`, for features that already have the dtype from `get_dtype`."""

    @abstractmethod
    def _evaluate_diagonal(self, x: Array) -> Array:
        """Implement `compute_diagonal`, for features that already have the dtype from `get_dtype`."""

    def __call__(self, x: Array, y: Array) -> Array:
        """Return each block's kernel matrix, as (B, len(x), len(y))."""
        dtype = self.get_dtype(x, y)
        return self._evaluate_blocks(x.astype(dtype, copy=False), y.astype(dtype, copy=False))

    def compute_diagonal(self, x: Array) -> Array:
        """Return the kernel of each row with itself, as (B, len(x))."""
        return self._evaluate_diagonal(x.astype(self.get_dtype(x), copy=False))

    def _tile_blocks(self, block_offsets: HostArray, count: int) -> Self:
        """Return the same kernel for rows that hold `count` repetitions of the blocks at `block_offsets`."""
        return replace(self, block_offsets=compute_offsets(np.tile(np.diff(block_offsets), count)))

    def evaluate_batched(self, x: Array, y: Array) -> Array:
        """Return the (P, B, M, N) kernels between each (M, D) item of `x` and the matching (N, D) item of `y`.

        The items are concatenated along the columns, into one pair of matrices with P * B blocks.
        """
        item_count, _, n_columns = x.shape
        alignment = 1 if self.get_dtype(x, y) == np.float32 else _WORD_BYTES
        x_rows, offsets = pad_blocks(x.transpose(1, 0, 2).reshape(-1, n_columns), self.block_offsets, alignment)
        y_rows, _ = pad_blocks(y.transpose(1, 0, 2).reshape(-1, n_columns), self.block_offsets, alignment)
        blocks = self._tile_blocks(offsets, item_count)(x_rows.reshape(x.shape[1], -1), y_rows.reshape(y.shape[1], -1))
        return blocks.reshape(item_count, -1, *blocks.shape[1:])


class IntersectionKernel(BlockKernel):
    needs_histograms = True

    def get_dtype(self, *features: Array) -> DTypeLike:
        """Return uint8 or uint16 if the features fit, since only this kernel is faster on them; else float32."""
        dtype = np.result_type(*(array.dtype for array in features))
        return dtype if dtype in (np.uint8, np.uint16) else np.float32

    def _evaluate_blocks(self, x: Array, y: Array) -> Array:
        return get_backend(x).sum_pairwise(x, y, self.block_offsets, PairwiseTerm.MINIMUM, np.float32)

    def _evaluate_diagonal(self, x: Array) -> Array:
        return sum_blocks(x, self.block_offsets)


class Chi2Kernel(BlockKernel):
    needs_histograms = True

    def _evaluate_blocks(self, x: Array, y: Array) -> Array:
        return get_backend(x).sum_pairwise(x, y, self.block_offsets, PairwiseTerm.CHI2, np.float32)

    def _evaluate_diagonal(self, x: Array) -> Array:
        return sum_blocks(x, self.block_offsets)


@dataclass(frozen=True)
class GaussianKernel(BlockKernel):
    widths: HostArray

    @classmethod
    def fit(cls, gallery: Array, block_offsets: HostArray) -> Self:
        return cls(block_offsets, compute_gaussian_widths(gallery, block_offsets))

    def _evaluate_blocks(self, x: Array, y: Array) -> Array:
        return compute_gaussian_blocks(x, y, self.block_offsets, self.widths)

    def _evaluate_diagonal(self, x: Array) -> Array:
        return get_namespace(x).ones((len(self.widths), len(x)), np.float32)

    def _tile_blocks(self, block_offsets: HostArray, count: int) -> Self:
        return replace(super()._tile_blocks(block_offsets, count), widths=np.tile(self.widths, count))


class LinearKernel(BlockKernel):
    def _evaluate_blocks(self, x: Array, y: Array) -> Array:
        return compute_linear_blocks(x, y, self.block_offsets, use_blas=False)

    def _evaluate_diagonal(self, x: Array) -> Array:
        return sum_blocks(x * x, self.block_offsets)

    def evaluate_batched(self, x: Array, y: Array) -> Array:
        rows = x.astype(np.float32, copy=False)
        columns = y.astype(np.float32, copy=False).transpose(0, 2, 1)
        bounds = pairwise(self.block_offsets.tolist())
        return get_namespace(x).stack([rows[:, :, a:b] @ columns[:, a:b] for a, b in bounds], axis=1)


@dataclass(frozen=True)
class CallableKernel(BlockKernel):
    """A user's kernel function, run on the host. It never receives the all-zero rows that pad a batch."""

    function: Kernel

    def evaluate_block(self, x: HostArray, y: HostArray) -> HostArray:
        description = f"The kernel {get_plug_in_name(self.function)}"
        return check_output(self.function(x.astype(np.float64), y.astype(np.float64)), description, len(x), len(y))

    def _evaluate_on_host(self, x: HostArray, y: HostArray) -> HostArray:
        out = np.zeros((len(self.block_offsets) - 1, len(x), len(y)), np.float32)
        x_rows = np.flatnonzero(x.any(axis=1))
        y_rows = np.flatnonzero(y.any(axis=1))
        if len(x_rows) and len(y_rows):
            nonzero_entries = np.ix_(x_rows, y_rows) if len(x_rows) * len(y_rows) < out[0].size else ...
            for block, (start, stop) in enumerate(pairwise(self.block_offsets.tolist())):
                out[block][nonzero_entries] = self.evaluate_block(x[x_rows, start:stop], y[y_rows, start:stop])
        return out

    def _evaluate_blocks(self, x: Array, y: Array) -> Array:
        return to_device(self._evaluate_on_host(to_numpy(x), to_numpy(y)), get_device(x))

    def _evaluate_diagonal(self, x: Array) -> Array:
        batches = np.array_split(to_numpy(x), -(-len(x) // _DIAGONAL_BATCH_ROWS))
        diagonals = [self._evaluate_on_host(rows, rows).diagonal(axis1=1, axis2=2) for rows in batches]
        return to_device(np.ascontiguousarray(np.concatenate(diagonals, axis=1)), get_device(x))

    def evaluate_batched(self, x: Array, y: Array) -> Array:
        return to_device(np.stack(list(map(self._evaluate_on_host, to_numpy(x), to_numpy(y)))), get_device(x))


KERNELS: dict[str, type[BlockKernel]] = {
    "intersection": IntersectionKernel,
    "chi2": Chi2Kernel,
    "gaussian": GaussianKernel,
    "linear": LinearKernel,
}


def needs_histograms(kernel: str | Kernel) -> bool:
    """Return whether `kernel` needs non-negative features. Raise ValueError unless it is callable or in `KERNELS`."""
    if callable(kernel):
        return False
    if not isinstance(kernel, str) or kernel not in KERNELS:
        raise ValueError(f"kernel is {kernel!r}; pass one of {', '.join(map(repr, KERNELS))}, or a function(X, Y).")
    return KERNELS[kernel].needs_histograms
