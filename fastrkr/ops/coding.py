"""Robust coding of arbitrary block features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastrkr.backend import get_backend, get_device, get_namespace, use_device
from fastrkr.backend.offsets import compute_block_offsets
from fastrkr.chunks import split_into_chunks
from fastrkr.coding.dictionary import Dictionary
from fastrkr.coding.kernels import needs_histograms
from fastrkr.coding.penalties import Penalty
from fastrkr.coding.scaling import ScaledKernel
from fastrkr.coding.solver import SolverParams, get_delta_rank, solve
from fastrkr.ops.arguments import as_contiguous, check_feature_pair, check_real_array, require_histograms
from fastrkr.plug_ins import Kernel
from fastrkr.typing import Array
from fastrkr.validation import check_positive


class Coding(NamedTuple):
    """The result of `robust_code`.

    Attributes
    ----------
    coefficients : (P, n) float32 array
    block_weights : (P, B) float32 array
    squared_residuals : (P, B) float32 array
        They are in units of the block's mean self-similarity over the gallery.
    n_iter : (P,) int32 array
    converged : (P,) bool array
    """

    coefficients: Array
    block_weights: Array
    squared_residuals: Array
    n_iter: Array
    converged: Array


def block_weights(squared_residuals: Array, tau: float = 0.8) -> Array:
    """Return the weights 1 / (1 + exp(8 (e / delta - 1))) of squared residuals e (SLF-RKR, equation 14).

    Parameters
    ----------
    squared_residuals : (P, B) array
    tau : float, default 0.8
        Delta is a row's floor(tau B)-th smallest residual, and at least 1e-12.

    Returns
    -------
    (P, B) array
        The dtype is float32 for float32 input, and float64 otherwise.
    """
    residuals = check_real_array("squared_residuals", squared_residuals, "P, B")
    tau = check_positive("tau", tau, 1)
    with use_device(get_device(residuals)):
        residuals = as_contiguous(residuals, np.float32 if residuals.dtype == np.float32 else np.float64)
        return get_backend(residuals).compute_block_weights(residuals, get_delta_rank(tau, residuals.shape[1]), 1e-12)


def robust_code(
    gallery: Array,
    probes: Array,
    block_sizes: Sequence[int],
    *,
    kernel: str | Kernel = "intersection",
    penalty: str = "l2",
    lam: float | None = None,
    tau: float = 0.8,
    max_iter: int = 10,
    tol: float = 1e-3,
    operator: str = "auto",
    memory_budget: float | None = None,
) -> Coding:
    """Code probes over all rows of a gallery, while reweighting their blocks (SLF-RKR, Table 1).

    The objective is ``sum_b w_b |phi(y_b) - phi(A_b) alpha|^2 + lam |alpha|^2``, or with the penalty ``lam |alpha|_1``.
    Each block's kernel is divided by its mean self-similarity over the gallery. Unlike `RKR`, this function uses no
    shortlist, so above 3,000 gallery rows an iteration takes three solver steps instead of one.

    Parameters
    ----------
    gallery : (n, D) array
    probes : (P, D) array
    block_sizes : sequence of int
        The number of columns in each block.
    kernel, penalty, lam, tau, max_iter, tol, operator, memory_budget
        As for `fastrkr.RKR`.

    Returns
    -------
    Coding
    """
    gallery = check_real_array("gallery", gallery, "n, D")
    params = SolverParams(tau, max_iter, tol, Penalty.create(penalty, lam))
    xp = get_namespace(gallery)
    device = get_device(gallery)
    with use_device(device):
        gallery, probes = check_feature_pair(
            ("gallery", "probes"), gallery, check_real_array("probes", probes, "P, D", gallery)
        )
        block_offsets = compute_block_offsets(block_sizes, gallery.shape[1])
        if not len(gallery):
            raise ValueError("gallery is empty; pass at least one row.")
        if needs_histograms(kernel):
            require_histograms("gallery", gallery)
            require_histograms("probes", probes)

        scaled_kernel = ScaledKernel.fit(kernel, gallery, block_offsets)
        dictionary = Dictionary(gallery, scaled_kernel, params.penalty.ridge, operator)
        widths = len(gallery), len(block_offsets) - 1, len(block_offsets) - 1
        matrices = (xp.empty((len(probes), width), np.float32) for width in widths)
        coding = Coding(*matrices, xp.empty(len(probes), np.int32), xp.empty(len(probes), bool))  # type: ignore[call-arg]

        def solve_chunk(chunk: slice) -> None:
            for out, values in zip(coding, solve(dictionary.create_problem(probes[chunk]), params), strict=True):
                out[chunk] = values.T[: chunk.stop - chunk.start]

        list(
            get_backend(gallery).map_chunks(
                solve_chunk, split_into_chunks(len(probes), dictionary.probe_bytes, device, memory_budget)
            )
        )
    return coding
