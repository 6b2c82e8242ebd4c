"""User-supplied transformers, kernels and embedders: their protocols, how they are called, and their fingerprints."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from fastrkr import synthetic
from fastrkr.backend import to_numpy
from fastrkr.backend.cpu.threads import run_serially
from fastrkr.concurrency import register_fork_reset
from fastrkr.typing import ArrayLike, HostArray, Shape

_BATCH_SIZE = 128  # frames per call, which bounds a network's memory
_FINGERPRINT_FACE_COUNT = 4
_FINGERPRINT_TOLERANCE = 0.01  # of the outputs' spread; half precision changes a network's outputs by less


@runtime_checkable
class Transformer(Protocol):
    """A feature extractor for `RKR(features=...)`.

    After `fit`, its `block_sizes_` is the number of columns in each block. Without it, the features are one block.
    """

    def fit(self, frames: HostArray, class_indices: HostArray, /) -> object:
        """Fit to (N, height, width) uint8 frames and the class index of each."""

    def transform(self, frames: HostArray, /) -> ArrayLike:
        """Return the (N, D) features of the frames."""


class Kernel(Protocol):
    """A kernel for `RKR(kernel=...)`. It must be positive semi-definite, and may be called concurrently."""

    def __call__(self, x: HostArray, y: HostArray, /) -> ArrayLike:
        """Return the (len(x), len(y)) kernel matrix of the float64 rows of one block."""


class Embedder(Protocol):
    """A face embedder for `Identifier(embedder=...)`."""

    def __call__(self, crops: HostArray, /) -> ArrayLike:
        """Return (N, d) embeddings of (N, 144, 132) uint8 crops, each a 96x84 face with a 24-pixel margin."""


class PlugInError(ValueError):
    """A plug-in is missing, differs from the gallery's, or returned an invalid result."""


def _reset_call_lock() -> None:
    global _call_lock
    _call_lock = threading.RLock()


_call_lock = threading.RLock()
register_fork_reset(_reset_call_lock)  # another thread may hold the lock


def get_plug_in_name(plug_in: object) -> str:
    return str(getattr(plug_in, "__name__", type(plug_in).__name__))


def check_output(result: Any, description: str, row_count: int, column_count: int | None) -> HostArray:
    """Return a plug-in's result as a finite real array of shape (row_count, column_count), or raise a PlugInError.

    If `column_count` is None, any positive number of columns is accepted. `description` names the plug-in in errors.
    """
    try:
        array = to_numpy(result.toarray() if hasattr(result, "toarray") else result)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise PlugInError(f"{description} returned a non-numeric {type(result).__name__}: {error}") from error
    if array.ndim != 2 or array.shape != (row_count, column_count or array.shape[1] or 1):
        raise PlugInError(f"{description} returned shape {array.shape}; expected ({row_count}, {column_count or 'd'}).")
    if array.dtype.kind not in "buif":
        raise PlugInError(f"{description} returned dtype {array.dtype}; expected real numbers.")
    if array.dtype.kind == "f" and not np.abs(array).max(initial=0) <= np.finfo(np.float32).max.astype(float):
        raise PlugInError(f"{description} returned NaN or infinite values; expected finite ones, even without a face.")
    return array


def compute_outputs(
    function: Callable[[HostArray], Any], description: str, frames: HostArray, column_count: int | None
) -> HostArray:
    """Return one output row per frame. `function` receives copies, and is never called from two threads at once."""
    outputs = []
    for start in range(0, len(frames), _BATCH_SIZE):
        batch = frames[start : start + _BATCH_SIZE].copy()
        # A task that the plug-in submitted to the thread pool could deadlock with pool threads waiting for the lock.
        with _call_lock, run_serially():
            outputs.append(check_output(function(batch), description, len(batch), column_count).copy())
        column_count = outputs[0].shape[1]
    return np.concatenate(outputs)


def generate_fingerprint_faces(shape: Shape, margin: int) -> HostArray:
    return np.pad(
        synthetic.faces(_FINGERPRINT_FACE_COUNT, 1, shape)[0], ((0, 0), (margin, margin), (margin, margin)), "edge"
    )


class Fingerprint(NamedTuple):
    """The outputs of a plug-in on fixed inputs, which identify it when a gallery is loaded."""

    name: str
    inputs: HostArray
    outputs: HostArray
    block_sizes: list[int]

    def is_close_to(self, other: "Fingerprint") -> bool:
        if self.outputs.shape != other.outputs.shape or self.block_sizes != other.block_sizes:
            return False
        expected = self.outputs.astype(np.float64)
        tolerance = _FINGERPRINT_TOLERANCE * np.linalg.norm(expected - expected.mean(axis=0)) + 1e-6 * np.linalg.norm(
            expected
        )
        return bool(np.linalg.norm(expected - other.outputs) <= tolerance)
