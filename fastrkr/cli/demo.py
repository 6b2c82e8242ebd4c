"""The `fastrkr demo` command."""

import time
from pathlib import Path

import numpy as np

from fastrkr import synthetic
from fastrkr.cli.console import print_message
from fastrkr.cli.galleries import create_gallery_config
from fastrkr.cli.output import check_outputs
from fastrkr.gallery.enrollment import enroll_samples
from fastrkr.gallery.identification import score_source
from fastrkr.gallery.matches import Matches
from fastrkr.inputs.image_source import ImageSource
from fastrkr.report import page
from fastrkr.report.results import ReportData


def run_demo(report_path: Path, device: str) -> None:
    check_outputs([(report_path, page.FILE_TYPE)])
    print_message("Generating faces. The first run also compiles the kernels, which are then cached.")
    images, class_indices = synthetic.faces(50, 25)
    labels = np.array([f"person {index + 1}" for index in class_indices])
    is_enrolled = (np.arange(len(images)) % 25 < 5) & (class_indices < 45)
    config = create_gallery_config(device, None)
    gallery = enroll_samples(ImageSource(images[is_enrolled]), labels[is_enrolled], config, strict=True).gallery
    print(f"Enrolled {is_enrolled.sum()} images of {len(gallery.classes)} generated people on {gallery.device}.")

    rng = np.random.default_rng(0)
    probes = ImageSource(synthetic.occlude(synthetic.jitter(images[~is_enrolled], 6, rng), 0.3, rng))
    true_labels = labels[~is_enrolled]
    is_known = class_indices[~is_enrolled] < 45
    start_time = time.perf_counter()
    matches = Matches.concatenate(list(score_source(gallery, probes, 3)))
    probes_per_second = len(probes) / (time.perf_counter() - start_time)

    print(f"Identified {len(probes)} probes, all misaligned and 30% occluded, at {probes_per_second:,.0f} per second.")
    is_identified = matches.accepted & (matches.labels[:, 0] == true_labels)
    print(f"Known people: {is_identified[is_known].mean():.1%} accepted and correct.")
    print(f"Strangers: {matches.accepted[~is_known].sum()} of {(~is_known).sum()} accepted.")

    report = ReportData(gallery)
    report.add_matches(
        [f"a photo of {name}" for name in np.where(is_known, true_labels, "a stranger")], probes, matches
    )
    page.write_page(report, report_path)
    print(f"Open {report_path} to see the matches.")
