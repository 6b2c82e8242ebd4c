"""The adapters of `RKR`'s plug-ins: a transformer of frames, and a kernel function."""

import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastrkr.backend import get_device, to_device, to_numpy
from fastrkr.backend.counts import get_count_dtype
from fastrkr.backend.offsets import compute_block_offsets
from fastrkr.coding.kernels import CallableKernel
from fastrkr.inputs.source import Samples
from fastrkr.methods.adapters import Encoder, PlugInAdapter
from fastrkr.methods.rkr.matcher import RKRMatcher
from fastrkr.plug_ins import Fingerprint, PlugInError, compute_outputs, generate_fingerprint_faces
from fastrkr.sampling import sample_indices
from fastrkr.typing import Array, HostArray, Rows

_KERNEL_FINGERPRINT_ROWS = 6


@dataclass(frozen=True)
class TransformerEncoder(Encoder):
    option = "features"
    requires_histograms: bool

    def fit(self, pixels: HostArray, class_indices: HostArray, rows: Rows = slice(None)) -> Self:
        transformer = copy.deepcopy(self.plug_in)
        transformer.fit(np.array(pixels[rows]), class_indices.copy())
        fitted = replace(self, plug_in=transformer, is_fitted=True)
        if not self.is_fitted:
            return fitted

        faces = generate_fingerprint_faces(pixels.shape[1:], 0)
        before, after = self.compute_fingerprint(faces), fitted.compute_fingerprint(faces)
        return self if before.is_close_to(after) and np.array_equal(before.outputs, after.outputs) else fitted

    def encode(self, pixels: HostArray, column_count: int | None = None) -> HostArray:
        description = f"{self.name}.transform"
        rows = compute_outputs(self.plug_in.transform, description, pixels, column_count)
        if self.requires_histograms and rows.min() < 0:
            raise PlugInError(
                f"{description} returned negative values, but the kernel requires histograms; pass kernel='gaussian' "
                "or 'linear'."
            )

        dtype = get_count_dtype(rows)
        return rows.astype(dtype if dtype in (np.uint8, np.uint16) else np.float32, "C", copy=False)

    def extract_features(self, column_count: int, frames: Samples) -> Array:
        """Return the stored outputs, or else encode the valid frames. An invalid frame gets a row of zeros."""
        rows = frames.outputs
        if rows is None:
            is_valid = frames.errors == ""
            rows = np.zeros((len(frames), column_count), np.uint8)
            if is_valid.any():
                valid_rows = self.encode(to_numpy(frames.data)[is_valid], column_count)
                rows = rows.astype(valid_rows.dtype)
                rows[is_valid] = valid_rows

        return to_device(rows, get_device(frames.data))

    def get_block_offsets(self, column_count: int) -> HostArray:
        """Return the offsets for the `block_sizes_` of the transformer, or of a pipeline's last step."""
        last_step = getattr(self.plug_in, "steps", [("", self.plug_in)])[-1][1]
        block_sizes = getattr(self.plug_in, "block_sizes_", getattr(last_step, "block_sizes_", None))
        try:
            return compute_block_offsets(block_sizes, column_count)
        except ValueError:
            raise PlugInError(
                f"{self.name}.transform returned {column_count} columns, but its block_sizes_ are {block_sizes!r}; "
                f"they must be positive integers that sum to {column_count}."
            ) from None

    def compute_fingerprint(self, inputs: HostArray) -> Fingerprint:
        outputs = self.encode(inputs)
        return Fingerprint(self.name, inputs, outputs, np.diff(self.get_block_offsets(outputs.shape[1])).tolist())


class KernelAdapter(PlugInAdapter):
    option = "kernel"

    def create_fingerprint_inputs(self, input_format: object, matcher: RKRMatcher) -> HostArray:
        """Return the middle block of some gallery rows, since a kernel may be constant on rows of another scale."""
        rows = to_numpy(matcher.coder.features)
        block_offsets = matcher.coder.kernel.block_kernel.block_offsets
        start, stop = block_offsets[(len(block_offsets) - 1) // 2 :][:2]
        return rows[sample_indices(len(rows), _KERNEL_FINGERPRINT_ROWS), start:stop].astype(np.float32)

    def compute_fingerprint(self, inputs: HostArray) -> Fingerprint:
        return Fingerprint(
            self.name, inputs, CallableKernel(np.empty(0), self.plug_in).evaluate_block(inputs, inputs), []
        )
