"""Formatting and emitting messages for the caller."""

import os
import sys
import warnings
from itertools import takewhile
from traceback import walk_stack

_PACKAGE_PREFIX = os.path.dirname(__file__) + os.sep


def format_list(heading: str, lines: list[str], max_lines: int = 5) -> str:
    """Return `heading` with the number of lines, followed by the first `max_lines` of them, indented."""
    remainder = [f"and {len(lines) - max_lines} more"] * (len(lines) > max_lines)
    return "\n  ".join([f"{heading} ({len(lines)}):", *lines[:max_lines], *remainder])


def emit_warning(message: str, category: type[Warning]) -> None:
    """Warn, and attribute the warning to the innermost stack frame outside this package."""
    filenames = (frame.f_code.co_filename for frame, _ in walk_stack(sys._getframe()))
    internal_frames = list(takewhile(lambda filename: filename.startswith(_PACKAGE_PREFIX), filenames))
    warnings.warn(message, category, stacklevel=len(internal_frames) + 1)
