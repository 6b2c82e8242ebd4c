"""The code paths that only large galleries reach, at small sizes."""

import tracemalloc
import zlib
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastrkr import RKR, Identifier, load, ops
from fastrkr.backend.cpu import TABLE_ROWS
from fastrkr.backend.offsets import compute_offsets
from fastrkr.check.reference import compute_intersection_kernel
from fastrkr.coding import preconditioners, scoring
from fastrkr.coding.operators import TableGram
from fastrkr.gallery import archive
from fastrkr.quality import duplicates
from tests.histograms import BLOCK_SIZES, generate_histograms
from tests.internals import get_gallery, get_matcher, override_config
from tests.reference import compute_block_kernels


@pytest.mark.parametrize("row_count", [TABLE_ROWS, TABLE_ROWS + 1, 2 * TABLE_ROWS + 77])
def test_table_products_span_several_segments(rng, row_count):
    counts = rng.poisson(4, (row_count, 40)).astype(np.uint8)
    vectors = rng.standard_normal((row_count, 16), np.float32)
    out = np.empty((2, row_count, 16), np.float32)
    _, energies = TableGram(counts, compute_offsets([33, 7])).multiply_grams(vectors, out, out)

    expected = compute_block_kernels(compute_intersection_kernel, counts[::100], counts, [33, 7]) @ vectors
    assert_allclose(out[:, ::100], expected, atol=1e-5 * abs(expected).max())
    assert_allclose(energies, (vectors * out.astype(float)).sum(axis=1), rtol=1e-3)


@pytest.mark.parametrize(("penalty", "max_iter"), [("l2", 100), ("l2", 0), ("l1", 30)])
def test_nystrom_preconditioner_reaches_the_same_solution(monkeypatch, run_op, rng, penalty, max_iter):
    gallery, probes = generate_histograms(rng, 3)
    options = {"penalty": penalty, "lam": 0.1, "tau": 0.6, "max_iter": max_iter, "tol": 1e-7}
    expected = ops.robust_code(gallery, probes, BLOCK_SIZES, **options)

    monkeypatch.setattr(preconditioners, "MAX_EXACT_ROWS", 0)
    monkeypatch.setattr(preconditioners, "_NYSTROM_RANK", 6)
    monkeypatch.delattr(preconditioners.ExactPreconditioner, "__call__")  # so that using it fails the test
    actual = run_op(ops.robust_code, gallery, probes, BLOCK_SIZES, **options)
    assert actual.converged.all()
    assert_allclose(actual.coefficients, expected.coefficients, atol=2e-3)


def test_large_classes_are_scored_with_tables(monkeypatch, device, faces):
    model = RKR(operator="tables", false_accept_rate=None, device=device)
    images, labels = faces.images[2:14], faces.labels[2:14]
    expected = model.fit(images, labels).identify(faces.probes[:9]).scores

    monkeypatch.setattr(scoring, "_MAX_DENSE_CLASS_IMAGES", 3)
    model.fit(images, labels)
    assert list(get_matcher(model).coder.class_residuals.table_operators) == [1, 2]
    assert_allclose(model.identify(faces.probes[:9]).scores, expected, atol=1e-4)


def test_oversized_input_raises_before_allocating(device):
    images = np.broadcast_to(np.eye(96, 84, dtype=np.uint8), (10**7, 96, 84))
    with pytest.raises(MemoryError, match=r"10,000,000 images would need about 800.0 GB"):
        Identifier().fit(images, np.broadcast_to(1, 10**7))

    rows = ops.to_device(np.ones((10**6, 2), np.float32), device)
    with pytest.raises(MemoryError, match=r"4,000.0 GB on .*pass fewer rows of X"):
        ops.intersection_kernel(rows)
    with pytest.raises(MemoryError, match="Gram matrices of 1,000,000 images"):
        ops.robust_code(rows, rows[:1], [2], kernel="linear")


def test_memory_error_is_retried_with_smaller_chunks(monkeypatch, faces):
    model = RKR(device="cpu").fit(faces.images, faces.labels)
    probes = np.tile(faces.probes, (20, 1, 1))
    matcher_type = type(get_matcher(model))
    original_score = matcher_type.score
    max_chunk_size = 20
    failed_chunk_sizes = []

    def score_with_limited_memory(matcher, chunk):
        if len(chunk) > max_chunk_size:
            failed_chunk_sizes.append(len(chunk))
            raise MemoryError("injected")
        return original_score(matcher, chunk)

    monkeypatch.setattr(matcher_type, "score", score_with_limited_memory)
    assert_array_equal(model.predict(probes), np.tile(faces.probe_labels, 20))
    assert failed_chunk_sizes

    max_chunk_size = 0
    with pytest.raises(MemoryError, match="injected"):
        model.predict(probes)


@pytest.fixture
def extended_feature_model(rng):
    """Return a model of precomputed features, to which one row was added without a refit."""
    model = RKR("precomputed", block_sizes=[4096], false_accept_rate=None, device="cpu")
    override_config(model, min_incremental_images=10, max_full_images=10)
    model.fit(rng.integers(0, 200, (100, 4096), np.uint8), np.arange(100) // 4)
    model.add(rng.integers(0, 200, (1, 4096), np.uint8), [0])
    assert get_gallery(model).calibration.fitted_image_count == 100
    return model


def test_add_computes_checksums_of_new_feature_rows_only(monkeypatch, rng, extended_feature_model):
    zlib_spy = Mock(wraps=zlib)
    monkeypatch.setattr(duplicates, "zlib", zlib_spy)
    new_rows = rng.integers(0, 200, (1, 4096), np.uint8)
    extended_feature_model.add(new_rows, [1]).add(new_rows, [1])
    assert len(extended_feature_model.images_) == 102
    assert zlib_spy.crc32.call_count < 10


def test_save_does_not_copy_all_feature_rows(monkeypatch, tmp_path, extended_feature_model):
    path = tmp_path / "gallery.rkr"
    monkeypatch.setattr(archive, "_WRITE_CHUNK_BYTES", 4096)
    extended_feature_model.save(path)  # also imports the modules that `save` needs
    tracemalloc.start()
    try:
        extended_feature_model.save(path)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 100 * 4096 / 2
    assert load(path).images_ == extended_feature_model.images_
