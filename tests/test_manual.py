"""The Python snippets and `fastrkr` commands of each page of the manual run on generated faces."""

import re
import shlex
from glob import glob
from pathlib import Path

import numpy as np
import pytest

from bench.dlib_peer import find_model_directory
from fastrkr import Identifier, synthetic
from tests.commands import REPOSITORY_ROOT, run_cli, write_png
from tests.conftest import require_module, skip_or_fail
from tests.photos import create_group_photo

PLACEHOLDER_ADDRESS = "tcp://head-node:8786"


def iter_snippets(page):
    for language, text in re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S):
        if language == "python":
            yield language, text
        else:  # the other shell commands install, test or benchmark
            yield from ((language, line) for line in text.splitlines() if re.match(r"fastrkr (?!check)", line))


ALL_PAGES = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
PAGES_WITH_SNIPPETS = [page for page in ALL_PAGES if any(iter_snippets(page))]


@pytest.fixture
def namespace(tmp_path, monkeypatch):
    """Write the directories that the manual refers to, and return the variables that its snippets assume."""
    monkeypatch.chdir(tmp_path)
    images = synthetic.faces(6, 5)[0].reshape(6, 5, 96, 84)
    classes = np.array(["ada", "bob", "chidi", "dara", "emil", "farah"])
    for label, class_images in zip(classes, images, strict=True):
        for index, image in enumerate(class_images):
            write_png(f"known/{label}/{index}.jpg" if index < 3 else f"labelled/{label}/{index}.png", image)
        write_png(f"photos/{label}.png", class_images[3])
    write_png("new/1.png", images[2, 4])
    for number in (1, 2):
        photo, _ = create_group_photo((320, 200), [(40, 50, 70), (200, 50 + number, 70)])
        write_png(f"party/{number}.png", np.asarray(photo))

    return {
        "images": images[:5, :3].reshape(-1, 96, 84),
        "labels": classes[:5].repeat(3),
        "more_images": images[5, :3],
        "more_labels": classes[5:].repeat(3),
        "probes": images[:, 3],
        "truth": classes,
    }


@pytest.fixture
def scheduler_address():
    dask = require_module("distributed")
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with dask.LocalCluster(n_workers=1, processes=False, **options) as cluster:
        yield cluster.scheduler_address


@pytest.mark.long
@pytest.mark.parametrize("page", PAGES_WITH_SNIPPETS, ids=lambda page: page.name)
def test_page_snippets_run(page, namespace, request):
    require_module("dlib")
    require_module("matplotlib")
    Path("dlib-files").symlink_to(find_model_directory() or skip_or_fail("needs dlib's model files"))
    address = PLACEHOLDER_ADDRESS
    if PLACEHOLDER_ADDRESS in page.read_text(encoding="utf-8"):
        address = request.getfixturevalue("scheduler_address")
        namespace["model"] = Identifier().fit(namespace["images"], namespace["labels"])
        namespace["model"].save("people.rkr")

    for language, text in iter_snippets(page):
        text = text.replace(PLACEHOLDER_ADDRESS, address)
        if language == "python":
            exec(text, namespace)
        else:
            _, *arguments = shlex.split(text, comments=True)
            run_cli(*(expanded for argument in arguments for expanded in glob(argument) or [argument]))
    if "client" in namespace:
        namespace["client"].close()
