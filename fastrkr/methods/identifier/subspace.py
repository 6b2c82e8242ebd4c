"""A gallery's between-class and within-class variation, and ridge coding over it.

The atoms, which are the rows of A, are the differences of class means from the mean face and of images from their
class mean. The residual of a face y under ridge coding, (I + A'A)^-1 y, is what discriminates between classes.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from fastrkr import synthetic
from fastrkr.backend import get_backend, get_namespace, to_numpy
from fastrkr.backend.offsets import compute_offsets
from fastrkr.backend.reductions import dot_items
from fastrkr.coding.preconditioners import invert_cholesky_factor, invert_spd
from fastrkr.methods.identifier.config import IdentifierConfig, VariationConfig
from fastrkr.methods.identifier.features import MIRROR_INDICES, extract_features, mirror_features
from fastrkr.methods.identifier.kernels.layout import BLOCK_COUNT, BLOCK_GRID
from fastrkr.sampling import sample_indices
from fastrkr.typing import Array, HostArray

NO_CLASS = -1
_GENERATED_SEED = 90_210  # unlikely to equal the seed of a caller's generated faces


class TrainingSample(NamedTuple):
    features: Array
    """(N, 56, 155)."""
    class_indices: HostArray
    """(N,), sorted."""
    augmentation_deltas: Array
    """The features of augmented copies of some images, minus those of the originals."""
    delta_class_indices: HostArray


class Variation(NamedTuple):
    """Rows of length D = 56 * d, each with the index of the class that it came from, or `NO_CLASS`.

    A face and its mirror image have equal weight, which splits each difference into a symmetric and an asymmetric row.
    """

    block_projection: Array
    """(155, d): the whitened principal components of blocks."""
    means: Array
    """The symmetric part of each sampled class's mean."""
    mean_classes: Array
    symmetric: Array
    """The weighted differences of images from their class mean, the augmentation deltas and any generated faces."""
    symmetric_classes: Array
    asymmetric: Array
    asymmetric_classes: Array

    def remap_classes(self, new_indices: HostArray) -> "Variation":
        """Return the variation with class i renumbered to new_indices[i]. A negative index drops the class's rows."""
        xp = get_namespace(self.means)
        arrays = []
        for rows, class_indices in zip(self[1::2], map(to_numpy, self[2::2]), strict=True):
            is_kept = (class_indices == NO_CLASS) | (new_indices[class_indices] >= 0)
            arrays.append(rows if is_kept.all() else rows[xp.asarray(np.flatnonzero(is_kept))])
            arrays.append(
                xp.asarray(np.where(class_indices == NO_CLASS, NO_CLASS, new_indices[class_indices])[is_kept])
            )
        return Variation(self.block_projection, *arrays)


def project_blocks(features: Array, block_projection: Array) -> Array:
    """Return (N, 56, d) from (N, 56, 155) features."""
    rows = get_backend(features).multiply_matrices(features.reshape(-1, len(block_projection)), block_projection)
    return rows.reshape(len(features), BLOCK_COUNT, block_projection.shape[1])


def compute_mean_face(class_means: Array) -> Array:
    """Return the mean of (C, 56, d) class means, shrunk toward its mean block so that a single class is not zero."""
    mean_face = class_means.mean(axis=0)
    return mean_face + (mean_face.mean(axis=0) - mean_face) / (1 + len(class_means)) ** 2


@cache
def compute_generated_variation(config: IdentifierConfig) -> HostArray:
    """Return the centered features of generated faces, which show a small gallery the effects of lighting and shape."""
    features = extract_features(synthetic.faces(30, 4, seed=_GENERATED_SEED)[0].astype(np.float32), config)
    return features - features.mean(axis=0)


def _fit_block_projection(rows: Array, config: VariationConfig) -> Array:
    """Whitening separates occluders from faces: half as much of it loses three points under occlusion."""
    xp = get_namespace(rows)
    blocks = rows[xp.asarray(sample_indices(len(rows), config.max_whitening_rows))].reshape(-1, rows.shape[2])
    scatter = (blocks.T @ blocks).astype(np.float64)
    mirror_indices = xp.asarray(MIRROR_INDICES)
    variances, components = xp.linalg.eigh(scatter + scatter[mirror_indices][:, mirror_indices])
    variances = variances[-config.block_dimensions :]
    scales = 1 / xp.sqrt(variances / (variances.mean() + 1e-30) + config.whitening_floor)
    return xp.ascontiguousarray(components[:, -config.block_dimensions :] * scales, np.float32)


