"""Whether a GPU passes a suite. The result is cached in CuPy's cache directory, per GPU, driver and version."""

import hashlib
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fastrkr._version import __version__
from fastrkr.backend.devices import get_device_index
from fastrkr.check.runner import QUICK_ITEM_COUNT, Suite, run_case

_lock = threading.Lock()
_failures: dict[tuple[str, str], str] = {}
"""This process's results by device and suite name. An empty string is a pass."""


def describe_gpu(device: str) -> str:
    cupy = sys.modules["cupy"]
    name = cupy.cuda.runtime.getDeviceProperties(get_device_index(device))["name"].decode()
    driver_version = cupy.cuda.runtime.driverGetVersion()
    runtime_version = cupy.cuda.runtime.runtimeGetVersion()
    return f"{name}, CuPy {cupy.__version__}, driver {driver_version}, runtime {runtime_version}"


def _get_result_path(device: str, suite: Suite) -> Path:
    from fastrkr.backend.cuda.launch import SOURCE_DIRECTORY  # imports CuPy

    digest = hashlib.sha256(f"{describe_gpu(device)} {__version__}".encode())
    for source_path in sorted(SOURCE_DIRECTORY.glob("*.cu*")):  # a checkout changes without a new version
        digest.update(source_path.read_bytes())
    directory = os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser("~/.cupy/kernel_cache")
    return Path(directory, f"fastrkr-{suite.name}-{digest.hexdigest()[:16]}.txt")


def read_result(device: str, suite: Suite) -> str | None:
    """Return the cached failure message, an empty string for a pass, or None if the suite has not run."""
    try:
        text = _get_result_path(device, suite).read_text(encoding="utf-8")
    except OSError:
        return None
    return text.removesuffix("\n") if text.endswith("\n") else None  # without the newline, the file is truncated


def write_result(device: str, suite: Suite, failure: str, has_raised: bool) -> None:
    """Cache a result. An exception, such as a MemoryError, may be transient, so it applies to this process only."""
    _failures[device, suite.name] = failure
    with suppress(OSError):  # every process then runs the suite
        if has_raised:
            _get_result_path(device, suite).unlink(missing_ok=True)
        else:
            _get_result_path(device, suite).write_text(f"{failure}\n", encoding="utf-8")


def _run_suite(device: str, suite: Suite) -> tuple[str, bool]:
    for case in suite.generate_cases(QUICK_ITEM_COUNT):
        result = run_case(case, device)
        if result.failure:
            return f"{case.name}: {result.failure}", result.has_raised
    return "", False


def check_device(device: str, suites: Sequence[Suite]) -> str:
    """Return the first failure on "cuda:N", or an empty string. The first call on a machine compiles the kernels."""
    with _lock:
        for suite in suites:
            if (device, suite.name) not in _failures:
                if (failure := read_result(device, suite)) is None:
                    write_result(device, suite, *_run_suite(device, suite))
                else:
                    _failures[device, suite.name] = failure
            if failure := _failures[device, suite.name]:
                return failure
    return ""
