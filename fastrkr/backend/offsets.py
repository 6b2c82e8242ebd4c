"""Offsets and padding along an axis.

Offsets split an axis into consecutive parts: part i runs from offsets[i] up to offsets[i + 1]. Probes lie side by side
on a backend's lanes, so their axis is padded to a multiple of the lane count.
"""

from collections.abc import Sequence

import numpy as np

from fastrkr.backend import get_backend, get_namespace
from fastrkr.typing import Array, HostArray


def compute_offsets(sizes: Sequence[int] | HostArray) -> HostArray:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def pad_blocks(features: Array, block_offsets: HostArray, multiple: int) -> tuple[Array, HostArray]:
    """Return `features` with each block zero-padded to a multiple of `multiple` columns, and the new block offsets."""
    sizes = np.diff(block_offsets)
    if not (sizes % multiple).any():
        return features, block_offsets

    xp = get_namespace(features)
    padded_offsets = compute_offsets(-(-sizes // multiple) * multiple)
    padded = xp.zeros((len(features), int(padded_offsets[-1])), features.dtype)
    for source, target, size in zip(block_offsets.tolist(), padded_offsets.tolist(), sizes.tolist(), strict=False):
        padded[:, target : target + size] = features[:, source : source + size]
    return padded, padded_offsets


def compute_block_offsets(block_sizes: Sequence[int] | None, width: int) -> HostArray:
    if block_sizes is None:
        return compute_offsets([width])
    sizes = np.asarray(block_sizes)
    if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or not sizes.size or sizes.min() < 1 or sizes.sum() != width:
        raise ValueError(f"block_sizes is {block_sizes!r}; pass positive integers that sum to the {width} columns.")
    return compute_offsets(sizes)


def round_up_to_lanes(count: int, lanes: int) -> int:
    """Return `count` rounded up to a multiple of `lanes`."""
    return -(-count // lanes) * lanes


def pad_probes(probes: Array) -> Array:
    """Return `probes` padded with zero rows to a multiple of the backend's `LANES`."""
    width = round_up_to_lanes(len(probes), get_backend(probes).LANES)
    if width == len(probes):
        return probes
    padded = get_namespace(probes).zeros((width, *probes.shape[1:]), probes.dtype)
    padded[: len(probes)] = probes
    return padded


def pad_last_axis(array: Array, width: int) -> Array:
    """Return `array` padded with zeros along its last axis to `width`."""
    if array.shape[-1] == width:
        return array
    padded = get_namespace(array).zeros((*array.shape[:-1], width), array.dtype)
    padded[..., : array.shape[-1]] = array
    return padded
