"""Interoperability with other libraries' arrays and streams."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastrkr import RKR, SLF, compat, ops
from fastrkr.backend import as_array
from tests.conftest import has_gpu, require_module

OPERATIONS = {
    "lbp": ops.lbp,
    "integral_histogram": lambda images: ops.integral_histogram(images, 8, binning="uniform"),
    "pooled_histograms": lambda images: ops.pooled_histograms(images, 8, [(2, 2), (1, 1)], binning="uniform"),
    "intersection_kernel": lambda images: ops.intersection_kernel(images[0], images[1], block_sizes=[80, 4]),
    "block_weights": lambda images: ops.block_weights(images[0]),
    "warp": lambda images: ops.warp(images, np.eye(2, 3) * 0.9, (9, 9)),
    "local_binary_pattern": lambda images: compat.local_binary_pattern(images, 8, 1),
    "chi2_kernel": lambda images: ops.chi2_kernel(images[0]),
    "align": lambda images: ops.align(images, images[0]).transforms,
    "robust_code": lambda images: ops.robust_code(images[0], images[1], [42, 42]).coefficients,
    "SLF": SLF(device="cpu").transform,
}
ASYNCHRONOUS_OPERATIONS = list(OPERATIONS)[:7]
DLPACK_CPU, DLPACK_CUDA = 1, 2


@pytest.mark.parametrize("name", OPERATIONS)
def test_accepts_torch_tensors(faces, name):
    actual = OPERATIONS[name](require_module("torch").tensor(faces.images[:2]))
    assert_array_equal(actual, OPERATIONS[name](faces.images[:2]), strict=True)


def test_torch_inputs_and_outputs_are_not_copied(faces):
    torch = require_module("torch")
    tensor = torch.rand(4, 6, requires_grad=True)[:, ::2]
    assert (as_array(tensor).ctypes.data, as_array(tensor).strides) == (tensor.data_ptr(), (24, 8))
    result = ops.intersection_kernel(tensor)
    assert torch.from_dlpack(result).data_ptr() == result.ctypes.data
    assert ops.get_namespace(tensor) is np


def test_estimator_accepts_torch_tensors(faces):
    torch = require_module("torch")
    model = RKR().fit(torch.tensor(faces.images), torch.tensor(faces.labels))
    assert model.score(torch.tensor(faces.probes), faces.probe_labels) == 1


class DLPackProducer:
    """An object that implements only DLPack, and reports `device_type` for a host array."""

    def __init__(self, host, device_type):
        self.host = host
        self.device_type = device_type

    def __dlpack__(self, **options):
        return self.host.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device_type, 0


def test_gpu_producer_gives_gpu_result(emulator, faces):
    images = faces.images[:2].copy()
    assert ops.get_namespace(DLPackProducer(images, DLPACK_CUDA)) is emulator
    expected = ops.lbp(DLPackProducer(images, DLPACK_CPU))
    assert_array_equal(ops.lbp(DLPackProducer(images, DLPACK_CUDA)).get(), expected)


@pytest.mark.parametrize("name", [*ASYNCHRONOUS_OPERATIONS, "chi2_kernel", "align"])
def test_only_expected_operations_synchronize(emulator, faces, name):
    images = ops.to_device(faces.images[:2], "cuda")
    for _ in range(2):  # the first call uploads constants
        emulator.clear_event_log()
        OPERATIONS[name](images if name in ASYNCHRONOUS_OPERATIONS else images.astype(np.float32))
    assert bool(emulator.event_log.synchronizations) == (name not in ASYNCHRONOUS_OPERATIONS)


@pytest.mark.skipif(not has_gpu(), reason="needs a real GPU")
def test_cuda_tensors_on_non_default_stream(faces):
    import cupy

    torch = require_module("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch build has no CUDA support")
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        images = torch.tensor(faces.images).cuda()
        torch.cuda._sleep(10**8)  # an op that ignored the stream would run before the next line
        images.neg_()
        codes = torch.from_dlpack(ops.lbp(images)).cpu()
    assert_array_equal(codes, ops.lbp(-faces.images))
