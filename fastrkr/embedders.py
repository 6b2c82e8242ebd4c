"""Trained networks for `Identifier(embedder=...)`, which also accepts any function from crops to embeddings."""

import os
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from fastrkr.typing import HostArray

_NETWORK_FILE = "dlib_face_recognition_resnet_model_v1.dat"
_LANDMARKS_FILE = "shape_predictor_5_face_landmarks.dat"
_DOWNLOAD_HINT = "download it from https://github.com/davisking/dlib-models"
_INITIAL_SQUARE = 25, 40, 107, 122  # left, top, right and bottom of a typical dlib detection in a crop
# The offset of that square from the landmarks' center, and its half side, both as fractions of the eye distance.
_DOWNWARD_SHIFT = 0.1
_HALF_SIDE_RATIO = 0.88
_HALF_SIDE_RANGE = 30, 52  # pixels; the plausible range for a face in a crop
_BATCH_SIZE = 16  # larger batches are no faster, and take more memory


def _load_model(load: Any, path: Path) -> Any:
    if not path.is_file():
        hint = f"run bunzip2 on {path.name}.bz2" if Path(f"{path}.bz2").is_file() else _DOWNLOAD_HINT
        raise FileNotFoundError(f"{path} does not exist; {hint}.")
    try:
        return load(os.fspath(path))
    except (RuntimeError, UnicodeDecodeError, MemoryError):  # dlib's message contains the unexpected bytes
        raise ValueError(f"{path} is corrupt, or is not the dlib model of that name; {_DOWNLOAD_HINT}.") from None


class Dlib:
    """dlib's ResNet face embedder, on faces aligned by dlib's five landmarks. It requires the `dlib` extra.

    Parameters
    ----------
    folder : path
        The directory that contains `dlib_face_recognition_resnet_model_v1.dat` and
        `shape_predictor_5_face_landmarks.dat`, decompressed. Their author publishes them at
        https://github.com/davisking/dlib-models. A pickle stores this path, not the files.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if find_spec("dlib") is None:
            raise ImportError("fastrkr.embedders.Dlib requires fastrkr's 'dlib' extra, which installs dlib-bin.")
        self._dlib = import_module("dlib")
        self.folder = Path(folder).absolute()
        self._predictor = _load_model(self._dlib.shape_predictor, self.folder / _LANDMARKS_FILE)
        self._network = _load_model(self._dlib.face_recognition_model_v1, self.folder / _NETWORK_FILE)

    def _find_landmarks(self, image: HostArray) -> Any:
        """Return the landmarks from a second pass, in a square around those of the first.

        On loose crops, two passes make a third as many errors as one.
        """
        points = np.array(
            [(point.x, point.y) for point in self._predictor(image, self._dlib.rectangle(*_INITIAL_SQUARE)).parts()]
        )
        eyes, nose = points[:4], points[4]
        eye_distance = np.linalg.norm(eyes[0] - eyes[2])  # between the outer corners

        center = (eyes.mean(axis=0) + nose) / 2 + (0, _DOWNWARD_SHIFT * eye_distance)
        half_side = np.clip(_HALF_SIDE_RATIO * eye_distance, *_HALF_SIDE_RANGE)
        corners = np.concatenate([center - half_side, center + half_side]).round().astype(int)
        return self._predictor(image, self._dlib.rectangle(*corners.tolist()))

    def __call__(self, crops: HostArray) -> HostArray:
        """Return the embedding of each crop.

        Parameters
        ----------
        crops : (N, 144, 132) uint8 array

        Returns
        -------
        (N, 128) float32 array
        """
        embeddings = np.empty((len(crops), 128), np.float32)
        for start in range(0, len(crops), _BATCH_SIZE):
            images = np.asarray(crops[start : start + _BATCH_SIZE])[..., None].repeat(3, axis=3)
            chips = [self._dlib.get_face_chip(image, self._find_landmarks(image)) for image in images]
            embeddings[start : start + _BATCH_SIZE] = self._network.compute_face_descriptor(chips)
        return embeddings

    def __reduce__(self) -> tuple[type["Dlib"], tuple[Path]]:
        return type(self), (self.folder,)

    def __deepcopy__(self, _: object) -> "Dlib":
        """Return this immutable object, so that `clone` does not read the model files again."""
        return self

    def __repr__(self) -> str:
        return f"Dlib({os.fspath(self.folder)!r})"
