"""Helpers that run the command line and Python subprocesses, write their inputs and parse their output."""

import csv
import io
import os
import subprocess
import sys
from pathlib import Path

from PIL import Image
from typer.testing import CliRunner

from fastrkr.cli import app

REPOSITORY_ROOT = Path(__file__).parents[1]


def run_cli(*args, exit_code=0):
    """Run `fastrkr` with `args` in this process, assert that it exits with `exit_code`, and return the result."""
    result = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.stderr
    return result


def run_python(*args, **environment):
    """Run Python with `args` in the repository root, assert that it succeeds, and return its stripped stdout."""
    result = subprocess.run(
        [sys.executable, *args],
        cwd=REPOSITORY_ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def parse_rows(result):
    """Return the CSV on the stdout of a `run_cli` result, as one dict per row."""
    return list(csv.DictReader(io.StringIO(result.stdout_bytes.decode(errors="surrogateescape"))))


def write_png(path, pixels):
    """Write `pixels` as a PNG file, whatever the suffix of `path`, and create its parent directories."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, "PNG")
