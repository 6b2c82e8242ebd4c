"""Device selection, the fallback to the CPU, device memory and streams. The GPUs are emulated."""

import pickle
import threading
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastrkr import MRR, RKR, SLF, Identifier, backend, compat, load, memory, ops
from fastrkr.backend import devices, driver
from fastrkr.chunks import split_into_chunks
from fastrkr.coding.dictionary import Dictionary
from fastrkr.coding.kernels import compute_gaussian_widths
from fastrkr.coding.operators import DenseGram, TableGram
from fastrkr.coding.preconditioners import invert_spd
from fastrkr.coding.scaling import ScaledKernel
from fastrkr.exceptions import DeviceWarning
from fastrkr.gallery.serialization import export_state
from tests.commands import run_python
from tests.conftest import require_module
from tests.internals import get_gallery


class SmallSplit(NamedTuple):
    images: np.ndarray
    labels: np.ndarray
    probes: np.ndarray


@pytest.fixture
def split(faces):
    """Return two gallery images and one probe of each of the classes 0, 1 and 2."""
    return SmallSplit(faces.images[:12:2], faces.labels[:12:2], faces.probes[:9:3])


@pytest.fixture
def two_gpus(emulator, monkeypatch):
    monkeypatch.setattr(emulator.settings, "device_count", 2)
    return emulator


def remove_gpus(emulator, monkeypatch):
    monkeypatch.setattr(emulator.settings, "device_count", 0)
    devices._get_cupy_error.cache_clear()


def limit_gpu_memory(emulator, monkeypatch, free_bytes):
    monkeypatch.setattr(memory, "_MAX_UNCHECKED_BYTES", 0)
    monkeypatch.setattr(emulator.settings, "free_bytes", free_bytes)


@pytest.mark.parametrize("value_count", [2, 30])
def test_gaussian_widths_of_integers_are_not_truncated(device, rng, value_count):
    counts = rng.integers(0, value_count, (9, 40)).astype(np.uint8)
    widths = compute_gaussian_widths(ops.to_device(counts, device), np.array([0, 40]))
    squared_distances = ((counts[:, None].astype(np.float64) - counts) ** 2).sum(axis=2)
    assert_allclose(widths**2, squared_distances.mean())


def test_failed_factorization_raises(device):
    matrix = ops.to_device(np.array([[1.0, 2.0], [2.0, 1.0]]), device)
    with backend.use_device(backend.get_device(matrix)), pytest.raises(np.linalg.LinAlgError):
        invert_spd(matrix)


@pytest.mark.parametrize("estimator_type", [RKR, MRR, Identifier])
def test_gpu_classifier_unpickles_without_gpu(emulator, monkeypatch, split, estimator_type):
    model = estimator_type(device="cuda", false_accept_rate=None).fit(split.images, split.labels)
    expected, pickled = model.identify(split.probes), pickle.dumps(model)

    remove_gpus(emulator, monkeypatch)
    with pytest.warns(DeviceWarning, match="fitted on cuda:0 and now runs on cpu: the driver reports no"):
        restored = pickle.loads(pickled)
    assert restored.device_ == "cpu"
    assert_allclose(restored.identify(split.probes).scores, expected.scores, atol=0.02)


@pytest.mark.long
def test_gpu_lbph_and_slf_unpickle_without_gpu(emulator, monkeypatch, split):
    lbph = compat.LBPHFaceRecognizer_create(device="cuda")
    lbph.train(split.images, split.labels)
    slf = SLF(device="cuda").fit(split.images)
    expected_prediction, expected_features = lbph.predict(split.probes[0]), slf.transform(split.probes)
    pickled = pickle.dumps((lbph, slf))

    remove_gpus(emulator, monkeypatch)
    with pytest.warns(DeviceWarning, match="now runs on cpu"):
        lbph, slf = pickle.loads(pickled)
    with pytest.warns(DeviceWarning, match="now runs on cpu"):
        assert_array_equal(slf.transform(split.probes), expected_features)
    assert lbph.predict(split.probes[0]) == pytest.approx(expected_prediction)


