"""Drop-in replacements for parts of scikit-image, OpenCV and scikit-learn: equal results, faster, on a CPU or a GPU."""

from fastrkr.compat.chi2 import additive_chi2_kernel, chi2_kernel
from fastrkr.compat.lbp import local_binary_pattern
from fastrkr.compat.lbph import LBPHFaceRecognizer, LBPHFaceRecognizer_create

__all__ = [
    "LBPHFaceRecognizer",
    "LBPHFaceRecognizer_create",
    "additive_chi2_kernel",
    "chi2_kernel",
    "local_binary_pattern",
]
