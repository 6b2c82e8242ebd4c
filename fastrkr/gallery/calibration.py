"""Cross-validating a gallery on its own samples, for its threshold and its softmax temperature.

Impostors are simulated by holding classes out, and passing their images through the whole method as probes.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastrkr.backend import get_device_backend, to_numpy, use_device
from fastrkr.gallery.gallery import Gallery
from fastrkr.gallery.identification import score_source
from fastrkr.gallery.matches import Matches
from fastrkr.gallery.thresholds import NO_IMPOSTOR_SCORES, ImpostorScores
from fastrkr.inputs.source import Samples
from fastrkr.methods.base import CachedState, Matcher
from fastrkr.sampling import (
    FOLD_COUNT,
    MAX_HELD_OUT_CLASSES,
    ClassLayout,
    find_oversized_classes,
    sample_indices,
    select_held_out_classes,
)
from fastrkr.typing import HostArray

_MAX_CLAIM_SCORES = 1000  # both the classes scored per held-out image, and the quantiles that are stored
_MAX_HELD_OUT_PER_CLASS = 3  # each costs about one fit without calibration
_MAX_COMPETING_CLASSES = 50  # further classes have a negligible share of a softmax

Reducer = Callable[[HostArray, HostArray], list[HostArray]]
"""Maps the row indices and the (P, C) scores of one chunk of held-out samples to the arrays that are kept."""
_LOG_FACTORS = np.linspace(-3, 3, 241)
_LOG_TEMPERATURE_STD = 0.4  # between galleries, about the prior's value


class Fold(NamedTuple):
    is_enrolled: HostArray
    """(C,): whether each class stays in the gallery."""
    probe_rows: HostArray
    """The rows of some images of the held-out classes."""
    class_count: int
    """The number of held-out classes."""


def iter_folds(class_layout: ClassLayout, max_images: int | None = None) -> Iterator[Fold]:
    """Oversized classes always stay enrolled. `max_images` limits the images of the other enrolled classes."""
    if len(class_layout) < 2:
        return

    sizes = class_layout.images_per_class
    is_oversized = find_oversized_classes(sizes)
    candidates = select_held_out_classes(sizes)
    fold_count = min(len(candidates), -(-FOLD_COUNT * len(candidates) // len(sizes)))
    for fold in range(fold_count):
        held_out = candidates[fold::fold_count]
        others = np.setdiff1d(np.flatnonzero(~is_oversized), held_out)
        if max_images and len(others):
            others = others[sample_indices(len(others), -(-len(others) * max_images // int(sizes[others].sum())))]
        probe_rows = _sample_rows(class_layout, held_out, MAX_HELD_OUT_CLASSES // len(candidates))
        yield Fold(is_oversized | np.isin(np.arange(len(sizes)), others), probe_rows, len(held_out))


def _sample_rows(class_layout: ClassLayout, classes: HostArray, max_per_class: int) -> HostArray:
    offsets, sizes = class_layout.class_offsets, class_layout.images_per_class
    return np.concatenate([offsets[index] + sample_indices(int(sizes[index]), max_per_class) for index in classes])


def _fit_subset(gallery: Gallery, rows: HostArray) -> tuple[Matcher[Any], Samples]:
    """Return the matcher of the samples at `rows`, and all samples with the encoder outputs that apply to it."""
    samples = gallery.enrollment.samples
    class_layout = gallery.enrollment.class_layout.select_samples(rows)
    encoder = gallery.method.encoder
    subset_encoder = encoder and encoder.fit(samples.data, class_layout.class_indices, rows)
    with use_device(gallery.device):
        if subset_encoder is None or subset_encoder is encoder:
            return gallery.matcher.select_samples(rows), samples

        # Classes that a transformer was trained on would not score as impostors do.
        samples = replace(samples, outputs=subset_encoder.encode(samples.data))
        method = replace(gallery.method, encoder=subset_encoder)
        return method.fit(samples.take(rows), class_layout, gallery.device, CachedState()), samples


def score_held_out(gallery: Gallery, is_enrolled: HostArray, probe_rows: HostArray, reduce: Reducer) -> list[HostArray]:
    """Score `probe_rows` against the samples where `is_enrolled`, and concatenate the results of `reduce`."""
    matcher, samples = _fit_subset(gallery, np.flatnonzero(is_enrolled))

    def score_chunk(chunk: tuple[HostArray, Samples]) -> list[HostArray]:
        rows, probes = chunk
        return reduce(rows, to_numpy(matcher.score(probes).scores).T[: len(rows)])

    parts = [probe_rows[part] for part in gallery.split_probes(len(probe_rows))]
    chunks = get_device_backend(gallery.device).map_loaded(
        lambda rows: (rows, samples.take(rows).to(gallery.device)), score_chunk, parts, gallery.device
    )
    return [np.concatenate(column) for column in zip(*chunks, strict=True)]


def _sample_claims(scores: HostArray) -> HostArray:
    return scores[:, sample_indices(scores.shape[1], _MAX_CLAIM_SCORES)].ravel()


def _compute_quantiles(values: HostArray) -> HostArray:
    count = min(len(values), _MAX_CLAIM_SCORES)
    return np.sort(values)[(2 * np.arange(count) + 1) * len(values) // (2 * count)]


def score_impostors(gallery: Gallery) -> ImpostorScores:
    class_layout = gallery.enrollment.class_layout

    def score_fold(fold: Fold) -> list[HostArray]:
        rows = np.setdiff1d(fold.probe_rows, gallery.enrollment.conflicting_pairs)  # an enrolled copy is no impostor
        if not len(rows):
            return []
        is_enrolled = fold.is_enrolled[class_layout.class_indices]
        return score_held_out(
            gallery, is_enrolled, rows, lambda _, scores: [scores.max(axis=1), _sample_claims(scores)]
        )

    folds = list(iter_folds(class_layout, gallery.method.config.max_calibration_images))
    results = list(get_device_backend(gallery.device).map_chunks(score_fold, folds))
    best_scores, claim_scores = (
        np.concatenate([NO_IMPOSTOR_SCORES.scores, *(result[column] for result in results if result)])
        for column in (0, 1)
    )
    noise_scores = Matches.concatenate(
        list(score_source(gallery, gallery.input_format.generate_noise(), 1, True))
    ).all_scores
    return ImpostorScores(
        scores=best_scores,
        class_count=sum(fold.class_count for fold, result in zip(folds, results, strict=True) if result),
        noise_scores=noise_scores.max(axis=1),
        claim_scores=_compute_quantiles(claim_scores),
        noise_claim_scores=_compute_quantiles(_sample_claims(noise_scores)),
    )


def _cross_validate(gallery: Gallery, rows: HostArray, reduce: Reducer) -> list[HostArray]:
    """Apply `score_held_out` to sorted `rows`, in folds that each leave every class some images."""
    class_indices = gallery.enrollment.class_layout.class_indices[rows]
    fold_indices = (np.arange(len(rows)) - np.searchsorted(class_indices, class_indices)) % FOLD_COUNT
    folds = [rows[fold_indices == fold] for fold in np.unique(fold_indices)]
    all_rows = np.arange(len(gallery.enrollment))
    results = (score_held_out(gallery, ~np.isin(all_rows, fold), fold, reduce) for fold in folds)
    order = np.argsort(np.concatenate(folds))
    return [np.concatenate(column)[order] for column in zip(*results, strict=True)]


def identify_held_out(gallery: Gallery, rows: HostArray) -> tuple[HostArray, HostArray, HostArray]:
    """Return those of `rows` whose class has other images, and the best label and score of each when it is held out."""
    class_layout = gallery.enrollment.class_layout
    rows = np.sort(rows[class_layout.images_per_class[class_layout.class_indices[rows]] > 1])
    if not len(rows):
        return rows, gallery.classes[:0], NO_IMPOSTOR_SCORES.scores

    best_classes, best_scores = _cross_validate(
        gallery, rows, lambda _, scores: [scores.argmax(axis=1), scores.max(axis=1)]
    )
    return rows, gallery.classes[best_classes], best_scores


def compute_score_gaps(gallery: Gallery) -> HostArray:
    """Return, for some held-out images, the best classes' scores minus the true class's, which is in column 0."""
    class_layout = gallery.enrollment.class_layout
    classes = select_held_out_classes(class_layout.images_per_class)
    classes = classes[class_layout.images_per_class[classes] > 1]
    if not len(classes) or len(class_layout) < 2:
        return np.empty((0, 1))

    def reduce_to_gaps(rows: HostArray, scores: HostArray) -> list[HostArray]:
        genuine = np.arange(len(rows)), class_layout.class_indices[rows]
        gaps = scores - scores[genuine][:, None]
        gaps[genuine] = np.inf
        gaps = -np.sort(-gaps, axis=1)[:, : 1 + _MAX_COMPETING_CLASSES]
        gaps[:, 0] = 0
        return [gaps]

    rows = _sample_rows(class_layout, classes, min(MAX_HELD_OUT_CLASSES // len(classes), _MAX_HELD_OUT_PER_CLASS))
    return _cross_validate(gallery, rows, reduce_to_gaps)[0]


def fit_temperature(gallery: Gallery) -> float:
    """Return the maximum a posteriori softmax temperature, from the scores of held-out images.

    The prior is needed because a gallery that identifies all of them has no maximum-likelihood temperature. It is
    centered on the scale of the exponential tail of impostor scores, which is the temperature under that model.
    """
    from scipy.special import logsumexp  # slow to import, and identifying does not need it

    gaps = compute_score_gaps(gallery).astype(np.float64)
    temperatures = gallery.method.config.impostor_prior.tail_scale * np.exp(_LOG_FACTORS)
    losses = [logsumexp(gaps / temperature, axis=1).sum() for temperature in temperatures]
    return float(temperatures[np.argmin(losses + 0.5 * (_LOG_FACTORS / _LOG_TEMPERATURE_STD) ** 2)])
