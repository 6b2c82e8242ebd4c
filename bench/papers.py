"""Reproduce the papers' tables. Each cell has the measured value, then the published one in parentheses.

python -m bench.papers [TABLE ...]
python -m bench.papers --gallery DIR --probes DIR    # every method on your face crops, with a subdirectory per person
"""

import argparse
from pathlib import Path

import numpy as np

from bench import datasets, protocols
from bench.baselines import aligning, features, pixels
from bench.tables import print_header, print_row
from bench.timing import measure_seconds
from fastrkr import MRR, RKR, SLF, Identifier, synthetic
from fastrkr.cli.directories import find_labeled_images
from fastrkr.inputs.image_source import ImageFormat, ImageSource


def create_models(slf=None, tau=0.8, l1_lam=None, **mrr_params):
    """Return every method as an unfitted closed-set classifier, by its name in the papers."""
    return {
        "Original SRC": features.create_eigenface_src(),
        "Robust SRC": pixels.RobustSRC(),
        "RSC": pixels.RSC(),
        **features.create_slf_baselines(slf),
        "SLF-RKR l1": RKR(slf, penalty="l1", lam=l1_lam, tau=tau, false_accept_rate=None),
        "SLF-RKR l2": RKR(slf, tau=tau, false_accept_rate=None),
        "SRC": aligning.UnalignedSRC(),
        "Huang": aligning.Huang(),
        "RASR": aligning.RASR(),
        "MRR": MRR(**mrr_params, false_accept_rate=None),
        "Identifier": Identifier(false_accept_rate=None),
    }


def _measure_accuracy(model, splits):
    """Return the rank-1 accuracy in percent, averaged over `splits`. It passes no box, which the baselines reject."""
    accuracies = [
        np.mean(model.fit(split.gallery, split.labels).predict(split.probes) == split.truth) for split in splits
    ]
    return 100 * np.mean(accuracies)


def _measure_milliseconds_per_probe(model, split):
    model.fit(split.gallery, split.labels).predict(split.probes[:16])
    return 1000 * measure_seconds(model.predict, split.probes) / len(split.probes)


def _print_table(title, headings, rows):
    """Print `rows` of a name, measured values and published values. A published value may be None."""
    print(f"\n### {title}\n")
    print_header("Method", *headings)
    for name, measured_values, published_values in rows:
        pairs = zip(measured_values, published_values, strict=True)
        print_row(name, *(value if published is None else f"{value} ({published})" for value, published in pairs))


def _print_accuracy_table(title, splits_by_heading, published, models):
    rows = (
        (name, [f"{_measure_accuracy(models[name], splits):.1f}" for splits in splits_by_heading.values()], values)
        for name, values in published.items()
    )
    _print_table(title, splits_by_heading, rows)


def print_slf_table_2():
    split = next(protocols.iter_occlusion_splits(50))
    models = create_models(tau=0.6, l1_lam=0.1)
    published = {"SLF+SRC": 1880.0, "SLF-RKR l1": 843.9, "SLF-RKR l2": 807.3}
    rows = (
        (name, [f"{_measure_milliseconds_per_probe(models[name], split):.2f}"], [value])
        for name, value in published.items()
    )
    _print_table("SLF-RKR Table 2: time under 50% occlusion", ["Milliseconds per probe"], rows)


def print_slf_table_4():
    published = {
        "Original SRC": (80.0, 91.4, 97.3),
        "SLF+NN": (59.7, 76.8, 89.7),
        "SLF+LRC": (59.0, 78.9, 93.3),
        "SLF+HISVM": (72.0, 91.6, 99.0),
        "SLF+CRC": (83.0, 95.5, 99.2),
        "SLF+SRC": (82.8, 95.5, 99.3),
        "SLF-RKR l1": (85.6, 97.4, 99.5),
        "SLF-RKR l2": (85.8, 97.5, 99.5),
    }
    columns = {
        f"{count} images each": list(protocols.iter_lighting_splits(count, split_count=3)) for count in (5, 10, 20)
    }
    _print_accuracy_table("SLF-RKR Table 4: lighting", columns, published, create_models())


def print_slf_table_8():
    published = {
        "Robust SRC": (100, 100, 99.8, 98.5, 90.3, 65.3, 27.8),
        "RSC": (100, 100, 100, 99.8, 96.9, 87.4, 60.8),
        "SLF+NN": (100, 100, 100, 98.9, 96.0, 85.9, 57.4),
        "SLF+LRC": (100, 100, 98.9, 96.0, 89.8, 69.5, 35.3),
        "SLF+HISVM": (100, 99.6, 98.7, 97.8, 90.3, 77.5, 52.3),
        "SLF+CRC": (100, 99.8, 98.7, 93.6, 85.4, 61.8, 33.6),
        "SLF+KCRC": (100, 100, 99.1, 96.9, 88.5, 66.4, 34.7),
        "SLF+SRC": (100, 100, 99.8, 98.0, 95.1, 82.3, 50.6),
        "SLF+KSRC": (100, 99.8, 98.0, 94.9, 88.5, 67.3, 36.0),
        "SLF-RKR l1": (100, 100, 99.6, 99.6, 99.6, 96.7, 84.8),
        "SLF-RKR l2": (100, 100, 99.6, 99.6, 98.5, 94.0, 77.9),
    }
    columns = {
        f"{percent}%": list(protocols.iter_occlusion_splits(percent, split_count=1)) for percent in range(0, 61, 10)
    }
    _print_accuracy_table("SLF-RKR Table 8: occlusion", columns, published, create_models(tau=0.6, l1_lam=0.1))


