"""Benchmarks that need a GPU. Without FASTRKR_DATA they use generated faces, and the table says so."""

import time
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest

from bench.histograms import assert_is_intersection, convert_l1_to_intersection, generate_histograms
from bench.models import MinAccuracy, create_batch_model, fit_batch_model, get_batch_min_accuracy
from bench.peers import DirectRKR
from bench.protocols import Split
from fastrkr import SLF, ops, synthetic

pytestmark = pytest.mark.long
TARGETS = {"RKR": 200_000, "Identifier": 60_000}
"""Probes per second on an H100, host to host."""


class Workload(NamedTuple):
    name: str
    split: Split


@pytest.fixture(scope="module")
def gpu_name(cupy):
    return cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"].decode()


def generate_emulator_split():
    """Return 2 classes with 3 gallery images each, and 4 probes that are 10% occluded."""
    images, labels = synthetic.faces(2, 15)
    is_enrolled = np.arange(len(images)) % 15 < 3
    probe_rows = np.flatnonzero(~is_enrolled)[::7]
    probes = synthetic.occlude(images[probe_rows], 0.1, np.random.default_rng(0))
    return Split(images[is_enrolled], labels[is_enrolled], probes, labels[probe_rows])


@pytest.fixture(scope="module")
def workload(request, cupy, is_emulated):
    if is_emulated:
        return Workload("A few generated faces", generate_emulator_split())
    return Workload("batch", request.getfixturevalue("batch"))


@pytest.fixture(scope="module", params=TARGETS)
def model_name(request):
    return request.param


@pytest.fixture(scope="module")
def model(model_name, workload):
    return fit_batch_model(model_name, workload.split, "cuda")


def synchronize_after(cupy, function, *args, **options):
    """Return the result of `function`, once all streams of the GPU have finished."""
    result = function(*args, **options)
    cupy.cuda.Device().synchronize()
    return result


@pytest.mark.parametrize("mode", ["host to host", "resident"])
def test_batch(timed, add_note, cupy, gpu_name, workload, model_name, model, mode):
    split = workload.split
    probes = cupy.asarray(split.probes) if mode == "resident" else split.probes
    if mode == "host to host":
        add_note(f"`{model_name}`: the target on an H100 is {TARGETS[model_name]:,} probes/s, host to host.")

    group = f"{workload.name}, {gpu_name}"
    check = {"truth": split.truth, "min_accuracy": get_batch_min_accuracy(model_name)}
    timed(group, f"fastrkr `{model_name}`, {mode}", lambda: model.predict(probes), len(probes), "probes", **check)


def test_profile(add_note, monkeypatch, cupy, is_emulated, gpu_name, workload, model_name, model):
    """Report the fraction of the time that each kernel takes.

    Each launch is synchronized, and the loading thread launches concurrently, so the fractions are approximate and the
    total does not measure throughput.
    """
    from fastrkr.backend.cuda.launch import CudaFunction

    launch = CudaFunction.__call__
    seconds_by_kernel = Counter()

    def time_launch(function, *args, **options):
        cupy.cuda.get_current_stream().synchronize()
        start = time.perf_counter()
        launch(function, *args, **options)
        cupy.cuda.get_current_stream().synchronize()
        seconds_by_kernel[function.name] += time.perf_counter() - start

    if not is_emulated:
        model.predict(workload.split.probes)  # a kernel is compiled at its first launch
    monkeypatch.setattr(CudaFunction, "__call__", time_launch)
    start = time.perf_counter()
    model.predict(workload.split.probes)
    total_seconds = time.perf_counter() - start

    assert seconds_by_kernel
    seconds_by_kernel["CuPy, transfers and Python"] = total_seconds - seconds_by_kernel.total()
    fractions = (f"{name} {seconds / total_seconds:.0%}" for name, seconds in seconds_by_kernel.most_common(8))
    add_note(f"`{model_name}` on {gpu_name}: {', '.join(fractions)}")


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_fit(timed, gpu_name, workload, model_name, device):
    split = workload.split
    model = create_batch_model(model_name, device)
    group = f"`{model_name}.fit`, {gpu_name}"
    name = "fastrkr on the GPU" if device == "cuda" else "the CPU"
    timed(group, name, lambda: model.fit(split.gallery, split.labels), 1, "fits", {"the CPU": 1}, 2)
    assert model.score(split.probes[:500], split.truth[:500]) >= get_batch_min_accuracy(model_name)


