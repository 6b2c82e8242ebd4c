"""The report: one self-contained HTML page with each photo's matches, rendered from the templates in `templates/`."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from fastrkr import files
from fastrkr.backend import get_device_backend
from fastrkr.gallery.gallery import Gallery
from fastrkr.gallery.identification import identify_sources
from fastrkr.gallery.matches import Matches
from fastrkr.gallery.thresholds import format_score, format_threshold
from fastrkr.inputs.image_source import ImageSource
from fastrkr.inputs.source import Source
from fastrkr.report import images
from fastrkr.report.results import UNKNOWN_KEY, PhotoResult, ReportData

# These limits on embedded images keep a page below about 35 MB, and its load time below two seconds.
MAX_PHOTOS = 300
_MAX_FACES = 1500
_MAX_PORTRAITS = 500  # in addition to those of the candidates on the cards

# Text may wrap after an underscore or a slash, as it does after a space.
_LINE_BREAK_POSITION = re.compile(r"(?<=[_/\\])(?=\w)")

_FILE_PREFIX = '<!DOCTYPE html><html lang="en"><meta charset="utf-8"><title>fastrkr report</title>'
FILE_TYPE = files.FileType(
    "a fastrkr report", lambda path: files.read_prefix(path).startswith(_FILE_PREFIX.encode()), is_private=True
)


def _read_asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _select_card_photos(photos: list[PhotoResult]) -> list[PhotoResult]:
    """Return the leading photos that are shown with images, up to `MAX_PHOTOS` and about `_MAX_FACES` faces."""
    face_count = 0
    for photo_count, photo in enumerate(photos):
        if photo_count == MAX_PHOTOS or face_count >= _MAX_FACES:
            return photos[:photo_count]
        face_count += len(photo.faces)
    return photos


def _render_page(report: ReportData) -> str:
    import jinja2  # slow to import, and only a report needs it

    gallery = report.gallery
    photos = sorted(report.photos, key=lambda photo: min(face.margin for face in photo.faces))
    card_photos = _select_card_photos(photos)
    renderings = get_device_backend("cpu").map_chunks(partial(images.render_photo, report), card_photos)
    rendered_photos = list(zip(card_photos, renderings, strict=True))

    face_counts = Counter(face.class_key for photo in photos for face in photo.faces)
    portrait_classes = {index for photo in card_photos for face in photo.faces for index in face.class_indices}
    portrait_classes |= {key for key, _ in face_counts.most_common(_MAX_PORTRAITS) if isinstance(key, int)}
    script = _read_asset("page.js")

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fastrkr.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["split_after_separators"] = _LINE_BREAK_POSITION.split
    return environment.get_template("page.html").render(
        FILE_PREFIX=_FILE_PREFIX,
        UNKNOWN_KEY=UNKNOWN_KEY,
        stylesheet=_read_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        report=report,
        gallery=gallery,
        labels=list(map(str, gallery.classes.tolist())),
        threshold=format_threshold(gallery.threshold),
        format_score=partial(format_score, threshold=gallery.threshold),
        face_counts=face_counts,
        class_keys=sorted(face_counts, key=lambda key: -1 if key == UNKNOWN_KEY else key),
        portrait_uris={index: images.render_portrait(report, index) for index in portrait_classes},
        rendered_photos=rendered_photos,
        listed_photos=[photo for photo, rendered in rendered_photos if not rendered] + photos[len(card_photos) :],
    )


def write_page(report: ReportData, path: Path) -> None:
    files.write_bytes(path, FILE_TYPE, _render_page(report).encode(errors="backslashreplace"))


def write_report(gallery: Gallery, path: Path, source: Source[Any], names: Iterable[object] | None) -> Matches:
    report = ReportData(gallery)
    assert isinstance(source, ImageSource)  # `ReportData` rejects a gallery of precomputed features

    image_indices = range(len(source)) if source.image_indices is None else source.image_indices.tolist()
    if names is None:
        item_names = [source.get_path(row) or source.describe_item(row) for row in range(len(source))]
    elif len(image_names := list(map(str, names))) == source.image_count:
        item_names = [image_names[image_index] for image_index in image_indices]
    else:
        raise ValueError(f"names has {len(image_names)} entries for {source.image_count} images; pass one per image.")

    files.check_writable(path, FILE_TYPE)
    matches = Matches.concatenate(list(identify_sources(gallery, [source], 5)))
    report.add_matches(item_names, source, matches)
    write_page(report, path)
    return matches
