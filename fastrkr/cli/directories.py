"""Finding image files in directories, with labels from the names of subdirectories."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from fastrkr.cli.console import print_list, print_message
from fastrkr.inputs.decoding import is_image_file

_IMAGE_SUFFIXES = (
    ".avif",
    ".bmp",
    ".gif",
    ".heic",
    ".heif",
    ".jfif",
    ".jp2",
    ".jpe",
    ".jpeg",
    ".jpg",
    ".pbm",
    ".pgm",
    ".png",
    ".pnm",
    ".ppm",
    ".tga",
    ".tif",
    ".tiff",
    ".webp",
)
# These hold thumbnails and resource forks that have the same file names as real photos.
_SYSTEM_DIRECTORIES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}
_DATE_PATTERN = re.compile(r"(19|20)\d\d($|\D|[01]\d)")


class _ImageScanner:
    """A directory scanner that counts the entries that it skips."""

    def __init__(self) -> None:
        self.skipped_counts: Counter[str] = Counter()

    def list_entries(self, directory: str | Path) -> list[os.DirEntry[str]]:
        """Return the subdirectories and images that are not hidden, sorted by name."""
        with os.scandir(directory) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)

        selected = []
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SYSTEM_DIRECTORIES:
                self.skipped_counts["hidden"] += 1
            elif _is_directory(entry) or _is_image_candidate(entry):
                selected.append(entry)
            else:
                self.skipped_counts[Path(entry.name).suffix.lower() or "no extension"] += 1
        return selected

    def iter_images(self, directory: str | Path, ancestors: tuple[str, ...] = ()) -> Iterator[str]:
        real_path = os.path.realpath(directory)
        if real_path in ancestors:  # a symlink cycle
            return
        try:
            entries = self.list_entries(directory)
        except OSError:
            yield os.fspath(directory)  # decoding this path also fails, so it is reported as an invalid image
            return
        for entry in entries:
            if _is_directory(entry):
                yield from self.iter_images(entry.path, (*ancestors, real_path))
            else:
                yield entry.path

    def print_skipped(self, roots: str) -> None:
        if self.skipped_counts:
            counts = ", ".join(f"{reason} ({count})" for reason, count in self.skipped_counts.most_common())
            print_message(f"Skipped {self.skipped_counts.total()} hidden or unsupported files in {roots}: {counts}.")


def _is_directory(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()  # `is_dir` raises on a cycle


def _is_image_candidate(entry: os.DirEntry[str]) -> bool:
    """Return whether `entry` is an image. A broken symlink or an image suffix counts, so that its error is reported."""
    if entry.is_symlink() and not os.path.exists(entry.path):
        return True
    return entry.is_file() and (entry.name.lower().endswith(_IMAGE_SUFFIXES) or is_image_file(entry.path))


def find_images(roots: list[Path]) -> list[str]:
    """Return each root that is a file, and the images under each directory, recursively and sorted by name."""
    scanner = _ImageScanner()
    image_paths = []
    for root in roots:
        if not os.path.lexists(root):
            raise ValueError(f"{root} does not exist.")
        image_paths += list(scanner.iter_images(root)) if os.path.isdir(root) else [str(root)]
    scanner.print_skipped(", ".join(str(root) for root in roots if os.path.isdir(root)))
    if not image_paths:
        raise ValueError(f"There are no images in {', '.join(map(str, roots))}.")
    return image_paths


def find_labeled_images(directory: Path) -> tuple[list[str], list[str]]:
    """Return the paths of the images under each subdirectory, and for each image the subdirectory's name."""
    hint = "If these are one person's photos, pass --label NAME to enroll."
    if not os.path.isdir(directory):
        raise ValueError(f"{directory} is not a directory; pass one with a subdirectory per person. {hint}")

    scanner = _ImageScanner()
    paths = []
    labels = []
    unlabeled_paths = []
    for entry in scanner.list_entries(directory):
        if _is_directory(entry):
            class_paths = list(scanner.iter_images(entry.path, (os.path.realpath(directory),)))
            paths += class_paths
            labels += [entry.name] * len(class_paths)
        else:
            unlabeled_paths.append(entry.path)
    scanner.print_skipped(str(directory))
    if not paths:
        raise ValueError(f"{directory} has no subdirectory with images; create one per person, named by label. {hint}")

    classes = list(dict.fromkeys(labels))
    are_dates = all(map(_DATE_PATTERN.match, classes))
    # One top-level image, or a few in a large gallery, are probably misfiled. More indicate one person's directory.
    if unlabeled_paths and (are_dates or len(unlabeled_paths) > max(1, len(paths) // 50)):
        raise ValueError(
            f"{directory} has {len(unlabeled_paths)} top-level images besides subdirectories such as {classes[0]}, "
            f"so its subdirectories may not be people. {hint} Otherwise move each image into its person's subdirectory."
        )
    print_list("Skipped, because they are not in a person's subdirectory", unlabeled_paths)
    if unlabeled_paths or are_dates:
        print_message(f"The subdirectory names in {directory}, such as {classes[0]}, are used as labels. {hint}")
    return paths, labels
