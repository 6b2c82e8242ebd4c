"""A batch of images with the bounds of their valid pixels, and its Gauss-Newton alignment."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastrkr.backend import get_backend, get_namespace
from fastrkr.backend.layout import AlignmentState, Status
from fastrkr.backend.reductions import dot_items
from fastrkr.typing import Array, Rows, Shape

Projection = Callable[[Array, Rows], Array]
"""Maps (M, C, h, w) warped images, and their rows in the aligner, to their targets."""
WeightFunction = Callable[[Array, Array, Array], Array]
"""Maps warped images, targets and coverage to (M, h, w) pixel weights."""

MIN_COVERAGE = 0.4
"""An image counts as outside the frame when a smaller fraction of the template falls on valid pixels."""


@dataclass(frozen=True)
class ImageStack:
    images: Array
    """(N, C, H, W) uint8 or float32."""
    bounds: Array | None = None
    """(N, 4) float32: the first x and y, then the last, of each image's valid pixels. None if all are valid."""
    rotate_vectors: bool = False
    """Whether the channels are a vector and its double-angle vector, which a warp must rotate."""

    def __getitem__(self, rows: Rows) -> "ImageStack":
        return ImageStack(self.images[rows], None if self.bounds is None else self.bounds[rows], self.rotate_vectors)

    def wrap_downsampled(self, images: Array, step: int, rotate_vectors: bool = False) -> "ImageStack":
        """Return a stack of `images`, which are this stack's downsampled by `step`, with the bounds scaled to match."""
        if self.bounds is None:
            return ImageStack(images, None, rotate_vectors)
        height, width = images.shape[2:]
        limits = get_backend(images).get_constant(np.array([width - 1, height - 1] * 2, np.float32))
        return ImageStack(
            images, get_namespace(images).clip((self.bounds + 0.5) / step - 0.5, 0, limits), rotate_vectors
        )

    def warp(
        self,
        transforms: Array,
        shape: Shape,
        indices: Array | None = None,
        zero_border: bool = False,
        coverage: Array | None = None,
    ) -> Array:
        """Return images[indices], or by default all images, warped to (M, C, *shape).

        `transforms` has one transform per output, or one for all. With `zero_border`, the output is zero outside
        `bounds`; otherwise edges are replicated. `coverage` is filled if it is given.
        """
        backend = get_backend(self.images)
        out = backend.empty(
            (len(self.images if indices is None else indices), self.images.shape[1], *shape), np.float32
        )
        backend.warp(self.images, self.bounds, self.rotate_vectors, transforms, indices, zero_border, out, coverage)
        return out


class GaussNewtonAligner:
    """Updates `transforms` in place toward targets, and holds the warped images. `AlignmentState` gives the shapes."""

    def __init__(self, stack: ImageStack, transforms: Array, shape: Shape) -> None:
        self.backend = get_backend(transforms)
        self.stack = stack
        count = len(transforms)
        self.transforms = transforms
        self.coverage = self.backend.empty((count, *shape), np.float32)
        self.warped = stack.warp(self.transforms, shape, coverage=self.coverage)
        self.n_iter = get_namespace(transforms).zeros(count, np.int32)
        self.status = self.backend.empty((count,), np.int8)
        self.reset_status()

    def reset_status(self) -> None:
        """Mark every image as active, so that later steps update its transform."""
        self.status.fill(Status.MAX_ITER.value)

    @property
    def state(self) -> AlignmentState:
        return AlignmentState(self.transforms, self.warped, self.coverage, self.status, self.n_iter)

    def has_status(self, status: Status) -> Array:
        return self.status == status.value

    @property
    def is_outside(self) -> Array:
        _, height, width = self.coverage.shape
        return self.coverage.sum(axis=(1, 2)) < MIN_COVERAGE * height * width

    def take_steps(
        self, targets: Array, weights: Array | None, max_step_length: float, tol: float = 0, max_steps: int = 1
    ) -> None:
        """Take up to `max_steps` steps per active image, each of at most `max_step_length` pixels.

        An image has converged when its step is shorter than `tol` pixels. For a stack with `rotate_vectors`, use
        `take_field_steps` in `methods.identifier.alignment` instead.
        """
        stack = self.stack
        self.backend.run_gauss_newton(
            stack.images, stack.bounds, self.state, targets, weights, float(max_step_length), float(tol), max_steps
        )

    def align_to_subspace(
        self,
        project: Projection,
        max_steps: int,
        compute_weights: WeightFunction | None,
        max_step_length: float,
        tol: float,
    ) -> None:
        """Alternate between projecting the warped images and stepping toward the projections.

        Images that have stopped are skipped. Pixels that are outside the image, or that `compute_weights` downweights,
        are first inpainted from the previous projection.
        """
        xp = get_namespace(self.warped)
        targets = xp.zeros_like(self.warped)
        weights = xp.ones_like(self.coverage) if compute_weights else None
        rows: Rows = slice(None)

        for _ in range(max_steps):
            warped = self.warped[rows]
            coverage = self.coverage[rows]
            previous_targets = targets[rows]
            inpainted = warped - previous_targets
            inpainted *= (coverage if weights is None else coverage * weights[rows])[:, None]
            inpainted += previous_targets
            targets[rows] = target = project(inpainted, rows)
            if compute_weights and weights is not None:
                weights[rows] = compute_weights(warped, target, coverage)
            self.take_steps(targets, weights, max_step_length, tol)

            active_rows = xp.flatnonzero(self.has_status(Status.MAX_ITER))  # synchronizes the device
            if not len(active_rows):
                break
            if len(active_rows) < len(targets):
                rows = active_rows


def compute_l1_weights(warped: Array, target: Array, coverage: Array) -> Array:
    """Return the IRLS weights of the l1 loss. They are 1 for errors below a quarter of the mean error."""
    xp = get_namespace(warped)
    error = warped - target
    error = xp.abs(error, out=error)[:, 0] if warped.shape[1] == 1 else xp.abs(error).sum(axis=1)
    mean_error = dot_items(error, coverage) / (coverage.sum(axis=(1, 2)) + 1e-9)
    floor = (mean_error / 4 + 1e-20)[:, None, None]
    return xp.divide(floor, xp.maximum(error, floor, out=error), out=error)
