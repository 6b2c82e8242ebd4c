"""A custom kernel: the Hellinger kernel, in a gallery that is saved and loaded again."""

import tempfile
from pathlib import Path

import numpy as np

from fastrkr import RKR, load, synthetic


def hellinger_kernel(x, y):
    return np.sqrt(x) @ np.sqrt(y).T


images, labels = synthetic.faces(20, 6)
with tempfile.TemporaryDirectory() as directory:
    path = Path(directory, "gallery.rkr")
    RKR(kernel=hellinger_kernel).fit(images[::2], labels[::2]).save(path)
    model = load(path, kernel=hellinger_kernel)  # a gallery file contains no code
print(f"rank-1 accuracy: {model.score(images[1::2], labels[1::2]):.0%}")
