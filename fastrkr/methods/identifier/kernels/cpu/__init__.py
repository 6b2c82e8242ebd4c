"""`Identifier`'s Numba kernels."""

from fastrkr.methods.identifier.kernels.cpu.features import extract_block_features
from fastrkr.methods.identifier.kernels.cpu.field_alignment import align_fields
from fastrkr.methods.identifier.kernels.cpu.fusion import accumulate_crops, normalize_dot_products
from fastrkr.methods.identifier.kernels.cpu.orientation_fields import compute_orientation_fields
from fastrkr.methods.identifier.kernels.cpu.reconstruction import attenuate_blocks, reconstruct_blocks
from fastrkr.methods.identifier.kernels.cpu.regions import compare_regions
from fastrkr.methods.identifier.kernels.cpu.rescoring import rescore_candidates
