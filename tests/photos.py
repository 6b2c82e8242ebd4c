"""Photos with a real face, for tests that run a face detector."""

from PIL import Image

from tests.conftest import require_module

_FACE_BOX = 168, 62, 110, 120  # in scikit-image's astronaut


def load_astronaut():
    return Image.fromarray(require_module("skimage.data").astronaut()[:256, :352])


def create_group_photo(size, locations):
    """Return a photo with the astronaut's face at each (x, y, width) of `locations`, and the faces' boxes."""
    face_x, face_y, face_width, face_height = _FACE_BOX
    head = load_astronaut().crop((face_x - 30, face_y - 40, face_x + 140, face_y + 150))

    photo = Image.new("RGB", size, (110, 120, 115))
    for x, y, width in locations:
        scale = width / face_width
        resized_head = head.resize((round(head.width * scale), round(head.height * scale)))
        photo.paste(resized_head, (round(x - 30 * scale), round(y - 40 * scale)))
    return photo, [(x, y, width, width * face_height / face_width) for x, y, width in locations]
