"""`fastrkr.compat` and `ops.warp`, against the installed scikit-image, scikit-learn and OpenCV."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import pairwise

from fastrkr import compat, ops
from tests.conftest import require_module

METHODS = "default", "ror", "uniform", "nri_uniform", "var"
DTYPES = "u1", "u2", "i1", "i4", "f4", "f8"


def generate_images(rng, count, shape, dtype):
    """Return noise with few or many gray levels and a constant region, because ties expose differences in rounding."""
    level_count = int(rng.choice([2, 5, 127]))
    images = rng.integers(0, level_count, (count, *shape))
    if dtype != "i1":
        images *= rng.choice([1, 255 // level_count])
    images[:, : shape[0] // 2, : shape[1] // 2] = rng.integers(1, 127)
    return (images * 257 if dtype in ("u2", "i4") else images / 7 if dtype[0] == "f" else images).astype(dtype)


@pytest.mark.filterwarnings("ignore:.*floating-point")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(12))
def test_local_binary_pattern_matches_scikit_image(run_op, method, seed):
    skimage_feature = require_module("skimage.feature")
    rng = np.random.default_rng(seed)
    point_count = [0, 1, 4, 8, 8, 8, 12, 16, 24, 30, 7, 5][seed]
    point_count += 50 * (seed == 9 and method not in ("default", "ror"))
    radius = rng.choice([0, 1, 1, 1.5, 2, 3, -1, 2.37, 200])
    images = generate_images(rng, 2, (rng.integers(1, 70), rng.integers(5, 70)), DTYPES[seed % 6])

    expected = np.array([skimage_feature.local_binary_pattern(image, point_count, radius, method) for image in images])
    assert_array_equal(run_op(compat.local_binary_pattern, images, point_count, radius, method), expected, strict=True)

    actual = run_op(compat.local_binary_pattern, np.asfortranarray(images[0]), point_count, radius, method.upper())
    assert_array_equal(actual, expected[0])


@pytest.mark.parametrize(
    "args",
    [
        (np.ones(5, "u1"), 8, 1),
        (np.ones((0, 5), "u1"), 8, 1),
        (np.ones((9, 9, 3), "u1"), 8, 1),
        (np.ones((5, 5), "u1"), -1, 1),
        (np.ones((5, 5), "u1"), 8, "a"),
        (np.ones((5, 5), "u1"), "8", 1),
        (np.ones((5, 5), "u1"), 8, 1, "x"),
        (np.ones((5, 5), "u1"), 8, 1, None),
    ],
)
def test_local_binary_pattern_raises_as_scikit_image_does(args):
    with pytest.raises((ValueError, TypeError, KeyError, AttributeError)) as peer_error:
        require_module("skimage.feature").local_binary_pattern(*args)
    with pytest.raises(peer_error.type):
        compat.local_binary_pattern(*args)


def test_rejects_point_counts_that_overflow_the_codes():
    with pytest.raises(ValueError, match="from 0 to 30 points"):
        compat.local_binary_pattern(np.ones((5, 5), int), 31, 1)


@pytest.mark.parametrize(("x_dtype", "y_dtype"), [("f4", "f4"), ("f8", "f8"), ("u1", "u1"), ("f4", "i8"), ("?", "f4")])
@pytest.mark.parametrize(("x_count", "y_count", "column_count"), [(1, 1, 1), (17, 70, 9), (5, 15, 200)])
def test_chi2_matches_scikit_learn(run_op, rng, x_dtype, y_dtype, x_count, y_count, column_count):
    x = (rng.poisson(1, (x_count, column_count)) * rng.random()).astype(x_dtype)
    y = (rng.poisson(1, (y_count, column_count)) * rng.random()).astype(y_dtype)
    for args in ((x, y), (x,)):
        expected = pairwise.additive_chi2_kernel(*args)
        assert_allclose(run_op(compat.additive_chi2_kernel, *args), expected, rtol=1e-5, strict=True)
    assert_allclose(run_op(compat.chi2_kernel, x, y, 0.01), pairwise.chi2_kernel(x, y, 0.01), rtol=1e-5, strict=True)

    row_sums = x.sum(axis=1, dtype=float)[:, None] + y.sum(axis=1, dtype=float)
    expected = (row_sums + pairwise.additive_chi2_kernel(x, y)) / 2
    assert_allclose(run_op(ops.chi2_kernel, x, y), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "args",
    [
        ([[-1.0]],),
        ([[1.0]], [[-1.0]]),
        ([[np.nan]],),
        ([[np.inf]],),
        ([1.0],),
        ([[1.0]], [[1.0, 2.0]]),
        (np.ones((0, 2)),),
        (np.ones((2, 0)),),
        (np.array([[1j]]),),
        ([["a"]],),
        (sparse.eye(2, format="csr"),),
        ([[1.0]], None, 0),
    ],
)
def test_chi2_raises_as_scikit_learn_does(args):
    with pytest.raises((ValueError, TypeError)) as peer_error:
        pairwise.chi2_kernel(*args)
    with pytest.raises(tuple(base for base in (ValueError, TypeError) if issubclass(peer_error.type, base))):
        compat.chi2_kernel(*args)


@pytest.mark.parametrize("scale", [1e-200, 1e-90, 1e90, 1e200])
def test_chi2_is_accurate_at_extreme_scales(run_op, rng, scale):
    x = rng.poisson(1, (9, 30)).astype(float)
    expected = pairwise.additive_chi2_kernel(x) * scale
    assert_allclose(run_op(compat.additive_chi2_kernel, x * scale), expected, rtol=1e-13)


@pytest.fixture
def cv2():
    module = require_module("cv2")
    return module if hasattr(module, "face") else pytest.skip("needs OpenCV's contrib modules")


@pytest.mark.parametrize("seed", range(12))
def test_lbph_matches_opencv(device, cv2, seed):
    rng = np.random.default_rng(seed)
    params = [int(value) for value in (rng.integers(1, 4), rng.choice([3, 4, 8, 8, 10]), *rng.integers(1, 6, 2))]
    dtype = DTYPES[seed % 6]
    gallery = [*generate_images(rng, 17, rng.integers(12, 50, 2), dtype), *generate_images(rng, 2, (20, 30), "u1")]
    gallery.append(gallery[3])  # the last probe ties between these two
    probes = [*generate_images(rng, 5, rng.integers(12, 50, 2), dtype), gallery[3]]
    labels = np.arange(20, dtype=np.int32) - 5

    opencv_model = cv2.face.LBPHFaceRecognizer_create(*params)
    compat_model = compat.LBPHFaceRecognizer_create(*params, device=device)
    for model in (opencv_model, compat_model):
        model.train(gallery[:8], labels[:8])
        model.update(gallery[8:], labels[8:])
    assert_array_equal(compat_model.getHistograms(), opencv_model.getHistograms(), strict=True)
    assert_array_equal(compat_model.getLabels(), opencv_model.getLabels(), strict=True)

    for threshold in (opencv_model.getThreshold(), opencv_model.predict(probes[0])[1] * 1.0001, 0.0):
        for model in (opencv_model, compat_model):
            model.setThreshold(threshold)
        expected = np.array([opencv_model.predict(probe) for probe in probes])
        single_results = np.array([compat_model.predict(probe) for probe in probes])
        for actual in (single_results, np.transpose(compat_model.predict_batch(probes))):
            assert_array_equal(actual[:, 0], expected[:, 0])
            assert_allclose(actual[:, 1], expected[:, 1], rtol=1e-7)


@pytest.mark.parametrize("file_name", ["model.yml", "model.xml", "model.json", "model.yml.gz"])
def test_lbph_files_are_interchangeable_with_opencv(cv2, tmp_path, faces, file_name):
    factories = cv2.face.LBPHFaceRecognizer_create, compat.LBPHFaceRecognizer_create
    for create_writer, create_reader in (factories, factories[::-1]):
        writer, reader = create_writer(2, 6, 3, 4, 77.5), create_reader()
        writer.train(faces.images[:9], faces.labels[:9].astype(np.int32))
        writer.setLabelInfo(1, "Zoë: 1")
        writer.write(str(tmp_path / file_name))
        reader.read(str(tmp_path / file_name))
        for getter in ("Radius", "Neighbors", "GridX", "GridY", "Threshold", "Labels", "Histograms", "DefaultName"):
            assert_array_equal(getattr(reader, f"get{getter}")(), getattr(writer, f"get{getter}")())
        assert (reader.getLabelInfo(1), reader.getLabelInfo(2), reader.getLabelsByString("x")) == ("Zoë: 1", "", ())
        assert_array_equal(reader.getLabelsByString("Zo"), np.int32([1]), strict=True)
        assert reader.predict(faces.probes[3]) == pytest.approx(writer.predict(faces.probes[3]))


def test_lbph_rejects_invalid_calls_without_changing_the_model(cv2, tmp_path, faces):
    model = compat.LBPHFaceRecognizer_create()
    with pytest.raises(ValueError, match="not trained"):
        model.predict(faces.images[0])
    model.setRadius(2)
    model.train(faces.images, faces.labels)
    prediction = model.predict(faces.probes[9])
    (tmp_path / "other.yml").write_text("%YAML:1.0\n---\nthing: {size: 3}\n")
    for call, message in [
        (lambda: model.predict(faces.images[0, :9, :9]), "too small"),
        (lambda: model.predict(np.zeros((30, 30, 3), np.uint8)), "grayscale image"),
        (lambda: model.train([faces.images[0], None], [7, 8]), r"src\[1\]"),
        (lambda: model.train([], []), "src is empty"),
        (lambda: model.update(faces.images[:2], [1.5, 2]), "int32"),
        (lambda: model.update(faces.images[:2], [1]), "for 2 images"),
        (lambda: model.setRadius(1), "trained model"),
        (lambda: model.remove([0, 99]), "99"),
        (lambda: model.read(tmp_path / "other.yml"), "not an LBPH model"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert pickle.loads(pickle.dumps(model)).predict(faces.probes[9]) == model.predict(faces.probes[9]) == prediction
    model.remove(prediction[0])
    assert model.predict_label(faces.probes[9]) != prediction[0]
    assert (len(model.getLabels()), len(model.predict_batch([])[0])) == (44, 0)


def test_warp_matches_opencv(faces, rng):
    cv2, transforms = require_module("cv2"), np.eye(2, 3) + rng.normal(0, [0.1, 0.1, 4], (8, 2, 3))
    images = faces.images[:8].astype(np.float32)
    expected = [
        cv2.warpAffine(image, transform, (70, 90), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        for image, transform in zip(images, transforms, strict=True)
    ]
    assert abs(ops.warp(images, transforms, (90, 70)) - expected).mean() < 0.1
