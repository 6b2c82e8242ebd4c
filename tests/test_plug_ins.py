"""User-supplied transformers, kernels and embedders."""

import copy
import pickle
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics.pairwise import cosine_similarity, euclidean_distances
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.random_projection import GaussianRandomProjection

from fastrkr import RKR, SLF, Identifier, load, ops, synthetic
from fastrkr.check.reference import compute_intersection_kernel
from fastrkr.methods.rkr.matcher import ShortlistCoder
from tests.internals import get_gallery, get_matcher, override_config
from tests.reference import compute_chi2_kernel, compute_linear_kernel


class LBPTransformer:
    """A user's transformer that computes the features of `SLF()`."""

    def __init__(self, radius=2, block_count=20):
        self.radius = radius
        self.block_count = block_count

    def fit(self, frames, class_indices):
        self.block_sizes_ = [1280 // self.block_count] * self.block_count

    def transform(self, frames):
        assert frames.dtype == np.uint8
        assert np.ptp(frames, axis=(1, 2)).all()  # an invalid item, whose frame is constant, must not reach a plug-in
        return ops.pooled_histograms(ops.lbp(frames, self.radius), 16, binning="uniform")


def extract_thumbnails(frames):
    rows = frames[:, ::6, ::6].reshape(len(frames), -1).astype(float)
    return (rows - rows.mean(axis=1, keepdims=True)) / rows.std(axis=1, keepdims=True)


def create_pipeline(last_step):
    return make_pipeline(FunctionTransformer(extract_thumbnails), last_step)


def test_transformer_and_kernel_match_the_built_in_ones(device, faces):
    images, labels = faces.images[:12], faces.labels[:12]
    probes = [*faces.probes[:4], None]
    expected = RKR(false_accept_rate=None).fit(images, labels).identify(probes)

    model = RKR(LBPTransformer(), compute_intersection_kernel, false_accept_rate=None, device=device)
    actual = model.fit(images, labels).identify(probes)
    assert_allclose(actual.scores, expected.scores, atol=2e-3)
    assert_array_equal(actual.errors, expected.errors)


def test_kernel_matches_the_built_in_one_on_a_shortlist(faces):
    model, built_in_model = (
        override_config(RKR(kernel=kernel), max_full_images=0).fit(faces.images, faces.labels)
        for kernel in (compute_linear_kernel, "linear")
    )
    assert isinstance(get_matcher(model).coder, ShortlistCoder)
    probes = faces.probes[:3]
    assert_allclose(model.decision_function(probes), built_in_model.decision_function(probes), atol=5e-3)


def test_kernel_matches_the_built_in_one_in_robust_code(faces):
    rows = SLF().transform(faces.images[:12])
    actual, expected = (
        ops.robust_code(rows[:9], rows[9:], [64] * 20, kernel=kernel) for kernel in (compute_chi2_kernel, "chi2")
    )
    assert_allclose(actual.coefficients, expected.coefficients, atol=1e-3)


def test_kernel_never_receives_padding_rows(faces):
    def compute_cosines(x, y):
        return x @ y.T / np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(y, axis=1))

    model = RKR(kernel=compute_cosines).fit(faces.images, faces.labels)
    assert model.score(faces.probes[:5], faces.probe_labels[:5]) == 1


def test_pipeline_uses_block_sizes_of_its_last_step(faces):
    model = RKR(make_pipeline(FunctionTransformer(np.fliplr), SLF())).fit(faces.images, faces.labels)
    assert model.identify(faces.probes[:1]).block_weights.shape == (1, 20)


def test_supervised_transformer_keeps_the_false_accept_rate():
    images, labels = synthetic.faces(140, 6, (48, 42), seed=8)
    is_enrolled = (labels < 40) & (np.arange(len(labels)) % 6 < 5)
    transformer = create_pipeline(LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.1))
    model = RKR(transformer, "linear", false_accept_rate=0.05)
    matches = model.fit(images[is_enrolled], labels[is_enrolled]).identify(images[~is_enrolled])
    assert matches.accepted[40:].mean() < 0.1
    assert np.mean(matches.labels[:40, 0] == np.arange(40)) > 0.8


