"""Markdown tables on standard output, and the selection of their rows."""

import numpy as np


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*headings):
    print_row(*headings)
    print_row(*["---"] * len(headings))


def print_percentages(name, percentages):
    """Print a row with one decimal per value, and an empty cell for each NaN."""
    print_row(name, *("" if np.isnan(value) else f"{value:.1f}" for value in percentages))


def matches_keywords(row_name, keywords):
    """Return whether `row_name` contains one of `keywords`. An empty list matches every row."""
    return not keywords or any(keyword in row_name for keyword in keywords)
