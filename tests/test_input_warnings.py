"""The categories, the attribution and the repeatability of warnings about inputs."""

import copy
import io
import warnings

import numpy as np
import pytest
from PIL import Image

from fastrkr import RKR, exceptions, synthetic
from fastrkr.exceptions import CropWarning, EnrollmentWarning, FastrkrWarning, MultiPageWarning

TWO_BOXES = [(84, 0, 42, 48), (0, 0, 84, 96)]


@pytest.fixture
def model(faces):
    return RKR(device="cpu").fit(faces.images[:16], faces.labels[:16])


def create_loose_crops(crops):
    return np.pad(crops, ((0, 0), (48, 48), (42, 42)), "edge")


def encode_multi_page_tiff(pages):
    buffer = io.BytesIO()
    first_page, *other_pages = map(Image.fromarray, pages)
    first_page.save(buffer, "TIFF", save_all=True, append_images=other_pages)
    return buffer.getvalue()


def record_warnings(function, *args, ignored_category=None):
    """Call `function`, and return all of its warnings except those of `ignored_category`."""
    with warnings.catch_warnings(record=True, action="always") as records:
        if ignored_category:
            warnings.filterwarnings("ignore", category=ignored_category)
        function(*args)
    return records


def identify_loose_crops(model, faces):
    model.identify(create_loose_crops(faces.probes[:6]))


def iterate_over_loose_crops(model, faces):
    for _ in model.identify_chunks(create_loose_crops(faces.probes[:6])):
        pass


def add_loose_crops(model, faces):
    model.add(create_loose_crops(faces.images[16:20]), faces.labels[16:20], (1, 1, 166, 190))


def add_image_under_second_label(model, faces):
    model.add(faces.images[:1], [77])


def add_photo_with_two_faces(model, faces):
    model.add([np.hstack(faces.images[[20, 24]])], [77], [TWO_BOXES])


def predict_multi_page_file(model, faces):
    model.predict([encode_multi_page_tiff(faces.probes[:2])])


def fit_multi_page_file(model, faces):
    model.fit([encode_multi_page_tiff(faces.probes[:2]), faces.probes[3]], [0, 1])


CATEGORIES_BY_TRIGGER = {
    identify_loose_crops: CropWarning,
    iterate_over_loose_crops: CropWarning,
    add_loose_crops: CropWarning,
    add_image_under_second_label: EnrollmentWarning,
    add_photo_with_two_faces: EnrollmentWarning,
    predict_multi_page_file: MultiPageWarning,
    fit_multi_page_file: MultiPageWarning,
}
INPUT_CATEGORIES = set(CATEGORIES_BY_TRIGGER.values())


def test_every_input_warning_category_has_trigger():
    tested_names = {category.__name__ for category in INPUT_CATEGORIES}
    assert tested_names == set(exceptions.__all__) - {"FastrkrWarning", "DeviceWarning"}


@pytest.mark.parametrize("trigger", CATEGORIES_BY_TRIGGER)
def test_warning_has_category_and_is_attributed_to_caller(model, faces, trigger):
    (record,) = record_warnings(trigger, model, faces)
    assert record.category is CATEGORIES_BY_TRIGGER[trigger]
    assert (record.filename, record.lineno) == (__file__, trigger.__code__.co_firstlineno + 1)


@pytest.mark.parametrize("trigger", CATEGORIES_BY_TRIGGER)
def test_warning_is_filtered_only_by_its_class_or_base_class(model, faces, trigger):
    category = CATEGORIES_BY_TRIGGER[trigger]
    for ignored_category in (*INPUT_CATEGORIES, FastrkrWarning, UserWarning):
        records = record_warnings(trigger, copy.copy(model), faces, ignored_category=ignored_category)
        is_filtered = ignored_category in (category, FastrkrWarning, UserWarning)
        assert len(records) == (0 if is_filtered else 1), ignored_category


def test_crop_warning_for_single_probe_is_same_on_every_call(model, faces):
    probe = create_loose_crops(faces.probes[:1])
    calls = [record_warnings(model.identify, probe) for _ in range(30)]

    (first_record,) = calls[0]
    assert first_record.category is CropWarning
    assert [[str(record.message) for record in records] for records in calls] == [[str(first_record.message)]] * 30


def test_earlier_rejected_probes_do_not_suppress_crop_warning(model, faces):
    impostors, _ = synthetic.faces(29, 1, seed=9)
    for impostor in impostors:
        assert record_warnings(model.identify, [impostor]) == []

    with pytest.warns(CropWarning, match="looser crops"):
        model.identify(create_loose_crops(faces.probes[:1]))


@pytest.mark.parametrize(("probe_count", "warning_count"), [(2, 0), (3, 1)])
def test_crops_of_the_gallery_size_are_validated_from_three_probes(model, faces, probe_count, warning_count):
    downscaled_loose_crops = create_loose_crops(faces.probes[:probe_count])[:, ::2, ::2]
    assert len(record_warnings(model.identify, downscaled_loose_crops)) == warning_count
