"""Adverse runtime conditions: interpreter shutdown, forks, corrupt kernel caches and memory limits."""

import os
import sys

import numpy as np
import pytest

from fastrkr import Identifier
from tests.commands import run_python
from tests.conftest import require_module

SETUP_CODE = """
import atexit, os, signal, threading, time
from PIL import Image
from fastrkr import RKR, synthetic
images, labels = synthetic.faces(5, 20)
model = RKR(device="cpu").fit(images[::4], labels[::4])
"""


@pytest.mark.long
@pytest.mark.parametrize(
    "start_code", ["atexit.register(print_accuracy)", "threading.Thread(target=wait_and_print_accuracy).start()"]
)
def test_model_works_after_main_thread_exits(start_code):
    code = f"""{SETUP_CODE}
def print_accuracy():
    print(model.score(images, labels), flush=True)
def wait_and_print_accuracy():
    threading.main_thread().join()
    print_accuracy()
{start_code}
"""
    assert run_python("-c", code) == "1.0"


@pytest.mark.long
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_while_thread_loads_pil_image_does_not_deadlock():
    code = f"""{SETUP_CODE}
load_started = threading.Event()
class SlowImage(Image.Image):
    def load(self):
        load_started.set()
        time.sleep(0.3)
        return super().load()
slow_image = Image.fromarray(images[0])
slow_image.__class__ = SlowImage
threading.Thread(target=model.identify, args=([slow_image],)).start()
load_started.wait()
if not (child_pid := os.fork()):
    signal.alarm(20)
    os._exit(int(model.predict([Image.fromarray(images[21])])[0] != 1))
print(os.waitpid(child_pid, 0)[1])
"""
    assert run_python("-c", code) == "0"


@pytest.mark.long
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_truncated_numba_cache_is_recompiled(tmp_path, suffix):
    code = "from fastrkr import ops; print(ops.block_weights([[1.0, 1.0]]))"
    expected = run_python("-c", code, NUMBA_CACHE_DIR=str(tmp_path))
    cache_files = list(tmp_path.rglob(f"*.{suffix}"))
    assert cache_files
    for file in cache_files:
        file.write_bytes(file.read_bytes()[:60])

    assert run_python("-c", code, NUMBA_CACHE_DIR=str(tmp_path)) == expected
    assert all(file.stat().st_size > 60 for file in cache_files)


def test_auto_device_falls_back_to_cpu_without_home_directory():
    require_module("cupy_backends")
    code = SETUP_CODE.replace('device="cpu"', 'device="auto"') + "print(model.device, model.device_)"
    assert run_python("-c", code, HOME="/dev/null", CUPY_CACHE_DIR="/dev/null/cache") == "auto cpu"


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA")
def test_aligns_small_template_in_large_image_within_memory_limit():
    code = """
import resource
import numpy as np
from scipy import ndimage
from fastrkr import ops
image = ndimage.gaussian_filter(np.random.default_rng(0).random((1000, 1000)), 2)
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30,) * 2)
print(ops.align(image[None], image[495:511, 488:504]).transforms[0, :, 2].round())
"""
    assert run_python("-c", code) == "[488. 495.]"


@pytest.mark.parametrize(
    ("membership", "directory", "limit_file", "usage_file", "page_cache_key"),
    [
        ("0::/pod/job", "pod", "memory.max", "memory.current", "inactive_file"),
        (
            "5:cpu:/\n4:memory:/host/job",
            "memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
        ),
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_fit_above_cgroup_limit_raises_memory_error(
    tmp_path, monkeypatch, membership, directory, limit_file, usage_file, page_cache_key
):
    (tmp_path / "cgroup").write_text(membership)
    cgroup_directory = tmp_path / directory
    cgroup_directory.mkdir()
    (cgroup_directory / limit_file).write_text("900000000\n")
    (cgroup_directory / usage_file).write_text("700000000\n")
    (cgroup_directory / "memory.stat").write_text(f"anon 5\n{page_cache_key} 300000000\n")
    monkeypatch.setattr("fastrkr.backend.cpu.cgroups._MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr("fastrkr.backend.cpu.cgroups._ROOT", tmp_path)

    images = np.broadcast_to(np.eye(96, 84, dtype=np.uint8), (10_000, 96, 84))
    with pytest.raises(MemoryError, match=r"would need about 0\.8 GB on cpu, with 0\.5 free"):
        Identifier().fit(images, np.arange(10_000))
