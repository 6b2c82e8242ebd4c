"""The `fastrkr info` command."""

import platform
from importlib.metadata import version
from pathlib import Path

from fastrkr._version import __version__
from fastrkr.backend.cpu import simd, threads
from fastrkr.backend.devices import get_cuda_error, resolve_device
from fastrkr.backend.driver import find_driver
from fastrkr.check.status import describe_gpu, read_result
from fastrkr.gallery.check_cases import GALLERY_SUITES
from fastrkr.gallery.serialization import is_current
from fastrkr.gallery.storage import read_header


def _describe_driver() -> str:
    driver = find_driver()
    if driver is None:
        return "no NVIDIA driver and GPU were found"
    description = "for CUDA {}.{}, with a GPU of compute capability {}.{}".format(*driver.cuda, *driver.capability)
    if driver.extra is None:
        return f"{description}; fastrkr needs at least CUDA 12.0 and compute capability 6.1"
    return f"{description}; it needs fastrkr's '{driver.extra}' extra"


def _read_check_result(device: str) -> str | None:
    """Return the cached failures, an empty string if every suite passed, or None if one has not run."""
    results = [read_result(device, suite) for suite in GALLERY_SUITES]
    return "; ".join(filter(None, results)) or (None if None in results else "")


def _describe_cuda() -> str:
    if error := get_cuda_error():
        return f"not in use: {error}"
    device = resolve_device("cuda")
    failure = _read_check_result(device)
    status = {None: "not checked yet; run `fastrkr check`", "": "checked"}.get(failure, f"not in use: {failure}")
    return f"{describe_gpu(device)}; {status}"


def get_system_info() -> dict[str, str]:
    device = resolve_device("auto")
    return {
        "fastrkr": __version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: version(name) for name in ("numpy", "scipy", "numba", "scikit-learn", "pillow")},
        "threads": f"{threads.N_THREADS} (set NUMBA_NUM_THREADS to change)",
        "vectors": f"{8 * simd.REGISTER_BYTES} bits",
        "device": "cpu" if device == "cpu" or _read_check_result(device) else device,
        "driver": _describe_driver(),
        "CUDA": _describe_cuda(),
    }


def _read_gallery_info(path: Path) -> dict[str, str]:
    header = read_header(path)
    rate = header["parameters"]["false_accept_rate"]
    threshold = f"{header['threshold'] or 0:.3f}" if is_current(header) else "recalibrated on loading"
    image_counts = header["images_per_person"]
    class_lines = (f"{label}: {count}" for label, count in zip(header["people"], image_counts, strict=True))
    return {
        "format": f"version {header['version']}, written by {header['written_by']}",
        "method": header["method"],
        **{option: fingerprint["name"] for option, fingerprint in header["plug_ins"].items()},
        "threshold": "none" if rate is None else f"{threshold}, for {100 * rate:g}% of false accepts",
        "size": f"{path.stat().st_size:,} bytes",
        "holds": f"\n{'':<14}".join([f"{sum(image_counts)} images of {len(image_counts)} people", *class_lines]),
    }


def run_info(gallery_path: Path | None) -> None:
    for name, value in (_read_gallery_info(gallery_path) if gallery_path else get_system_info()).items():
        print(f"{name:<14}{value}".encode(errors="backslashreplace").decode())