def embed_crops(crops):
    assert crops.shape[1:] == (144, 132)
    return extract_thumbnails(crops[:, 24:-24, 24:-24])


@pytest.mark.parametrize(
    ("estimator_type", "option", "plug_in", "other_plug_ins"),
    [
        (RKR, "features", LBPTransformer(), [LBPTransformer(radius=1), LBPTransformer(block_count=10)]),
        (RKR, "kernel", compute_chi2_kernel, [compute_intersection_kernel, cosine_similarity]),
        (
            Identifier,
            "embedder",
            embed_crops,
            [lambda crops: embed_crops(crops)[:, 1:], lambda crops: embed_crops(crops[::-1])],
        ),
    ],
    ids=["features", "kernel", "embedder"],
)
def test_load_requires_the_saved_plug_in(tmp_path, faces, estimator_type, option, plug_in, other_plug_ins):
    path = tmp_path / "gallery.rkr"
    model = estimator_type(**{option: copy.deepcopy(plug_in)}).fit(faces.images[:24], faces.labels[:24])
    model.save(path)
    expected = model.identify(faces.probes)
    for restored in (load(path, **{option: plug_in}), pickle.loads(pickle.dumps(model))):
        assert_array_equal(restored.identify(faces.probes).scores, expected.scores)
        assert restored.threshold_ == model.threshold_
    assert all(name.endswith((".npy", ".json")) for name in zipfile.ZipFile(path).namelist())

    with pytest.raises(ValueError, match=rf"saved with {option}=\w+, and a file holds no code"):
        load(path)
    for other_plug_in in other_plug_ins:
        with pytest.raises(ValueError, match="returns different outputs"):
            load(path, **{option: other_plug_in})

    estimator_type().fit(faces.images[:8], faces.labels[:8]).save(path)
    with pytest.raises(ValueError, match=rf"received {option}=\w+, but the gallery was saved without"):
        load(path, **{option: plug_in})


def test_transformer_is_refitted_when_the_gallery_changes(tmp_path):
    images, labels = synthetic.faces(30, 3, (48, 42))
    model = RKR(create_pipeline(PCA(20, svd_solver="full")), "linear")
    override_config(model, min_incremental_images=0).fit(images[:88], labels[:88])
    model.add(images[88:89], labels[88:89]).remove(0).save(tmp_path / "gallery.rkr")
    assert model.features_[-1].n_samples_ == 86
    restored = load(tmp_path / "gallery.rkr", features=create_pipeline(PCA(20, svd_solver="full")))
    assert_array_equal(restored.decision_function(images[-5:]), model.decision_function(images[-5:]))


