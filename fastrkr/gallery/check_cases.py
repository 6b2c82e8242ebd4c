"""The self-test cases of the three methods, which also cover the kernels that only they use."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fastrkr import synthetic
from fastrkr.backend import get_backend, get_namespace, to_device
from fastrkr.check.runner import Case, Suite, repeat_items
from fastrkr.device_selection import DeviceSelection
from fastrkr.gallery.enrollment import GalleryConfig, enroll_samples
from fastrkr.gallery.identification import score_source
from fastrkr.gallery.matches import Matches
from fastrkr.inputs.image_source import ImageSource
from fastrkr.methods.base import Method
from fastrkr.methods.identifier.kernels import get_kernels
from fastrkr.methods.identifier.method import IdentifierMethod
from fastrkr.methods.mrr import MRRMethod
from fastrkr.methods.rkr.method import RKRMethod
from fastrkr.ops.check_cases import KERNEL_SUITE, REFERENCE_ITEM_COUNT
from fastrkr.typing import Array

_SLF_PARAMS = {
    **{"levels": ((5, 4),), "n_bins": 16, "radius": 2, "pattern": "lbp", "pooling": "max"},
    **dict.fromkeys(("sub_blocks", "box_ratios", "bfld")),
}


def _create_rescoring_case(item_count: int) -> Case:
    """The galleries of the other cases are too small for a shortlist."""
    rng = np.random.default_rng(0)
    vectors = rng.random((item_count, 128), np.float32)
    templates = rng.integers(-127, 128, (21, 128), np.int8)
    scales = rng.random(21, np.float32) / 1000
    candidates = np.tile(np.arange(21), (item_count, 1))

    def rescore(device_vectors: Array) -> Array:
        products = get_namespace(device_vectors).zeros(candidates.shape, np.float32)
        arrays = map(get_backend(products).get_constant, (candidates, templates, scales))
        get_kernels(products).rescore_candidates(products, *arrays, device_vectors)  # type: ignore[call-arg]
        return products

    expected = vectors[:REFERENCE_ITEM_COUNT].astype(np.float64) @ (templates * scales[:, None]).T
    return Case("shortlist rescoring", lambda device: partial(rescore, to_device(vectors, device)), expected, 1e-3)


def _generate_cases(item_count: int) -> Iterator[Case]:
    """A method's output is each probe's label, followed by its score, which is compared only between devices."""
    yield _create_rescoring_case(item_count)

    images, labels = synthetic.faces(3 if item_count < 100 else 20, 6)
    is_enrolled = np.arange(len(images)) % 6 < 3
    probes = repeat_items(synthetic.occlude(images[~is_enrolled], 0.05, np.random.default_rng(0))[::2], item_count)
    expected = repeat_items(labels[~is_enrolled][::2], item_count)[:, None]

    def prepare(method: Method[Any], device: str) -> Callable[[], Array]:
        config = GalleryConfig(method, DeviceSelection(device))
        gallery = enroll_samples(ImageSource(images[is_enrolled]), labels[is_enrolled], config, strict=True).gallery

        def identify() -> Array:
            matches = Matches.concatenate(list(score_source(gallery, ImageSource(probes), 1)))
            return np.concatenate([matches.labels, matches.scores], axis=1)

        return identify

    for method in (
        RKRMethod(_SLF_PARAMS, false_accept_rate=None),
        MRRMethod(false_accept_rate=None),
        IdentifierMethod(None),
    ):
        # The tolerance is wide because rounding can flip the stopping rule or the number of crops.
        yield Case(method.name, partial(prepare, method), expected, 0.05)


GALLERY_SUITES = KERNEL_SUITE, Suite("methods", _generate_cases)
"""The suites that a GPU must pass before it holds a gallery."""
