"""Measure face detection in whole photos: python -m bench.detection [YUNET_FILE]"""

import csv
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import fastrkr
from bench import datasets, protocols
from bench.peers import map_parallel
from bench.scenes import compute_iou, iter_scenes
from bench.tables import print_row
from bench.timing import measure_seconds
from fastrkr.cli import app

_IOU_THRESHOLD = 0.3  # two boxes above it are on the same face


def _create_peer_detector(model_file):
    """Return a direct call of dlib or OpenCV, as their manuals give it. dlib upsamples, to detect 40-pixel faces."""
    if model_file is None:
        import dlib

        detector = dlib.get_frontal_face_detector()
        return lambda photo: detector(photo, 1)

    import cv2

    network = cv2.FaceDetectorYN.create(model_file, "", (3000, 2000))
    return lambda photo: network.detect(np.ascontiguousarray(photo[..., ::-1]))[1]


def _measure_seconds_per_photo(detect, photos):
    detect(photos[0])
    return measure_seconds(lambda: list(map(detect, photos))) / len(photos)


def compare_speed(model_file):
    canvases = [canvas for canvas, _, _ in iter_scenes()]
    seconds = _measure_seconds_per_photo(lambda photo: fastrkr.detect(photo, model_file), canvases)
    peer_seconds = _measure_seconds_per_photo(_create_peer_detector(model_file), canvases)
    return f"{seconds:.2f} s, {seconds / peer_seconds:.2f} of a direct call's"


def evaluate_scenes(model_file, **scene_options):
    """Return the recall, and the unmatched boxes per scene inside the pasted photos (mostly bystanders) and outside."""
    recalls, inside_counts, outside_counts = [], [], []
    for canvas, face_boxes, photo_boxes in iter_scenes(**scene_options):
        boxes = fastrkr.detect(canvas, model_file)
        is_match = compute_iou(boxes, face_boxes) > _IOU_THRESHOLD
        is_inside = compute_iou(boxes, photo_boxes).any(axis=1)
        recalls.append(is_match.any(axis=0).mean())
        inside_counts.append(np.sum(~is_match.any(axis=1) & is_inside))
        outside_counts.append(np.sum(~is_inside))
    return (
        f"{np.mean(recalls):.1%} detected; "
        f"{np.mean(inside_counts):.1f} other boxes inside the photos, {np.mean(outside_counts):.1f} outside"
    )


def evaluate_masked_faces(model_file):
    is_detected = [len(fastrkr.detect(path, model_file)) > 0 for path in datasets.find_paths("mfr2/masked")]
    return f"{np.mean(is_detected):.1%} detected"


def _detect_labeled_face(photo, model_file):
    """Return the detected box of the face that an LFW photo's label refers to, or None."""
    boxes = fastrkr.detect(photo, model_file)
    iou = compute_iou(boxes, protocols.LFW_BOX)[:, 0]
    return boxes[iou.argmax()] if (iou > _IOU_THRESHOLD).any() else None


def evaluate_lfw_5(model_file, tilt_degrees=0):
    """Return the recall and the rank-1 accuracy, in which an undetected probe is an error.

    The probes are rotated by `tilt_degrees`, in alternating directions.
    """
    _, labels, indices = datasets.load_faces("lfw")
    is_probe = indices >= 5
    angles = np.where(is_probe, tilt_degrees * (-1) ** indices, 0)
    photos = [
        np.asarray(Image.open(path).convert("RGB").rotate(angle, Image.Resampling.BICUBIC))
        for path, angle in zip(datasets.find_paths("lfw"), angles, strict=True)
    ]
    boxes = map_parallel(lambda photo: _detect_labeled_face(photo, model_file), photos)
    is_detected = np.array([box is not None for box in boxes])

    def select_detected(mask):
        rows = np.flatnonzero(mask & is_detected)
        return [photos[row] for row in rows], labels[rows], [boxes[row] for row in rows]

    model = fastrkr.Identifier(None).fit(*select_detected(~is_probe))
    probes, probe_labels, probe_boxes = select_detected(is_probe)
    accuracy = np.sum(model.predict(probes, probe_boxes) == probe_labels) / is_probe.sum()
    return f"{is_detected[is_probe].mean():.1%} detected; {accuracy:.1%} rank-1 accuracy"


def evaluate_enrollment(model_file):
    """Enroll the first two photos of each class through the command line, and describe what the gallery contains."""
    _, labels, indices = datasets.load_faces("lfw")
    paths = np.array(datasets.find_paths("lfw"))[indices < 2]
    detector_options = ["--detector", model_file] if model_file else ["--detect"]
    with tempfile.TemporaryDirectory() as directory:
        for path in paths:
            link = Path(directory, "known", path.parent.name, path.name)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path.resolve())
        app(["enroll", f"{directory}/gallery.rkr", f"{directory}/known", *detector_options], standalone_mode=False)
        app(["images", f"{directory}/gallery.rkr", "-o", f"{directory}/images.csv"], standalone_mode=False)
        with open(f"{directory}/images.csv") as file:
            rows = list(csv.DictReader(file))

    boxes = [[float(row[column]) for column in ("x", "y", "width", "height")] for row in rows]
    bystander_count = np.sum(compute_iou(boxes, protocols.LFW_BOX) <= _IOU_THRESHOLD)
    class_fraction = len({row["label"] for row in rows}) / len(set(labels))
    return f"{class_fraction:.1%} of the classes, {len(rows)} of {len(paths)} photos, {bystander_count} other faces"


def main(model_file=None):
    print_row("`scenes`", evaluate_scenes(model_file))
    print_row("`scenes`, with all faces 36 pixels wide", evaluate_scenes(model_file, scene_count=2, face_widths=[36]))
    print_row("Time per scene", compare_speed(model_file))
    print_row("`mfr2/masked`", evaluate_masked_faces(model_file))
    print_row("`lfw-5`", evaluate_lfw_5(model_file))
    print_row("`lfw-5`, probes tilted by 30 degrees", evaluate_lfw_5(model_file, 30))
    print_row("Enrolled from two whole photos", evaluate_enrollment(model_file))


if __name__ == "__main__":
    main(*sys.argv[1:])
