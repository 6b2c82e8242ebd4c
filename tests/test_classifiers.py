"""The contract that `RKR`, `MRR` and `Identifier` all implement."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from fastrkr import MRR, RKR, Identifier
from fastrkr.backend.cpu.threads import N_THREADS
from tests.conftest import has_gpu
from tests.internals import get_matcher


@pytest.fixture(scope="module", params=[RKR, MRR, Identifier])
def model(request, faces):
    return request.param().fit(faces.images, faces.labels)


def test_identify_ranks_every_class(model, faces):
    matches = model.identify(faces.probes, top_k=50)
    assert len(matches) == 36
    assert_array_equal(matches.labels[:, 0], faces.probe_labels)
    assert_array_equal(np.sort(matches.labels), np.tile(np.arange(12), (36, 1)))
    assert (np.diff(matches.scores) <= 0).all()
    assert_array_equal(model.predict(faces.probes), faces.probe_labels)
    assert not matches.errors.any()


def test_accepts_enrolled_images_as_probes(model, faces):
    duplicated_model = clone(model).fit(np.tile(faces.images, (2, 1, 1)), np.tile(faces.labels, 2))
    for matches in (model.identify(faces.images), duplicated_model.identify(faces.images)):
        assert_array_equal(matches.labels[:, 0], faces.labels)
        assert np.isfinite(matches.scores).all()
        assert matches.accepted.all()


@pytest.mark.parametrize("empty_batch", [[], np.zeros((0, 96, 84), np.uint8), np.array([])])
def test_accepts_empty_batch(model, empty_batch):
    matches = model.identify(empty_batch, top_k=3)
    assert matches.labels.shape == matches.scores.shape == (0, 3)
    assert matches.accepted.shape == model.predict(empty_batch).shape == (0,)


@pytest.mark.parametrize(
    ("item", "reason"),
    [
        (None, "None"),
        (np.full((96, 84), np.nan), "NaN"),
        (np.where(np.eye(96, 84), np.inf, 1), "infinite"),
        (np.full((50, 50, 3), 9, np.uint8), "pixels are equal"),
        (np.eye(4), "under 10 pixels"),
        (np.zeros((0, 5)), "empty"),
        (np.arange(5), "shape"),
        ("no such file.png", "No such file"),
    ],
)
def test_invalid_item_does_not_affect_other_items(model, faces, item, reason):
    items = [faces.probes[0], item, faces.probes[3]]
    matches = model.identify(items)
    assert reason in matches.errors[1]
    assert not matches.accepted[1]
    assert matches.labels[:, 0].tolist() == [0, -1, 1]
    assert_allclose(matches.scores[::2], model.identify(items[::2]).scores, atol=1e-4)
    for call in (lambda: model.predict(items), lambda: clone(model).fit(items, [0, 1, 2])):
        with pytest.raises(ValueError, match=rf"images\[1\].*{reason}"):
            call()


def test_reports_invalid_items_of_an_array(model, faces):
    probes = faces.probes[:4].astype(np.float32)
    probes[1, 5, 5], probes[2] = np.nan, 0.5
    assert [bool(error) for error in model.identify(probes).errors] == [False, True, True, False]


def test_dark_images_are_valid(model, faces):
    assert not model.identify(faces.probes // 40).errors.any()


@pytest.mark.parametrize(
    "classes",
    [
        [f"Zoë {i}" for i in range(12)],
        list(range(-6, 6)),
        [2**70 + i for i in range(12)],
        [2**63 + i for i in range(11)] + [-1],
        np.arange(244, 256, dtype=np.uint8),
    ],
)
def test_returns_labels_unchanged(model, faces, classes):
    model = clone(model).fit(faces.images, [classes[i] for i in faces.labels])
    matches = model.identify([*faces.probes, None])
    assert matches.labels[:-1, 0].tolist() == [classes[i] for i in faces.probe_labels]
    assert matches.labels[-1, 0] not in list(classes)


def test_scores_are_independent_of_enrollment_order(model, faces, rng):
    order = rng.permutation(len(faces.images))
    shuffled_model = clone(model).fit(faces.images[order], faces.labels[order])
    assert_allclose(shuffled_model.identify(faces.probes).scores, model.identify(faces.probes).scores, atol=2e-3)


def test_memory_budget_bounds_peak_memory_without_changing_scores(model, faces):
    probes, budget = np.tile(faces.probes, (20, 1, 1)), 32 * get_matcher(model).probe_bytes + (4 << 20)
    limited_model = clone(model).set_params(memory_budget=budget).fit(faces.images, faces.labels)
    expected = model.identify(probes)
    tracemalloc.start()
    matches = limited_model.identify(probes)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(matches.scores, expected.scores, atol=2e-3)
    assert peak_bytes < budget * max(N_THREADS / 2, 1)  # each worker needs one vector of probes


def test_accepts_strided_arrays_and_iterators(model, faces):
    for probes in (np.asfortranarray(faces.probes), faces.probes.repeat(2, axis=2)[:, :, ::2], iter(faces.probes)):
        assert_array_equal(model.predict(probes), faces.probe_labels)


def test_failed_fit_leaves_the_model_unchanged(model, faces):
    model = pickle.loads(pickle.dumps(model))
    with pytest.raises(ValueError, match=r"images\[1\]"):
        model.fit([faces.images[0], None], ["a", "b"])
    assert_array_equal(model.predict(faces.probes), faces.probe_labels)


def test_predict_is_thread_safe(model, faces):
    with ThreadPoolExecutor(4) as pool:
        for labels in pool.map(model.predict, [faces.probes] * 8):
            assert_array_equal(labels, faces.probe_labels)


def test_errors_name_the_argument(model, faces):
    gallery, labels = faces.images, faces.labels
    with pytest.raises(NotFittedError, match="call fit"):
        clone(model).predict(gallery)
    for call, message in [
        (lambda: clone(model).fit(gallery, labels[1:]), "labels has 47 entries for 48 images"),
        (lambda: clone(model).fit(gallery[:2], ["a", 1]), "labels mixes types"),
        (lambda: clone(model).fit(gallery[:2], [1, np.nan]), r"labels\[1\] is nan"),
        (lambda: clone(model).fit([], []), "images is empty"),
        (lambda: model.identify(gallery[0]), r"images has shape \(96, 84\).*\[image\]"),
        (lambda: model.identify(np.zeros((96, 84, 3))), r"\[image\]"),
        (lambda: model.identify("face.png"), "images is a single str"),
        (lambda: model.identify(gallery, boxes=[[0, 0, 9, 9]]), r"boxes has shape \(1, 4\) for 48"),
        (lambda: model.identify(gallery, top_k=0), "top_k is 0"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


@pytest.mark.skipif(has_gpu(), reason="a GPU is present")
def test_requesting_cuda_without_a_gpu_raises(model, faces):
    assert model.device_ == "cpu"
    with pytest.raises(RuntimeError, match=r"device='cuda' is not available: CuPy.*device='cpu'"):
        clone(model).set_params(device="cuda").fit(faces.images, faces.labels)
