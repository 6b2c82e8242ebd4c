"""Synthetic faces, and the occlusion and misalignment that the evaluation protocols apply. No data set is needed."""

import numpy as np
from PIL import Image

from fastrkr.typing import HostArray, Shape


def _generate_texture(rng: np.random.Generator, shape: Shape, cell_count: int) -> HostArray:
    coarse = Image.fromarray(rng.standard_normal((cell_count, cell_count), np.float32))
    return np.asarray(coarse.resize(shape[::-1], Image.Resampling.BICUBIC))


def _generate_face_surface(rng: np.random.Generator, shape: Shape) -> tuple[HostArray, HostArray]:
    """Return one random person's (H, W) albedo and (3, H, W) unit surface normals."""
    y, x = (np.linspace(-1, 1, size, dtype=np.float32) for size in shape)
    y = y[:, None]
    abs_x = np.abs(x)

    def perturb(value: float, max_offset: float) -> float:
        return value + max_offset * rng.uniform(-1, 1)

    def draw_blob(cx: float, cy: float, rx: float, ry: float, curvature: float = 0, power: int = 1) -> HostArray:
        """Return the mask of a blob and its horizontal mirror image."""
        u = (abs_x - cx) / rx
        return np.exp(-(np.minimum(u**2 + ((y - cy) / ry + curvature * u**2) ** 2, 8) ** power))

    eye_x = perturb(0.40, 0.05)
    eye_y = perturb(-0.28, 0.04)
    nose_y = perturb(0.20, 0.06)
    mouth_y = perturb(0.55, 0.05)
    head = draw_blob(0, perturb(-0.08, 0.04), perturb(0.95, 0.07), perturb(1.12, 0.06), power=2)

    albedo = perturb(0.72, 0.12) + 0.05 * _generate_texture(rng, shape, 10) + 0.035 * _generate_texture(rng, shape, 26)
    for mask, tone in (
        (
            draw_blob(
                eye_x, eye_y - perturb(0.19, 0.04), perturb(0.24, 0.05), perturb(0.045, 0.02), perturb(0.9, 0.8), 2
            ),
            perturb(0.2, 0.1),
        ),
        (draw_blob(eye_x, eye_y, perturb(0.19, 0.03), perturb(0.075, 0.015), power=2), 0.3),
        (draw_blob(eye_x, eye_y + 0.01, 0.14, 0.045, power=2), 0.9),
        (draw_blob(eye_x, eye_y, perturb(0.07, 0.01), 0.06, power=2), perturb(0.15, 0.1)),
        (draw_blob(perturb(0.11, 0.03), nose_y + 0.07, 0.06, 0.03), 0.2),
        (draw_blob(0, mouth_y, perturb(0.33, 0.08), perturb(0.08, 0.03), perturb(0.3, 0.5), 2), perturb(0.42, 0.08)),
        (draw_blob(0, mouth_y, perturb(0.32, 0.05), 0.02, perturb(1.0, 1.5)), 0.15),
        (1 / (1 + np.exp(40 * (head - 0.42))), perturb(0.2, 0.1) + 0.04 * _generate_texture(rng, shape, 20)),
    ):
        albedo += mask * (tone - albedo)

    z = (
        0.55 * head
        + 0.012 * _generate_texture(rng, shape, 8)
        - perturb(0.07, 0.02) * draw_blob(eye_x, eye_y, 0.25, 0.15)
    )
    z += perturb(0.1, 0.03) * draw_blob(0, nose_y - 0.2, 0.11, 0.3) + 0.08 * draw_blob(
        0, nose_y, perturb(0.17, 0.04), 0.1
    )
    dy, dx = np.gradient(z, 2 / shape[0], 2 / shape[1])
    normals = np.stack([-dx, -dy, np.ones_like(z)])
    return albedo, normals / np.linalg.norm(normals, axis=0)


