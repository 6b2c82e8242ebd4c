"""The SLF transformer."""

from collections.abc import Sequence
from dataclasses import astuple
from itertools import takewhile
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from fastrkr.backend import get_device, get_device_backend, get_namespace, to_device, to_numpy, use_device
from fastrkr.backend.offsets import compute_offsets
from fastrkr.chunks import split_into_chunks
from fastrkr.device_selection import DeviceSelection, restore_selection, select_device
from fastrkr.features.fisher import Discriminants, check_bfld_classes
from fastrkr.features.pooling import Grids
from fastrkr.features.slf import SLFExtractor
from fastrkr.gallery.labels import check_labels, encode_labels
from fastrkr.inputs.image_source import BLANK_ERROR, ImageFormat, ImageSource
from fastrkr.inputs.source import Frames
from fastrkr.ops.check_cases import KERNEL_SUITE
from fastrkr.typing import Array, ArrayLike, Images, Shape

_DEFAULT_RADIUS = 2


class SLF(TransformerMixin, BaseEstimator):
    """Statistical local features: histograms of local binary patterns under multi-partition max pooling.

    Parameters
    ----------
    levels : sequence of (rows, columns), default ((5, 4),)
        The grid of blocks on each level.
    n_bins : int, default 16
        The number of bins per histogram, at most 59.
    sub_blocks : sequence of (rows, columns), optional
        The grid of sub-blocks in each block, per level. The default is the paper's: 2x2 on the first two levels, and
        then 1x1.
    box_ratios : sequence of float, optional
        The ratio of the sliding box's side to its sub-block's, per level. The default is the paper's: 1, and then 0.5.
    radius : int, default 2
        The distance to the eight neighbors, in pixels.
    pattern : str, default "lbp"
        "lbp"; "gabor", for binary patterns of 40 Gabor magnitudes; or "orientation", for the gradient orientation.
    pooling : str, default "max"
        "max" or "sum", over the positions of the sliding box.
    bfld : int, optional
        The number of Fisher discriminants per block, which `fit` learns from the labels. The features are then signed
        floats. At least one class must have two images.
    device : str, default "auto"
        "auto", "cpu", "cuda" or "cuda:N".

    Attributes
    ----------
    image_shape_ : (height, width)
        The most common image shape in `fit`. Images of other shapes are resampled to it.
    block_sizes_ : (B,) array
        The number of output columns in each block.
    """

    __module__ = "fastrkr"  # the public name, which pickles store

    def __init__(
        self,
        levels: Grids = ((5, 4),),
        n_bins: int = 16,
        *,
        sub_blocks: Grids | None = None,
        box_ratios: Sequence[float] | None = None,
        radius: int = _DEFAULT_RADIUS,
        pattern: str = "lbp",
        pooling: str = "max",
        bfld: int | None = None,
        device: str = "auto",
    ) -> None:
        self.levels = levels
        self.n_bins = n_bins
        self.sub_blocks = sub_blocks
        self.box_ratios = box_ratios
        self.radius = radius
        self.pattern = pattern
        self.pooling = pooling
        self.bfld = bfld
        self.device = device

    @classmethod
    def four_level(cls, **params: Any) -> Self:
        """Return the paper's configuration for misaligned faces: four levels and 30 bins.

        Parameters
        ----------
        **params
            Any parameters of `SLF`, including overrides of `levels` and `n_bins`.

        Returns
        -------
        SLF
        """
        return cls(**{"levels": ((5, 4), (3, 2), (4, 2), (2, 1)), "n_bins": 30, **params})

    def _get_feature_params(self) -> dict[str, Any]:
        if self.pattern == "orientation" and self.radius != _DEFAULT_RADIUS:
            raise ValueError(f"radius is {self.radius!r}, but pattern='orientation' has no radius; omit it.")
        return {name: getattr(self, name) for name in SLF._get_param_names() if name != "device"}

    @property
    def _is_custom(self) -> bool:
        """Whether this is a subclass that overrides how features are computed."""
        subclasses = takewhile(lambda subclass: subclass is not SLF, type(self).__mro__)
        return any(name in vars(subclass) for subclass in subclasses for name in ("fit", "transform", "fit_transform"))

    def fit(self, images: Images, y: ArrayLike | None = None) -> Self:
        """Record the image shape, and with `bfld` learn the discriminants. Without `bfld`, fitting is optional.

        Parameters
        ----------
        images : array or iterable
            As for `Identifier.fit`.
        y : array-like, optional
            The class labels, which `bfld` requires.

        Returns
        -------
        self
        """
        source = ImageSource(images)
        device = select_device(self.device, [KERNEL_SUITE]).device
        shape = source.get_most_common_shape()
        block_sizes = SLFExtractor(shape, **self._get_feature_params()).block_sizes
        discriminants = None
        if self.bfld:
            class_indices = encode_labels(check_labels(y, len(source)))[1]
            check_bfld_classes(class_indices)
            counts = to_numpy(self._compute_counts(source, shape, device))
            discriminants = Discriminants.fit(counts, compute_offsets(block_sizes), class_indices, self.bfld)

        # The fitted attributes hold only built-in types and arrays, so that a pickle names no private class.
        self.block_sizes_ = discriminants.block_sizes if discriminants else block_sizes
        self.image_shape_ = shape
        self.device_: str = device
        self._fitted_params = repr(self._get_feature_params())
        self._requested_device = self.device
        self._discriminant_arrays = astuple(discriminants) if discriminants else ()
        return self

    def transform(self, images: Images) -> Array:
        """Return the features of each image, with the blocks concatenated.

        Parameters
        ----------
        images : array or iterable
            As for `Identifier.fit`.

        Returns
        -------
        (N, D) array
            On the device of `images`: counts in the narrowest unsigned dtype that holds them, or float32 with `bfld`.
        """
        source = ImageSource(images)
        if getattr(self, "_fitted_params", None) not in (None, repr(self._get_feature_params())):
            raise NotFittedError("A parameter of this SLF changed since it was fitted; call fit again.")
        if self.bfld and not hasattr(self, "_discriminant_arrays"):
            raise NotFittedError("This SLF has bfld set and is not fitted; call fit(images, labels) first.")

        shape = self.image_shape_ if hasattr(self, "image_shape_") else source.get_most_common_shape()
        counts = self._compute_counts(source, shape, self._select_device())
        if not self.bfld:
            return counts
        return to_device(Discriminants(*self._discriminant_arrays)(to_numpy(counts)), get_device(counts))

    def _select_device(self) -> str:
        """Return the device to use. A fitted transformer keeps its device, unless this process cannot use it."""
        if getattr(self, "_requested_device", None) != self.device:
            return select_device(self.device, [KERNEL_SUITE]).device
        selection = DeviceSelection(self.device_, self.device == "auto")
        if selection.is_unavailable or selection.is_automatic:  # `fit` has already warned about a requested GPU
            self.device_ = restore_selection(selection, [KERNEL_SUITE]).device
        return self.device_

    def _compute_counts(self, source: ImageSource, shape: Shape, device: str) -> Array:
        extractor = SLFExtractor(shape, **self._get_feature_params())
        output_device = get_device(source.items)
        with use_device(output_device):
            out = get_namespace(source.items).empty(
                (len(source), int(extractor.block_sizes.sum())), extractor.partition.dtype
            )

        def read_chunk(part: slice) -> tuple[slice, Frames]:
            frames = source.read(part, ImageFormat(shape), device)
            source.raise_for_errors(np.where(frames.errors == BLANK_ERROR, "", frames.errors), part.start)
            return part, frames

        def store_counts(chunk: tuple[slice, Frames]) -> None:
            part, frames = chunk
            counts = to_device(extractor(frames.data), output_device)
            with use_device(output_device):
                out[part] = counts

        parts = split_into_chunks(len(source), 8 * shape[0] * shape[1], device)
        list(get_device_backend(device).map_loaded(read_chunk, store_counts, parts, device))
        return out

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = bool(self.bfld)
        tags.transformer_tags.preserves_dtype = []
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags
