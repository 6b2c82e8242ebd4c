"""`fastrkr check`, and the quick check that a GPU must pass before its first use."""

import pickle
import warnings
from functools import partial
from itertools import islice

import pytest

from fastrkr import RKR, SLF, backend, compat, load, ops
from fastrkr.backend import cpu
from fastrkr.check import status
from fastrkr.device_selection import select_device
from fastrkr.exceptions import DeviceWarning
from fastrkr.gallery.check_cases import GALLERY_SUITES
from tests.commands import run_cli

ENTRY_POINT_SUITES = {
    **dict.fromkeys(["fit", "set_params", "load", "unpickled estimator"], ("kernels", "methods")),
    **dict.fromkeys(["SLF", "unpickled SLF", "to_device", "LBPH", "unpickled LBPH"], ("kernels",)),
}


def truncate_suite(suite):
    """Return `suite` with only its first case. That of the kernel suite is "resample"."""
    return suite._replace(generate_cases=lambda item_count: islice(suite.generate_cases(item_count), 1))


@pytest.fixture
def suite_runs(emulator, monkeypatch):
    """Make the GPU unchecked and truncate the suites. Return a list of each run's suite name and prior upload count."""
    runs = []
    run_suite = status._run_suite

    def run_truncated_suite(device, suite):
        runs.append((suite.name, len(emulator.event_log.uploads)))
        return run_suite(device, truncate_suite(suite))

    monkeypatch.setattr(status, "_failures", {})
    monkeypatch.setattr(status, "_run_suite", run_truncated_suite)
    monkeypatch.setattr("fastrkr.cli.check.GALLERY_SUITES", [truncate_suite(suite) for suite in GALLERY_SUITES])
    return runs


@pytest.fixture
def use_entry_point(entry_point, emulator, faces, tmp_path):
    """Return a function that uses `entry_point` with device="auto", and returns the selected device.

    Request it before `suite_runs`, so that the pickles come from a GPU that has passed its check.
    """
    images, labels = faces.images[:8:2, ::2, ::2], faces.labels[:8:2]

    def fit_model(device="auto"):
        return RKR(false_accept_rate=None, max_iter=0, device=device).fit(images, labels)

    def predict(model):
        model.predict(images[:1])
        return model.device_

    def transform(slf):
        slf.transform(images)
        return slf.device_

    def train_recognizer():
        recognizer = compat.LBPHFaceRecognizer_create(grid_x=2, grid_y=2)
        recognizer.train(images, labels)
        return recognizer

    def predict_lbph(recognizer):
        recognizer.predict(images[0])
        return recognizer.device_

    if entry_point in ("set_params", "load"):
        model = fit_model("cpu")
        model.save(tmp_path / "gallery.rkr")
        if entry_point == "load":
            return lambda: predict(load(tmp_path / "gallery.rkr"))
        return lambda: predict(model.set_params(device="auto"))
    if entry_point == "to_device":
        return lambda: backend.get_device(ops.to_device(images, "auto"))

    create, use = {
        "SLF": (partial(SLF().fit, images), transform),
        "LBPH": (train_recognizer, predict_lbph),
    }.get(entry_point.removeprefix("unpickled "), (fit_model, predict))
    if not entry_point.startswith("unpickled"):
        return lambda: use(create())
    pickled = pickle.dumps(create())
    return lambda: use(pickle.loads(pickled))


def inject_resample_error(monkeypatch, backend_module):
    resample = backend_module.resample
    monkeypatch.setattr(backend_module, "resample", lambda images, boxes, shape: resample(images, boxes / 2, shape))


def select_gallery_device(requested_device):
    return select_device(requested_device, GALLERY_SUITES).device


def test_all_cases_pass_and_are_timed_on_cpu():
    output = run_cli("check", "--device", "cpu").stdout
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in output.splitlines()[2:] if line[:1] == "|"]
    assert {"lbp", "align", "RKR", "MRR", "Identifier"} < {name for name, _, _ in rows}
    assert all(result == "passed" and float(rate.replace(",", "")) > 0 for _, result, rate in rows)
    assert output.endswith("All checks passed.\n")


def test_reports_failing_case(monkeypatch):
    compute_lbp = cpu.compute_lbp
    monkeypatch.setattr(cpu, "compute_lbp", lambda images, radius: compute_lbp(images, 1))
    output = run_cli("check", "--quick", "--device", "cpu", exit_code=1).stdout
    assert "FAILED: max error" in next(line for line in output.splitlines() if line.startswith("| lbp "))
    assert "bug report" in output


@pytest.mark.long
def test_quick_check_launches_every_kernel(emulator):
    from fastrkr.backend.cuda.launch import FUNCTIONS

    emulator.clear_event_log()
    output = run_cli("check", "--quick").stdout
    assert "cuda:0, items/s" in output
    assert {function.name for function in FUNCTIONS} <= {name.partition("<")[0] for name in emulator.event_log.launches}
    assert "; checked" in run_cli("info").stdout


@pytest.mark.parametrize("entry_point", ENTRY_POINT_SUITES)
def test_gpu_is_checked_once_before_first_use(emulator, entry_point, use_entry_point, suite_runs):
    emulator.clear_event_log()
    assert [use_entry_point() for _ in range(2)] == ["cuda:0"] * 2
    suite_names, prior_upload_counts = zip(*suite_runs, strict=True)
    assert suite_names == ENTRY_POINT_SUITES[entry_point]
    assert prior_upload_counts[0] == 0


@pytest.mark.parametrize("entry_point", ENTRY_POINT_SUITES)
def test_failing_gpu_is_not_used(monkeypatch, use_entry_point, suite_runs):
    inject_resample_error(monkeypatch, backend.get_device_backend("cuda"))
    with pytest.warns(DeviceWarning, match=r"cuda:0 failed fastrkr's check \(resample: max error .*so the CPU is used"):
        assert use_entry_point() == "cpu"


def test_result_is_cached_per_gpu_and_driver(emulator, suite_runs, monkeypatch):
    def count_suites_run_by_new_process():
        status._failures.clear()
        suite_runs.clear()
        assert select_gallery_device("auto") == "cuda:0"
        return len(suite_runs)

    assert "not checked yet" in run_cli("info").stdout
    assert [count_suites_run_by_new_process() for _ in range(2)] == [2, 0]
    monkeypatch.setattr(emulator.settings, "driver_version", 13010)
    assert [count_suites_run_by_new_process() for _ in range(2)] == [2, 0]


def test_failure_is_cached_until_check_command_passes(suite_runs, monkeypatch):
    with monkeypatch.context() as patch:
        inject_resample_error(patch, backend.get_device_backend("cuda"))
        with pytest.warns(DeviceWarning, match="so the CPU is used"):
            assert select_gallery_device("auto") == "cpu"

    status._failures.clear()
    with pytest.warns(DeviceWarning, match="its results may be wrong"):
        assert select_gallery_device("cuda") == "cuda:0"
    assert "not in use: resample: max error" in run_cli("info").stdout

    run_cli("check", "--quick")
    with warnings.catch_warnings(action="error"):
        assert select_gallery_device("auto") == "cuda:0"


def test_exception_is_not_cached(suite_runs, monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError("out of memory")

    with monkeypatch.context() as patch:
        patch.setattr(backend.get_device_backend("cuda"), "resample", raise_memory_error)
        with pytest.warns(DeviceWarning, match="resample: MemoryError: out of memory"):
            assert select_gallery_device("auto") == "cpu"

    status._failures.clear()
    assert select_gallery_device("auto") == "cuda:0"


def test_slf_warns_about_requested_failing_gpu_only_in_fit(monkeypatch, suite_runs, faces):
    inject_resample_error(monkeypatch, backend.get_device_backend("cuda"))
    with pytest.warns(DeviceWarning, match="its results may be wrong"):
        slf = SLF(device="cuda").fit(faces.images[:2])
    with warnings.catch_warnings(action="error"):
        slf.transform(faces.images[:2])
