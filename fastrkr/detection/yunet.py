"""The YuNet face detector, run by OpenCV. The user supplies the model file."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from fastrkr.concurrency import register_fork_lock
from fastrkr.detection.tiles import create_face_boxes
from fastrkr.typing import HostArray

_DOWNLOAD_HINT = "download onnx/yunet_n_dynamic.onnx from https://github.com/ShiqiYu/libfacedetection.train"
_MAX_FILE_BYTES = 64 << 20  # YuNet files are under 1 MB
_MIN_SCORE = 0.65  # OpenCV's default of 0.9 misses a third of the faces that are tilted by 30 degrees
_UPWARD_SHIFT = 0.05  # from the landmarks' center to the box's, so that both have the same mean on LFW
_TILT_GAIN = 1.4  # the landmarks rotate less than the face does

_thread_state = threading.local()  # a network stores its current image, so it is not thread-safe
_log_level_lock = register_fork_lock(threading.Lock())


@contextmanager
def _suppress_logging(logging: Any) -> Iterator[None]:
    """Disable OpenCV's logging. The level is process-wide, so a lock serializes the threads that change it."""
    with _log_level_lock:
        level = logging.getLogLevel()
        logging.setLogLevel(logging.LOG_LEVEL_SILENT)
        try:
            yield
        finally:
            logging.setLogLevel(level)


class YuNetDetector:
    accepts_color = True
    max_face_width = 320.0

    def __init__(self, path: Path) -> None:
        if find_spec("cv2") is None:
            raise ImportError("YuNet requires OpenCV, which fastrkr's 'opencv' extra installs.")
        if not path.is_file():
            raise FileNotFoundError(f"The detector {path} does not exist; {_DOWNLOAD_HINT}.")

        file_stat = path.stat()
        self.path = path.absolute()
        self.cache_key = self.path, file_stat.st_mtime_ns, file_stat.st_size
        if file_stat.st_size > _MAX_FILE_BYTES:
            raise self._create_format_error()
        self._get_network()

    def _create_format_error(self) -> ValueError:
        return ValueError(f"The detector {self.path} is not a YuNet model with a dynamic input size; {_DOWNLOAD_HINT}.")

    def _get_network(self) -> Any:
        if getattr(_thread_state, "cache_key", None) != self.cache_key:
            cv2 = import_module("cv2")
            try:
                weights = np.fromfile(self.path, np.uint8)  # OpenCV cannot open every path on Windows
                with _suppress_logging(cv2.utils.logging):  # OpenCV 5 warns about its default settings
                    network = cv2.FaceDetectorYN.create("onnx", weights, np.empty(0, np.uint8), (96, 64), _MIN_SCORE)
                    network.detect(np.zeros((64, 96, 3), np.uint8))
            except cv2.error:
                raise self._create_format_error() from None
            _thread_state.network = network
            _thread_state.cache_key = self.cache_key
        return _thread_state.network

    def __call__(self, pixels: HostArray) -> HostArray:
        cv2 = import_module("cv2")
        network = self._get_network()
        network.setInputSize(pixels.shape[1::-1])
        faces = network.detect(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR if pixels.ndim == 3 else cv2.COLOR_GRAY2BGR))[1]
        faces = np.empty((0, 15)) if faces is None else faces[np.isfinite(faces).all(axis=1)].astype(np.float64)

        right_eye, left_eye, _, right_lip, left_lip = faces[:, 4:14].reshape(-1, 5, 2).transpose(1, 0, 2)
        x_axes = left_eye - right_eye + left_lip - right_lip
        y_axes = left_lip + right_lip - left_eye - right_eye
        tilts = _TILT_GAIN * np.degrees(np.arctan2(x_axes[:, 1] - y_axes[:, 0], x_axes[:, 0] + y_axes[:, 1]))
        centers = (right_eye + left_eye + right_lip + left_lip) / 4
        return np.column_stack([create_face_boxes(centers, faces[:, 3], tilts, _UPWARD_SHIFT), faces[:, 14]])
