"""Identifying probes: read a chunk, score it with the gallery's matcher, rank the classes and apply the threshold."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from fastrkr.backend import get_device_backend, get_namespace, to_numpy
from fastrkr.backend.reductions import get_top_k_indices
from fastrkr.exceptions import CropWarning, MultiPageWarning
from fastrkr.gallery.gallery import Gallery
from fastrkr.gallery.labels import append_invalid_label
from fastrkr.gallery.matches import Matches
from fastrkr.gallery.thresholds import apply_threshold
from fastrkr.inputs.decoding import MULTI_PAGE_NOTE
from fastrkr.inputs.source import Samples, Source
from fastrkr.messages import emit_warning
from fastrkr.methods.base import MatchOutput
from fastrkr.quality.crop_validation import SAMPLE_SIZE
from fastrkr.typing import Array, HostArray

Engine = Callable[[Gallery, Source[Any], int, bool], Iterator[Matches]]
"""`score_source`, or its equivalent on a cluster."""

_MAX_VALIDATED_CROPS = 2 * SAMPLE_SIZE  # per call; validating one sample takes up to 10 ms
_MIN_ACCEPTED_FRACTION = 0.5  # wrongly cropped probes stay below it, so a chunk that reaches it is not validated


def rank_classes(
    gallery: Gallery,
    output: MatchOutput,
    errors: HostArray,
    notes: HostArray,
    top_k: int,
    with_all_scores: bool = False,
) -> Matches:
    """Return the matches of the first len(errors) probes of `output`. `notes` are those from reading the probes."""
    xp = get_namespace(output.scores)
    is_invalid = errors != ""

    def download_rows(values: Array, invalid_value: float) -> HostArray:
        rows = to_numpy(values)[: len(errors)].copy()
        rows[is_invalid] = invalid_value
        return rows

    all_scores = xp.ascontiguousarray(output.scores.T)
    top_columns = get_top_k_indices(all_scores, max(top_k, 2))  # `apply_threshold` needs the runner-up
    top_classes = download_rows(top_columns, len(gallery.classes))
    top_scores = download_rows(xp.take_along_axis(all_scores, top_columns, axis=1), np.nan)
    accepted, reasons = apply_threshold(
        top_classes, top_scores, gallery.threshold, gallery.classes, gallery.duplicate_class_pairs
    )
    for probe in np.flatnonzero(notes[: len(errors)]):
        reasons[probe] = "; ".join(filter(None, (reasons[probe], notes[probe])))

    return Matches(
        labels=(append_invalid_label(gallery.classes) if is_invalid.any() else gallery.classes)[top_classes[:, :top_k]],
        scores=top_scores[:, :top_k].copy(),
        accepted=accepted,
        notes=reasons,
        sci=download_rows(output.sci, 0),
        n_iter=download_rows(output.n_iter, 0),
        converged=download_rows(output.converged, False),
        errors=errors,
        block_weights=None if output.block_weights is None else download_rows(output.block_weights.T, 0),
        transforms=None if output.transforms is None else download_rows(output.transforms, np.nan),
        _all_scores=download_rows(all_scores, np.nan) if with_all_scores else None,
    )


def score_source(gallery: Gallery, source: Source[Any], top_k: int, with_all_scores: bool = False) -> Iterator[Matches]:
    """Return the matches of one chunk after another, in order, on the gallery's device."""
    backend = get_device_backend(gallery.device)

    def read_chunk(part: slice) -> Samples:
        if not len(source):  # one gallery sample is scored and dropped, so that the empty result has the right dtypes
            return gallery.enrollment.samples.take(part).to(gallery.device)
        return source.read(part, gallery.input_format, gallery.device)

    def score_chunk(probes: Samples) -> Matches:
        try:
            output = gallery.matcher.score(probes)
            return rank_classes(gallery, output, probes.errors[: len(source)], probes.notes, top_k, with_all_scores)
        except MemoryError:
            if len(probes) <= backend.LANES:
                raise
        halves = slice(len(probes) // 2), slice(len(probes) // 2, None)  # less memory is free than the budget assumed
        return Matches.concatenate([score_chunk(probes.take(half)) for half in halves])

    return backend.map_loaded(read_chunk, score_chunk, gallery.split_probes(max(len(source), 1)), gallery.device)


def identify_sources(
    gallery: Gallery,
    sources: Iterable[Source[Any]],
    top_k: int,
    *,
    with_all_scores: bool = False,
    strict: bool = False,
    engine: Engine = score_source,
) -> Iterator[Matches]:
    """Yield the matches of all of one call's probes, and emit each warning about them once.

    If `strict`, an invalid probe raises.
    """
    crops_to_validate = _MAX_VALIDATED_CROPS
    multi_page_count = 0
    for source in sources:
        start = 0
        for matches in engine(gallery, source, top_k, with_all_scores):
            valid_indices = start + np.flatnonzero(matches.errors == "")
            accepted_count = 0 if gallery.method.false_accept_rate is None else matches.accepted.sum()
            if crops_to_validate > 0 and accepted_count < _MIN_ACCEPTED_FRACTION * len(valid_indices):
                crops_to_validate -= min(len(valid_indices), SAMPLE_SIZE)
                if message := gallery.inspector.get_crop_warning(source, valid_indices):
                    crops_to_validate = 0
                    emit_warning(message, CropWarning)
            if strict:
                source.raise_for_errors(matches.errors, start)
            multi_page_count += sum(note.endswith(MULTI_PAGE_NOTE) for note in matches.notes)
            start += len(matches)
            yield matches

    if multi_page_count:
        emit_warning(f"Only the first page or frame was read of {multi_page_count} of the files.", MultiPageWarning)
