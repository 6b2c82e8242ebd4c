"""The default classifier: alignment, feature extraction and robust coding."""

from fastrkr.estimators.base import Classifier
from fastrkr.methods.identifier.method import IdentifierMethod
from fastrkr.methods.options import IdentifierOptions


class Identifier(IdentifierOptions, Classifier):
    """A face classifier that is robust to occlusion, poor lighting and loose crops, and needs no tuning.

    Each probe is aligned, coded robustly over the gallery's variation, and compared with one template per class. An
    ambiguous probe is also scored unaligned, and under four other alignments. A class's score is its cosine similarity
    to the probe, minus the mean of the next five classes: about 0 for an unrelated class, and 0.1 to 0.7 for a match.
    A mask, a background or a light that the class's images share with the probe is discounted.

    Parameters
    ----------
    false_accept_rate : float or None, default 0.01
        The fraction of impostors (probes of no enrolled class) that may be accepted, at most 0.5. None accepts every
        probe and skips calibration, which takes about half of the time of `fit`.
    align : bool, default True
        False skips alignment, for crops that are already aligned.
    embedder : callable, optional
        A trained network for embedding fusion, such as `fastrkr.embedders.Dlib`. It maps (N, 144, 132) uint8 crops to
        (N, d) floats. It is called only for unoccluded probes with an ambiguous score, and may raise a score above 1.
    device : str, default "auto"
        "auto", "cpu", "cuda" or "cuda:N".
    memory_budget : float, optional
        The working memory for probes, in bytes. The default is 512 MiB on the CPU, and half of the free memory on a
        GPU. A chunk always has at least 16 probes per thread.

    Attributes
    ----------
    classes_ : (C,) array
        The class labels, sorted.
    threshold_ : float
        The minimum accepted score. It is derived from `false_accept_rate`, and is read-only.
    images_ : list of EnrolledImage
        The enrolled images, each with its source file.
    image_shape_ : (height, width)
        The shape that faces are resampled to.
    device_ : str
        The device in use.
    """

    __module__ = "fastrkr"  # the public name, which pickles store
    _method_type = IdentifierMethod
