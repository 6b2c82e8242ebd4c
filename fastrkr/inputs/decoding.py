"""Decoding one image with Pillow."""

import io
import math
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from fastrkr.concurrency import register_fork_lock
from fastrkr.inputs.grayscale import InvalidImageError
from fastrkr.inputs.memory_limit import reserve_pixels
from fastrkr.typing import HostArray, Shape

MAX_PIXELS = 400_000_000
"""The limit for JPEG, which can be decoded downscaled. Other formats keep Pillow's, by default 179 million."""
MULTI_PAGE_NOTE = "only its first page or frame was read"

_MAX_FULL_RESOLUTION_PIXELS = 64_000_000  # up to this size, a JPEG file and its array give the same result
_MIN_REGION_CROP_PIXELS = 1 << 18
_MAX_UNRESERVED_PIXELS = 1 << 16  # 100 threads with images of this size use an eighth of the pixel budget
_MAX_PRELOADED_BYTES = 1 << 15
_JPEG_SIGNATURE = b"\xff\xd8\xff"
# A JPEG with only these keys has no EXIF data. Looking for it would add 5% to the time for a face crop.
_JFIF_INFO_KEYS = {"jfif", "jfif_version", "jfif_unit", "jfif_density"}
_UNSUPPORTED_FORMATS = "BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"
_UNDETECTED_FORMATS = *_UNSUPPORTED_FORMATS, "TGA"  # TGA has no signature, so arbitrary bytes may match it
_pillow_lock = register_fork_lock(threading.Lock())

# (swap_axes, flip_rows, flip_columns) for each EXIF orientation, applied in that order.
_EXIF_TRANSFORMS = {2: (0, 0, 1), 3: (0, 1, 1), 4: (0, 1, 0), 5: (1, 0, 0), 6: (1, 0, 1), 7: (1, 1, 1), 8: (1, 1, 0)}

EncodedImage = str | os.PathLike[str] | bytes | Image.Image
"""A path, the contents of a file, or a PIL image."""


@cache
def _register_heif() -> bool:
    if find_spec("pillow_heif") is None:
        return False
    import_module("pillow_heif").register_heif_opener()
    return True


def _is_heic(header: bytes) -> bool:
    return header[4:8] == b"ftyp" and header[8:10] in (b"he", b"mi", b"ms")


def _open_jpeg(file: IO[bytes]) -> Image.Image:
    """Open a JPEG even if it exceeds Pillow's pixel limit, as a 200-megapixel photo does. It is decoded downscaled.

    The limit is process-wide, so it is disabled only for such a file, and only while the header is read.
    """
    try:
        return JpegImageFile(file)
    except Image.DecompressionBombError:
        file.seek(0)

    with _pillow_lock:
        pixel_limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = None
        try:
            return JpegImageFile(file)
        finally:
            Image.MAX_IMAGE_PIXELS = pixel_limit


def _open_supported_format(file: IO[bytes]) -> Image.Image:
    header = file.read(12)
    file.seek(0)
    if not header:
        raise InvalidImageError("the file is empty")
    if header.startswith(_JPEG_SIGNATURE):
        return _open_jpeg(file)
    if _is_heic(header) and not _register_heif():
        raise InvalidImageError("it is a HEIC file, which requires fastrkr's 'heif' extra (pillow-heif)")

    image = Image.open(file)
    if image.format in _UNSUPPORTED_FORMATS:  # EPS would run Ghostscript
        raise UnidentifiedImageError
    return image


@contextmanager
def _translate_decoder_errors() -> Iterator[None]:
    try:
        yield
    except InvalidImageError:
        raise
    except UnidentifiedImageError:
        raise InvalidImageError("the file is not an image in a format that Pillow reads") from None
    except Exception as error:  # decoders report corrupt data through a dozen exception types
        raise InvalidImageError(f"it cannot be read: {getattr(error, 'strerror', None) or error}") from None


def _open_file(source: str | os.PathLike[str] | bytes, exit_stack: ExitStack) -> IO[bytes]:
    """Return a binary stream. A small file is read into memory at once, because every system call releases the GIL."""
    if isinstance(source, bytes):
        return io.BytesIO(source)
    file = exit_stack.enter_context(io.FileIO(source))
    prefix = file.read(_MAX_PRELOADED_BYTES)
    if len(prefix) < _MAX_PRELOADED_BYTES and not file.read(1):
        return io.BytesIO(prefix)
    file.seek(0)
    return io.BufferedReader(file)


@contextmanager
def _open_image(source: EncodedImage) -> Iterator[Image.Image]:
    """Open an image and reserve memory for its pixels. Even reading a PNG's orientation decodes them all."""
    with ExitStack() as exit_stack:
        with _translate_decoder_errors():
            if isinstance(source, Image.Image):
                image = source
            else:
                image = _open_supported_format(_open_file(source, exit_stack))
                exit_stack.callback(image.close)
                if image.width * image.height > MAX_PIXELS:
                    raise InvalidImageError(f"it has {image.width}x{image.height} pixels; the limit is {MAX_PIXELS:,}")

            if (pixel_count := image.width * image.height) > _MAX_UNRESERVED_PIXELS:
                exit_stack.enter_context(reserve_pixels(pixel_count))
            if image is source:
                with _pillow_lock:  # a lazy image that is listed twice must not be loaded by two threads at once
                    image.load()
        yield image


