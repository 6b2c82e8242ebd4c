"""Detecting probes and new gallery images that are cropped unlike the gallery's faces."""

import warnings

import numpy as np
import pytest

from fastrkr import MRR, RKR, Identifier, load, synthetic
from fastrkr.exceptions import CropWarning
from tests.commands import parse_rows, run_cli, write_png

FACE_BOX = 70, 60, 84, 96
CROP_MESSAGE = "cropped unlike the gallery's"


def create_photos(crops, seed):
    """Return a photo for each of `crops`, with the crop at `FACE_BOX` on a textured background."""
    rng = np.random.default_rng(seed)
    photos = np.concatenate([synthetic.occlude(np.zeros((1, 220, 220), np.uint8), 1, rng) for _ in crops])
    x, y, width, height = FACE_BOX
    photos[:, y : y + height, x : x + width] = crops
    return photos


@pytest.fixture(scope="module", params=[Identifier, RKR, MRR])
def model(request, faces):
    return request.param().fit(create_photos(faces.images, 0), faces.labels, FACE_BOX)


@pytest.fixture
def boxed_gallery_file(tmp_path, monkeypatch, faces):
    """Change into `tmp_path`, and write whole photos to probes/, and g.rkr, which is enrolled with `FACE_BOX`."""
    monkeypatch.chdir(tmp_path)
    for index, photo in enumerate(create_photos(faces.images[:24], 0)):
        write_png(f"known/p{index // 4}/{index}.png", photo)
    for index, photo in enumerate(create_photos(faces.probes[:18], 1)):
        write_png(f"probes/{index:02}.png", photo)
    run_cli("enroll", "g.rkr", "known", "--box", "70,60,84,96")


@pytest.mark.parametrize(
    ("box", "cause"),
    [(None, "enrolled with boxes"), ((70, 60, 154, 156), "two corners"), ((112, 108, 84, 96), "center")],
)
def test_wrong_crop_warns_once_per_call_with_cause(model, faces, box, cause):
    with pytest.warns(CropWarning, match=f"{CROP_MESSAGE}.*Most likely [^.]*{cause}") as records:
        model.identify(np.tile(create_photos(faces.probes, 1), (2, 1, 1)), box)
    assert len(records) == 1


def test_impostors_and_occluded_or_misaligned_faces_do_not_warn(model, rng):
    impostors, _ = synthetic.faces(12, 1, seed=9)
    with warnings.catch_warnings(action="error"):
        for crops in (impostors, synthetic.occlude(impostors, 0.5, rng), synthetic.jitter(impostors, 6, rng)):
            assert model.identify(create_photos(crops, 2), FACE_BOX).accepted.mean() < 0.5


@pytest.mark.usefixtures("boxed_gallery_file")
def test_cli_prints_crop_warning_once():
    assert run_cli("identify", "g.rkr", "probes").stderr.count(CROP_MESSAGE) == 1
    assert CROP_MESSAGE not in run_cli("identify", "g.rkr", "probes", "--box", "70,60,84,96").stderr


@pytest.mark.usefixtures("boxed_gallery_file")
def test_boxed_gallery_rejects_whole_photos(faces):
    whole_photos = create_photos(faces.images[-4:], 1)
    for index, photo in enumerate(whole_photos):
        write_png(f"new/{index}.png", photo)

    stderr = run_cli("enroll", "g.rkr", "new", "--label", "ada", exit_code=2).stderr
    assert stderr.count("looks like a whole photo") == 4
    assert not any(row["nearest"] == "ada" for row in parse_rows(run_cli("identify", "g.rkr", "probes")))
    with pytest.raises(ValueError, match=r"images\[0\] is invalid: it looks like a whole photo"):
        load("g.rkr").add(whole_photos, ["ada"] * 4)


def test_gallery_of_crops_rejects_whole_photos_but_accepts_large_crops(faces):
    crops = list(faces.images[:-4])
    large_crops = list(faces.images[-4:].repeat(3, axis=1).repeat(3, axis=2))
    assert len(Identifier().fit(crops + large_crops, faces.labels).classes_) == 12
    with pytest.raises(ValueError, match=r"images\[44\] is invalid: it looks like a whole photo"):
        Identifier().fit(crops + list(create_photos(faces.images[-4:], 3)), faces.labels)
