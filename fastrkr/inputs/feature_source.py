"""Precomputed feature rows as input. The error messages contain the phrases that scikit-learn's checks match."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastrkr.backend import as_array, get_device, get_namespace, synchronize_device, to_device, to_numpy
from fastrkr.backend.counts import get_count_dtype
from fastrkr.inputs.source import InputFormat, Samples, Source, create_empty_messages
from fastrkr.typing import ArrayLike, Images


class FeatureSource(Source[Samples]):
    """An (N, D) table. Small counts are read as uint8 or uint16, and all other values as float32."""

    def __init__(self, table: Any) -> None:
        if hasattr(table, "tocsr"):
            raise TypeError("images is sparse, and dense data is required; pass images.toarray().")
        table = as_array(table)
        if table.dtype.kind == "c":
            raise ValueError("Complex data not supported; pass real features.")
        if table.ndim != 2:
            raise ValueError(f"images has shape {table.shape}; Reshape your data to (N, D) for features='precomputed'.")
        if not table.shape[1]:
            raise ValueError(f"images has 0 feature(s) (shape={table.shape}) while a minimum of 1 is required.")

        self.items = table if table.dtype.kind in "buif" else table.astype(np.float64)
        synchronize_device(get_device(table))  # other threads read the table

    def read(self, part: slice, input_format: "FeatureFormat", device: str) -> Samples:
        if self.items.shape[1:] != input_format.shape:
            raise ValueError(
                f"X has {self.items.shape[1]} features, but RKR is expecting {input_format.shape[0]} features as input."
            )

        rows = to_device(self.items[part], device)
        rows = rows.astype(get_count_dtype(rows), copy=False)
        xp = get_namespace(rows)
        errors = create_empty_messages(len(rows))
        if rows.dtype not in (np.uint8, np.uint16):
            with np.errstate(over="ignore"):
                rows = rows.astype(np.float32)
            if input_format.requires_histograms:
                errors[to_numpy((rows < 0).any(axis=1))] = "Negative values in data; this kernel requires histograms"
            errors[to_numpy(~xp.isfinite(rows).all(axis=1))] = "it has NaN or infinite values"
            if errors.any():
                rows[xp.asarray(np.flatnonzero(errors))] = 0

        return Samples(xp.ascontiguousarray(rows), errors, create_empty_messages(len(rows)))


@dataclass(frozen=True)
class FeatureFormat(InputFormat):
    requires_histograms: bool
    """Whether a row with a negative value is invalid."""
    shape: tuple[int, ...] = (0,)

    def create_source(self, images: Images, boxes: ArrayLike | None) -> FeatureSource:
        if boxes is not None:
            raise ValueError("boxes must be None with features='precomputed'.")
        return FeatureSource(images)

    def resolve_shape(self, source: FeatureSource) -> Self:
        return self.restore_shape(source.items.shape[1:])

    def restore_shape(self, data_shape: tuple[int, ...]) -> Self:
        return replace(self, shape=data_shape)

    def generate_noise(self) -> FeatureSource:
        """Return an empty source: without a known distribution, no row is certain to be outside every class."""
        return FeatureSource(np.empty((0, *self.shape)))
