"""Measure the fits behind the constants of `CropValidator`, and its warning rate: python -m bench.crops"""

import numpy as np

from bench import datasets, protocols
from bench.galleries import MFR2_BOX
from bench.tables import print_header, print_row
from fastrkr import synthetic
from fastrkr.alignment.geometry import FACE_SHAPE, MARGIN
from fastrkr.inputs.image_source import ImageFormat, ImageSource
from fastrkr.quality.crop_validation import SAMPLE_SIZE, CropValidator

IMAGE_FORMAT = ImageFormat(FACE_SHAPE, MARGIN)
SAMPLE_COUNT = 50


def iter_cases():
    """Yield the name and the source of a gallery, those of its probes, and whether the probes are cropped correctly."""
    lfw = next(protocols.PROTOCOLS["lfw-5"]())
    x, y, width, height = lfw.box
    lfw_faces = ImageSource(lfw.probes, lfw.box)
    lfw_photos = ImageSource(lfw.probes)
    masked_faces = ImageSource(datasets.load_faces("mfr2/masked")[0], MFR2_BOX)
    wrong_boxes = {
        "no box": None,
        "corners": (x, y, x + width, y + height),
        "centers": (x + width / 2, y + height / 2, width, height),
        "twice as loose": (x - width / 2, y - height / 2, 2 * width, 2 * height),
    }
    for image_count in (15, 200):
        gallery = f"LFW, {image_count} images", ImageSource(lfw.gallery[:image_count], lfw.box)
        yield *gallery, "the same box", lfw_faces, True
        yield *gallery, "real masks", masked_faces, True
        for name, box in wrong_boxes.items():
            yield *gallery, name, ImageSource(lfw.probes, box), False
        yield *gallery, "textures", IMAGE_FORMAT.generate_noise(), False
    yield "LFW, whole", ImageSource(lfw.gallery[:200]), "boxes", lfw_faces, False

    occluded = next(protocols.iter_occlusion_splits(60))
    misaligned = next(protocols.iter_occlusion_splits(50, jitter=6))
    images, _, subsets = datasets.load_yale()
    gallery = "Yale B", ImageSource(occluded.gallery)
    yield *gallery, "60% occluded", ImageSource(occluded.probes), True
    yield *gallery, "misaligned, 50% occluded", ImageSource(misaligned.probes), True
    yield *gallery, "near darkness", ImageSource(images[subsets == 5]), True
    yield *gallery, "whole LFW photos", lfw_photos, False

    orl = next(protocols.PROTOCOLS["orl-5"]())
    rng = np.random.default_rng(0)
    degraded = synthetic.occlude(synthetic.jitter(orl.probes, 6, rng), 0.4, rng)
    gallery = "ORL", ImageSource(orl.gallery)
    yield *gallery, "misaligned, 40% occluded", ImageSource(degraded), True
    yield *gallery, "whole LFW photos", lfw_photos, False

    yield "MFR2", ImageSource(datasets.load_faces("mfr2/bare")[0], MFR2_BOX), "real masks", masked_faces, True


def measure_case(gallery, probes):
    """Return the median fit, and the warning rates in percent for samples of `SAMPLE_SIZE` probes and of one."""
    validator = CropValidator(gallery.read_all(IMAGE_FORMAT, "cpu"), IMAGE_FORMAT, np.arange(len(gallery)))
    samples = [
        np.random.default_rng(seed).choice(len(probes), SAMPLE_SIZE, replace=False) for seed in range(SAMPLE_COUNT)
    ]
    median_fit = np.median([validator.diagnose(probes, rows).fit for rows in samples])
    warning_rates = [
        100 * np.mean([bool(validator.get_warning(probes, rows[:size])) for rows in samples])
        for size in (SAMPLE_SIZE, 1)
    ]
    return median_fit, warning_rates


def main():
    rate_headings = f"Warning rate for {SAMPLE_SIZE} images, %", "Warning rate for 1 image, %"
    print_header("Gallery", "Probes", "Crop", "Median fit", *rate_headings)
    for gallery_name, gallery, probes_name, probes, is_correct in iter_cases():
        median_fit, warning_rates = measure_case(gallery, probes)
        crop = "correct" if is_correct else "incorrect"
        print_row(gallery_name, probes_name, crop, f"{median_fit:.2f}", *(f"{rate:.0f}" for rate in warning_rates))


if __name__ == "__main__":
    main()
