"""The dlib embedder, with its real model files."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bench.datasets import load_faces
from bench.dlib_peer import find_model_directory
from bench.protocols import LFW_BOX
from fastrkr import Identifier
from fastrkr.embedders import Dlib
from tests.commands import parse_rows, run_cli, write_png
from tests.conftest import require_module, skip_or_fail


@pytest.fixture
def model_directory():
    require_module("dlib")
    return find_model_directory() or skip_or_fail("needs dlib's model files")


@pytest.mark.usefixtures("data_directory")
def test_embedder_raises_rank_1_accuracy_on_lfw(model_directory):
    images, labels, indices_in_class = load_faces("lfw")
    is_selected = np.isin(labels, np.unique(labels)[:24])
    is_enrolled = is_selected & (indices_in_class == 0)
    is_probe = is_selected & (indices_in_class == 1)

    def count_correct(embedder):
        model = Identifier(None, embedder=embedder).fit(images[is_enrolled], labels[is_enrolled], LFW_BOX)
        return np.sum(model.predict(images[is_probe], LFW_BOX) == labels[is_probe])

    assert count_correct(None) < 22 <= count_correct(Dlib(model_directory))


def test_cli_requires_embedder_option_for_gallery_with_embeddings(model_directory, tmp_path, monkeypatch, faces):
    monkeypatch.chdir(tmp_path)
    for index in (0, 1, 4, 5):
        write_png(f"known/p{faces.labels[index]}/{index}.png", faces.images[index])
    write_png("probe.png", faces.probes[3])

    run_cli("enroll", "g.rkr", "known", "--embedder", model_directory)
    assert "Dlib" in run_cli("info", "g.rkr").stdout
    assert "--embedder DIRECTORY" in run_cli("identify", "g.rkr", "probe.png", exit_code=2).stderr

    run_cli("rename", "g.rkr", "p1", "q", "--embedder", model_directory)
    (row,) = parse_rows(run_cli("identify", "g.rkr", "probe.png", "--embedder", model_directory))
    assert row["nearest"] == "q"


def test_unpickled_embedder_gives_equal_embeddings(model_directory, rng):
    crops = rng.integers(0, 256, (1, 144, 132), np.uint8)
    embedder = Dlib(model_directory)
    assert_array_equal(pickle.loads(pickle.dumps(embedder))(crops), embedder(crops))


def test_missing_or_corrupt_model_file_raises(tmp_path):
    require_module("dlib")
    with pytest.raises(FileNotFoundError, match="download it from"):
        Dlib(tmp_path)

    (tmp_path / "shape_predictor_5_face_landmarks.dat").write_bytes(b"<html>")
    with pytest.raises(ValueError, match="is corrupt"):
        Dlib(tmp_path)
