"""The `fastrkr evaluate` command."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from fastrkr.cli.console import print_list, print_message, show_progress
from fastrkr.cli.faces import FaceLocator, FaceSource
from fastrkr.cli.galleries import LabeledFiles, create_gallery_config, find_gallery_files, open_gallery
from fastrkr.cli.options import BoxOptions
from fastrkr.cli.output import check_outputs, create_rows_file_type, open_row_writer
from fastrkr.gallery.matches import Matches
from fastrkr.report.evaluation import evaluate_gallery
from fastrkr.report.plots import PLOT_FILE_TYPE, get_plot_format

_COLUMNS = "measure", "at", "value"


def _split_gallery_and_probes(files: LabeledFiles) -> tuple[LabeledFiles, LabeledFiles]:
    """Return the first half of each class's images, rounded up, and the remainder."""
    images_per_class = Counter(files.labels)
    assigned_counts = Counter[str]()
    halves = (LabeledFiles(), LabeledFiles())
    for path, label in zip(files.paths, files.labels, strict=True):
        half = halves[2 * assigned_counts[label] >= images_per_class[label]]
        half.paths.append(path)
        half.labels.append(label)
        assigned_counts[label] += 1
    if not halves[1].paths:
        raise ValueError("No person has two images, so none can be held out as a probe; pass a PROBES directory.")
    return halves


def run_evaluate(
    gallery_path: Path,
    probe_directory: Path | None,
    output_path: Path | None,
    output_format: str | None,
    plot_path: Path | None,
    box_options: BoxOptions,
    device: str,
    embedder_directory: Path | None,
) -> int:
    config = create_gallery_config(device, embedder_directory)
    if plot_path:
        get_plot_format(plot_path)
    if probe_directory:
        gallery_files = find_gallery_files(gallery_path)
        probe_files = LabeledFiles.from_directory(probe_directory)
    else:
        gallery_files, probe_files = _split_gallery_and_probes(LabeledFiles.from_directory(gallery_path))
    check_outputs([(output_path, create_rows_file_type(_COLUMNS)), (plot_path, PLOT_FILE_TYPE)], box_options.boxes)

    locator = FaceLocator.from_options(box_options, gallery_files.paths + probe_files.paths)
    gallery = open_gallery(gallery_path, gallery_files, locator, config)

    def track_progress(chunks: Iterable[Matches]) -> Iterator[Matches]:
        with show_progress("Identifying", len(probe_files.paths)) as advance:
            for matches in chunks:
                yield matches
                advance(len(matches))

    # Each photo is one probe: its first face, which from a detector is the largest.
    faces = [image_faces[0] for image_faces in locator.locate_all(probe_files.paths)]
    evaluation = evaluate_gallery(gallery, FaceSource(faces), np.array(probe_files.labels), track_progress)
    if evaluation.n_enrolled:
        print_message(f"{evaluation.n_enrolled} of the images are enrolled already, and are excluded from the metrics.")
    print_list("Excluded from the metrics", evaluation.failures)
    if evaluation.stand_ins:
        print_message(
            f"No probe is an impostor, so {len(evaluation.stand_ins)} people are held out of the gallery as impostors."
        )

    if output_path or output_format:
        with open_row_writer(output_path, _COLUMNS, output_format) as write_rows:
            write_rows([dict(zip(_COLUMNS, row, strict=True)) for row in evaluation.rows])
    else:
        print(evaluation)
    if plot_path:
        evaluation.plot(plot_path)
    print_message(
        f"Evaluated against {len(gallery.enrollment)} images of {len(gallery.classes)} people, on {gallery.device}."
    )
    return int(bool(evaluation.failures or gallery_files.skipped_count))
