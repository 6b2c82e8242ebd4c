"""Startup time, and the overhead of a Dask cluster."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fastrkr
from bench.models import fit_batch_model, get_batch_min_accuracy
from fastrkr import Identifier

pytestmark = pytest.mark.long
EXECUTABLE = Path(sys.executable).with_name("fastrkr")
HELP_GROUP = "Startup, help"
IDENTIFY_GROUP = "Startup, one probe"


def run_command(*command):
    """Run `command`, and return its stdout."""
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("statement", ["import numpy", "import numba, sklearn.base"])
def test_dependency_import(timed, statement):
    group = HELP_GROUP if statement == "import numpy" else IDENTIFY_GROUP
    function = partial(run_command, sys.executable, "-c", f"{statement}; print(1)")
    assert timed(group, f"`{statement}`", function, 1, "runs") == "1\n"


def test_help(timed):
    function = partial(run_command, EXECUTABLE, "--help")
    assert "identify" in timed(HELP_GROUP, "fastrkr `--help`", function, 1, "runs", {"`import numpy`": 0.5})


@pytest.mark.parametrize("stride", [1, 4])
def test_one_probe_from_saved_gallery(timed, batch, tmp_path, stride):
    gallery_path, probe_path = tmp_path / "gallery.rkr", tmp_path / "probe.png"
    Identifier().fit(batch.gallery[::stride], batch.labels[::stride]).save(gallery_path)
    Image.fromarray(batch.probes[1]).save(probe_path)

    name = f"fastrkr `identify`, {len(batch.labels[::stride])} images"
    function = partial(run_command, EXECUTABLE, "identify", gallery_path, probe_path, "--device", "cpu")
    stdout = timed(IDENTIFY_GROUP, name, function, 1, "runs", {"`import numba, sklearn.base`": 0.67})
    assert f",{batch.truth[1]}," in stdout


@pytest.mark.parametrize("use_cluster", [True, False], ids=["cluster", "local"])
@pytest.mark.parametrize("model_name", ["RKR", "Identifier"])
def test_two_dask_workers(timed, batch, model_name, use_cluster):
    distributed = pytest.importorskip("distributed")
    model = fit_batch_model(model_name, batch, "cpu")
    run_benchmark = partial(timed, f"batch, `{model_name}`", count=5000, unit="probes", rounds=3)

    if use_cluster:
        addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with distributed.Client(n_workers=2, threads_per_worker=1, **addresses) as client:
            identify = partial(fastrkr.distributed.identify, client, model, batch.probes)
            matches = run_benchmark("fastrkr on two Dask workers", identify, targets={"one process": 0.8})
    else:
        matches = run_benchmark("one process", partial(model.identify, batch.probes))
    assert np.mean(matches.labels[:, 0] == batch.truth) >= get_batch_min_accuracy(model_name)
