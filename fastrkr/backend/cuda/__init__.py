"""The backend for CuPy arrays, which consists of launchers for the kernels in `kernels_cuda/`."""

from cupy import empty

from fastrkr.backend.cuda.alignment import run_gauss_newton, warp, warp_channels
from fastrkr.backend.cuda.coding import (
    LANES,
    MAX_SLOTS,
    compute_class_energies,
    dot_block_columns,
    multiply_matrices,
    multiply_tables,
    step_and_sum_blocks,
    sum_by_class,
    sum_weighted_blocks,
    take_columns,
)
from fastrkr.backend.cuda.features import (
    compute_circular_lbp,
    compute_grid_histograms,
    compute_integral_histogram,
    compute_lbp,
    filter_separable,
    pool_histograms,
    resample,
)
from fastrkr.backend.cuda.pairwise import compute_paired_chi2, sum_harmonic_terms, sum_pairwise
from fastrkr.backend.cuda.reductions import (
    dot_columns,
    dot_rows,
    multiply_packed,
    pack_rows,
    select_kth_smallest,
    select_top_k,
)
from fastrkr.backend.cuda.runtime import (
    get_constant,
    get_free_memory,
    get_memory_budget,
    get_worker_count,
    map_chunks,
    map_loaded,
    synchronize,
)
from fastrkr.backend.cuda.solver_steps import (
    apply_soft_threshold,
    compute_block_weights,
    find_active_columns,
    run_line_search,
    store_converged,
    update_direction,
    update_gradient,
)

# These values have not been measured on a GPU. `bench/test_gpu.py` and `bench/test_operators.py` measure them.
CHUNK_PROBES = 4096
"""Large enough to saturate a large GPU, and small enough that a batch of thousands overlaps loading and compute."""
TABLE_COST = 45.0
"""On a GPU, multiply-adds are much faster than lookups. With `SLF()`, the dense product is used up to 3,000 images."""
TABLE_ROWS = 1 << 31
"""The CUDA kernel processes the whole gallery as one segment."""
