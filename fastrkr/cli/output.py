"""Writing result rows as CSV or JSON Lines, and validating output paths."""

import csv
import io
import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from fastrkr import files

Row = Mapping[str, Any]
BOX_COLUMNS = "x", "y", "width", "height"
# Text that already starts with apostrophes also matches, so that escaping is reversible.
_FORMULA_PATTERN = re.compile(r"'*\s*[=+@-]")


def create_rows_file_type(columns: Sequence[str]) -> files.FileType:
    """Return the type of the CSV and JSON Lines files that start with the first three of `columns`.

    A file that a spreadsheet has rewritten in its own dialect does not match, and so is never overwritten.
    """
    first, second, third = columns[:3]
    value = r'(?:"(?:[^"\\]|\\.)*"|[^",]*)'
    prefix_pattern = re.compile(
        rf'{first},{second},{third}[,\r]|{{"{first}": {value}, "{second}": {value}, "{third}": '.encode()
    )
    return files.FileType(
        "an output file of this command",
        lambda path: bool(prefix_pattern.match(files.read_prefix(path, 1 << 16))),
        False,
    )


def _format_cell(value: object) -> object:
    """Return a CSV cell. A leading apostrophe stops spreadsheets from evaluating text that starts like a formula."""
    if isinstance(value, str):
        return f"'{value}" if _FORMULA_PATTERN.match(value) else value
    return str(value).lower() if isinstance(value, bool) else value


def unescape_cell(text: str) -> str:
    """Return a cell's text without the apostrophe that `_format_cell` added."""
    return text[1:] if text.startswith("'") and _FORMULA_PATTERN.match(text) else text


def format_box_cells(box: Sequence[float]) -> dict[str, float]:
    """Return the cells by column name. `box` has four values, five with the tilt, or none."""
    pairs = zip((*BOX_COLUMNS, "tilt"), box, strict=False)
    return {name: int(value) if value % 1 == 0 else value for name, value in pairs}


@contextmanager
def open_row_writer(
    path: Path | None, columns: Sequence[str], output_format: str | None
) -> Iterator[Callable[[Sequence[Row]], None]]:
    """Yield a function that writes and flushes complete rows to `path`, or to standard output if `path` is None.

    `output_format` is "csv" or "jsonl"; None infers it from the suffix. A column that a row lacks is left empty.
    """
    has_json_suffix = path is not None and path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    is_json = output_format == "jsonl" if output_format else has_json_suffix
    file_type = create_rows_file_type(columns)
    with files.open_incremental(path, file_type) if path else nullcontext(sys.stdout.buffer) as file:

        def write_rows(rows: Sequence[Row]) -> None:
            text = io.StringIO()
            if is_json:
                text.writelines(json.dumps({column: row.get(column) for column in columns}) + "\n" for row in rows)
            else:
                csv.writer(text).writerows(map(_format_cell, map(row.get, columns)) for row in rows)
            file.write(text.getvalue().encode(errors="surrogateescape"))
            file.flush()

        if not is_json:
            write_rows([{column: column for column in columns}])
        yield write_rows


def check_outputs(outputs: Sequence[tuple[Path | None, files.FileType]], boxes_path: Path | None = None) -> None:
    """Raise if an output cannot be written, before any work is done.

    `boxes_path` is the only input that can match an output's file type, because result rows are a valid boxes file.
    """
    file_outputs = [(path, file_type) for path, file_type in outputs if path is not None and not files.is_stream(path)]
    if len({path.resolve() for path, _ in file_outputs}) < len(file_outputs):
        raise ValueError(f"{file_outputs[0][0]} is the path of two outputs; pass a different path for each.")
    for path, file_type in file_outputs:
        files.check_writable(path, file_type)
        if boxes_path and boxes_path.exists() and path.exists() and path.samefile(boxes_path):
            raise ValueError(f"{path} is an input, and would be overwritten; choose another name.")
