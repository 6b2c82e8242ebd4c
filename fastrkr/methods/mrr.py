"""MRR: a coarse and a fine alignment search, then ridge coding of the pixels."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from fastrkr.alignment import similarity
from fastrkr.alignment.aligner import GaussNewtonAligner, ImageStack, Projection, compute_l1_weights
from fastrkr.alignment.geometry import FACE_SHAPE, FRAME_SHAPE, MARGIN, create_image_stack, to_image_coordinates
from fastrkr.alignment.grid_search import GridSearch, TransformGrid
from fastrkr.alignment.joint_alignment import align_gallery, select_alignment_sample
from fastrkr.alignment.rasl import align_rasl
from fastrkr.alignment.subspace import Subspace, compute_leading_subspaces, compute_principal_components
from fastrkr.backend import get_device, get_namespace, to_numpy
from fastrkr.backend.layout import Status
from fastrkr.backend.offsets import pad_probes
from fastrkr.backend.reductions import normalize_rows
from fastrkr.chunks import MergeIndex, map_rows
from fastrkr.coding.penalties import MAX_LAM
from fastrkr.coding.pixels import PixelCoder
from fastrkr.coding.scoring import compute_sci
from fastrkr.concurrency import lazy_property
from fastrkr.features.filters import blur
from fastrkr.inputs.image_source import ImageFormat
from fastrkr.inputs.source import Frames
from fastrkr.methods.base import CachedState, CacheMissError, ImpostorPrior, MatchOutput, Method, MethodConfig
from fastrkr.methods.options import MRROptions
from fastrkr.sampling import ClassLayout
from fastrkr.typing import Array, HostArray, Rows, Shape
from fastrkr.validation import check_choice, check_integer, check_positive

TEMPLATE_SHAPE = FACE_SHAPE[0] // 2, FACE_SHAPE[1] // 2
MAX_STEPS = 12
STEP_TOLERANCE = 0.1
_STACK_SHAPE = FRAME_SHAPE[0] // 2, FRAME_SHAPE[1] // 2
_GRID = TransformGrid(tuple(range(-3, 4)), (-0.14, 0, 0.14), (0.91, 1, 1.1), displacement_penalty=0.01)
_IMAGE_BYTES = 1 << 19
_CPU_BASIS_BATCH = 8  # each probe's factors are read three times, which takes 1.5 times as long outside the cache


@dataclass(frozen=True, eq=False, kw_only=True)
class MRRConfig(MethodConfig):
    rasl_sample_size: int = 256
    pca_sample_size: int = 1500
    min_components: int = 256
    """The fine search works within this many principal components, or 4 * eta2 if that is more."""


DEFAULT_CONFIG = MRRConfig(
    impostor_prior=ImpostorPrior((0.69, 0.68, 0.63, 0.65, 0.62), (0.7, 0.73, 0.67, 0.66, 0.62), 0.053),
    max_calibration_images=10_000,  # the time per probe grows with the gallery
)


def normalize_illumination(stack: ImageStack) -> ImageStack:
    """Return the images at half size, after a logarithm, a difference of Gaussians and tanh."""
    xp = get_namespace(stack.images)
    log_images = xp.log(stack.images + np.float32(4))
    band = blur(log_images, 1, 2) - blur(log_images, 6, 2)
    faces = band[:, :, MARGIN // 2 : -MARGIN // 2, MARGIN // 2 : -MARGIN // 2]
    band /= xp.abs(faces).mean(axis=(1, 2, 3), keepdims=True) + 1e-6
    return stack.wrap_downsampled(xp.tanh(band, out=band), 2)


def _align(stack: ImageStack, transforms: Array, project: Projection) -> GaussNewtonAligner:
    aligner = GaussNewtonAligner(stack, transforms, TEMPLATE_SHAPE)
    aligner.align_to_subspace(project, MAX_STEPS, compute_l1_weights, 1, STEP_TOLERANCE)
    return aligner


def _compute_gallery_rows(stack: ImageStack, transforms: Array) -> Array:
    """Return the gallery's rows. They depend only on `transforms`, so a restored gallery has the same rows."""
    return normalize_rows(stack.warp(transforms, TEMPLATE_SHAPE, zero_border=True))


