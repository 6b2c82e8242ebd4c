"""Batched array operations.

Every function runs on the device of its first argument, and returns NumPy arrays for the CPU and CuPy arrays for a GPU.
Any other DLPack producer is accepted without a copy. Inputs are never modified.
"""

from fastrkr.backend import get_namespace, to_numpy
from fastrkr.backend.layout import Status
from fastrkr.ops.alignment import Alignment, align, warp
from fastrkr.ops.coding import Coding, block_weights, robust_code
from fastrkr.ops.devices import to_device
from fastrkr.ops.features import integral_histogram, lbp, pooled_histograms
from fastrkr.ops.kernels import chi2_kernel, gaussian_kernel, intersection_kernel, linear_kernel

__all__ = [
    "Alignment",
    "Coding",
    "Status",
    "align",
    "block_weights",
    "chi2_kernel",
    "gaussian_kernel",
    "get_namespace",
    "integral_histogram",
    "intersection_kernel",
    "lbp",
    "linear_kernel",
    "pooled_histograms",
    "robust_code",
    "to_device",
    "to_numpy",
    "warp",
]
