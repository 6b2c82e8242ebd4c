"""Image inputs of all formats, modes, bit depths and sizes, including corrupt and very large files."""

import gc
import io
import struct
import sys
import threading
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

from fastrkr import Identifier, synthetic
from fastrkr.inputs import decoding
from tests.commands import run_python

INVERSE_EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


@pytest.fixture(scope="module")
def model(faces):
    return Identifier(device="cpu").fit(faces.images, faces.labels)


@pytest.fixture
def probe(faces):
    """Return a probe of class 2."""
    return faces.probes[7]


def assert_identified_like(model, probe, image, box=None):
    """Assert that `image`, a converted copy of `probe`, is accepted as its class with a similar score."""
    actual, expected = model.identify([image], box), model.identify([probe])
    assert (actual.errors[0], actual.labels[0, 0], actual.accepted[0]) == ("", 2, True)
    assert_allclose(actual.scores[0, 0], expected.scores[0, 0], atol=0.2)


def save_with_orientation(upright_image, path, orientation, **options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    upright_image.transpose(INVERSE_EXIF_TRANSPOSES[orientation]).save(path, exif=exif, **options)


@pytest.mark.parametrize("orientation", INVERSE_EXIF_TRANSPOSES)
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_applies_exif_orientation(tmp_path, probe, orientation, suffix):
    path = tmp_path / f"face.{suffix}"
    save_with_orientation(Image.fromarray(probe), path, orientation, quality=98)
    for source in (path, Image.open(io.BytesIO(path.read_bytes()))):
        with decoding.decode_image(source, probe.shape) as decoded:
            assert abs(decoded.pixels.astype(int) - probe).mean() < 2
        assert decoded.layout.shape == decoding.read_upright_shape(source) == probe.shape


def test_boxes_refer_to_upright_full_size_photo(tmp_path, model, probe):
    photo = Image.new("RGB", (3000, 4000), "gray")
    photo.paste(Image.fromarray(probe).resize((1680, 1920)), (500, 1700))
    save_with_orientation(photo, tmp_path / "phone.jpg", 6)
    assert_identified_like(model, probe, tmp_path / "phone.jpg", (500, 1700, 1680, 1920))


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
@pytest.mark.parametrize(("gain", "offset"), [(257, 0), (1, 0), (16, 0), (3, 40000)])
def test_reads_16_bit_files_of_any_range(tmp_path, model, probe, suffix, gain, offset):
    Image.fromarray(probe.astype(np.uint16) * gain + offset).save(tmp_path / f"face.{suffix}")
    assert_identified_like(model, probe, tmp_path / f"face.{suffix}")


@pytest.mark.parametrize("scale", [1 / 255, 1, 1e-6, 1e9])
def test_reads_float_images_of_any_scale(tmp_path, model, probe, scale):
    Image.fromarray(probe * np.float32(scale)).save(tmp_path / "face.tif")
    assert_identified_like(model, probe, tmp_path / "face.tif")
    assert_identified_like(model, probe, probe * float(scale))


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("RGB", "bmp"),
        ("RGBA", "png"),
        ("LA", "png"),
        ("P", "png"),
        ("CMYK", "jpg"),
        ("CMYK", "tif"),
        ("P", "gif"),
        ("RGB", "webp"),
    ],
)
def test_reads_color_modes_and_formats(tmp_path, model, probe, mode, suffix):
    image = Image.fromarray(probe).convert(mode)
    image.save(tmp_path / f"face.{suffix}", quality=95)
    assert_identified_like(model, probe, tmp_path / f"face.{suffix}")
    assert_identified_like(model, probe, image)


@pytest.mark.parametrize("size", [(63, 72), (100, 100), (840, 960)])
def test_resizes_probes_of_other_sizes(model, probe, size):
    assert_identified_like(model, probe, np.asarray(Image.fromarray(probe).resize(size)))


def test_downscaling_does_not_alias(model, probe):
    checkerboard = np.indices((480, 420)).sum(axis=0) % 2
    large_image = probe.repeat(5, 0).repeat(5, 1) * 0.7 + 60 * checkerboard
    assert_identified_like(model, probe, large_image.astype(np.uint8))


