"""Identification on real Dask clusters, on the loopback address."""

import os
import signal
import socket
import time
from dataclasses import fields

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.random_projection import GaussianRandomProjection

import fastrkr
from fastrkr import RKR, Identifier, synthetic
from tests.commands import parse_rows, run_cli, write_png
from tests.conftest import require_module
from tests.internals import get_gallery

LOOPBACK_OPTIONS = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def client():
    """Yield the client of a cluster with two worker processes."""
    dask = require_module("distributed")
    with (
        dask.LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK_OPTIONS) as cluster,
        dask.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def model(faces):
    return Identifier().fit(faces.images, faces.labels)


def get_gallery_ids(client):
    """Return, for each worker, a dict from each fastrkr plugin's name to the id of its gallery, or None if unbuilt."""

    def inspect_worker(dask_worker):
        galleries = {name: vars(plugin).get("gallery") for name, plugin in dask_worker.plugins.items()}
        return {name: gallery and id(gallery) for name, gallery in galleries.items() if "fastrkr" in name}

    return list(client.run(inspect_worker).values())


def assert_matches_close(actual, expected):
    for field in fields(expected):
        actual_values, expected_values = getattr(actual, field.name), getattr(expected, field.name)
        if expected_values is not None and expected_values.dtype.kind == "f":
            tolerance = 0.1 if field.name == "block_weights" else 0.01  # rounding depends on the chunk size
            assert_allclose(actual_values, expected_values, atol=tolerance)
        else:
            assert_array_equal(actual_values, expected_values, strict=True)


def test_arrays_dask_arrays_and_paths_match_local_results(client, model, faces, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, probe in enumerate(faces.probes):
        write_png(f"probes/{index}.png", probe)
    paths = [f"probes/{index}.png" for index in range(35)] + ["missing.png"]
    boxes = np.tile([1, 0, 83, 95], (36, 1)) + np.arange(36)[:, None] % 3
    dask_array = require_module("dask.array").from_array(faces.probes, (7, 50, 84))

    gallery_ids = []
    for probes, local_probes in ((faces.probes, faces.probes), (dask_array, faces.probes), (paths, paths)):
        actual = fastrkr.distributed.identify(client, model, probes, boxes, 1, chunk_size=5)
        assert_matches_close(actual, model.identify(local_probes, boxes, 1))
        gallery_ids.append(get_gallery_ids(client))

    assert any(any(worker_ids.values()) for worker_ids in gallery_ids[0])
    assert gallery_ids[0] == gallery_ids[1] == gallery_ids[2]  # the gallery is sent and built once
    assert fastrkr.distributed.identify(client, model, [], top_k=2).labels.shape == (0, 2)


def test_new_model_replaces_idle_model_on_workers(client, faces):
    for class_count in (2, 3):
        model = RKR().fit(faces.images[: 4 * class_count], faces.labels[: 4 * class_count])
        assert fastrkr.distributed.identify(client, model, faces.probes).labels.shape == (36, class_count)
    assert list(map(len, get_gallery_ids(client))) == [1, 1]

    fastrkr.distributed.release(client)
    assert get_gallery_ids(client) == [{}, {}]


def test_scheduler_option_uses_cluster_and_reports_unreachable_address(client, model, faces, tmp_path):
    model.save(tmp_path / "g.rkr")
    for index in range(6):
        write_png(tmp_path / f"probes/{index}.png", faces.probes[index])
    arguments = "identify", tmp_path / "g.rkr", tmp_path / "probes", "--scheduler"

    rows = parse_rows(run_cli(*arguments, client.scheduler.address))
    assert [row["label"] for row in rows] == list("000111")
    assert get_gallery_ids(client) == [{}, {}]

    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        _, port = non_listening_socket.getsockname()
        assert "No Dask scheduler responds" in run_cli(*arguments, f"127.0.0.1:{port}", exit_code=2).stderr


def test_killed_worker_neither_loses_nor_duplicates_results(client, model, faces):
    from fastrkr.distributed.dispatch import iter_matches

    probes = np.tile(faces.probes, (30, 1, 1))
    worker_pid = next(iter(client.run(os.getpid).values()))
    labels = []
    for matches in iter_matches(client, get_gallery(model), "cpu", probes, None, 1, False, chunk_size=50):
        labels += matches.labels[:, 0].tolist()
        if len(labels) == 200:
            os.kill(worker_pid, signal.SIGKILL)

    assert labels == np.tile(faces.probe_labels, 30).tolist()
    client.wait_for_workers(2, 60)
    assert worker_pid not in client.run(os.getpid).values()


def test_plug_ins_groups_and_several_boxes_match_local_results(client, faces):
    def embed_crops(crops):
        return crops[:, 24:-24:6, 24:-24:6].reshape(len(crops), -1) - 128.0

    impostors, _ = synthetic.faces(12, 1, seed=9)
    photos = np.concatenate([faces.probes[:12], impostors], axis=2)
    boxes = [[(0, 0, 84, 96), (84, 0, 84, 96)]] * 12
    groups = np.arange(24) % 6
    transformer = make_pipeline(FunctionTransformer(embed_crops), GaussianRandomProjection(30))

    for model in (Identifier(embedder=embed_crops), RKR(transformer, lambda x, y: x @ y.T)):
        expected = model.fit(faces.images, faces.labels).identify(photos, boxes, groups=groups)
        for probes in (photos, require_module("dask.array").from_array(photos, (5, -1, -1))):
            actual = fastrkr.distributed.identify(client, model, probes, boxes, 5, groups, chunk_size=7)
            assert_matches_close(actual, expected)


def test_closing_client_removes_its_gallery_from_cluster(faces):
    dask = require_module("distributed")

    def list_gallery_plugins(cluster, observer):
        names = [*cluster.scheduler.worker_plugins, *cluster.scheduler.plugins]
        for worker_names in observer.run(lambda dask_worker: list(dask_worker.plugins)).values():
            names += worker_names
        return [name for name in names if "fastrkr" in name]

    with (
        dask.LocalCluster(n_workers=1, processes=False, **LOOPBACK_OPTIONS) as cluster,
        dask.Client(cluster, set_as_default=False) as observer,
    ):
        with dask.Client(cluster, set_as_default=False) as client:
            fastrkr.distributed.identify(client, RKR().fit(faces.images, faces.labels), faces.probes)
            assert list_gallery_plugins(cluster, observer)

        deadline = time.monotonic() + 10
        while list_gallery_plugins(cluster, observer) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert list_gallery_plugins(cluster, observer) == []
