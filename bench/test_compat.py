"""Each drop-in replacement, compared with the function that it replaces."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import pairwise

from bench import peers
from fastrkr import compat, ops
from fastrkr.alignment import similarity

WARP = "fastrkr `ops.warp`"
OPENCV_WARP = "`cv2.warpAffine`"


@pytest.fixture(params=[False, True], ids=["fastrkr", "peer"])
def is_peer(request):
    return request.param


@pytest.mark.parametrize(
    "method", ["default", pytest.param("uniform", marks=pytest.mark.long), pytest.param("var", marks=pytest.mark.long)]
)
@pytest.mark.parametrize("workload", ["512x512", "500 of 96x84", pytest.param("8x8", marks=pytest.mark.long)])
def test_local_binary_pattern(timed, batch, is_peer, method, workload):
    skimage = pytest.importorskip("skimage")
    images = {
        "512x512": skimage.data.camera()[None],
        "500 of 96x84": batch.probes[:500],
        "8x8": batch.probes[:1, :8, :8].copy(),
    }[workload]
    skimage_lbp = partial(skimage.feature.local_binary_pattern, P=8, R=1, method=method)
    fastrkr_lbp = partial(compat.local_binary_pattern, P=8, R=1, method=method)
    if len(images) == 1:
        function = partial(skimage_lbp if is_peer else fastrkr_lbp, images[0])
    else:
        function = partial(peers.map_parallel, skimage_lbp, images) if is_peer else partial(fastrkr_lbp, images)

    name = "scikit-image" if is_peer else "fastrkr `local_binary_pattern`"
    targets = {"scikit-image": {"8x8": 1, "512x512": 10}.get(workload, 35)}
    rounds = 300 if workload == "8x8" else 7
    codes = timed(f"LBP `{method}`, {workload}", name, function, len(images), "images", targets, rounds)
    assert_array_equal(np.reshape(codes, images.shape)[0], skimage_lbp(images[0]))


@pytest.mark.parametrize(
    ("workload", "target"),
    [("one probe", 5), ("a batch", 20), pytest.param("2 images of 16x16", 1, marks=pytest.mark.long)],
)
def test_lbph(timed, batch, is_peer, workload, target):
    pytest.importorskip("cv2")
    gallery = batch.gallery
    labels = batch.labels
    probes = batch.probes[: 200 if is_peer else 2000]
    if workload == "2 images of 16x16":
        gallery = gallery[:2, :16, :16].copy()
        labels = labels[:2]
        probes = probes[:, :16, :16].copy()

    model = peer = peers.train_opencv_lbph(gallery, labels)
    if not is_peer:
        model = compat.LBPHFaceRecognizer_create(2, device="cpu")
        model.train(gallery, labels)

    name = "OpenCV LBPH" if is_peer else "fastrkr LBPH"
    run_benchmark = partial(timed, f"LBPH, {workload}", name, unit="probes", targets={"OpenCV LBPH": target})
    if workload != "a batch":
        results = run_benchmark(lambda: [model.predict(probe) for probe in probes[:20]], 20, rounds=9)
    elif is_peer:
        results = run_benchmark(lambda: peers.map_parallel(model.predict, probes), len(probes), rounds=3)
    else:
        results = np.transpose(run_benchmark(lambda: model.predict_batch(probes), len(probes)))
    assert_allclose(results[:5], [peer.predict(probe) for probe in probes[:5]], rtol=1e-5)


@pytest.mark.long
def test_chi2_call_overhead(timed, is_peer):
    x = np.arange(12.0).reshape(3, 4)
    kernel = (pairwise if is_peer else compat).additive_chi2_kernel
    name = "scikit-learn" if is_peer else "fastrkr `additive_chi2_kernel`"
    result = timed("Chi-square, 3x4", name, lambda: kernel(x), 1, "calls", {"scikit-learn": 1}, 300)
    assert_allclose(result, pairwise.additive_chi2_kernel(x))


@pytest.fixture
def cv2():
    return pytest.importorskip("cv2")


def test_warp_batch(timed, cv2, batch, is_peer):
    images = batch.probes[:1000, 8:-8, 10:-10].astype(np.float32)
    params = np.random.default_rng(0).normal([[0], [1], [0], [0]], [[0.1], [0.05], [3], [3]], (4, 1000))
    transforms = similarity.create_centered((80, 64), (80, 64), *params)

    def warp_with_opencv(index):
        return cv2.warpAffine(images[index], transforms[index], (64, 80), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)

    name, function = WARP, partial(ops.warp, images, transforms, (80, 64))
    if is_peer:
        name, function = OPENCV_WARP, partial(peers.map_parallel, warp_with_opencv, range(1000))
    warped = timed("Warp, 80x64 float32", name, function, 1000, "images", {OPENCV_WARP: 2}, 31)
    assert abs(warped[7] - warp_with_opencv(7)).mean() < 0.1


@pytest.mark.parametrize(
    "shape",
    [(256, 256), *(pytest.param(shape, marks=pytest.mark.long) for shape in ((80, 64), (96, 84), (1080, 1920)))],
    ids=str,
)
def test_warp_one_image_per_call(timed, cv2, batch, is_peer, shape):
    image = cv2.resize(batch.probes[0], shape[::-1]).astype(np.float32)
    transform = similarity.create_centered(shape, shape, 0.1, 1.03, 2, 1)[0]
    call_count = 1 + 1_000_000 // image.size

    def warp_with_fastrkr():
        for _ in range(call_count):
            warped = ops.warp(image[None], transform, shape)
        return warped[0]

    def warp_with_opencv():
        for _ in range(call_count):
            warped = cv2.warpAffine(image, transform, shape[::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        return warped

    group = f"Warp, one {shape[0]}x{shape[1]} per call"
    name, function = (OPENCV_WARP, warp_with_opencv) if is_peer else (WARP, warp_with_fastrkr)
    warped = timed(group, name, function, call_count, "images", {OPENCV_WARP: 1}, 31)
    assert abs(warped - warp_with_opencv()).mean() < 0.1


@pytest.mark.long
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(("count", "shape"), [(500, (112, 112)), (1, (1080, 1920))], ids=str)
def test_warp_color_images(timed, cv2, batch, is_peer, count, shape, dtype):
    """`ops.warp` returns float32 for either dtype, whereas OpenCV keeps uint8."""
    images = np.stack([cv2.resize(np.dstack(batch.probes[i : i + 3]), shape[::-1]) for i in range(count)]).astype(dtype)
    transform = similarity.create_centered(shape, shape, 0.1, 1.03, 2, 1)[0]

    def warp_with_opencv(image):
        return cv2.warpAffine(image, transform, shape[::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)

    name, function = WARP, partial(ops.warp, images, transform, shape)
    if is_peer and count > 1:
        name, function = OPENCV_WARP, partial(peers.map_parallel, warp_with_opencv, images)
    elif is_peer:
        name, function = OPENCV_WARP, lambda: [warp_with_opencv(images[0])]
    warped = timed(f"Warp, {count} of {shape[0]}x{shape[1]}x3 {dtype}", name, function, count, "images", rounds=15)
    assert abs(np.float32(warped[0]) - warp_with_opencv(images[0])).mean() < 0.5
