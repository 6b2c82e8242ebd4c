"""Joint alignment of a gallery by sparse and low-rank decomposition (RASL; MRR, equation 10)."""

from fastrkr.alignment import similarity
from fastrkr.alignment.aligner import GaussNewtonAligner, ImageStack
from fastrkr.backend import get_namespace
from fastrkr.backend.reductions import normalize_rows
from fastrkr.typing import Array, Shape

_OUTER_STEPS = 25
_INNER_STEPS = 12
_MU_GROWTH_FACTOR = 1.35
_TOLERANCE = 0.1  # the mean displacement of an outer step, in pixels, below which the alignment has converged


def _shrink_singular_values(matrix: Array, threshold: float) -> Array:
    xp = get_namespace(matrix)
    eigenvalues, eigenvectors = xp.linalg.eigh(matrix @ matrix.T)
    shrink_factors = xp.maximum(1 - threshold / xp.sqrt(xp.maximum(eigenvalues, 1e-20)), 0)
    return (eigenvectors * shrink_factors) @ eigenvectors.T @ matrix


def align_rasl(stack: ImageStack, transforms: Array, shape: Shape) -> Array:
    """Return transforms that minimize |B|_* + |E|_1 / sqrt(pixels), where B + E is the warped unit-norm images.

    The solver is inexact ALM. RASL solves for the transforms' increments under a linearization. Here that update is a
    Gauss-Newton step, which warps the images again each time, so far fewer outer steps are needed.
    """
    xp = get_namespace(transforms)
    initial_transform = similarity.create_centered(shape, stack.images.shape[2:])
    gamma = (shape[0] * shape[1]) ** -0.5
    for _ in range(_OUTER_STEPS):
        aligner = GaussNewtonAligner(stack, transforms.copy(), shape)
        data = normalize_rows(aligner.warped)
        inverse_mu = 0.8 * float(xp.linalg.eigvalsh(data @ data.T)[-1]) ** 0.5
        sparse = xp.zeros_like(data)
        dual = xp.zeros_like(data)  # the Lagrange multiplier, times `inverse_mu`

        for _ in range(_INNER_STEPS):
            low_rank = _shrink_singular_values(data - sparse + dual, inverse_mu)
            error = data - low_rank + dual
            sparse = error - xp.clip(error, -gamma * inverse_mu, gamma * inverse_mu)
            weights = (gamma * inverse_mu / xp.maximum(xp.abs(error), gamma * inverse_mu)).reshape(-1, *shape)
            aligner.reset_status()
            aligner.take_steps(low_rank.reshape(aligner.warped.shape), weights, 1)
            data = normalize_rows(aligner.warped)
            dual = (dual + data - low_rank - sparse) / _MU_GROWTH_FACTOR
            inverse_mu /= _MU_GROWTH_FACTOR

        previous_transforms = transforms
        transforms = similarity.remove_drift(aligner.transforms, initial_transform)
        center = xp.asarray(similarity.create_centered((1, 1), shape))
        change = similarity.compose(transforms - previous_transforms, center)
        # `float` synchronizes the device.
        if float(xp.abs(change[..., 2]).mean() + xp.abs(change[..., :2]).mean() * min(shape) / 2) < _TOLERANCE:
            break
    return transforms