def test_reads_heic_or_names_missing_extra(tmp_path, monkeypatch, model, probe):
    pillow_heif = pytest.importorskip("pillow_heif")
    path = tmp_path / "face.heic"
    pillow_heif.from_pillow(Image.fromarray(probe).convert("RGB")).save(path, quality=95)
    assert_identified_like(model, probe, path)

    monkeypatch.setattr(decoding, "_register_heif", lambda: False)
    assert "'heif' extra" in model.identify([path]).errors[0]
    assert decoding.is_image_file(path)


@pytest.mark.parametrize("suffix", ["jpg", "png", "pgm", "gif"])
def test_truncated_file_invalidates_only_its_row(tmp_path, model, probe, suffix):
    path = tmp_path / f"face.{suffix}"
    Image.fromarray(probe).save(path)
    path.write_bytes(path.read_bytes()[:900])

    matches = model.identify([probe, path, probe])
    assert [bool(error) for error in matches.errors] == [False, True, False]
    assert matches.accepted.tolist() == [True, False, True]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_decodes_200_megapixel_jpeg_in_bounded_memory(tmp_path, model, probe):
    path = tmp_path / "large.jpg"
    Image.fromarray(probe).resize((13300, 15200), Image.NEAREST).save(path)
    pillow_limit = Image.MAX_IMAGE_PIXELS
    assert_identified_like(model, probe, path)
    assert pillow_limit == Image.MAX_IMAGE_PIXELS

    code = """
import re, sys
from fastrkr.inputs.decoding import decode_image
read_peak_memory = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
baseline = read_peak_memory()
with decode_image(sys.argv[1], (96, 84)):
    print(read_peak_memory() - baseline)
"""
    assert int(run_python("-c", code, path)) < 40_000  # kB; the full-size pixels would take 200,000


def test_images_above_pixel_limit_are_rejected_before_decoding(tmp_path, model, probe):
    jpeg_path, pgm_path = tmp_path / "face.jpg", tmp_path / "face.pgm"
    Image.fromarray(probe).save(jpeg_path)
    actual_size, declared_size = struct.pack(">HH", 96, 84), struct.pack(">HH", 60000, 60000)
    jpeg_path.write_bytes(jpeg_path.read_bytes().replace(actual_size, declared_size, 1))
    pgm_path.write_bytes(b"P5 60000 60000 255\n" + bytes(99))

    assert ["limit" in error for error in model.identify([jpeg_path, pgm_path]).errors] == [True, True]


@pytest.mark.filterwarnings("ignore::fastrkr.exceptions.CropWarning")
def test_textures_and_patterns_are_not_accepted(model, rng):
    y, x = np.indices((96, 84))
    textures = synthetic.occlude(np.zeros((12, 84, 84), np.uint8), 1, rng)[:, ::-1]
    images = [
        textures[0],
        rng.random((96, 84)),
        np.sin(x / 2 + y / 5),
        (x // 8 + y // 8) % 2,
        x + y,
        np.hypot(x - 40, y - 50) % 9,
    ]

    matches = model.identify(images)
    assert not matches.errors.any()
    assert not matches.accepted.any()


def test_single_image_classes_outrank_class_with_500_images():
    majority_images, majority_labels = synthetic.faces(1, 500, seed=8)
    images, labels = synthetic.faces(6, 2, seed=9)
    model = Identifier().fit([*majority_images, *images[::2]], [*majority_labels, *(labels[::2] + 1)])

    matches = model.identify(images[1::2], top_k=7)
    assert_array_equal(matches.labels[:, 0], range(1, 7))
    assert (np.sort(matches.labels) == np.arange(7)).all()


def test_repeated_single_probe_calls_leak_no_memory_or_threads(model, probe):
    def measure_usage(call_count):
        for _ in range(call_count):
            model.identify([probe])
        # Python's free lists and its attribute cache are bounded, but fill slowly.
        gc.collect()
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        return tracemalloc.get_traced_memory()[0], threading.active_count()

    tracemalloc.start()
    initial_bytes, initial_thread_count = measure_usage(20)
    final_bytes, final_thread_count = measure_usage(150)
    tracemalloc.stop()

    assert final_bytes < initial_bytes + 10_000
    assert final_thread_count == initial_thread_count
