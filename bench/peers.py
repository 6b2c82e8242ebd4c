"""The peers of the speed benchmarks: the fastest alternative implementation of each task, on all cores."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from sklearn.linear_model import lasso_path
from threadpoolctl import ThreadpoolController

from fastrkr import SLF, ops
from fastrkr.backend.cpu.threads import N_THREADS
from fastrkr.features.pooling import create_bin_table, create_partition

# Finding the loaded libraries takes milliseconds, which must not count in a peer's time.
_get_threadpool_controller = cache(ThreadpoolController)


def map_parallel(function, items):
    """Return `list(map(function, items))`, computed on all cores. `function` must release the GIL."""
    chunks = np.array_split(np.arange(len(items)), 8 * N_THREADS)
    with _get_threadpool_controller().limit(limits=1), ThreadPoolExecutor(N_THREADS) as pool:
        chunk_results = pool.map(lambda chunk: [function(items[index]) for index in chunk], chunks)
        return [result for results in chunk_results for result in results]


class DirectRKR:
    """SLF-RKR as in the paper, with a Cholesky solve per probe and iteration, on fastrkr's features and kernels."""

    def __init__(self, gallery, labels, tau, dtype=np.float32, tol=1e-3, max_iter=10):
        self.features = SLF(device="cpu").transform(gallery)
        self.delta_rank = int(tau * 20) - 1
        self.tol = tol
        self.max_iter = max_iter
        self.scales = (len(gallery) / self.features.reshape(-1, 20, 64).sum(axis=(0, 2))).astype(dtype)
        self.grams = self.compute_block_kernels(self.features)
        self.classes = np.unique(labels)
        self.class_masks = labels[:, None] == self.classes

    def compute_block_kernels(self, features):
        blocks = ops.intersection_kernel(features, self.features, block_sizes=[64] * 20)
        return blocks.astype(self.scales.dtype) * self.scales[:, None, None]

    def solve_coefficients(self, gram, correlation, self_similarity, initial_alpha):
        system = gram.copy()
        system.flat[:: len(gram) + 1] += 0.1
        return cho_solve(cho_factor(system.T, overwrite_a=True, check_finite=False), correlation, check_finite=False)

    def classify_probe(self, features):
        similarity = self.compute_block_kernels(features[None])[:, 0]
        self_similarity = features.reshape(20, 64).sum(1, self.scales.dtype) * self.scales
        weights = np.ones_like(self_similarity)
        alpha = None
        for _ in range(self.max_iter):
            gram = np.tensordot(weights, self.grams, 1)
            correlation = weights @ similarity
            alpha = self.solve_coefficients(gram, correlation, weights @ self_similarity, alpha)
            products = (self.grams.reshape(-1, len(alpha)) @ alpha).reshape(20, -1)
            residuals = self_similarity + (products - 2 * similarity) @ alpha
            previous_weights = weights
            weights = 1 / (1 + np.exp((8 * residuals / np.sort(residuals)[self.delta_rank] - 8).clip(max=60)))
            if np.sum((weights - previous_weights) ** 2) < self.tol * np.sum(previous_weights**2):
                break

        class_alpha = self.class_masks * alpha[:, None]
        class_residuals = np.sum(class_alpha * (gram @ class_alpha), axis=0) - 2 * correlation @ class_alpha
        return self.classes[np.argmin(class_residuals)]

    def predict(self, probes):
        return np.array(map_parallel(self.classify_probe, SLF(device="cpu").transform(probes)))


class LassoRKR(DirectRKR):
    """SLF-RKR with the l1 penalty, by scikit-learn's warm-started coordinate descent on the Gram matrix."""

    def solve_coefficients(self, gram, correlation, self_similarity, initial_alpha):
        n = len(gram)
        # Given a Gram matrix, `lasso_path` reads only the norm of the target and the shape of the design matrix.
        target = np.zeros(n, gram.dtype)
        target[0] = np.sqrt(self_similarity)
        options = {"precompute": gram, "Xy": correlation, "coef_init": initial_alpha, "check_input": False}
        return lasso_path(gram.T, target, alphas=[0.1 / (2 * n)], copy_X=False, **options)[1][:, 0].copy()


