"""Detecting precomputed features that are concatenated histograms or concatenated unit vectors."""

import numpy as np

from fastrkr.typing import HostArray

_MIN_ROWS = 3
_MIN_BLOCKS = 3
_MIN_HISTOGRAM_SUM = 16  # applies to integer features, to exclude one-hot encodings, whose sum is 1


def has_block_structure(rows: HostArray) -> bool:
    """Return whether `rows` start with 3 equal-sized blocks, whose sums or sums of squares are the same in all rows."""
    if len(rows) < _MIN_ROWS or not np.isfinite(rows).all():
        return False

    values = rows.astype(np.float64)
    min_sum = _MIN_HISTOGRAM_SUM if (values % 1 == 0).all() else 0
    with np.errstate(over="ignore", invalid="ignore"):
        for cumulative_sums in (values.cumsum(axis=1), (values * values).cumsum(axis=1)):
            is_constant = np.ptp(cumulative_sums, axis=0) <= 1e-5 * np.abs(cumulative_sums).max(axis=0)
            for block_size in np.flatnonzero(is_constant[1 : len(is_constant) // _MIN_BLOCKS]) + 2:
                last_columns = block_size * np.arange(1, _MIN_BLOCKS + 1) - 1
                block_sums = np.diff(cumulative_sums[0, last_columns], prepend=0)
                if (
                    is_constant[last_columns].all()
                    and block_sums.min() > 0
                    and block_sums.min() >= min_sum
                    and not is_constant[:block_size].all()
                ):
                    return True
    return False
