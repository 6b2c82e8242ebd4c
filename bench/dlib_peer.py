"""dlib's ResNet as a baseline: a nearest-neighbor classifier on its embeddings."""

import hashlib
import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from fastrkr.alignment.geometry import FACE_SHAPE, MARGIN
from fastrkr.embedders import Dlib
from fastrkr.inputs.image_source import ImageFormat, ImageSource

_embedding_cache = {}


def find_model_directory():
    """Return FASTRKR_DLIB, or else the directory of the `face-recognition-models` package, or else None."""
    if os.environ.get("FASTRKR_DLIB"):
        return Path(os.environ["FASTRKR_DLIB"])
    package = find_spec("face_recognition_models")
    return package and Path(package.submodule_search_locations[0], "models")


@cache
def load_embedder():
    if (directory := find_model_directory()) is None:
        raise SystemExit("Set FASTRKR_DLIB to a directory with dlib's model files, which docs/plug-ins.md lists.")
    return Dlib(directory)


def embed_with_cache(crops):
    """Return the embeddings of `crops`, computing each distinct crop's only once. Do not use it in a timed call."""
    keys = [hashlib.blake2b(crop).digest() for crop in crops]
    new_rows = [row for row, key in enumerate(keys) if key not in _embedding_cache]
    _embedding_cache.update(zip([keys[row] for row in new_rows], load_embedder()(crops[new_rows]), strict=True))
    return np.stack([_embedding_cache[key] for key in keys])


class NearestEmbedding:
    """A nearest-neighbor classifier that embeds the same grayscale crops as `Identifier` does."""

    def __init__(self, embedder):
        self.embedder = embedder

    def _embed_images(self, images, box):
        return self.embedder(ImageSource(images, box).read_all(ImageFormat(FACE_SHAPE, MARGIN), "cpu").data)

    def fit(self, images, labels, box=None):
        self.embeddings = self._embed_images(images, box)
        self.labels = labels
        return self

    def find_nearest(self, images, box=None):
        """Return the label of each image's nearest gallery image, and the negated distance as its score."""
        distances = cdist(self._embed_images(images, box), self.embeddings)
        return self.labels[distances.argmin(axis=1)], -distances.min(axis=1)

    def predict(self, images, box=None):
        return self.find_nearest(images, box)[0]
