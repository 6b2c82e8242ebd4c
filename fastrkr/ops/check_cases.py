"""The self-test cases of the array layer and the generic kernels. Each generator takes the number of items per case."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from fastrkr import synthetic
from fastrkr.alignment import similarity
from fastrkr.backend import get_backend, to_device
from fastrkr.backend.packed_matrix import PackedMatrix
from fastrkr.backend.reductions import dot_columns, dot_items
from fastrkr.check import reference
from fastrkr.check.runner import Case, Suite, repeat_items
from fastrkr.features.filters import blur, create_gaussian_taps
from fastrkr.features.lbph import HistogramIndex, LBPHParams, compute_histograms
from fastrkr.features.neighborhoods import SKIMAGE_METHODS, create_skimage_neighborhood
from fastrkr.ops.alignment import align, warp
from fastrkr.ops.coding import block_weights, robust_code
from fastrkr.ops.features import integral_histogram, lbp, pooled_histograms
from fastrkr.ops.kernels import chi2_kernel, gaussian_kernel, intersection_kernel
from fastrkr.typing import Array, ArrayLike, HostArray

REFERENCE_ITEM_COUNT = 3
"""The number of leading items that are compared with the float64 reference."""


def _create_case(
    name: str, function: Callable[[Array], Array], items: HostArray, expected: ArrayLike, tolerance: float
) -> Case:
    return Case(name, lambda device: partial(function, to_device(items, device)), np.asarray(expected), tolerance)


def _bind_gallery(function: Callable[[Array, Array], Array], gallery: HostArray) -> Callable[[Array], Array]:
    """Return `function` with `gallery` as its second argument, on the device of its first."""
    return lambda rows: function(rows, get_backend(rows).get_constant(gallery))


def _generate_image_cases(count: int) -> Iterator[Case]:
    images = repeat_items(synthetic.faces(5, 3, (48, 42))[0], count)
    reference_images = images[:REFERENCE_ITEM_COUNT]
    full_boxes = np.tile([0.0, 0, 42, 48], (count, 1))

    def downsample_images(stack: Array) -> Array:
        return get_backend(stack).resample(stack, full_boxes, (16, 14))

    yield _create_case("resample", downsample_images, images, reference.downsample_images(reference_images, 3), 0.51)

    blurred = reference.blur_images(reference_images, 1.5, len(create_gaussian_taps(1.5)) // 2)
    yield _create_case("blur", partial(blur, sigma=1.5), images, blurred, 1e-3)

    transform = similarity.create_centered((40, 35), (48, 42), 0.3, 1.2, 2.5, -1.25)[0]
    warped = [reference.warp_image(image, transform, (40, 35)) for image in reference_images]
    yield _create_case("warp", lambda stack: warp(stack, transform, (40, 35)), images, warped, 1e-2)

    colors = np.stack([images, 255 - images, images // 2], axis=3)
    warped = [
        np.stack([reference.warp_image(plane, transform, (40, 35)) for plane in image.transpose(2, 0, 1)], axis=2)
        for image in colors[:REFERENCE_ITEM_COUNT]
    ]
    yield _create_case("warp, with channels", lambda stack: warp(stack, transform, (40, 35)), colors, warped, 1e-2)

    yield _create_case("lbp", lbp, images, reference.compute_lbp(reference_images, 2), 0)

    neighborhood = create_skimage_neighborhood(8, 1.5, 48)
    yield _create_case(
        "local_binary_pattern",
        lambda stack: get_backend(stack).compute_circular_lbp(stack, neighborhood, SKIMAGE_METHODS["default"]),
        images,
        [reference.compute_circular_lbp(image, 8, 1.5) for image in reference_images],
        0,
    )


def _generate_histogram_cases(count: int) -> Iterator[Case]:
    codes = np.random.default_rng(0).integers(0, 11, (count, 24, 30), np.uint8)
    expected = reference.compute_integral_histogram(codes[:REFERENCE_ITEM_COUNT], 11)
    yield _create_case("integral_histogram", partial(integral_histogram, n_bins=11), codes, expected, 0)

    wide_codes = 27 * codes[:, :6, :6].astype(np.uint16)
    expected = reference.compute_integral_histogram(wide_codes[:REFERENCE_ITEM_COUNT], 300)
    yield _create_case("integral_histogram, 300 bins", partial(integral_histogram, n_bins=300), wide_codes, expected, 0)

    pool_codes = partial(pooled_histograms, n_bins=11, levels=[(2, 3)], sub_blocks=[(1, 1)])
    for name, ratio in (("whole cells", 1), ("sliding boxes", 0.5)):
        expected = reference.pool_histograms(codes[:REFERENCE_ITEM_COUNT], 11, (2, 3), ratio)
        yield _create_case(f"pooled_histograms, {name}", partial(pool_codes, box_ratios=[ratio]), codes, expected, 0)

    def compute_grid_histograms(stack: Array) -> Array:
        return get_backend(stack).compute_grid_histograms(stack, (2, 3), 11, 0.25)

    expected = reference.pool_histograms(codes[:REFERENCE_ITEM_COUNT], 11, (2, 3), 1) / 4
    yield _create_case("compute_grid_histograms", compute_grid_histograms, codes.astype(np.int32), expected, 0)


def _generate_pairwise_cases(count: int) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    for dtype, value_count in (("uint8", 256), ("uint16", 65536), ("float32", 256)):
        x, y = (rng.integers(0, value_count, (row_count, 203)).astype(dtype) for row_count in (count, 131))
        expected = reference.compute_intersection_kernel(x[:REFERENCE_ITEM_COUNT], y)
        yield _create_case(f"intersection_kernel, {dtype}", _bind_gallery(intersection_kernel, y), x, expected, 0)

    x, y = (rng.poisson(1, (row_count, 203)).astype(np.uint8) for row_count in (count, 131))
    distances = reference.compute_chi2_distances(x[:REFERENCE_ITEM_COUNT], y)
    yield _create_case("chi2_kernel", _bind_gallery(partial(chi2_kernel, distance=True), y), x, distances, 1e-2)

    expected = reference.compute_gaussian_kernel(x[:REFERENCE_ITEM_COUNT], y)
    yield _create_case("gaussian_kernel", _bind_gallery(gaussian_kernel, y), x, expected, 1e-5)

    # ab / (a + b) = (a + b - (a - b)^2 / (a + b)) / 4
    rows, columns = x.astype(np.float32), y[:128].T.astype(np.float32, order="C")
    expected = (rows[:REFERENCE_ITEM_COUNT].sum(axis=1, keepdims=True) + columns.sum(axis=0) - distances[:, :128]) / 4
    function = _bind_gallery(lambda probes, gallery: get_backend(probes).sum_harmonic_terms(probes, gallery), columns)
    yield _create_case("sum_harmonic_terms", function, rows, expected, 1e-2)


def _generate_reduction_cases(count: int) -> Iterator[Case]:
    values = np.random.default_rng(0).random((count, 4, 70), np.float32)
    squares = values[:REFERENCE_ITEM_COUNT].astype(np.float64) ** 2
    yield _create_case("dot_columns", lambda stack: dot_columns(stack, stack), values, squares.sum(axis=1), 1e-5)
    yield _create_case("dot_items", lambda stack: dot_items(stack, stack), values, squares.sum(axis=(1, 2)), 1e-3)

    rows = values.reshape(count, -1)
    yield _create_case(
        "select_kth_smallest",
        lambda stack: get_backend(stack).select_kth_smallest(stack, 140),
        rows,
        np.sort(rows)[:REFERENCE_ITEM_COUNT, 140],
        0,
    )

    expected = reference.compute_block_weights(values[:REFERENCE_ITEM_COUNT, 0].astype(np.float64), 0.5)
    yield _create_case("block_weights", partial(block_weights, tau=0.5), values[:, 0].copy(), expected, 1e-5)


def _generate_product_cases(count: int) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    vectors = rng.random((count, 128), np.float32)
    rows = rng.standard_normal((21, 128), np.float32) / 20
    expected = vectors[:REFERENCE_ITEM_COUNT].astype(np.float64) @ rows.T
    multiply_packed = _bind_gallery(lambda stack, gallery: PackedMatrix(gallery).multiply_vectors(stack), rows)
    yield _create_case("multiply_packed", multiply_packed, vectors, expected, 1e-3)


def _generate_coding_cases(count: int) -> Iterator[Case]:
    """Yield cases whose probes are noisy gallery rows with one of five blocks replaced, so their step counts vary."""
    rng = np.random.default_rng(0)
    means = rng.gamma(2, 3, (21, 5 * 24))
    gallery = rng.poisson(means).astype(np.uint8)
    probes = rng.poisson(means[rng.integers(21, size=40)]).astype(np.uint8)
    probes[:, :24] = rng.poisson(12, (40, 24))
    probes = repeat_items(probes, max(count, 40))  # more than `LANES`, so that the solver removes stopped probes
    block_sizes = [24] * 5
    reference_probes = probes[:REFERENCE_ITEM_COUNT]

    def create_coder(operator: str, penalty: str, max_iter: int) -> Callable[[Array], Array]:
        encode = partial(robust_code, penalty=penalty, lam=0.1, max_iter=max_iter, tol=1e-8, operator=operator)
        return _bind_gallery(lambda rows, atoms: encode(atoms, rows, block_sizes).coefficients, gallery)

    expected = [reference.solve_robust_coding(gallery, probe, block_sizes, 0.8)[0] for probe in reference_probes]
    for operator in ("dense", "tables"):
        yield _create_case(f"robust_code, {operator}", create_coder(operator, "l2", 60), probes, expected, 3e-3)

    expected = [reference.solve_sparse_coding(gallery, probe, block_sizes, 0.1) for probe in reference_probes]
    yield _create_case("robust_code, l1", create_coder("dense", "l1", 0), probes, expected, 3e-3)


def _generate_alignment_cases(count: int) -> Iterator[Case]:
    face = synthetic.faces(1, 1, (60, 54))[0][0]
    angle, scale, dx, dy = np.random.default_rng(0).uniform(-1, 1, (4, 16))
    expected = similarity.create_centered((40, 34), (48, 42), 0.1 * angle, 1 + 0.05 * scale, 2 * dx, 2 * dy)
    image_to_face = similarity.compose(similarity.create_centered((40, 34), (60, 54)), similarity.invert(expected))
    images = np.stack([reference.warp_image(face, transform, (48, 42)) for transform in image_to_face])

    align_to_face = _bind_gallery(lambda stack, template: align(stack, template).transforms, face[10:-10, 10:-10])
    yield _create_case(
        "align", align_to_face, repeat_items(images.astype(np.float32), count), repeat_items(expected, count), 0.2
    )


def _generate_lbph_cases(count: int) -> Iterator[Case]:
    """Yield a case that returns each probe's nearest row, and a distance that is compared only between devices."""
    images = synthetic.faces(3 if count < 100 else 20, 3)[0]
    probes = repeat_items(synthetic.occlude(images, 0.02, np.random.default_rng(0)), count)
    params = LBPHParams(2, 8, 3, 3)

    def prepare(device: str) -> Callable[[], Array]:
        index = HistogramIndex(compute_histograms(to_device(images, device), params))
        return lambda: np.stack(index.find_nearest(compute_histograms(to_device(probes, device), params)), axis=1)

    yield Case("LBPH", prepare, repeat_items(np.arange(len(images)), count)[:, None], 1e-5)


def _generate_cases(count: int) -> Iterator[Case]:
    for generate in (
        _generate_image_cases,
        _generate_histogram_cases,
        _generate_pairwise_cases,
        _generate_reduction_cases,
        _generate_product_cases,
        _generate_coding_cases,
        _generate_alignment_cases,
        _generate_lbph_cases,
    ):
        yield from generate(count)


KERNEL_SUITE = Suite("kernels", _generate_cases)
