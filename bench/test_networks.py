"""`Identifier` with dlib's ResNet, compared with the ResNet alone, on `batch-jitter`."""

import threading
from functools import cache

import numpy as np
import pytest

from bench import dlib_peer, peers, protocols
from bench.models import MinAccuracy
from fastrkr import Identifier
from fastrkr.embedders import Dlib

pytestmark = pytest.mark.long
GROUP = "batch-jitter, with a network"


@pytest.fixture
def split():
    pytest.importorskip("dlib")
    if dlib_peer.find_model_directory() is None:
        pytest.skip("set FASTRKR_DLIB to a directory with dlib's model files")
    return protocols.create_batch_split(455, jitter=True)


def test_identifier_with_dlib(timed, split):
    embedder = dlib_peer.embed_with_cache  # for the gallery only, which is not timed
    model = Identifier(embedder=lambda crops: embedder(crops), device="cpu").fit(split.gallery, split.labels)
    embedder = dlib_peer.load_embedder()

    name = "fastrkr `Identifier` with dlib"
    check = {"truth": split.truth, "min_accuracy": MinAccuracy(0.99, 0.995).get_value()}
    timed(GROUP, name, lambda: model.predict(split.probes), 455, "probes", {"dlib": 2}, 1, **check)


def test_dlib_alone(timed, split):
    get_thread_embedder = cache(lambda thread_id: Dlib(dlib_peer.find_model_directory()))
    model = dlib_peer.NearestEmbedding(dlib_peer.embed_with_cache).fit(split.gallery, split.labels)

    def embed_in_parallel(crops):
        chunks = np.array_split(crops, len(crops) // 8)
        embeddings = peers.map_parallel(lambda chunk: get_thread_embedder(threading.get_ident())(chunk), chunks)
        return np.concatenate(embeddings)

    model.embedder = embed_in_parallel
    check = {"truth": split.truth[::4], "min_accuracy": MinAccuracy(0.11, 0.24).get_value()}
    timed(GROUP, "dlib", lambda: model.predict(split.probes[::4]), 114, "probes", rounds=1, **check)
