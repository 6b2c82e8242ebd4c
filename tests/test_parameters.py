"""An estimator's parameter either takes effect or raises; none is silently ignored."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from fastrkr import RKR, SLF, Identifier, load, synthetic


@pytest.mark.parametrize(
    ("slf", "options"),
    [(SLF(), {"tau": 0.6}), (SLF(), {}), (SLF.four_level(), {}), (SLF(bfld=5), {"kernel": "gaussian"})],
    ids=str,
)
def test_pipeline_without_block_sizes_raises(faces, slf, options):
    with pytest.raises(ValueError, match="block_sizes is None"):
        make_pipeline(slf, RKR("precomputed", **options)).fit(faces.images, faces.labels)


def test_single_block_is_accepted_if_explicit_or_unstructured(faces, rng):
    counts = SLF().transform(faces.images)
    assert RKR("precomputed", block_sizes=[1280]).fit(counts, faces.labels).score(counts, faces.labels) == 1

    embeddings = rng.standard_normal((12, 64))[faces.labels] + 0.1 * rng.standard_normal((48, 64))
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    assert RKR("precomputed", "linear", tau=0.6).fit(embeddings, faces.labels).score(embeddings, faces.labels) == 1


class FlippedSLF(SLF):
    def transform(self, images):
        return super().transform(np.asarray(images)[:, ::-1])


def test_overridden_transform_of_slf_subclass_is_called(tmp_path, faces):
    model = RKR(FlippedSLF()).fit(faces.images, faces.labels)
    expected = RKR().fit(faces.images[:, ::-1], faces.labels).identify(faces.probes[:, ::-1])
    assert_allclose(model.identify(faces.probes).block_weights, expected.block_weights, atol=0.02)

    model.save(tmp_path / "g.rkr")
    with pytest.raises(ValueError, match="features=FlippedSLF, and this SLF returns different outputs"):
        load(tmp_path / "g.rkr", features=SLF())


@pytest.mark.parametrize("initial_rate", [0.01, None])
def test_false_accept_rate_takes_effect_without_fit(tmp_path, faces, initial_rate):
    path = tmp_path / "g.rkr"
    RKR(false_accept_rate=initial_rate).fit(faces.images, faces.labels).save(path)
    expected_threshold = pytest.approx(RKR(false_accept_rate=0.2).fit(faces.images, faces.labels).threshold_)
    model = load(path).set_params(false_accept_rate=0.2)
    assert model.threshold_ == expected_threshold

    model.save(path)
    loaded = load(path)
    assert (loaded.false_accept_rate, loaded.threshold_) == (0.2, expected_threshold)

    model.false_accept_rate = None
    impostors, _ = synthetic.faces(3, 1, seed=8)
    assert model.identify(impostors).accepted.all()
    with pytest.raises(AttributeError, match="false_accept_rate"):
        model.threshold_ = 0.5


@pytest.mark.parametrize("changes", [{"tau": 0.5}, {"features__n_bins": 8}], ids=str)
def test_changing_other_parameters_requires_fit(faces, changes):
    model = RKR(SLF()).fit(faces.images, faces.labels).set_params(**changes)
    with pytest.raises(NotFittedError, match="changed since this model was fitted"):
        model.predict(faces.probes)
    assert model.fit(faces.images, faces.labels).score(faces.probes, faces.probe_labels) > 0.9


@pytest.mark.parametrize(
    ("model", "parameter"),
    [
        (Identifier(align="no"), "align"),
        (RKR(SLF(pattern="orientation", radius=3)), "radius"),
        (RKR(SLF(device="cuda:5"), device="cpu"), "device"),
        (RKR("precomputed", image_shape=(20, 20)), "image_shape"),
    ],
    ids=str,
)
def test_parameter_without_effect_raises(faces, model, parameter):
    is_precomputed = getattr(model, "features", None) == "precomputed"
    with pytest.raises(ValueError, match=f"^{parameter} is"):
        model.fit(faces.images[:, 9] if is_precomputed else faces.images, faces.labels)


def test_subclass_can_have_attribute_named_config(faces):
    class ConfiguredRKR(RKR):
        _config = "settings.toml"

    assert ConfiguredRKR().fit(faces.images[:8], faces.labels[:8]).classes_.tolist() == [0, 1]
