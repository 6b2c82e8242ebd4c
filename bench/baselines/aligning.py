"""The baselines of the MRR paper. They use `MRR`'s illumination normalization and its Gauss-Newton kernel."""

import numpy as np

from bench.baselines.pixels import RobustSRC, solve_sparse_coding
from fastrkr.alignment import similarity
from fastrkr.alignment.aligner import GaussNewtonAligner, compute_l1_weights
from fastrkr.alignment.geometry import FACE_SHAPE, MARGIN, create_image_stack
from fastrkr.alignment.subspace import Subspace, compute_principal_components
from fastrkr.backend.reductions import normalize_rows
from fastrkr.features.filters import compute_gradient
from fastrkr.inputs.image_source import ImageFormat, ImageSource
from fastrkr.methods.mrr import MAX_STEPS, STEP_TOLERANCE, TEMPLATE_SHAPE, normalize_illumination


def _read_normalized_stack(images):
    frames = ImageSource(images).read(slice(0, len(images)), ImageFormat(FACE_SHAPE, MARGIN), "cpu")
    return normalize_illumination(create_image_stack(frames))


def _create_initial_transforms(stack):
    return similarity.create_centered(TEMPLATE_SHAPE, stack.images.shape[2:], np.zeros(len(stack.images)))


def _create_aligner(stack):
    return GaussNewtonAligner(stack, _create_initial_transforms(stack), TEMPLATE_SHAPE)


def _warp_to_rows(stack, transforms):
    return normalize_rows(stack.warp(transforms, TEMPLATE_SHAPE, zero_border=True))


def _get_aligned_rows(aligner):
    return normalize_rows(aligner.warped * aligner.coverage[:, None])


class UnalignedSRC(RobustSRC):
    """Robust SRC on normalized images. Subclasses align the probes, and none aligns the gallery."""

    def extract_gallery_rows(self, images):
        stack = _read_normalized_stack(images)
        return _warp_to_rows(stack, _create_initial_transforms(stack))

    def extract_probe_rows(self, images):
        stack = _read_normalized_stack(images)
        return _warp_to_rows(stack, self.estimate_transforms(stack))

    def estimate_transforms(self, stack):
        return _create_initial_transforms(stack)


class RASR(UnalignedSRC):
    """Aligns the probe to each class's subspace, then codes it at the mean transform of the best `n_candidates`.

    The paper instead warps the images of each candidate class to the probe.
    """

    n_candidates = 3

    def fit(self, images, labels):
        super().fit(images, labels)
        faces = self.gallery.reshape(-1, 1, *TEMPLATE_SHAPE)
        self.subspaces = [
            Subspace(compute_principal_components(faces[self.labels == label], 40)) for label in self.classes
        ]
        return self

    def estimate_transforms(self, stack):
        transforms = []
        errors = []
        for subspace in self.subspaces:
            aligner = _create_aligner(stack)
            aligner.align_to_subspace(subspace, 2 * MAX_STEPS, compute_l1_weights, 1, STEP_TOLERANCE)
            aligned = _get_aligned_rows(aligner).reshape(aligner.warped.shape)
            transforms.append(aligner.transforms)
            errors.append(abs(aligned - subspace(aligned)).sum(axis=(1, 2, 3)))

        candidates = np.argsort(errors, axis=0)[: self.n_candidates]
        return np.array(transforms)[candidates, np.arange(candidates.shape[1])].mean(axis=0)


class Huang(UnalignedSRC):
    """Codes the probe over the gallery and its derivatives by the transform, and aligns it to the gallery's term."""

    def estimate_transforms(self, stack):
        gx, gy = compute_gradient(self.gallery.reshape(-1, *TEMPLATE_SHAPE))
        y, x = np.indices(TEMPLATE_SHAPE, np.float32) - np.float32(TEMPLATE_SHAPE)[:, None, None] / 2
        atoms = np.concatenate([self.gallery, *map(normalize_rows, (gx, gy, gx * x + gy * y, gy * x - gx * y))])

        aligner = _create_aligner(stack)
        for _ in range(3):
            alpha, _ = solve_sparse_coding(atoms, _get_aligned_rows(aligner), 12)
            targets = (alpha[:, : len(self.gallery)] @ self.gallery).reshape(aligner.warped.shape)
            for _ in range(3):
                aligner.take_steps(targets, None, 1)
        return aligner.transforms
