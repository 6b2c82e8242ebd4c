"""Face detection, and the use of detected tilts."""

import os
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image
from scipy import ndimage

from bench.scenes import compute_iou
from fastrkr import RKR, Identifier, detect
from fastrkr.detection import tiles, yunet
from fastrkr.inputs.boxes import TiltedBoxes
from tests.commands import parse_rows, run_cli, write_png
from tests.conftest import require_module
from tests.gallery_files import read_array
from tests.photos import create_group_photo, load_astronaut


@pytest.fixture(params=["HOG", "YuNet"])
def detector_path(request):
    """Return the path of a YuNet model, or None for dlib's HOG detector."""
    if request.param == "HOG":
        require_module("dlib")
        return None
    if not os.environ.get("FASTRKR_YUNET"):
        pytest.skip("set FASTRKR_YUNET to a YuNet file")
    require_module("cv2")
    return os.environ["FASTRKR_YUNET"]


def test_detects_faces_of_any_size_with_and_without_tiling(monkeypatch, detector_path):
    locations = (130, 170, 450), (800, 400, 120), (1200, 430, 60), (1400, 50, 38)
    photo, expected = create_group_photo((1500, 900), locations)
    for max_tile_pixels in (10**7, 500_000):
        monkeypatch.setattr(tiles, "_MAX_TILE_PIXELS", max_tile_pixels)
        boxes = detect(photo, detector_path)
        assert boxes.shape == (4, 4)
        assert compute_iou(boxes, expected).diagonal().min() > 0.6


def test_all_input_types_give_equal_boxes(tmp_path, detector_path):
    photo = load_astronaut()
    expected = detect(photo, detector_path)
    path = tmp_path / "a.png"
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo.rotate(90, expand=True).save(path, exif=exif)

    with open(path, "rb") as file:
        for image in (np.asarray(photo), path, path.read_bytes(), file):
            assert_array_equal(detect(image, detector_path), expected)
    assert compute_iou(detect(np.asarray(photo.convert("L")) * 200.0, detector_path), expected).item() > 0.8


def test_image_without_face_gives_no_boxes_and_invalid_image_raises(tmp_path, detector_path):
    for image in (require_module("skimage.data").grass(), np.zeros((3, 900), np.uint8), np.zeros((0, 0))):
        assert detect(image, detector_path).shape == (0, 4)
    for invalid_image in (None, b"text", tmp_path / "missing.png", np.full((50, 50), np.nan)):
        with pytest.raises(ValueError, match="image is invalid"):
            detect(invalid_image, detector_path)


@pytest.mark.parametrize("tilt", [-30, 30])
def test_detector_estimates_tilt(detector_path, tilt):
    photo = load_astronaut().rotate(-tilt, Image.Resampling.BICUBIC, center=(223, 122))
    assert detect(photo, detector_path).tilts[0] == pytest.approx(tilt, abs=14)


def test_yunet_landmarks_determine_box_and_tilt(monkeypatch, tmp_path):
    require_module("cv2")
    detection = [0, 0, 90, 127, 120, 80, 120, 120, 100, 100, 80, 85, 80, 115, 0.9]  # rotated, with the chin on the left
    network = SimpleNamespace(setInputSize=lambda size: None, detect=lambda image: (1, np.float32([detection])))
    monkeypatch.setattr(yunet.YuNetDetector, "_get_network", lambda self: network)
    monkeypatch.setattr(yunet, "_TILT_GAIN", 1)
    (tmp_path / "y.onnx").touch()

    boxes = detect(np.zeros((200, 200), np.uint8), tmp_path / "y.onnx")
    assert (boxes.tolist(), boxes.tilts.tolist()) == ([[48, 36, 116, 127]], [90])


