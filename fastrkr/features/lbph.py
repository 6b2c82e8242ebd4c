"""OpenCV's LBPH histograms, and nearest-neighbor search among them by chi-square distance."""

from typing import NamedTuple

import numpy as np

from fastrkr.backend import get_backend, get_namespace, to_numpy
from fastrkr.features.neighborhoods import OPENCV_METHOD, create_opencv_neighborhood
from fastrkr.typing import Array, HostArray, Shape


class LBPHParams(NamedTuple):
    radius: int
    neighbors: int
    grid_x: int
    grid_y: int

    @property
    def histogram_size(self) -> int:
        return self.grid_x * self.grid_y << self.neighbors

    def get_cell_shape(self, image_shape: Shape) -> Shape:
        return (image_shape[0] - 2 * self.radius) // self.grid_y, (image_shape[1] - 2 * self.radius) // self.grid_x


def compute_histograms(images: Array, params: LBPHParams) -> Array:
    """Return the (N, histogram_size) float32 histograms of (N, H, W) uint8, float32 or float64 `images`."""
    backend = get_backend(images)
    cell_height, cell_width = params.get_cell_shape(images.shape[1:])
    neighborhood = create_opencv_neighborhood(
        params.neighbors, params.radius, np.float64 if images.itemsize == 8 else np.float32
    )
    codes = backend.compute_circular_lbp(images, neighborhood, OPENCV_METHOD)
    return backend.compute_grid_histograms(
        codes, (params.grid_y, params.grid_x), 1 << params.neighbors, 1 / (cell_height * cell_width)
    )


class HistogramIndex:
    """A search index over a gallery's (n, histogram_size) histograms."""

    def __init__(self, rows: Array) -> None:
        xp = get_namespace(rows)
        lanes = get_backend(rows).LANES
        self.histograms = rows
        self.histogram_sums = rows.sum(axis=1, dtype=np.float64)
        self.columns = get_backend(rows).empty((rows.shape[1], -(-len(rows) // lanes) * lanes), np.float32)
        self.columns[:, len(rows) :] = 0
        for start in range(0, len(rows), 64):  # a single transposition would miss the cache on every element
            self.columns[:, start : min(start + 64, len(rows))] = xp.ascontiguousarray(rows[start : start + 64]).T
        self.error_margin = 1e-4 * float(self.histogram_sums.max())  # well above the error of float32 sums

    def find_nearest(self, probes: Array) -> tuple[HostArray, HostArray]:
        """Return the index of, and the distance to, each probe's nearest histogram. The lowest index wins a tie.

        (a - b)^2 / (a + b) = a + b - 4ab / (a + b), whose last term needs only the probe's non-zero bins. That form
        loses precision to cancellation, so it only selects candidates, whose distances are then computed exactly.
        """
        xp = get_namespace(probes)
        backend = get_backend(probes)
        if len(probes) == 1 and len(self.histograms) <= 4:  # faster than selecting candidates
            distances = to_numpy(
                backend.compute_paired_chi2(
                    probes, xp.zeros(len(self.histograms), np.int64), self.histograms, xp.arange(len(self.histograms))
                )
            )
            best_index = distances.argmin(axis=0, keepdims=True)
            return best_index, 2 * distances[best_index]

        estimates = (
            self.histogram_sums - 4 * backend.sum_harmonic_terms(probes, self.columns)[:, : len(self.histograms)]
        )
        # `flatnonzero` synchronizes the device.
        candidate_pairs = xp.flatnonzero(estimates <= estimates.min(axis=1, keepdims=True) + self.error_margin)
        probe_indices = candidate_pairs // len(self.histograms)
        gallery_indices = candidate_pairs % len(self.histograms)
        distances = 2 * to_numpy(backend.compute_paired_chi2(probes, probe_indices, self.histograms, gallery_indices))
        probe_indices = to_numpy(probe_indices)
        best_pairs = np.lexsort((distances, probe_indices))[np.searchsorted(probe_indices, np.arange(len(probes)))]
        return to_numpy(gallery_indices)[best_pairs], distances[best_pairs]
