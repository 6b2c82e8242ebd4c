"""Reading and writing OpenCV's LBPH model files, through `cv2.FileStorage`."""

import gzip
import os
import zlib
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastrkr import files
from fastrkr.typing import HostArray

ROOT_NODE_NAME = "opencv_lbphfaces"
_PARAM_NAMES = "radius", "neighbors", "grid_x", "grid_y"
_GZIP_MAGIC = b"\x1f\x8b"


class LBPHModel(NamedTuple):
    settings: tuple[int, ...]
    threshold: float
    histograms: HostArray
    labels: HostArray
    info: dict[int, str]


def _import_opencv() -> Any:
    if find_spec("cv2") is None:
        raise ImportError("LBPH model files require OpenCV; install any build, or fastrkr's 'opencv' extra.")
    return import_module("cv2")


def read_model(path: str | os.PathLike[str]) -> LBPHModel:
    cv2 = _import_opencv()
    os.stat(path)  # OpenCV would only log a missing file
    try:
        storage = cv2.FileStorage(os.fspath(path), cv2.FILE_STORAGE_READ)
        node = storage.getFirstTopLevelNode()
        radius, neighbors, grid_x, grid_y = (int(node.getNode(name).real()) for name in _PARAM_NAMES)
        rows, info_nodes = (
            [sequence.at(i) for i in range(sequence.size())]
            for sequence in map(node.getNode, ("histograms", "labelsInfo"))
        )
        histograms = np.array([row.mat() for row in rows], np.float32).reshape(len(rows), grid_x * grid_y << neighbors)
        labels = np.array(node.getNode("labels").mat() if rows else [], np.int32).reshape(len(rows))
        threshold = node.getNode("threshold").real() or np.finfo(np.float64).max  # OpenCV reads 0 as no threshold
        if node.getNode("histograms").isNone() or not (histograms >= 0).all():
            raise ValueError("no valid histograms")
        info = {int(entry.getNode("label").real()): entry.getNode("value").string() for entry in info_nodes}
    except (cv2.error, SystemError, ValueError, OverflowError) as error:
        raise ValueError(f"{path} is not an LBPH model file, or is damaged ({error}).") from None
    return LBPHModel((radius, neighbors, grid_x, grid_y), float(threshold), histograms, labels, info)


def _is_model_file(path: Path) -> bool:
    prefix = files.read_prefix(path)
    if prefix.startswith(_GZIP_MAGIC):
        with suppress(zlib.error):
            prefix = zlib.decompressobj(31).decompress(prefix, len(prefix))
    return ROOT_NODE_NAME.encode() in prefix[:200]


_MODEL_FILE_TYPE = files.FileType("an LBPH model", _is_model_file, is_private=True)


def write_model(path: str | os.PathLike[str], model: LBPHModel) -> None:
    """Write `model` in the format that the extension of `path` selects.

    OpenCV serializes to memory only, because it does not report a full disk.
    """
    cv2 = _import_opencv()
    target = Path(path)
    is_compressed = target.suffix.lower() == ".gz"
    storage = cv2.FileStorage(
        target.stem if is_compressed else target.name, cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY
    )

    storage.startWriteStruct(ROOT_NODE_NAME, cv2.FILE_NODE_MAP)
    for name, value in (("threshold", model.threshold), *zip(_PARAM_NAMES, model.settings, strict=True)):
        storage.write(name, value)
    storage.startWriteStruct("histograms", cv2.FILE_NODE_SEQ)
    for row in model.histograms:
        storage.write("", row[None])
    storage.endWriteStruct()
    storage.write("labels", model.labels[:, None])
    storage.startWriteStruct("labelsInfo", cv2.FILE_NODE_SEQ)
    for label, text in sorted(model.info.items()):
        storage.startWriteStruct("", cv2.FILE_NODE_MAP)
        storage.write("label", label)
        storage.write("value", text)
        storage.endWriteStruct()

    data = storage.releaseAndGetString().encode()
    files.write_bytes(target, _MODEL_FILE_TYPE, gzip.compress(data, 3) if is_compressed else data)
