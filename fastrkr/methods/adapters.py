"""The base classes through which a gallery calls and fingerprints a method's plug-ins."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from fastrkr.inputs.image_source import ImageFormat
from fastrkr.plug_ins import Fingerprint, generate_fingerprint_faces, get_plug_in_name
from fastrkr.typing import HostArray, Rows


@dataclass(frozen=True)
class PlugInAdapter(ABC):
    option: ClassVar[str]
    """The estimator parameter that holds the plug-in."""
    plug_in: Any

    @property
    def name(self) -> str:
        return get_plug_in_name(self.plug_in)

    @abstractmethod
    def create_fingerprint_inputs(self, input_format: Any, matcher: Any) -> HostArray: ...

    @abstractmethod
    def compute_fingerprint(self, inputs: HostArray) -> Fingerprint: ...


@dataclass(frozen=True)
class Encoder(PlugInAdapter):
    """A plug-in that maps frames to vectors."""

    is_fitted: bool = field(default=False, kw_only=True)

    def fit(self, pixels: HostArray, class_indices: HostArray, rows: Rows = slice(None)) -> Self:
        """Return an encoder fitted to pixels[rows], or `self` if fitting does not change its outputs."""
        return self

    @abstractmethod
    def encode(self, pixels: HostArray, column_count: int | None = None) -> HostArray:
        """Return one row per frame, and raise unless it has `column_count` columns, if that is given."""

    def create_fingerprint_inputs(self, input_format: ImageFormat, matcher: object) -> HostArray:
        return generate_fingerprint_faces(input_format.shape, input_format.margin)

    def compute_fingerprint(self, inputs: HostArray) -> Fingerprint:
        return Fingerprint(self.name, inputs, self.encode(inputs), [])
