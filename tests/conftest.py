"""Shared fixtures. A test that takes `device` or `run_op` runs on the CPU, and on a GPU or else on the emulator."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from fastrkr import backend, ops, synthetic
from fastrkr.backend import devices
from fastrkr.check import status
from fastrkr.gallery.check_cases import GALLERY_SUITES
from tests.commands import write_png


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail unless the CUDA tests run on a real GPU")


@cache
def has_gpu():
    return devices.get_cuda_error() is None


def pytest_configure(config):
    if not has_gpu() and config.getoption("--require-gpu"):
        raise pytest.UsageError(f"--require-gpu: {devices.get_cuda_error()}")
    if os.environ.get("PYTEST_XDIST_WORKER"):  # BLAS's spinning threads would occupy the other workers' cores
        threadpool_limits(1, "blas")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        names = ["cuda"] if has_gpu() else ["emulated", pytest.param("emulated-reversed", marks=pytest.mark.long)]
        metafunc.parametrize("device", ["cpu", *names], indirect=True)


def skip_or_fail(reason):
    """Skip on a user's machine. `.ci/run` provides everything, so there it is a failure."""
    (pytest.fail if os.environ.get("FASTRKR_REQUIRE_ALL") else pytest.skip)(reason)


def require_module(module):
    try:
        return import_module(module)
    except ImportError:
        return skip_or_fail(f"needs {module}")


def call_with_real_cupy(function, argument):
    """Call a function of `tests.emulator.against_cupy` in a separate process."""
    if "cupy" not in sys.modules and find_spec("cupy") is None:
        skip_or_fail("install the 'nvrtc' extra to check the CUDA code against CuPy")
    command = [sys.executable, "-m", "tests.emulator.against_cupy", function, json.dumps(argument)]
    return json.loads(subprocess.run(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, check=True).stdout)


@pytest.fixture(scope="session", autouse=True)
def verify_emulated_functions_exist():
    yield
    emulated_cupy = sys.modules.get("tests.emulator.cupy")
    if emulated_cupy and "cupy" not in sys.modules and find_spec("cupy"):
        assert call_with_real_cupy("find_missing_functions", sorted(emulated_cupy.recorded_calls)) == []


@pytest.fixture
def emulator(monkeypatch, tmp_path_factory):
    """Replace CuPy by the emulator, with one device that has passed its check."""
    if has_gpu():
        pytest.skip("a real GPU is in use")
    if sys.platform != "linux" or not shutil.which("g++"):
        skip_or_fail("the CUDA emulator needs Linux and g++")
    from tests.emulator import cupy, runtime

    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "cupyx", runtime)
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path_factory.mktemp("cupy")))
    monkeypatch.setattr(devices, "_device_errors", {})
    monkeypatch.setattr(
        status, "_failures", {(device, suite.name): "" for device in ("cuda:0", "cuda:1") for suite in GALLERY_SUITES}
    )
    devices._get_cupy_error.cache_clear()
    yield cupy
    devices._get_cupy_error.cache_clear()


@pytest.fixture
def device(request, monkeypatch):
    if not request.param.startswith("emulated"):
        return request.param
    kernel = request.getfixturevalue("emulator").HostKernel
    monkeypatch.setattr(kernel, "reverse_order", request.param.endswith("reversed"))
    return "cuda"


@pytest.fixture
def run_op(device):
    """Return a function that calls an op on `device`, and asserts unchanged inputs and a result on that device."""

    def call_op(function, *args, **options):
        originals = [np.array(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
        device_args = [ops.to_device(arg, device) if isinstance(arg, np.ndarray) else arg for arg in args]
        result = function(*device_args, **options)
        for original, device_arg in zip(originals, device_args, strict=True):
            if isinstance(original, np.ndarray):
                np.testing.assert_array_equal(backend.to_numpy(device_arg), original)
        arrays = result if isinstance(result, tuple) else (result,)
        assert all(backend.get_device(array).startswith(device) for array in arrays)
        return type(result)(*map(backend.to_numpy, arrays)) if isinstance(result, tuple) else backend.to_numpy(result)

    return call_op


@pytest.fixture
def rng():
    return np.random.default_rng(7)


class FaceSplit(NamedTuple):
    images: np.ndarray
    labels: np.ndarray
    probes: np.ndarray
    probe_labels: np.ndarray


@pytest.fixture(scope="session")
def faces():
    """Return read-only generated faces of 12 classes, with 4 gallery images and 3 probes each."""
    images, labels = synthetic.faces(12, 7, seed=3)
    is_enrolled = np.arange(len(images)) % 7 < 4
    split = FaceSplit(images[is_enrolled], labels[is_enrolled], images[~is_enrolled], labels[~is_enrolled])
    for array in split:
        array.flags.writeable = False
    return split


@pytest.fixture
def face_directories(tmp_path, monkeypatch, faces):
    """Change into `tmp_path`, and write known/p0 to p3 with 4 images each, and probes/p0 to p4 with 3 each."""
    monkeypatch.chdir(tmp_path)
    for directory, images, labels in (
        ("known", faces.images[:16], faces.labels),
        ("probes", faces.probes[:15], faces.probe_labels),
    ):
        for index, image in enumerate(images):
            write_png(f"{directory}/p{labels[index]}/{index:02}.png", image)


@pytest.fixture(scope="session")
def data_directory():
    if not os.environ.get("FASTRKR_DATA"):
        skip_or_fail("set FASTRKR_DATA to test on real faces")
    return Path(os.environ["FASTRKR_DATA"])
