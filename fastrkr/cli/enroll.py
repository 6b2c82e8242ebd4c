"""The `fastrkr enroll` command."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from fastrkr.cli.console import print_list, print_message
from fastrkr.cli.directories import find_images
from fastrkr.cli.faces import Face, FaceLocator
from fastrkr.cli.galleries import LabeledFiles, create_gallery_config, describe_gallery, read_image_gallery
from fastrkr.cli.options import BoxOptions
from fastrkr.files import check_writable
from fastrkr.gallery import storage
from fastrkr.gallery.calibration import identify_held_out
from fastrkr.gallery.enrollment import EnrollmentResult
from fastrkr.gallery.fitting import set_false_accept_rate
from fastrkr.gallery.gallery import Gallery
from fastrkr.gallery.labels import check_labels, normalize_label_text
from fastrkr.quality.stale_sources import find_stale_sources
from fastrkr.sampling import sample_indices

_MAX_HELD_OUT_IMAGES = 5000
_MIN_HELD_OUT_ACCURACY = 0.7
_CROP_HINT = "If these are whole photos and not face crops, remove them and enroll again with --detect or --boxes."
# Maps the characters that a spreadsheet's autocorrection inserts back to the characters that were typed.
_AUTOCORRECT_REVERSAL = str.maketrans(
    {
        "\N{NO-BREAK SPACE}": " ",
        "\N{LEFT SINGLE QUOTATION MARK}": "'",
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
        "\N{LEFT DOUBLE QUOTATION MARK}": '"',
        "\N{RIGHT DOUBLE QUOTATION MARK}": '"',
        "\N{EN DASH}": "-",
    }
)


def _find_labeled_files(roots: list[Path], label: str | None) -> LabeledFiles:
    if label is not None:
        paths = find_images(roots)
        return LabeledFiles(paths, check_labels([label] * len(paths), len(paths)).tolist())
    directory_files = [LabeledFiles.from_directory(root) for root in roots]
    return LabeledFiles(
        [path for files in directory_files for path in files.paths],
        [label for files in directory_files for label in files.labels],
    )


def _read_labeled_rows(
    roots: list[Path], label: str | None, box_options: BoxOptions
) -> tuple[LabeledFiles, list[Face], int]:
    """Return the file and the face of each labeled row, and the number of rows that match no image."""
    if box_options.boxes is None or label is not None:
        raise ValueError("--labels-from-rows reads the labels from a boxes file; pass --boxes FILE, and omit --label.")
    box_index = FaceLocator.from_options(box_options, find_images(roots), with_labels=True).box_index
    assert box_index is not None
    print_list("Not enrolled, because the photo does not exist", box_index.missing)
    print_list("Not enrolled, because the photo is not among the IMAGES arguments", box_index.unselected)

    rows = [(path, row) for path, image_rows in box_index.rows.items() for row in image_rows]
    files = LabeledFiles([path for path, _ in rows], [row.label for _, row in rows])
    return files, [Face(path, row.box, row.error) for path, row in rows], len(box_index.missing + box_index.unselected)


def _match_enrolled_spellings(labels: list[str], gallery: Gallery) -> list[str]:
    """Return `labels`, replacing each that differs from an enrolled label only by autocorrection with that label."""
    names = list(map(normalize_label_text, gallery.classes.tolist()))
    # If several enrolled labels have the same typed form, the one that equals that form takes precedence.
    spellings = {name.translate(_AUTOCORRECT_REVERSAL): name for name in names} | {name: name for name in names}
    return [
        spellings.get(text) or spellings.get(text.translate(_AUTOCORRECT_REVERSAL), label)
        for label, text in zip(labels, map(normalize_label_text, labels), strict=True)
    ]


def _print_stale_sources(result: EnrollmentResult, roots: list[Path], path: Path) -> None:
    enrollment = result.gallery.enrollment
    stale = find_stale_sources(
        enrollment.samples.data, enrollment.boxes, enrollment.paths, result.gallery.input_format, roots, result.rows
    )
    for change, rows in (("deleted", stale.deleted), ("replaced", stale.replaced)):
        lines = [f"{enrollment.paths[row]}: {enrollment.labels[row]}" for row in rows]
        print_list(
            f"These photos were {change} since they were enrolled, and the gallery still holds their old faces", lines
        )
    if stale.deleted or stale.replaced:
        print_message(f"To remove one: fastrkr remove {path} --image PATH. Then enroll a replaced photo again.")


def _print_held_out_accuracy(result: EnrollmentResult, paths: list[str], has_boxes: bool) -> None:
    """Print the leave-one-out accuracy on the images of this enrollment, and those that may be mislabeled."""
    gallery = result.gallery
    item_indices = np.flatnonzero(result.rows >= 0)
    if not len(item_indices):
        return

    item_indices = item_indices[sample_indices(len(item_indices), _MAX_HELD_OUT_IMAGES)]
    paths_by_row = {int(result.rows[index]): paths[index] for index in item_indices}
    rows, predicted_labels, scores = identify_held_out(gallery, np.array(list(paths_by_row)))
    hint = "" if has_boxes else f" {_CROP_HINT}"
    if len(gallery.classes) < 2:
        print_message(f"Accuracy cannot be checked until the gallery has a second person.{hint}")
        return
    if not len(rows):
        print_message(f"Accuracy cannot be checked: each image is the only one of its person.{hint}")
        return

    is_error = predicted_labels != gallery.enrollment.labels[rows]
    print_message(
        f"Leave-one-out check: {(~is_error).sum()} of {len(rows)} images are recognized ({1 - is_error.mean():.0%})."
    )

    # Most errors are difficult photos. Only one that is accepted as another class suggests a wrong label.
    is_false_accept = is_error & (scores >= gallery.threshold)
    lines = [
        f"{paths_by_row[row]}: looks like {label}"
        for row, label in zip(rows[is_false_accept], predicted_labels[is_false_accept], strict=True)
    ]
    print_list("These would be accepted as someone else, so check that they are not misfiled", lines)
    if 1 - is_error.mean() < _MIN_HELD_OUT_ACCURACY:
        print_message(f"That accuracy is low: expect wrong names, and known people who are not accepted.{hint}")


def run_enroll(
    path: Path,
    roots: list[Path],
    label: str | None,
    labels_from_rows: bool,
    box_options: BoxOptions,
    false_accept_rate: float | None,
    device: str,
    embedder_directory: Path | None,
) -> int:
    if path.is_dir():
        raise ValueError(f"{path} is a directory; name the gallery file first: fastrkr enroll people.rkr {path}")

    config = create_gallery_config(device, embedder_directory)
    faces: FaceLocator | list[Face]
    if labels_from_rows:
        files, faces, unmatched_row_count = _read_labeled_rows(roots, label, box_options)
    else:
        files = _find_labeled_files(roots, label)
        faces = FaceLocator.from_options(box_options, files.paths)
        unmatched_row_count = 0

    if false_accept_rate is not None:
        config = config._replace(method=replace(config.method, false_accept_rate=false_accept_rate))

    with storage.lock_file(path):
        has_contents = path.exists() and path.stat().st_size > 0
        old_gallery = read_image_gallery(path, config) if has_contents else None
        check_writable(path, storage.FILE_TYPE)
        if old_gallery and labels_from_rows:
            files.labels = _match_enrolled_spellings(files.labels, old_gallery)
        result = files.enroll(faces, old_gallery or config)
        if old_gallery and false_accept_rate is not None:
            result = result._replace(gallery=set_false_accept_rate(result.gallery, false_accept_rate))
        gallery = result.gallery
        if gallery is not old_gallery:
            storage.write_gallery(gallery, path, {})

    added_count = len(gallery.enrollment) - (len(old_gallery.enrollment) if old_gallery else 0)
    existing_count = len(files.paths) - files.skipped_count - added_count
    print_message(
        f"Added {added_count} images on {gallery.device}; {existing_count} were there already. "
        + describe_gallery(path, gallery)
    )
    if old_gallery:
        if labels_from_rows:  # a typo in a label creates a new class
            new_classes = set(gallery.classes.tolist()) - set(old_gallery.classes.tolist())
            print_list("New people", sorted(map(str, new_classes)))
        _print_stale_sources(result, roots, path)
    _print_held_out_accuracy(result, files.paths, faces != FaceLocator())
    return int(files.skipped_count + unmatched_row_count > 0)
