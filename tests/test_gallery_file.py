"""Saving and loading galleries: round trips, edits, atomic writes and corrupt files."""

import errno
import os
import stat
import tracemalloc
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastrkr import MRR, RKR, SLF, Identifier, load
from fastrkr.gallery import storage
from tests.commands import run_python
from tests.gallery_files import HEADER, encode_array, read_header, read_members, update_header, write_members
from tests.internals import get_gallery, patch_default_config


@pytest.fixture
def gallery_path(tmp_path, faces):
    """Return the path of a saved gallery with the classes p0 to p3."""
    labels = [f"p{label}" for label in faces.labels[:16]]
    Identifier(device="cpu").fit(faces.images[:16], labels).save(tmp_path / "g.rkr")
    return tmp_path / "g.rkr"


@pytest.mark.parametrize(
    "model", [Identifier(0.05), Identifier(align=False), MRR(eta1=4), RKR(SLF.four_level(), tau=0.6)], ids=repr
)
def test_round_trip_preserves_parameters_and_scores(tmp_path, faces, model):
    path = tmp_path / "g.rkr"
    model.fit(faces.images, faces.labels).save(path)
    loaded = load(path)
    assert type(loaded) is type(model)
    assert (loaded.threshold_, loaded.false_accept_rate) == (model.threshold_, model.false_accept_rate)
    assert path.stat().st_size < 30_000 * len(faces.images)

    actual, expected = loaded.identify(faces.probes), model.identify(faces.probes)
    assert_array_equal(actual.labels, expected.labels, strict=True)
    assert_allclose(actual.scores, expected.scores, atol=1e-5)
    assert_allclose(loaded.fit(faces.images, faces.labels).identify(faces.probes).scores, expected.scores, atol=1e-5)


@pytest.mark.parametrize("labels", [["Zoë", "=1", "\udcff"], [-5, 0, 2**70], np.uint8([1, 2, 255]), [-3.0, 1.0, 2.0]])
def test_round_trip_preserves_label_values_and_dtype(tmp_path, faces, labels):
    model = RKR().fit(faces.images[:12:4], labels)
    model.save(tmp_path / "g.rkr")
    assert_array_equal(load(tmp_path / "g.rkr").classes_, model.classes_, strict=True)


@pytest.mark.parametrize("seed", range(8))
def test_random_gallery_round_trips(tmp_path, faces, seed):
    rng = np.random.default_rng(seed)
    indices = rng.choice(48, rng.integers(1, 14), replace=False)
    classes = [np.arange(12) - 5, np.array([f"é {index}" for index in range(12)]), np.arange(12.0)][seed % 3]
    boxes = rng.uniform(-3, 3, (len(indices), 4)) + np.array([0, 0, 84, 96])
    model = [RKR(tau=0.6), MRR(eta1=3), Identifier(None), Identifier(align=False)][seed % 4]
    model.fit(faces.images[indices], classes[faces.labels[indices]], boxes).save(tmp_path / "g.rkr")

    loaded = load(tmp_path / "g.rkr")
    actual, expected = get_gallery(loaded).enrollment, get_gallery(model).enrollment
    for name, column in vars(expected.samples).items():
        assert_array_equal(getattr(actual.samples, name), column, err_msg=name)
    assert_array_equal(actual.labels, expected.labels, strict=True)
    assert_allclose(loaded.identify(faces.probes[:4]).scores, model.identify(faces.probes[:4]).scores, atol=1e-5)


def test_file_loads_on_any_device(device, gallery_path, faces):
    model = load(gallery_path, device)
    assert model.device_.startswith(device)
    assert model.predict(faces.probes[:4:3]).tolist() == ["p0", "p1"]

    model.save(gallery_path)
    assert load(gallery_path, "cpu").predict(faces.probes[:4:3]).tolist() == ["p0", "p1"]


@pytest.mark.parametrize("model_type", [Identifier, MRR, RKR])
def test_add_and_remove_equal_single_fit(model_type, faces):
    expected = model_type().fit(faces.images[:24], faces.labels[:24])
    edited = model_type().fit(faces.images[10:32], faces.labels[10:32])
    edited.add(faces.images[:14], faces.labels[:14]).add([], []).remove([6]).remove(7)

    assert edited.threshold_ == expected.threshold_
    assert_array_equal(edited.identify(faces.probes).scores, expected.identify(faces.probes).scores)


