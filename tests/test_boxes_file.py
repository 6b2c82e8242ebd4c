"""Parsing the CSV file of `--boxes`: corners, units, spreadsheet dialects and seeded property tests."""

import csv
import io

import numpy as np
import pytest

from fastrkr.cli.box_index import read_box_index

IMAGE_NAMES = ["a.png", "b, c.png", "Zoë;1.jpg", 'say "x".png']


def parse_boxes(directory, contents, image_paths=("a.png",)):
    """Write `contents` to b.csv in `directory`, and return the parsed boxes by image path."""
    path = directory / "b.csv"
    path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    rows_by_image = read_box_index(path, list(image_paths)).rows
    return {image: [row.box[:4] for row in rows if row.box] for image, rows in rows_by_image.items()}


@pytest.mark.parametrize(
    "text",
    [
        "path,x1,y1,x2,y2\na.png,10,20,40,60",
        "file,bottom,right,top,left\na.png,60,40,20,10",
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,640,480,face,10,20,40,60",
        "path,left,top,right,bottom,width,height\na.png,10,20,40,60,30,40",
    ],
)
def test_converts_corner_columns_to_width_and_height(tmp_path, text):
    assert parse_boxes(tmp_path, text) == {"a.png": [(10, 20, 30, 40)]}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffPath;X;Y;Width;Height\r\nprobes\\p0\\00.png;1,5;2;30;40\r\n",
        'Faces, "final"\n\n,,,,\nfile name,h,w,top,left,notes\n"p0/00.png", 40 , 30,2,1.5,"a, b"\n,,,,\n\ndone\n',
        "sep=;\nimage;x (px);y (px);width (px);height (px)\n./probes/p0/00.png;1.5;2;30;40",
        "PATH\tX\tY\tWIDTH\tHEIGHT\rprobes/p0/00.png\t1.5\t2\t3e1\t40.0\rPATH\tX\tY\tWIDTH\tHEIGHT\r",
    ],
)
@pytest.mark.usefixtures("face_directories")
def test_parses_spreadsheet_dialects(tmp_path, text):
    boxes = parse_boxes(tmp_path, text, ["probes/p0/00.png", "probes/p0/01.png"])
    assert boxes == {"probes/p0/00.png": [(1.5, 2, 30, 40)]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,x (%),y (%),width (%),height (%)\na.png,10,20,30,40", r"'x \(%\)' is not in pixels"),
        ("path,x,y,w [mm],h [mm]\na.png,10,20,30,40", r"'w \[mm\]' is not in pixels"),
        ("path,width,height,x,y,w,h\na.png,640,480,10,20,30,40", "'width' and 'w' could both be"),
        ("path,x1,y1,x2,y2,width,height\na.png,10,20,40,60,640,480", "line 2: the columns 'width', .* disagree"),
        ("path,x,y,w,h\na.png,0.1,0.2,0.3,0.4", "line 2: the column 'w' holds a fraction"),
    ],
)
def test_ambiguous_column_is_named_in_error(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        parse_boxes(tmp_path, text)


def generate_boxes_file(rng):
    """Return CSV text in a random spreadsheet dialect, and its boxes by image name."""
    delimiter = rng.choice(list(",;\t|"))
    has_corners = rng.random() < 0.5
    box_columns = ["x1", "Y1", "X2 (px)", "y2"] if has_corners else ["Left", "y", "W", "height [pixels]"]

    rows = [["Path", *box_columns, "notes"]]
    boxes = {}
    for name in rng.choice(IMAGE_NAMES, rng.integers(1, 6)).tolist():
        x, y, width, height = (rng.integers([-20, -20, 8, 8], 1500) / 2).tolist()
        boxes.setdefault(name, []).append((x, y, width, height))
        numbers = (x, y, x + width, y + height) if has_corners else (x, y, width, height)
        rows.append([name, *(f"{number:g}".replace(".", rng.choice([".", ","])) for number in numbers), "two\nlines"])
        rows += [[""] * 6] * rng.integers(2)

    text = io.StringIO()
    line_terminator = rng.choice(["\n", "\r\n"])
    writer = csv.writer(text, delimiter=delimiter, lineterminator=line_terminator, quoting=int(rng.integers(2)))
    column_order = rng.permutation(6)
    title_rows = [["Faces"], []][: rng.integers(3)]
    writer.writerows(title_rows + [[row[column] for column in column_order] for row in rows])
    return "\ufeff" * rng.integers(2) + text.getvalue(), boxes


@pytest.mark.parametrize("seed", range(40))
def test_random_dialect_round_trips_boxes(tmp_path, seed):
    text, expected = generate_boxes_file(np.random.default_rng(seed))
    assert parse_boxes(tmp_path, text, IMAGE_NAMES) == expected


@pytest.mark.parametrize("seed", range(10))
def test_corrupt_file_gives_finite_boxes_or_error_with_file_name(tmp_path, seed):
    rng = np.random.default_rng(seed)
    text, _ = generate_boxes_file(rng)
    for _ in range(40):
        contents = np.frombuffer(text.encode(), np.uint8).copy()
        contents[rng.integers(len(contents), size=3)] = rng.choice(list(b'\0\n\r",;e9-.\xff('), 3)
        length = rng.integers(len(contents) // 2, 2 * len(contents))
        try:
            boxes = parse_boxes(tmp_path, contents[:length].tobytes(), IMAGE_NAMES)
        except ValueError as error:
            assert "b.csv" in str(error)  # noqa: PT017
        else:
            assert all(np.isfinite(image_boxes).all() for image_boxes in boxes.values())
