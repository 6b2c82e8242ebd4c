"""The command line and the report, on image files."""

import csv
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from bench import protocols
from bench.models import fit_batch_model, get_batch_min_accuracy
from bench.timing import measure_seconds
from fastrkr.backend.cpu.threads import N_THREADS
from fastrkr.cli import app
from tests.test_report import browser  # noqa: F401

pytestmark = pytest.mark.long


def run_cli(*args):
    return app(list(map(str, args)), standalone_mode=False)


def read_nearest_labels(path):
    with open(path) as file:
        return [row["nearest"] for row in csv.DictReader(file)]


def paste_faces(photo, faces, boxes):
    for face, box in zip(faces, boxes, strict=True):
        photo.paste(Image.fromarray(face).resize(box[2:]), box[:2])


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_10_000_files(add_note, tmp_path, suffix):
    split = protocols.create_batch_split(10_000)
    paths = [tmp_path / f"{index:05}.{suffix}" for index in range(10_000)]
    for path, probe in zip(paths, split.probes, strict=True):
        Image.fromarray(probe).save(path, quality=95)
    probes = np.stack([Image.open(path) for path in paths])
    gallery_path, output_path = tmp_path / ".gallery.rkr", tmp_path / ".matches.csv"
    model = fit_batch_model("Identifier", split, "cpu")
    model.save(gallery_path)

    command = "identify", gallery_path, "-o", output_path, "--device", "cpu"
    startup_seconds = measure_seconds(run_cli, *command, paths[0], repeat=2)
    pairs = [(measure_seconds(model.identify, probes), measure_seconds(run_cli, *command, tmp_path)) for _ in range(7)]
    array_seconds, command_seconds = np.transpose(pairs)
    file_seconds = command_seconds - startup_seconds
    throughput = np.median(1e4 / file_seconds)
    fraction = np.median(array_seconds / file_seconds)  # per pair, since the speed of a shared machine varies

    assert np.mean(read_nearest_labels(output_path) == split.truth.astype(str)) >= get_batch_min_accuracy("Identifier")
    add_note(f"`identify` on 10,000 {suffix} files: {throughput:,.0f}/s, {fraction:.0%} of the throughput on an array.")


@pytest.mark.parametrize("face_count", [1, 12])
def test_12_megapixel_photos(add_note, tmp_path, face_count):
    """Compare `identify` with Pillow's decoding alone, on the same number of threads."""
    split = protocols.create_batch_split(face_count)
    gallery_path, boxes_path, output_path = (tmp_path / name for name in (".gallery.rkr", ".boxes.csv", ".matches.csv"))
    fit_batch_model("Identifier", split, "cpu").save(gallery_path)

    background = np.random.default_rng(0).integers(60, 200, (750, 1000, 3), np.uint8)
    photo = Image.fromarray(background).resize((4000, 3000))
    boxes = [(100 + 600 * (index % 6), 500 + 900 * (index // 6), 420, 480) for index in range(face_count)]
    paste_faces(photo, split.probes, boxes)
    paths = [tmp_path / f"{index:02}.jpg" for index in range(40)]
    for path in paths:
        photo.save(path, quality=90)
    with open(boxes_path, "w", newline="") as file:
        rows = ((path.name, *box) for path in paths for box in boxes)
        csv.writer(file).writerows([("path", "x", "y", "width", "height"), *rows])

    def decode_photo(path):
        Image.open(path).load()

    def decode_photos():
        with ThreadPoolExecutor(N_THREADS) as pool:
            list(pool.map(decode_photo, paths))

    command = "identify", gallery_path, tmp_path, "--boxes", boxes_path, "-o", output_path
    pairs = [(measure_seconds(run_cli, *command), measure_seconds(decode_photos)) for _ in range(3)]
    command_seconds, decode_seconds = np.min(pairs, axis=0)

    assert read_nearest_labels(output_path) == split.truth.astype(str).tolist() * len(paths)
    add_note(
        f"12-megapixel JPEGs with {face_count} boxes: {len(paths) / command_seconds:.1f}/s, "
        f"{decode_seconds / command_seconds:.0%} of the throughput of decoding alone."
    )


def test_report_of_10_000_faces(add_note, browser, tmp_path):  # noqa: F811
    """Write and open a report of 1,000 photos with 10 faces each."""
    split = protocols.create_batch_split(1000)
    model = fit_batch_model("Identifier", split, "cpu")
    background = np.random.default_rng(0).integers(60, 200, (150, 225, 3), np.uint8)
    boxes = [(40 + 170 * (index % 5), 80 + 280 * (index // 5), 126, 144) for index in range(10)]
    paths = [tmp_path / f"{index}.jpg" for index in range(100)]
    for path, probes in zip(paths, split.probes.reshape(100, 10, 96, 84), strict=True):
        photo = Image.fromarray(background).resize((900, 600))
        paste_faces(photo, probes, boxes)
        photo.save(path, quality=90)

    report_path = tmp_path / "report.html"
    write_seconds = measure_seconds(model.report, report_path, paths * 10, [boxes] * 1000)
    open_seconds = measure_seconds(lambda: (browser.get(report_path.as_uri()), browser.get_screenshot_as_png()))

    assert "1,000 photos" in browser.find_element("tag name", "h1").text
    add_note(
        f"A report of 10,000 faces: identified and written in {write_seconds:.0f} s, "
        f"{report_path.stat().st_size / 1e6:.0f} MB, opens in {open_seconds:.1f} s."
    )
