"""Alignment of 80x64 faces to a template, and `MRR`.

ECC has no similarity model, so it fits six parameters where `ops.align` fits four.
"""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pytest

from bench import protocols
from bench.models import MinAccuracy
from bench.numpy_mrr import NumpyMRR
from bench.peers import map_parallel
from fastrkr import MRR, ops, synthetic
from fastrkr.alignment import similarity
from tests.internals import get_gallery, get_matcher
from tests.reference import compute_corner_errors

SHAPE = (80, 64)
GROUP = "Alignment, 80x64"
ECC = "`cv2.findTransformECC`"
NUMPY = "float32 NumPy"


class AlignmentData(NamedTuple):
    template: np.ndarray
    images: np.ndarray
    expected_transforms: np.ndarray


@cache
def generate_alignment_data():
    """Return a template and 1,000 noisy copies, rotated by up to 5 degrees, scaled by 5% and shifted by 3 pixels."""
    rng = np.random.default_rng(0)
    face = protocols.load_speed_data().split.gallery[:1].astype(np.float32)
    angle, scale, dx, dy = rng.uniform(-1, 1, (4, 1000))
    transforms = similarity.create_centered(SHAPE, SHAPE, np.radians(5) * angle, 1 + 0.05 * scale, 3 * dx, 3 * dy)
    image_to_face = similarity.compose(similarity.create_centered(SHAPE, (96, 84)), similarity.invert(transforms))
    images = ops.warp(face.repeat(1000, 0), image_to_face, SHAPE)
    noise = 2 * rng.standard_normal(images.shape, np.float32)
    return AlignmentData(face[0, 8:-8, 10:-10].copy(), images + noise, transforms)


def check_corner_errors(add_note, name, transforms):
    """Report the corner errors of the implementation `name`, and assert a bound on their median."""
    expected = generate_alignment_data().expected_transforms[: len(transforms)]
    errors = compute_corner_errors(np.array(transforms), expected, SHAPE)
    add_note(f"{name}: corner error {np.median(errors):.3f} px (median), {np.quantile(errors, 0.99):.3f} (99%).")
    # The medians are up to 0.032 pixels for `ops.align` and 0.137 for OpenCV, on Yale B and on generated faces.
    assert np.median(errors) < (0.15 if "cv2" in name else 0.035)


def get_ecc_criteria(cv2):
    """Return OpenCV's default termination criteria."""
    return cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-3


def test_align(timed, add_note):
    template, images, _ = generate_alignment_data()
    targets = {ECC: 5, "`cv2.findTransformECCMultiScale`": 5}
    result = timed(GROUP, "fastrkr `ops.align`", lambda: ops.align(images, template), 1000, "images", targets, 9)
    check_corner_errors(add_note, "`ops.align`", result.transforms)


@pytest.mark.parametrize(
    "function_name", ["findTransformECC", pytest.param("findTransformECCMultiScale", marks=pytest.mark.long)]
)
def test_ecc(timed, add_note, function_name):
    cv2 = pytest.importorskip("cv2")
    template, images, _ = generate_alignment_data()
    options = cv2.MOTION_AFFINE, get_ecc_criteria(cv2)
    if function_name.endswith("MultiScale"):
        params = cv2.ECCParameters()
        params.criteria = get_ecc_criteria(cv2)
        params.nlevels = 2
        options = (params,)

    def align_image(image):
        return getattr(cv2, function_name)(template, image, np.eye(2, 3, dtype=np.float32), *options)[1]

    name = f"`cv2.{function_name}`"
    transforms = timed(GROUP, name, lambda: map_parallel(align_image, images), 1000, "images")
    check_corner_errors(add_note, name, transforms)


@pytest.mark.long
@pytest.mark.parametrize("name", ["fastrkr `ops.align`", "fastrkr `ops.align` from the same start", ECC])
def test_align_one_image_per_call(timed, add_note, name):
    cv2 = pytest.importorskip("cv2")
    template, images, _ = generate_alignment_data()
    criteria = get_ecc_criteria(cv2)

    def align_image(image):
        identity = np.eye(2, 3, dtype=np.float32)
        if name == ECC:
            return cv2.findTransformECC(template, image, identity, cv2.MOTION_AFFINE, criteria)[1]
        return ops.align(image[None], template, identity if name.endswith("start") else None).transforms[0]

    group = "Alignment, one image per call"
    transforms = timed(group, name, lambda: list(map(align_image, images[:200])), 200, "images", {ECC: 1}, 9)
    check_corner_errors(add_note, f"{name.removeprefix('fastrkr ')}, one per call", transforms)


@pytest.fixture(scope="module")
def mrr_model():
    """Return an `MRR` with the same number of images in each class, which `NumpyMRR` requires."""
    split = protocols.load_speed_data().split
    classes, images_per_class = np.unique(split.labels, return_counts=True)
    rows = np.concatenate([np.flatnonzero(split.labels == label)[: images_per_class.min()] for label in classes])
    return MRR(n_candidates=10, device="cpu").fit(split.gallery[rows], split.labels[rows])


@pytest.mark.parametrize("name", ["fastrkr `MRR`", NUMPY])
def test_mrr(timed, mrr_model, name):
    split = protocols.load_speed_data().split
    probes = synthetic.displace(np.tile(split.probes, (2, 1, 1)), dx=5, dy=5)
    predict = partial(mrr_model.predict, probes)
    if name == NUMPY:
        peer = NumpyMRR(get_matcher(mrr_model).coder.gallery, get_gallery(mrr_model).enrollment.labels, 10)

        def predict():
            return np.concatenate(map_parallel(peer.predict, np.array_split(probes, 32)))

    check = {"truth": np.tile(split.truth, 2), "min_accuracy": MinAccuracy(0.97, 0.995).get_value()}
    timed("Shifted probes", name, predict, len(probes), "probes", {NUMPY: 2}, 3, **check)
