"""Exact dot products with the int8 templates of a shortlist."""

import numpy as np

from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.jit import jit_kernel
from fastrkr.backend.cpu.memory import as_readonly
from fastrkr.backend.cpu.packing import QUANTIZATION_LANES, get_packed_pitch, quantize_int16
from fastrkr.typing import HostArray

_BYTE_LANES = 2 * QUANTIZATION_LANES


@jit_kernel
def _rescore_candidates(
    dot_products: HostArray, candidates: HostArray, templates: HostArray, scales: HostArray, vectors: HostArray
) -> None:
    length = templates.shape[1]
    n_candidates = candidates.shape[1]
    quantized = simd.allocate_scratch(get_packed_pitch(length), np.int32)
    exact_dots = np.empty(n_candidates, np.float32)
    for probe in range(len(dot_products)):
        probe_scale = quantize_int16(vectors, probe * length, length, quantized, 0)
        min_dot = last_approximate_dot = dot_products[probe, candidates[probe, n_candidates - 1]]
        for rank in range(n_candidates):
            row = candidates[probe, rank]
            next_row = candidates[probe, min(rank + 1, n_candidates - 1)]
            total = simd.full(quantized, 0, QUANTIZATION_LANES)
            for k in range(0, length, _BYTE_LANES):
                simd.prefetch(templates, next_row * length + k)
                values = simd.pack_int16_pairs(simd.load(templates, row * length + k, _BYTE_LANES))
                total = total + simd.dot_int16_pairs(values, simd.load(quantized, k // 2, QUANTIZATION_LANES))
            exact_dots[rank] = simd.reduce_sum(total) * probe_scale * scales[row]
            min_dot = min(min_dot, exact_dots[rank])

        for column in range(dot_products.shape[1]):
            dot_products[probe, column] -= last_approximate_dot - min_dot
        for rank in range(n_candidates):
            dot_products[probe, candidates[probe, rank]] = exact_dots[rank]


def rescore_candidates(
    dot_products: HostArray, candidates: HostArray, templates: HostArray, scales: HostArray, vectors: HostArray
) -> None:
    _rescore_candidates(
        dot_products, as_readonly(candidates), as_readonly(templates), as_readonly(scales), as_readonly(vectors)
    )
