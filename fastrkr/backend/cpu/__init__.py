"""The Numba backend, for NumPy arrays."""

from fastrkr.backend.cpu.channel_warps import warp_channels
from fastrkr.backend.cpu.circular import compute_circular_lbp
from fastrkr.backend.cpu.coding import (
    compute_class_energies,
    dot_block_columns,
    step_and_sum_blocks,
    sum_by_class,
    sum_weighted_blocks,
    take_columns,
)
from fastrkr.backend.cpu.filters import filter_separable
from fastrkr.backend.cpu.gauss_newton import run_gauss_newton
from fastrkr.backend.cpu.histograms import compute_grid_histograms, compute_integral_histogram, pool_histograms
from fastrkr.backend.cpu.lbp import compute_lbp
from fastrkr.backend.cpu.memory import empty
from fastrkr.backend.cpu.packing import multiply_packed, pack_rows
from fastrkr.backend.cpu.pairwise import compute_paired_chi2, sum_harmonic_terms, sum_pairwise
from fastrkr.backend.cpu.products import multiply_matrices
from fastrkr.backend.cpu.reductions import dot_columns, dot_rows, select_kth_smallest, select_top_k
from fastrkr.backend.cpu.resample import resample
from fastrkr.backend.cpu.runtime import get_constant, get_free_memory, get_memory_budget, map_loaded, synchronize
from fastrkr.backend.cpu.simd import LANES
from fastrkr.backend.cpu.solver_steps import (
    apply_soft_threshold,
    compute_block_weights,
    find_active_columns,
    run_line_search,
    store_converged,
    update_direction,
    update_gradient,
)
from fastrkr.backend.cpu.tables import TABLE_ROWS, multiply_tables
from fastrkr.backend.cpu.threads import get_worker_count, map_chunks
from fastrkr.backend.cpu.warps import warp

CHUNK_PROBES = 496
"""Each solver step is padded to whole vectors, which costs less in a large chunk. Larger is no faster on Zen 5."""
TABLE_COST = 2.6
"""With `SLF()` on Zen 5, the table product and the dense product take equal time at about 220 images."""
MAX_SLOTS = 65535
