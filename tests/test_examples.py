"""The programs in examples/, each in a subprocess."""

import re

import pytest

from tests.commands import run_python
from tests.conftest import require_module


def parse_accuracy(stdout):
    return int(re.search(r"accuracy: (\d+)%", stdout)[1])


def test_from_opencv_predicts_the_same_labels():
    require_module("cv2")
    assert run_python("examples/from_opencv.py").endswith("same labels: True")


def test_texture_svm_classifies_textures():
    assert parse_accuracy(run_python("examples/texture_svm.py")) >= 95


def test_torch_batch_counts_every_pixel():
    require_module("torch")
    assert run_python("examples/torch_batch.py").endswith(f"self-similarity: {96 * 84}")


@pytest.mark.long
def test_user_benchmark_appears_in_table_chart_and_saved_run(tmp_path):
    require_module("pytest_benchmark")
    require_module("matplotlib")
    node_ids = "examples/test_my_speed.py", "bench/test_batch.py::test_fastrkr[RKR(max_iter=0)]"
    options = f"--chart={tmp_path}/chart.svg", f"--benchmark-storage={tmp_path}", "--benchmark-autosave"
    # pytest-benchmark disables timing if PYTEST_XDIST_WORKER is set.
    stdout = run_python("-m", "bench.speed", *node_ids, *options, FASTRKR_DATA="", PYTEST_XDIST_WORKER="")

    assert "Measured on generated faces" in stdout
    assert re.search(r"max_iter=0.* rank-1 \| nearest pixels \| .* rank-1 \| [\d.,]+x", stdout)
    assert "against nearest pixels" in (tmp_path / "chart.svg").read_text()
    assert '"dataset": "generated faces"' in next(tmp_path.glob("*/*.json")).read_text()


@pytest.mark.parametrize("name", ["own_feature", "own_kernel", "torch_embedder"])
def test_plug_in_example_identifies_faces(name):
    if name.startswith("torch"):
        require_module("torch")
    assert parse_accuracy(run_python(f"examples/{name}.py")) >= 95
