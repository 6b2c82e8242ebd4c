"""The crossover between the two Gram operators, from which each backend's `TABLE_COST` is derived."""

from functools import cache

import numpy as np
import pytest

from bench import protocols
from fastrkr import SLF, ops, synthetic
from fastrkr.backend import get_device_backend
from fastrkr.backend.devices import resolve_device
from fastrkr.backend.offsets import compute_offsets
from fastrkr.coding.dictionary import Dictionary
from fastrkr.coding.scaling import ScaledKernel

pytestmark = pytest.mark.long
GALLERY_SIZES = {"cpu": [100, 200, 300, 400, 719, 2414], "cuda": [100, 719, 1500, 3000, 6000]}


@cache
def extract_features(image_count):
    if image_count <= 700:
        images = protocols.load_speed_data().split.gallery
    else:
        images, _ = synthetic.faces(-(-image_count // 30), 30)
    return SLF(device="cpu").transform(np.random.default_rng(0).permutation(images)[:image_count])


@pytest.mark.parametrize("operator_name", ["tables", "dense"])
@pytest.mark.parametrize("image_count", GALLERY_SIZES[resolve_device("auto").partition(":")[0]])
def test_gram_product(timed, is_emulated, image_count, operator_name):
    if is_emulated and image_count > 100:
        pytest.skip("too large for the emulator")
    device = resolve_device("auto")
    backend = get_device_backend(device)
    host_features = extract_features(image_count)
    features = ops.to_device(host_features, device)
    kernel = ScaledKernel.fit("intersection", features, compute_offsets([64] * 20))
    operator = Dictionary(features, kernel, 0.1, operator_name).operator

    probe_count = backend.LANES if is_emulated else min(backend.CHUNK_PROBES, 2048)
    shapes = (image_count, probe_count), (20, image_count, probe_count), (20, image_count, probe_count)
    worker_buffers = [[backend.empty(shape, "f4") for shape in shapes] for _ in range(backend.get_worker_count())]
    for vectors, dot_operand, _ in worker_buffers:
        vectors[...] = dot_operand[...] = 1

    def multiply_grams(buffers):
        vectors, dot_operand, out = buffers
        operator.multiply_grams(vectors, dot_operand, out)
        return float(out[0, 0, 0])  # synchronizes the device

    first_elements = timed(
        f"Gram product, n={image_count}",
        "fastrkr tables" if operator_name == "tables" else "dense",
        lambda: list(backend.map_chunks(multiply_grams, worker_buffers)),
        probe_count * len(worker_buffers),
        "probes",
        rounds=15,
    )
    assert first_elements[0] == pytest.approx(np.minimum(host_features[0, :64], host_features[:, :64]).sum(), 1e-4)
