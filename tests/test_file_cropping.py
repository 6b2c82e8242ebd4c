"""An image file gives the same frames as its decoded array, on every fast path for reading files."""

from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image, ImageOps

from fastrkr.inputs import decoding
from fastrkr.inputs.image_source import ImageFormat, ImageSource


def read_frames(images, boxes=None):
    return ImageSource(images, boxes).read(slice(0, len(images)), ImageFormat((96, 84), 24), "cpu")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_large_jpeg_is_decoded_once_for_several_boxes(monkeypatch, tmp_path, rng, orientation):
    path = tmp_path / "a.jpg"
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(rng.integers(0, 256, (700, 900, 3), np.uint8)).save(path, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    open_spy = Mock(wraps=decoding._open_supported_format)
    monkeypatch.setattr(decoding, "_open_supported_format", open_spy)

    for boxes in ([(300.5, 250, 120, 131), (330, 420.25, 30, 33), (310, 300, 5, 5)], [(-10, 600, 84, 96)]):
        actual = read_frames([str(path)] * len(boxes), boxes)
        expected = read_frames(np.stack([upright] * len(boxes)), boxes)
        assert_array_equal(actual.errors, expected.errors)
        assert_array_equal(actual.image_shapes, expected.image_shapes)
        assert_array_equal(actual.data[:2], expected.data[:2])  # the third box is too small to be valid
    assert open_spy.call_count == 2


def test_small_files_of_mixed_shapes_and_dtypes_match_their_arrays(tmp_path, rng):
    images = [rng.integers(0, 256, (20 + i % 3, 20), np.uint8).astype("u2" if i % 5 == 0 else "u1") for i in range(70)]
    paths = [tmp_path / f"{index}.png" for index in range(70)]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path)
    paths[40].write_bytes(b"")

    frames = read_frames(paths)
    assert np.flatnonzero(frames.errors).tolist() == [40]
    for index in set(range(70)) - {40}:
        assert_array_equal(frames.data[index], read_frames(images[index][None]).data[0])