def _compute_weighted_rows(
    sample: TrainingSample, class_means: Array, mean_face: Array, config: IdentifierConfig
) -> tuple[Array, HostArray]:
    """Return the between-class rows, the within-class rows and then all others, with the class index of each."""
    xp = get_namespace(class_means)
    variation = config.variation
    classes, mean_indices, sizes = np.unique(sample.class_indices, return_inverse=True, return_counts=True)
    repeated = np.flatnonzero(sizes[mean_indices] > 1)
    within_class = sample.features[xp.asarray(repeated)] - class_means[xp.asarray(mean_indices[repeated])]

    row_groups = [class_means - mean_face, within_class, sample.augmentation_deltas]
    class_indices = [classes, sample.class_indices[repeated], sample.delta_class_indices]
    weights = [
        np.full(len(classes), variation.class_mean_weight),
        np.minimum(variation.max_class_weight / sizes[mean_indices[repeated]], 1),
    ]
    augmentation_weight = variation.augmentation_fraction * sum(map(np.sum, weights)) + variation.min_prior_weight
    weights.append(np.full(len(sample.augmentation_deltas), augmentation_weight / len(sample.augmentation_deltas)))
    if len(sample.features) < variation.small_gallery_images:
        generated = compute_generated_variation(config)
        row_groups.append(xp.asarray(generated))
        class_indices.append(np.full(len(generated), NO_CLASS))
        weights.append(np.full(len(generated), variation.min_prior_weight / len(generated)))

    rows = xp.concatenate(row_groups)
    rows *= xp.asarray(np.sqrt(np.concatenate(weights)), np.float32)[:, None, None]
    return rows, np.concatenate(class_indices)


def _split_by_symmetry(features: Array, block_projection: Array) -> tuple[Array, Array]:
    """Return the symmetric and the asymmetric part of the projected features, each as (N, D)."""
    count = len(features)
    projected = project_blocks(features, block_projection).reshape(count, -1)
    mirrored = project_blocks(features, block_projection[get_namespace(features).asarray(MIRROR_INDICES)])
    symmetric = mirrored.reshape(count, *BLOCK_GRID, -1)[:, :, ::-1].reshape(count, -1)
    symmetric += projected
    symmetric /= 2
    projected -= symmetric
    return symmetric, projected