def test_direct_method(timed, cupy, gpu_name, workload):
    """Time `DirectRKR` as batched CuPy calls, with the features and kernels computed in advance."""
    from cupyx.scipy.linalg import solve_triangular

    split = workload.split
    n = len(split.gallery)
    host_model = DirectRKR(split.gallery, split.labels, 0.6)
    features = SLF(device="cpu").transform(split.probes[:500])
    grams = cupy.asarray(host_model.grams)
    class_masks = cupy.asarray(host_model.class_masks)
    similarity = cupy.asarray(host_model.compute_block_kernels(features).transpose(1, 0, 2))
    self_similarity = cupy.asarray(features.reshape(-1, 20, 64).sum(2, np.float32) * host_model.scales)

    def predict():
        weights = cupy.ones_like(self_similarity)
        for _ in range(6):  # the direct method's mean number of iterations
            gram = (weights @ grams.reshape(20, -1)).reshape(-1, n, n)
            correlation = (weights[:, None] @ similarity)[:, 0]
            cholesky_factor = cupy.linalg.cholesky(gram + 0.1 * cupy.eye(n, dtype="f4"))
            forward_solution = solve_triangular(cholesky_factor, correlation[..., None], lower=True)
            alpha = solve_triangular(cholesky_factor, forward_solution, lower=True, trans="T")[..., 0]
            products = (alpha @ grams.reshape(-1, n).T).reshape(similarity.shape)
            residuals = self_similarity + ((products - 2 * similarity) * alpha[:, None]).sum(2)
            weights = 1 / (1 + cupy.exp(8 * residuals / cupy.sort(residuals)[:, host_model.delta_rank, None] - 8))

        class_alpha = class_masks * alpha[..., None]
        class_residuals = (class_alpha * (gram @ class_alpha - 2 * correlation[..., None])).sum(1)
        return host_model.classes[class_residuals.argmin(1).get()]

    name = "direct method on CuPy, from resident kernels"
    check = {"truth": split.truth[:500], "min_accuracy": MinAccuracy(0.945, 0.995).get_value()}
    timed(f"{workload.name}, {gpu_name}", name, predict, len(features), "probes", **check)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_intersection(timed, cupy, gpu_name, is_emulated, dtype):
    """The target on an H100 is 30,000 G bin pairs/s for uint8."""
    x, y = (rows[:100] if is_emulated else rows for rows in generate_histograms(dtype))
    gpu_x, gpu_y = (cupy.asarray(np.tile(rows, (1 if is_emulated else 8000 // len(rows), 1))) for rows in (x, y))
    similarity = timed(
        f"Intersection, {gpu_name}",
        f"fastrkr {dtype}, resident",
        lambda: synchronize_after(cupy, ops.intersection_kernel, gpu_x, gpu_y),
        len(gpu_x) * gpu_y.size / 1e9,
        "G bin pairs",
        {"`torch.cdist`": 5},
    )
    assert_is_intersection(similarity[: len(x), : len(y)].get(), x, y)


def test_torch_l1_distance(timed, cupy, gpu_name):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch cannot use CUDA")
    x, y = generate_histograms("float32")
    gpu_x, gpu_y = (torch.from_numpy(rows).cuda() for rows in (x, y))
    distances = timed(
        f"Intersection, {gpu_name}",
        "`torch.cdist`",
        lambda: synchronize_after(cupy, torch.cdist, gpu_x, gpu_y, p=1),
        len(x) * y.size / 1e9,
        "G bin pairs",
    )
    assert_is_intersection(convert_l1_to_intersection(distances.cpu().numpy(), x, y), x, y)
