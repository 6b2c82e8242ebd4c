"""Two implementations of the product with every block's Gram matrix K_b, and a cost model to choose between them."""

from itertools import chain
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from fastrkr.backend import get_backend, get_device_backend, get_namespace, to_numpy
from fastrkr.backend.layout import BINS_PER_GROUP, CountTables
from fastrkr.backend.offsets import compute_offsets, pad_blocks
from fastrkr.typing import Array, HostArray


def get_table_sizes(counts: HostArray) -> HostArray:
    """Return the number of slots in each bin's table, as (groups, BINS_PER_GROUP)."""
    return np.ptp(counts, axis=0).astype(np.int64).reshape(-1, BINS_PER_GROUP) + 1


def _build_quad_lists(slots: HostArray, slot_offsets: HostArray, dtype: DTypeLike) -> tuple[HostArray, ...]:
    """List the images in each slot, four per quad, from the (images, BINS_PER_GROUP) `slots` of each image.

    A product accumulates the images from a bin's highest slot down, so the slots are listed in that order. A slot's
    list index is its position in that order. Returns the quads, each quad's slot, and each bin's quad count.
    """
    slots_per_bin = np.diff(slot_offsets)
    # Reversing the slots within each bin is its own inverse, so `reversed_slots` also maps list indices to slots.
    endpoint_sums = np.repeat(slot_offsets[:-1] + slot_offsets[1:] - 1, slots_per_bin)
    reversed_slots = (endpoint_sums - np.arange(slot_offsets[-1])).astype(np.uint16)
    list_indices = reversed_slots[slots.ravel()]
    images_per_slot = np.bincount(list_indices, minlength=len(reversed_slots))

    n_quads = np.maximum(-(-images_per_slot // 4), 1)  # an empty slot also needs a quad, to store its sum
    n_quads[slot_offsets[1:] - 1] = 0  # all images reach a bin's lowest slot, so its sum is known

    # Sorted by list index, the images of a slot are consecutive. Each run is shifted to the start of its quads.
    image_indices = np.argsort(list_indices, kind="stable") // BINS_PER_GROUP
    shifts = 4 * compute_offsets(n_quads)[:-1] - compute_offsets(images_per_slot)[:-1]
    destinations = np.arange(slots.size) + np.repeat(shifts, images_per_slot)
    is_listed = np.repeat(n_quads > 0, images_per_slot)
    quads = np.full(4 * n_quads.sum(), len(slots), dtype)
    quads[destinations[is_listed]] = image_indices[is_listed]
    return (quads.reshape(-1, 4), np.repeat(reversed_slots, n_quads), np.add.reduceat(n_quads, slot_offsets[:-1]))


def build_count_tables(counts: Array, block_offsets: HostArray) -> CountTables:
    """Build the tables on the host, and return them on the device of the (n, D) uint8 or uint16 `counts`."""
    padded, block_offsets = pad_blocks(to_numpy(counts), block_offsets, BINS_PER_GROUP)
    min_counts = padded.min(axis=0).reshape(-1, BINS_PER_GROUP)
    slot_offsets = np.pad(get_table_sizes(padded).cumsum(axis=1), ((0, 0), (1, 0))).astype(np.int32)
    slots = padded.reshape(len(padded), -1, BINS_PER_GROUP).transpose(1, 0, 2).astype(np.uint16, order="C")
    slots -= min_counts[:, None]
    slots += slot_offsets[:, None, :-1].astype(np.uint16)
    segment_rows = get_backend(counts).TABLE_ROWS

    def build_group_lists(group: int) -> list[tuple[HostArray, ...]]:
        segments = (slots[group, start : start + segment_rows] for start in range(0, len(padded), segment_rows))
        return [
            _build_quad_lists(segment, slot_offsets[group], np.uint16 if segment_rows < 1 << 16 else np.int32)
            for segment in segments
        ]

    segment_lists = chain.from_iterable(get_device_backend("cpu").map_chunks(build_group_lists, range(len(slots))))
    quads, quad_slots, quads_per_bin = map(np.concatenate, zip(*segment_lists, strict=True))
    upload = get_namespace(counts).asarray
    return CountTables(
        slots=upload(slots),
        quads=upload(quads),
        quad_slots=upload(quad_slots),
        quad_offsets=upload(compute_offsets(quads_per_bin)),
        slot_offsets=upload(slot_offsets),
        min_counts=upload(min_counts.astype(np.float32)),
        group_offsets=upload((block_offsets // BINS_PER_GROUP).astype(np.int32)),
        max_slots=int(slot_offsets.max()),
    )


class GramOperator(Protocol):
    def multiply_grams(self, vectors: Array, dot_operand: Array, out: Array) -> Array:
        """Set out[b] = K_b @ vectors, for (n, P) `vectors` and (B, n, P) `out`.

        Returns (2, B, P): the dot products of each vector with its column in every block of `dot_operand`, and then of
        `out`.
        """


class DenseGram:
    """A Gram operator that multiplies by the stacked K_b. It takes O(B n^2) time and memory."""

    def __init__(self, grams: Array) -> None:
        self.stacked_grams = grams.reshape(-1, grams.shape[2])

    def multiply_grams(self, vectors: Array, dot_operand: Array, out: Array) -> Array:
        get_backend(out).multiply_matrices(self.stacked_grams, vectors, out.reshape(-1, vectors.shape[1]))
        return get_backend(out).dot_block_columns(vectors, dot_operand, out)


class TableGram:
    """A Gram operator for the intersection kernel on integer counts. It takes O(n D) time and memory.

    min(a, b) is the number of levels that both a and b reach. K v is therefore a suffix sum followed by a prefix sum,
    over tables of v indexed by count.
    """

    def __init__(self, counts: Array, block_offsets: HostArray) -> None:
        self.tables = build_count_tables(counts, block_offsets)

    def multiply_grams(self, vectors: Array, dot_operand: Array, out: Array) -> Array:
        return get_backend(out).multiply_tables(self.tables, vectors, dot_operand, out)


def estimate_table_cost(features: Array, block_offsets: HostArray) -> float:
    """Return the time of a `TableGram` product, where `DenseGram` takes B n^2; or infinity if tables do not apply."""
    if features.dtype not in (np.uint8, np.uint16):
        return np.inf

    xp = get_namespace(features)
    backend = get_backend(features)
    table_sizes = get_table_sizes(
        pad_blocks(to_numpy(xp.stack([features.min(axis=0), features.max(axis=0)])), block_offsets, BINS_PER_GROUP)[0]
    )
    if table_sizes.sum(axis=1).max() > backend.MAX_SLOTS:
        return np.inf
    return backend.TABLE_COST * (len(features) * table_sizes.size + 2 * table_sizes.sum())
