"""The `fastrkr check` command."""

from collections import Counter

from fastrkr.backend.devices import resolve_device
from fastrkr.check.runner import FULL_ITEM_COUNT, QUICK_ITEM_COUNT, CaseResult, Suite, run_case
from fastrkr.check.status import write_result
from fastrkr.cli.console import print_message
from fastrkr.cli.info import get_system_info
from fastrkr.gallery.check_cases import GALLERY_SUITES

_TIMING_ROUNDS = 2
_MAX_RECORDED_FAILURES = 3


def _print_row(name: str, cells: list[str]) -> None:
    print(f"| {name:<32} | {' | '.join(f'{cell:>15}' for cell in cells)} |", flush=True)


def _format_cells(result: CaseResult) -> list[str]:
    rate = f"{result.items_per_second:,.0f}" if result.items_per_second else ""
    return [f"FAILED: {result.failure}" if result.failure else "passed", rate]


def _run_suite(suite: Suite, devices: list[str], is_quick: bool) -> Counter[str]:
    """Print one row per case, cache the GPU's result, and return the number of failures on each device."""
    failures: dict[str, dict[str, CaseResult]] = {device: {} for device in devices}
    for case in suite.generate_cases(QUICK_ITEM_COUNT if is_quick else FULL_ITEM_COUNT):
        results: list[CaseResult] = []
        for device in devices:
            results.append(run_case(case, device, 0 if is_quick else _TIMING_ROUNDS, results[0] if results else None))
            if results[-1].failure:
                failures[device][case.name] = results[-1]
        _print_row(case.name, [cell for result in results for cell in _format_cells(result)])

    for gpu in devices[1:]:
        messages = [f"{name}: {result.failure}" for name, result in failures[gpu].items()]
        has_raised = any(result.has_raised for result in failures[gpu].values())
        write_result(gpu, suite, "; ".join(messages[:_MAX_RECORDED_FAILURES]), has_raised)
    return Counter({device: len(failed) for device, failed in failures.items()})


def run_check(is_quick: bool, requested_device: str) -> int:
    devices = list(dict.fromkeys(["cpu", resolve_device(requested_device)]))
    print_message(f"Checking {' and '.join(devices)}. The first run also compiles the kernels, which are then cached.")
    _print_row("Check", [heading for device in devices for heading in (device, f"{device}, items/s")])
    _print_row("---", ["---"] * 2 * len(devices))
    failure_counts = sum((_run_suite(suite, devices, is_quick) for suite in GALLERY_SUITES), Counter[str]())

    print()
    for name, value in get_system_info().items():
        print(f"- {name}: {value}")
    summary = ", ".join(f"{count} on {device}" for device, count in failure_counts.items())
    print(
        f"\nFailed: {summary}. Please include all of this output in a bug report."
        if summary
        else "\nAll checks passed."
    )
    return int(bool(summary))
