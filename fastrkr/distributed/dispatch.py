"""Sending galleries and chunks of probes to the workers of a Dask cluster."""

import os
import threading
import uuid
import weakref
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

import dask.array
from distributed import Client, SchedulerPlugin

from fastrkr.backend import cpu, to_numpy
from fastrkr.distributed.worker import GalleryPlugin, assign_worker_ranks, get_host_key, identify_chunk
from fastrkr.gallery.gallery import Gallery
from fastrkr.gallery.matches import Matches
from fastrkr.gallery.serialization import export_state
from fastrkr.inputs.boxes import TiltedBoxes
from fastrkr.typing import HostArray

DEFAULT_CHUNK_SIZE = cpu.CHUNK_PROBES

_lock = threading.RLock()
_client_galleries: weakref.WeakKeyDictionary[Any, dict[str, weakref.ref[Gallery]]] = weakref.WeakKeyDictionary()
_use_counts: Counter[str] = Counter()


class _CleanupPlugin(SchedulerPlugin):
    """Removes a client's gallery from the scheduler and the workers when that client disconnects for any reason."""

    def __init__(self, client_id: str, name: str) -> None:
        self.client_id = client_id
        self.name = name

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self.client_id:
            scheduler.loop.add_callback(self._unregister_plugins, scheduler)

    async def _unregister_plugins(self, scheduler: Any) -> None:
        scheduler.remove_plugin(self.name)
        if self.name in scheduler.worker_plugins:
            await scheduler.unregister_worker_plugin(None, self.name)


def release(client: Client) -> None:
    """Remove this client's idle models from the workers. Otherwise the last one remains until the client closes.

    Parameters
    ----------
    client : dask.distributed.Client
    """
    with _lock:
        for name in [name for name in _client_galleries.get(client, ()) if not _use_counts[name]]:
            client.unregister_worker_plugin(name)
            client.unregister_scheduler_plugin(name)
            del _client_galleries[client][name], _use_counts[name]


def _acquire_gallery(client: Client, gallery: Gallery, device: str) -> str:
    """Send `gallery` to the workers unless they have it, increment its use count, and return its plugin name."""
    with _lock:
        galleries = _client_galleries.setdefault(client, {})
        name = next((name for name, ref in galleries.items() if ref() is gallery and name.endswith(device)), None)
        if name is None:
            release(client)
            name = f"fastrkr-{uuid.uuid4().hex}-{device}"
            ranks = {} if device == "cpu" else assign_worker_ranks(client.run(get_host_key))
            client.register_plugin(_CleanupPlugin(client.id, name), name=name)
            client.register_plugin(
                GalleryPlugin(export_state(gallery), gallery.method.config, device, ranks), name=name
            )
            galleries[name] = weakref.ref(gallery)
        _use_counts[name] += 1
    return name


def _iter_probe_chunks(client: Client, probes: Any, chunk_size: int) -> Iterator[tuple[slice, Any]]:
    """Yield each chunk's slice of `probes`, and its items or a future of them."""
    if isinstance(probes, dask.array.Array):
        start = 0
        for block in probes.rechunk(dict.fromkeys(range(1, probes.ndim), -1)).blocks:  # keeps the batch axis's chunks
            yield slice(start, start + len(block)), client.compute(block)
            start += len(block)
        return

    for start in range(0, len(probes), chunk_size):
        chunk = probes[start : start + chunk_size]
        if isinstance(chunk, list):  # a worker's working directory may differ
            chunk = [os.path.abspath(item) if isinstance(item, str | os.PathLike) else item for item in chunk]
        yield slice(start, start + chunk_size), chunk if isinstance(chunk, list) else to_numpy(chunk)


def iter_matches(
    client: Client,
    gallery: Gallery,
    device: str,
    probes: Any,
    boxes: HostArray | None,
    top_k: int,
    with_all_scores: bool,
    chunk_size: int = DEFAULT_CHUNK_SIZE,
) -> Iterator[Matches]:
    """Yield the results of each chunk in order, with a few chunks per worker thread in flight."""
    name = _acquire_gallery(client, gallery, device)
    pending = deque[Any]()
    try:
        max_pending = 4 * max(sum(client.nthreads().values()), 2)
        for part, images in _iter_probe_chunks(client, probes, chunk_size):
            chunk_boxes = None if boxes is None else TiltedBoxes.from_rows(boxes[part])
            pending.append(client.submit(identify_chunk, name, images, chunk_boxes, top_k, with_all_scores, pure=False))
            if len(pending) > max_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pending.clear()  # dropping a future cancels its task
        with _lock:
            _use_counts[name] -= 1
