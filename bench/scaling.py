"""Measure time per probe against the number of classes, on generated faces: python -m bench.scaling [CLASSES ...]"""

import sys

import numpy as np

from bench.protocols import Split
from bench.tables import print_header, print_row
from bench.timing import measure_seconds, time_call
from fastrkr import MRR, RKR, Identifier, synthetic


def measure_model(model, split):
    """Return a table cell with the time per probe, the rank-1 accuracy and the time of `fit`."""
    fit_seconds = measure_seconds(model.fit, split.gallery, split.labels)
    model.predict(split.probes[:64])  # warm-up
    accuracy, seconds = time_call(model.score, split.probes, split.truth)
    return f"{1000 * seconds / len(split.probes):.2f} ms, {accuracy:.0%} rank-1, fit in {fit_seconds:.1f} s"


def main(class_counts):
    models = RKR(), MRR(), Identifier()
    rng = np.random.default_rng(0)
    print_header("Classes, 10 images each", *(f"`{model}`" for model in models))
    for class_count in class_counts:
        images, labels = synthetic.faces(class_count, 11)
        is_enrolled = np.arange(len(images)) % 11 < 10
        probe_labels = rng.integers(class_count, size=1024)
        probes = synthetic.occlude(images[~is_enrolled][probe_labels], 0.2, rng)
        split = Split(images[is_enrolled], labels[is_enrolled], probes, probe_labels)
        print_row(f"{class_count:,}", *(measure_model(model, split) for model in models))


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [10, 30, 100, 300])
