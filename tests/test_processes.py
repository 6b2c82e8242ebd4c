"""Process-wide behavior, tested in subprocesses: imports, fork, Numba's cache and target, and BLAS threads."""

import os

import pytest
from llvmlite import binding

from tests.commands import run_python

AVX2_FEATURES = "+sse2,+sse4.1,+sse4.2,+avx,+avx2,+fma"
SIMD_TEST_IDS = [
    "tests/test_ops_kernels.py::test_intersection_matches_reference_around_tile_sizes",
    "tests/test_ops_features.py::test_pooled_histograms_match_reference",
    "tests/test_ops_alignment.py::test_warp_matches_reference",
    "tests/test_ops_alignment.py::test_warp_with_channels_matches_reference",
    "tests/test_ops_alignment.py::test_gauss_newton_step_matches_least_squares",
    "tests/test_ops_alignment.py::test_align_recovers_transforms",
    "tests/test_identifier_reference.py",
    "tests/test_frames.py",
    "tests/test_rkr.py::test_scores_match_reference",
]


def test_import_does_not_load_slow_dependencies():
    code = "import sys, fastrkr.cli; print([m for m in ('numpy', 'numba', 'sklearn', 'cupy') if m in sys.modules])"
    assert run_python("-c", code) == "[]"
    assert run_python("-c", "import sys; from fastrkr import RKR, ops; print('cupy' in sys.modules)") == "False"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_used_model_works_in_forked_processes():
    code = """
import multiprocessing
from fastrkr import RKR, synthetic
images, labels = synthetic.faces(5, 20)
model = RKR(device="cpu").fit(images[::4], labels[::4])
def compute_accuracy(_):
    return model.score(images, labels)
expected = compute_accuracy(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(compute_accuracy, range(2)) == [expected] * 2)
"""
    assert run_python("-c", code) == "True"


def test_kernels_compile_without_cache_directory():
    code = """
from numba.core import caching
caching.CacheImpl._locator_classes = []  # equivalent to a read-only installation without a home directory
from fastrkr import ops
print(ops.intersection_kernel([[1.0, 5.0]], [[3.0, 2.0]]))
"""
    assert run_python("-c", code) == "[[3.]]"


@pytest.mark.long
@pytest.mark.parametrize("features", ["", "+sse2", AVX2_FEATURES], ids=["portable", "sse2", "avx2"])
def test_kernels_match_references_on_other_instruction_sets(features):
    required_features = set(filter(None, features.split(",")))
    if missing_features := required_features - set(binding.get_host_cpu_features().flatten().split(",")):
        pytest.skip(f"this CPU lacks {', '.join(sorted(missing_features))}")

    arguments = "-m", "pytest", *SIMD_TEST_IDS, "-k", "cpu and not (emulated or float64)"
    assert " passed" in run_python(*arguments, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=features)


def test_blas_thread_count_is_restored():
    code = """
from threadpoolctl import threadpool_info, threadpool_limits
from fastrkr import RKR, synthetic
def get_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}
images, labels = synthetic.faces(20, 20)
initial_counts = get_thread_counts()
for _ in range(5):
    RKR(device="cpu").fit(images[::4], labels[::4]).predict(images)
final_counts = get_thread_counts()
with threadpool_limits(1):
    print(final_counts == initial_counts, get_thread_counts())
"""
    assert run_python("-c", code) == "True {1}"
