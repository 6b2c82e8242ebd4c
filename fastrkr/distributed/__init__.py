"""Identification on a Dask cluster. Dask schedules the tasks, and reruns those of a worker that fails."""

from collections.abc import Iterator
from functools import partial
from typing import Any

try:
    import dask.array
    from distributed import Client
except ImportError as error:
    raise ImportError("fastrkr.distributed requires fastrkr's 'dask' extra.") from error

from fastrkr.distributed.dispatch import DEFAULT_CHUNK_SIZE, iter_matches, release
from fastrkr.estimators.base import Classifier
from fastrkr.gallery.gallery import Gallery
from fastrkr.gallery.groups import identify_groups
from fastrkr.gallery.identification import Engine, identify_sources, score_source
from fastrkr.gallery.matches import Matches
from fastrkr.inputs.boxes import check_boxes
from fastrkr.inputs.image_source import ImageSource
from fastrkr.inputs.source import Source
from fastrkr.typing import ArrayLike
from fastrkr.validation import check_integer

__all__ = ["identify", "release"]


def identify(
    client: Client,
    model: Classifier,
    probes: Any,
    boxes: ArrayLike | None = None,
    top_k: int = 5,
    groups: ArrayLike | None = None,
    *,
    chunk_size: int = DEFAULT_CHUNK_SIZE,
) -> Matches:
    """Run `model.identify` on the workers of a Dask cluster.

    Parameters
    ----------
    client : dask.distributed.Client
    model : Identifier, RKR or MRR
        A fitted model. It is sent once to each worker, with its plug-ins.
    probes : array, Dask array or iterable
        A Dask array is computed on the cluster, and keeps its chunks. A path must refer to the same file on every
        worker.
    boxes, top_k, groups
        As for `Identifier.identify`.
    chunk_size : int, optional
        The number of probes per task. Use thousands for workers with a GPU.

    Returns
    -------
    Matches
    """
    gallery = model._get_current_gallery()
    top_k = check_integer("top_k", top_k, 1)
    chunk_size = check_integer("chunk_size", chunk_size, 1)
    device = model._get_requested_device()

    # The pixels of a Dask array stay on the cluster, so its crops are not validated.
    if isinstance(probes, dask.array.Array) and len(probes):
        box_rows, image_indices = (None, None) if boxes is None else check_boxes(boxes, len(probes))
        probes = probes if image_indices is None else probes[image_indices]
        if len(probes):
            identify_array = partial(iter_matches, client, gallery, device, probes, box_rows, chunk_size=chunk_size)
            return Matches.concatenate(list(identify_groups(gallery, identify_array, groups, top_k)))
        boxes = None

    sources = [gallery.input_format.create_source(probes, boxes)]
    identify_probes = partial(identify_sources, gallery, sources, engine=create_engine(client, device, chunk_size))
    return Matches.concatenate(list(identify_groups(gallery, identify_probes, groups, top_k)))


def create_engine(client: Client, device: str, chunk_size: int = DEFAULT_CHUNK_SIZE) -> Engine:
    """Return the equivalent of `score_source` on the cluster."""

    def score_on_cluster(gallery: Gallery, source: Source[Any], top_k: int, with_all_scores: bool) -> Iterator[Matches]:
        if not len(source):
            return score_source(gallery, source, top_k, with_all_scores)
        boxes = source.boxes if isinstance(source, ImageSource) else None
        return iter_matches(client, gallery, device, source.items, boxes, top_k, with_all_scores, chunk_size)

    return score_on_cluster


def connect_client(address: str) -> Client:
    try:
        return Client(address, timeout=4, set_as_default=False)
    except OSError:
        raise ConnectionError(f"No Dask scheduler responds at {address}; check the address, or start one.") from None
