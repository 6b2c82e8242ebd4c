"""Fusing the scores of a trained embedder with the block scores, for unoccluded probes with a low score.

Embedders differ in scale, so distances are standardized by the gallery's between-class distances.
"""

import numpy as np

from fastrkr.backend import get_backend, get_device, get_namespace, to_device, to_numpy
from fastrkr.backend.reductions import normalize_rows
from fastrkr.inputs.source import Frames
from fastrkr.methods.adapters import Encoder
from fastrkr.methods.identifier.config import EmbeddingConfig, IdentifierConfig
from fastrkr.methods.identifier.regions import PenalizedMargins
from fastrkr.plug_ins import compute_outputs
from fastrkr.sampling import ClassLayout, sample_indices
from fastrkr.typing import Array, HostArray


class EmbeddingEncoder(Encoder):
    option = "embedder"

    def encode(self, pixels: HostArray, column_count: int | None = None) -> HostArray:
        return compute_outputs(self.plug_in, f"The embedder {self.name}", pixels, column_count).astype(np.float32)


def _normalize_embeddings(embeddings: HostArray) -> HostArray:
    """Rows are first scaled by a power of two, so that their squares can neither overflow nor underflow."""
    exponents = np.frexp(np.abs(embeddings).max(axis=1, keepdims=True))[1]
    return normalize_rows(np.ldexp(embeddings, -exponents, order="C"))


def _to_distances(cosines: Array) -> Array:
    xp = get_namespace(cosines)
    return xp.sqrt(xp.maximum(2 - 2 * cosines, 0))


def _to_scores(z_scores: Array, config: EmbeddingConfig) -> Array:
    xp = get_namespace(z_scores)
    scores = config.z_score_weight * xp.maximum(z_scores, config.min_z_score)
    return scores + config.high_z_score_weight * xp.maximum(z_scores - config.high_z_score, 0)


def _apply_ramp(values: Array, low: float, high: float) -> Array:
    return get_namespace(values).clip((values - low) / (high - low), 0, 1)


class EmbeddingFusion:
    def __init__(
        self, encoder: Encoder, outputs: HostArray, class_layout: ClassLayout, device: str, config: IdentifierConfig
    ) -> None:
        """Fit to the embeddings of at least two classes."""
        self.config, self.encoder = config, encoder
        params = config.embedding
        class_indices = class_layout.class_indices
        embeddings = _normalize_embeddings(outputs)
        class_sums = np.add.reduceat(embeddings, class_layout.class_offsets[:-1])
        class_directions = np.ascontiguousarray(_normalize_embeddings(class_sums).T)
        self.class_directions = to_device(class_directions, device)
        """(d, C): the normalized mean embedding of each class."""

        rows = sample_indices(len(embeddings), params.max_samples)
        impostor_distances = _to_distances(embeddings[rows] @ class_directions)
        impostor_distances[np.arange(len(rows)), class_indices[rows]] = np.nan
        lower, self.median_distance = np.nanquantile(impostor_distances, (0.16, 0.5)).tolist()  # one deviation apart
        self.deviation = max(self.median_distance - lower, params.min_deviation * self.median_distance, 1e-6)
        nearest_distance = np.nanquantile(np.nanmin(impostor_distances, axis=1), params.impostor_quantile)
        min_z_score = params.impostor_z_score * (1 + (len(class_layout) - 1) ** -0.5)  # higher for a few classes
        z_score = max((self.median_distance - nearest_distance) / self.deviation, min_z_score)
        self.impostor_score = float(_to_scores(np.array(z_score), params))
        """The embedding score that `impostor_quantile` of impostors reach against any class."""

        self.reliability = 1.0
        """From 0 to 1: how well the embedder separates the gallery's classes."""
        if len(repeated := np.flatnonzero(class_layout.images_per_class[class_indices] > 1)):
            rows = repeated[sample_indices(len(repeated), params.max_samples)]
            leave_one_out_means = _normalize_embeddings(class_sums[class_indices[rows]] - embeddings[rows])
            genuine_distances = _to_distances((embeddings[rows] * leave_one_out_means).sum(axis=1))
            z_score = (self.median_distance - np.median(genuine_distances)) / self.deviation
            self.reliability = float(np.interp(z_score, params.reliability_range, (0, 1)))

    def fuse_scores(
        self, scores: Array, probes: Frames, region_similarities: Array, penalty: PenalizedMargins
    ) -> Array:
        """Return fused (P, C) scores. For an unoccluded probe the best score never falls, so the threshold holds.

        An embedder finds all masked faces similar. If a region is occluded, or an occluder may be shared with the
        class, the embedder therefore changes the ranking without raising the best class's score.
        """
        xp = get_namespace(scores)
        params = self.config.embedding
        weights = _apply_ramp(region_similarities.mean(axis=1), *params.visibility_range) * self.reliability
        best_scores = scores.max(axis=1)
        is_ambiguous = to_numpy(
            (weights > 0) & (best_scores < params.confident_score * weights**2)
        )  # synchronizes the device
        host_rows = np.flatnonzero(is_ambiguous & (probes.errors == ""))
        if not len(host_rows):
            return scores

        rows = xp.asarray(host_rows)
        if probes.outputs is None:
            outputs = self.encoder.encode(to_numpy(probes.data[rows]), len(self.class_directions))
        else:
            outputs = probes.outputs[host_rows]
        embeddings = to_device(_normalize_embeddings(outputs), get_device(rows))
        distances = _to_distances(get_backend(rows).multiply_matrices(embeddings, self.class_directions))
        embedding_scores = _to_scores((self.median_distance - distances) / self.deviation, params) - self.impostor_score

        base_scores = scores[rows]
        fused = base_scores + weights[rows][:, None] * embedding_scores
        best = xp.arange(len(rows)), fused.argmax(axis=1)
        outlier_weights = xp.minimum(penalty.shared_outlier_scores[rows] / self.config.regions.shared_outlier_score, 1)
        shared_weights = xp.maximum(penalty.shared_occlusion_weights[rows], outlier_weights)
        gains = xp.maximum(fused[best], best_scores[rows]) - base_scores[best]
        gains *= _apply_ramp(region_similarities[rows].min(axis=1), *params.region_visibility_range)
        gains *= 1 - shared_weights * (best[1] == base_scores.argmax(axis=1))

        scores = scores.copy()
        scores[rows] = fused + (base_scores[best] + gains - fused[best])[:, None]
        return scores
