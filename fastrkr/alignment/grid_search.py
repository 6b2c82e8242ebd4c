"""Exhaustive search over a grid of transforms by normalized correlation, in one matrix product."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastrkr.alignment import similarity
from fastrkr.alignment.aligner import ImageStack
from fastrkr.backend import get_device, get_namespace, synchronize_device, to_device
from fastrkr.backend.packed_matrix import MatrixFactory, PackedMatrix
from fastrkr.backend.reductions import dot_columns, dot_items
from fastrkr.typing import Array, Shape


class TransformGrid(NamedTuple):
    """The Cartesian product of shifts, angles and scales, about the image's center."""

    shifts: tuple[float, ...]
    """The shifts in pixels, along both x and y."""
    angles: tuple[float, ...]
    scales: tuple[float, ...]
    displacement_penalty: float
    """The score that a transform loses per unit of its corners' mean squared displacement."""


class _SearchGeometry:
    """The arrays that depend only on shapes. The window is the central image region that the G transforms cover."""

    def __init__(
        self,
        template_shape: Shape,
        image_shape: Shape,
        grid: TransformGrid,
        rank: int,
        create_matrix: MatrixFactory,
        device: str,
    ) -> None:
        transforms = similarity.create_centered(
            template_shape, image_shape, *np.meshgrid(grid.angles, grid.scales, grid.shifts, grid.shifts)
        )
        self.transforms = to_device(transforms, device)
        """(G, 2, 3): from the template to the image."""
        squared_displacements = similarity.compute_squared_displacements(transforms, template_shape, image_shape)
        self.penalties = to_device(grid.displacement_penalty * squared_displacements, device)

        min_coordinates = (transforms @ similarity.get_corners(template_shape)).min(axis=(0, 2))
        # Coverage falls to zero over one pixel beyond the template.
        left, top = np.maximum(min_coordinates - 2, 0).astype(int).tolist()
        self.window_shape = image_shape[0] - 2 * top, image_shape[1] - 2 * left
        window_to_image = similarity.create_centered(self.window_shape, image_shape)
        self.window_to_image = to_device(window_to_image, device)
        window_to_template = similarity.compose(similarity.invert(transforms), window_to_image)
        self.window_to_template = to_device(np.tile(window_to_template, (rank, 1, 1)), device)
        """(rank * G, 2, 3): the G transforms, repeated for each component."""
        self.source_indices = to_device(np.arange(rank).repeat(len(transforms)), device)

        masks = ImageStack(to_device(np.ones((1, 1, *template_shape), np.float32), device)).warp(
            self.window_to_template[: len(transforms)], self.window_shape, self.source_indices[: len(transforms)], True
        )
        self.masks = create_matrix(masks.reshape(len(transforms), -1))
        """The template's coverage of the window under each transform."""
        synchronize_device(device)


_create_search_geometry = lru_cache(8)(_SearchGeometry)  # for a single image, it takes longer than the search


class GridSearch:
    """Holds the (r, C, h, w), roughly orthogonal `components`, warped into the image under every grid transform.

    A transform's score is the square root of the fraction of the image's energy under the template that lies along the
    components. A negative correlation with the first component lowers the score, as does the grid's displacement
    penalty. With `is_template_set`, the components are alternative templates, and only the best one counts.
    """

    def __init__(
        self,
        components: Array,
        image_shape: Shape,
        grid: TransformGrid,
        create_matrix: MatrixFactory = PackedMatrix,
        *,
        rotate_vectors: bool = False,
        is_template_set: bool = False,
    ) -> None:
        self.is_template_set = is_template_set
        self.displacement_penalty = grid.displacement_penalty
        self.geometry = geometry = _create_search_geometry(
            components.shape[2:], image_shape, grid, len(components), create_matrix, get_device(components)
        )
        warped = ImageStack(components, None, rotate_vectors).warp(
            geometry.window_to_template, geometry.window_shape, geometry.source_indices, zero_border=True
        )
        warped = warped.reshape(len(warped), -1)
        warped /= get_namespace(warped).sqrt(dot_items(warped, warped) + 1e-30)[:, None]
        self.template_matrix = create_matrix(warped)

    def search(self, stack: ImageStack, max_displacement: float | None = None, excess_weight: float = 0) -> Array:
        """Return the best (N, 2, 3) transforms.

        Mean squared displacement above `max_displacement` is penalized a further `excess_weight` times.
        """
        xp = get_namespace(stack.images)
        geometry = self.geometry
        images = stack.warp(geometry.window_to_image, geometry.window_shape, zero_border=True)
        products = self.template_matrix.multiply_vectors(images).reshape(len(images), -1, len(geometry.transforms))
        if self.is_template_set:
            scores = products.max(axis=1)
        elif products.shape[1] == 1:
            scores = xp.maximum(products[:, 0], 0)
        else:
            trailing = xp.ascontiguousarray(products[:, 1:])
            scores = xp.sqrt(xp.maximum(products[:, 0] * xp.abs(products[:, 0]) + dot_columns(trailing, trailing), 0))

        scores /= xp.sqrt(geometry.masks.multiply_vectors(dot_columns(images, images)) + 1e-30)
        scores -= geometry.penalties
        if max_displacement is not None:
            scores -= excess_weight * xp.maximum(geometry.penalties - self.displacement_penalty * max_displacement, 0)
        return geometry.transforms[scores.argmax(axis=1)]
