"""Every tuned constant of `Identifier`. The config is private: only tests and benchmarks override it.

"Points" are percentage points of rank-1 accuracy unless stated. The shapes that the kernels are compiled for are in
`kernels/layout.py`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastrkr.alignment.grid_search import TransformGrid
from fastrkr.features.filters import create_gaussian_taps
from fastrkr.features.pooling import create_bin_table
from fastrkr.methods.base import ImpostorPrior, MethodConfig
from fastrkr.methods.identifier.kernels.layout import (
    FIELD_STEP,
    PATTERN_BINS,
    FeatureParams,
    FieldParams,
    FieldWeightParams,
    ReconstructionParams,
)


class AlignmentConfig(NamedTuple):
    """Lengths are in pixels of the orientation field."""

    sample_size: int = 400
    """The number of images that are aligned jointly, and from which the subspace is fitted."""
    grid: TransformGrid = TransformGrid(
        tuple(np.arange(-12, 13, 4) / FIELD_STEP), (-0.15, 0, 0.15), (0.9, 1, 1.11), 0.003
    )
    subspace_ranks: tuple[int, ...] = 16, 16, 16, 32, 32, 48
    """The rank of the target subspace in each Gauss-Newton step."""
    joint_rank: int = 8
    """The rank in joint alignment. It is low so that the subspace cannot reconstruct a single image."""
    joint_iterations: int = 3
    joint_steps: int = 3
    realignment_steps: int = 4
    upper_face_rows: tuple[int, int] = 16, 20
    """The weight of the upper face falls from 1 to 0 between these rows, which end at the tip of the nose."""
    max_displacement_factor: float = 2
    """A gallery image's mean squared displacement is penalized further above this multiple of the gallery's median.

    A misaligned gallery image attracts every probe that is misaligned in the same way. Without this penalty, a few
    classes with tighter crops than the rest lose four points.
    """
    min_max_displacement: float = 10
    """A lower bound on that limit, which corresponds to a shift by a tenth of the face's height."""
    excess_displacement_weight: float = 8
    max_clusters: int = 3
    """The number of crop clusters with a search template. Each adds a tenth to the time of an easy probe."""
    min_cluster_classes: int = 5
    """What fewer classes have in common may be a mask or a light, which must not attract the search."""
    min_cluster_gain: float = 0.15
    """Two classes share a cluster if their cosine exceeds that with every existing template by this much."""


class SamplingConfig(NamedTuple):
    """The training sample. Fitting time is quadratic in its size, and these sizes suffice for 4,500 classes."""

    max_multi_image_samples: int = 1500
    max_single_image_samples: int = 500
    max_images_per_class: int = 20
    max_uniform_classes: int = 700
    """With more classes, they are sampled by their distance from the others, and not uniformly."""
    reference_classes: int = 600
    """The number of classes to which distances are measured."""
    neighbor_rank: int = 6
    """The rank of the neighbor whose distance counts, so that a cluster of under 1% of the classes is rare."""
    component_count: int = 48
    distance_exponent: float = 3
    """Applied to the squared distance. 38 laboratory classes among 14,000 then make up 4% of a sample."""


class AugmentationConfig(NamedTuple):
    image_count: int = 120
    sequence: tuple[str, ...] = (
        *("jitter", "shadow", "jitter", "shadow", "weak_blur", "noise"),
        *("jitter", "shadow", "jitter", "shadow", "strong_blur", "noise"),
    )
    """The augmentation of each image, repeated cyclically."""
    angle_std: float = 0.03
    """In radians. This and the next two are about the residual error of alignment."""
    scale_std: float = 0.03
    shift_std: float = 1.5
    shadow_offset_range: tuple[float, float] = -0.2, 0.5
    shadow_steepness_range: tuple[float, float] = 4, 12
    shadow_vertical_scale: float = 0.6
    ambient_light: float = 0.03
    black_level_range: tuple[float, float] = 2, 8
    noise_level_range: tuple[float, float] = 0.1, 0.4
    """As a fraction of the image's standard deviation."""
    weak_blur_sigma: float = 1.2
    strong_blur_sigma: float = 2.2


