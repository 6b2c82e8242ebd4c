"""A pytest plugin with the `timed` fixture. It ends a run with the table and the chart of speedups."""

import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from bench import protocols, ratios
from fastrkr.backend.cpu.threads import N_THREADS
from fastrkr.backend.devices import get_cuda_error

_measurements = []
_notes = []


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the benchmarks that are marked as long")
    parser.addoption("--chart", type=Path, default=Path("build/speed.svg"), help="the output file of the chart")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


@pytest.fixture
def timed(request, benchmark, is_emulated):
    """Return a function that times `function` after a warm-up, records its throughput, and returns its result.

    One call of `function` processes `count` of `unit`. It is compared within `group`, under `name`, which starts with
    "fastrkr" unless it is a peer. `targets` maps a peer's name to the target speedup. If `truth` is given, the result
    is labels, and their rank-1 accuracy must be at least the fraction `min_accuracy`.
    """

    def run_benchmark(group, name, function, count, unit, targets=None, rounds=5, *, truth=None, min_accuracy=0.0):
        benchmark.group = group
        result = benchmark.pedantic(function, rounds=1 if is_emulated else rounds, warmup_rounds=int(not is_emulated))
        accuracy = None if truth is None else float(np.mean(np.asarray(result) == truth))
        assert accuracy is None or accuracy >= min_accuracy

        dataset = protocols.load_speed_data().name
        benchmark.extra_info.update(name=name, count=count, unit=unit, accuracy=accuracy, dataset=dataset)
        if benchmark.stats:
            is_charted = not request.node.get_closest_marker("long")
            throughput = count / benchmark.stats["median"]
            _measurements.append(ratios.Measurement(group, name, throughput, unit, accuracy, targets or {}, is_charted))
        return result

    return run_benchmark


@pytest.fixture
def add_note():
    """Return a function that adds a line below the table, for a result that is not a throughput."""
    return _notes.append


@pytest.fixture(scope="session")
def batch():
    """Return the `Split` of the `batch` protocol."""
    return protocols.create_batch_split()


@pytest.fixture(scope="session")
def is_emulated():
    """Return whether the GPU is the emulator, on which only small inputs finish and times are meaningless."""
    return not get_cuda_error() and sys.modules["cupy"].__version__ == "emulated"


@pytest.fixture(scope="session")
def cupy():
    """Return the CuPy module, or skip the test if there is no GPU."""
    if error := get_cuda_error():
        pytest.skip(error)
    return sys.modules["cupy"]


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    conditions = f"Measured on {protocols.load_speed_data().name}, with {N_THREADS} threads"
    lines = [f"{conditions}.", *ratios.format_table(_measurements), *_notes]
    lines += ratios.format_missed_targets(_measurements)
    if find_spec("matplotlib") is None:
        lines.append("The chart requires Matplotlib; install the 'bench' extra.")
    elif ratios.write_chart(_measurements, conditions, config.getoption("--chart")):
        lines.append(f"The chart is in {config.getoption('--chart')}.")
    for line in lines:
        terminalreporter.write_line(line)
