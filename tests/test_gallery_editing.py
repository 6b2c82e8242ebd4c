"""Editing a gallery: selecting one of several faces, enrolling corrected rows, renaming, and removing images."""

import csv
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastrkr import RKR, Identifier, load, synthetic
from fastrkr.exceptions import EnrollmentWarning
from tests.commands import parse_rows, run_cli, write_png

pytestmark = pytest.mark.usefixtures("face_directories")

LEFT_BOX = 0, 0, 84, 96
RIGHT_BOX = 84, 0, 84, 96
SMALL_BOX = 84, 0, 42, 48


def list_enrolled_images():
    """Return the sorted (label, relative path, box) of each image in g.rkr."""
    return sorted((image.label, os.path.relpath(image.source), image.box) for image in load("g.rkr").images_)


def write_corrected_rows(rows, **writer_options):
    with open("corrected.csv", "w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, rows[0], **writer_options)
        writer.writeheader()
        writer.writerows(rows)


def enroll_corrected_rows(directory, exit_code=0):
    """Enroll corrected.csv into g.rkr, and return the command's stderr."""
    arguments = "enroll", "g.rkr", directory, "--boxes", "corrected.csv", "--labels-from-rows"
    return run_cli(*arguments, exit_code=exit_code).stderr


def test_add_selects_labeled_face_among_several(faces):
    class_probes = faces.probes[::3]
    bystanders, _ = synthetic.faces(9, 1, seed=11)
    small_face = np.pad(faces.probes[7][::2, ::2], ((0, 48), (0, 42)), "edge")
    cases = [
        ((bystanders[0], class_probes[0]), 0, [LEFT_BOX, RIGHT_BOX], RIGHT_BOX),  # matches its class
        ((bystanders[1], small_face), 2, [LEFT_BOX, SMALL_BOX], SMALL_BOX),  # matches, beside a wider face
        ((bystanders[2], bystanders[3]), 20, [SMALL_BOX, LEFT_BOX], LEFT_BOX),  # a new class, twice as wide
        ((class_probes[11], bystanders[4]), 11, [LEFT_BOX, RIGHT_BOX], LEFT_BOX),  # a new class, in two photos
        ((faces.probes[34], bystanders[5]), 11, [LEFT_BOX, RIGHT_BOX], LEFT_BOX),
    ]
    face_pairs, labels, boxes, expected_boxes = map(list, zip(*cases, strict=True))
    photos = list(map(np.hstack, face_pairs))
    model = Identifier().fit(faces.images[:44], faces.labels[:44])
    original_images = set(model.images_)

    with pytest.warns(EnrollmentWarning, match=r"One of several faces was enrolled \(5\)"):
        model.add(photos, labels, boxes)
    added = [(image.label, image.box) for image in model.images_ if image not in original_images]
    assert sorted(added) == sorted(zip(labels, expected_boxes, strict=True))

    for face_pair, label, photo_boxes in (
        (bystanders[6:8], 3, [LEFT_BOX, RIGHT_BOX]),  # neither face matches the class
        (bystanders[6:8], 30, [LEFT_BOX, RIGHT_BOX]),  # the class has no reference image
        ((class_probes[4], bystanders[8]), 3, [LEFT_BOX, SMALL_BOX]),  # the wider face matches another class
    ):
        with pytest.raises(ValueError, match=r"images\[0\] is invalid: it has 2 faces"):
            model.add([np.hstack(face_pair)], [label], [photo_boxes])
    with pytest.raises(ValueError, match=r"images\[1\] has no box"):
        model.add(photos[:2], [0, 2], [[LEFT_BOX, RIGHT_BOX], []])

    model.add([np.hstack(bystanders[6:8])], [40, 41], [LEFT_BOX, RIGHT_BOX])  # one label per face
    assert model.classes_[-2:].tolist() == [40, 41]


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_enrolls_corrected_rows_of_identify_output(faces, delimiter):
    run_cli("enroll", "g.rkr", "known")
    original_images = list_enrolled_images()
    write_png("-party/1.png", np.hstack(faces.probes[[0, 15, 18, 21]]))
    write_png("-party/2.png", faces.probes[24])
    lines = ["path,x,y,width,height", *(f"1.png,{84 * index},0,84,96" for index in range(4))]
    Path("b.csv").write_text("\n".join(lines))

    rows = parse_rows(run_cli("identify", "--boxes", "b.csv", "--", "g.rkr", "-party", exit_code=1))
    assert [(row["path"], row["label"]) for row in rows[:2]] == [("'-party/1.png", "p0"), ("'-party/1.png", "")]

    rows[1]["label"] = " '=Zoë "
    rows[3] |= {"label": "invalid", "x": "#VALUE!"}
    rows[4]["label"] = "unboxed"
    write_corrected_rows([*rows, rows[0] | {"path": "missing.png"}, rows[0] | {"x": "9999"}], delimiter=delimiter)
    stderr = enroll_corrected_rows("./-party", exit_code=1)

    added_images = [
        ("=Zoë", "-party/1.png", RIGHT_BOX),
        ("p0", "-party/1.png", LEFT_BOX),
        ("unboxed", "-party/2.png", LEFT_BOX),
    ]
    assert list_enrolled_images() == sorted(original_images + added_images)
    for message in (
        "line 7: missing.png",
        "line 5: '#VALUE!' is not a number",
        "box is outside the image",
        "New people (2)",
    ):
        assert message in stderr


def test_label_column_requires_option_but_no_box_columns():
    run_cli("enroll", "g.rkr", "known")
    rows = parse_rows(run_cli("identify", "g.rkr", "probes/p4"))
    write_corrected_rows(rows)
    assert "has a label" in enroll_corrected_rows("probes", exit_code=2)
    assert "--boxes" in run_cli("enroll", "g.rkr", "probes", "--labels-from-rows", exit_code=2).stderr

    write_corrected_rows([rows[0] | {"label": "new"}, *rows[1:]])
    enroll_corrected_rows("probes")
    assert list_enrolled_images()[0] == ("new", "probes/p4/12.png", LEFT_BOX)

    write_corrected_rows([{"path": "13.png", "label": "from-row", "x": 0, "y": 0, "w": 84, "h": 96}])
    run_cli("enroll", "g.rkr", "probes/p4/13.png", "--boxes", "corrected.csv", "--label", "from-option")
    assert {"from-option", "from-row"} & set(load("g.rkr").classes_) == {"from-option"}


def test_autocorrected_label_matches_enrolled_class():
    os.rename("known/p0", "known/Ada O'Neil")
    run_cli("enroll", "g.rkr", "known")
    autocorrected_label = "Ada\N{NO-BREAK SPACE}O\N{RIGHT SINGLE QUOTATION MARK}Neil"
    write_corrected_rows([{"path": "probes/p0/00.png", "label": autocorrected_label}])

    enroll_corrected_rows("probes")
    assert ("Ada O'Neil", "probes/p0/00.png", LEFT_BOX) in list_enrolled_images()


@pytest.mark.parametrize(
    ("row_label", "expected_label"),
    [
        ("O\N{LEFT SINGLE QUOTATION MARK}Neil", "O'Neil"),
        ("O\N{RIGHT SINGLE QUOTATION MARK}Neil", "O\N{RIGHT SINGLE QUOTATION MARK}Neil"),
    ],
)
def test_row_label_matches_exact_then_ascii_quote_style(row_label, expected_label):
    os.rename("known/p0", "known/O'Neil")
    os.rename("known/p1", "known/O\N{RIGHT SINGLE QUOTATION MARK}Neil")
    run_cli("enroll", "g.rkr", "known")
    write_corrected_rows([{"path": "probes/p0/00.png", "label": row_label}])

    enroll_corrected_rows("probes")
    assert (expected_label, "probes/p0/00.png", LEFT_BOX) in list_enrolled_images()


def test_rename_command_renames_and_merges_classes(faces):
    run_cli("enroll", "g.rkr", "known")
    assert "Renamed" in run_cli("rename", "g.rkr", "p0", "Zoë of the long name").stderr
    assert "Merged" in run_cli("rename", "g.rkr", "p1", "Zoe\u0308 of the long name").stderr
    assert "old: 'p0' is not in the gallery" in run_cli("rename", "g.rkr", "p0", "x", exit_code=2).stderr

    labels = np.array(["Zoë of the long name"] * 2 + ["p2", "p3"])[faces.labels[:16]]
    expected = Identifier().fit(faces.images[:16], labels)
    assert_array_equal(load("g.rkr").decision_function(faces.probes), expected.decision_function(faces.probes))
    assert list_enrolled_images()[0] == ("Zoë of the long name", "known/p0/00.png", LEFT_BOX)


def test_rename_validates_new_label(faces):
    model = RKR().fit(faces.images[:16], faces.labels[:16])
    for invalid_label in ("", None, "name", 0.5, [1]):
        with pytest.raises(ValueError, match=r"new is|labels"):
            model.rename(0, invalid_label)
    assert model.rename(0, 7).rename(3, 1).classes_.tolist() == [1, 2, 7]


@pytest.mark.long
def test_lists_and_removes_single_images(faces):
    shutil.copy("probes/p1/03.png", "known/p1/00.png")
    run_cli("enroll", "g.rkr", "known")
    rows = parse_rows(run_cli("images", "g.rkr", "p0"))
    assert [row["path"] for row in rows] == [os.path.abspath(f"known/p0/0{index}.png") for index in range(4)]

    original_images = list_enrolled_images()
    for image, message in (("00.png", "give more of its path"), ("probes/p0/00.png", "No such image")):
        assert message in run_cli("remove", "g.rkr", "--image", image, exit_code=2).stderr
    run_cli("remove", "g.rkr", "p1", "--image", "00.png")
    run_cli("remove", "g.rkr", "--image", "known/p0/01.png", "--image", rows[2]["path"])
    removed_paths = sorted(path for _, path, _ in set(original_images) - set(list_enrolled_images()))
    assert removed_paths == ["known/p0/01.png", "known/p0/02.png", "known/p1/00.png"]

    model = Identifier().fit(faces.images[:8], faces.labels[:8])
    removed_image = model.images_[0]
    assert removed_image not in model.remove_images(removed_image.source).images_
    assert len(model.images_) == 7


@pytest.mark.long
def test_repeated_enroll_reports_deleted_and_replaced_sources(faces):
    stale_message = "since they were enrolled"
    run_cli("enroll", "g.rkr", "known")
    assert stale_message not in run_cli("enroll", "g.rkr", "known", "--box", "2,2,80,92").stderr

    os.remove("g.rkr")
    run_cli("enroll", "g.rkr", "known")
    os.remove("known/p0/00.png")
    os.rename("known/p2/08.png", "known/p2/renamed.png")
    write_png("known/p1/04.png", faces.probes[3])
    assert stale_message not in run_cli("enroll", "g.rkr", "probes/p3", "--label", "p3").stderr

    lines = run_cli("enroll", "g.rkr", "known").stderr.splitlines()
    for change, entry in (("deleted", "known/p0/00.png: p0"), ("replaced", "known/p1/04.png: p1")):
        (heading_index,) = (index for index, line in enumerate(lines) if f"were {change} {stale_message}" in line)
        assert lines[heading_index].endswith("(1):")
        assert lines[heading_index + 1].endswith(entry)
    assert ("p2", "known/p2/renamed.png", LEFT_BOX) in list_enrolled_images()


def test_concurrent_edits_from_threads_all_apply(faces):
    model = RKR().fit(faces.images[:16], faces.labels[:16])
    with ThreadPoolExecutor(5) as pool:
        futures = [pool.submit(model.add, faces.images[faces.labels == label], [label] * 4) for label in range(4, 8)]
        futures.append(pool.submit(model.remove, 0))

    assert all(future.result() is model for future in futures)
    assert model.classes_.tolist() == list(range(1, 8))
