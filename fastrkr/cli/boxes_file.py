"""Parsing a CSV file of face boxes, in any of the dialects that spreadsheets write."""

import csv
import io
import re
from pathlib import Path
from typing import NamedTuple

from fastrkr.cli.output import unescape_cell

Box = tuple[float, ...]
"""x, y, width, height and tilt."""

_PATH_COLUMN_NAMES = "path", "file", "filename", "filepath", "image", "photo"
_BOX_COLUMN_NAMES = {
    "x": ("x", "left", "x1", "xmin"),
    "y": ("y", "top", "y1", "ymin"),
    "width": ("width", "w"),
    "height": ("height", "h"),
    "right": ("right", "x2", "xmax"),
    "bottom": ("bottom", "y2", "ymax"),
}
_PIXEL_UNITS = "", "px", "pixel", "pixels", "inpx", "inpixels"


class _ColumnLayout(NamedTuple):
    path_column: int
    box_columns: list[int]
    """The columns of x and y, then of the size, the bottom-right corner, or both. Empty in a file without boxes."""
    has_only_corners: bool
    tilt_column: int | None
    label_column: int | None


class BoxRow(NamedTuple):
    line: int
    path: str
    box: Box | None
    label: str
    error: str
    """The reason that the row is invalid, or an empty string."""


class _InvalidNumberError(ValueError):
    """A cell is not a number. This invalidates only its row, whereas any other ValueError applies to a whole column."""


def _parse_column_name(cell: str) -> tuple[str, str]:
    name, _, unit = re.sub(r"[\s_)\]-]", "", cell).lower().replace("[", "(").replace("%", "(%").partition("(")
    return name, unit


def _parse_header(row: list[str], with_labels: bool) -> _ColumnLayout | None:
    """Return the layout, or None if `row` is not a header. Case and spaces are ignored. An ambiguous header raises."""
    names, units = zip(*map(_parse_column_name, row), strict=True) if row else ((), ())
    columns_by_field = {
        field: [i for i, name in enumerate(names) if name in aliases] for field, aliases in _BOX_COLUMN_NAMES.items()
    }
    path_columns = [i for alias in _PATH_COLUMN_NAMES for i, name in enumerate(names) if name == alias]
    has_corners = bool(columns_by_field["right"] and columns_by_field["bottom"])
    has_size = bool(columns_by_field["width"] and columns_by_field["height"])
    tilt_column = names.index("tilt") if "tilt" in names else None
    label_column = names.index("label") if with_labels and "label" in names else None

    if not path_columns or (with_labels and label_column is None):
        return None
    if with_labels and names.count("label") > 1:
        raise ValueError("two columns are named 'label'; rename one")
    if not (columns_by_field["x"] and columns_by_field["y"] and (has_corners or has_size)):
        if with_labels and (present_names := [row[columns[0]] for columns in columns_by_field.values() if columns]):
            raise ValueError(f"the header has the column {present_names[0]!r}, but not all of x, y, width and height")
        return _ColumnLayout(path_columns[0], [], False, None, label_column) if with_labels else None

    # With xmin to ymax, width and height are the image's size. With other corner columns, they must match the corners.
    has_size &= not (has_corners and names[columns_by_field["right"][0]] == "xmax")
    fields = ["x", "y", *("width", "height") * has_size, *("right", "bottom") * has_corners]
    for field in fields:
        column, *duplicates = columns_by_field[field]
        if duplicates:
            raise ValueError(
                f"the columns {row[column]!r} and {row[duplicates[0]]!r} could both be the box's {field}; rename one"
            )
        if units[column] not in _PIXEL_UNITS:
            raise ValueError(f"the column {row[column]!r} is not in pixels; convert it")

    box_columns = [columns_by_field[field][0] for field in fields]
    return _ColumnLayout(path_columns[0], box_columns, not has_size, tilt_column, label_column)


def _create_box(numbers: list[float], layout: _ColumnLayout, header: list[str]) -> Box:
    x, y, width, height, *corner = numbers
    if layout.has_only_corners:
        width -= x
        height -= y
    if corner and max(abs(x + width - corner[0]), abs(y + height - corner[1])) > 1:  # a corner may be inclusive
        columns = ", ".join(repr(header[i]) for i in layout.box_columns[2:])
        raise ValueError(f"the columns {columns} disagree on the box's size; rename the two that are not the box's")
    if 0 < width <= 1 and 0 < height <= 1:
        raise ValueError(
            f"the column {header[layout.box_columns[2]]!r} holds a fraction of the image size; convert it to pixels"
        )
    return x, y, width, height


def _parse_number(cell: str, delimiter: str) -> float:
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text) or (
        delimiter == ";" and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text)
    ):
        raise ValueError(f"{cell!r} may have a decimal or a thousands separator; write an integer, such as 1234")
    if not re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d\d?)?", text):
        raise _InvalidNumberError(f"{cell!r} is not a number of pixels")
    return float(text.replace(",", "."))


def _parse_row(line: int, cells: list[str], layout: _ColumnLayout, header: list[str], delimiter: str) -> BoxRow | None:
    """Return the parsed row, or None for an empty row, a comment, or an unlabeled face if labels are required."""

    def get_cell(column: int | None) -> str:
        return cells[column].strip() if column is not None and column < len(cells) else ""

    box_cells = list(map(get_cell, layout.box_columns))
    path, label = (unescape_cell(get_cell(column)) for column in (layout.path_column, layout.label_column))
    row = BoxRow(line, path, None, label, "")
    if not (any(box_cells) if layout.label_column is None else row.label):
        return None
    if not row.path:
        return row._replace(error=f"line {line}: the box has no path")
    if not any(box_cells):
        return row

    try:
        box = _create_box([_parse_number(cell, delimiter) for cell in box_cells], layout, header)
        return row._replace(box=(*box, _parse_number(get_cell(layout.tilt_column) or "0", delimiter)))
    except _InvalidNumberError as error:
        return row._replace(error=f"line {line}: {error}")


def read_box_rows(file: Path, with_labels: bool) -> list[BoxRow]:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f'{file} is not UTF-8 text; save it as "CSV UTF-8".') from None

    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            header = next((row for row in reader if _parse_header(row, with_labels)), None)
        except csv.Error:
            continue
        except ValueError as error:
            raise ValueError(f"{file}, line {reader.line_num}: {error}.") from None
        if header is None or (layout := _parse_header(header, with_labels)) is None:
            continue

        try:
            body = (cells for cells in reader if _parse_header(cells, with_labels) != layout)  # a header may repeat
            rows = [row for cells in body if (row := _parse_row(reader.line_num, cells, layout, header, delimiter))]
        except (ValueError, csv.Error) as error:
            raise ValueError(f"{file}, line {reader.line_num}: {error}.") from None
        if rows and all(row.error for row in rows):
            raise ValueError(f"{file}, {rows[0].error}.")
        return rows

    columns = "path and label" if with_labels else "path, x, y, width and height, or path, x1, y1, x2 and y2"
    raise ValueError(f"{file} has no header row with the columns {columns}.")
