"""Memory layouts that both backends' kernels read."""

from enum import IntEnum
from typing import NamedTuple

from fastrkr.typing import Array, HostArray

BINS_PER_GROUP = 16
"""The number of bins whose tables are looked up in one pass over the gallery."""


class CountTables(NamedTuple):
    """A gallery's counts, indexed by image and by slot. A bin's table has a slot for each count in the bin's range."""

    slots: Array
    """(groups, n, BINS_PER_GROUP) uint16: the slot of each image's count, relative to the start of its group."""
    quads: Array
    """(Q, 4): the images in each slot except the lowest, ordered by group, segment, bin and descending slot.

    A segment is the backend's `TABLE_ROWS` images. Each such slot has at least one quad, and its last quad is padded
    with the index after the segment's last image, which refers to a row of zeros.
    """
    quad_slots: Array
    """(Q,) uint16: the slot of each quad."""
    quad_offsets: Array
    """(groups * segments * BINS_PER_GROUP + 1,) int64: the offset of each bin's quads."""
    slot_offsets: Array
    """(groups, BINS_PER_GROUP + 1) int32: the offset of each bin's slots within its group."""
    min_counts: Array
    """(groups, BINS_PER_GROUP) float32: the count of each bin's first slot."""
    group_offsets: Array
    """(B + 1,) int32: the offset of each block's groups."""
    max_slots: int
    """The largest number of slots in any group."""


class SolverState(NamedTuple):
    """The solver's float32 variables, for n images, B blocks and P probes. Probes are on the last axis."""

    alpha: Array
    """(n, P): the coefficients minus `center`."""
    direction: Array
    """(n, P): the search direction of the next step."""
    gradient: Array
    """(n, P): the objective's gradient times -1/2."""
    previous_gradient: Array
    center: Array
    """(n, P): the center of the ridge penalty. Under l2 it is zero, and the array has no rows."""
    sparse: Array
    """(n, P): the soft-thresholded coefficients. Under l2 the array has no rows."""
    residuals: Array
    """(B, P): the squared residuals."""
    weights: Array
    """(B, P): the block weights computed from `residuals`."""
    extrapolated_weights: Array
    """(B, P): the block weights that the next step uses."""
    step: Array
    """(P,): the last step size along `direction`."""
    slope: Array
    """(P,): the gradient's squared norm in the preconditioner's metric."""
    change: Array
    """(P,): the squared relative size of the last step."""
    probe_index: Array
    """(P,): 1 + the probe's index in its batch while it is active; 0 once it has stopped, and for padding."""
    output: Array
    """(n + 2 B, P): one view of the reported coefficients, `weights` and `residuals`."""


class LineSearchParams(NamedTuple):
    """The parameters of one solver step."""

    ridge: float
    search_count: int
    """The number of line searches. Each uses the weights that result from the previous one."""
    reweight: bool
    rank: int
    """The index of delta among the sorted residuals."""
    floor: float
    """The minimum of delta."""
    momentum: float
    """The fraction of the weights' change that is added to them to give `extrapolated_weights`."""


class StoppingParams(NamedTuple):
    """A probe has converged when its change is below tol * max((margin / close_margin)^2, min_slack).

    Its margin is (best - runner_up) / best, for the two largest per-class sums of coefficients, each at least zero.
    """

    tol: float
    close_margin: float
    min_slack: float
    is_last: bool
    """Whether probes stop even if they have not converged."""
    n_iter: int
    """The iteration count to record for the probes that stop."""


class SolverOutput(NamedTuple):
    """The results of the stopped probes, by their index in the batch."""

    columns: Array
    """An array with the initial shape of `SolverState.output`."""
    n_iter: Array
    """(P,) int32."""
    converged: Array
    """(P,) bool."""


PackedRows = tuple[Array, ...]
"""Matrix rows that are multiplied with many vectors, in a backend-specific layout."""


class PairwiseTerm(IntEnum):
    """The term that `sum_pairwise` sums over the columns, for values a and b."""

    MINIMUM = 0
    CHI2 = 1
    """2ab / (a + b)"""
    CHI2_DISTANCE = 2
    """(a - b)^2 / (a + b)"""
    SQUARED_DISTANCE = 3


class CircularNeighborhood(NamedTuple):
    """The sampling points of a circular binary pattern."""

    corners: HostArray
    """(P, 4) int64: the row and column offset of each point's top left pixel, then 0 or 1 to its bottom right pixel."""
    weights: HostArray
    """(P, 4): for OpenCV, the four pixels' weights; for scikit-image, the exact row and column offset, then zeros."""
    padding: int
    border: int
    """The width in pixels of the image border that gets no code."""


class Status(IntEnum):
    """The reason why an image's alignment stopped."""

    CONVERGED = 0
    """The step size fell below the tolerance."""
    MAX_ITER = 1
    """The iteration limit was reached before convergence."""
    SINGULAR = 2
    """The image is constant, contains NaN, or has no positive correlation with the template."""
    OUTSIDE = 3
    """Most of the template lies outside the image."""


class AlignmentState(NamedTuple):
    """The state of aligning M images to targets of shape (C, h, w)."""

    transforms: Array
    """(M, 2, 3) float32."""
    warped: Array
    """(M, C, h, w) float32: the images warped by `transforms`."""
    coverage: Array
    """(M, h, w) float32."""
    status: Array
    """(M,) int8 values of `Status`, except for OUTSIDE."""
    n_iter: Array
    """(M,) int32."""
