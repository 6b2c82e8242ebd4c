"""The `scenes` protocol: 24 LFW photos pasted on each 3000x2000 canvas."""

import numpy as np
from PIL import Image

from bench import datasets
from bench.protocols import LFW_BOX

FACE_WIDTHS = 40, 60, 80, 120, 160, 200
"""The widths, in pixels, to which `LFW_BOX` is scaled."""


def iter_scenes(scene_count=4, seed=0, face_widths=FACE_WIDTHS):
    """Yield an RGB canvas, the (24, 4) boxes of its faces, and the boxes of the pasted photos."""
    paths = datasets.find_paths("lfw")
    order = np.random.default_rng(seed).permutation(len(paths))
    for scene_index in range(scene_count):
        canvas = Image.new("RGB", (3000, 2000), (110, 120, 115))
        face_boxes = []
        photo_boxes = []
        for index in range(24):
            scale = face_widths[index % len(face_widths)] / LFW_BOX[2]
            side = round(250 * scale)
            corner = np.array([index % 6, index // 6]) * 500 + (500 - side) // 2
            photo = Image.open(paths[order[24 * scene_index + index]]).convert("RGB")
            canvas.paste(photo.resize((side, side), Image.Resampling.LANCZOS), tuple(corner))
            face_boxes.append(np.multiply(LFW_BOX, scale) + np.r_[corner, 0, 0])
            photo_boxes.append([*corner, side, side])
        yield np.asarray(canvas), np.array(face_boxes), np.array(photo_boxes)


def compute_iou(boxes, other_boxes):
    """Return the (len(boxes), len(other_boxes)) matrix of intersection over union."""
    a = np.reshape(boxes, (-1, 1, 4))
    b = np.reshape(other_boxes, (1, -1, 4))
    sides = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    intersection = sides.clip(0).prod(axis=2)
    return intersection / (a[..., 2:].prod(axis=2) + b[..., 2:].prod(axis=2) - intersection)