class _CoarseSearch:
    """Equation 11, initialized by a grid search at half resolution."""

    def __init__(self, components: Array) -> None:
        self.subspace = Subspace(components)
        self.grid_search = GridSearch(blur(components[:4], 1, 2), (_STACK_SHAPE[0] // 2, _STACK_SHAPE[1] // 2), _GRID)

    def __call__(self, stack: ImageStack) -> GaussNewtonAligner:
        downsampled = stack.wrap_downsampled(blur(stack.images, 1, 2), 2)
        return _align(stack, similarity.rescale(self.grid_search.search(downsampled), 2), self.subspace)


@dataclass(frozen=True)
class MRRMatcher:
    method: "MRRMethod"
    coarse_search: _CoarseSearch
    subspace: Subspace
    coder: PixelCoder
    transforms: Array
    block_grid = None

    @lazy_property
    def class_factors(self) -> Array:
        """(C, k, R): for each class, at most eta2 rows with the leading scatter of its images, within `subspace`."""
        xp = get_namespace(self.transforms)
        coordinates = self.subspace.compute_coordinates(self.coder.gallery)
        rank = min(int(self.coder.class_layout.images_per_class.max()), self.method.eta2)
        factors = xp.zeros((len(self.coder.class_layout), rank, coordinates.shape[1]), np.float32)
        for class_index, (start, stop) in enumerate(self.coder.class_row_ranges):
            rows = coordinates[start:stop]
            if len(rows) > rank:
                eigenvalues, eigenvectors = xp.linalg.eigh(rows.T @ rows)
                rows = (eigenvectors * xp.sqrt(xp.maximum(eigenvalues, 0))).T[-rank:]
            factors[class_index, : len(rows)] = rows
        return factors

    @property
    def probe_bytes(self) -> int:
        return _IMAGE_BYTES + 10 * self.class_factors[: self.method.n_candidates].size + 16 * len(self.transforms)

    def score(self, probes: Frames) -> MatchOutput:
        xp = get_namespace(probes.data)
        stack = normalize_illumination(create_image_stack(probes))
        coarse = self.coarse_search(stack)
        coarse_scores = self._encode(coarse)[1].T[: len(probes)]
        bases = self._compute_bases(xp.argsort(-coarse_scores, axis=1, kind="stable")[:, : self.method.n_candidates])

        def project(images: Array, rows: Rows) -> Array:
            active_bases = bases[rows]
            coefficients = self.subspace.compute_coordinates(images)[:, None] @ active_bases
            return self.subspace.reconstruct((active_bases @ coefficients.transpose(0, 2, 1))[:, :, 0])

        fine = _align(stack, coarse.transforms, project)
        alpha, scores = self._encode(fine)
        return MatchOutput(
            scores=scores,
            sci=compute_sci(alpha, self.coder.class_offsets),
            n_iter=coarse.n_iter + fine.n_iter,
            converged=fine.has_status(Status.CONVERGED) & ~fine.is_outside,
            transforms=to_image_coordinates(similarity.rescale(fine.transforms, 2), probes.boxes),
        )

    def _encode(self, aligner: GaussNewtonAligner) -> tuple[Array, Array]:
        """Return the coefficients and the class scores of the aligned probes."""
        probes = pad_probes(normalize_rows(aligner.warped * aligner.coverage[:, None]))
        alpha = self.coder.encode(probes)
        return alpha, self.coder.compute_scores(probes, alpha)

    def _compute_bases(self, candidates: Array) -> Array:
        """Return (P, R, eta2): for each probe, the leading subspace of its candidate classes' images."""
        batch_size = _CPU_BASIS_BATCH if get_device(candidates) == "cpu" else len(candidates)
        bases = []
        for start in range(0, len(candidates), batch_size):
            factors = self.class_factors[candidates[start : start + batch_size]]
            bases.append(
                compute_leading_subspaces(factors.reshape(len(factors), -1, factors.shape[-1]), self.method.eta2)
            )
        return get_namespace(candidates).concatenate(bases)

    def add_samples(self, samples: Frames, class_layout: ClassLayout, merge_index: MergeIndex) -> Self:
        device = get_device(self.transforms)
        new_frames = samples.take(merge_index.new_indices).to(device)
        stack = normalize_illumination(create_image_stack(new_frames))
        transforms = self.coarse_search(stack).transforms
        merge = merge_index.to(device).merge
        rows = merge(self.coder.gallery, _compute_gallery_rows(stack, transforms))
        coder = PixelCoder(rows, class_layout, self.method.lam, self.method.loss)
        return replace(self, coder=coder, transforms=merge(self.transforms, transforms))

    def select_samples(self, sample_indices: HostArray) -> Self:
        rows = get_namespace(self.transforms).asarray(sample_indices)
        class_layout = self.coder.class_layout.select_samples(sample_indices)
        coder = PixelCoder(self.coder.gallery[rows], class_layout, self.method.lam, self.method.loss)
        return replace(self, coder=coder, transforms=self.transforms[rows])

    def export_arrays(self) -> dict[str, HostArray]:
        return {"components": to_numpy(self.subspace.components)}


@dataclass(eq=False)
class MRRMethod(MRROptions, Method[Frames]):
    config: MRRConfig = field(default=DEFAULT_CONFIG, kw_only=True)

    name = "MRR"
    version = 2
    input_format = ImageFormat(FACE_SHAPE, MARGIN)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("eta1", "eta2", "n_candidates"):
            check_integer(name, getattr(self, name), 1)
        check_positive("lam", self.lam, MAX_LAM)
        check_choice("loss", self.loss, ("l2", "l1"))

    def estimate_sample_bytes(self, shape: Shape) -> int:
        return 110_000

    def _align_gallery(self, stack: ImageStack, class_layout: ClassLayout) -> Array:
        xp = get_namespace(stack.images)

        def align_jointly(sample: ImageStack) -> Array:
            initial_transforms = similarity.create_centered(TEMPLATE_SHAPE, _STACK_SHAPE, np.zeros(len(sample.images)))
            return align_rasl(sample, xp.asarray(initial_transforms), TEMPLATE_SHAPE)

        def create_aligner(sample: ImageStack, transforms: Array) -> _CoarseSearch:
            aligned = sample.warp(transforms, TEMPLATE_SHAPE, zero_border=True)
            return _CoarseSearch(compute_principal_components(aligned, self.eta1))

        indices = select_alignment_sample(class_layout.images_per_class, self.config.rasl_sample_size)
        return align_gallery(
            lambda rows: stack[xp.asarray(rows)], len(stack.images), indices, align_jointly, create_aligner
        )

    def fit(self, samples: Frames, class_layout: ClassLayout, device: str, cache: CachedState) -> MRRMatcher:
        stack = create_image_stack(samples.take(slice(None)).to(device))  # `take` materializes interleaved pixels
        xp = get_namespace(stack.images)
        (images,) = map_rows(
            lambda part: [normalize_illumination(stack[part]).images], len(samples), _IMAGE_BYTES, device
        )
        stack = stack.wrap_downsampled(images, 2)

        transforms = (
            self._align_gallery(stack, class_layout) if cache.transforms is None else xp.asarray(cache.transforms)
        )
        rows = _compute_gallery_rows(stack, transforms)
        try:
            components = cache.load_array("components", np.float32, (None, 1, *TEMPLATE_SHAPE), device)
        except CacheMissError:
            indices = select_alignment_sample(class_layout.images_per_class, self.config.pca_sample_size)
            rank = max(self.config.min_components, 4 * self.eta2, self.eta1)
            components = compute_principal_components(rows[xp.asarray(indices)].reshape(-1, 1, *TEMPLATE_SHAPE), rank)

        coder = PixelCoder(rows, class_layout, self.lam, self.loss)
        return MRRMatcher(self, _CoarseSearch(components[: self.eta1]), Subspace(components), coder, transforms)
