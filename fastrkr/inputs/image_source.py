"""The caller's images and boxes, read one chunk at a time into frames of one size."""

import copy
import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from fastrkr.backend import as_array, get_device, get_device_backend, synchronize_device, to_device, to_numpy
from fastrkr.concurrency import register_fork_lock
from fastrkr.features.filters import blur
from fastrkr.inputs.boxes import check_boxes, get_per_image_boxes, to_box_array
from fastrkr.inputs.cropping import MIN_SIDE, crop_items, crop_stack, to_image_array
from fastrkr.inputs.decoding import read_upright_shape
from fastrkr.inputs.grayscale import InvalidImageError, is_image_shape
from fastrkr.inputs.items import ENCODED_TYPES, copy_item, is_lazy, iter_batches, materialize_item
from fastrkr.inputs.source import Frames, InputFormat, Source, concatenate_samples
from fastrkr.typing import Array, ArrayLike, HostArray, Images, Shape

BLANK_ERROR = "all of its pixels are equal, or transparent"

# Pixels per conversion step, which bound the temporaries of grayscale conversion.
_MAX_CPU_PIXELS = 1 << 22
_MAX_GPU_PIXELS = 1 << 28
_ITEMS_PER_TASK = 32
_MAX_INFERRED_SIDE = 256  # in a larger face, a binary pattern of radius 2 encodes only noise
_NOISE_IMAGE_COUNT = 32

# A file this small takes longer in Python than in its decoder. Threads that read such files concurrently only contend
# for the GIL, so a lock serializes the reading, and the other threads compute meanwhile.
_MAX_SMALL_FILE_BYTES = 8000
_small_file_lock = register_fork_lock(threading.Lock())


def _is_small_file(item: object) -> bool:
    if isinstance(item, str | os.PathLike):
        with suppress(OSError, ValueError):
            return os.stat(item).st_size <= _MAX_SMALL_FILE_BYTES
    return isinstance(item, bytes) and len(item) <= _MAX_SMALL_FILE_BYTES


def _is_image_stack(array: Array) -> bool:
    is_color_image = array.ndim == 3 and array.shape[2] in (1, 3, 4)
    return array.dtype.kind in "buif" and is_image_shape(array.shape[1:]) and not is_color_image


def _read_item_shape(item: object) -> Shape | None:
    try:
        return read_upright_shape(item) if isinstance(item, ENCODED_TYPES) else to_image_array(item).shape[:2]
    except InvalidImageError:
        return None


