"""The solver's passes over its (B, n, P) float32 arrays. P is a multiple of `LANES`."""

import numpy as np

from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.jit import jit_kernel
from fastrkr.backend.cpu.memory import empty
from fastrkr.backend.cpu.simd import LANES
from fastrkr.backend.cpu.threads import run_parallel
from fastrkr.typing import HostArray

_STREAM_NS = 0.15  # per float read by a pass
_BAND_SIZE = 1 << 18  # output floats per band: 1 MB, which stays in cache while the blocks are streamed
_PREFETCH_DISTANCE = 1024  # floats; a third faster on Zen 5, whose hardware prefetcher stops at page boundaries


@jit_kernel
def _dot_block_columns(vectors: HostArray, a: HostArray, b: HostArray, out: HostArray, start: int, stop: int) -> None:
    n_blocks, n, pitch = a.shape
    for block in range(start, stop):
        for i in range(n):
            for p in range(0, pitch, LANES):
                value = simd.load(vectors, i * pitch + p, LANES)
                offset = (block * n + i) * pitch + p
                simd.add_to(out, block * pitch + p, value * simd.load(a, offset, LANES))
                simd.add_to(out, (n_blocks + block) * pitch + p, value * simd.load(b, offset, LANES))


def dot_block_columns(vectors: HostArray, a: HostArray, b: HostArray) -> HostArray:
    out = empty((2, len(a), a.shape[2]), np.float32)
    out[...] = 0
    run_parallel(_dot_block_columns, len(a), 2 * vectors.size * _STREAM_NS, vectors, a, b, out)
    return out


@jit_kernel
def _step_and_sum_rows(
    blocks: HostArray, deltas: HostArray, step: HostArray, weights: HostArray, out: HostArray, start: int, stop: int
) -> None:
    """Implement `step_and_sum_blocks` for a range of rows, or `sum_weighted_blocks` if `step` is empty."""
    n_blocks, n, pitch = blocks.shape
    band_rows = max(_BAND_SIZE // pitch, 1)
    for top in range(start, stop, band_rows):
        bottom = min(top + band_rows, stop)
        out[top:bottom] = 0
        for block in range(n_blocks):
            for i in range(top, bottom):
                for p in range(0, pitch, LANES):
                    offset = (block * n + i) * pitch + p
                    simd.prefetch(blocks, offset + _PREFETCH_DISTANCE)
                    value = simd.load(blocks, offset, LANES)
                    if len(step):
                        simd.prefetch(deltas, offset + _PREFETCH_DISTANCE)
                        value = value - simd.load(deltas, offset, LANES) * simd.load(step, p, LANES)
                        simd.store(deltas, offset, value)
                    simd.add_to(out, i * pitch + p, value * simd.load(weights, block * pitch + p, LANES))


def _step_and_sum(blocks: HostArray, deltas: HostArray, step: HostArray, weights: HostArray) -> HostArray:
    out = empty(blocks.shape[1:], np.float32)
    run_parallel(_step_and_sum_rows, len(out), 2 * weights.size * _STREAM_NS, blocks, deltas, step, weights, out)
    return out


def step_and_sum_blocks(
    blocks: HostArray, deltas: HostArray, step: HostArray, weights: HostArray, scales: HostArray
) -> HostArray:
    return _step_and_sum(blocks, deltas, step, weights * scales)


def sum_weighted_blocks(blocks: HostArray, weights: HostArray) -> HostArray:
    return _step_and_sum(blocks, blocks, np.empty(0, np.float32), weights)


@jit_kernel
def _compute_class_energies(
    grams: HostArray,
    class_offsets: HostArray,
    gram_offsets: HostArray,
    alpha: HostArray,
    weights: HostArray,
    out: HostArray,
    start: int,
    stop: int,
) -> None:
    n_blocks, pitch = weights.shape
    zero = simd.full(out, 0, LANES)
    for c in range(start, stop):
        first = class_offsets[c]
        size = (class_offsets[c + 1] - class_offsets[c]) * (gram_offsets[c + 1] > gram_offsets[c])
        for p in range(0, pitch, LANES):
            total = zero
            for block in range(n_blocks):
                offset = gram_offsets[c] * n_blocks + block * size * size
                energy = zero
                for i in range(size):
                    row = offset + i * size
                    alpha_i = simd.load(alpha, (first + i) * pitch + p, LANES)
                    lower = alpha_i * (0.5 * grams[np.uint64(row + i)])
                    for j in range(i):
                        lower = lower + simd.load(alpha, (first + j) * pitch + p, LANES) * grams[np.uint64(row + j)]
                    energy = energy + alpha_i * lower
                total = total + energy * simd.load(weights, block * pitch + p, LANES)
            simd.store(out, c * pitch + p, total * 2)


def compute_class_energies(
    grams: HostArray, class_offsets: HostArray, gram_offsets: HostArray, alpha: HostArray, weights: HostArray
) -> HostArray:
    out = np.empty((len(class_offsets) - 1, alpha.shape[1]), np.float32)
    class_ns = grams.size / len(out) * alpha.shape[1] * 0.02
    run_parallel(_compute_class_energies, len(out), class_ns, grams, class_offsets, gram_offsets, alpha, weights, out)
    return out


@jit_kernel
def _sum_by_class(values: HostArray, class_offsets: HostArray, out: HostArray) -> None:
    for c in range(len(out)):
        for i in range(class_offsets[c], class_offsets[c + 1]):
            for p in range(out.shape[1]):
                out[c, p] += values[i, p]


def sum_by_class(values: HostArray, class_offsets: HostArray) -> HostArray:
    out = np.zeros((len(class_offsets) - 1, values.shape[1]), np.float32)
    _sum_by_class(values, class_offsets, out)
    return out


@jit_kernel
def _take_columns(source: HostArray, columns: HostArray, out: HostArray) -> None:
    active_count = int(np.count_nonzero(columns >= 0))
    for i in range(len(out)):
        for p in range(active_count):
            out[i, p] = source[i, np.uint64(columns[p])]
        for p in range(active_count, len(columns)):
            out[i, p] = 0


def take_columns(source: HostArray, columns: HostArray, out: HostArray) -> None:
    _take_columns(source.reshape(-1, source.shape[-1]), columns, out.reshape(-1, len(columns)))
