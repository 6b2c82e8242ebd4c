"""Printing messages and progress bars to standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fastrkr.messages import format_list


def print_message(message: str) -> None:
    print(message, file=sys.stderr)


@contextmanager
def show_progress(description: str, total: int) -> Iterator[Callable[[float], None]]:
    """Show a progress bar if standard error is a terminal, and yield the function that advances it."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total)
        yield lambda count: bar.advance(task, count)


def print_list(heading: str, lines: list[str], max_lines: int = 20) -> None:
    if lines:
        print_message(format_list(heading, lines, max_lines))