class ImageSource(Source[Frames]):
    """Images with optional boxes. There is one item per box, or per image if there are no boxes."""

    boxes: HostArray | None = None
    """(N, 5): each item's box and tilt."""
    image_indices: HostArray | None = None
    """(N,): each item's index in `images`, or None if every image has one item."""

    def __init__(self, images: Images, boxes: ArrayLike | None = None, index_offset: int = 0) -> None:
        """`index_offset` is the index of the first image among all that the caller passed."""
        if is_lazy(images):
            images = list(map(copy_item, cast(Iterable[object], images)))
        items: Any = as_array(images) if hasattr(images, "__array__") or hasattr(images, "__dlpack__") else images
        self.is_stack = hasattr(items, "dtype") and items.dtype.kind not in "OUS" and items.shape != (0,)
        self.items = items if self.is_stack else list(map(materialize_item, items))
        if self.is_stack and not _is_image_stack(items):
            raise ValueError(
                f"images has shape {items.shape} and dtype {items.dtype}; pass real numbers of shape (N, height, "
                "width) or (N, height, width, channels). For one image, pass [image]."
            )
        for device in set(map(get_device, [items] if self.is_stack else self.items)) - {"cpu"}:
            synchronize_device(device)  # other threads read the items

        self.index_offset = index_offset
        self.image_count = len(self)
        if boxes is not None:
            self.boxes, self.image_indices = check_boxes(boxes, len(self))
        if self.image_indices is not None:
            image_list = list(self.items)  # all boxes of an image share one object, so that it is decoded once
            self.items = [image_list[index] for index in self.image_indices.tolist()]
            self.is_stack = False

    def get_boxes(self, index: int | slice) -> HostArray | None:
        return None if self.boxes is None else self.boxes[index]

    def select(self, indices: HostArray, boxes: HostArray | None = None) -> Self:
        """Return a source of the items at `indices`. `boxes`, if given, replace their boxes."""
        subset = copy.copy(self)
        subset.is_stack = False
        subset.items = [self.items[index] for index in indices.tolist()]
        if boxes is not None:
            subset.boxes = to_box_array(boxes)
        elif self.boxes is not None:
            subset.boxes = self.boxes[indices]
        subset.image_indices = indices if self.image_indices is None else self.image_indices[indices]
        return subset

    def get_path(self, index: int) -> str:
        """Return the path of an item as the caller passed it, or "" if the item is not a path."""
        item = None if self.is_stack else self.items[index]
        return os.fsdecode(item) if isinstance(item, str | os.PathLike) else ""

    def describe_item(self, index: int) -> str:
        image_index = index if self.image_indices is None else int(self.image_indices[index])
        path = self.get_path(index)
        return super().describe_item(self.index_offset + image_index) + (path and f" ({path})")

    def get_paths(self) -> HostArray:
        return np.array([path and str(Path(path).absolute()) for path in map(self.get_path, range(len(self)))], object)

    def get_most_common_shape(self) -> Shape:
        """Return the mode of the box shapes, or of the image shapes without boxes. The median breaks a tie."""
        if self.boxes is not None:
            sides = np.nan_to_num(self.boxes[:, 2:4]).clip(0, 1 << 15).round().astype(int)
            shapes = [(height, width) for width, height in sides.tolist()]
        elif self.is_stack:
            shapes = [self.items.shape[1:3]]
        else:
            shapes = [shape for shape in map(_read_item_shape, self.items) if shape]

        counts = Counter(shape for shape in shapes if min(shape) >= MIN_SIDE)
        max_count = max(counts.values(), default=0)
        modes = sorted(shape for shape, count in counts.items() if count == max_count)
        return modes[len(modes) // 2] if modes else (96, 84)  # no item is valid, which reading them reports

    def read(self, part: slice, input_format: "ImageFormat", device: str) -> Frames:
        chunks = self._read_stack(part, input_format, device) if self.is_stack else self._read_items(part, input_format)
        frames = concatenate_samples(chunks).to(device)
        faces = input_format.remove_margin(frames.data)
        is_blank = to_numpy(faces.min(axis=(1, 2)) == faces.max(axis=(1, 2)))  # synchronizes the device
        frames.errors[is_blank & (frames.errors == "")] = BLANK_ERROR
        return frames

    def _read_stack(self, part: slice, input_format: "ImageFormat", device: str) -> list[Frames]:
        step = max((_MAX_CPU_PIXELS if device == "cpu" else _MAX_GPU_PIXELS) // max(self.items[:1].size, 1), 1)
        return [
            crop_stack(
                to_device(self.items[rows], device), self.get_boxes(rows), input_format.shape, input_format.margin
            )
            for rows in _split_slice(part, step)
        ]

    def _read_items(self, part: slice, input_format: "ImageFormat") -> list[Frames]:
        def read_task(rows: slice) -> Frames:
            return crop_items(self.items[rows], self.get_boxes(rows), input_format.shape, input_format.margin)

        tasks = _split_slice(part, _ITEMS_PER_TASK)
        if len(tasks) > 1 and all(_is_small_file(self.items[task.start]) for task in tasks):
            with _small_file_lock:
                return [read_task(part)]

        return list(get_device_backend("cpu").map_chunks(read_task, tasks))


def _split_slice(part: slice, step: int) -> list[slice]:
    return [slice(start, min(start + step, part.stop)) for start in range(part.start, part.stop, step)]


def _iter_lazy_sources(images: Iterable[object], boxes: ArrayLike | None) -> Iterator[ImageSource]:
    per_image_boxes = get_per_image_boxes(boxes)
    hint = "pass one (x, y, width, height) for all images, or one per image"
    start = 0
    for batch in iter_batches(images):
        stop = start + len(batch)
        if per_image_boxes is not None and stop > len(per_image_boxes):
            raise ValueError(f"boxes has {len(per_image_boxes)} rows for at least {stop} images; {hint}.")
        yield ImageSource(batch, boxes if per_image_boxes is None else per_image_boxes[start:stop], start)
        start = stop

    if per_image_boxes is not None and start < len(per_image_boxes):
        raise ValueError(f"boxes has {len(per_image_boxes)} rows for {start} images; {hint}.")
    if not start:
        yield ImageSource([])


@dataclass(frozen=True)
class ImageFormat(InputFormat):
    shape: Shape = (0, 0)
    margin: int = 0
    """Pixels of context on each side of the face, for alignment."""

    def create_source(self, images: Images, boxes: ArrayLike | None) -> ImageSource:
        return ImageSource(images, boxes)

    def iter_sources(self, images: Images, boxes: ArrayLike | None) -> Iterator[Source[Frames]]:
        if is_lazy(images):
            return _iter_lazy_sources(cast(Iterable[object], images), boxes)
        return super().iter_sources(images, boxes)

    def resolve_shape(self, source: ImageSource) -> Self:
        if any(self.shape):
            return self

        height, width = source.get_most_common_shape()
        scale = min(_MAX_INFERRED_SIDE / max(height, width), 1)
        return replace(self, shape=(max(round(height * scale), MIN_SIDE), max(round(width * scale), MIN_SIDE)))

    def restore_shape(self, data_shape: tuple[int, ...]) -> Self:
        height, width = data_shape
        return replace(self, shape=(height - 2 * self.margin, width - 2 * self.margin))

    def remove_margin(self, pixels: Array) -> Array:
        height, width = self.shape
        return pixels[:, self.margin : self.margin + height, self.margin : self.margin + width]

    def generate_noise(self) -> ImageSource:
        """Return Gaussian noise images, from fine to coarse."""
        noise = np.random.default_rng(0).standard_normal((_NOISE_IMAGE_COUNT, *self.shape), np.float32)
        textures = np.stack(list(map(blur, noise, np.geomspace(0.3, 6, len(noise)))))
        pixels = 128 + 45 * textures / textures.std(axis=(1, 2), keepdims=True)
        return ImageSource(pixels.clip(0, 255).astype(np.uint8))