class VariationConfig(NamedTuple):
    """Weights are in units of one image. A factor of three in any of them changes accuracy by about one point."""

    block_dimensions: int = 96
    """A multiple of 16. Of the 155 features per block, 64 lose two points on lfw-large, and all 155 gain nothing."""
    whitening_floor: float = 0.2
    """As a fraction of the mean variance. It keeps whitening from amplifying the noise in weak components."""
    max_whitening_rows: int = 300
    class_mean_weight: float = 0.3
    max_class_weight: float = 5
    augmentation_fraction: float = 0.15
    """The total weight of the augmentation deltas, as a fraction of the gallery's weight."""
    min_prior_weight: float = 1
    """It is added to the weight of the augmentation deltas, and is the total weight of the generated faces."""
    max_asymmetric_rows: int = 400
    """Asymmetric rows matter less than symmetric ones."""
    small_gallery_images: int = 100
    """A smaller gallery also uses the variation of generated faces."""


class SubspaceConfig(NamedTuple):
    ridge: float = 1 / 2000
    """As a fraction of the symmetric atoms' energy. A fifth of it, or twice it, changes accuracy by about one point."""
    iterations: int = 2
    """Steps of subspace iteration. The weakest components do not converge, which does not affect accuracy."""
    reconstruction_rank: int = 160
    """The number of components that a crop is coded over. 96 lower the identification rate on LFW by two points."""
    max_untrained_fraction: float = 0.2
    """A subset of the gallery is refitted if more than this fraction of its classes lose their atoms."""
    max_exhaustive_classes: int = 700
    """Up to this many classes, comparing all templates is no slower than a shortlist."""
    shortlist_rank: int = 512
    """The number of components in which a shortlist is selected."""
    shortlist_size: int = 128
    """A shortlist of 32 loses three points on lfw-large."""


class TemplateConfig(NamedTuple):
    mirror_prior_images: float = 7
    """With this many images, a class's asymmetry is halved. In a few images it is mostly pose and lighting."""
    outlier_dissimilarity: float = 0.2
    """The dissimilarity to the mean face, in every region, from which the outlier score applies in full."""
    base_outlier_score: float = 0.25
    """It is enough to reject impostors under side lighting."""
    typical_texture_fraction: float = 0.05
    """The fraction of repeating texture in an unoccluded face."""
    texture_outlier_weight: float = 6
    """The outlier score per unit of excess texture. It rejects most, but not all, impostors under striped lighting."""


class FusionConfig(NamedTuple):
    cosine_exponent: float = 7
    """A crop whose best cosine is 10% lower gets half the weight."""
    residual_exponent: float = 5
    """A crop whose residual scale is 10% higher gets 60% of the weight."""
    penalty_weight: float = 16
    """Occlusion can misalign a class's gallery images. An aligned crop's weight is scaled by
    exp(-penalty_weight * alignment_penalty), so that the unaligned crop dominates for that class."""
    max_alignment_penalty: float = 0.1
    """A probe whose best class has at least this penalty always gets further crops."""
    min_margin_after_one_crop: float = 0.14
    """Below this margin, and then below the next, further crops are scored. Labels are stable from 0.1 and 0.05, but
    these values raise the identification rate on lfw-5 by three points."""
    min_margin_after_two_crops: float = 0.11
    cohort_size: int = 5
    """Subtracting the mean cosine of this many runners-up raises lfw-large's identification rate by nine points."""


class RegionConfig(NamedTuple):
    """`python -m bench.real` measures the effect of these constants."""

    inner_radius: float = 0.75
    core_radius: float = 0.55
    inner_bias: float = 0.015
    """On unoccluded faces, the inner region's cosine is this much higher than the others."""
    core_bias: float = 0.03
    similarity_tolerance: float = 0.35
    """A probe region counts as occluded as far as its similarity to the mean face is below the class's by more."""
    similarity_compensation: float = 0.25
    """The rate at which the cosine of such a region is raised."""
    weight_tolerance: float = 0.2
    """A probe region also counts as occluded as far as its weight is below the best region's by more."""
    weight_compensation: float = 0.3
    typical_gap: float = 0.14
    """The difference between the best and the worst region's cosine that unoccluded faces seldom reach."""
    shared_occlusion_gap: float = 0.18
    """The difference that most shared occluders exceed."""
    worst_region_allowance: float = 0.04
    """The minimum of seven noisy cosines is biased low, which would reject true matches."""
    shared_outlier_score: float = 0.05
    """The product of the outlier scores of a side-lit probe and a side-lit class."""


