"""The data of a report: identification results, grouped by photo."""

from dataclasses import dataclass, field
from typing import NamedTuple

from fastrkr.gallery.gallery import Gallery
from fastrkr.gallery.labels import find_class_indices
from fastrkr.gallery.matches import Matches
from fastrkr.inputs.cropping import is_same_image
from fastrkr.inputs.image_source import ImageFormat, ImageSource
from fastrkr.typing import HostArray

CANDIDATE_COUNT = 3
UNKNOWN_KEY = "none"  # the `class_key` of a rejected face; page.css selects it


class FaceResult(NamedTuple):
    number: int
    """The one-based index of the face within its photo."""
    box: HostArray | None
    margin: float
    """The best score's distance from the threshold, or an accepted face's margin over the runner-up if smaller."""
    accepted: bool
    class_indices: list[int]
    """The top candidates, best first."""
    scores: list[float]
    note: str
    transform: HostArray | None
    weights: HostArray | None

    @property
    def class_key(self) -> int | str:
        """The value by which the page filters faces."""
        return self.class_indices[0] if self.accepted else UNKNOWN_KEY


class Failure(NamedTuple):
    name: str
    error: str


@dataclass
class PhotoResult:
    name: str
    item: object
    """The caller's image, which is read again when the page is rendered."""
    faces: list[FaceResult] = field(default_factory=list)


class ReportData:
    """An accumulator for the results of consecutive chunks of probes."""

    def __init__(self, gallery: Gallery) -> None:
        if not isinstance(gallery.input_format, ImageFormat):
            raise ValueError("report() requires images, but this model has features='precomputed'; use identify().")

        self.gallery = gallery
        self.image_format = gallery.input_format
        self.photos: list[PhotoResult] = []
        self.failures: list[Failure] = []

    def add_matches(self, names: list[str], source: ImageSource, matches: Matches) -> None:
        """Append one result per item of `source`. Consecutive faces of the same image form one photo."""
        labels = matches.labels[:, :CANDIDATE_COUNT]
        class_indices = find_class_indices(self.gallery.classes, labels.ravel().tolist(), key=lambda label: label)
        for row, (name, candidates) in enumerate(zip(names, class_indices.reshape(labels.shape).tolist(), strict=True)):
            if matches.errors[row]:
                self.failures.append(Failure(name, matches.errors[row]))
                continue
            item = source.items[row]
            if not (self.photos and self.photos[-1].name == name and is_same_image(self.photos[-1].item, item)):
                self.photos.append(PhotoResult(name, item))
            faces = self.photos[-1].faces
            faces.append(self._create_face_result(len(faces) + 1, source.get_boxes(row), candidates, matches, row))

    def _create_face_result(
        self, number: int, box: HostArray | None, class_indices: list[int], matches: Matches, row: int
    ) -> FaceResult:
        scores = matches.scores[row, :CANDIDATE_COUNT].tolist()
        accepted = bool(matches.accepted[row])
        margin = abs(scores[0] - self.gallery.threshold)
        if accepted and len(scores) > 1:
            margin = min(margin, scores[0] - scores[1])
        return FaceResult(
            number=number,
            box=box,
            margin=margin,
            accepted=accepted,
            class_indices=class_indices,
            scores=scores,
            note=matches.notes[row],
            transform=None if matches.transforms is None else matches.transforms[row],
            weights=None if matches.block_weights is None else matches.block_weights[row],
        )
