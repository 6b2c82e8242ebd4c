"""A pickle of a fitted model names only public classes, restores its scores, and loads in later versions."""

import io
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.random_projection import GaussianRandomProjection

from fastrkr import MRR, RKR, SLF, Identifier, synthetic
from fastrkr.compat import LBPHFaceRecognizer
from tests.gallery_files import HEADER
from tests.internals import get_gallery, override_config

COMMITTED_PICKLE = Path(__file__).parent / "data" / "models-v2.pickle"
"""A dict of models that were fitted to generated faces, in gallery format 2. It must never be regenerated."""


def embed_crops(crops):
    return crops[:, ::6, ::6].reshape(len(crops), -1) - 128.0


def compute_linear_kernel(x, y):
    return x @ y.T


# An unseeded projection differs in each fit, so the scores reveal a transformer that was refitted.
RANDOM_TRANSFORMER = make_pipeline(FunctionTransformer(embed_crops), GaussianRandomProjection(30))
ESTIMATORS = {
    "Identifier": Identifier(),
    "Identifier with embedder": Identifier(embedder=embed_crops),
    "RKR": RKR(SLF()),
    "RKR with bfld": RKR(SLF(bfld=5), "gaussian"),
    "RKR with precomputed features": RKR("precomputed", block_sizes=[64] * 20),
    "RKR with plug-ins": RKR(RANDOM_TRANSFORMER, compute_linear_kernel),
    "RKR with kernel plug-in": RKR(kernel=compute_linear_kernel),
    "MRR": MRR(),
}
# `add` always refits a gallery that has a custom transformer.
INCREMENTAL_ESTIMATOR_NAMES = [name for name in ESTIMATORS if name != "RKR with plug-ins"]


class RecordingUnpickler(pickle.Unpickler):
    def __init__(self, contents):
        super().__init__(io.BytesIO(contents))
        self.fastrkr_globals = set()

    def find_class(self, module, name):
        if module.partition(".")[0] == "fastrkr":
            self.fastrkr_globals.add(f"{module}.{name}")
        return super().find_class(module, name)


def round_trip(model):
    """Return an unpickled copy of `model`, and the dotted names of the fastrkr globals in its pickle."""
    unpickler = RecordingUnpickler(pickle.dumps(model))
    return unpickler.load(), unpickler.fastrkr_globals


def pickle_with_header(model, **changes):
    """Return a pickle of `model` with `changes` to its gallery header, as another version would write it."""

    class HeaderPickler(pickle.Pickler):
        def reducer_override(self, value):
            if value is not model:
                return NotImplemented
            constructor, arguments, state, *_ = model.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
            state["_state"]["members"][HEADER] |= changes
            return constructor, arguments, state

    buffer = io.BytesIO()
    HeaderPickler(buffer).dump(model)
    return buffer.getvalue()


def prepare_inputs(model, images):
    return SLF().transform(images) if getattr(model, "features", None) == "precomputed" else images


def assert_same_results(actual, expected, probes):
    assert actual.threshold_ == expected.threshold_
    assert actual.images_ == expected.images_
    assert_array_equal(actual.decision_function(probes), expected.decision_function(probes))


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimator_pickle_names_only_public_classes_and_restores_scores(faces, name):
    model = clone(ESTIMATORS[name]).set_params(device="cpu")
    model.fit(prepare_inputs(model, faces.images[:24]), faces.labels[:24])
    probes = prepare_inputs(model, faces.probes[::3])
    model.predict_proba(probes)  # creates the lazily computed state, which must not be pickled

    restored, fastrkr_globals = round_trip(model)
    assert fastrkr_globals - {"fastrkr.SLF"} == {f"fastrkr.{type(model).__name__}"}
    assert_same_results(restored, model, probes)


@pytest.mark.parametrize("name", INCREMENTAL_ESTIMATOR_NAMES)
def test_pickle_after_incremental_add_restores_scores(faces, name):
    model = clone(ESTIMATORS[name]).set_params(device="cpu")
    override_config(model, min_incremental_images=10, max_incremental_growth=1.5)
    _, unfitted_globals = round_trip(model)  # these include the classes of the overridden config
    images = prepare_inputs(model, faces.images[:24])
    calibration = get_gallery(model.fit(images[5:], faces.labels[5:24])).calibration
    model.add(images[:5], faces.labels[:5])  # a new class, and one image of an enrolled class
    assert get_gallery(model).calibration is calibration

    restored, fastrkr_globals = round_trip(model)
    assert fastrkr_globals == unfitted_globals
    assert_same_results(restored, model, prepare_inputs(model, faces.probes[::3]))


@pytest.mark.parametrize("bfld", [None, 5])
def test_slf_pickle_names_only_its_class_and_restores_features(faces, bfld):
    slf = SLF(bfld=bfld, device="cpu").fit(faces.images, faces.labels)
    restored, fastrkr_globals = round_trip(slf)
    assert fastrkr_globals == {"fastrkr.SLF"}
    assert_array_equal(restored.transform(faces.probes), slf.transform(faces.probes), strict=True)


