"""`RKR`'s matcher, which codes each probe over the full gallery or over a shortlist."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fastrkr.backend import get_device, get_namespace, to_numpy
from fastrkr.backend.offsets import compute_offsets
from fastrkr.chunks import MergeIndex
from fastrkr.coding.dictionary import CandidateProblem, Dictionary
from fastrkr.coding.scaling import ScaledKernel
from fastrkr.coding.scoring import ClassResiduals, compute_sci, compute_sci_from_max
from fastrkr.coding.shortlist import KernelPCA, Shortlist
from fastrkr.coding.solver import SolverParams, solve
from fastrkr.features.fisher import Discriminants
from fastrkr.inputs.source import Samples
from fastrkr.methods.base import CachedState, CacheMissError, MatchOutput
from fastrkr.plug_ins import Kernel
from fastrkr.sampling import ClassLayout
from fastrkr.typing import Array, HostArray, Shape

# Twice as many candidates take four times as long, and gain two points on lfw-large and none on half-occluded faces.
_ROUND_COUNT = 4
_CANDIDATES_PER_ROUND = 16
_CANDIDATE_COUNT = _ROUND_COUNT * _CANDIDATES_PER_ROUND
_NON_CANDIDATE_GAP = 1e-6  # from the lowest candidate score down to the score of all other classes


class FullCoder:
    """The paper's coder, in which every gallery image is an atom for every probe."""

    def __init__(
        self, features: Array, kernel: ScaledKernel, class_layout: ClassLayout, params: SolverParams, operator: str
    ) -> None:
        self.params = params
        self.dictionary = Dictionary(features, kernel, params.penalty.ridge, operator)
        self.features = self.dictionary.features
        self.kernel = kernel
        self.class_residuals = ClassResiduals(self.dictionary, class_layout)
        self.probe_bytes = self.dictionary.probe_bytes

    def score(self, probes: Array) -> MatchOutput:
        problem = self.dictionary.create_problem(probes)
        class_offsets = self.class_residuals.class_offsets
        if self.params.max_iter or self.params.penalty.is_sparse:
            solution = solve(problem, self.params, class_offsets)
            sci = compute_sci(solution.alpha, class_offsets)
            scores = self.class_residuals.compute_scores(problem, solution)
            return MatchOutput(scores, sci, solution.n_iter, solution.converged, solution.weights)

        alpha, scores = self.class_residuals.solve_closed_form(problem)
        return MatchOutput(
            scores=scores,
            sci=compute_sci(alpha, class_offsets),
            n_iter=np.zeros(len(probes), np.int32),
            converged=np.ones(len(probes), bool),
            block_weights=np.ones((len(self.kernel.scales), len(probes)), np.float32),
        )


