"""Running a self-test case on a device, and comparing its result with the reference."""

import timeit
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastrkr.backend import synchronize_device, to_numpy, use_device
from fastrkr.typing import Array, HostArray

QUICK_ITEM_COUNT = 5
"""Items per case, when only the results are checked."""
FULL_ITEM_COUNT = 2000
"""Items per case, when it is also timed."""


class Case(NamedTuple):
    name: str
    prepare: Callable[[str], Callable[[], Array]]
    """Takes a device and returns the function to run, whose result has one row per item."""
    expected: HostArray
    """The leading rows and columns of the result."""
    tolerance: float
    """The absolute tolerance: zero for exact arithmetic, and otherwise well above float32 rounding."""


class Suite(NamedTuple):
    name: str
    generate_cases: Callable[[int], Iterator[Case]]
    """Takes the number of items per case."""


class CaseResult(NamedTuple):
    output: HostArray | None
    items_per_second: float | None
    failure: str
    """Empty if the case passed."""
    has_raised: bool = False


def repeat_items(items: HostArray, count: int) -> HostArray:
    return items[np.arange(count) % len(items)]


def _describe_mismatch(actual: HostArray, expected: HostArray, tolerance: float) -> str:
    error = np.abs(actual.astype(np.float64) - expected).max()
    return "" if error <= tolerance else f"max error {error:.3g}"  # NaN fails the comparison


def run_case(case: Case, device: str, rounds: int = 0, baseline: CaseResult | None = None) -> CaseResult:
    """Compare the output with the reference and with another device's `baseline`, and time the best of `rounds`."""

    def run_synchronously(function: Callable[[], Array]) -> None:
        function()
        synchronize_device(device)

    try:
        with use_device(device):
            function = case.prepare(device)
            output = to_numpy(function())
            durations = timeit.repeat(lambda: run_synchronously(function), repeat=rounds, number=1)

        failure = _describe_mismatch(output[tuple(map(slice, case.expected.shape))], case.expected, case.tolerance)
        if not np.isfinite(output).all():
            failure = "not finite"
        # The two outputs may each be one tolerance from the exact result, in opposite directions.
        if not failure and baseline and baseline.output is not None and not baseline.failure:
            failure = _describe_mismatch(output, baseline.output, 2 * case.tolerance)
    except Exception as error:  # any exception is a failure to report
        return CaseResult(None, None, f"{type(error).__name__}: {error}".splitlines()[0], has_raised=True)

    return CaseResult(output, len(output) / min(durations) if durations else None, failure)