def fit_variation(sample: TrainingSample, config: IdentifierConfig) -> Variation:
    features = sample.features
    xp = get_namespace(features)
    classes, sizes = np.unique(sample.class_indices, return_counts=True)
    sums = get_backend(features).sum_by_class(features.reshape(len(features), -1), xp.asarray(compute_offsets(sizes)))
    class_means = (sums / xp.asarray(sizes[:, None], np.float32)).reshape(-1, *features.shape[1:])
    mean_face = compute_mean_face(class_means)[None]
    rows, row_classes = _compute_weighted_rows(
        sample, class_means, (mean_face + mirror_features(mean_face)) / 2, config
    )

    block_projection = _fit_block_projection(rows, config.variation)
    symmetric, asymmetric = _split_by_symmetry(rows, block_projection)
    max_rows = config.variation.max_asymmetric_rows
    kept_rows = np.union1d(sample_indices(len(classes), max_rows // 4), sample_indices(len(rows), max_rows))
    return Variation(
        block_projection=block_projection,
        means=_split_by_symmetry(class_means, block_projection)[0],
        mean_classes=xp.asarray(classes),
        symmetric=symmetric[len(classes) :],
        symmetric_classes=xp.asarray(row_classes[len(classes) :]),
        asymmetric=asymmetric[xp.asarray(kept_rows)] * np.float32((len(rows) / len(kept_rows)) ** 0.5),
        asymmetric_classes=xp.asarray(row_classes[kept_rows]),
    )


class FaceSubspace(NamedTuple):
    """The part of the variation that scoring needs."""

    block_projection: Array
    """(155, d)."""
    mean_face: Array
    """(56, d)."""
    components: Array
    """(rank, 56 * d): the leading orthonormal eigenvectors of A'A."""
    eigenvalues: Array

    @property
    def centered_mean_face(self) -> Array:
        """(56, d): each block of the mean face, minus the mean over its blocks."""
        return self.mean_face - self.mean_face.mean(axis=0)


def _orthonormalize(columns: Array) -> Array:
    xp = get_namespace(columns)
    columns = columns.astype(np.float64)
    gram = columns.T @ columns
    return (columns @ invert_cholesky_factor(gram + 1e-12 * xp.trace(gram) * xp.eye(len(gram))).T).astype(np.float32)


class _RidgeCoder:
    """Ridge coding over the rows of `atoms / scale`. The system's condition number is a few hundred."""

    def __init__(self, atoms: Array, scale: Array) -> None:
        self.atoms = atoms
        self.scale = scale
        self.gram = atoms @ atoms.T
        self.gram /= scale**2
        self.inverse = invert_spd(self.gram + get_namespace(atoms).eye(len(atoms), dtype=np.float32))

    def reconstruct(self, rows: Array) -> Array:
        return (rows @ self.atoms.T @ self.inverse / self.scale**2) @ self.atoms


class VariationCoder:
    """Codes over the symmetric and the asymmetric atoms separately, since the two sets are orthogonal."""

    def __init__(self, variation: Variation, config: IdentifierConfig) -> None:
        xp = get_namespace(variation.means)
        means = variation.means.astype(np.float32).reshape(len(variation.means), BLOCK_COUNT, -1)  # cached as float16
        self.config = config
        self.block_projection = variation.block_projection
        self.mean_face = compute_mean_face(means)

        between_class = (means - self.mean_face).reshape(len(means), -1) * np.float32(
            config.variation.class_mean_weight**0.5
        )
        atoms = xp.concatenate([between_class, variation.symmetric])
        scale = xp.sqrt(np.float32(config.subspace.ridge) * dot_items(atoms, atoms).sum() + np.float32(1e-12))
        self._symmetric = _RidgeCoder(atoms, scale)
        self._asymmetric = _RidgeCoder(variation.asymmetric.astype(np.float32, copy=False), scale)

    def compute_residuals(self, faces: Array) -> Array:
        """Return the ridge residuals of (N, 56, d) faces from which the mean face has been subtracted."""
        rows = faces.reshape(len(faces), -1)
        return (rows - self._symmetric.reconstruct(rows) - self._asymmetric.reconstruct(rows)).reshape(faces.shape)

    def _multiply_gram(self, columns: Array) -> Array:
        split = len(self._symmetric.gram)
        products = self._symmetric.gram @ columns[:split], self._asymmetric.gram @ columns[split:]
        return get_namespace(columns).concatenate(products)

    def fit_subspace(self, rank: int) -> FaceSubspace:
        """Compute the leading components by subspace iteration, initialized with the atoms of highest energy."""
        xp = get_namespace(self.mean_face)
        symmetric, asymmetric = self._symmetric, self._asymmetric
        energies = xp.concatenate([symmetric.gram.diagonal(), asymmetric.gram.diagonal()])
        initial_atoms = xp.argsort(-energies, kind="stable")[: rank + rank // 2]
        basis = (xp.arange(len(energies))[:, None] == initial_atoms).astype(np.float32)
        for _ in range(self.config.subspace.iterations):
            basis = _orthonormalize(self._multiply_gram(basis))

        eigenvalues, eigenvectors = xp.linalg.eigh((basis.T @ self._multiply_gram(basis)).astype(np.float64))
        eigenvalues = xp.maximum(eigenvalues[::-1][:rank], 1e-3)
        coefficients = (
            (eigenvectors[:, ::-1][:, :rank] / xp.sqrt(eigenvalues)).T.astype(np.float32) @ basis.T / symmetric.scale
        )
        split = len(symmetric.gram)
        components = coefficients[:, :split] @ symmetric.atoms + coefficients[:, split:] @ asymmetric.atoms
        return FaceSubspace(self.block_projection, self.mean_face, components, eigenvalues.astype(np.float32))
