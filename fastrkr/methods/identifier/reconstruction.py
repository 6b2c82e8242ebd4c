"""Robust coding of a crop over the leading components, which detects occluded blocks and reconstructs them."""

from fastrkr.backend.packed_matrix import PackedMatrix
from fastrkr.methods.identifier.config import IdentifierConfig
from fastrkr.methods.identifier.kernels import get_kernels
from fastrkr.methods.identifier.kernels.layout import Reconstruction
from fastrkr.methods.identifier.subspace import FaceSubspace
from fastrkr.typing import Array


class RobustReconstructor:
    def __init__(self, subspace: FaceSubspace, config: IdentifierConfig) -> None:
        eigenvalues = subspace.eigenvalues[: config.subspace.reconstruction_rank]
        components = subspace.components[: len(eigenvalues)]
        self._encoder = PackedMatrix(components * (eigenvalues / (1 + eigenvalues))[:, None])
        self._decoder = PackedMatrix(components.T)
        self._centered_mean_face = subspace.centered_mean_face
        self._params = config.reconstruction

    def reconstruct(self, faces: Array) -> Reconstruction:
        """Weight the blocks by their similarity to the mean face, code the faces, and reweight by the residuals.

        This is one iteration of SLF-RKR's reweighting (equation 17). From this initialization, more have no effect.
        """
        kernels = get_kernels(faces)
        attenuated, similarities = kernels.attenuate_blocks(faces, self._centered_mean_face, self._params)
        projections = self._decoder.multiply_vectors(self._encoder.multiply_vectors(attenuated))
        return kernels.reconstruct_blocks(faces, projections.reshape(faces.shape), similarities, self._params)