class EmbeddingConfig(NamedTuple):
    """A z-score here is how many deviations closer a probe is to a class than other classes' images are.

    `python -m bench.networks` measures the effect of these constants.
    """

    visibility_range: tuple[float, float] = 0.2, 0.9
    """The mean similarity to the mean face over which the embedder's weight rises from 0 to 1. Half-occluded faces
    have 0.35, and an embedder is near chance on them."""
    region_visibility_range: tuple[float, float] = 0.35, 0.6
    """The same range for the least similar region. A mask has the lower value."""
    confident_score: float = 0.6
    """From this score on, the embedder is skipped for an unoccluded face. The limit is far lower under occlusion."""
    min_z_score: float = 0.5
    """Lower z-scores are clipped, because they would cost accuracy under hard lighting."""
    z_score_weight: float = 0.1
    high_z_score: float = 2.5
    high_z_score_weight: float = 0.14
    """The additional weight above `high_z_score`, which gains three points among thousands of classes."""
    min_deviation: float = 0.08
    """As a fraction of the median distance. A few classes cannot estimate the deviation; dlib's is 0.11."""
    impostor_quantile: float = 0.1
    """The fraction of impostors whose best z-score may raise their score."""
    impostor_z_score: float = 2.3
    """The 99th percentile of a normal distribution, as a lower bound on that z-score."""
    reliability_range: tuple[float, float] = 1.0, 3.0
    """The median z-score of images for their own class, over which the embedder's weight rises from 0 to 1."""
    max_samples: int = 300


@dataclass(frozen=True, eq=False, kw_only=True)
class IdentifierConfig(MethodConfig):
    fields: FieldParams
    field_weights: FieldWeightParams
    alignment: AlignmentConfig
    features: FeatureParams
    sampling: SamplingConfig
    augmentation: AugmentationConfig
    variation: VariationConfig
    subspace: SubspaceConfig
    templates: TemplateConfig
    reconstruction: ReconstructionParams
    fusion: FusionConfig
    regions: RegionConfig
    embedding: EmbeddingConfig


DEFAULT_CONFIG = IdentifierConfig(
    impostor_prior=ImpostorPrior((0.13, 0.12, 0.1, 0.19, 0.26), (0.14, 0.15, 0.17, 0.22, 0.2), 0.022),
    recalibrates_oversized_classes=False,  # a class has one template, whatever its image count
    fields=FieldParams(
        smoothing_taps=create_gaussian_taps(0.5),  # fine texture then cancels; 1 loses three points when half occluded
        pooling_taps=create_gaussian_taps(1.5, FIELD_STEP),
        magnitude_floor=0.09,
        signed_weight=0.7,
    ),
    # The best 30% of the pixels get weight 1, because that much of a face is visible under 60% occlusion.
    field_weights=FieldWeightParams(taps=create_gaussian_taps(2), reference_rank=156, min_reference=0.05),
    alignment=AlignmentConfig(),
    features=FeatureParams(
        smoothing_taps=create_gaussian_taps(0.5),
        narrow_taps=create_gaussian_taps(0.8),  # 1.2 loses one point under occlusion
        wide_taps=create_gaussian_taps(1.5),
        pattern_bins=create_bin_table(PATTERN_BINS, "uniform"),
        edge_saturation=0.02,  # about the typical magnitude in skin, so that the edge of an occluder does not dominate
        curvature_saturation=0.02,
    ),
    sampling=SamplingConfig(),
    augmentation=AugmentationConfig(),
    variation=VariationConfig(),
    subspace=SubspaceConfig(),
    templates=TemplateConfig(),
    reconstruction=ReconstructionParams(
        neighbor_weight=0.15,  # occluders are larger than a block
        reference_rank=42,  # the upper quartile
        min_reference=0.2,
        min_gain=0.05,
        max_similarity=0.6,  # 90% of the regions of unoccluded faces exceed it
        scale_rank=16,  # 30% of the blocks are visible under 60% occlusion
        midpoint=1.2,  # at 1, half of an unoccluded face would be discarded
        steepness=7.0,
        # Occluders leak into the reconstruction. Equal gains lose two points under a black square.
        reconstruction_gain=0.6,
        residual_gain=1.5,
    ),
    fusion=FusionConfig(),
    regions=RegionConfig(),
    embedding=EmbeddingConfig(),
)
