"""The `fastrkr identify` command."""

import time
from collections import Counter, deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from fastrkr.cli.console import print_message, show_progress
from fastrkr.cli.directories import find_images
from fastrkr.cli.faces import NO_FACE_ERROR, Face, FaceLocator, FaceSource
from fastrkr.cli.galleries import create_gallery_config, find_gallery_files, open_gallery
from fastrkr.cli.options import BoxOptions
from fastrkr.cli.output import BOX_COLUMNS, check_outputs, create_rows_file_type, format_box_cells, open_row_writer
from fastrkr.gallery.fitting import set_false_accept_rate
from fastrkr.gallery.gallery import Gallery
from fastrkr.gallery.identification import Engine, identify_sources, score_source
from fastrkr.gallery.matches import Matches
from fastrkr.report import page
from fastrkr.report.results import CANDIDATE_COUNT, ReportData

_FIRST_COLUMNS = "path", "label", "score", "accepted", "nearest"


def _iter_results(
    gallery: Gallery, engine: Engine, paths: list[str], locator: FaceLocator, top_k: int
) -> Generator[tuple[list[Face], Matches]]:
    """Yield faces and their matches one chunk at a time, with a progress bar."""
    locator = locator.restrict_to(paths)
    locating_fraction = 0.95 if locator.detector else 0  # of the total time
    pending_faces: deque[Face] = deque()
    files_per_face = 1.0

    with show_progress("Identifying", len(paths)) as advance:

        def iter_sources() -> Iterator[FaceSource]:
            nonlocal files_per_face
            for start in range(0, len(paths), locator.batch_size):
                batch_paths = paths[start : start + locator.batch_size]
                for faces in locator.iter_faces(batch_paths):
                    pending_faces.extend(faces)
                    advance(locating_fraction)
                files_per_face = len(batch_paths) / len(pending_faces)
                yield FaceSource(list(pending_faces))

        for matches in identify_sources(gallery, iter_sources(), top_k, engine=engine):
            yield [pending_faces.popleft() for _ in range(len(matches))], matches
            advance((1 - locating_fraction) * files_per_face * len(matches))


def _create_cluster_engine(address: str, device: str, stack: ExitStack) -> Engine:
    from fastrkr import distributed  # requires the `dask` extra

    client = stack.enter_context(distributed.connect_client(address))
    stack.callback(distributed.release, client)
    if not client.nthreads():
        print_message(f"The scheduler at {address} has no workers yet; waiting for one.")
    return distributed.create_engine(client, device)


def _iter_rows(faces: list[Face], matches: Matches) -> Iterator[dict[str, Any]]:
    columns = matches.labels.tolist(), matches.scores.tolist(), matches.accepted.tolist(), matches.errors, matches.notes
    for face, labels, scores, accepted, error, note in zip(faces, *columns, strict=True):
        row = {"path": face.path, "accepted": accepted, "error": error or None, "note": note or None}
        row |= format_box_cells(face.box or ())
        if not error:
            row["label"] = labels[0] if accepted else None
            for rank, (label, score) in enumerate(zip(labels, scores, strict=True), 1):
                suffix = f"_{rank}" * (rank > 1)
                row[f"nearest{suffix}"] = label
                row[f"score{suffix}"] = round(score, 4)
        yield row


def _describe_outcome(error: str, accepted: bool) -> str:
    if error:
        return "without a face" if error == NO_FACE_ERROR else "invalid"
    return "named" if accepted else "not accepted"


def run_identify(
    gallery_path: Path,
    probe_roots: list[Path],
    output_path: Path | None,
    output_format: str | None,
    report_path: Path | None,
    top_k: int,
    box_options: BoxOptions,
    false_accept_rate: float | None,
    device: str,
    embedder_directory: Path | None,
    scheduler: str | None,
) -> int:
    # With a scheduler, --device applies to the workers.
    config = create_gallery_config("cpu" if scheduler else device, embedder_directory)
    gallery_files = find_gallery_files(gallery_path)
    paths = find_images(probe_roots)
    check_outputs(
        [(output_path, create_rows_file_type(_FIRST_COLUMNS)), (report_path, page.FILE_TYPE)], box_options.boxes
    )
    locator = FaceLocator.from_options(box_options, gallery_files.paths + paths)

    with ExitStack() as stack:
        engine = _create_cluster_engine(scheduler, device, stack) if scheduler else score_source
        gallery = open_gallery(gallery_path, gallery_files, locator, config)
        if false_accept_rate is not None:
            gallery = set_false_accept_rate(gallery, false_accept_rate)

        rank_columns = [
            f"{name}_{rank}" for rank in range(2, min(top_k, len(gallery.classes)) + 1) for name in ("nearest", "score")
        ]
        box_columns = BOX_COLUMNS if locator != FaceLocator() else ()
        tilt_columns = ["tilt"] if locator.detector or locator.box_index else []
        columns = [*_FIRST_COLUMNS, *rank_columns, *box_columns, "error", "note", *tilt_columns]

        report = ReportData(gallery) if report_path else None
        start_time = time.perf_counter()
        outcome_counts: Counter[str] = Counter()
        results = _iter_results(gallery, engine, paths, locator, max(top_k, CANDIDATE_COUNT) if report else top_k)
        with open_row_writer(output_path, columns, output_format) as write_rows, closing(results):
            for faces, matches in results:
                write_rows(list(_iter_rows(faces, matches)))
                if report:
                    report.add_matches([face.path for face in faces], FaceSource(faces), matches)
                outcome_counts.update(map(_describe_outcome, matches.errors, matches.accepted))

    if report and report_path:
        page.write_page(report, report_path)
    summary = ", ".join(f"{count} {outcome}" for outcome, count in outcome_counts.most_common())
    file_count_text = "1 file" if len(paths) == 1 else f"{len(paths)} files"
    seconds = time.perf_counter() - start_time
    print_message(f"{file_count_text} in {seconds:.1f} s on {scheduler or gallery.device}: {summary}.")
    return int(outcome_counts["invalid"] + gallery_files.skipped_count > 0)