def faces(people: int, each: int, shape: Shape = (96, 84), seed: int = 0) -> tuple[HostArray, HostArray]:
    """Generate aligned faces of synthetic people, under random lighting.

    Parameters
    ----------
    people : int
        The number of people.
    each : int
        The number of images per person.
    shape : (height, width), default (96, 84)
    seed : int, default 0
        Each seed generates different people.

    Returns
    -------
    images : (people * each, height, width) uint8 array
        The images, sorted by person.
    labels : (people * each,) int array
    """
    images = np.empty((people, each, *shape), np.uint8)
    for class_index in range(people):
        rng = np.random.default_rng([seed, class_index])
        albedo, normals = _generate_face_surface(rng, shape)
        for image in images[class_index]:
            light = np.array([rng.uniform(-0.9, 0.9), rng.uniform(-0.5, 0.3), 1], np.float32)
            shading = 0.15 + np.einsum("k,kyx->yx", light / np.linalg.norm(light), normals).clip(0)
            skin = albedo + 0.02 * _generate_texture(rng, shape, 18)
            image[...] = (skin * shading * rng.uniform(170, 240) + 1.5 * rng.standard_normal(shape, np.float32)).clip(
                0, 255
            )
    return images.reshape(-1, *shape), np.repeat(np.arange(people), each)


def occlude(images: HostArray, share: float, rng: np.random.Generator, patch: Image.Image | None = None) -> HostArray:
    """Paste a square occluder at a random position on each image.

    Parameters
    ----------
    images : (N, H, W) uint8 array
    share : float
        The fraction of the image's area to occlude.
    rng : numpy.random.Generator
    patch : PIL image, optional
        The occluder. The default is a random texture.

    Returns
    -------
    (N, H, W) uint8 array
        New images; the input is not modified.
    """
    _, height, width = images.shape
    side = min(round((share * height * width) ** 0.5), height, width)
    if not side:
        return images.copy()
    if patch is None:
        square = (128 + 50 * _generate_texture(rng, (side, side), 16)).clip(0, 255)
    else:
        square = np.asarray(patch.convert("L").resize((side, side), Image.Resampling.BICUBIC))

    occluded = images.copy()
    for image in occluded:
        top, left = rng.integers(height - side + 1), rng.integers(width - side + 1)
        image[top : top + side, left : left + side] = square
    return occluded


def displace(
    images: HostArray,
    degrees: float | HostArray = 0,
    scale: float | HostArray = 1,
    dx: float | HostArray = 0,
    dy: float | HostArray = 0,
) -> HostArray:
    """Rotate and scale each image about its center, then translate it, with edges replicated.

    Parameters
    ----------
    images : (N, H, W) uint8 array
    degrees, scale, dx, dy : float or (N,) array

    Returns
    -------
    (N, H, W) uint8 array
        New images; the input is not modified.
    """
    from scipy import ndimage  # slow to import, and identifying does not need it

    center = (np.array(images.shape[1:]) - 1) / 2
    displaced = np.empty_like(images)
    params = np.broadcast_arrays(np.radians(degrees), scale, dx, dy, np.empty(len(images)))
    for image, out, angle, zoom, x, y in zip(images, displaced, *params[:4], strict=True):
        inverse = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) / zoom
        ndimage.affine_transform(
            image, inverse, center - inverse @ (center + np.array([y, x])), None, out, 1, "nearest"
        )
    return displaced


def jitter(images: HostArray, pixels: float, rng: np.random.Generator) -> HostArray:
    """Rotate each image by up to 10 degrees, scale it by up to 10%, and translate it, all uniformly at random.

    Parameters
    ----------
    images : (N, H, W) uint8 array
    pixels : float
        The maximum translation along each axis.
    rng : numpy.random.Generator

    Returns
    -------
    (N, H, W) uint8 array
        New images; the input is not modified.
    """
    degrees, zoom, dx, dy = rng.uniform(-1, 1, (4, len(images)))
    return displace(images, 10 * degrees, 1 + 0.1 * zoom, pixels * dx, pixels * dy)
