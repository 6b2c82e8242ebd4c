"""Coarse-to-fine alignment of intensity images to a template or a subspace."""

from fastrkr.alignment import similarity
from fastrkr.alignment.aligner import GaussNewtonAligner, ImageStack, compute_l1_weights
from fastrkr.alignment.grid_search import GridSearch, TransformGrid
from fastrkr.alignment.subspace import Subspace, compute_principal_components
from fastrkr.backend import get_namespace
from fastrkr.backend.packed_matrix import ExactMatrix
from fastrkr.backend.reductions import dot_items
from fastrkr.features.filters import blur
from fastrkr.typing import Array, Shape

_MIN_LEVEL_SIDE = 14
_COARSE_TOLERANCE = 0.15  # in pixels of the coarse level; accurate enough to initialize the next level
_MAX_STEP_LENGTH = 2


def _downsample_images(images: Array) -> Array:
    return blur(images, 1, 2)


def _apply_high_pass(images: Array) -> Array:
    """Return `images` without brightness and shading, which would correlate under any transform."""
    return images - blur(images, 3)


def _create_template_subspace(templates: Array) -> Subspace:
    """Return the span of `templates` and a constant image, which makes the fit invariant to brightness."""
    xp = get_namespace(templates)
    rows = xp.concatenate([templates, xp.ones_like(templates[:1])])
    rows /= xp.abs(rows).max(axis=(1, 2, 3), keepdims=True) + 1e-30
    return Subspace(compute_principal_components(rows, len(rows)), ExactMatrix)


class Pyramid:
    """Aligns images of `image_shape` to (r, C, h, w) float32 `templates`, which are halved once per level."""

    def __init__(self, templates: Array, image_shape: Shape, loss: str, use_grid_search: bool) -> None:
        self.templates = [templates]
        self.compute_weights = compute_l1_weights if loss == "l1" else None
        while min(*self.templates[-1].shape[2:], *image_shape) >= 2 * _MIN_LEVEL_SIDE:
            self.templates.append(_downsample_images(self.templates[-1]))
            image_shape = image_shape[0] // 2, image_shape[1] // 2

        # A Gauss-Newton step also fits gain and bias, so least squares on one template needs no projection.
        self.subspaces = (
            [_create_template_subspace(level) for level in self.templates]
            if len(templates) > 1 or self.compute_weights
            else None
        )

        self.grid_search = None
        if use_grid_search:
            coarsest = self.templates[-1]
            margin = max(image_shape[0] - coarsest.shape[2], image_shape[1] - coarsest.shape[3], 0) / 2
            shift_count = min(round((0.2 * min(coarsest.shape[2:]) + margin) / 1.5), 8)
            grid = TransformGrid(
                tuple(1.5 * i for i in range(-shift_count, shift_count + 1)), (-0.2, 0, 0.2), (0.87, 1, 1.15), 0.002
            )
            details = _apply_high_pass(coarsest)
            self.grid_search = GridSearch(
                compute_principal_components(details, 4) if len(details) > 1 else details,
                image_shape,
                grid,
                ExactMatrix,
            )

    def align(self, images: Array, initial_transforms: Array | None, max_iter: int, tol: float) -> GaussNewtonAligner:
        stacks = [ImageStack(images)]
        for _ in self.templates[1:]:
            stacks.append(ImageStack(_downsample_images(stacks[-1].images)))
        if initial_transforms is None:
            assert self.grid_search is not None
            transforms = self.grid_search.search(ImageStack(_apply_high_pass(stacks[-1].images)))
        else:
            transforms = similarity.rescale(initial_transforms, 0.5 ** (len(stacks) - 1))

        for level in reversed(range(len(stacks))):
            aligner = GaussNewtonAligner(stacks[level], transforms.copy(), self.templates[level].shape[2:])
            level_tol = _COARSE_TOLERANCE if level else tol
            if self.subspaces:
                aligner.align_to_subspace(
                    self.subspaces[level], max_iter, self.compute_weights, _MAX_STEP_LENGTH, level_tol
                )
            else:
                aligner.take_steps(self.templates[level], None, _MAX_STEP_LENGTH, level_tol, max_iter)
            transforms = similarity.rescale(aligner.transforms, 2) if level else aligner.transforms
        return aligner

    def compute_residuals(self, aligner: GaussNewtonAligner) -> Array:
        """Return (N,) residuals: 1 minus the squared correlation of each warped image with its target.

        Only valid pixels count. An image with none has a residual of 1.
        """
        xp = get_namespace(aligner.warped)
        coverage = aligner.coverage[:, None]
        area = dot_items(coverage, coverage) + 1e-20
        warped = aligner.warped * coverage
        warped_sum = dot_items(warped, coverage)
        if self.subspaces and len(self.templates[0]) > 1:
            target = self.subspaces[0](warped - coverage * (warped_sum / area)[:, None, None, None]) * coverage
        else:
            target = self.templates[0] * coverage

        target_sum = dot_items(target, coverage)
        covariance = xp.maximum(dot_items(warped, target) - warped_sum * (target_sum / area), 0)
        warped_variance = dot_items(warped, warped) - warped_sum * (warped_sum / area)
        target_variance = dot_items(target, target) - target_sum * (target_sum / area)
        squared_correlation = covariance / warped_variance * (covariance / target_variance)
        return 1 - xp.fmin(xp.fmax(squared_correlation, 0), 1)  # `fmax` maps NaN to 0
