"""Compare each CPU kernel's time on one core with its roofline limit: python -m bench.limits

A kernel's work is its algorithm's vector operations, loads, divisions and bytes of memory traffic, without loop and
indexing overhead. A microbenchmark measures the peak rate of each of the four, and the slowest sets the limit.
"""

from functools import partial

import numpy as np
from numba import njit

from bench.tables import print_header, print_row
from bench.timing import measure_seconds
from fastrkr import SLF, ops, synthetic
from fastrkr.alignment import similarity
from fastrkr.alignment.aligner import GaussNewtonAligner, ImageStack
from fastrkr.backend import cpu
from fastrkr.backend.cpu import simd
from fastrkr.backend.cpu.simd import REGISTER_BYTES
from fastrkr.backend.cpu.threads import run_serially
from fastrkr.coding.operators import build_count_tables
from fastrkr.compat import local_binary_pattern
from fastrkr.features.filters import blur, create_gaussian_taps

FLOAT_LANES = REGISTER_BYTES // 4
UNROLLED_LANES = 8 * FLOAT_LANES  # eight independent registers hide the latency of each operation


@njit(nogil=True)
def _run_arithmetic(data, iteration_count):
    a = b = c = simd.load(data, 0, UNROLLED_LANES)
    first, second = data[0], data[1]
    for _ in range(iteration_count):
        a = a * first + second
        b = b + first
        c = c + second
        a = a * second + first
    simd.store(data, 0, a + b + c)


@njit(nogil=True)
def _run_loads(data, iteration_count):
    total = simd.load(data, 0, UNROLLED_LANES)
    for i in range(iteration_count):
        total = total + simd.load(data, i % 16 * UNROLLED_LANES, UNROLLED_LANES)
    simd.store(data, 0, total)


@njit(nogil=True)
def _run_divisions(data, iteration_count):
    a = simd.load(data, 0, UNROLLED_LANES)
    for _ in range(iteration_count):
        a = a / data[1]
    simd.store(data, 0, a)


@njit(nogil=True)
def _stream_memory(data):
    for offset in range(0, len(data), 16):
        simd.prefetch(data, offset + 1024)
        simd.add_to(data, offset, simd.full(data, 1, 16))


def _measure_best_time(function):
    function()  # warm-up
    return measure_seconds(function, repeat=9)


def _create_array(*shape, value=0.5):
    array = cpu.empty(shape, np.float32)
    array[...] = value
    return array


def measure_peak_rates():
    """Return the vector operations, loads, divisions and bytes of memory traffic per second."""
    small, large = _create_array(16 * UNROLLED_LANES + 8192, value=1), _create_array(1 << 26, value=1)
    count = 1 << 20
    return {
        "arithmetic": 32 * count / _measure_best_time(lambda: _run_arithmetic(small.copy(), count)),
        "loads": 8 * count / _measure_best_time(lambda: _run_loads(small, count)),
        "division": 8 * count / _measure_best_time(lambda: _run_divisions(np.ones_like(small), count)),
        "memory": 2 * large.nbytes / _measure_best_time(lambda: _stream_memory(large)),
    }


def iter_solver_kernels(faces):
    """Yield each kernel's name, a call of it, and its work by resource."""
    tables = build_count_tables(SLF(device="cpu").transform(faces[:720]), np.arange(21) * 64)
    vectors, weights = _create_array(720, 496), _create_array(20, 496)
    correlations, products = _create_array(20, 720, 496), _create_array(20, 720, 496)
    work = {"loads": (tables.quads.size + tables.slots.size) * 496 / FLOAT_LANES}
    yield "Table products", partial(cpu.multiply_tables, tables, vectors, correlations, products), work

    call = partial(cpu.step_and_sum_blocks, correlations, products, 0 * weights[0], weights, weights[:, :1])
    yield "Step and block sum", call, {"memory": 3 * correlations.nbytes}

    columns, out = np.arange(0, 480, 2, dtype=np.int32), _create_array(20, 720, 240)
    work = {"memory": correlations.nbytes + out.nbytes}
    yield "Column compaction", partial(cpu.take_columns, correlations, columns, out), work

    grams, offsets = _create_array(36 * 20 * 400), np.arange(37) * 20
    work = {"arithmetic": 36 * 20 * 230 * 496 / FLOAT_LANES}
    yield "Class energies", partial(cpu.compute_class_energies, grams, offsets, 20 * offsets, vectors, weights), work


