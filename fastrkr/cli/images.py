"""The `fastrkr images` command."""

from pathlib import Path

from fastrkr.cli.output import BOX_COLUMNS, check_outputs, create_rows_file_type, format_box_cells, open_row_writer
from fastrkr.gallery.editing import list_images
from fastrkr.gallery.labels import find_class_indices, normalize_label_text
from fastrkr.gallery.storage import read_enrollment_set

_COLUMNS = "label", "path", *BOX_COLUMNS


def run_images(path: Path, names: list[str], output_path: Path | None, output_format: str | None) -> None:
    check_outputs([(output_path, create_rows_file_type(_COLUMNS))])
    enrollment = read_enrollment_set(path)
    class_indices = find_class_indices(enrollment.classes, names, normalize_label_text)
    if unknown_names := [name for name, index in zip(names, class_indices, strict=True) if index < 0]:
        raise ValueError(f"{min(unknown_names)!r} is not in the gallery; `fastrkr info {path}` lists its labels.")

    labels = set(enrollment.classes[class_indices].tolist())
    images = [image for image in list_images(enrollment) if not names or image.label in labels]
    images.sort(key=lambda image: (image.label, image.source))
    with open_row_writer(output_path, _COLUMNS, output_format) as write_rows:
        write_rows([{"label": image.label, "path": image.source, **format_box_cells(image.box)} for image in images])
