"""Multi-partition max pooling (SLF-RKR, section 3.1)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np

from fastrkr.backend import get_backend
from fastrkr.typing import Array, HostArray, Shape
from fastrkr.validation import check_choice, check_integer, check_positive

Grids = Sequence[tuple[int, int]]

_CODES = np.arange(256)
_IS_UNIFORM = np.bitwise_count(_CODES ^ (_CODES >> 1 | _CODES << 7 & 255)) <= 2
_UNIFORM_INDEX = np.where(_IS_UNIFORM, np.cumsum(_IS_UNIFORM) - 1, 58)


def create_bin_table(n_bins: int, binning: str) -> HostArray:
    """Return the uint8 bin index of each of the 256 codes."""
    if check_choice("binning", binning, ("uniform", "identity")) == "identity":
        return np.minimum(_CODES, check_integer("n_bins", n_bins, 1, 256) - 1).astype(np.uint8)
    return (_UNIFORM_INDEX * check_integer("n_bins", n_bins, 1, 59) // 59).astype(np.uint8)


@dataclass(frozen=True)
class Partition:
    """The cells in which histograms are pooled, for one image shape."""

    cells: HostArray
    """(cells, 6) int64: top, left, height and width of each sub-block, then height and width of its sliding box."""
    cells_per_block: HostArray
    is_summed: bool

    @property
    def max_count(self) -> int:
        """The largest count that one bin can reach."""
        position_counts = (self.cells[:, 2:4] - self.cells[:, 4:] + 1).prod(axis=1) if self.is_summed else 1
        return int((self.cells[:, 4] * self.cells[:, 5] * position_counts).max())

    @property
    def dtype(self) -> np.dtype[np.unsignedinteger]:
        return np.min_scalar_type(self.max_count)

    def pool_histograms(self, codes: Array, bin_table: HostArray, n_bins: int) -> Array:
        """Return (N, cells * n_bins) counts: per cell and bin, the maximum or the sum over the box's positions."""
        pooled = get_backend(codes).pool_histograms(codes, bin_table, n_bins, self.cells, self.dtype, self.is_summed)
        return pooled.reshape(len(codes), len(self.cells) * n_bins)


def _check_grids(name: str, grids: Any) -> list[tuple[int, int]]:
    try:
        pairs = [(check_integer(name, rows, 1), check_integer(name, columns, 1)) for rows, columns in grids]
    except (TypeError, ValueError):
        pairs = []
    if not pairs:
        raise ValueError(f"{name} is {grids!r}; pass one (rows, columns) pair per level, such as ((5, 4),).")
    return pairs


def create_partition(
    shape: Shape,
    levels: Grids,
    sub_blocks: Grids | None = None,
    box_ratios: Sequence[float] | None = None,
    pooling: str = "max",
) -> Partition:
    """Return the partition of an image of `shape`. The defaults are the paper's.

    Cells are ordered by level, then block, then sub-block. Blocks and sub-blocks are in row-major order.
    """
    levels = _check_grids("levels", levels)
    if sub_blocks is None:
        sub_blocks = [(2, 2) if level < 2 else (1, 1) for level in range(len(levels))]
    if box_ratios is None:
        box_ratios = [0.5 if level else 1 for level in range(len(levels))]
    sub_blocks = _check_grids("sub_blocks", sub_blocks)
    if len(sub_blocks) != len(levels) or np.shape(box_ratios) != (len(levels),):
        raise ValueError(
            f"sub_blocks is {sub_blocks!r} and box_ratios is {box_ratios!r}; in both, pass one entry for each of the "
            f"{len(levels)} levels."
        )

    cells = []
    cells_per_block = []
    for block_grid, sub_grid, ratio in zip(levels, sub_blocks, box_ratios, strict=True):
        check_positive("box_ratios", ratio, 1)
        cell_grid = block_grid[0] * sub_grid[0], block_grid[1] * sub_grid[1]
        if cell_grid[0] > shape[0] or cell_grid[1] > shape[1]:
            raise ValueError(
                f"levels specifies {cell_grid[0]}x{cell_grid[1]} cells in images of {shape[0]}x{shape[1]} pixels; "
                "pass larger images or coarser levels."
            )

        y_ranges, x_ranges = (
            list(pairwise(i * size // count for i in range(count + 1)))
            for size, count in zip(shape, cell_grid, strict=True)
        )
        for row, column, i, j in product(*map(range, (*block_grid, *sub_grid))):
            top, bottom = y_ranges[row * sub_grid[0] + i]
            left, right = x_ranges[column * sub_grid[1] + j]
            height, width = bottom - top, right - left
            cells.append((top, left, height, width, max(int(height * ratio), 1), max(int(width * ratio), 1)))
        cells_per_block += [sub_grid[0] * sub_grid[1]] * (block_grid[0] * block_grid[1])

    is_summed = check_choice("pooling", pooling, ("max", "sum")) == "sum"
    partition = Partition(np.array(cells, np.int64), np.array(cells_per_block, np.int64), is_summed)
    if partition.max_count >= 1 << 31:
        raise ValueError(
            f"A bin count could reach {partition.max_count:,}, beyond 32 bits; pass smaller images or finer levels."
        )
    return partition