def print_slf_table_13():
    published = {
        "SLF+NN": [30.2],
        "SLF+LRC": [33.8],
        "SLF+HISVM": [44.3],
        "SLF+SRC": [53.5],
        "SLF+KSRC": [55.5],
        "SLF+CRC": [54.0],
        "SLF+KCRC": [54.9],
        "SLF-RKR l2": [61.9],
    }
    split = next(protocols.PROTOCOLS["lfw-5"]())
    x, y, width, height = protocols.LFW_BOX
    crop = np.s_[:, y : y + height, x : x + width]
    columns = {"LFW, 5 images each": [split._replace(gallery=split.gallery[crop], probes=split.probes[crop])]}
    _print_accuracy_table("SLF-RKR Table 13: LFW", columns, published, create_models(SLF.four_level()))


def print_mrr_table_2():
    published = {"SRC": [51.1], "RASR": [93.7], "Huang": [89.1], "MRR": [93.6]}
    columns = {"Yale B": list(protocols.iter_misaligned_splits("shift"))}
    _print_accuracy_table("MRR Table 2: a shift of 10 pixels", columns, published, create_models(n_candidates=10))


def _create_multi_pie_substitute(images_per_class, occlusion_percent=0, class_count=38):
    """Return a split of Yale B that replaces the paper's Multi-PIE.

    The gallery spans lighting subsets 1 to 4. The probes are from subset 2, with jitter like that of a face detector.
    """
    images, labels, subsets = datasets.load_yale()
    classes = np.unique(labels)[:class_count]
    is_enrolled = np.zeros(len(images), bool)
    for label in classes:
        rows = np.flatnonzero((labels == label) & (subsets <= 4))
        rows = rows[np.argsort(subsets[rows], kind="stable")]
        is_enrolled[rows[np.linspace(0, len(rows) - 1, images_per_class).astype(int)]] = True

    is_probe = np.isin(labels, classes) & ~is_enrolled & (subsets == 2)
    rng = np.random.default_rng(0)
    probes = synthetic.jitter(images[is_probe], 3, rng)
    probes = synthetic.occlude(probes, occlusion_percent / 100, rng, datasets.load_baboon())
    return protocols.Split(images[is_enrolled], labels[is_enrolled], probes, labels[is_probe])


def print_mrr_table_3():
    published = {"RASR": (78.2, 95.8, 96.8), "MRR": (82.0, 97.5, 97.5)}
    columns = {f"{count} images each": [_create_multi_pie_substitute(count)] for count in (3, 5, 7)}
    _print_accuracy_table("MRR Table 3: few images", columns, published, create_models())


def print_mrr_table_4():
    published = {"RASR": [None] * 5, "MRR": (99.6, 95.2, 79.5, 43.4, 20.1)}
    columns = {f"{percent}%": [_create_multi_pie_substitute(7, percent)] for percent in range(10, 51, 10)}
    _print_accuracy_table("MRR Table 4: occlusion", columns, published, create_models(eta1=4, loss="l1"))


def print_mrr_table_6():
    class_counts = 10, 20, 38
    splits = [_create_multi_pie_substitute(7, 0, count) for count in class_counts]
    models = create_models()
    rasr_times, mrr_times = (
        np.array([_measure_milliseconds_per_probe(models[name], split) for split in splits]) for name in ("RASR", "MRR")
    )
    rows = [
        ("RASR, ms", rasr_times.round(2), [None] * 3),
        ("MRR, ms", mrr_times.round(2), (590, None, None)),
        ("Speedup", (rasr_times / mrr_times).round(1), (10.3, None, None)),
        ("Half the class count", [count / 2 for count in class_counts], [None] * 3),
    ]
    _print_table("MRR Table 6: time per probe", [f"{count} classes" for count in class_counts], rows)


def _read_labeled_images(directory):
    paths, labels = find_labeled_images(directory)
    return ImageSource(paths).read_all(ImageFormat((96, 84)), "cpu").data, np.array(labels)


def print_user_table(gallery_directory, probe_directory):
    split = protocols.Split(*_read_labeled_images(gallery_directory), *_read_labeled_images(probe_directory))
    models = create_models()
    _print_accuracy_table("Your data", {"Rank-1 accuracy, %": [split]}, dict.fromkeys(models, (None,)), models)


TABLES = {
    "slf-2": print_slf_table_2,
    "slf-4": print_slf_table_4,
    "slf-8": print_slf_table_8,
    "slf-13": print_slf_table_13,
    "mrr-2": print_mrr_table_2,
    "mrr-3": print_mrr_table_3,
    "mrr-4": print_mrr_table_4,
    "mrr-6": print_mrr_table_6,
}


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--gallery", type=Path)
    parser.add_argument("--probes", type=Path)
    args = parser.parse_args(argv)
    if bool(args.gallery) != bool(args.probes):
        parser.error("pass both --gallery and --probes, or neither")
    if unknown_tables := [name for name in args.tables if name not in TABLES]:
        parser.error(f"TABLE is {unknown_tables[0]!r}; pass one of {', '.join(TABLES)}")

    if args.gallery:
        print_user_table(args.gallery, args.probes)
    for name in args.tables or ([] if args.gallery else TABLES):
        TABLES[name]()


if __name__ == "__main__":
    main()
