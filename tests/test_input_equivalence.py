"""An image gives the same result as a path, an array, bytes or an iterator's item, and alone or in a batch."""

import io
import itertools
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from fastrkr import MRR, RKR, SLF, Identifier, synthetic
from tests.commands import run_python


@pytest.fixture(scope="module")
def model(faces):
    return Identifier(device="cpu").fit(faces.images, faces.labels)


@pytest.mark.parametrize("scale", [1, 5])
def test_color_jpeg_scores_equally_as_path_array_bytes_and_file(tmp_path, model, faces, scale):
    path = tmp_path / "face.jpg"
    tint = np.linspace((1.3, 0.8, 0.5), (1.2, 1, 0.3), 84)
    for probe in faces.probes[::9]:
        color_image = Image.fromarray((probe[..., None] * tint).clip(0, 255).astype(np.uint8))
        color_image.resize((84 * scale, 96 * scale), Image.Resampling.BICUBIC).save(path)
        path_scores, array_scores = model.identify([path, np.asarray(Image.open(path))]).scores
        assert_array_equal(array_scores, path_scores)

        contents = path.read_bytes()
        with open(path, "rb") as file:
            images = [contents, bytearray(contents), file, file, io.BytesIO(contents)]
            assert_array_equal(model.identify(images).scores, [path_scores] * len(images))


def test_unreadable_files_and_bytes_are_reported_in_errors(tmp_path, model, faces):
    Image.fromarray(faces.probes[0]).save(tmp_path / "face.png")
    with open(tmp_path / "face.png", "rb") as closed_file, open(tmp_path / "face.png") as text_file:
        closed_file.close()
        errors = model.identify([closed_file, text_file, b"", b"not an image"]).errors

    for keyword, error in zip(("closed", "'rb'", "empty", "format"), errors, strict=True):
        assert keyword in error


@pytest.mark.parametrize("estimator", [Identifier(), RKR(tau=0.6), MRR(), RKR(SLF(bfld=9), "linear")], ids=repr)
def test_probe_scores_equally_alone_and_in_batch(faces, rng, estimator):
    estimator.set_params(device="cpu").fit(faces.images, faces.labels)
    probes = synthetic.occlude(synthetic.jitter(np.tile(faces.probes, (2, 1, 1)), 5, rng), 0.4, rng) // 8 * 8

    batch_scores = estimator.identify(probes).scores
    assert_allclose([estimator.identify(probe[None]).scores[0] for probe in probes], batch_scores, atol=1e-5)


@pytest.mark.parametrize(
    ("index", "value"), [(np.s_[40, 40], 65535), (np.s_[:, 7], 65535), (np.s_[3, 3], 0)], ids=["hot", "column", "dead"]
)
def test_hot_and_dead_pixels_barely_change_16_bit_score(tmp_path, model, faces, index, value):
    image = faces.probes[0].astype(np.uint16) * 4 + 20000
    expected = model.identify([image]).scores[0, 0]

    image[index] = value
    Image.fromarray(image).save(tmp_path / "face.png")
    assert model.identify([tmp_path / "face.png"]).scores[0, 0] == pytest.approx(expected, abs=0.03)


@pytest.mark.filterwarnings("ignore::fastrkr.exceptions.CropWarning")
def test_transparent_pixels_do_not_affect_scores(tmp_path, model, faces):
    def create_image(transparent_pixels, mode):
        """Return an image that is opaque only in its top-left corner, which shows the first probe."""
        alpha = np.zeros((96, 84), np.uint8)
        alpha[:20, :20] = 255
        return Image.fromarray(np.dstack([np.where(alpha, faces.probes[0], transparent_pixels), alpha])).convert(mode)

    for mode, suffix in (("LA", "png"), ("RGBA", "png"), ("RGBA", "tif")):
        images = [create_image(faces.probes[index], mode) for index in (0, 3)]
        images[0].save(tmp_path / f"face.{suffix}")
        matches = model.identify([tmp_path / f"face.{suffix}", *images, *map(np.asarray, images)])
        assert not matches.errors.any()
        assert not matches.accepted.any()
        assert_array_equal(matches.scores, matches.scores[[0] * 5])

    transparent_image = np.dstack([faces.probes[0]] * 3 + [np.zeros_like(faces.probes[0])])
    errors = model.identify([transparent_image, transparent_image / 255]).errors
    assert ["transparent" in error for error in errors] == [True, True]


def test_infinite_generator_is_consumed_on_demand(model, faces):
    consumed_indices = []

    def iter_camera_frames():
        frame = np.empty((96, 84), np.uint8)  # one reused buffer, as in a camera driver
        for index in itertools.count():
            assert index < 1000, "the generator is consumed eagerly"
            frame[...] = faces.probes[index % 36]
            consumed_indices.append(index)
            yield frame

    chunks = model.identify_chunks(iter_camera_frames(), top_k=1)
    assert (len(next(chunks)), consumed_indices) == (1, [0])

    labels = np.concatenate([matches.labels[:, 0] for matches in itertools.islice(chunks, 4)])
    assert_array_equal(labels, faces.probe_labels[1 : 1 + len(labels)])
    assert len(consumed_indices) <= 31


def test_generator_that_closes_its_images_works_with_boxes(tmp_path, model, faces):
    def iter_open_images():
        for probe in faces.probes[:9]:
            Image.fromarray(np.pad(probe, 5)).save(tmp_path / "face.png")
            with Image.open(tmp_path / "face.png") as image:
                yield image

    boxes = [(5, 5, 84, 96)] * 9
    assert_array_equal(model.predict(iter_open_images(), boxes), faces.probe_labels[:9])
    assert model.identify(iter([])).labels.shape == (0, 5)

    for mismatched_boxes in (boxes[1:], boxes * 2):
        with pytest.raises(ValueError, match="boxes has"):
            model.predict(iter_open_images(), mismatched_boxes)
    with pytest.raises(ValueError, match=r"images\[5\] is invalid"):
        model.predict(iter([*faces.probes[:5], None]))


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("name", ["progressive.jpg", "tagged.png"])
def test_batch_of_large_files_needs_little_more_memory_than_one(tmp_path, faces, name):
    large_image = Image.fromarray(faces.probes[0]).resize((8400, 9600), Image.Resampling.NEAREST)
    large_image.save(tmp_path / name, progressive=True, compress_level=1, dpi=(72, 72))
    code = """
import re, sys
from fastrkr import RKR, synthetic
read_peak_memory = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
images, labels = synthetic.faces(2, 2)
model = RKR(device="cpu").fit(images, labels)
baseline = read_peak_memory()
model.identify([sys.argv[1]])
single_file_memory = read_peak_memory() - baseline
model.identify(([sys.argv[1]] + [images[0]] * 15) * 6)
print((read_peak_memory() - baseline) / single_file_memory)
"""
    assert float(run_python("-c", code, tmp_path / name, NUMBA_NUM_THREADS="6")) < 1.6
