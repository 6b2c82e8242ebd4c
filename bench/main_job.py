"""Run `enroll` and `identify` end to end through the command line: python -m bench.main_job [--device DEVICE]

It enrolls images 1 to 5 of each ORL class and identifies images 6 to 10. Without FASTRKR_DATA it uses four generated
classes, with two gallery images and two probes each. It exits with status 1 if the rank-1 accuracy is below 95%.
"""

import argparse
import csv
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from bench import datasets
from fastrkr import synthetic

MIN_ACCURACY = 95


def write_images(directory):
    """Write known/ and probes/ under `directory`, and return the name of the data set."""

    def prepare_path(is_enrolled, label, file_name):
        path = directory / ("known" if is_enrolled else "probes") / label / file_name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    if os.environ.get("FASTRKR_DATA"):
        for source in datasets.find_paths("orl"):
            shutil.copyfile(source, prepare_path(int(source.stem) <= 5, source.parent.name, source.name))
        return "ORL"

    for index, (image, label) in enumerate(zip(*synthetic.faces(4, 4), strict=True)):
        Image.fromarray(image).save(prepare_path(index % 4 < 2, f"p{label}", f"{index}.png"))
    return "generated faces"


def run_job(device):
    """Return the rank-1 accuracy and the identification rate, in percent."""

    def run_command(*args):
        subprocess.run([sys.executable, "-m", "fastrkr", *args, "--device", device], check=True)

    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        dataset = write_images(directory)
        run_command("enroll", directory / "gallery.rkr", directory / "known")
        run_command("identify", directory / "gallery.rkr", directory / "probes", "-o", directory / "matches.csv")
        with open(directory / "matches.csv") as file:
            rows = list(csv.DictReader(file))

    accuracy, identification_rate = (
        100 * sum(row[column] == Path(row["path"]).parent.name for row in rows) / len(rows)
        for column in ("nearest", "label")
    )
    print(
        f"{dataset}, {len(rows)} probes: rank-1 accuracy {accuracy:.1f}%, "
        f"identification rate {identification_rate:.1f}%."
    )
    return accuracy, identification_rate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    accuracy, _ = run_job(parser.parse_args().device)
    sys.exit(accuracy < MIN_ACCURACY)


if __name__ == "__main__":
    main()