def test_load_requires_a_random_transformer_to_be_fitted(tmp_path, faces):
    model = RKR(create_pipeline(GaussianRandomProjection(40)), "gaussian").fit(faces.images, faces.labels)
    model.save(tmp_path / "gallery.rkr")
    with pytest.raises(ValueError, match="pass the saved model's fitted features_"):
        load(tmp_path / "gallery.rkr", features=model.features)
    restored = load(tmp_path / "gallery.rkr", features=model.features_)
    assert_array_equal(restored.decision_function(faces.probes), model.decision_function(faces.probes))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Identifier(embedder=lambda crops: embed_crops(crops)[:, 0]), r"returned shape \(8,\); expected \(8, d\)"),
        (Identifier(embedder=lambda crops: embed_crops(crops)[1:]), "returned shape"),
        (Identifier(embedder=lambda crops: embed_crops(crops) * np.nan), "embedder <lambda> returned NaN"),
        (Identifier(embedder=lambda crops: None), "returned shape"),
        (Identifier(embedder="models/"), "pass a function"),
        (RKR(extract_thumbnails), "FunctionTransformer"),
        (RKR(FunctionTransformer(extract_thumbnails)), "negative values"),
        (RKR(FunctionTransformer()), "returned shape"),
        (RKR(LBPTransformer(block_count=3)), "block_sizes_"),
        (RKR(kernel=lambda x, y: x @ x.T), "kernel <lambda> returned shape"),
        (RKR(kernel=euclidean_distances), "not a distance"),
        (RKR(kernel=lambda x, y: 1 + euclidean_distances(x, y)), "positive semi-definite"),
        (RKR(kernel="rbf"), "or a function"),
    ],
)
def test_error_describes_invalid_plug_in(faces, model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(faces.images[:8], faces.labels[:8])


class OracleEmbedder:
    """A perfect embedder, which reads the label from a pixel of the margin. It counts the crops that it receives."""

    def __init__(self):
        self.vectors = np.random.default_rng(0).standard_normal((256, 64))
        self.crop_count = 0

    def __call__(self, crops):
        self.crop_count += len(crops)
        return self.vectors[crops[:, 2, 2]] + 0.3 * self.vectors[crops[:, 60, 60]]


BOX = 24, 24, 84, 96


def mark_labels(images, labels):
    """Return the images with a margin around `BOX`, in which `OracleEmbedder` finds `labels`."""
    padded = np.pad(images, ((0, 0), (24, 24), (24, 24)), "edge")
    padded[:, 2, 2] = labels
    return padded


def test_embedder_identifies_probes_that_block_scores_cannot(device):
    """Every probe shows a new face, so only the embedder can identify it. The last three are impostors for both."""
    images, labels = synthetic.faces(8, 2, seed=1)
    model = Identifier(None, align=False, embedder=OracleEmbedder(), device=device)
    model.fit(mark_labels(images, labels), labels, BOX)
    matches = model.identify(mark_labels(synthetic.faces(6, 1, seed=2)[0], [5, 0, 3, 20, 21, 22]), BOX)
    assert matches.labels[:3, 0].tolist() == [5, 0, 3]
    assert matches.scores[:3, 0].min() > 2 * matches.scores[3:, 0].max()


def test_embedder_is_called_only_when_needed(tmp_path, faces, rng):
    oracle = OracleEmbedder()
    model = Identifier(embedder=oracle).fit(mark_labels(faces.images, faces.labels), faces.labels, BOX)
    assert len(faces.images) <= oracle.crop_count <= len(faces.images) + 32  # plus calibration's noise images

    oracle.crop_count = 0
    model.add(mark_labels(faces.probes[:2], faces.probe_labels[:2]), faces.probe_labels[:2], BOX)
    model.remove(5).save(tmp_path / "gallery.rkr")
    model = load(tmp_path / "gallery.rkr", embedder=oracle)
    assert oracle.crop_count <= 2 + 8  # plus the fingerprint's 4 faces, on save and on load

    oracle.crop_count = 0
    occluded = synthetic.occlude(faces.probes[:15], 0.5, rng)
    assert np.mean(model.predict(mark_labels(occluded, 11), BOX) == faces.probe_labels[:15]) > 0.9
    assert oracle.crop_count < 5


def test_random_embedder_does_not_change_scores(faces):
    def embed_randomly(crops):
        return np.stack([np.random.default_rng(int(crop.sum())).standard_normal(32) for crop in crops])

    impostors = synthetic.faces(10, 1, seed=9)[0]
    expected = Identifier().fit(faces.images, faces.labels).decision_function(impostors)
    actual = Identifier(embedder=embed_randomly).fit(faces.images, faces.labels).decision_function(impostors)
    assert_array_equal(actual, expected)


def test_embedder_keeps_the_false_accept_rate():
    images, labels = synthetic.faces(240, 2, seed=1)
    marked_images = mark_labels(images, labels)
    model = Identifier(0.05, embedder=OracleEmbedder()).fit(marked_images[:80], labels[:80], BOX)
    assert model.identify(marked_images[80:], BOX).accepted.mean() <= 0.08


def test_embedder_scores_incrementally_added_classes():
    images, labels = synthetic.faces(31, 1, seed=1)
    marked_images = mark_labels(images, labels)
    model = override_config(Identifier(None, embedder=OracleEmbedder()), min_incremental_images=0)
    model.fit(marked_images[1:], labels[1:], BOX).add(marked_images[:1], [0], BOX)
    assert get_gallery(model).calibration.fitted_image_count == 30
    assert model.predict(mark_labels(synthetic.faces(2, 1, seed=2)[0], [0, 30]), BOX).tolist() == [0, 30]
