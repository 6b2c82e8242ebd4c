"""The shapes that `Identifier`'s kernels are compiled for, and the records that they read and write."""

from typing import NamedTuple

from fastrkr.typing import Array, HostArray

BLOCK_GRID = 8, 7
"""The rows and columns of 12x12 blocks in a face."""
BLOCK_COUNT = BLOCK_GRID[0] * BLOCK_GRID[1]
EDGE_CHANNELS = 16
"""Eight directions, clockwise from east: first where the band-pass image is positive, then where it is not."""
CURVATURE_CHANNELS = 8
"""Four orientations, clockwise from east, each as a valley and then as a ridge."""
PATTERN_BINS = 59
FEATURES_PER_BLOCK = 4 * (EDGE_CHANNELS + CURVATURE_CHANNELS) + PATTERN_BINS
"""A block holds the edges of its four cells in row-major order, then their curvatures, then its binary patterns."""
FIELD_STEP = 3
"""Frame pixels per pixel of an orientation field."""
FIELD_SHAPE = 32, 28
"""The region of an orientation field that is aligned."""


class FeatureParams(NamedTuple):
    """Each array of taps is float32, with an odd length of at most 9."""

    smoothing_taps: HostArray
    """The blur applied before binary patterns."""
    narrow_taps: HostArray
    """The blur applied before curvatures. Edges are computed on its difference from the wide blur."""
    wide_taps: HostArray
    pattern_bins: HostArray
    """(256,) uint8: the bin of each binary pattern."""
    edge_saturation: float
    """The magnitude at which an edge has weight 0.5."""
    curvature_saturation: float


class FieldParams(NamedTuple):
    smoothing_taps: HostArray
    """Exactly 3 float32 taps, applied before the gradient."""
    pooling_taps: HostArray
    """Exactly 9 float32 taps, centered on each pixel of the field."""
    magnitude_floor: float
    """The fraction of the median squared gradient that is added to each squared gradient before normalization."""
    signed_weight: float
    """The weight of the first two channels."""


class FieldWeightParams(NamedTuple):
    taps: HostArray
    """Exactly 11 float32 taps, over which the local cosine is taken."""
    reference_rank: int
    """The index of the cosine that gets weight 1, among the sorted cosines of every other row and column."""
    min_reference: float


class ReconstructionParams(NamedTuple):
    """Ranks are indices into a face's 56 sorted block values. `Kernels.reconstruct_blocks` has the formula."""

    neighbor_weight: float
    """The weight of each neighboring block in a local mean, along each axis. Edges are replicated."""
    reference_rank: int
    min_reference: float
    min_gain: float
    max_similarity: float
    scale_rank: int
    midpoint: float
    steepness: float
    reconstruction_gain: float
    residual_gain: float


class Reconstruction(NamedTuple):
    features: Array
    """(P, 56, d): the faces, with low-weight blocks replaced by their reconstruction."""
    residual_energies: Array
    """(P,): the squared norm of the weighted residual, plus 0.01."""
    block_weights: Array
    """(P, 56)."""
    residual_scales: Array
    """(P,): the scaled residual at `scale_rank`, plus 0.0001."""


class CropScores(NamedTuple):
    """The comparison of M crops with C classes."""

    cosines: Array
    """(M, C)."""
    best_classes: Array
    best_cosines: Array
    block_weights: Array
    residual_scales: Array
    features: Array
    """(M, 56, d): the crops' features before reconstruction."""
    transforms: Array


class WeightedCrops(NamedTuple):
    """M crops to add to a `FusionState`, which describes the fields."""

    log_weights: Array
    cosines: Array
    block_weights: Array
    alignment_factors: Array
    """(M,) for aligned crops, and empty for unaligned ones."""
    features: Array
    transforms: Array


class FusionState(NamedTuple):
    """The fusion of the crops that have been scored for each of P probes. Arrays are float32 unless stated."""

    crop_counts: Array
    """(P,) int32. While it is 0, the other arrays are uninitialized."""
    cosines: Array
    """(P, C): the weighted mean over the crops."""
    block_weights: Array
    """(P, 56): the weighted mean over the crops."""
    margins: Array
    """(P,): the highest cosine minus the second highest, each taken as at least zero."""
    total_log_weights: Array
    """(P,): the logarithm of the sum of the crops' weights."""
    best_log_weights: Array
    """(P,). This field and the following ones describe the crop with the highest weight."""
    alignment_factors: Array
    """(P,): exp(-alignment_penalty) of the crop's best class, or 1 for an unaligned crop."""
    is_unaligned: Array
    """(P,) bool."""
    features: Array
    transforms: Array


class RegionTables(NamedTuple):
    """The face regions, and the ridge coding of the mean faces of C classes over `rank` atoms."""

    membership: Array
    """(56, regions): 1 where a block belongs to a region, and otherwise 0."""
    inverses: Array
    """(regions, rank, rank), symmetric: they map a region's dot products with the atoms to its coefficients."""
    centered_mean_face: Array
    """(56, d)."""
    mean_face_energies: Array
    """(regions,): the squared norm of `centered_mean_face` in each region."""
    coefficients: Array
    """This field and the following ones are those of `ClassTemplates`."""
    residuals: Array
    residual_quantization_scales: Array
    region_coefficients: Array
    region_residual_norms: Array
