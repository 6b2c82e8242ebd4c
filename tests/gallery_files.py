"""Helpers that read and rewrite the members of a gallery file, as docs/gallery-file.md describes them."""

import io
import json
import zipfile

import numpy as np

HEADER = "gallery.json"


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_members(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)


def read_header(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(HEADER))


def update_header(path, **changes):
    write_members(path, read_members(path) | {HEADER: json.dumps(read_header(path) | changes)})


def read_array(path, name):
    with np.load(path) as archive:
        return archive[name]


def encode_array(array):
    """Return `array` as the contents of a .npy member."""
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()