def train_opencv_lbph(gallery, labels):
    """Return OpenCV's recognizer with a radius of 2, which is more accurate than its default and equally fast."""
    import cv2

    model = cv2.face.LBPHFaceRecognizer_create(2)
    model.train(list(gallery), labels.astype(np.int32))
    return model


class ParallelLBPH:
    def __init__(self, gallery, labels):
        self.model = train_opencv_lbph(gallery, labels)

    def predict(self, probes):
        return np.array([label for label, _ in map_parallel(self.model.predict, probes)])


def extract_gabor_features(image):
    """Return `SLF(pattern="gabor")` of one 96x84 image, with OpenCV's separable filters and NumPy for the rest."""
    import cv2

    centered = np.float32(image - image.mean())

    def apply_filter(y_taps, x_taps):
        return cv2.sepFilter2D(centered, -1, x_taps, y_taps, borderType=cv2.BORDER_REPLICATE)

    energies = np.empty((5, 8, 96, 84), np.float32)
    for scale, orientation in np.ndindex(5, 5):
        cos_y, sin_y, cos_x, sin_x = _create_gabor_taps(scale, orientation)
        cos_cos = apply_filter(cos_y, cos_x)
        if orientation % 4 == 0:
            imaginary = apply_filter(sin_y, cos_x) if orientation else apply_filter(cos_y, sin_x)
            energies[scale, orientation] = cos_cos**2 + imaginary**2
            continue
        sin_sin, cos_sin, sin_cos = apply_filter(sin_y, sin_x), apply_filter(cos_y, sin_x), apply_filter(sin_y, cos_x)
        energies[scale, orientation] = (cos_cos - sin_sin) ** 2 + (sin_cos + cos_sin) ** 2
        energies[scale, 8 - orientation] = (cos_cos + sin_sin) ** 2 + (sin_cos - cos_sin) ** 2  # the mirrored filter

    maps = energies.reshape(40, 96, 84)
    padded = np.pad(maps, ((0, 0), (2, 2), (2, 2)), "edge")
    codes = np.zeros(maps.shape, np.uint8)
    for bit, (dx, dy) in enumerate([(2, 0), (2, -2), (0, -2), (-2, -2), (-2, 0), (-2, 2), (0, 2), (2, 2)]):
        codes |= (padded[:, 2 + dy : 98 + dy, 2 + dx : 86 + dx] >= maps).view(np.uint8) << bit

    bin_table, histogram_offsets = _create_histogram_tables()
    return np.bincount((histogram_offsets + bin_table.take(codes)).ravel(), minlength=80 * 40 * 16)


@cache
def _create_gabor_taps(scale, orientation):
    sigma = 4 * 2 ** (scale / 2)
    offsets = np.arange(-int(2.5 * sigma), int(2.5 * sigma) + 1)
    angle = np.pi * orientation / 8
    frequencies = np.pi / 2 / 2 ** (scale / 2) * np.array([np.sin(angle), np.cos(angle)])
    wavelets = np.exp(-0.5 * (offsets / sigma) ** 2 + 1j * frequencies[:, None] * offsets)
    return [np.float32(part / abs(wavelet).sum()) for wavelet in wavelets for part in (wavelet.real, wavelet.imag)]


@cache
def _create_histogram_tables():
    """Return each code's bin, and for each pixel of each Gabor map the offset of its histogram in the features."""
    partition = create_partition((96, 84), ((5, 4),), None, None, "max")
    cell_indices = np.empty((96, 84), np.int64)
    for cell_index, (top, left, height, width, *_) in enumerate(partition.cells):
        cell_indices[top : top + height, left : left + width] = cell_index
    return create_bin_table(16, "uniform"), (40 * cell_indices + np.arange(40)[:, None, None]) * 16