def _read_orientation(image: Image.Image) -> tuple[int, int, int]:
    """Return (swap_axes, flip_rows, flip_columns). The TIFF and HEIC decoders apply the orientation themselves."""
    exif: Any = {} if image.info.keys() <= _JFIF_INFO_KEYS else image.getexif()
    return (0, 0, 0) if image.format == "TIFF" else _EXIF_TRANSFORMS.get(exif.get(ExifTags.Base.Orientation), (0, 0, 0))


def read_upright_shape(source: EncodedImage) -> Shape:
    with _open_image(source) as image, _translate_decoder_errors():
        return image.size if _read_orientation(image)[0] else (image.height, image.width)


def _read_pixels(image: Image.Image, keep_color: bool) -> HostArray:
    """Return grayscale pixels, with alpha as a second channel if there is any.

    The luma weights are those of `to_grayscale`, but Pillow applies them faster. With `keep_color`, an opaque 8-bit
    color image is returned as RGB.
    """
    if image.mode.startswith(("I", "F")):  # convert("L") would clip values above 255 to white
        pixels = np.asarray(image)
        if "transparency" not in image.info:
            return pixels
        return np.dstack([pixels, pixels != image.info["transparency"]])
    if image.has_transparency_data:
        return np.asarray(image.convert("RGBA").convert("LA"))
    if keep_color and image.mode not in ("1", "L", "LAB"):
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return np.asarray(
        image.getchannel(0) if image.mode == "LAB" else image if image.mode == "L" else image.convert("L")
    )


class ImageLayout(NamedTuple):
    """The region of an upright image that an array of pixels covers."""

    shape: Shape
    """The (height, width) of the whole image."""
    extent: tuple[int, int, int, int]
    """The x, y, width and height of the region. The array is smaller than this if it was downscaled."""

    @classmethod
    def from_shape(cls, height: int, width: int) -> "ImageLayout":
        return cls((height, width), (0, 0, width, height))


class DecodedImage(NamedTuple):
    pixels: HostArray
    """The upright image: (height, width) grayscale, grayscale with alpha as a second channel, or RGB."""
    layout: ImageLayout
    note: str


def _compute_region(boxes: HostArray, shape: Shape) -> ImageLayout:
    """Return the region around `boxes`, padded for a frame's margin at any tilt and for the resampling taps."""
    padding = 0.8 * np.abs(boxes[:, 2:]).max(axis=1, keepdims=True) + 4
    image_size = np.array(shape[::-1])
    start = np.floor((boxes[:, :2] - padding).min(axis=0)).clip(0, image_size - 1)
    stop = np.ceil((boxes[:, :2] + boxes[:, 2:] + padding).max(axis=0)).clip(start + 1, image_size)
    return ImageLayout(shape, (int(start[0]), int(start[1]), int(stop[0] - start[0]), int(stop[1] - start[1])))


def _crop_region(image: Image.Image, layout: ImageLayout) -> Image.Image:
    swap_axes, flip_rows, flip_columns = _read_orientation(image)
    x, y, width, height = layout.extent
    x = layout.shape[1] - x - width if flip_columns else x
    y = layout.shape[0] - y - height if flip_rows else y
    return image.crop((y, x, y + height, x + width) if swap_axes else (x, y, x + width, y + height))


@contextmanager
def decode_image(
    source: EncodedImage,
    min_shape: Shape,
    boxes: HostArray | None = None,
    *,
    allow_downscale: bool = False,
    keep_color: bool = False,
) -> Iterator[DecodedImage]:
    """Yield the decoded image. Use its pixels inside the `with` block, which holds their memory reservation.

    In a large JPEG, only the region around the (k, 4) `boxes` is converted to grayscale. A JPEG above
    `_MAX_FULL_RESOLUTION_PIXELS`, or with `allow_downscale` any JPEG, is downscaled as long as each box keeps twice
    `min_shape`. Without `boxes`, that bound applies to the whole image.
    """
    with _open_image(source) as image:
        with _translate_decoder_errors():
            swap_axes, flip_rows, flip_columns = _read_orientation(image)
            shape = image.size if swap_axes else (image.height, image.width)
            layout = ImageLayout.from_shape(*shape)
            pixel_count = image.width * image.height
            is_multi_page = image is not source and getattr(image, "is_animated", False)

            if image is not source and (allow_downscale or pixel_count > _MAX_FULL_RESOLUTION_PIXELS):
                width, height = shape[::-1] if boxes is None else boxes[:, 2:].min(axis=0)
                factor = max(int(min(height / min_shape[0], width / min_shape[1], min(shape)) / 2), 1)
                image.draft(
                    "RGB" if keep_color else "L", (math.ceil(image.width / factor), math.ceil(image.height / factor))
                )
            elif boxes is not None and pixel_count > _MIN_REGION_CROP_PIXELS and image.format == "JPEG":
                layout = _compute_region(boxes, shape)
                image = _crop_region(image, layout)
            pixels = _read_pixels(image, keep_color)

        pixels = pixels.swapaxes(0, 1) if swap_axes else pixels
        yield DecodedImage(
            pixels[:: -1 if flip_rows else 1, :: -1 if flip_columns else 1], layout, MULTI_PAGE_NOTE * is_multi_page
        )


def is_image_file(path: str) -> bool:
    """Return whether a file has an image header. Video and data formats that Pillow only recognizes are excluded."""
    try:
        with open(path, "rb") as file:
            header = file.read(12)
            file.seek(0)
            return (
                header.startswith(_JPEG_SIGNATURE)
                or _is_heic(header)
                or Image.open(file).format not in _UNDETECTED_FORMATS
            )
    except Exception:  # after any error, the file is not known to be an image
        return False
