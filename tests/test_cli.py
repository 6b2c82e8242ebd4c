"""The command line: its commands, output formats, messages and exit codes."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fastrkr import RKR, load, synthetic
from tests.commands import parse_rows, run_cli, write_png
from tests.gallery_files import update_header

pytestmark = pytest.mark.usefixtures("face_directories")


def test_identify_accepts_enrolled_classes_and_rejects_impostors():
    result = run_cli("identify", "known", "probes", "--top-k", 2)

    rows = parse_rows(result)
    assert list(rows[0]) == ["path", "label", "score", "accepted", "nearest", "nearest_2", "score_2", "error", "note"]
    assert [row["label"] for row in rows] == [*np.repeat(["p0", "p1", "p2", "p3", ""], 3)]
    assert all(row["nearest"] for row in rows)
    assert [row["note"].startswith("its score is below the threshold") for row in rows] == [False] * 12 + [True] * 3
    assert re.search(r"15 files in .* s on (cpu|cuda:\d+): 12 named, 3 not accepted", result.stderr)


def test_json_lines_output_has_error_row_for_invalid_file():
    Path("probes/p0/01.png").write_bytes(b"")
    run_cli("identify", "known", "probes/p0", "-o", "out.jsonl", exit_code=1)

    rows = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert [(row["label"], row["error"]) for row in rows] == [("p0", None), (None, "the file is empty"), ("p0", None)]
    assert rows[1]["score"] is None


def test_scans_directories_with_unusual_names_symlinks_and_non_images(tmp_path, faces):
    os.rename("known/p0", "known/Zoë O'Neil")
    os.rename("known/p1", "known/=SUM(A1)")
    os.renames("known/p2", "known/p2-/2019/trip")
    for name, index in (("a b.JPG", 0), ("no extension", 3), ("sub/deep/wrong.txt", 6), (".hidden/x.png", 0)):
        write_png(f"mixed/{name}", faces.probes[index])
    for directory in ("mixed", "known", "known/p3"):
        for name in (".DS_Store", "Thumbs.db", "._x.jpg", "notes.txt"):
            Path(directory, name).write_text("not an image")
        os.mkdir(f"{directory}/empty")
    os.symlink(tmp_path / "probes/p3/09.png", "mixed/link.png")
    os.symlink(tmp_path / "mixed", "mixed/sub/loop")

    rows = parse_rows(run_cli("identify", "known", "mixed"))
    assert [(row["path"], row["label"]) for row in rows] == [
        ("mixed/a b.JPG", "Zoë O'Neil"),
        ("mixed/link.png", "p3"),
        ("mixed/no extension", "'=SUM(A1)"),
        ("mixed/sub/deep/wrong.txt", "p2-"),
    ]


def test_skipped_files_and_pages_are_counted(faces):
    for name in ("a.CR3", "b.jxl", "c.mp4", "d.mp4"):
        Path("probes/p0", name).write_bytes(bytes(range(200)))
    first_page, *other_pages = map(Image.fromarray, faces.probes[:3])
    first_page.save("probes/p0/pages.tif", save_all=True, append_images=other_pages)

    result = run_cli("identify", "known", "probes/p0")
    assert "Skipped 4 hidden or unsupported files in probes/p0" in result.stderr
    assert ".mp4 (2)" in result.stderr
    assert "first page or frame was read of 1 of the files" in result.stderr
    assert parse_rows(result)[-1]["note"] == "only its first page or frame was read"


def test_self_referencing_symlink_gets_error_row():
    os.symlink("loop.png", "probes/p0/loop.png")
    os.symlink("ring", "probes/p0/ring")
    rows = parse_rows(run_cli("identify", "known", "probes/p0", "probes/p0/ring", exit_code=1))
    assert [bool(row["error"]) for row in rows] == [False] * 3 + [True] * 3


def test_enroll_remove_and_info_share_one_gallery_file():
    assert "16 of 16 images are recognized" in run_cli("enroll", "g.rkr", "known").stderr
    assert "Added 3 images" in run_cli("enroll", "g.rkr", "probes/p4", "--label", "ada").stderr

    shutil.copy("known/p0/00.png", "known/p0/copy.png")
    Path("known/p1/broken.jpg").write_text("?")
    stderr = run_cli("enroll", "g.rkr", "known", exit_code=1).stderr
    assert "Added 0 images" in stderr
    assert "broken.jpg: the file is not an image" in stderr

    run_cli("remove", "g.rkr", "p1", "p2")
    assert "'p1' is not in the gallery" in run_cli("remove", "g.rkr", "p0", "p1", exit_code=2).stderr
    assert "11 images of 3 people" in run_cli("info", "g.rkr").stdout
    rows = parse_rows(run_cli("identify", "g.rkr", "probes"))
    assert [row["label"] for row in rows[::3]] == ["p0", "", "", "p3", "ada"]


@pytest.mark.long
def test_commands_accept_gallery_saved_from_python(faces):
    RKR().fit(faces.images, faces.labels).save("g.rkr")
    run_cli("remove", "g.rkr", "11")
    run_cli("enroll", "g.rkr", "probes/p4", "--label", "4", "--false-accept-rate", 0.1)

    model = load("g.rkr")
    assert (model.classes_.tolist(), model.false_accept_rate) == (list(range(11)), 0.1)
    assert parse_rows(run_cli("identify", "g.rkr", "probes/p1", "--report", "r.html"))[0]["label"] == "1"


def test_enroll_lists_mislabeled_images():
    shutil.copy("probes/p1/03.png", "known/p0/mislabeled.png")
    assert "known/p0/mislabeled.png: looks like p1" in run_cli("enroll", "g.rkr", "known").stderr


def test_enrolling_whole_photos_suggests_detect_option(faces, rng):
    for index in range(16):
        photo = synthetic.occlude(np.zeros((1, 300, 300), np.uint8), 1, rng)[0]
        y, x = rng.integers(200, size=2)
        photo[y : y + 96, x : x + 84] = faces.images[index]
        write_png(f"{'photos' if index % 4 else 'held-out'}/p{index // 4}/{index}.png", photo)

    stderr = run_cli("enroll", "g.rkr", "photos").stderr
    assert "That accuracy is low" in stderr
    assert "--detect" in stderr
    assert [row["label"] for row in parse_rows(run_cli("identify", "g.rkr", "held-out"))] == [""] * 4


@pytest.mark.long
def test_concurrent_enroll_processes_lose_no_class():
    run_cli("enroll", "g.rkr", "known")
    command = [sys.executable, "-m", "fastrkr", "enroll", "g.rkr"]
    writers = [subprocess.Popen([*command, f"probes/p{label}", "--label", f"new{label}"]) for label in (2, 3, 4)]
    assert [writer.wait() for writer in writers] == [0] * 3
    assert load("g.rkr").classes_.tolist() == ["new2", "new3", "new4", "p0", "p1", "p2", "p3"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("identify known probes -o probes/p0/00.png", "would be overwritten"),
        ("identify known probes --report known/p0/00.png", "would be overwritten"),
        ("identify g.rkr probes -o g.rkr", "would be overwritten"),
        ("identify known probes -o g.rkr", "would be overwritten"),
        ("evaluate known --plots known/p0/00.png", "would be overwritten"),
        ("enroll known/p0/00.png known", "not a fastrkr gallery"),
        ("enroll known probes", "name the gallery file first"),
        ("identify known probes -o a --report a", "two outputs"),
        ("identify known probes -o nowhere/a.csv", "cannot be written"),
        ("identify known/p0 probes", "no subdirectory with images"),
        ("identify known missing", "missing does not exist"),
        ("identify known probes --box 1,2", "X,Y,WIDTH,HEIGHT"),
        ("identify known probes --box 1,2,3,4 --detect", "only one of"),
        ("identify known probes --false-accept-rate 5", "false_accept_rate is 5"),
    ],
)
def test_invalid_arguments_exit_2_and_modify_no_file(tmp_path, faces, args, message):
    RKR(false_accept_rate=None).fit(faces.images, faces.labels).save("g.rkr")
    original_contents = {path: path.read_bytes() for path in tmp_path.rglob("*.*") if path.suffix != ".lock"}

    assert message in run_cli(*args.split(), exit_code=2).stderr
    assert {path: path.read_bytes() for path in original_contents} == original_contents


def test_unexpected_exception_prints_traceback_and_exits_2(monkeypatch):
    monkeypatch.setattr("fastrkr.cli.info.run_info", lambda _: 1 / 0)
    assert "ZeroDivisionError" in run_cli("info", exit_code=2).stderr


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_sigint_exits_130_after_complete_rows():
    for index in range(20000):
        os.symlink("00.png", f"probes/p0/{index}.link.png")
    command = [sys.executable, "-m", "fastrkr", "identify", "known", "probes/p0", "--device", "cpu"]
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )

    first_lines = [process.stdout.readline() for _ in range(3)]
    process.send_signal(signal.SIGINT)
    rows = list(csv.DictReader(first_lines + process.stdout.readlines()))

    assert process.wait() == 130
    assert 2 <= len(rows) < 20000
    assert all(row["label"] == "p0" and row["error"] == "" for row in rows)


def test_boxes_file_gives_one_row_per_face(faces):
    write_png("photos/pair.png", np.hstack([faces.probes[0], faces.probes[3]]))
    write_png("photos/unlisted.png", faces.probes[0])
    Path("b.csv").write_text("path,x,y,width,height\npair.png,0,0,84,96\npair.png,84,0,84,96\n")

    rows = parse_rows(run_cli("identify", "known", "photos", "--boxes", "b.csv", exit_code=1))
    assert [(row["label"], row["x"]) for row in rows] == [("p0", "0"), ("p1", "84"), ("", "")]
    assert "does not list it" in rows[2]["error"]

    result = run_cli("enroll", "g.rkr", "photos", "--label", "x", "--boxes", "b.csv", exit_code=2)
    assert "it has 2 faces" in result.stderr


def test_invalid_box_row_does_not_affect_other_rows():
    Path("b.csv").write_text("path,x,y,w,h\n00.png,0,0,84,96\n01.png,0,,84,96\n02.png,0,0,84,96\nmissing.png,0,0,9,9")
    run_cli("enroll", "g.rkr", "known")

    result = run_cli("identify", "g.rkr", "probes/p0", "--boxes", "b.csv", exit_code=1)
    assert [row["label"] or row["error"][:6] for row in parse_rows(result)] == ["p0", "line 3", "p0"]
    assert "line 5: missing.png" in result.stderr


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"path,x,y,w,h\n00.png,1,2,3,4", "could be known/p0/00.png or probes/p0/00.png"),
        (b"path,x,y,w,h\n\nprobes/p0/00.png,1,two,3,4", "line 3: 'two' is not a number"),
        (b"path;x;y;w;h\nprobes/p0/00.png;1.200;2;3;4", "thousands separator"),
        (b"path,x,y,w,h\nelsewhere.png,1,2,3,4", "lists none of the images"),
        (b"probes/p0/00.png,1,2,3,4", "no header row"),
        ("path,x,y,w,h".encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_invalid_boxes_file_exits_2_with_cause(contents, message):
    Path("b.csv").write_bytes(contents)
    assert message in run_cli("identify", "known", "probes", "--boxes", "b.csv", exit_code=2).stderr


def test_report_rounds_rejected_score_below_threshold(faces):
    RKR().fit(faces.images, faces.labels).save("g.rkr")
    (row,) = parse_rows(run_cli("identify", "g.rkr", "probes/p0/00.png"))
    update_header("g.rkr", threshold=float(row["score"]) + 1e-4)
    run_cli("identify", "g.rkr", "probes/p0/00.png", "--report", "out.html")

    html = Path("out.html").read_text(encoding="utf-8")
    displayed_score = float(re.search(r"<b>(0\.\d+)</b></figcaption>", html)[1])
    displayed_threshold = float(re.search(r"from a score of (0\.\d+)", html)[1])
    assert "Not named" in html
    assert displayed_score < displayed_threshold


def test_evaluate_writes_metrics_and_plots():
    shutil.copy("probes/p1/03.png", "probes/p0/mislabeled.png")
    rows = parse_rows(run_cli("evaluate", "known", "probes", "--format", "csv", "--plots", "p.png"))

    metrics = {(row["measure"], row["at"]): float(row["value"]) for row in rows}
    assert metrics["right, %", "rank 1"] == metrics["true accepts, %", "the gallery's threshold"] == round(1200 / 13, 1)
    assert metrics["right, %", "rank 4"] == 100
    assert metrics["probes", "strangers"] == 3
    assert metrics["false accepts, %", "the gallery's threshold"] == 0
    assert metrics["confusions", "p0 taken for p1"] == 1
    assert Image.open("p.png").width > 1000
    assert "1.0% false accepts" in run_cli("evaluate", "known").stdout


def test_demo_prints_accuracy_and_writes_report():
    assert "accepted and correct" in run_cli("demo").stdout
    assert "<article" in Path("fastrkr-demo.html").read_text(encoding="utf-8")


def test_info_without_gallery_describes_cuda_status():
    assert "CUDA" in run_cli("info").stdout
