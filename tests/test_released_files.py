"""The gallery files in tests/data were saved by released versions, and must never be regenerated."""

import zlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from fastrkr import MRR, RKR, SLF, Identifier, load, synthetic
from tests.gallery_files import encode_array, read_array, read_header, read_members, write_members
from tests.internals import get_gallery

DATA_DIRECTORY = Path(__file__).parent / "data"
CLASSES = ["Ada", "Björn", "Chidi"]


def generate_gallery_images():
    """Return the images that the files were fitted to: two for each of three classes."""
    images, _ = synthetic.faces(3, 3, seed=1)
    return images[np.arange(9) % 3 < 2]


def generate_probes():
    """Return one probe for each of the three classes, followed by an impostor."""
    images, _ = synthetic.faces(4, 3, seed=1)
    return images[2::3]


def get_sample_data(model):
    return get_gallery(model).enrollment.samples.data


@pytest.mark.parametrize(
    ("name", "model_type", "parameters", "classes", "checksum"),
    [
        ("identifier", Identifier, {"false_accept_rate": 0.01}, CLASSES, 2322807497),
        ("mrr", MRR, {"false_accept_rate": 0.02, "n_candidates": 2}, CLASSES, 2322807497),
        ("rkr", RKR, {"tau": 0.7}, [10, 11, 12], 1542677631),
        ("features", RKR, {"features": "precomputed", "false_accept_rate": None}, CLASSES, 1499262138),
    ],
)
def test_format_1_file_loads_completely(name, model_type, parameters, classes, checksum):
    model = load(DATA_DIRECTORY / f"gallery-v1-{name}.rkr")
    labels = [image.label for image in model.images_]
    assert type(model) is model_type
    assert parameters.items() <= model.get_params().items()
    assert labels == np.repeat(classes, 2).tolist()
    assert zlib.crc32(get_sample_data(model)) == checksum

    images, probes = generate_gallery_images(), generate_probes()
    if name == "features":
        images, probes = SLF().transform(images), SLF().transform(probes)
    matches = model.identify(probes)
    assert matches.labels[:3, 0].tolist() == classes
    assert matches.accepted[3] == (model.false_accept_rate is None)
    assert model.threshold_ == pytest.approx(clone(model).fit(images, labels).threshold_)


def compute_hellinger_kernel(x, y):
    return np.sqrt(x) @ np.sqrt(y).T


@pytest.mark.parametrize(
    ("name", "plug_ins", "checksum"),
    [("identifier", {}, 2322807497), ("kernel", {"kernel": compute_hellinger_kernel}, 1542677631)],
)
def test_format_2_file_loads_completely(name, plug_ins, checksum):
    model = load(DATA_DIRECTORY / f"gallery-v2-{name}.rkr", **plug_ins)
    assert [image.label for image in model.images_] == np.repeat(CLASSES, 2).tolist()
    assert zlib.crc32(get_sample_data(model)) == checksum

    matches = model.identify(generate_probes())
    assert matches.labels[:3, 0].tolist() == CLASSES
    assert not matches.accepted[3]


def test_format_1_duplicate_images_survive_migration(tmp_path):
    """In version 0.1.0, `fit` did not remove duplicates."""
    released_path, path = DATA_DIRECTORY / "gallery-v1-rkr.rkr", tmp_path / "g.rkr"
    pixels = read_array(released_path, "pixels")
    pixels[1] = pixels[0]
    write_members(path, read_members(released_path) | {"pixels.npy": encode_array(pixels)})

    load(path).save(path)
    assert read_header(path)["version"] == 2
    assert_array_equal(get_sample_data(load(path)), pixels)