def test_lbph_pickle_names_only_its_class_and_restores_predictions(faces):
    recognizer = LBPHFaceRecognizer(radius=2, grid_x=4, threshold=500.0, device="cpu")
    recognizer.train(faces.images[:16], faces.labels[:16])
    recognizer.update(faces.images[16:24], faces.labels[16:24])
    recognizer.setLabelInfo(1, "Ada")

    restored, fastrkr_globals = round_trip(recognizer)
    assert fastrkr_globals == {"fastrkr.compat.LBPHFaceRecognizer"}
    assert (restored.getThreshold(), restored.getLabelInfo(1)) == (500, "Ada")
    assert_array_equal(restored.predict_batch(faces.probes), recognizer.predict_batch(faces.probes))


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["Zoë", "=1", "\udcff"]),
        np.array(["a", "b", "c"], object),
        np.array(["a", "b", "c"], "U9"),
        np.fromiter([("site", 1), ("site", 2), ("site", 3)], object),
        np.array([1, 2, 3], "m8[ns]"),
        np.array([b"a", b"b", b"c"]),
        np.array([-5, 0, 2**70]),
        np.uint8([1, 2, 255]),
        np.int32([-1, 0, 1]),
        np.float32([-3, 1, 2]),
        np.array([True, False, True]),
        np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "M8[D]"),
        np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "M8[ns]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_pickle_preserves_label_values_and_dtype(faces, labels):
    model = RKR(device="cpu").fit(faces.images[:12:4], labels)
    restored, _ = round_trip(model)
    assert_array_equal(restored.classes_, model.classes_, strict=True)
    assert_array_equal(restored.predict(faces.images[:12:4]), labels)


@pytest.mark.parametrize("model_type", [Identifier, RKR, MRR])
def test_pickle_of_older_method_version_is_refitted(faces, model_type):
    model = model_type(device="cpu").fit(faces.images[:16], faces.labels[:16])
    assert pickle.loads(pickle_with_header(model, threshold=0.987)).threshold_ == 0.987

    older_version = get_gallery(model).method.version - 1
    refitted = pickle.loads(pickle_with_header(model, threshold=0.987, method_version=older_version))
    assert_same_results(refitted, model, faces.probes[::3])


def test_pickle_of_newer_format_version_raises(faces):
    contents = pickle_with_header(RKR(device="cpu").fit(faces.images[:8], faces.labels[:8]), version=99)
    with pytest.raises(ValueError, match=r"pickled model has format version 99, from a newer fastrkr.*Upgrade"):
        pickle.loads(contents)


def test_committed_pickle_loads_and_identifies():
    """The models were fitted to the first two images of each class. The Identifier's cache was emptied for size."""
    models = pickle.loads(COMMITTED_PICKLE.read_bytes())
    images, class_indices = synthetic.faces(4, 3, seed=1)
    is_enrolled = (np.arange(12) % 3 < 2) & (class_indices < 3)
    gallery_images, gallery_classes = images[is_enrolled], class_indices[is_enrolled]
    probes = images[2::3]  # the last one is an impostor

    for name, model_type, parameters in (("RKR", RKR, {"tau": 0.7}), ("Identifier", Identifier, {"align": True})):
        model = models[name]
        assert type(model) is model_type
        assert (parameters | {"false_accept_rate": 0.02}).items() <= model.get_params().items()
        assert [image.label for image in model.images_] == ["Ada", "Ada", "Björn", "Björn", "Chidi", "Chidi"]
        matches = model.identify(probes)
        assert matches.labels[:3, 0].tolist() == ["Ada", "Björn", "Chidi"]
        assert matches.accepted.tolist() == [True, True, True, False]

    expected_features = SLF(n_bins=8).fit(gallery_images).transform(probes)
    assert_array_equal(models["SLF"].transform(probes), expected_features, strict=True)

    recognizer = LBPHFaceRecognizer(grid_x=2, grid_y=2)
    recognizer.train(gallery_images, gallery_classes)
    assert_allclose(models["LBPH"].predict_batch(probes), recognizer.predict_batch(probes), rtol=1e-5)


class LockMixin:
    """Owns a lock, which cannot be pickled."""

    def __getstate__(self):
        return vars(self) | {"lock": None}

    def __setstate__(self, attributes):
        vars(self).update(attributes, lock=threading.Lock())


class RKRWithLock(RKR, LockMixin):
    pass


def test_pickle_calls_state_methods_of_later_base_class(faces):
    model = RKRWithLock(device="cpu").fit(faces.images[:8], faces.labels[:8])
    model.lock = threading.Lock()
    restored, _ = round_trip(model)
    assert not restored.lock.locked()
    assert_same_results(restored, model, faces.probes[:3])


class KernelOwner:
    """Holds a model whose kernel is its own method, which is a reference cycle."""

    def __init__(self):
        self.gain = 2
        self.model = RKR(kernel=self.compute_kernel, device="cpu")

    def compute_kernel(self, x, y):
        return self.gain * x @ y.T


def test_pickle_restores_model_whose_kernel_is_a_method_of_its_owner(faces):
    owner = KernelOwner()
    owner.model.fit(faces.images[:8], faces.labels[:8])
    restored, _ = round_trip(owner)
    restored_twice, _ = round_trip(restored)  # before the first use
    for model in (restored.model, restored_twice.model):
        assert_same_results(model, owner.model, faces.probes[:3])
