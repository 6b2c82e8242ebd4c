"""A block kernel that is normalized on a gallery."""

from dataclasses import dataclass

import numpy as np

from fastrkr.backend import get_backend, get_namespace
from fastrkr.coding.kernels import KERNELS, BlockKernel, CallableKernel
from fastrkr.plug_ins import Kernel
from fastrkr.typing import Array, HostArray


@dataclass(frozen=True)
class ScaledKernel:
    """A kernel whose blocks each have a mean self-similarity of 1 over a gallery, as the paper's lambda assumes.

    The solver applies `scales` to the block weights, so that features and operators can keep integer dtypes.
    """

    block_kernel: BlockKernel
    scales: Array
    """(B, 1): the factor on each block's kernel."""

    @classmethod
    def fit(cls, kernel: str | Kernel, gallery: Array, block_offsets: HostArray) -> "ScaledKernel":
        block_kernel = (
            KERNELS[kernel].fit(gallery, block_offsets)
            if isinstance(kernel, str)
            else CallableKernel(block_offsets, kernel)
        )
        gallery = gallery.astype(block_kernel.get_dtype(gallery), copy=False)
        means = block_kernel.compute_diagonal(gallery).mean(axis=1, dtype=np.float64)
        if isinstance(block_kernel, CallableKernel) and not (float(means.min()) >= 0 and float(means.max()) > 0):
            raise ValueError("kernel(x, x) is not positive for the gallery's rows; pass a similarity, not a distance.")
        if gallery.dtype.kind == "f" and not 1e-32 < float(means.max()) < 1e32 and bool(gallery.any()):
            raise ValueError(
                "The features are too large or too small for this kernel in float32 "
                f"(self-similarity {float(means.max()):.3g}); rescale them to about 1."
            )
        return cls(block_kernel, (1 / get_namespace(means).where(means > 0, means, 1)).astype(np.float32)[:, None])

    def evaluate_sum(self, x: Array, y: Array) -> Array:
        """Return the (len(x), len(y)) sum of the blocks' scaled kernels."""
        blocks = self.block_kernel(x, y)
        return (
            get_backend(x).multiply_matrices(self.scales.T, blocks.reshape(len(blocks), -1)).reshape(blocks.shape[1:])
        )

    def estimate_row_bytes(self, n_columns: int) -> int:
        """Return the budget for one row of `evaluate_sum`: 8 times its memory, so that a chunk stays in cache."""
        return 32 * len(self.scales) * n_columns
