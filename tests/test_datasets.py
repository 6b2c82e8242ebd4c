"""The benchmarks' data loaders, on directories in the layouts that the data sets' authors distribute."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from bench import datasets


def clear_caches():
    for loader in (datasets.load_yale, datasets.load_faces, datasets.load_lfw_large, datasets.load_majority_class):
        loader.cache_clear()


@pytest.fixture(autouse=True)
def use_empty_data_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("FASTRKR_DATA", str(tmp_path))
    clear_caches()
    yield
    clear_caches()


@pytest.fixture
def write_image(tmp_path, rng):
    """Return a function that writes random pixels under FASTRKR_DATA, losslessly for any suffix, and returns them."""

    def write_pixels(name, shape=(8, 8)):
        pixels = rng.integers(0, 256, shape, np.uint8)
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / name, "PPM")
        return pixels

    return write_pixels


def test_loads_cropped_yale_with_lighting_subsets(write_image):
    subsets_by_angles = {"+000E+00": 1, "+000E+90": 5, "+025E+00": 2, "-035E+15": 3, "-070E+00": 4}
    expected_images = [
        write_image(f"CroppedYale/yaleB{number}/yaleB{number}_P00A{angles}.pgm", (192, 168))
        for number in ("01", "15")
        for angles in subsets_by_angles
    ]
    for ignored_name in ("yaleB01_P00_Ambient.pgm", "yaleB01_P00A+050E-40.pgm.bad", "yaleB01_P00.info"):
        write_image(f"CroppedYale/yaleB01/{ignored_name}")

    images, labels, subsets = datasets.load_yale("192x168")
    assert_array_equal(images, expected_images)
    assert labels.tolist() == [1] * 5 + [15] * 5
    assert subsets.tolist() == [*subsets_by_angles.values()] * 2
    resized_images, _, _ = datasets.load_yale()
    assert resized_images.shape == (10, 96, 84)


def test_loads_orl_in_numeric_order_within_each_class(write_image):
    expected_images = [write_image(f"att_faces/s{label}/{number}.pgm") for label in (1, 10, 2) for number in (1, 2, 10)]
    images, labels, indices = datasets.load_faces("orl")
    assert_array_equal(images, expected_images)
    assert labels.tolist() == ["s1"] * 3 + ["s10"] * 3 + ["s2"] * 3
    assert indices.tolist() == [0, 1, 2] * 3


def test_lfw_loaders_select_classes_by_image_count(write_image):
    image_counts = {"Ann": 1, "Bo": 3, "Al": 3, "Di": 6, "Ed": 11, datasets.MAJORITY_CLASS: 101}
    for name, count in image_counts.items():
        for number in range(1, count + 1):
            write_image(f"lfw/{name}/{name}_{number:04}.jpg", (250, 250))

    _, labels, _ = datasets.load_faces("lfw")
    assert labels.tolist() == ["Di"] * 6
    images, labels = datasets.load_lfw_large()
    assert set(labels) == {"Al", "Ann", "Di"}  # the CRC-32 of "Al" is even, and that of "Bo" is odd
    assert images.shape[1:] == (192, 176)
    assert datasets.load_majority_class().shape == (100, 192, 176)


def test_splits_mfr2_by_its_labels_file(write_image, tmp_path):
    images = [write_image(f"mfr2/Ann/Ann_{number:04}.png") for number in (1, 2, 3)]
    (tmp_path / "mfr2/mfr2_labels.txt").write_text("Ann, 1, cloth\r\nAnn, 2, no-mask\r\nAnn, 3, surgical_blue\r\n\r\n")
    unmasked_images, _, _ = datasets.load_faces("mfr2/bare")
    masked_images, _, _ = datasets.load_faces("mfr2/masked")
    assert_array_equal(unmasked_images, images[1:2])
    assert_array_equal(masked_images, images[::2])


@pytest.mark.parametrize(
    ("load", "missing_path"),
    [
        (datasets.load_yale, "CroppedYale/"),
        (datasets.load_lfw_large, "lfw/"),
        (datasets.load_baboon, "4.2.03.tiff"),
        (partial(datasets.load_faces, "orl"), "orl/"),
        (partial(datasets.load_faces, "mfr2/bare"), "mfr2/"),
    ],
)
def test_missing_data_error_gives_the_download_url(load, missing_path):
    with pytest.raises(SystemExit, match=rf"does not contain {missing_path}.* from http"):
        load()
