"""The `fastrkr remove` and `fastrkr rename` commands."""

from collections.abc import Callable
from pathlib import Path

from fastrkr.cli.console import print_message
from fastrkr.cli.galleries import create_gallery_config, describe_gallery, parse_labels, read_gallery
from fastrkr.gallery import storage
from fastrkr.gallery.editing import remove_classes, remove_images, rename_class
from fastrkr.gallery.gallery import Gallery


def _edit_gallery(
    path: Path, device: str, embedder_directory: Path | None, edit: Callable[[Gallery], Gallery]
) -> tuple[Gallery, Gallery]:
    """Apply `edit` to the gallery file under its lock, and return the old and the new gallery."""
    if not path.is_file():
        raise ValueError(f"{path} is not a gallery file.")
    with storage.lock_file(path):
        old_gallery = read_gallery(path, create_gallery_config(device, embedder_directory))
        new_gallery = edit(old_gallery)
        if new_gallery is not old_gallery:
            storage.write_gallery(new_gallery, path, {})
    return old_gallery, new_gallery


def run_remove(
    path: Path, names: list[str], image_paths: list[str], device: str, embedder_directory: Path | None
) -> None:
    if not (names or image_paths):
        raise ValueError("Pass the labels of the people to remove, or --image PATH.")

    def remove_samples(gallery: Gallery) -> Gallery:
        labels = parse_labels(gallery, names)
        return remove_images(gallery, image_paths, labels) if image_paths else remove_classes(gallery, labels)

    old_gallery, new_gallery = _edit_gallery(path, device, embedder_directory, remove_samples)
    removed_count = len(old_gallery.enrollment) - len(new_gallery.enrollment)
    print_message(f"Removed {removed_count} images. {describe_gallery(path, new_gallery)}")


def run_rename(path: Path, old_name: str, new_name: str, device: str, embedder_directory: Path | None) -> None:
    old_gallery, new_gallery = _edit_gallery(
        path,
        device,
        embedder_directory,
        lambda gallery: rename_class(gallery, *parse_labels(gallery, [old_name, new_name])),
    )
    is_merge = len(new_gallery.classes) < len(old_gallery.classes)
    summary = f"Merged {old_name} into {new_name}." if is_merge else f"Renamed {old_name} to {new_name}."
    print_message(f"{summary} {describe_gallery(path, new_gallery)}")
