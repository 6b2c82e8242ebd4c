"""The SLF-RKR classifier."""

from typing import Any, Self

from sklearn.base import clone
from sklearn.utils import Tags

from fastrkr.backend import to_numpy
from fastrkr.coding.kernels import KERNELS
from fastrkr.estimators.base import Classifier
from fastrkr.estimators.slf import SLF
from fastrkr.features.block_detection import has_block_structure
from fastrkr.inputs.feature_source import FeatureFormat
from fastrkr.inputs.source import Source
from fastrkr.methods.options import RKROptions
from fastrkr.methods.rkr.method import FEATURES_HINT, RKRMethod
from fastrkr.plug_ins import Transformer


class RKR(RKROptions, Classifier):
    """Robust kernel representation of statistical local features (SLF-RKR), for faces that are already aligned.

    A probe is coded over the gallery, while blocks with a large residual, such as occluded ones, are down-weighted. A
    class's score is the fraction of the weighted probe that its images explain. In a gallery of over 3,000 images, each
    probe is coded over the 64 most similar ones, and all classes without one of those get the lowest score.

    Parameters
    ----------
    features : SLF, transformer or "precomputed", optional
        The default is `SLF()`. Any scikit-learn transformer of (N, height, width) uint8 frames is accepted, and its
        `block_sizes_` defines the blocks. With "precomputed", the inputs are arbitrary (N, D) features, not images.
    kernel : str or callable, default "intersection"
        "intersection" or "chi2", for histograms; "gaussian", with each block's bandwidth estimated from the gallery;
        "linear"; or a function(X, Y) that returns a (len(X), len(Y)) matrix, which is called once per block.
    penalty : str, default "l2"
        "l2", or "l1" for sparse coding.
    lam : float, optional
        The weight of the penalty. The defaults are the paper's: 0.1 for l2, and 0.005 for l1. Under occlusion the paper
        uses 0.1 for l1.
    tau : float, default 0.8
        The fraction of the blocks that are treated as inliers. The paper uses 0.6 under occlusion.
    max_iter : int, default 10
        The maximum number of iterations. 0 keeps all block weights at 1, which under l2 has a closed form and is
        several times faster.
    tol : float, default 0.001
        The relative squared change at which a probe with a close runner-up stops iterating. A probe whose best class
        has a large margin stops earlier.
    device : str, default "auto"
        "auto", "cpu", "cuda" or "cuda:N".
    block_sizes : sequence of int, optional
        The number of columns in each block of precomputed features. By default the features are one block, which raises
        an error if they evidently have a block structure.
    image_shape : (height, width), optional
        The shape that faces are resampled to. The default is the gallery's most common shape, scaled down to at most
        256 pixels on the longer side.
    operator : str, default "auto"
        How products with a gallery of up to 3,000 images are computed: "tables", "dense", or "auto" for the faster of
        the two. The results agree up to rounding.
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
    features_ : transformer
        The fitted clone of a custom transformer.
    """

    __module__ = "fastrkr"  # the public name, which pickles store
    _method_type = RKRMethod

    @property
    def _is_precomputed(self) -> bool:
        return isinstance(self.features, str) and self.features == "precomputed"

    @property
    def _needs_histograms(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel in KERNELS and KERNELS[self.kernel].needs_histograms

    def _get_method_options(self) -> dict[str, Any]:
        options = super()._get_method_options()
        if self._is_precomputed:
            if self.image_shape is not None:
                raise ValueError(f"image_shape is {self.image_shape!r}, but features is 'precomputed'; omit it.")
            return options | {"features": None}

        features = SLF() if self.features is None else self.features
        if isinstance(features, SLF) and not features._is_custom:
            return options | {"features": features._get_feature_params()}
        if not isinstance(features, Transformer) or isinstance(features, type):
            raise ValueError(f"features is {features!r}; {FEATURES_HINT}.")
        return options | {"features": clone(features, safe=False)}

    def _get_requested_device(self) -> str:
        """Return the device of the model and its SLF, which must not conflict: features are computed on it."""
        devices = {self.device, self.features.device if isinstance(self.features, SLF) else "auto"} - {"auto"}
        if len(devices) > 1:
            raise ValueError(f"device is {self.device!r}, but features.device differs; set it only on the RKR.")
        return devices.pop() if devices else "auto"

    def _check_source(self, source: Source[Any]) -> None:
        if not (self._is_precomputed and self.block_sizes is None and self.max_iter and len(source)):
            return

        is_counts = source.items.dtype.kind in "iu" and self._needs_histograms
        if (is_counts and self.tau != RKROptions.tau) or has_block_structure(
            to_numpy(source.items[:: len(source) // 64 + 1])
        ):
            raise ValueError(
                "block_sizes is None, so these features would be one block, and no part of a probe could be "
                "down-weighted. Pass block_sizes, such as an SLF's block_sizes_, or use RKR(SLF()); to use a single "
                f"block, pass block_sizes=[{source.items.shape[1]}]."
            )

    @classmethod
    def _from_method_options(cls, options: dict[str, Any]) -> Self:
        features = options["features"]
        if features is None or isinstance(features, dict):
            features = SLF(**features) if features else "precomputed"
        return cls(**options | {"features": features})

    @property
    def features_(self) -> Transformer:
        """The fitted clone of a custom transformer."""
        if "features" not in self._gallery.method.plug_ins:
            raise AttributeError("features_ exists only if features is a custom transformer")
        return self._gallery.method.plug_ins["features"].plug_in

    @property
    def n_features_in_(self) -> int:
        if not isinstance(self._gallery.input_format, FeatureFormat):
            raise AttributeError("n_features_in_ exists only with features='precomputed'")
        return self._gallery.input_format.shape[0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self._is_precomputed:
            tags.input_tags.two_d_array = True
            tags.input_tags.three_d_array = False
            tags.input_tags.positive_only = self._needs_histograms
        return tags
