"""The interface of a method: `Method.fit` returns a `Matcher`, which scores probes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from types import MappingProxyType
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from fastrkr.backend import to_device
from fastrkr.chunks import MergeIndex
from fastrkr.inputs.source import InputFormat, Samples, SamplesT
from fastrkr.methods.adapters import Encoder, PlugInAdapter
from fastrkr.sampling import ClassLayout
from fastrkr.typing import Array, HostArray, Shape
from fastrkr.validation import check_positive

PRIOR_CLASS_COUNTS = 1, 2, 3, 5, 10
PRIOR_RATE = 0.01

SamplesT_contra = TypeVar("SamplesT_contra", bound=Samples, contravariant=True)


class CacheMissError(Exception):
    """A cached array is missing or has the wrong dtype or shape, so the state must be fitted again."""


class CachedState(NamedTuple):
    transforms: HostArray | None = None
    """`Matcher.transforms`."""
    arrays: Mapping[str, HostArray] = MappingProxyType({})
    """The result of `Matcher.export_arrays`."""

    def load_array(self, name: str, dtype: DTypeLike, shape: tuple[int | None, ...], device: str) -> Array:
        """Validate an array, which kernels do not, and return it on `device`. None in `shape` matches any length."""
        array = self.arrays.get(name, np.empty(0))
        is_valid = array.dtype == dtype and array.ndim == len(shape) and array.size
        if not (
            is_valid and all(expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True))
        ):
            raise CacheMissError(name)

        return to_device(array, device)


class MatchOutput(NamedTuple):
    """A matcher's results for P probes against C classes. The probe axis may be padded after the last probe."""

    scores: Array
    """(C, P)."""
    sci: Array
    n_iter: Array
    converged: Array
    block_weights: Array | None = None
    """(B, P)."""
    transforms: HostArray | None = None
    """(P, 2, 3), in the coordinates of the caller's images."""


class Matcher(Protocol[SamplesT_contra]):
    """A method fitted to samples that are sorted by class. It is immutable."""

    @property
    def probe_bytes(self) -> int:
        """The working memory per probe."""

    @property
    def transforms(self) -> Array | None:
        """The (N, 2, 3) alignment of the gallery's frames, or None if the method does not align."""

    @property
    def block_grid(self) -> Shape | None:
        """The rows and columns of the leading block weights, if those tile the face."""

    def score(self, probes: SamplesT_contra) -> MatchOutput: ...

    def add_samples(self, samples: SamplesT_contra, class_layout: ClassLayout, merge_index: MergeIndex) -> Self | None:
        """Return the matcher of all `samples`, processing only `merge_index.new_indices`; or None to be refitted."""

    def select_samples(self, sample_indices: HostArray) -> Self:
        """Return the matcher of a sorted subset of the gallery, without aligning it again."""

    def export_arrays(self) -> dict[str, HostArray]:
        """Return the arrays that `Method.fit` can reuse, as `CachedState.arrays`."""


class ImpostorPrior(NamedTuple):
    """Impostor scores, for galleries that are too small to estimate them. `python -m bench.priors` derives it."""

    with_one_image: tuple[float, ...]
    """The score that `PRIOR_RATE` of impostors reach, for each of `PRIOR_CLASS_COUNTS`, on the worst of four sets."""
    with_four_images: tuple[float, ...]
    tail_scale: float
    """The scale of the exponential upper tail of impostor scores."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MethodConfig:
    """A method's private constants. They are not saved, and only tests and benchmarks override them."""

    impostor_prior: ImpostorPrior
    min_claim_score: float = -math.inf
    """A lower bound on the threshold of `verify`."""
    max_calibration_images: int | None = None
    """Calibration subsamples a larger gallery, which is conservative: impostors score higher against fewer classes."""
    recalibrates_oversized_classes: bool = True
    """Whether `add` recalibrates when an oversized class grows, because impostor scores rise with its image count."""
    min_incremental_images: int = 500
    """A smaller gallery fits in about a second, so `add` refits it and its file has no cache."""
    max_incremental_images: int = 500
    """`add` refits if it receives more new images."""
    max_incremental_growth: float = 1.05
    """`add` refits once the image count or the class count has grown by this factor since the last fit."""

    def override(self, **changes: Any) -> Self:
        """Return a copy with `changes`. A dict updates a section, as in override(fusion={"cohort_size": 1})."""
        sections = {
            name: getattr(self, name)._replace(**value) for name, value in changes.items() if type(value) is dict
        }
        return replace(self, **changes | sections)


@dataclass(eq=False, kw_only=True)
class Method(ABC, Generic[SamplesT]):
    """Validated options, which are never modified. A subclass also inherits the options of its estimator."""

    name: ClassVar[str]
    """The class name of the estimator."""
    version: ClassVar[int]
    """Increment it with any change to the scores or the transforms, so that saved galleries are refitted."""

    false_accept_rate: float | None
    memory_budget: float | None
    config: MethodConfig
    encoder: Encoder | None = None
    """The plug-in that maps frames to vectors, if any. A gallery stores its outputs."""

    def __post_init__(self) -> None:
        if self.false_accept_rate is not None:
            check_positive("false_accept_rate", self.false_accept_rate, 0.5)
        if self.memory_budget is not None:
            check_positive("memory_budget", self.memory_budget)

    @property
    def options(self) -> dict[str, Any]:
        """The constructor arguments that a gallery file stores."""
        excluded = {"device", "config", "encoder", *self.plug_ins}
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name not in excluded}

    @property
    def plug_ins(self) -> Mapping[str, PlugInAdapter]:
        """The adapters of the caller's code, by option name."""
        return {self.encoder.option: self.encoder} if self.encoder else {}

    @property
    @abstractmethod
    def input_format(self) -> InputFormat: ...

    @abstractmethod
    def estimate_sample_bytes(self, shape: Any) -> int:
        """Return the memory that `fit` needs per sample, for a resolved `InputFormat.shape`."""

    @abstractmethod
    def fit(self, samples: SamplesT, class_layout: ClassLayout, device: str, cache: CachedState) -> Matcher[SamplesT]:
        """Fit a matcher on `device` to samples on the host."""
