"""Finding duplicate images, including copies that were decoded or compressed slightly differently."""

import zlib

import numpy as np

from fastrkr.chunks import map_rows
from fastrkr.typing import HostArray

_THUMBNAIL_SIDE = 4
_MAX_THUMBNAIL_DIFFERENCE = 1.0  # in gray levels, in any pixel of the thumbnails
# Relative to the standard deviation. Two decodings of a JPEG differ by under 2%, and two exposures by over 4%.
_MAX_RMS_DIFFERENCE = 0.03
_CANDIDATE_COUNT = 4


def compute_checksums(data: HostArray) -> HostArray:
    return np.array([zlib.crc32(sample) for sample in data], np.uint32)


def compute_thumbnails(pixels: HostArray) -> HostArray:
    """Return (N, 16): the mean of every ninth pixel in each cell of a 4x4 grid."""

    def compute_chunk(part: slice) -> list[HostArray]:
        sample = pixels[part][:, ::3, ::3]
        height, width = (side // _THUMBNAIL_SIDE for side in sample.shape[1:])
        cells = sample[:, : _THUMBNAIL_SIDE * height, : _THUMBNAIL_SIDE * width]
        cells = cells.reshape(len(sample), _THUMBNAIL_SIDE, height, _THUMBNAIL_SIDE, width)
        return [cells.sum(axis=2, dtype=np.uint32).sum(axis=3).reshape(len(sample), -1) / (height * width)]

    return map_rows(compute_chunk, len(pixels), pixels[0].size, "cpu")[0]


def is_duplicate(first: HostArray, second: HostArray) -> bool:
    difference = first.astype(np.float32) - second
    return bool(np.mean(difference * difference) <= _MAX_RMS_DIFFERENCE**2 * first.var())


def find_duplicates(queries: HostArray, pixels: HostArray, thumbnails: HostArray) -> list[tuple[int, int]]:
    """Return pairs of a row of `queries` and a row of `pixels`, both (N, H, W) uint8. `thumbnails` are of `pixels`."""
    from scipy.spatial import KDTree  # slow to import, and identification does not need it

    _, nearest = KDTree(thumbnails).query(
        compute_thumbnails(queries), _CANDIDATE_COUNT, p=np.inf, distance_upper_bound=_MAX_THUMBNAIL_DIFFERENCE
    )
    pairs = ((query, int(nearest[query, rank])) for query, rank in np.argwhere(nearest < len(pixels)).tolist())
    return [
        (query, row)
        for query, row in pairs
        if np.array_equal(queries[query], pixels[row]) or is_duplicate(queries[query], pixels[row])
    ]
