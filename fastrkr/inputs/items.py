"""Normalizing the items of an image collection, and batching an iterator of them."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np
from PIL import Image

from fastrkr.backend import as_array, is_foreign_gpu_array
from fastrkr.inputs.grayscale import InvalidImageError

ENCODED_TYPES = (str, os.PathLike, bytes, Image.Image)
"""The item types that are decoded with Pillow."""

_MAX_BATCH_ITEMS = 4096
_MAX_BATCH_BYTES = 256 << 20
_BATCH_TIMEOUT_SECONDS = 0.1  # a slow source, such as a camera, then has its incomplete batch identified


def is_lazy(images: object) -> bool:
    """Return whether `images` is an iterable of unknown, and possibly infinite, length. A single item raises."""
    is_single_item = isinstance(images, (*ENCODED_TYPES, bytearray, memoryview, Mapping)) or hasattr(images, "read")
    if is_single_item or not (isinstance(images, Iterable) or hasattr(images, "__dlpack__")):
        raise TypeError(f"images is a single {type(images).__name__}; pass a list of images or paths, or an array.")

    return not (isinstance(images, Sized) or hasattr(images, "__array__") or hasattr(images, "__dlpack__"))


def _read_file(file: Any) -> bytes | InvalidImageError:
    try:
        if file.seekable():
            file.seek(0)  # as Pillow does, so that a buffer that was just written can be read
        data = file.read()
    except UnicodeDecodeError:
        data = ""
    except (OSError, ValueError) as error:
        return InvalidImageError(f"it cannot be read: {error}")
    return data if isinstance(data, bytes) else InvalidImageError("it is a file opened in text mode; use 'rb'")


def materialize_item(item: Any) -> object:
    """Return `item` in a form that any thread can read at any later time."""
    if isinstance(item, (str, np.ndarray)):
        return item
    if isinstance(item, bytearray | memoryview):
        return bytes(item)
    if hasattr(item, "read") and hasattr(item, "seekable"):
        return _read_file(item)
    # A GPU array is converted to CuPy here, on the thread whose stream produced it.
    return as_array(item) if is_foreign_gpu_array(item) else item


def copy_item(item: Any) -> object:
    """Return a materialized copy of `item`, so that the iterator that yielded it may overwrite or close it."""
    item = materialize_item(item)
    if isinstance(item, Image.Image):
        try:
            return item.copy()
        except Exception as error:  # decoders report corrupt data through many exception types
            return InvalidImageError(f"it cannot be read: {error}")
    return as_array(item).copy() if hasattr(item, "__dlpack__") else item


def _estimate_item_bytes(item: Any) -> int:
    if isinstance(item, Image.Image):
        return 4 * item.width * item.height
    return len(item) if isinstance(item, bytes) else getattr(item, "nbytes", 0)


def iter_batches(images: Iterable[object]) -> Iterator[list[object]]:
    """Yield lists of copied items. Their size doubles from 1, so the first results do not wait for later images."""
    batch: list[object] = []
    max_items = 1
    batch_bytes = 0
    deadline = 0.0
    for item in images:
        if not batch:
            deadline = time.monotonic() + _BATCH_TIMEOUT_SECONDS
        batch.append(copy_item(item))
        batch_bytes += _estimate_item_bytes(batch[-1])
        if len(batch) == max_items or batch_bytes > _MAX_BATCH_BYTES or time.monotonic() > deadline:
            yield batch
            max_items = min(2 * max_items, _MAX_BATCH_ITEMS)
            batch = []
            batch_bytes = 0
    if batch:
        yield batch
