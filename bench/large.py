"""Measure the `occlusion-50` gallery with distractors: python -m bench.large MODEL IMAGES

From 10,000 images on, the distractors include the gallery of `lfw-large`. The rest are generated, with 10 images per
class. Run one size per process, since the peak memory is that of the whole process.
"""

import resource
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from bench import galleries, protocols
from bench.tables import print_row
from bench.timing import measure_seconds, time_call
from fastrkr import RKR, Identifier, load, synthetic


def add_distractors(split, image_count):
    """Return the gallery images and labels of `split`, extended to `image_count` images."""
    images = [split.gallery]
    labels = [split.labels]
    if image_count >= 10_000:
        lfw = galleries.create_lfw_large_split()
        left, top, width, height = lfw.box
        corners = left, top, left + width, top + height
        images.append([np.asarray(Image.fromarray(photo).resize((84, 96), box=corners)) for photo in lfw.gallery])
        labels.append(100 + np.unique(lfw.labels, return_inverse=True)[1])

    missing_count = image_count - sum(map(len, labels))
    generated_images, generated_labels = synthetic.faces(-(-missing_count // 10), 10)
    images.append(generated_images)
    labels.append(10_000 + generated_labels)
    return np.concatenate(images)[:image_count], np.concatenate(labels)[:image_count]


def main(model_name, image_count):
    split = protocols.create_batch_split(455)
    print(f"On {protocols.load_speed_data().name}.")
    model = {"RKR": RKR(tau=0.6, device="cpu"), "Identifier": Identifier(device="cpu")}[model_name]
    images, labels = add_distractors(split, int(image_count))
    model.fit(split.gallery[::9], split.labels[::9]).predict(split.probes[:16])  # warm-up

    fit_seconds = measure_seconds(model.fit, images, labels)
    matches, identify_seconds = time_call(model.identify, split.probes)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - images.nbytes
    add_seconds = measure_seconds(model.add, synthetic.faces(1, 5, seed=1)[0], [-7] * 5)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "gallery.rkr")
        model.save(path)
        load_seconds = measure_seconds(load, path, "cpu")

    columns = {
        "Fit, s": fit_seconds,
        "Per probe, ms": 1000 * identify_seconds / len(matches),
        "Add 5, s": add_seconds,
        "Load, s": load_seconds,
        "Peak beyond the input, GB": peak_bytes / 1e9,
        "Rank-1 accuracy, %": 100 * np.mean(matches.labels[:, 0] == split.truth),
    }
    print_row("Model", "Images", *columns)
    print_row(f"`{model_name}`", f"{len(images):,}", *(f"{value:.3g}" for value in columns.values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
