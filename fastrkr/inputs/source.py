"""The interface that images and precomputed features share: sources, and the samples that they are read into."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeVar

import numpy as np

from fastrkr.backend import get_device_backend, get_namespace, to_device
from fastrkr.chunks import split_into_chunks
from fastrkr.typing import Array, ArrayLike, HostArray, Images, Rows


def create_empty_messages(count: int) -> HostArray:
    return np.full(count, "", object)


@dataclass(frozen=True, eq=False)
class Samples:
    """N samples. Every field has one row per sample, and only `data` may be on a GPU."""

    data: Array
    """(N, D) features, or (N, height + 2 margin, width + 2 margin) uint8 pixels in `Frames`."""
    errors: HostArray
    """(N,) objects: why the sample is invalid, or "". The data of an invalid sample is meaningless."""
    notes: HostArray
    """(N,) objects: which part of a valid input was not read, or ""."""
    outputs: HostArray | None = field(default=None, kw_only=True)
    """(N, d): the outputs of the method's encoder plug-in, if they have been computed."""

    def __len__(self) -> int:
        return len(self.data)

    def take(self, indices: Rows) -> Self:
        """Return the samples at `indices`, which must be a slice unless `data` is on the host."""
        return type(self)(**{name: column[indices] for name, column in vars(self).items() if column is not None})

    def to(self, device: str) -> Self:
        return replace(self, data=to_device(self.data, device))


@dataclass(frozen=True, eq=False)
class Frames(Samples):
    """Grayscale crops of one size."""

    boxes: HostArray
    """(N, 5): the x, y, width, height and tilt of each face, in the caller's image."""
    image_shapes: HostArray
    """(N, 2): the height and width of the caller's image."""


SamplesT = TypeVar("SamplesT", bound=Samples)


def concatenate_samples(parts: Sequence[SamplesT]) -> SamplesT:
    if len(parts) == 1:
        return parts[0]

    columns = {
        name: get_namespace(column).concatenate([getattr(part, name) for part in parts])
        for name, column in vars(parts[0]).items()
        if column is not None
    }
    return type(parts[0])(**columns)


class Source(ABC, Generic[SamplesT]):
    """The caller's inputs, validated as a whole. Each item is validated when it is read."""

    items: Any
    """An array with the batch axis first, or a list."""

    def __len__(self) -> int:
        return len(self.items)

    @abstractmethod
    def read(self, part: slice, input_format: Any, device: str) -> SamplesT:
        """Return the items in `part` on `device`, in a resolved format of the type that created this source."""

    def describe_item(self, index: int) -> str:
        """Return the name of an item in error messages."""
        return f"images[{index}]"

    def get_paths(self) -> HostArray:
        """Return (N,) objects: the absolute path of each item that is a path, and otherwise ""."""
        return create_empty_messages(len(self))

    def raise_for_errors(self, errors: HostArray, start: int = 0) -> None:
        """Raise for the first invalid item. `errors` belong to the items from index `start` on."""
        if len(invalid := np.flatnonzero(errors != "")):
            name = self.describe_item(start + int(invalid[0]))
            raise ValueError(f"{name} is invalid: {errors[invalid[0]]}. Replace or remove it.")

    def read_all(self, input_format: "InputFormat", device: str, *, strict: bool = True) -> SamplesT:
        """Read a non-empty source on `device`, and return it on the host. If `strict`, an invalid item raises."""

        def read_chunk(part: slice) -> SamplesT:
            samples = self.read(part, input_format, device)
            if strict:
                self.raise_for_errors(samples.errors, part.start)
            return samples

        parts = split_into_chunks(len(self), 8 * math.prod(input_format.shape), device)
        chunks = get_device_backend(device).map_loaded(read_chunk, lambda samples: samples.to("cpu"), parts, device)
        return concatenate_samples(list(chunks))


class InputFormat(ABC):
    """The inputs that a method accepts, and the shape that they are converted to."""

    shape: tuple[int, ...]
    """The shape of one sample, without any margin. It is all zeros until it is resolved."""

    @abstractmethod
    def create_source(self, images: Images, boxes: ArrayLike | None) -> Source[Any]: ...

    def iter_sources(self, images: Images, boxes: ArrayLike | None) -> Iterator[Source[Any]]:
        """Return the inputs as consecutive sources, so that an iterator of images is consumed on demand."""
        return iter([self.create_source(images, boxes)])

    @abstractmethod
    def resolve_shape(self, source: Any) -> Self:
        """Return this format with the shape for a new gallery of the items in `source`."""

    @abstractmethod
    def restore_shape(self, data_shape: tuple[int, ...]) -> Self:
        """Return this format with the shape of stored samples. `data_shape` includes any margin."""

    @abstractmethod
    def generate_noise(self) -> Source[Any]:
        """Return inputs that belong to no class, whose scores are a lower bound on the threshold. It may be empty."""
