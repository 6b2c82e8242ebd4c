"""Statistical local features (SLF) of images of one shape."""

from collections.abc import Sequence

import numpy as np

from fastrkr.backend import get_backend, get_namespace
from fastrkr.features.code_maps import ORIENTATION_COUNT, SCALE_COUNT, compute_orientation_codes, iter_gabor_energies
from fastrkr.features.pooling import Grids, create_bin_table, create_partition
from fastrkr.typing import Array, Shape
from fastrkr.validation import check_choice, check_integer

_GABOR_BATCH_PIXELS = 1 << 17  # the batch size on the CPU, at which a filter's four responses stay in cache


class SLFExtractor:
    def __init__(
        self,
        shape: Shape,
        levels: Grids,
        n_bins: int,
        sub_blocks: Grids | None,
        box_ratios: Sequence[float] | None,
        radius: int,
        pattern: str,
        pooling: str,
        bfld: int | None,
    ) -> None:
        """Validate an `SLF`'s parameters. The caller applies `bfld`, which needs labels."""
        self.pattern = check_choice("pattern", pattern, ("lbp", "gabor", "orientation"))
        if bfld is not None:
            check_integer("bfld", bfld, 1)
        self.n_bins = check_integer("n_bins", n_bins, 1, 59)
        self.bin_table = create_bin_table(self.n_bins, "identity" if pattern == "orientation" else "uniform")
        self.partition = create_partition(shape, levels, sub_blocks, box_ratios, pooling)
        self.radius = check_integer("radius", radius, 1)
        self.n_maps = SCALE_COUNT * ORIENTATION_COUNT if pattern == "gabor" else 1
        self.block_sizes = self.partition.cells_per_block * self.n_maps * self.n_bins

    def _pool_codes(self, images: Array) -> Array:
        is_orientation = self.pattern == "orientation"
        codes = (
            compute_orientation_codes(images, self.n_bins)
            if is_orientation
            else get_backend(images).compute_lbp(images, self.radius)
        )
        return self.partition.pool_histograms(codes, self.bin_table, self.n_bins)

    def __call__(self, pixels: Array) -> Array:
        """Return the (N, D) counts of (N, H, W) uint8 `pixels`, ordered by cell, then Gabor filter, then bin."""
        if self.pattern != "gabor":
            return self._pool_codes(pixels)

        xp = get_namespace(pixels)
        n_cells = len(self.partition.cells)
        out = xp.empty((len(pixels), n_cells, self.n_maps, self.n_bins), self.partition.dtype)
        batch_size = max(_GABOR_BATCH_PIXELS // pixels[0].size, 1) * (1 if xp is np else 128)
        for start in range(0, len(pixels), batch_size):
            for map_index, energy in iter_gabor_energies(pixels[start : start + batch_size]):
                out[start : start + batch_size, :, map_index] = self._pool_codes(energy).reshape(
                    -1, n_cells, self.n_bins
                )
        return out.reshape(len(pixels), -1)
