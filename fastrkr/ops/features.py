"""Local binary patterns and their histograms."""

from collections.abc import Sequence

import numpy as np

from fastrkr.backend import get_backend, get_device, use_device
from fastrkr.features.pooling import Grids, create_bin_table, create_partition
from fastrkr.memory import require_memory
from fastrkr.ops.arguments import as_contiguous, check_real_array
from fastrkr.typing import Array
from fastrkr.validation import check_integer

_MAX_BINS = 1 << 16
_PIXEL_DTYPES = tuple(map(np.dtype, (np.uint8, np.uint16, np.float32, np.float64, np.int64, np.uint64)))


def lbp(images: Array, radius: int = 2) -> Array:
    """Compute local binary pattern codes, before binning.

    The eight neighbors lie on a square ring, with edges replicated. A bit is set where the neighbor is at least the
    center, which is never true of NaN. Bit 0 is the east neighbor, and the others follow counterclockwise.

    Parameters
    ----------
    images : (N, H, W) array
    radius : int, default 2
        The radius of the ring, in pixels.

    Returns
    -------
    (N, H, W) uint8 array
    """
    images = check_real_array("images", images, "N, H, W")
    radius = check_integer("radius", radius, 1)
    lossless_dtypes = (dtype for dtype in _PIXEL_DTYPES if np.can_cast(images.dtype, dtype))
    native_dtype = images.dtype.newbyteorder("=")
    dtype = native_dtype if native_dtype in _PIXEL_DTYPES else next(lossless_dtypes, np.float64)
    with use_device(get_device(images)):
        return get_backend(images).compute_lbp(as_contiguous(images, dtype), min(radius, max(images.shape[1:])))


def _check_codes(codes: Array, n_bins: int, binning: str) -> Array:
    if codes.dtype.kind == "f":
        raise TypeError(f"codes has type {codes.dtype}; pass integers, such as the result of ops.lbp.")
    if codes.shape[1] * codes.shape[2] >= 1 << 31:
        raise ValueError(f"codes has shape {codes.shape}; an image may have at most 2**31 - 1 pixels.")

    code_count = n_bins if binning == "identity" else 256
    # Every uint8 value is valid when `code_count` is at least 256.
    needs_range_check = codes.size and (codes.dtype != np.uint8 or code_count < 256)
    if needs_range_check and not 0 <= int(codes.min()) <= int(codes.max()) < code_count:  # synchronizes the device
        hint = ", increase n_bins, or for codes from ops.lbp pass binning='uniform'" * (binning == "identity")
        raise ValueError(
            f"codes has values from {int(codes.min())} to {int(codes.max())}; pass 0 to {code_count - 1}{hint}."
        )
    return as_contiguous(codes, np.uint8 if code_count <= 256 else np.uint16)


def integral_histogram(codes: Array, n_bins: int, *, binning: str = "identity") -> Array:
    """Compute, at every pixel corner, the histogram of all codes above and to the left of it.

    Parameters
    ----------
    codes : (N, H, W) int array
    n_bins : int
        At most 65,536, or at most 59 for uniform binning.
    binning : str, default "identity"
        With "identity", each code is its own bin, and must be below `n_bins`. With "uniform", codes come from `lbp`:
        the 58 uniform codes are indexed in ascending order, all others get index 58, and the bin is
        index * n_bins // 59.

    Returns
    -------
    (N, H + 1, W + 1, n_bins) int32 array
        Entry [i, y, x] is the histogram of codes[i, :y, :x].
    """
    codes = check_real_array("codes", codes, "N, H, W")
    has_wide_codes = binning == "identity" and check_integer("n_bins", n_bins, 1, _MAX_BINS) > 256
    bin_table = create_bin_table(256 if has_wide_codes else n_bins, binning)
    count, height, width = codes.shape
    required_bytes = 4 * count * (height + 1) * (width + 1) * int(n_bins)
    require_memory(required_bytes, "The integral histograms", "pass fewer images at a time", get_device(codes))
    with use_device(get_device(codes)):
        return get_backend(codes).compute_integral_histogram(
            _check_codes(codes, n_bins, binning), bin_table, int(n_bins)
        )


def pooled_histograms(
    codes: Array,
    n_bins: int,
    levels: Grids = ((5, 4),),
    *,
    sub_blocks: Grids | None = None,
    box_ratios: Sequence[float] | None = None,
    binning: str = "identity",
    pooling: str = "max",
) -> Array:
    """Compute histograms by multi-partition max pooling (SLF-RKR, equation 8).

    Each level divides the image into blocks, and each block into sub-blocks. A box slides over each sub-block.

    Parameters
    ----------
    codes : (N, H, W) int array
    n_bins : int
        At most 256, or at most 59 for uniform binning.
    levels, sub_blocks, box_ratios
        As for `fastrkr.SLF`.
    binning : str, default "identity"
        As for `integral_histogram`.
    pooling : str, default "max"
        Each bin keeps its largest count over the box's positions, or with "sum" their sum.

    Returns
    -------
    (N, D) array
        The counts, in the narrowest unsigned dtype that cannot overflow. Columns are ordered by level, block,
        sub-block, then bin.
    """
    codes = check_real_array("codes", codes, "N, H, W")
    bin_table = create_bin_table(n_bins, binning)
    partition = create_partition(codes.shape[1:], levels, sub_blocks, box_ratios, pooling)
    with use_device(get_device(codes)):
        return partition.pool_histograms(_check_codes(codes, n_bins, binning), bin_table, int(n_bins))
