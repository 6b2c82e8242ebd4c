"""Products of a constant matrix with many vectors."""

from collections.abc import Callable

from fastrkr.backend import get_backend, get_namespace
from fastrkr.typing import Array


class PackedMatrix:
    """A float32 matrix, (n, d) or in blocks (B, n, d), packed for fast products.

    The typical error of a dot product is 1e-5 times the product of the two norms.
    """

    def __init__(self, rows: Array) -> None:
        self.has_blocks = rows.ndim == 3
        blocks = rows if self.has_blocks else rows[None]
        self.vector_shape = len(blocks), blocks.shape[2]
        self.packed = get_backend(rows).pack_rows(blocks)

    def multiply_vectors(self, vectors: Array) -> Array:
        """Return the (P, n) or (B, P, n) products with P items of any shape, each holding one vector per block."""
        products = get_backend(vectors).multiply_packed(self.packed, vectors.reshape(len(vectors), *self.vector_shape))
        return products if self.has_blocks else products[0]


class ExactMatrix:
    """An (n, d) matrix with `PackedMatrix`'s interface and no quantization.

    It is used for user-supplied images, whose detail may be small relative to their norm.
    """

    def __init__(self, rows: Array) -> None:
        self.columns = get_namespace(rows).ascontiguousarray(rows.T)

    def multiply_vectors(self, vectors: Array) -> Array:
        return get_backend(vectors).multiply_matrices(vectors.reshape(len(vectors), len(self.columns)), self.columns)


MatrixFactory = Callable[[Array], PackedMatrix | ExactMatrix]
