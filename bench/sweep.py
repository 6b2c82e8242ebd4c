"""Time every public function over batch sizes, image sizes and dtypes: python -m bench.sweep"""

import warnings

import numpy as np

from bench.tables import print_header, print_row
from bench.timing import measure_seconds
from fastrkr import MRR, RKR, SLF, Identifier, compat, ops, synthetic

INPUTS = {
    "1": (1, lambda faces: faces),
    "100": (100, lambda faces: faces),
    "10,000": (10_000, lambda faces: faces),
    "100, 37x31": (100, lambda faces: faces[:, 11:85:2, 11:73:2].copy()),
    "100, 480x420": (100, lambda faces: faces.repeat(5, 1).repeat(5, 2)),
    "100, float64": (100, lambda faces: faces / 255),
    "100, int16, Fortran": (100, lambda faces: np.asfortranarray(faces.astype(np.int16))),
}
"""For each column, its number of images and their conversion from 96x84 uint8 faces."""


def _compute_integral_histograms(codes):
    """Compute the histograms in chunks, and discard them, to bound the memory."""
    for start in range(0, len(codes), 50):
        ops.integral_histogram(codes[start : start + 50], 16, binning="uniform")


def iter_cases():
    """Yield a name, an untimed function that converts images to an argument, and the function to time on it."""
    gallery, labels = synthetic.faces(30, 10)
    features = SLF().transform(gallery)
    lbph = compat.LBPHFaceRecognizer_create(device="cpu")
    lbph.train(gallery, labels)

    def extract_features(images):
        return np.asarray(SLF().fit(gallery).transform(images), images.dtype, "F" if np.isfortran(images) else "C")

    image_functions = {
        "ops.lbp": ops.lbp,
        "ops.warp": lambda images: ops.warp(images, [[0.9, 0.1, 1], [-0.1, 0.9, 2]], images.shape[1:]),
        "ops.align": lambda images: ops.align(images, images[0]),
        "compat.local_binary_pattern": lambda images: compat.local_binary_pattern(images, 8, 1),
        "LBPH predict_batch": lbph.predict_batch,
        "SLF().transform": SLF().transform,
        **{f"{model}.identify": model.fit(gallery, labels).identify for model in (RKR(), MRR(), Identifier())},
    }
    yield from ((name, np.asarray, function) for name, function in image_functions.items())
    yield "ops.pooled_histograms", ops.lbp, lambda codes: ops.pooled_histograms(codes, 16, binning="uniform")
    yield "ops.integral_histogram", ops.lbp, _compute_integral_histograms
    for kernel in (ops.intersection_kernel, ops.chi2_kernel, ops.gaussian_kernel, ops.linear_kernel):
        yield f"ops.{kernel.__name__}", extract_features, lambda rows, kernel=kernel: kernel(rows, features)
    yield "ops.block_weights", lambda images: extract_features(images)[:, :20], ops.block_weights
    yield "ops.robust_code", extract_features, lambda rows: ops.robust_code(features, rows, [64] * 20)


def main():
    warnings.filterwarnings("ignore", "Patterns of floating-point")
    faces = synthetic.faces(30, 14)[0][np.arange(420) % 14 >= 10]
    inputs = [convert(faces[np.arange(count) % len(faces)]) for count, convert in INPUTS.values()]

    print_header("Microseconds per item", *INPUTS)
    for name, prepare, function in iter_cases():
        times = (1e6 * measure_seconds(function, prepare(images), repeat=3) / len(images) for images in inputs)
        print_row(f"`{name}`", *(f"{time:,.0f}" if time > 20 else f"{time:.1f}" for time in times))


if __name__ == "__main__":
    main()
