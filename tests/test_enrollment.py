"""The validation of labels and duplicates at enrollment, from Python and from the command line."""

import os
import re
import shutil
import unicodedata
from pathlib import Path

import pytest
from PIL import Image

from fastrkr import MRR, RKR, Identifier, load
from fastrkr.exceptions import EnrollmentWarning
from tests.commands import parse_rows, run_cli, write_png
from tests.gallery_files import update_header

pytestmark = pytest.mark.usefixtures("face_directories")

NFC_LABEL = unicodedata.normalize("NFC", "José")
NFD_LABEL = unicodedata.normalize("NFD", "José")


@pytest.mark.parametrize(("label", "equivalent_label"), [(NFC_LABEL, NFD_LABEL), (NFD_LABEL, NFC_LABEL)])
def test_unicode_equivalent_labels_are_one_class(faces, label, equivalent_label):
    model = RKR().fit(faces.images[:8], [label] * 2 + [equivalent_label] * 2 + ["bob"] * 4)
    assert len(model.classes_) == 2

    model = RKR().fit(faces.images[2:8], [label] * 2 + ["bob"] * 4).add(faces.images[:2], [equivalent_label] * 2)
    assert model.classes_.tolist() == [label, "bob"]
    assert model.remove(equivalent_label).classes_.tolist() == ["bob"]


def test_cli_treats_unicode_equivalent_labels_as_one_class():
    os.rename("known/p0", f"known/{NFD_LABEL}")
    run_cli("enroll", "g.rkr", "known")
    run_cli("enroll", "g.rkr", "probes/p0", "--label", NFC_LABEL)
    assert "Removed 7 images" in run_cli("remove", "g.rkr", NFC_LABEL).stderr


def test_fit_and_enroll_command_both_skip_duplicates():
    shutil.copy("known/p0/00.png", "known/p0/duplicate.png")
    paths = sorted(Path("known").glob("*/*"))
    Identifier().fit(paths, [path.parent.name for path in paths]).save("python.rkr")
    run_cli("enroll", "g.rkr", "known")

    assert "16 images of 4 people" in run_cli("info", "python.rkr").stdout
    assert load("python.rkr").threshold_ == load("g.rkr").threshold_


def test_add_skips_duplicate_that_differs_by_decoder_rounding(faces, rng):
    model = RKR().fit(faces.images, faces.labels)
    threshold = model.threshold_
    near_duplicates = faces.images[:2] | (rng.random(faces.images[:2].shape) < 0.3)

    model.add(near_duplicates, faces.labels[:2])
    assert (len(model.images_), model.threshold_) == (len(faces.images), threshold)


@pytest.mark.parametrize("model_type", [Identifier, RKR, MRR])
def test_image_under_two_labels_warns_and_is_rejected(faces, model_type):
    model = model_type().fit(faces.images[::4], faces.labels[::4])
    with pytest.warns(EnrollmentWarning, match=r"(?s)enrolled under two labels.*images\[0\]: as 77, and as 0"):
        model.add(faces.images[:1], [77])

    matches = model.identify(faces.images[:8:4], top_k=1)
    assert matches.accepted.tolist() == [False, True]
    assert "enrolled with the same photo" in matches.notes[0]


def test_cli_reports_image_under_two_labels():
    run_cli("enroll", "g.rkr", "known")
    stderr = run_cli("enroll", "g.rkr", "known/p0/00.png", "--label", "ada").stderr
    assert "known/p0/00.png: as ada, and as p0" in stderr

    (row,) = parse_rows(run_cli("identify", "g.rkr", "known/p0/00.png"))
    assert row["label"] == ""
    assert "ada" in row["note"]


@pytest.mark.parametrize(("subdirectories", "top_level_count"), [(("2019", "2020"), 1), (("beach", "wedding"), 3)])
def test_subdirectories_of_one_class_are_not_used_as_labels(faces, subdirectories, top_level_count):
    for index in range(7):
        subdirectory = "" if index < top_level_count else subdirectories[index % 2]
        write_png(Path("bob", subdirectory, f"{index}.png"), faces.images[index])

    assert "--label" in run_cli("enroll", "g.rkr", "bob", exit_code=2).stderr
    assert not Path("g.rkr").exists()


def test_label_option_is_parsed_as_integer_for_numeric_gallery(faces):
    RKR().fit(faces.images[:16], faces.labels[:16]).save("g.rkr")
    run_cli("enroll", "g.rkr", "probes/p4", "--label", "12")
    assert load("g.rkr").classes_.tolist() == [0, 1, 2, 3, 12]
    assert "'ada' is not an integer" in run_cli("enroll", "g.rkr", "probes/p4", "--label", "ada", exit_code=2).stderr


def test_evaluate_excludes_enrolled_images():
    run_cli("enroll", "g.rkr", "known")
    assert "All 16 images are enrolled already" in run_cli("evaluate", "g.rkr", "known", exit_code=2).stderr

    for path in Path("known").glob("*/*"):
        shutil.copy(path, f"probes/{path.parent.name}/enrolled-{path.name}")
    Image.open("known/p0/00.png").save("probes/p0/reencoded.jpg", quality=98)
    rows = parse_rows(run_cli("evaluate", "g.rkr", "probes", "--format", "csv"))
    counts = {row["at"]: float(row["value"]) for row in rows if row["measure"] == "probes"}
    assert (counts["enrolled already, left out"], counts["known people"]) == (17, 12)


def test_single_image_class_is_reported_as_reason_for_no_accuracy_check():
    run_cli("enroll", "g.rkr", "known")
    stderr = run_cli("enroll", "g.rkr", "probes/p4/12.png", "--label", "ada").stderr
    assert stderr.count("Accuracy cannot be checked") == 1
    assert "each image is the only one of its person" in stderr


def test_heavily_occluded_images_are_not_reported_as_mislabeled(faces, rng):
    for label, face in enumerate(faces.probes[:12:3]):
        occluded = rng.integers(256, size=face.shape, dtype=face.dtype)
        occluded[:8] = face[:8]
        write_png(f"known/p{label}/occluded.png", occluded)

    stderr = run_cli("enroll", "g.rkr", "known").stderr
    assert int(re.search(r"(\d+) of 20 images are recognized", stderr)[1]) < 20
    assert "looks like" not in stderr


@pytest.mark.parametrize("label", [NFC_LABEL, NFD_LABEL], ids=["NFC", "NFD"])
def test_remove_applies_to_every_unicode_spelling_in_file(faces, label):
    RKR().fit(faces.images[:12], faces.labels[:12].astype(str)).save("g.rkr")
    update_header("g.rkr", people=["Ada", NFD_LABEL, NFC_LABEL])  # 0.1.0 kept the spellings as separate classes
    assert load("g.rkr").remove(label).classes_.tolist() == ["Ada"]
