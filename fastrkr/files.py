"""Writing output files.

A file is replaced atomically, and only by one of the same type. A file that contains faces is private to its owner.
"""

import os
import stat
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

_PRIVATE_MODE = 0o600
_DEFAULT_MODE = 0o666  # before the umask is applied


class FileType(NamedTuple):
    name: str
    """A noun phrase for error messages, such as "a gallery"."""
    matches_file: Callable[[Path], bool]
    is_private: bool
    """Whether the file contains faces or their features."""


def read_prefix(path: Path, max_bytes: int = 4096) -> bytes:
    with open(path, "rb") as file:
        return file.read(max_bytes)


def is_stream(path: Path) -> bool:
    """Return whether `path` is a terminal, a pipe or a device such as /dev/null, which is written but not replaced."""
    return path.is_char_device() or path.is_fifo()


def _is_root() -> bool:
    return hasattr(os, "geteuid") and os.geteuid() == 0


def check_writable(path: Path, file_type: FileType) -> None:
    """Raise unless a file of `file_type` may be written to `path`."""
    if is_stream(path):
        return

    directory = path.resolve().parent
    if path.is_dir() or not directory.is_dir():
        raise ValueError(f"{path} cannot be written: it is a directory, or {directory} does not exist.")
    if not os.access(directory, os.W_OK):
        raise PermissionError(f"{path} cannot be written: the directory {directory} is read-only.")
    if not path.exists():
        return

    file_stat = path.stat()
    if not path.is_file() or (file_stat.st_size and not file_type.matches_file(path)):
        raise ValueError(f"{path} is not {file_type.name}, and would be overwritten; choose another path.")
    if not (file_stat.st_mode & stat.S_IWUSR and os.access(path, os.W_OK)):  # `os.access` alone is true for root
        raise PermissionError(f"{path} is read-only, and was not replaced; make it writable, or choose another path.")
    if hasattr(os, "geteuid") and file_stat.st_uid != os.geteuid() and not _is_root():
        raise PermissionError(f"{path} is owned by another user (uid {file_stat.st_uid}); choose another path.")


def copy_ownership(source: Path, target: Path) -> None:
    """If running as root, give `target` the owner of `source`, so that this user keeps access to it."""
    if _is_root() and source.exists():
        file_stat = source.stat()
        os.chown(target, file_stat.st_uid, file_stat.st_gid, follow_symlinks=False)


def _copy_permissions(source: Path, target: Path, file_type: FileType) -> None:
    """Give `target` the group and mode of `source`, and if running as root also its owner.

    Group permissions are assumed to be deliberate, and are preserved. If a private file is accessible to all users, it
    is assumed to have been copied that way, and its mode is reset.
    """
    file_stat = source.stat()
    mode = (
        _PRIVATE_MODE if file_type.is_private and file_stat.st_mode & stat.S_IRWXO else stat.S_IMODE(file_stat.st_mode)
    )
    copy_ownership(source, target)
    if target.stat().st_gid != file_stat.st_gid:
        try:
            os.chown(target, -1, file_stat.st_gid)
        except PermissionError:  # a different group must not inherit the permissions of the source's group
            mode &= ~stat.S_IRWXG
    target.chmod(mode)


def _create_file(path: Path, mode: int) -> BinaryIO:
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode))


@contextmanager
def open_atomic(path: Path, file_type: FileType, temporary_name: str | None = None) -> Iterator[BinaryIO]:
    """Yield a temporary file beside `path`, which replaces it if the block succeeds. A symbolic link is preserved.

    A caller that holds a lock may pass a fixed `temporary_name`, so that the next save removes the file that a killed
    writer left behind.
    """
    check_writable(path, file_type)
    if is_stream(path):
        with open(path, "wb") as stream:
            yield stream
        return

    path = path.resolve()
    temporary_path = path.with_name(temporary_name or f".fastrkr-{uuid.uuid4().hex}.draft")
    temporary_path.unlink(missing_ok=True)
    try:
        with _create_file(
            temporary_path, _PRIVATE_MODE if file_type.is_private or path.exists() else _DEFAULT_MODE
        ) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        check_writable(path, file_type)  # a file may have been created during a long write
        if path.exists():
            _copy_permissions(path, temporary_path, file_type)
        os.replace(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def open_incremental(path: Path, file_type: FileType) -> AbstractContextManager[BinaryIO]:
    """Open a file that is useful before it is complete. It is written in place, unless `path` already exists."""
    if path.exists():
        return open_atomic(path, file_type)
    check_writable(path, file_type)
    return _create_file(path.resolve(), _PRIVATE_MODE if file_type.is_private else _DEFAULT_MODE)


def write_bytes(path: Path, file_type: FileType, data: bytes) -> None:
    with open_atomic(path, file_type) as file:
        file.write(data)
