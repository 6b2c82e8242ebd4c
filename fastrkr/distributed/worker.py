"""The code that runs on a Dask worker."""

import ctypes
import math
import os
import platform
import sys
import threading
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from distributed import WorkerPlugin, get_worker

from fastrkr.backend import get_device_backend, use_device
from fastrkr.backend.cpu.threads import run_serially
from fastrkr.backend.devices import resolve_device
from fastrkr.concurrency import lazy_property
from fastrkr.device_selection import CPU_SELECTION, DeviceSelection, check_selection
from fastrkr.gallery.check_cases import GALLERY_SUITES
from fastrkr.gallery.gallery import Gallery
from fastrkr.gallery.identification import score_source
from fastrkr.gallery.matches import Matches
from fastrkr.gallery.serialization import import_state
from fastrkr.methods.base import MethodConfig
from fastrkr.typing import ArrayLike, Images


def _set_malloc_thresholds(threshold_bytes: int) -> None:
    """Set the size from which glibc returns freed memory to the system, if Dask has configured it.

    Dask makes glibc return it immediately. Every temporary array then causes page faults, which costs a third of the
    throughput, so the thresholds are raised while a worker holds a gallery.
    """
    if platform.libc_ver()[0] == "glibc" and os.environ.get("MALLOC_TRIM_THRESHOLD_"):
        m_trim_threshold, m_mmap_threshold = -1, -3  # from <malloc.h>
        libc = ctypes.CDLL(None)
        libc.mallopt(m_trim_threshold, threshold_bytes)
        libc.mallopt(m_mmap_threshold, min(max(threshold_bytes, 128 << 10), 32 << 20))


class WorkerRank(NamedTuple):
    """A worker's index among those that share GPUs: on one host, with the same CUDA_VISIBLE_DEVICES."""

    worker_index: int = 0
    worker_count: int = 1


def get_host_key() -> tuple[str, str | None]:
    return platform.node(), os.environ.get("CUDA_VISIBLE_DEVICES")


def assign_worker_ranks(host_keys: Mapping[str, Hashable]) -> dict[str, WorkerRank]:
    """Return each worker's rank by address. `host_keys` maps each address to the worker's `get_host_key()`."""
    ranks: dict[str, WorkerRank] = {}
    for host_key in set(host_keys.values()):
        addresses = sorted(address for address, key in host_keys.items() if key == host_key)
        ranks |= {address: WorkerRank(index, len(addresses)) for index, address in enumerate(addresses)}
    return ranks


def load_worker_gallery(
    state: dict[str, Any], config: MethodConfig, requested_device: str, rank: WorkerRank, thread_count: int
) -> Gallery:
    """Build the gallery on `requested_device`.

    Workers are distributed over the GPUs by rank, and the threads that share a GPU divide its memory budget.
    """
    device = resolve_device(requested_device)
    if device == "cpu":
        return import_state(state, CPU_SELECTION, config)

    gpu_count = 1 if ":" in requested_device else sys.modules["cupy"].cuda.runtime.getDeviceCount()
    device = resolve_device(f"cuda:{rank.worker_index % gpu_count}") if gpu_count > 1 else device
    gallery = import_state(
        state, check_selection(DeviceSelection(device, requested_device == "auto"), GALLERY_SUITES), config
    )
    if gallery.device == "cpu" or gallery.method.memory_budget is not None:
        return gallery

    threads_per_gpu = math.ceil(rank.worker_count / gpu_count) * thread_count
    with use_device(device):
        budget = get_device_backend(device).get_memory_budget() / threads_per_gpu
    return replace(gallery, method=replace(gallery.method, memory_budget=budget))


class GalleryPlugin(WorkerPlugin):
    """Carries a gallery. The scheduler sends it once to each worker, including those that join later."""

    def __init__(self, state: dict[str, Any], config: MethodConfig, device: str, ranks: dict[str, WorkerRank]) -> None:
        self.state = state
        self.config = config
        self.device = device
        self.ranks = ranks

    def setup(self, worker: Any) -> None:
        self.lock = threading.Lock()
        self.rank = self.ranks.get(worker.address, WorkerRank())
        self.thread_count = worker.state.nthreads
        _set_malloc_thresholds(512 << 20)

    def teardown(self, worker: Any) -> None:
        _set_malloc_thresholds(int(os.environ.get("MALLOC_TRIM_THRESHOLD_") or 0))

    @lazy_property
    def gallery(self) -> Gallery:
        """The gallery on this worker's device. The first task builds it, since `setup` would block the heartbeat."""
        return load_worker_gallery(self.state, self.config, self.device, self.rank, self.thread_count)


def identify_chunk(
    plugin_name: str, images: Images, boxes: ArrayLike | None, top_k: int, with_all_scores: bool
) -> Matches:
    plugin = get_worker().plugins[plugin_name]
    with run_serially():  # Dask controls the worker's thread count
        with plugin.lock:
            gallery = plugin.gallery
        return Matches.concatenate(
            list(score_source(gallery, gallery.input_format.create_source(images, boxes), top_k, with_all_scores))
        )
