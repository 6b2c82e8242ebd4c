"""The threshold for a false-accept rate: estimating it from impostor scores, and applying it."""

import math
from collections.abc import Set
from typing import NamedTuple

import numpy as np

from fastrkr.inputs.source import create_empty_messages
from fastrkr.methods.base import PRIOR_CLASS_COUNTS, PRIOR_RATE, ImpostorPrior
from fastrkr.typing import HostArray

# With these constants, `bench.priors` measures at most about the requested rate, for every gallery size and method.
_TAIL_FRACTION = 0.25
_CLAIM_TAIL_FRACTION = 0.1  # there are far more claims than probes, so their tail can start higher
_PRIOR_SAMPLE_COUNT = 2  # the weight of a method's prior, in classes of the tail
_SAMPLES_PER_CLASS = 1.5  # a class has several images and many comparisons, so it counts as more than one draw
_MIN_TAIL_CLASSES = 5
_RELIABLE_CLASS_COUNT = 20
_CLOSE_SCORE_RATIO = 0.5  # of the runner-up to the best; two classes that share an image get about equal scores


class ImpostorScores(NamedTuple):
    scores: HostArray
    """The best score of each held-out image."""
    class_count: int
    """The number of classes that those images belong to."""
    noise_scores: HostArray
    """The best score of each image of `InputFormat.generate_noise`."""
    claim_scores: HostArray
    """Evenly spaced quantiles of the held-out images' scores against all remaining classes."""
    noise_claim_scores: HostArray


_NO_SCORES = np.empty(0, np.float32)
NO_IMPOSTOR_SCORES = ImpostorScores(_NO_SCORES, 0, _NO_SCORES, _NO_SCORES, _NO_SCORES)


def fit_tail(scores: HostArray, fraction: float = _TAIL_FRACTION) -> tuple[float, float]:
    """Return the location and the scale of an exponential fit to the highest `fraction` of the scores."""
    location = np.quantile(scores.astype(np.float64), 1 - fraction)
    return float(location), float(np.maximum(scores - location, 0).mean() / fraction)


def _interpolate_prior(prior: ImpostorPrior, images_per_class: HostArray) -> float:
    """Interpolate linearly in the class count, and in 1 / sqrt(images per class)."""
    one_image, four_images = (
        np.interp(len(images_per_class), PRIOR_CLASS_COUNTS, levels)
        for levels in (prior.with_one_image, prior.with_four_images)
    )
    level = one_image + (four_images - one_image) * 2 * (1 - np.median(images_per_class) ** -0.5)
    return float(max(level, min(one_image, four_images)))


def _compute_reliability(impostors: ImpostorScores) -> float:
    return float(np.interp(impostors.class_count, (_MIN_TAIL_CLASSES, _RELIABLE_CLASS_COUNT), (0, 1)))


def compute_threshold(
    impostors: ImpostorScores, rate: float, prior: ImpostorPrior, images_per_class: HostArray
) -> float:
    """Return the score that a fraction `rate` of new impostors will reach against any class.

    The upper tail is modeled as exponential, and the prediction accounts for the uncertainty of its scale. The scores
    of one class's images are correlated, so classes count as the samples. The fewer classes there are, the less the
    result may fall below the method's prior.
    """
    allowance = prior.tail_scale * (1 + np.log(PRIOR_RATE / rate))  # the 1 covers the variance between small galleries
    threshold = -np.inf
    if impostors.class_count >= _MIN_TAIL_CLASSES:
        location, scale = fit_tail(impostors.scores)
        sample_count = _TAIL_FRACTION * impostors.class_count + _PRIOR_SAMPLE_COUNT
        scale += (prior.tail_scale - scale) * _PRIOR_SAMPLE_COUNT / sample_count
        sample_count *= _SAMPLES_PER_CLASS
        threshold = location + scale * sample_count * ((_TAIL_FRACTION / rate) ** (1 / sample_count) - 1)
    elif impostors.class_count:
        threshold = impostors.scores.max() + allowance

    floor = _interpolate_prior(prior, images_per_class) + allowance
    if threshold < floor:
        reliability = _compute_reliability(impostors)
        threshold = floor + reliability * (threshold - floor) if reliability else floor
    if len(impostors.noise_scores):  # very noisy gallery images are more similar to noise than to any impostor
        threshold = max(threshold, np.quantile(impostors.noise_scores, 1 - rate) + prior.tail_scale / 2)

    return float(threshold)


def compute_claim_threshold(impostors: ImpostorScores, rate: float, identification_threshold: float) -> float:
    """Return the score that a fraction `rate` of impostors will reach against one given class.

    `identification_threshold` is an upper bound, which is used where there are too few classes for an estimate.
    """
    if impostors.class_count < _MIN_TAIL_CLASSES:
        return identification_threshold

    location, scale = fit_tail(impostors.claim_scores, max(_CLAIM_TAIL_FRACTION, rate))
    sample_count = _SAMPLES_PER_CLASS * impostors.class_count
    threshold = location + scale * sample_count * (max(_CLAIM_TAIL_FRACTION / rate, 1) ** (1 / sample_count) - 1)
    if len(impostors.noise_claim_scores):
        threshold = max(threshold, float(np.quantile(impostors.noise_claim_scores, 1 - rate)))

    return identification_threshold + _compute_reliability(impostors) * min(threshold - identification_threshold, 0)


def format_threshold(threshold: float) -> str:
    return f"{threshold:.2f}"


def format_score(score: float, threshold: float) -> str:
    """Round to two decimals, on the same side of the formatted threshold as `score` is of `threshold`."""
    if not math.isfinite(threshold):
        return f"{score:z.2f}"
    rounded_threshold = float(format_threshold(threshold))
    return f"{max(score, rounded_threshold) if score >= threshold else min(score, rounded_threshold - 0.01):z.2f}"


def apply_threshold(
    top_classes: HostArray,
    top_scores: HostArray,
    threshold: float,
    classes: HostArray,
    duplicate_class_pairs: Set[tuple[int, int]],
) -> tuple[HostArray, HostArray]:
    """Return whether each probe is accepted, and the reason if it is not. A NaN score gets no reason."""
    best_scores = top_scores[:, 0]
    accepted = best_scores >= threshold
    reasons = create_empty_messages(len(best_scores))
    reasons[best_scores < threshold] = below_threshold = f"its score is below the threshold, {threshold:.4f}"
    if top_classes.shape[1] == 1:
        return accepted, reasons

    is_close = (top_scores[:, 1] >= _CLOSE_SCORE_RATIO * best_scores) & (best_scores + top_scores[:, 1] >= threshold)
    for probe in np.flatnonzero(is_close if duplicate_class_pairs else is_close & ~accepted).tolist():
        first, second = top_classes[probe, :2].tolist()
        if (first, second) in duplicate_class_pairs:
            accepted[probe] = False
            reasons[probe] = (
                f"it matches both {classes[first]} and {classes[second]}, who were enrolled with the same photo"
            )
        elif not accepted[probe]:
            reasons[probe] = f"{below_threshold}, and {classes[second]} comes close to {classes[first]}"

    return accepted, reasons
