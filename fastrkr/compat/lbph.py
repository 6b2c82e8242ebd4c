"""A drop-in replacement for OpenCV's LBPH face recognizer."""

import os
import sys
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any, TypeVar

import numpy as np

from fastrkr.backend import (
    as_array,
    get_device,
    get_device_backend,
    get_namespace,
    synchronize_device,
    to_device,
    to_numpy,
    use_device,
)
from fastrkr.chunks import split_into_chunks
from fastrkr.compat import lbph_file
from fastrkr.device_selection import DeviceSelection, restore_selection, select_device
from fastrkr.features.lbph import HistogramIndex, LBPHParams, compute_histograms
from fastrkr.ops.check_cases import KERNEL_SUITE
from fastrkr.typing import Array, ArrayLike, HostArray
from fastrkr.validation import check_integer

ResultT = TypeVar("ResultT")

NO_THRESHOLD = sys.float_info.max


def _check_params(radius: int, neighbors: int, grid_x: int, grid_y: int) -> LBPHParams:
    return LBPHParams(
        check_integer("radius", radius, 1),
        check_integer("neighbors", neighbors, 1, 16),
        check_integer("grid_x", grid_x, 1, 256),
        check_integer("grid_y", grid_y, 1, 256),
    )


def _stack_images(images: list[Array]) -> Array:
    with use_device(get_device(images[0])):
        return get_namespace(images[0]).array(images)


