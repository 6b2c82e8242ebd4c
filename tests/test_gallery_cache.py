"""The additions of gallery format 2: the cache, the method's version and the images' source paths."""

import json
import zlib
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from fastrkr import RKR, Identifier, load
from fastrkr.gallery import storage
from fastrkr.methods.identifier.matcher import IdentifierMatcher
from tests.gallery_files import HEADER, encode_array, read_array, read_members, update_header, write_members
from tests.internals import override_config

CACHE_KEY = "cache/key.json"


@pytest.fixture(scope="module")
def model(faces):
    """Return a model that saves a cache, although its gallery is small."""
    return override_config(Identifier(device="cpu"), min_incremental_images=10).fit(
        faces.images[:16], faces.labels[:16]
    )


@pytest.fixture(scope="module")
def expected_scores(model, faces):
    return model.identify(faces.probes[:12]).scores


@pytest.fixture
def gallery_path(tmp_path, model):
    model.save(tmp_path / "g.rkr")
    return tmp_path / "g.rkr"


@pytest.fixture
def fit_spy(monkeypatch):
    """Record the calls that fit a matcher. Restoring one from the cache makes none."""
    spy = Mock(wraps=IdentifierMatcher.fit)
    monkeypatch.setattr(IdentifierMatcher, "fit", spy)
    return spy


def test_load_restores_identical_scores_without_fitting(gallery_path, expected_scores, fit_spy, faces):
    assert_array_equal(load(gallery_path, "cpu").identify(faces.probes[:12]).scores, expected_scores)
    assert fit_spy.call_count == 0


def test_cache_is_used_on_any_device(gallery_path, expected_scores, fit_spy, device, faces):
    assert_allclose(load(gallery_path, device).identify(faces.probes[:2]).scores, expected_scores[:2], atol=0.01)
    assert fit_spy.call_count == 0


@pytest.mark.parametrize(
    "modify_members",
    [
        lambda members: [members.pop(name) for name in list(members) if name.startswith("cache/")],
        lambda members: members.pop("cache/aligned_templates.npy"),
        lambda members: members.update({"cache/given_oddness.npy": encode_array(np.ones(4, np.float32))}),
        lambda members: members.update({CACHE_KEY: b"{"}),
        lambda members: members.update({HEADER: members[HEADER] + b" "}),
    ],
    ids=["missing", "incomplete", "modified", "invalid key", "stale"],
)
def test_invalid_cache_is_refitted(gallery_path, expected_scores, fit_spy, faces, modify_members):
    members = read_members(gallery_path)
    modify_members(members)
    write_members(gallery_path, members)

    assert_allclose(load(gallery_path, "cpu").identify(faces.probes[:12]).scores, expected_scores, atol=1e-4)
    assert fit_spy.call_count == 1


def test_bit_flip_in_cache_is_refitted(gallery_path, expected_scores, fit_spy, faces):
    contents = bytearray(gallery_path.read_bytes())
    contents[len(contents) // 2] ^= 1
    gallery_path.write_bytes(contents)

    assert storage.read_header(gallery_path)["images_per_person"] == [4] * 4
    assert_allclose(load(gallery_path, "cpu").identify(faces.probes[:12]).scores, expected_scores, atol=1e-4)
    assert fit_spy.call_count == 1


@pytest.mark.long
def test_cached_array_with_wrong_shape_is_refitted(gallery_path, expected_scores, fit_spy, faces):
    members = read_members(gallery_path)
    del members[CACHE_KEY]
    names = [name for name in members if name.startswith("cache/") and not name.startswith("cache/given")]
    truncated_arrays = {name: read_array(gallery_path, name)[..., :-1] for name in names}
    assert truncated_arrays

    def count_fits_on_load(new_members):
        """Write a matching cache key, so that only the validation of shapes can reject the cache."""
        checksums = {name: zlib.crc32(contents) for name, contents in new_members.items()}
        write_members(gallery_path, new_members | {CACHE_KEY: json.dumps(checksums)})
        fit_spy.reset_mock()
        assert_allclose(load(gallery_path, "cpu").identify(faces.probes[:1]).scores, expected_scores[:1], atol=1e-4)
        return fit_spy.call_count

    assert count_fits_on_load(members) == 0
    for name, array in truncated_arrays.items():
        assert count_fits_on_load(members | {name: encode_array(array)}) == 1, name


def test_other_method_version_is_recalibrated(gallery_path, model):
    update_header(gallery_path, threshold=0.987)
    assert load(gallery_path).threshold_ == 0.987

    update_header(gallery_path, method_version=99)
    assert load(gallery_path, "cpu").threshold_ == pytest.approx(model.threshold_)


def test_unknown_members_are_ignored(gallery_path):
    write_members(gallery_path, read_members(gallery_path) | {"unknown.npy": b"?"})
    assert len(load(gallery_path).classes_) == 4


def test_source_paths_stay_with_their_images_after_edits(monkeypatch, tmp_path, faces):
    monkeypatch.chdir(tmp_path)
    names = [f"é {index}.png" for index in range(12)]
    for name, image in zip(names, faces.images, strict=False):
        Image.fromarray(image).save(name)
    model = RKR().fit([faces.images[12], *names[:3:-1]], [3, *faces.labels[11:3:-1]])
    model.add(names[:4], faces.labels[:4]).remove(1).save("g.rkr")

    sources = [image.source for image in load("g.rkr").images_]
    array_source, *file_sources = sorted(sources, key=lambda source: (not source.startswith("#"), source))
    assert file_sources == sorted(str(tmp_path / name) for name in names[:4] + names[8:])
    for source, pixels in zip(sources, read_array("g.rkr", "pixels"), strict=True):
        assert_array_equal(pixels, faces.images[12] if source == array_source else Image.open(source))
    assert b"\\u00e9 5.png" not in Path("g.rkr").read_bytes()
    assert b"\\u00e9 9.png" in Path("g.rkr").read_bytes()
