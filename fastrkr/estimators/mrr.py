"""The MRR classifier."""

from fastrkr.estimators.base import Classifier
from fastrkr.methods.mrr import MRRMethod
from fastrkr.methods.options import MRROptions


class MRR(MRROptions, Classifier):
    """Misalignment-robust representation (MRR): aligns each probe to the whole gallery at once, then codes its pixels.

    `fit` aligns the gallery images jointly by RASL. A probe is aligned to the gallery's principal components, and then
    to those of its best candidate classes, both under an l1 loss. Unlike in the paper, illumination is normalized
    first, and the coarse search is initialized by a grid search. A class's score is 1 minus the fraction of the probe
    that it leaves unexplained.

    Parameters
    ----------
    eta1 : int, default 25
        The number of principal components in the coarse search.
    eta2 : int, default 40
        The number of principal components in the fine search.
    n_candidates : int, default 25
        The number of candidate classes in the fine search, which is S in the paper.
    lam : float, default 0.01
        The weight of the l2 penalty on the coefficients.
    loss : str, default "l2"
        The coding loss: "l2", or "l1" for occluded faces.
    device : str, default "auto"
        "auto", "cpu", "cuda" or "cuda:N".
    false_accept_rate : float or None, default 0.01
        The fraction of impostors (probes of no enrolled class) that may be accepted, at most 0.5. None accepts every
        probe and skips calibration, which takes about half of the time of `fit`.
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
    _method_type = MRRMethod
