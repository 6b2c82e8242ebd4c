"""`RKR`'s validated options, and fitting its matcher."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any

from fastrkr.backend.offsets import compute_block_offsets, compute_offsets
from fastrkr.chunks import map_rows
from fastrkr.coding.dictionary import OPERATORS
from fastrkr.coding.kernels import needs_histograms
from fastrkr.coding.penalties import Penalty
from fastrkr.coding.preconditioners import MAX_EXACT_ROWS
from fastrkr.coding.solver import SolverParams
from fastrkr.features.fisher import check_bfld_classes
from fastrkr.features.slf import SLFExtractor
from fastrkr.inputs.cropping import MIN_SIDE
from fastrkr.inputs.feature_source import FeatureFormat
from fastrkr.inputs.image_source import ImageFormat
from fastrkr.inputs.source import Samples
from fastrkr.methods.adapters import PlugInAdapter
from fastrkr.methods.base import CachedState, ImpostorPrior, Method, MethodConfig
from fastrkr.methods.options import RKROptions
from fastrkr.methods.rkr.adapters import KernelAdapter, TransformerEncoder
from fastrkr.methods.rkr.matcher import MatcherParams, RKRMatcher
from fastrkr.plug_ins import Transformer
from fastrkr.sampling import ClassLayout
from fastrkr.typing import Array, HostArray
from fastrkr.validation import check_choice, check_shape

FEATURES_HINT = (
    "pass an SLF, None or 'precomputed'; or an object with fit and transform, such as FunctionTransformer(function)"
)


@dataclass(frozen=True, eq=False, kw_only=True)
class RKRConfig(MethodConfig):
    max_full_images: int = MAX_EXACT_ROWS
    """In a larger gallery, each probe is coded over a shortlist."""


DEFAULT_CONFIG = RKRConfig(
    impostor_prior=ImpostorPrior((0.52, 0.52, 0.46, 0.46, 0.42), (0.63, 0.58, 0.55, 0.53, 0.47), 0.03),
    min_claim_score=0,  # all classes outside a probe's shortlist have the same negative score
)


@dataclass(eq=False)
class RKRMethod(RKROptions, Method[Samples]):
    """`features` is a dict of `SLF` parameters, a transformer, or None for precomputed features."""

    config: RKRConfig = field(default=DEFAULT_CONFIG, kw_only=True)

    name = "RKR"
    version = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("operator", self.operator, OPERATORS)
        self.solver_params = SolverParams(self.tau, self.max_iter, self.tol, Penalty.create(self.penalty, self.lam))
        self.slf_params: dict[str, Any] = self.features if isinstance(self.features, dict) else {}
        if not (self.slf_params or self.features is None or isinstance(self.features, Transformer)):
            raise ValueError(f"features is {self.features!r}; {FEATURES_HINT}.")
        if self.features is not None and self.block_sizes is not None:
            raise ValueError("block_sizes requires features='precomputed'; a transformer supplies its block_sizes_.")
        if needs_histograms(self.kernel) and self.slf_params.get("bfld"):
            raise ValueError(
                f"kernel={self.kernel!r} requires histograms, but bfld features are signed; pass 'gaussian' or "
                "'linear'."
            )

        if self.encoder is None and isinstance(self.features, Transformer):
            self.encoder = TransformerEncoder(self.features, needs_histograms(self.kernel))

    @property
    def plug_ins(self) -> dict[str, PlugInAdapter]:
        return {**super().plug_ins, **({"kernel": KernelAdapter(self.kernel)} if callable(self.kernel) else {})}

    @property
    def input_format(self) -> FeatureFormat | ImageFormat:
        if self.features is None:
            return FeatureFormat(needs_histograms(self.kernel))
        if self.image_shape is None:
            return ImageFormat()
        return ImageFormat(check_shape("image_shape", self.image_shape, MIN_SIDE))

    def estimate_sample_bytes(self, shape: Any) -> int:
        extractor = SLFExtractor(shape, **self.slf_params) if self.slf_params else None
        return math.prod(shape) + 9 * (int(extractor.block_sizes.sum()) if extractor else math.prod(shape)) + 8192

    def _create_feature_extractor(self, samples: Samples) -> tuple[Callable[[Samples], Array], HostArray]:
        """Return the function from samples to features, and the features' block offsets."""
        if self.slf_params:
            extractor = SLFExtractor(samples.data.shape[1:], **self.slf_params)
            return lambda frames: extractor(frames.data), compute_offsets(extractor.block_sizes)
        if isinstance(self.encoder, TransformerEncoder) and samples.outputs is not None:
            column_count = samples.outputs.shape[1]
            return partial(self.encoder.extract_features, column_count), self.encoder.get_block_offsets(column_count)
        return attrgetter("data"), compute_block_offsets(self.block_sizes, samples.data.shape[1])

    def fit(self, samples: Samples, class_layout: ClassLayout, device: str, cache: CachedState) -> RKRMatcher:
        if bfld := self.slf_params.get("bfld"):
            check_bfld_classes(class_layout.class_indices)

        extract_features, block_offsets = self._create_feature_extractor(samples)
        params = MatcherParams(
            extract_features=extract_features,
            block_offsets=block_offsets,
            block_grid=check_shape("levels", self.slf_params["levels"][0]) if self.slf_params else None,
            bfld=bfld,
            kernel=self.kernel,
            solver_params=self.solver_params,
            operator=self.operator,
            max_full_images=self.config.max_full_images,
            has_shortlist=len(samples) > self.config.max_full_images,
        )
        item_bytes = 8 * samples.data[0].size
        (features,) = map_rows(
            lambda part: [extract_features(samples.take(part).to(device))], len(samples), item_bytes, device
        )
        return RKRMatcher.fit(params, features, class_layout, cache)
