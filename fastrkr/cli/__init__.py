"""The command-line interface. A command's module is imported when it runs, so that `--help` imports no NumPy."""

import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from fastrkr.cli.console import print_message
from fastrkr.cli.options import BoxOptions

app = Typer(
    help="Identify faces against a gallery, with no trained network.",
    epilog="Exit status: 0, success; 1, completed, but some images were invalid; 2, error; 130, interrupted.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


class OutputFormat(StrEnum):
    csv = "csv"
    jsonl = "jsonl"


GallerySource = Annotated[
    Path, Argument(metavar="GALLERY", help="A gallery file, or a directory with one subdirectory per person.")
]
DeviceOption = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
OutputOption = Annotated[Path | None, Option("--output", "-o", help="The output file. Default: standard output.")]
FormatOption = Annotated[OutputFormat | None, Option("--format", help="Default: from the output's suffix, or CSV.")]
BoxOption = Annotated[str | None, Option(metavar="X,Y,W,H", help="The face's box in every image, in pixels.")]
BoxesFileOption = Annotated[Path | None, Option(help="A CSV file with the columns path, x, y, width and height.")]
DetectOption = Annotated[bool, Option("--detect", help="Detect faces in whole photos. Needs the 'detect' extra.")]
DetectorOption = Annotated[
    Path | None,
    Option(metavar="FILE.onnx", help="Detect faces, also masked or turned, with this YuNet model. Needs OpenCV."),
]
GalleryFile = Annotated[Path, Argument(help="The gallery file.")]
EmbedderOption = Annotated[
    Path | None,
    Option(metavar="DIRECTORY", help="dlib's model files, for a gallery with embeddings. Needs the 'dlib' extra."),
]
FalseAcceptRateOption = Annotated[
    float | None, Option(help="The fraction of impostors that may be accepted. Default: the gallery's, or 0.01.")
]


@contextmanager
def _handle_errors() -> Iterator[None]:
    """Print warnings without their source location, and turn an exception into a message and an exit status."""
    try:
        with warnings.catch_warnings(action="always", category=UserWarning):
            warnings.showwarning = lambda message, *_, **__: print_message(str(message))
            yield
    except KeyboardInterrupt:
        print_message("Interrupted.")
        raise Exit(130) from None
    except (BrokenPipeError, Exit):
        raise  # Typer handles both
    except (ValueError, OSError, RuntimeError, MemoryError, ImportError) as error:
        print_message(f"Error: {error}")
        raise Exit(2) from None
    except Exception:  # Python's default exit status is 1, which here means that the command completed
        print_message(
            f"{traceback.format_exc()}Error: fastrkr failed unexpectedly. Please report this, with the lines above."
        )
        raise Exit(2) from None


@app.command("enroll")
@_handle_errors()
def handle_enroll(
    gallery: Annotated[Path, Argument(help="The gallery file, new or existing.")],
    images: Annotated[
        list[Path],
        Argument(help="Directories with one subdirectory per person; with --label or --labels-from-rows, any images."),
    ],
    label: Annotated[str | None, Option(help="The label for all of the images.")] = None,
    labels_from_rows: Annotated[
        bool, Option("--labels-from-rows", help="Enroll each row of --boxes under its label column.")
    ] = False,
    box: BoxOption = None,
    boxes: BoxesFileOption = None,
    detect: DetectOption = False,
    detector: DetectorOption = None,
    false_accept_rate: FalseAcceptRateOption = None,
    embedder: EmbedderOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Add people to a gallery file, and print the leave-one-out accuracy."""
    from fastrkr.cli.enroll import run_enroll

    raise Exit(
        run_enroll(
            gallery,
            images,
            label,
            labels_from_rows,
            BoxOptions(box, boxes, detect, detector),
            false_accept_rate,
            device,
            embedder,
        )
    )


@app.command("identify")
@_handle_errors()
def handle_identify(
    gallery: GallerySource,
    probes: Annotated[list[Path], Argument(help="Images, or directories to search recursively.")],
    output: OutputOption = None,
    output_format: FormatOption = None,
    report: Annotated[Path | None, Option(help="Also write an HTML page that shows each match.")] = None,
    top_k: Annotated[int, Option(min=1, help="The number of candidates per row.")] = 1,
    box: BoxOption = None,
    boxes: BoxesFileOption = None,
    detect: DetectOption = False,
    detector: DetectorOption = None,
    false_accept_rate: FalseAcceptRateOption = None,
    embedder: EmbedderOption = None,
    device: DeviceOption = "auto",
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")] = None,
) -> None:
    """Identify the person in each probe. A rejected probe has an empty label."""
    from fastrkr.cli.identify import run_identify

    raise Exit(
        run_identify(
            gallery,
            probes,
            output,
            output_format,
            report,
            top_k,
            BoxOptions(box, boxes, detect, detector),
            false_accept_rate,
            device,
            embedder,
            scheduler,
        )
    )


@app.command("remove")
@_handle_errors()
def handle_remove(
    gallery: GalleryFile,
    people: Annotated[
        list[str] | None, Argument(help="The labels to remove. With --image, the labels to remove it from.")
    ] = None,
    image: Annotated[
        list[str] | None, Option(metavar="PATH", help="Remove only the faces from this file. Can be repeated.")
    ] = None,
    embedder: EmbedderOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Remove people, or single images, from a gallery file."""
    from fastrkr.cli.editing import run_remove

    run_remove(gallery, people or [], image or [], device, embedder)


@app.command("rename")
@_handle_errors()
def handle_rename(
    gallery: GalleryFile,
    old: Annotated[str, Argument(help="The current label.")],
    new: Annotated[str, Argument(help="The new label. If it is enrolled already, the two people are merged.")],
    embedder: EmbedderOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Rename a person, or merge two."""
    from fastrkr.cli.editing import run_rename

    run_rename(gallery, old, new, device, embedder)


@app.command("images")
@_handle_errors()
def handle_images(
    gallery: GalleryFile,
    people: Annotated[list[str] | None, Argument(help="The labels to list. Default: all.")] = None,
    output: OutputOption = None,
    output_format: FormatOption = None,
) -> None:
    """List the enrolled images, each with its source file."""
    from fastrkr.cli.images import run_images

    run_images(gallery, people or [], output, output_format)


@app.command("evaluate")
@_handle_errors()
def handle_evaluate(
    gallery: GallerySource,
    probes: Annotated[
        Path | None, Argument(help="A directory with one subdirectory per person. Default: half of GALLERY's images.")
    ] = None,
    output: OutputOption = None,
    output_format: FormatOption = None,
    plots: Annotated[Path | None, Option(help="Also plot the curves, as PNG, SVG or PDF.")] = None,
    box: BoxOption = None,
    boxes: BoxesFileOption = None,
    detect: DetectOption = False,
    detector: DetectorOption = None,
    embedder: EmbedderOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Measure accuracy, false accepts and confusions on labeled images."""
    from fastrkr.cli.evaluate import run_evaluate

    raise Exit(
        run_evaluate(
            gallery,
            probes,
            output,
            output_format,
            plots,
            BoxOptions(box, boxes, detect, detector),
            device,
            embedder,
        )
    )


@app.command("info")
@_handle_errors()
def handle_info(gallery: Annotated[Path | None, Argument(help="A gallery file.")] = None) -> None:
    """Show a gallery's contents, or without one, the versions, threads and device."""
    from fastrkr.cli.info import run_info

    run_info(gallery)


@app.command("check")
@_handle_errors()
def handle_check(
    quick: Annotated[bool, Option("--quick", help="Use small inputs, and skip the timing.")] = False,
    device: DeviceOption = "auto",
) -> None:
    """Test and time every kernel and classifier on this machine, with generated data. Exits 1 on a failure."""
    from fastrkr.cli.check import run_check

    raise Exit(run_check(quick, device))


@app.command("demo")
@_handle_errors()
def handle_demo(
    report: Annotated[Path, Option(help="The output file for the report.")] = Path("fastrkr-demo.html"),
    device: DeviceOption = "auto",
) -> None:
    """Enroll and identify generated faces, and write a report."""
    from fastrkr.cli.demo import run_demo

    run_demo(report, device)