def test_model_stays_on_its_gpu(two_gpus, split):
    model = RKR(device="cuda:1").fit(split.images, split.labels)
    assert list(devices._device_errors) == [1]  # GPU 0 was never initialized
    restored = pickle.loads(pickle.dumps(model))
    assert (restored.device_, restored.threshold_) == ("cuda:1", model.threshold_)

    gpu0_probes = ops.to_device(split.probes, "cuda:0")
    for probes in (split.probes, gpu0_probes[:, ::-1][:, ::-1], list(gpu0_probes)):
        assert restored.predict(probes).tolist() == [0, 1, 2]
    assert backend.get_device(SLF(device="cuda:1").transform(gpu0_probes)) == "cuda:0"


def test_model_moves_to_cpu_after_fork(emulator, monkeypatch, split):
    model = RKR(false_accept_rate=None).fit(split.images, split.labels)
    assert model.device_ == "cuda:0"

    monkeypatch.setattr(devices, "_is_forked", False)  # registers the value for restoring after the test
    devices._handle_fork()
    with pytest.warns(DeviceWarning, match="runs on cpu: this process was forked"):
        assert model.predict(split.probes).tolist() == [0, 1, 2]
    assert RKR().fit(split.images, split.labels).device_ == "cpu"
    with pytest.raises(RuntimeError, match="spawn"):
        RKR(device="cuda").fit(split.images, split.labels)


@pytest.mark.parametrize("model_type", [MRR, pytest.param(Identifier, marks=pytest.mark.long)])
def test_gpu_is_not_accessed_after_fork(emulator, monkeypatch, split, model_type):
    model = model_type(false_accept_rate=None, device="cpu").fit(split.images, split.labels)
    assert model.set_params(device="cuda").device_ == "cuda:0"

    monkeypatch.setattr(devices, "_is_forked", True)
    emulator.clear_event_log()
    pickle.dumps(model)
    with pytest.warns(DeviceWarning, match="runs on cpu: this process was forked"):
        assert model.predict(split.probes).tolist() == [0, 1, 2]
    assert not any(vars(emulator.event_log).values())


def test_missing_cusolver_is_detected_before_fit(emulator, monkeypatch, split):
    def raise_import_error(_):
        raise ImportError("libcusolver.so.12")

    monkeypatch.setattr(emulator.linalg, "cholesky", raise_import_error)
    assert RKR().fit(split.images, split.labels).device_ == "cpu"
    with pytest.raises(RuntimeError, match=r"GPU 0 \(libcusolver"):
        RKR(device="cuda").fit(split.images, split.labels)


def test_auto_selects_cpu_if_cupy_cannot_create_its_cache():
    require_module("cupy_backends")
    code = "from fastrkr.backend import devices; print(devices.resolve_device('auto'), devices.get_cuda_error())"
    output = run_python("-c", code, CUPY_CACHE_DIR="/dev/null/cache")
    assert output.startswith("cpu CuPy cannot create its cache directory")


def test_oversized_gallery_raises_or_falls_back_before_uploading(emulator, monkeypatch, tmp_path, split):
    path = tmp_path / "gallery.rkr"
    model = RKR(false_accept_rate=None).fit(split.images, split.labels)
    model.save(path)
    limit_gpu_memory(emulator, monkeypatch, 1000)
    emulator.clear_event_log()

    for build_model in (lambda: RKR(device="cuda").fit(split.images, split.labels), lambda: load(path, "cuda")):
        with pytest.raises(MemoryError, match=r"6 images would need about .* on cuda:0"):
            build_model()
    for build_model in (
        lambda: RKR().fit(split.images, split.labels),
        lambda: load(path),
        lambda: model.add(split.probes, [0, 1, 2]),
    ):
        with pytest.warns(DeviceWarning, match="cuda:0 has too little memory, so the CPU is used") as caught:
            assert build_model().device_ == "cpu"
        assert len(caught) == 1
    assert emulator.event_log.uploads == []


