"""Cropping, resampling and converting images into frames."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from fastrkr import ops
from fastrkr.inputs.image_source import ImageFormat, ImageSource


def read_pixels(images, boxes, shape, margin=0, device="cpu"):
    frames = ImageSource(images, boxes).read(slice(0, len(images)), ImageFormat(shape, margin), device)
    return ops.to_numpy(frames.data)


@pytest.mark.parametrize("box", [(20, 18, 44, 50), (14.5, 12.25, 55.5, 70), (30, 30, 12, 15)])
def test_resampling_matches_pillow(device, faces, box):
    x, y, width, height = box
    image = Image.fromarray(faces.images[0]).convert("F")
    expected = np.clip(image.resize((21, 24), Image.BICUBIC, (x, y, x + width, y + height)), 0, 255)
    assert_allclose(read_pixels(faces.images[:1], box, (24, 21), device=device)[0], expected, atol=0.51)


def test_pixels_outside_image_replicate_edge(device, rng):
    images = rng.integers(0, 256, (2, 14, 12), np.uint8)
    padded = np.pad(images, ((0, 0), (9, 9), (9, 9)), "edge")
    actual = read_pixels(images, [(-2, -1, 12, 14), (3, 2, 12, 14)], (14, 12), 4, device)
    assert_array_equal(actual, [padded[0, 4:26, 3:23], padded[1, 7:29, 8:28]])


def test_color_stack_list_and_pil_images_give_equal_frames(rng):
    color_images = rng.integers(0, 256, (3, 40, 30, 3), np.uint8)
    boxes = rng.uniform(10, 14, (3, 4))
    pil_images = list(map(Image.fromarray, color_images))

    expected = read_pixels(np.stack([image.convert("L") for image in pil_images]), boxes, (20, 18))
    for images in (color_images, list(color_images), pil_images):
        assert_array_equal(read_pixels(images, boxes, (20, 18)), expected)


@pytest.mark.parametrize("convert", [lambda x: x / 255, np.float32, lambda x: x.astype(np.uint16) * 4 + 30000])
def test_other_dtypes_are_rescaled_to_uint8_range(device, convert):
    ramp = np.arange(256, dtype=np.uint8).reshape(1, 16, 16)
    assert_array_equal(read_pixels(convert(ramp), None, (16, 16), device=device), ramp)
