"""The backend interface. Each operation is declared here once, and implemented in both `cpu` and `cuda`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

from numpy.typing import DTypeLike

from fastrkr.backend.layout import (
    AlignmentState,
    CircularNeighborhood,
    CountTables,
    LineSearchParams,
    PackedRows,
    PairwiseTerm,
    SolverOutput,
    SolverState,
    StoppingParams,
)
from fastrkr.typing import Array, HostArray, Shape

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")
Result = TypeVar("Result")


class RuntimeOperations(Protocol):
    """Scheduling and memory management."""

    LANES: int
    """The number of probes in one SIMD vector."""
    CHUNK_PROBES: int
    """The maximum number of probes in one chunk."""

    def get_worker_count(self) -> int:
        """Return how many chunks submitted by this thread run concurrently."""

    def map_chunks(self, function: Callable[[Item], Result], items: Iterable[Item], /) -> Iterator[Result]:
        """Yield function(item) for each item, in order, using all workers."""

    def map_loaded(
        self, load: Callable[[Item], Loaded], compute: Callable[[Loaded], Result], items: Iterable[Item], device: str, /
    ) -> Iterator[Result]:
        """Yield compute(load(item)) for each item, in order, on `device`. Loading overlaps with computation.

        `load` may run on another thread and stream, so its inputs must already be synchronized.
        """

    def synchronize(self) -> None:
        """Wait for the work that this thread has submitted."""

    def get_free_memory(self) -> int:
        """Return the available memory in bytes."""

    def get_memory_budget(self) -> int:
        """Return the default working memory for probes, in bytes."""

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike, /) -> Array: ...

    def get_constant(self, values: HostArray, /) -> Array:
        """Return a small, frequently used array on the device. It is uploaded once and must not be modified."""


class ImageOperations(Protocol):
    """Operations from (N, H, W) images to histograms. `bins` maps each of the 256 codes to its bin."""

    def resample(self, images: Array, boxes: HostArray, shape: Shape, /) -> Array:
        """Return (N, *shape) uint8 crops of uint8 images, given (N, 4) float64 boxes.

        Resampling is bicubic and anti-aliased, with edges replicated.
        """

    def filter_separable(
        self, planes: Array, vertical_taps: HostArray, horizontal_taps: HostArray, step: int, /
    ) -> Array:
        """Return the filtered (N, H // step, W // step) float32 planes, from uint8 or float32, with edges replicated.

        The float32 taps are centered on each step x step cell, so the tap count is at least `step` and has its parity.
        """

    def compute_lbp(self, images: Array, radius: int, /) -> Array:
        """Return the uint8 codes of the square neighborhood, for uint8, uint16, 64-bit integer or float images."""

    def compute_circular_lbp(self, images: Array, neighborhood: CircularNeighborhood, method: int, /) -> Array:
        """Return float64 codes for scikit-image's methods, or int32 codes for OpenCV's.

        OpenCV's method omits a border as wide as the radius.
        """

    def compute_integral_histogram(self, codes: Array, bins: HostArray, n_bins: int, /) -> Array:
        """Return (N, H + 1, W + 1, n_bins) int32 sums of uint8 codes, or of uint16 codes, which are bin indices."""

    def pool_histograms(
        self, codes: Array, bins: HostArray, n_bins: int, cells: HostArray, dtype: DTypeLike, summed: bool = False, /
    ) -> Array:
        """Return (N, cells, n_bins) maxima of the counts over all positions of each cell's box, or sums if `summed`.

        A row of `cells` is top, left, height and width, then the height and width of the box.
        """

    def compute_grid_histograms(self, codes: Array, grid: Shape, n_bins: int, scale: float, /) -> Array:
        """Return (N, cells * n_bins) float32: `scale` times the count of each int32 code in each cell of `grid`.

        The cells are equal in size. The remaining pixels at the right and the bottom are ignored.
        """


class ReductionOperations(Protocol):
    """Reductions over pairs of rows, and along rows."""

    def sum_pairwise(
        self, x: Array, y: Array, block_offsets: HostArray, term: PairwiseTerm, dtype: DTypeLike, /
    ) -> Array:
        """Return the (B, len(x), len(y)) sums of `term` over each block, as `dtype`.

        `x` and `y` are float32 or float64. For `PairwiseTerm.MINIMUM` they may also be uint8, uint16 or int64.
        """

    def dot_columns(self, a: Array, b: Array, /) -> Array:
        """Return the (N, M) sums of a * b over the middle axis of two (N, K, M) float32 arrays."""

    def dot_rows(self, a: Array, b: Array, /) -> Array:
        """Return the (N,) sums of a * b over the last axis of (N, K) float32 arrays. A shorter `b` is cycled."""

    def pack_rows(self, rows: Array, /) -> PackedRows:
        """Convert (B, n, d) float32 rows with any strides to the layout that `multiply_packed` reads."""

    def multiply_packed(self, rows: PackedRows, vectors: Array, /) -> Array:
        """Return the (B, P, n) float32 dot products, per block, of (P, B, d) float32 vectors with all rows.

        Each row and each vector may be quantized, with a step of 1/32,000 of its norm.
        """

    def select_kth_smallest(self, rows: Array, k: int, /) -> Array:
        """Return the (N,) values at index `k` in sorted order, for short float32 rows."""

    def select_top_k(self, rows: Array, count: int, /) -> Array:
        """Return the (N, count) int64 indices of each float32 row's largest values, in descending order of value.

        `count` is small. Ties go to the lowest index.
        """

    def sum_harmonic_terms(self, probes: Array, columns: Array, /) -> Array:
        """Return (P, n) float32 sums of ab / (a + b), for mostly zero (P, D) `probes` and (D, n) `columns`.

        n is a multiple of `LANES`.
        """

    def compute_paired_chi2(self, x: Array, x_rows: Array, y: Array, y_rows: Array, /) -> Array:
        """Return float64 sums of (a - b)^2 / (a + b), between float32 rows x[x_rows[i]] and y[y_rows[i]]."""


class WarpOperations(Protocol):
    """Operations on (N, C, H, W) uint8 or float32 images of at least 2x2 pixels.

    `bounds` is (N, 4) float32: the first x and y, then the last x and y, of each image's valid pixels. It is None if
    all pixels are valid. With `rotate_vectors`, the four channels are a vector and its double-angle vector, and both
    are rotated with the warp.
    """

    def warp(
        self,
        images: Array,
        bounds: Array | None,
        rotate_vectors: bool,
        transforms: Array,
        source_indices: Array | None,
        zero_border: bool,
        out: Array,
        coverage: Array | None,
        /,
    ) -> None:
        """Fill (M, C, h, w) float32 `out` with images[source_indices] under (M, 2, 3) float32 `transforms`.

        Edges are replicated. A single transform is broadcast, and `source_indices=None` selects every image in order.
        The (M, h, w) `coverage` falls from 1 to 0 over the first pixel outside `bounds`. With `zero_border`, the result
        is multiplied by the coverage.
        """

    def warp_channels(
        self, images: Array, valid_shape: Shape, transforms: Array, zero_border: bool, shape: Shape, /
    ) -> Array:
        """Return the (N, *shape, C) result of `warp` for (N, H, W, C) images whose top left `valid_shape` is valid."""

    def run_gauss_newton(
        self,
        images: Array,
        bounds: Array | None,
        state: AlignmentState,
        targets: Array,
        weights: Array | None,
        max_displacement: float,
        tol: float,
        max_steps: int,
        /,
    ) -> None:
        """Take up to `max_steps` inverse compositional steps for each image whose status is `MAX_ITER`.

        Gain and bias are free parameters. A step moves no corner by more than `max_displacement` pixels. If it would
        move every corner by less than `tol`, the image has converged and is not warped again. `targets` holds one (C,
        h, w) target, or one per image. `weights` is (M, h, w).
        """


class CodingOperations(Protocol):
    """Passes over float32 arrays for B blocks, n images, C classes and P probes. P is a multiple of `LANES`."""

    TABLE_COST: float
    """The time of one pair of table lookups, in multiply-adds of a dense product."""
    TABLE_ROWS: int
    """The number of images in a segment of `CountTables`."""
    MAX_SLOTS: int
    """The maximum number of slots in the tables of one group."""

    def multiply_tables(self, tables: CountTables, vectors: Array, correlations: Array, out: Array, /) -> Array:
        """Set out[b] = K_b @ vectors for (n, P) vectors, and return `dot_block_columns(vectors, correlations, out)`."""

    def multiply_matrices(self, a: Array, b: Array, out: Array | None = None, /) -> Array:
        """Return a @ b in C order, for float32 matrices of any shape and strides.

        On the CPU, rounding does not depend on the shapes.
        """

    def compute_block_weights(self, squared_residuals: Array, rank: int, floor: float, /) -> Array:
        """Return the (P, B) logistic weights of float32 or float64 rows.

        Delta is the larger of `floor` and the row's value at index `rank` in sorted order.
        """

    def dot_block_columns(self, vectors: Array, a: Array, b: Array, /) -> Array:
        """Return (2, B, P) dot products of each column of `vectors` with that column of each block of `a`, then `b`."""

    def step_and_sum_blocks(self, blocks: Array, deltas: Array, step: Array, weights: Array, scales: Array, /) -> Array:
        """Set deltas = blocks - step * deltas, and return `sum_weighted_blocks(deltas, weights * scales)`."""

    def sum_weighted_blocks(self, blocks: Array, weights: Array, /) -> Array:
        """Return the (n, P) sum of weights * blocks over the B blocks."""

    def take_columns(self, source: Array, columns: Array, out: Array, /) -> None:
        """Set out = source[..., columns], for int32 `columns`. Trailing entries may be -1, which selects zeros."""

    def sum_by_class(self, values: Array, class_offsets: Array, /) -> Array:
        """Return the (C, P) sums of each class's rows."""

    def compute_class_energies(
        self, grams: Array, class_offsets: Array, gram_offsets: Array, alpha: Array, weights: Array, /
    ) -> Array:
        """Return the (C, P) sums over b of weights[b] alpha_j' K_bjj alpha_j.

        The (B, m, m) Gram matrices of class j begin at B * gram_offsets[j]. A class without Gram matrices gets zero.
        """


class SolverOperations(Protocol):
    """The stages of one solver step, in order. Each works in place, and treats every probe independently."""

    def update_gradient(self, state: SolverState, weighted_correlation: Array, ridge: float, /) -> None:
        """Set previous_gradient = gradient, then gradient = weighted_correlation - ridge * alpha."""

    def update_direction(self, state: SolverState, descent: Array, restart: bool, /) -> None:
        """Set direction = descent + beta * direction, and slope = descent . gradient.

        Beta is the Polak-Ribiere coefficient, (slope - descent . previous_gradient) / previous slope. It is 0 if that
        is negative or `restart` is set.
        """

    def run_line_search(
        self, state: SolverState, line_terms: Array, scales: Array, params: LineSearchParams, /
    ) -> None:
        """Minimize extrapolated_weights . residuals + ridge |alpha|^2 along `direction`, and update the weights.

        `line_terms` is (2, B, P), cross then energy: a step t adds scales * (t^2 energy - 2 t cross) to the residuals.
        `change` becomes the larger of the weights' squared relative change and the objective's relative decrease.
        """

    def apply_soft_threshold(self, state: SolverState, threshold: float, relaxation: float, /) -> None:
        """Complete an over-relaxed ADMM iteration: soft-threshold `sparse` at `threshold`, and update `center`.

        `change` is raised to at least the squared relative distance between the coefficients and the previous `sparse`.
        """

    def store_converged(
        self, state: SolverState, class_offsets: Array, params: StoppingParams, output: SolverOutput, /
    ) -> None:
        """Write the results of the probes that stop to `output`, and set their `probe_index` to 0.

        If `class_offsets` is empty, all margins are 0.
        """

    def find_active_columns(self, probe_index: Array, /) -> tuple[Array, int]:
        """Return the (P,) int32 indices of the nonzero entries of `probe_index`, padded with -1, and their count.

        This synchronizes with the device.
        """


class Backend(
    RuntimeOperations,
    ImageOperations,
    ReductionOperations,
    WarpOperations,
    CodingOperations,
    SolverOperations,
    Protocol,
):
    """A backend does not validate arguments or choose defaults. Arrays are C-contiguous, with the listed dtypes."""
