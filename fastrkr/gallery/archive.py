"""The ZIP archive of a gallery file. An array's shape is checked against its member's size before allocation."""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from typing import IO, Any, BinaryIO

import numpy as np

from fastrkr.typing import HostArray

CACHE_PREFIX = "cache/"
_CACHE_KEY = f"{CACHE_PREFIX}key.json"
_MAX_CACHE_KEY_BYTES = 1 << 16
_WRITE_CHUNK_BYTES = 1 << 22


def _compute_cache_key(archive: zipfile.ZipFile) -> dict[str, int]:
    """Return the checksums of all other members. The cache is stale once any of them changes."""
    return {member.filename: member.CRC for member in archive.infolist() if member.filename != _CACHE_KEY}


class _ArrayMember:
    """A .npy member. Only `np.asarray` reads its data, so that `shape` and `dtype` can be validated first."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._archive, self._name = archive, name
        with archive.open(name) as member:
            np.lib.format.read_magic(member)
            self.shape, is_fortran, self.dtype = np.lib.format.read_array_header_1_0(member)
            if (
                is_fortran
                or member.tell() + math.prod(self.shape) * self.dtype.itemsize != archive.getinfo(name).file_size
            ):
                raise ValueError(f"{name} declares {self.dtype} of shape {self.shape}, which does not match its data")

    def __array__(self, dtype: object = None, copy: bool | None = None) -> HostArray:
        with self._archive.open(self._name) as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
        if array.dtype.kind == "f" and array.itemsize > 2 and not np.isfinite(array).all():  # float16 is slow to check
            raise ValueError(f"{self._name} has NaN or infinite values")
        return array


class ArchiveMembers(Mapping[str, Any]):
    """Reads members on access: .json as a value, .npy as an `_ArrayMember`, and `CACHE_PREFIX` as a dict."""

    def __init__(self, archive: zipfile.ZipFile, file_bytes: int) -> None:
        self._archive = archive
        self._file_bytes = file_bytes

    def __iter__(self) -> Iterator[str]:
        return iter([CACHE_PREFIX, *self._archive.namelist()])

    def __len__(self) -> int:
        return 1 + len(self._archive.namelist())

    def __getitem__(self, name: str) -> Any:
        if name == CACHE_PREFIX:
            return self._read_cache()
        if not name.endswith(".json"):
            return _ArrayMember(self._archive, name)
        with self._archive.open(name) as member:  # without a size, `read` decompresses beyond the declared one
            return json.loads(member.read(self._archive.getinfo(name).file_size))

    def _read_cache(self) -> dict[str, HostArray]:
        """Return an empty dict if the cache is missing, stale or damaged."""
        members = [member for member in self._archive.infolist() if member.filename.startswith(CACHE_PREFIX)]
        try:
            is_compressed = sum(member.file_size for member in members) > self._file_bytes  # `write_archive` never is
            is_oversized = is_compressed or self._archive.getinfo(_CACHE_KEY).file_size > _MAX_CACHE_KEY_BYTES
            if is_oversized or self[_CACHE_KEY] != _compute_cache_key(self._archive):
                return {}
            names = [member.filename for member in members if member.filename != _CACHE_KEY]
            return {name.removeprefix(CACHE_PREFIX).removesuffix(".npy"): np.asarray(self[name]) for name in names}
        except (KeyError, ValueError, EOFError, zipfile.BadZipFile):
            return {}


def _write_array(member: IO[bytes], array: HostArray) -> None:
    """Write in chunks of rows, so that an `InterleavedArray` is never copied whole."""
    np.lib.format.write_array_header_1_0(
        member, {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
    )
    step = max(_WRITE_CHUNK_BYTES * len(array) // max(array.nbytes, 1), 1)
    for start in range(0, len(array), step):
        member.write(array[start : start + step].tobytes())


def write_archive(
    file: BinaryIO, texts: dict[str, str], arrays: dict[str, HostArray], cache: Mapping[str, HostArray]
) -> None:
    """Write the members without compression, so that a large gallery is fast to write and to read."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, text in texts.items():
            archive.writestr(name, text)
        for name, array in (arrays | {f"{CACHE_PREFIX}{key}.npy": array for key, array in cache.items()}).items():
            with archive.open(name, "w", force_zip64=True) as member:
                _write_array(member, array)
        if cache:
            archive.writestr(_CACHE_KEY, json.dumps(_compute_cache_key(archive)))