@pytest.mark.parametrize(
    ("name", "message"),
    [("missing.onnx", "does not exist"), ("known/a/1.png", "not a YuNet"), ("empty.onnx", "not a YuNet")],
)
def test_invalid_detector_file_fails_before_enrollment(tmp_path, faces, name, message):
    require_module("cv2")
    write_png(tmp_path / "known/a/1.png", faces.images[0])
    (tmp_path / "empty.onnx").touch()

    result = run_cli("enroll", tmp_path / "g.rkr", tmp_path / "known", "--detector", tmp_path / name, exit_code=2)
    assert message in result.stderr
    assert not (tmp_path / "g.rkr").exists()


def test_concurrent_threads_restore_opencv_log_level():
    logging = require_module("cv2").utils.logging

    def get_suppressed_level(_):
        with yunet._suppress_logging(logging):
            time.sleep(0.002)
            return logging.getLogLevel()

    original_level = logging.getLogLevel()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(get_suppressed_level, range(16))) == {logging.LOG_LEVEL_SILENT}
    assert logging.getLogLevel() == original_level != logging.LOG_LEVEL_SILENT


def test_indexing_and_pickling_boxes_preserve_tilts():
    boxes = TiltedBoxes.from_rows(np.arange(15.0).reshape(3, 5))
    assert boxes[1].tilts == 9
    assert boxes[::2].tilts.tolist() == [4, 14]
    assert boxes[boxes[:, 0] > 7].tilts.tolist() == [14]
    assert list(boxes)[2].tilts == 14
    assert_array_equal(pickle.loads(pickle.dumps(boxes)).tilts, boxes.tilts)
    assert type(boxes * 2) is type(boxes[:, :2]) is np.ndarray
    assert boxes[0][1] == boxes[0, 1] == 1


@pytest.mark.parametrize("model_type", [Identifier, RKR])
def test_tilted_box_is_cropped_upright(device, faces, model_type):
    model = model_type(false_accept_rate=None, device=device).fit(faces.images[:12:2], faces.labels[:12:2])
    photo = np.pad(faces.probes[3], 60, "edge")
    upright = model.identify([photo], (60, 60, 84, 96))

    tilt = 50
    rotated_photo = ndimage.rotate(photo, -tilt, reshape=False, mode="nearest")
    tilted = model.identify([rotated_photo], TiltedBoxes.from_rows(np.array([[60, 60, 84, 96, tilt]])))
    assert tilted.labels[0, 0] == 1
    assert tilted.scores[0, 0] > 0.7 * upright.scores[0, 0]

    if model_type is Identifier:
        center = (np.array(photo.shape[::-1]) - 1) / 2
        cosine, sine = np.cos(np.radians(tilt)), np.sin(np.radians(tilt))
        rotation = np.array([[cosine, -sine], [sine, cosine]])
        eye = 25, 35, 1
        expected = center + rotation @ (upright.transforms[0] @ eye - center)
        assert_allclose(tilted.transforms[0] @ eye, expected, atol=1.5)


def test_cli_enrolls_and_identifies_detected_faces(tmp_path, monkeypatch, detector_path):
    monkeypatch.chdir(tmp_path)
    options = ["--detector", detector_path] if detector_path else ["--detect"]
    group_photo, _ = create_group_photo((500, 250), [(50, 60, 100), (300, 60, 100)])
    write_png("photos/a/one.png", np.asarray(load_astronaut().rotate(25)))
    write_png("photos/a/two.png", np.asarray(group_photo))
    write_png("photos/a/none.png", require_module("skimage.data").grass())

    stderr = run_cli("enroll", "g.rkr", "photos", *options, exit_code=1).stderr
    assert "two.png: it has 2 faces" in stderr
    assert "Added 1 images" in stderr
    assert read_array("g.rkr", "tilts")[0] < -10

    rows = parse_rows(run_cli("identify", "g.rkr", "photos", *options))
    assert [(row["label"], row["error"]) for row in rows] == [("", "no face was found"), *[("a", "")] * 3]
    assert abs(int(rows[2]["x"]) - int(rows[3]["x"])) == pytest.approx(250, abs=8)
