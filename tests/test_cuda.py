"""Tests of the CUDA kernels' compilation, the launcher and the emulator. None needs a GPU."""

import re
from pathlib import Path

import numpy as np
import pytest

from fastrkr import backend, ops
from tests.conftest import call_with_real_cupy

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90", "sm_120"])
@pytest.mark.long
def test_every_kernel_compiles_without_spills(architecture):
    spills = call_with_real_cupy("compile_kernels", architecture)
    sources = "".join(path.read_text() for path in (ROOT / "kernels_cuda").glob("*.cu"))
    declared = re.findall(r"__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)", sources)
    assert {expression.partition("<")[0] for expression in spills} == set(declared)
    assert {expression: size for expression, size in spills.items() if size} == {}


def test_reports_functions_and_keywords_missing_from_cupy():
    calls = [["zeros"], ["vecdot"], ["zeros", "unknown"]]
    assert call_with_real_cupy("find_missing_functions", calls) == ["vecdot", "zeros(unknown=)"]


def test_both_backends_have_the_same_functions(emulator):
    def get_names(module):
        return {name for name, value in vars(module).items() if callable(value) or name.isupper()}

    assert get_names(backend.get_device_backend("cpu")) == get_names(backend.get_device_backend("cuda"))


def test_launcher_rejects_invalid_arrays(emulator):
    from fastrkr.backend.cuda import compute_lbp, sum_by_class

    values, class_offsets = ops.to_device(np.ones((4, 64), np.float32), "cuda"), ops.to_device(np.array([0, 4]), "cuda")
    with pytest.raises(TypeError, match="class_offsets has dtype i32, expected i64"):
        sum_by_class(values, class_offsets.astype(np.int32))
    with pytest.raises(TypeError, match="C-contiguous"):
        sum_by_class(values[:, ::2], class_offsets)
    with pytest.raises(TypeError, match="lbp<i8> is not a declared instance"):
        compute_lbp(values[None].astype(np.int8), 1)


def test_launcher_binds_keyword_arguments_by_declared_name(emulator):
    from fastrkr.backend.cuda.reductions import _KERNELS

    a = ops.to_device(np.arange(6, dtype=np.float32).reshape(2, 3), "cuda")
    b, out = ops.to_device(np.float32([[1, 10, 100]]), "cuda"), emulator.empty(2, np.float32)
    _KERNELS.dot_rows((2,), (32,), a, b_rows=1, out=out, length=3, b=b)
    assert out.tolist() == [210, 543]

    for missing_unknown_or_repeated in ({}, {"b_rows": 1, "unknown": 1}, {"b_rows": 1, "a": a}):
        with pytest.raises(TypeError, match=r"expected the keyword arguments \['length', 'b_rows'\]"):
            _KERNELS.dot_rows((2,), (32,), a, b, out, length=3, **missing_unknown_or_repeated)


def test_rejects_mixed_and_nonexistent_devices(emulator):
    on_gpu = ops.to_device(np.ones((2, 2)), "auto")
    assert ops.get_namespace(on_gpu) is emulator
    assert ops.get_namespace([1]) is np
    with pytest.raises(ValueError, match="Y is on cpu and the first argument is on cuda:0"):
        ops.intersection_kernel(on_gpu, np.ones((2, 2)))
    with pytest.raises(RuntimeError, match="the last device is 'cuda:0'"):
        ops.to_device(on_gpu, "cuda:1")


@pytest.mark.parametrize(
    ("body", "reverse_order", "message"),
    [
        ("out[threadIdx.x + 1] = 1;", False, "out of bounds"),
        ("out[int(threadIdx.x) - 1] = 1;", True, "out of bounds"),
        ("if (threadIdx.x) __syncthreads();", False, "same barrier"),
        ("if (threadIdx.x) __shfl_xor_sync(~0u, 1, 1);", False, "part of a warp"),
        ("__shared__ int values[8]; values[threadIdx.x] = 1; out[0] = values[0];", False, "undefined behavior"),
        ("dyn_smem[threadIdx.x] = 1;", False, "past dynamic shared memory"),
    ],
)
def test_emulator_detects_injected_faults(emulator, body, reverse_order, message):
    kernel = emulator.HostKernel(f"__global__ void faulty_kernel(int* out) {{ {body} }}", "faulty_kernel")
    kernel.reverse_order = reverse_order
    with pytest.raises(RuntimeError, match=message):
        kernel((1,), (64,), [np.zeros(64, np.int32)])
