"""Order statistics by counting, which vectorizes and is faster than sorting."""

import numpy as np

from fastrkr.backend.cpu.jit import jit_helper, jit_inline
from fastrkr.typing import HostArray


@jit_helper
def find_rank_lower_bound(values: HostArray, rank: int, min_rank: int) -> float:
    """Return a lower bound on the value at index `rank` of the sorted float32 `values`, or 0 if that is negative.

    The bound is found by bisection on the bit patterns, which have the same order as the values. The search stops early
    once at least `min_rank` values are below the bound.
    """
    bits = values.view(np.int32)
    bound_bits = 0
    for bit in range(30, -1, -1):
        candidate = np.int32(bound_bits | 1 << bit)
        count_below = 0
        for i in range(len(bits)):
            count_below += bits[i] < candidate
        bound_bits = int(candidate) if count_below <= rank else bound_bits
        if min_rank <= count_below <= rank:
            break
    return np.int32(bound_bits).view(np.float32)  # type: ignore[return-value]


@jit_inline
def select_by_rank(values: HostArray, rank: int) -> float:
    """Return the value at index `rank` of the sorted float32 `values`, or 0 if that is negative."""
    return find_rank_lower_bound(values, rank, rank + 1)