class ShortlistCoder:
    """Codes each probe over its most similar images. Thousands of atoms would reconstruct an occluder as well."""

    def __init__(
        self,
        features: Array,
        kernel: ScaledKernel,
        class_layout: ClassLayout,
        params: SolverParams,
        kernel_pca: KernelPCA,
        vectors: Array,
    ) -> None:
        """`vectors` are the components of `features` under `kernel_pca`."""
        self.features = features
        self.kernel = kernel
        self.class_indices = get_namespace(features).asarray(class_layout.class_indices, np.int32)
        self.class_count = len(class_layout)
        self.params = params
        self.kernel_pca = kernel_pca
        self.shortlist = Shortlist(vectors)

    @classmethod
    def fit(
        cls, features: Array, kernel: ScaledKernel, class_layout: ClassLayout, params: SolverParams, cache: CachedState
    ) -> Self:
        device = get_device(features)
        try:
            landmarks = cache.load_array("features", features.dtype, (None, features.shape[1]), device)
            center = cache.load_array("centre", np.float32, (None,), device)
            coefficients = cache.load_array("mixes", np.float32, (len(landmarks), len(center)), device)
            kernel_pca = KernelPCA(landmarks, coefficients, center)
            vectors = cache.load_array("vectors", np.float32, (len(features), len(center)), device)
        except CacheMissError:
            kernel_pca = KernelPCA.fit(features, class_layout.images_per_class, kernel)
            vectors = kernel_pca.transform(features, kernel)

        return cls(features, kernel, class_layout, params, kernel_pca, vectors)

    def export_arrays(self) -> dict[str, HostArray]:
        """The keys are member names in the gallery file."""
        landmarks, coefficients, center = map(to_numpy, self.kernel_pca)
        return {
            "features": landmarks,
            "mixes": coefficients,
            "centre": center,
            "vectors": to_numpy(self.shortlist.vectors),
        }

    @property
    def probe_bytes(self) -> int:
        """Three copies of a probe's Gram matrices, candidates and similarities to all images, and its scores."""
        gram_bytes = 4 * len(self.kernel.scales) * _CANDIDATE_COUNT**2
        return (
            3 * (gram_bytes + _CANDIDATE_COUNT * self.features[0].nbytes + 4 * len(self.features))
            + 8 * self.class_count
        )

    def score(self, probes: Array) -> MatchOutput:
        xp = get_namespace(probes)
        per_round = min(_CANDIDATES_PER_ROUND, len(self.features))
        round_count = min(_ROUND_COUNT, len(self.features) // per_round)
        vectors = self.kernel_pca.transform(probes, self.kernel)
        candidates = self.shortlist.select_diverse_candidates(vectors, per_round, self.class_indices, round_count)

        problem = CandidateProblem(self.kernel, self.features[candidates], probes, self.params.penalty.ridge)
        solution = solve(problem, self.params)
        candidate_classes = self.class_indices[candidates]
        candidate_scores, class_masses = problem.compute_class_scores(solution, candidate_classes)

        scores = xp.empty((len(probes), self.class_count), np.float32)
        scores[...] = xp.minimum(candidate_scores.min(axis=1, keepdims=True), 0) - _NON_CANDIDATE_GAP
        scores[xp.arange(len(probes))[:, None], candidate_classes] = candidate_scores
        total_masses = xp.abs(solution.alpha).sum(axis=0)[: len(probes)]
        sci = compute_sci_from_max(self.class_count, class_masses.max(axis=1), total_masses)
        return MatchOutput(scores.T, sci, solution.n_iter, solution.converged, solution.weights)


class MatcherParams(NamedTuple):
    """The settings that stay fixed when samples are added or selected."""

    extract_features: Callable[[Samples], Array]
    """Returns (N, D) uint8, uint16, uint32 or float32 features, on the samples' device."""
    block_offsets: HostArray
    block_grid: Shape | None
    bfld: int | None
    kernel: str | Kernel
    solver_params: SolverParams
    operator: str
    max_full_images: int
    has_shortlist: bool


@dataclass(frozen=True)
class RKRMatcher:
    params: MatcherParams
    features: Array
    class_layout: ClassLayout
    discriminants: Discriminants | None
    coder: FullCoder | ShortlistCoder
    transforms = None

    @classmethod
    def fit(cls, params: MatcherParams, features: Array, class_layout: ClassLayout, cache: CachedState) -> Self:
        atoms, block_offsets, discriminants = features, params.block_offsets, None
        if params.bfld:
            discriminants = Discriminants.fit(features, block_offsets, class_layout.class_indices, params.bfld)
            atoms, block_offsets = discriminants(features), compute_offsets(discriminants.block_sizes)

        kernel = ScaledKernel.fit(params.kernel, atoms, block_offsets)
        coder = (
            ShortlistCoder.fit(atoms, kernel, class_layout, params.solver_params, cache)
            if params.has_shortlist
            else FullCoder(atoms, kernel, class_layout, params.solver_params, params.operator)
        )
        return cls(params, features, class_layout, discriminants, coder)

    @property
    def probe_bytes(self) -> int:
        return self.coder.probe_bytes + 8 * self.features.shape[1]

    @property
    def block_grid(self) -> Shape | None:
        return self.params.block_grid

    def score(self, probes: Samples) -> MatchOutput:
        features = self.params.extract_features(probes)
        return self.coder.score(self.discriminants(features) if self.discriminants else features)

    def add_samples(self, samples: Samples, class_layout: ClassLayout, merge_index: MergeIndex) -> Self | None:
        if len(samples) > self.params.max_full_images and not self.params.has_shortlist:
            return None  # a shortlist changes the scores, so the threshold must be calibrated again

        device = get_device(self.features)
        new_features = self.params.extract_features(samples.take(merge_index.new_indices).to(device))
        merge_index = merge_index.to(device)
        features = merge_index.merge(self.features, new_features)
        if self.discriminants or isinstance(self.coder, FullCoder):
            return self.fit(self.params, features, class_layout, CachedState())

        kernel = ScaledKernel.fit(self.params.kernel, features, self.params.block_offsets)
        new_vectors = self.coder.kernel_pca.transform(features[merge_index.new_indices], kernel)
        vectors = merge_index.merge(self.coder.shortlist.vectors, new_vectors)
        coder = ShortlistCoder(features, kernel, class_layout, self.coder.params, self.coder.kernel_pca, vectors)
        return replace(self, features=features, class_layout=class_layout, coder=coder)

    def select_samples(self, sample_indices: HostArray) -> Self:
        """Discriminants are refitted, because classes that they were trained on would not score as impostors do."""
        class_layout = self.class_layout.select_samples(sample_indices)
        rows = get_namespace(self.features).asarray(sample_indices)
        features = self.features[rows]
        if self.discriminants or isinstance(self.coder, FullCoder):
            return self.fit(self.params, features, class_layout, CachedState())

        old = self.coder
        coder = ShortlistCoder(
            features, old.kernel, class_layout, old.params, old.kernel_pca, old.shortlist.vectors[rows]
        )
        return replace(self, features=features, class_layout=class_layout, coder=coder)

    def export_arrays(self) -> dict[str, HostArray]:
        return self.coder.export_arrays() if isinstance(self.coder, ShortlistCoder) else {}
