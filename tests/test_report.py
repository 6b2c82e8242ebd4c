"""The HTML report, mostly in a real browser."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from fastrkr import Identifier
from fastrkr.report import page
from tests.conftest import skip_or_fail

MARKUP_TEXT = '<b onmouseover="x">&amp;</b><script>document.title = "run"</script>{{ 1 + 1 }}'
READ_PIXELS_SCRIPT = """
const image = arguments[0], canvas = new OffscreenCanvas(image.naturalWidth, image.naturalHeight).getContext("2d");
canvas.drawImage(image, 0, 0);
return [...canvas.getImageData(0, 0, image.naturalWidth, image.naturalHeight).data];
"""
FIND_SPLIT_WORDS_SCRIPT = """
const nodes = [...document.querySelectorAll(".name, .box em")].flatMap((name) => [...name.childNodes]);
return nodes.filter((node) => node.nodeType === Node.TEXT_NODE && !node.data.includes(" ")).filter((node) => {
  const range = new Range();
  range.selectNodeContents(node);
  return new Set([...range.getClientRects()].map((rect) => rect.top)).size > 1;
}).map((node) => node.data);
"""


@pytest.fixture
def browser():
    chromium, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not (chromium and driver):
        skip_or_fail("needs Chromium and ChromeDriver on the PATH")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = "headless disable-gpu disable-quic no-first-run disable-sync"
    flags += " disable-background-networking disable-component-update"
    for flag in flags.split() + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


def open_page(browser, path, width=1200):
    """Load the page, and return a function that finds the visible elements for a CSS selector."""
    metrics = {"width": width, "height": 2000, "deviceScaleFactor": 1, "mobile": width < 500}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.get(path.as_uri())
    return lambda selector: [node for node in browser.find_elements("css selector", selector) if node.is_displayed()]


def wait_until(browser, condition):
    from selenium.webdriver.support.wait import WebDriverWait

    WebDriverWait(browser, timeout=10).until(condition)


def get_texts(elements):
    return [element.get_property("textContent").strip() for element in elements]


def test_crops_are_ordered_escaped_aligned_and_overlaid(browser, tmp_path, monkeypatch, faces, rng):
    monkeypatch.setattr(page, "MAX_PHOTOS", 5)
    labels = [MARKUP_TEXT if label == 0 else f"p{label}" for label in faces.labels[:44]]
    model = Identifier().fit(faces.images[:44], labels)
    occluded = np.roll(faces.probes[0], 5, axis=1)
    occluded[54:] = rng.integers(0, 256, (42, 84))
    names = [*map(str, range(10)), f"{MARKUP_TEXT}.png", "occluded", "impostor"]
    model.report(tmp_path / "r.html", [*faces.probes[3:13], None, occluded, faces.probes[35]], names=names)

    find_visible = open_page(browser, tmp_path / "r.html")
    cards = dict(zip(get_texts(find_visible("article .path")), find_visible("article"), strict=True))
    assert set(list(cards)[:2]) == {"occluded", "impostor"}
    assert (len(cards), len(find_visible(".photo-list li")), len(find_visible(".overview"))) == (5, 8, 0)
    assert cards["impostor"].find_element("tag name", "h3").text == "Not named"
    heading = cards["occluded"].find_element("tag name", "h3")
    assert heading.text == heading.get_attribute("title") == MARKUP_TEXT
    assert get_texts(find_visible(".photo-list li"))[-1] == f"{MARKUP_TEXT}.pngit is None"
    assert browser.title == "fastrkr report"
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.execute_script("return [...document.images].every(image => image.naturalWidth > 0)")

    crop, overlay = cards["occluded"].find_elements("tag name", "img")
    alpha = np.reshape(browser.execute_script(READ_PIXELS_SCRIPT, overlay), (8, 7, 4))[..., 3]
    assert alpha[5:].mean() > 100 > 40 > alpha[:4].mean()
    assert overlay.rect == pytest.approx(crop.rect, abs=1)

    pixels = np.reshape(browser.execute_script(READ_PIXELS_SCRIPT, crop), (96, 84, 4))[10:50, 10:74, 0].ravel()
    correlations = [np.corrcoef(pixels, image[10:50, 10:74].ravel())[0, 1] for image in (faces.probes[0], occluded)]
    assert correlations[0] > correlations[1] + 0.1  # alignment removed the shift

    find_visible("#weights-toggle")[0].click()
    assert not find_visible(".weights")
    assert not browser.get_log("browser")


@pytest.mark.parametrize("width", [360, 1200])
def test_group_photos_have_boxes_search_and_person_filter(browser, tmp_path, faces, width):
    names = np.array(["Zoë_Adeyemi", "Wolfeschlegelsteinhausenbergerdorff", *(f"p{i}" for i in range(2, 11))])
    model = Identifier().fit(faces.images[:44], names[faces.labels[:44]])
    photos = np.full((2, 300, 600, 3), 90, np.uint8)
    boxes = np.array([(20 + 140 * index, 40 * index, 84, 96) for index in range(4)])
    for photo, probe_indices in zip(photos, ([0, 3, 6, 35], [1, 9, 12, 15]), strict=True):
        for (x, y, _, _), probe in zip(boxes, faces.probes[probe_indices], strict=True):
            photo[y : y + 96, x : x + 84] = probe[..., None]
    model.report(tmp_path / "r.html", photos, [boxes, boxes], ["beach.jpg", "party.jpg"])

    find_visible = open_page(browser, tmp_path / "r.html", width)
    assert get_texts(find_visible(".path")) == ["beach.jpg", "party.jpg"]
    assert get_texts(find_visible(".chips li"))[:4] == [f"1{names[0]}", f"2{names[1]}", "3p2", "1 face not named"]
    overview = find_visible(".overview img")[0].rect
    for box, element in zip(boxes, find_visible(".box")[:4], strict=True):
        rect = element.rect
        actual = rect["x"] - overview["x"], rect["y"] - overview["y"], rect["width"], rect["height"]
        assert actual == pytest.approx(tuple(box * overview["width"] / 600), abs=1.5)

    (search_input,) = find_visible("[type=search]")
    search_input.send_keys("P4 part")
    assert get_texts(find_visible(".path")) == ["party.jpg"]
    search_input.send_keys("x")
    assert get_texts(find_visible(".path, #empty-state")) == ["Nothing matches."]

    find_visible("#people-tab")[0].click()
    wait_until(browser, lambda _: len(find_visible("#people-view a")) == 7)
    assert browser.execute_script(FIND_SPLIT_WORDS_SCRIPT) == []

    search_input.send_keys("zoe ad")
    (link,) = find_visible("#people-view a")
    link.click()
    wait_until(browser, lambda _: find_visible("#selected-person"))
    assert get_texts(find_visible("section h3")) == [names[0]] * 2
    assert min(portrait.rect["width"] for portrait in find_visible("section i")) >= 70
    assert browser.execute_script(FIND_SPLIT_WORDS_SCRIPT) == []
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width


def test_photo_deleted_before_rendering_is_listed_without_images(tmp_path, monkeypatch, faces):
    photo_path = tmp_path / "a.png"
    Image.fromarray(faces.probes[0]).save(photo_path)
    write_page = page.write_page

    def delete_photo_and_write_page(*args):
        photo_path.unlink()
        write_page(*args)

    monkeypatch.setattr(page, "write_page", delete_photo_and_write_page)
    Identifier().fit(faces.images[:8], faces.labels[:8]).report(tmp_path / "r.html", [photo_path], names=["a.png"])

    html = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert '<li class="photo"><span class="path">a.png' in html
    assert "<article" not in html


def test_report_replaces_released_report_and_escapes_undecodable_name(tmp_path, faces):
    path = tmp_path / "r.html"
    path.write_text('<!DOCTYPE html><html lang="en"><meta charset="utf-8"><title>fastrkr report</title>\n')
    Identifier().fit(faces.images[:8], faces.labels[:8]).report(path, faces.probes[:1], names=["caf\udce9.png"])

    assert page.FILE_TYPE.matches_file(path)
    assert r"caf\udce9.png" in path.read_text(encoding="utf-8")


def test_jinja2_is_imported_only_to_write_a_report():
    code = "import sys, fastrkr.cli.identify, fastrkr.estimators.base; sys.exit('jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