class LBPHFaceRecognizer:
    """A drop-in replacement for `cv2.face.LBPHFaceRecognizer`, which adds `predict_batch`, `remove` and pickling.

    `LBPHFaceRecognizer_create` also creates one. Where OpenCV raises `cv2.error`, this class raises ValueError. It also
    rejects an image that is too small for the grid, which OpenCV matches at distance 0, and a change of parameters
    after training. A failed `train` leaves the model unchanged.

    Parameters
    ----------
    radius : int, default 1
    neighbors : int, default 8
        At most 16.
    grid_x, grid_y : int, default 8
        The number of cells along x and along y.
    threshold : float, optional
        A match requires a distance below this value.
    device : str, default "auto"
        "auto", "cpu", "cuda" or "cuda:N".
    """

    __module__ = "fastrkr.compat"  # the public name, which pickles store

    def __init__(
        self,
        radius: int = 1,
        neighbors: int = 8,
        grid_x: int = 8,
        grid_y: int = 8,
        threshold: float = NO_THRESHOLD,
        *,
        device: str = "auto",
    ) -> None:
        self._params = _check_params(radius, neighbors, grid_x, grid_y)
        self._threshold = float(threshold)
        self._device_selection = select_device(device, [KERNEL_SUITE])
        self._label_info: dict[int, str] = {}
        self.clear()

    @classmethod
    def create(cls, *args: Any, **options: Any) -> "LBPHFaceRecognizer":
        return cls(*args, **options)

    @property
    def device_(self) -> str:
        if self._device_selection.is_unavailable:
            self._device_selection = restore_selection(self._device_selection, [KERNEL_SUITE])
            self._index: HistogramIndex | None = None
        return self._device_selection.device

    def _set_gallery(self, histogram_chunks: list[HostArray], labels: HostArray) -> None:
        self._chunks = histogram_chunks
        self._labels = labels
        self._index = None  # the next prediction builds it, so that consecutive updates take linear time

    def _get_histograms(self) -> HostArray:
        if len(self._chunks) != 1:
            self._chunks = [np.concatenate([np.empty((0, self._params.histogram_size), np.float32), *self._chunks])]
        return self._chunks[0]

    def _check_image(self, value: ArrayLike, name: str) -> Array:
        image = as_array(value)
        image = image[..., 0] if image.ndim == 3 and image.shape[2] == 1 else image
        if image.ndim != 2 or not (image.dtype.kind in "iu" or image.dtype in (np.float32, np.float64)):
            raise ValueError(f"{name} has shape {image.shape} and type {image.dtype}; pass a grayscale image.")
        if min(self._params.get_cell_shape(image.shape)) < 1:
            raise ValueError(f"{name} has shape {image.shape}, too small for one pixel per cell; pass a larger crop.")
        with use_device(get_device(image)):
            if image.dtype.kind == "f" and not get_namespace(image).isfinite(image).all():
                raise ValueError(f"{name} has NaN or infinite pixels; replace them.")
            return image if image.dtype in (np.uint8, np.float64) else image.astype(np.float32)

    def _compute_histograms(self, images: list[Array]) -> Array:
        groups = [
            list(group) for _, group in groupby(images, lambda image: (image.shape, image.dtype, get_device(image)))
        ]
        stacks = (to_device(_stack_images(group), self.device_) for group in groups)
        histograms = [compute_histograms(stack, self._params) for stack in stacks]
        return histograms[0] if len(histograms) == 1 else get_namespace(histograms[0]).concatenate(histograms)

    def _map_histograms(self, function: Callable[[Array], ResultT], src: Iterable[ArrayLike]) -> list[ResultT]:
        images = [self._check_image(image, f"src[{i}]") for i, image in enumerate(src)]
        item_bytes = 256 * self._params.histogram_size + 24 * max((image.size for image in images), default=0)

        def process_chunk(chunk: slice) -> ResultT:
            with use_device(self.device_):
                return function(self._compute_histograms(images[chunk]))

        return list(
            get_device_backend(self.device_).map_chunks(
                process_chunk, split_into_chunks(len(images), item_bytes, self.device_)
            )
        )

    def _prepare_samples(self, src: Iterable[ArrayLike], labels: ArrayLike) -> tuple[list[HostArray], HostArray]:
        histogram_chunks = self._map_histograms(to_numpy, src)
        host_labels = to_numpy(labels).ravel()
        image_count = sum(map(len, histogram_chunks))
        if len(host_labels) != image_count or (
            image_count and (host_labels.dtype.kind not in "iu" or (host_labels != host_labels.astype(np.int32)).any())
        ):
            raise ValueError(
                f"labels has {len(host_labels)} entries of type {host_labels.dtype} for {image_count} images; "
                "pass one int32 label per image."
            )
        return histogram_chunks, host_labels.astype(np.int32)

    def train(self, src: Iterable[ArrayLike], labels: ArrayLike) -> None:
        """Replace all enrolled images with `src`.

        Parameters
        ----------
        src : sequence of (H, W) arrays
        labels : sequence of int
        """
        histogram_chunks, labels = self._prepare_samples(src, labels)
        if not histogram_chunks:
            raise ValueError("src is empty; pass at least one image.")
        self._set_gallery(histogram_chunks, labels)

    def update(self, src: Iterable[ArrayLike], labels: ArrayLike) -> None:
        """Enroll `src` in addition to the images that are already enrolled.

        Parameters
        ----------
        src : sequence of (H, W) arrays
        labels : sequence of int
        """
        histogram_chunks, labels = self._prepare_samples(src, labels)
        self._set_gallery(self._chunks + histogram_chunks, np.concatenate([self._labels, labels]))

    def remove(self, labels: ArrayLike) -> None:
        """Remove the images and the label info of `labels`.

        Parameters
        ----------
        labels : int, or sequence of int
        """
        removed_labels = to_numpy(labels).ravel()
        if len(unknown_labels := np.setdiff1d(removed_labels, self._labels)):
            raise ValueError(f"labels has {unknown_labels[0]}, which is not in the model; nothing was removed.")
        is_kept = ~np.isin(self._labels, removed_labels)
        self._set_gallery([self._get_histograms()[is_kept]], self._labels[is_kept])
        self._label_info = {label: text for label, text in self._label_info.items() if label not in removed_labels}

    def _get_index(self) -> HistogramIndex:
        if self.empty():
            raise ValueError("This LBPH model is not trained; call train or read first.")
        device = self.device_
        if self._index is None:
            with use_device(device):
                index = HistogramIndex(to_device(self._get_histograms(), device))
            synchronize_device(device)
            self._index = index
        return self._index

    def predict(self, src: ArrayLike) -> tuple[int, float]:
        """Find the enrolled image that is nearest to `src`.

        Parameters
        ----------
        src : (H, W) array

        Returns
        -------
        label : int
            The label of that image, or -1 if its distance is not below the threshold.
        distance : float
            The distance to that image, or the largest float if it is not below the threshold.
        """
        index = self._get_index()
        with use_device(self.device_):
            (row,), (distance,) = index.find_nearest(self._compute_histograms([self._check_image(src, "src")]))
        return (int(self._labels[row]), float(distance)) if distance < self._threshold else (-1, NO_THRESHOLD)

    def predict_label(self, src: ArrayLike) -> int:
        return self.predict(src)[0]

    def predict_batch(self, src: Iterable[ArrayLike]) -> tuple[HostArray, HostArray]:
        """Apply `predict` to a batch of images.

        Parameters
        ----------
        src : sequence of (H, W) arrays

        Returns
        -------
        labels : (N,) int32 array
        distances : (N,) float64 array
        """
        chunk_results = [
            (np.empty(0, np.int64), np.empty(0)),
            *self._map_histograms(self._get_index().find_nearest, src),
        ]
        rows, distances = map(np.concatenate, zip(*chunk_results, strict=True))
        is_match = distances < self._threshold
        return np.where(is_match, self._labels[rows], -1), np.where(is_match, distances, NO_THRESHOLD)

    def read(self, filename: str | os.PathLike[str]) -> None:
        """Load a model file in OpenCV's format. This requires any build of OpenCV.

        Parameters
        ----------
        filename : path
        """
        self._restore_model(lbph_file.read_model(filename))

    def write(self, filename: str | os.PathLike[str]) -> None:
        """Atomically write a model file in OpenCV's format, which only its owner can read.

        Parameters
        ----------
        filename : path
            An existing file is replaced only if it is an LBPH model file.
        """
        lbph_file.write_model(filename, self._export_model())

    save = write

    def _export_model(self) -> lbph_file.LBPHModel:
        return lbph_file.LBPHModel(
            self._params, self._threshold, self._get_histograms(), self._labels, self._label_info
        )

    def _restore_model(self, model: lbph_file.LBPHModel) -> None:
        self._params = _check_params(*model.settings)
        self._threshold = model.threshold
        self._label_info = dict(model.info)
        self._set_gallery([model.histograms], model.labels)

    def __getstate__(self) -> dict[str, Any]:
        """Return only built-in types and arrays, so that later versions can read the pickle."""
        return self._export_model()._asdict() | {
            "settings": tuple(self._params),
            "device": tuple(self._device_selection),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._device_selection = restore_selection(DeviceSelection(*state["device"]), [KERNEL_SUITE])
        self._restore_model(lbph_file.LBPHModel(*(state[name] for name in lbph_file.LBPHModel._fields)))

    def clear(self) -> None:
        self._set_gallery([], np.empty(0, np.int32))

    def empty(self) -> bool:
        return not len(self._labels)

    def getDefaultName(self) -> str:
        return lbph_file.ROOT_NODE_NAME

    def getHistograms(self) -> tuple[HostArray, ...]:
        return tuple(self._get_histograms()[:, None].copy())

    def getLabels(self) -> HostArray | None:
        return None if self.empty() else self._labels[:, None].copy()

    def setLabelInfo(self, label: int, strInfo: str) -> None:
        if not isinstance(strInfo, str):
            raise ValueError(f"strInfo is {strInfo!r}; pass a string.")
        self._label_info[check_integer("label", label, -(2**31), 2**31 - 1)] = strInfo

    def getLabelInfo(self, label: int) -> str:
        return self._label_info.get(label, "")

    def getLabelsByString(self, str: str) -> HostArray | tuple[()]:
        labels = sorted(label for label, text in self._label_info.items() if str in text)
        return np.array(labels, np.int32) if labels else ()

    def _update_params(self, **changes: int) -> None:
        params = _check_params(*self._params._replace(**changes))
        if params != self._params:
            if not self.empty():
                raise ValueError(
                    f"{next(iter(changes))} cannot change in a trained model; call clear, then train again."
                )
            self._params = params
            self.clear()

    def getRadius(self) -> int:
        return self._params.radius

    def setRadius(self, val: int) -> None:
        self._update_params(radius=val)

    def getNeighbors(self) -> int:
        return self._params.neighbors

    def setNeighbors(self, val: int) -> None:
        self._update_params(neighbors=val)

    def getGridX(self) -> int:
        return self._params.grid_x

    def setGridX(self, val: int) -> None:
        self._update_params(grid_x=val)

    def getGridY(self) -> int:
        return self._params.grid_y

    def setGridY(self, val: int) -> None:
        self._update_params(grid_y=val)

    def getThreshold(self) -> float:
        return self._threshold

    def setThreshold(self, val: float) -> None:
        self._threshold = float(val)


LBPHFaceRecognizer_create = LBPHFaceRecognizer.create