def iter_pairwise_kernels():
    counts = np.random.default_rng(0).poisson(6, (2000, 1280))
    pair_count = 1000 * counts[1000:].size
    for dtype in map(np.dtype, ("uint8", "uint16", "float32", "float64")):
        work = {"arithmetic": 2 * pair_count * dtype.itemsize / REGISTER_BYTES}
        yield f"Intersection, {dtype}", partial(ops.intersection_kernel, *np.split(counts.astype(dtype), 2)), work

    x, y = np.split(counts.astype(np.float32), 2)
    yield "Chi-square, float32", partial(ops.chi2_kernel, x, y), {"division": pair_count / FLOAT_LANES}

    sparse, columns = x * (x > 7), np.ascontiguousarray(y[:992].T)
    work = {"division": np.count_nonzero(sparse) * 992 / FLOAT_LANES}
    yield "LBPH search", partial(cpu.sum_harmonic_terms, sparse, columns), work


def iter_image_kernels(faces):
    pixel_count, vector_count = faces.size, faces.size / FLOAT_LANES
    codes, float_faces = ops.lbp(faces), faces.astype(np.float32)
    yield "LBP", partial(ops.lbp, faces), {"loads": 9 * pixel_count / REGISTER_BYTES, "memory": 2 * pixel_count}

    # Four neighbors take nine operations each to interpolate, and all eight take three to compare, in float64.
    work = {"arithmetic": 60 * 2 * vector_count, "memory": 9 * pixel_count}
    yield "Circular LBP", partial(local_binary_pattern, faces, 8, 1), work

    yield "Pooled histograms", partial(ops.pooled_histograms, codes, 16, binning="uniform"), {"loads": 2 * pixel_count}
    work = {"memory": 65 * codes[:40].size}
    yield "Integral histograms", partial(ops.integral_histogram, codes[:40], 16, binning="uniform"), work

    yield "Blur", partial(blur, float_faces, 1.5), {"loads": 2 * len(create_gaussian_taps(1.5)) * vector_count}
    boxes = np.tile([1.5, 2.5, 80.0, 90.0], (len(faces), 1))
    yield "Resampling", partial(cpu.resample, faces, boxes, (96, 84)), {"loads": 2 * 4 * vector_count}
    rotations = similarity.create_centered((96, 84), (96, 84), np.full(len(faces), 0.1))
    yield "Warp", partial(ops.warp, float_faces, rotations, (96, 84)), {"loads": 3 * pixel_count}

    aligner = GaussNewtonAligner(ImageStack(float_faces[:, None]), rotations.copy(), (96, 84))
    # A step is a warp, and 48 operations per pixel: 28 sums, 7 products with the weight, and 13 for the derivatives.
    work = {"loads": 3 * pixel_count + 48 * vector_count / 2}
    yield "Gauss-Newton step", partial(aligner.take_steps, aligner.warped.copy(), None, 1), work


def main():
    faces = synthetic.faces(38, 19)[0]
    with run_serially():
        rates = measure_peak_rates()
        print(
            f"One core, per second: {rates['arithmetic'] / 1e9:.1f} G operations, {rates['loads'] / 1e9:.1f} G "
            f"loads and {rates['division'] / 1e9:.2f} G divisions on {8 * REGISTER_BYTES}-bit vectors; "
            f"{rates['memory'] / 1e9:.0f} GB read or written.\n"
        )
        rows = []
        kernels = *iter_solver_kernels(faces), *iter_pairwise_kernels(), *iter_image_kernels(faces[:200])
        for name, function, work in kernels:
            min_seconds, bottleneck = max((amount / rates[resource], resource) for resource, amount in work.items())
            rows.append((min_seconds / _measure_best_time(function), name, bottleneck))

    print_header("Kernel", "Limited by", "Fraction of the limit")
    for fraction, name, bottleneck in sorted(rows, reverse=True):
        print_row(name, bottleneck, f"{fraction:.0%}")


if __name__ == "__main__":
    main()