def test_oversized_gram_matrices_fall_back_to_tables_or_cpu(emulator, monkeypatch, rng):
    counts = rng.poisson(5, (300, 32)).astype(np.uint8)
    gpu_counts = ops.to_device(counts, "cuda")
    kernel = ScaledKernel.fit("intersection", gpu_counts, np.arange(0, 33, 2))
    assert isinstance(Dictionary(gpu_counts, kernel, 0.1).operator, DenseGram)

    limit_gpu_memory(emulator, monkeypatch, 4_000_000)  # enough for the features
    assert isinstance(Dictionary(gpu_counts, kernel, 0.1).operator, TableGram)
    model = RKR("precomputed", "linear", block_sizes=[2] * 16, false_accept_rate=None)
    with pytest.warns(DeviceWarning, match="so the CPU is used. Gram matrices of 300 images"):
        assert model.fit(counts, np.arange(300) // 10).device_ == "cpu"


@pytest.mark.parametrize(("free_bytes", "chunk_size"), [(4 * 10**9, 32), (80 * 10**9, 1056)])
def test_chunk_size_depends_on_free_memory(emulator, monkeypatch, free_bytes, chunk_size):
    monkeypatch.setattr(emulator.settings, "free_bytes", free_bytes)
    probe_bytes = 37_000_000  # against 100,000 gallery images
    assert split_into_chunks(100_000, probe_bytes, "cuda:0")[0].stop == chunk_size


def test_next_chunk_loads_during_computation(emulator):
    load_started = [threading.Event() for _ in range(3)]
    streams = []

    def load_chunk(index):
        load_started[index].set()
        streams.append(emulator.cuda.get_current_stream())
        return index, backend.to_device(np.arange(4) + index, "cuda:0")

    def sum_chunk(chunk):
        index, values = chunk
        assert index == 2 or load_started[index + 1].wait(30)
        assert not any(event.is_set() for event in load_started[index + 2 :])
        return int(values.sum())

    assert list(backend.get_device_backend("cuda").map_loaded(load_chunk, sum_chunk, range(3), "cuda:0")) == [6, 10, 14]
    assert streams[0] is not streams[1] is streams[2]


def test_accepts_probes_written_on_non_default_stream(emulator, split):
    model = RKR(device="cuda", false_accept_rate=None, max_iter=0, memory_budget=1).fit(split.images, split.labels)
    with emulator.cuda.Stream(non_blocking=True):
        for convert in (lambda stack: stack, list):
            probes = ops.to_device(np.tile(split.probes, (23, 1, 1)), "cuda") + np.uint8(0)
            assert model.predict(convert(probes)).tolist() == [0, 1, 2] * 23


def test_large_upload_avoids_pinned_memory(emulator, monkeypatch, rng):
    monkeypatch.setattr(backend, "_MAX_PINNED_BYTES", 100)
    monkeypatch.delattr(emulator, "asarray")
    values = rng.random((20, 30)).astype(">f4")[:, ::2]
    assert_array_equal(ops.to_device(values, "cuda").get(), values)


def test_dask_workers_are_distributed_over_permitted_gpus(two_gpus, split):
    require_module("distributed")
    from fastrkr.distributed.worker import WorkerRank, assign_worker_ranks, load_worker_gallery

    ranks = assign_worker_ranks({"a": ("one", None), "b": ("one", None), "c": ("two", "0,1"), "d": ("two", "1,0")})
    assert ranks == {"a": WorkerRank(0, 2), "b": WorkerRank(1, 2), "c": WorkerRank(0, 1), "d": WorkerRank(0, 1)}

    original = get_gallery(RKR(device="cpu", false_accept_rate=None).fit(split.images, split.labels))
    galleries = [
        load_worker_gallery(export_state(original), original.method.config, requested_device, WorkerRank(3, 4), 2)
        for requested_device in ("auto", "cuda", "cuda:0", "cpu")
    ]
    assert [gallery.device for gallery in galleries] == ["cuda:1", "cuda:1", "cuda:0", "cpu"]
    budget = two_gpus.settings.free_bytes / 2
    assert [gallery.method.memory_budget for gallery in galleries] == [budget / 4, budget / 4, budget / 8, None]


@pytest.mark.parametrize(
    ("version", "capability", "extra"),
    [(13000, (9, 0), "cuda13"), (13010, (7, 0), "cuda12"), (12040, (8, 6), "cuda12"), (11080, (8, 6), None)],
)
def test_driver_and_capability_determine_package_extra(monkeypatch, version, capability, extra):
    def write_output(pointer, value):
        pointer._obj.value = value
        return 0

    library = SimpleNamespace(
        cuInit=lambda flags: 0,
        cuDriverGetVersion=lambda pointer: write_output(pointer, version),
        cuDeviceGetAttribute=lambda pointer, attribute, device_index: write_output(pointer, capability[attribute - 75]),
    )
    monkeypatch.setattr(driver.ctypes, "CDLL", lambda name: library)
    assert driver.find_driver().extra == extra

    library.cuInit = lambda flags: 100  # CUDA_ERROR_NO_DEVICE
    assert driver.find_driver() is None