@pytest.mark.parametrize(
    ("model_type", "config"),
    [(Identifier, {}), (MRR, {}), (RKR, {}), (RKR, {"max_full_images": 0})],
    ids=["Identifier", "MRR", "RKR", "RKR with shortlist"],
)
def test_small_add_is_incremental_until_growth_limit(monkeypatch, tmp_path, faces, model_type, config):
    patch_default_config(monkeypatch, model_type, min_incremental_images=10, max_incremental_growth=1.091, **config)
    model = model_type().fit(faces.images[4:], faces.labels[4:])
    calibration = get_gallery(model).calibration

    model.add(faces.images[:2], faces.labels[:2])
    assert get_gallery(model).calibration is calibration
    assert_array_equal(model.predict(faces.probes), faces.probe_labels)

    model.save(tmp_path / "g.rkr")
    loaded = load(tmp_path / "g.rkr")
    assert_allclose(loaded.identify(faces.probes).scores, model.identify(faces.probes).scores, atol=1e-5)
    assert read_header(tmp_path / "g.rkr")["fitted_size"] == 44

    model.add(faces.probes[:3], faces.probe_labels[:3]).save(tmp_path / "g.rkr")
    assert read_header(tmp_path / "g.rkr")["fitted_size"] == 49


def test_failed_edit_leaves_model_unchanged(gallery_path, faces):
    model = load(gallery_path)
    original_images = model.images_
    for edit, message in [
        (lambda: model.add([faces.images[20], None], ["a", "b"]), r"images\[1\]"),
        (lambda: model.add(faces.images[20:21], [5]), "mixes types"),
        (lambda: model.remove(["p0", "ada"]), "'ada' is not in the gallery"),
        (lambda: model.remove(model.classes_), "a gallery cannot be empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            edit()

    assert model.classes_.tolist() == ["p0", "p1", "p2", "p3"]
    assert model.images_ == original_images


def test_file_after_remove_equals_file_without_that_class(gallery_path, faces):
    load(gallery_path).remove("p3").save(gallery_path)
    expected_path = gallery_path.with_name("expected.rkr")
    Identifier().fit(faces.images[:12], [f"p{label}" for label in faces.labels[:12]]).save(expected_path)

    assert read_header(gallery_path) | {"revision": ""} == read_header(expected_path) | {"revision": ""}
    assert read_members(gallery_path) | {HEADER: b""} == read_members(expected_path) | {HEADER: b""}


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_save_sets_owner_only_mode_and_follows_symlink(gallery_path):
    gallery_path.chmod(0o644)
    link = gallery_path.with_name("link.rkr")
    link.symlink_to(gallery_path)

    load(link).remove("p0").save(link)
    assert stat.S_IMODE(gallery_path.stat().st_mode) == 0o600
    assert link.is_symlink()
    assert "p0" not in load(gallery_path).classes_


def test_stale_model_cannot_overwrite_newer_file(gallery_path, faces):
    first, second = load(gallery_path), load(gallery_path)
    first.add(faces.images[20:22], ["ada"] * 2).save(gallery_path)
    first.save(gallery_path)

    with pytest.raises(ValueError, match="has changed since"):
        second.add(faces.images[30:32], ["bob"] * 2).save(gallery_path)
    assert "ada" in load(gallery_path).classes_


def test_file_of_other_type_is_neither_overwritten_nor_loaded(gallery_path):
    text_path = gallery_path.with_name("notes.txt")
    text_path.write_text("original text")
    with pytest.raises(ValueError, match="is not a gallery"):
        load(gallery_path).save(text_path)
    with pytest.raises(ValueError, match="not a fastrkr gallery"):
        load(text_path)
    assert text_path.read_text() == "original text"


def test_full_disk_leaves_old_file_and_no_temporary_file(monkeypatch, gallery_path):
    model = load(gallery_path).remove("p0")
    original_contents = gallery_path.read_bytes()

    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        model.save(gallery_path)
    assert gallery_path.read_bytes() == original_contents
    assert [path for path in gallery_path.parent.iterdir() if path.suffix != ".lock"] == [gallery_path]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.long
def test_killed_save_leaves_old_or_new_file(tmp_path):
    code = """
import collections, copy, itertools, os, random, signal, sys, time
from pathlib import Path
from fastrkr import RKR, load, synthetic

path = Path(sys.argv[1])
images, labels = synthetic.faces(4, 3)
models = [RKR(device="cpu", false_accept_rate=None).fit(images[:n], labels[:n]) for n in (9, 12)]
copy.copy(models[0]).save(path)  # only the copy records the file's revision, so no later save is rejected as stale
random.seed(0)
counts = collections.Counter()
for _ in range(200):
    if not (child_pid := os.fork()):
        for model in itertools.cycle(models):
            copy.copy(model).save(path)
    time.sleep(random.uniform(0.002, 0.03))
    os.kill(child_pid, signal.SIGKILL)
    os.wait()
    counts["interrupted"] += path.with_name(f".{path.name}.draft").exists()
    loaded = load(path, "cpu")
    assert loaded.score(images[:9], labels[:9]) == 1
    counts[len(loaded.images_)] += 1
print(counts[9], counts[12], counts["interrupted"])
"""
    old_count, new_count, interrupted_count = map(int, run_python("-c", code, tmp_path / "g.rkr").split())
    assert old_count + new_count == 200
    assert min(old_count, new_count, interrupted_count) > 0


def test_truncation_and_bit_flips_are_detected(gallery_path, rng):
    contents = gallery_path.read_bytes()
    for offset in [100, 400, *rng.integers(3000, 300_000, 13)]:  # in the header, and in the pixels
        flipped = contents[:offset] + bytes([contents[offset] ^ 16]) + contents[offset + 1 :]
        for corrupt_contents in (contents[:offset], flipped):
            gallery_path.write_bytes(corrupt_contents)
            for read_file in (load, storage.read_header):
                with pytest.raises(ValueError, match="is damaged"):
                    read_file(gallery_path)


def test_oversized_file_raises_with_limit(monkeypatch, gallery_path):
    monkeypatch.setattr(storage, "MAX_BYTES", 100_000)
    with pytest.raises(ValueError, match="The limit is 100,000"):
        load(gallery_path)


def test_newer_format_version_raises(gallery_path):
    update_header(gallery_path, version=3)
    with pytest.raises(ValueError, match="version 3, from a newer fastrkr"):
        load(gallery_path)


@pytest.mark.parametrize(
    "members", [{"pixels.npy": encode_array(np.array([print], object))}, {"poses.npy": b""}], ids=["pickle", "empty"]
)
def test_invalid_array_member_raises(gallery_path, members):
    write_members(gallery_path, read_members(gallery_path) | members)
    with pytest.raises(ValueError, match="is damaged"):
        load(gallery_path)


@pytest.mark.parametrize(
    "changes", [{"images_per_person": [10**12] * 4}, {"people": list("dcba")}, {"method": "eval"}], ids=str
)
def test_inconsistent_header_raises(gallery_path, changes):
    update_header(gallery_path, **changes)
    with pytest.raises(ValueError, match="is damaged"):
        load(gallery_path)


@pytest.mark.parametrize("model_type", [RKR, Identifier])
@pytest.mark.long
def test_fuzzed_header_gives_working_model_or_error_with_file_name(tmp_path, faces, rng, model_type):
    path = tmp_path / "g.rkr"
    model_type().fit(faces.images[:8], faces.labels[:8]).save(path)
    contents = path.read_bytes()
    header = read_header(path)
    values = [None, -1, 0, 1e300, float("nan"), "", "x", [], [0], [8, 0], [-1, 9], [4.5, 3.5], [[1]], [1, 1], {}, True]
    changes = [{key: value} for key in header for value in values]
    changes += [{"parameters": header["parameters"] | {key: value}} for key in header["parameters"] for value in values]

    for index in rng.permutation(len(changes))[:150]:
        path.write_bytes(contents)
        update_header(path, **changes[index])
        try:
            model = load(path)
        except ValueError as error:
            assert "g.rkr" in str(error), changes[index]  # noqa: PT017
        else:
            assert len(model.classes_) == 2, changes[index]
            assert not np.isnan(model.threshold_), changes[index]
            assert np.isfinite(model.identify(faces.probes[:1]).scores).all(), changes[index]


@pytest.mark.parametrize("name", ["boxes.npy", HEADER])
def test_member_of_wrong_size_raises_before_it_is_decompressed(gallery_path, name):
    member_bytes = 32 << 20
    members = read_members(gallery_path) | {name: encode_array(np.zeros((member_bytes // 32, 4)))}
    with zipfile.ZipFile(gallery_path, "w", zipfile.ZIP_DEFLATED) as archive:
        for member_name, contents in members.items():
            archive.writestr(member_name, contents)
        if name == HEADER:
            archive.getinfo(name).file_size = 1000  # the central directory then understates the size

    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="is damaged"):
            load(gallery_path, "cpu")
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < member_bytes / 4
