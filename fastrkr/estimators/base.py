"""The scikit-learn interface of a gallery."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from fastrkr.backend import to_numpy
from fastrkr.estimators.state import GalleryEstimator
from fastrkr.gallery import editing, storage
from fastrkr.gallery.enrollment import enroll_samples
from fastrkr.gallery.face_selection import select_one_face_per_label
from fastrkr.gallery.gallery import Gallery
from fastrkr.gallery.groups import identify_groups
from fastrkr.gallery.identification import identify_sources
from fastrkr.gallery.labels import check_labels
from fastrkr.gallery.matches import Matches
from fastrkr.gallery.verification import Claims, verify_claims
from fastrkr.inputs.source import Source
from fastrkr.report.evaluation import Evaluation, evaluate_gallery
from fastrkr.report.page import write_report
from fastrkr.typing import ArrayLike, HostArray, Images, Label
from fastrkr.validation import check_integer

_PathLike = str | os.PathLike[str]


def _to_list(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]


def _compute_all_scores(gallery: Gallery, images: Images, boxes: ArrayLike | None) -> HostArray:
    sources = gallery.input_format.iter_sources(images, boxes)
    chunks = identify_sources(gallery, sources, 1, with_all_scores=True, strict=True)
    return np.concatenate([matches.all_scores for matches in chunks])


class Classifier(ClassifierMixin, GalleryEstimator):
    """The methods that `Identifier`, `RKR` and `MRR` share."""

    @property
    def classes_(self) -> HostArray:
        return self._gallery.classes

    @property
    def images_(self) -> list[editing.EnrolledImage]:
        return editing.list_images(self._gallery.enrollment)

    @property
    def image_shape_(self) -> tuple[int, ...]:
        return (1, *self._gallery.input_format.shape)[-2:]  # (1, D) for precomputed features

    @property
    def device_(self) -> str:
        return self._get_current_gallery().device

    @property
    def threshold_(self) -> float:
        return self._get_current_gallery().threshold

    @threshold_.setter
    def threshold_(self, _: float) -> None:
        raise AttributeError(
            "threshold_ is derived from false_accept_rate, and cannot be set; call set_params(false_accept_rate=...), "
            "which requires no refit, or compare Matches.scores with a custom threshold."
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags

    def fit(self, images: Images, labels: ArrayLike, boxes: ArrayLike | None = None) -> Self:
        """Enroll a gallery, and calibrate the threshold that rejects impostors.

        Parameters
        ----------
        images : array or iterable
            An array with the batch axis first; or arrays, PIL images, paths, encoded bytes or open files, of any sizes.
            Duplicate images within a class are enrolled once.
        labels : array-like of str or int
            One class label per face, or one per image. With one per image, the face that is enrolled from an image with
            several is the one that matches the class's other images, or is twice as wide as any other.
        boxes : array-like, optional
            The face locations, as (x, y, width, height): one box for all images, one per image, or a list per image, as
            `fastrkr.detect` returns. For a single image, it may be a (faces, 4) array. None in place of a box means the
            whole image. Alignment also uses the pixels around a box.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If an image is invalid. The message identifies it, and the model is unchanged.
        """
        with self._get_lock():
            parameters = self._snapshot_parameters()
            config = self._create_gallery_config()
            source = config.method.input_format.create_source(images, boxes)
            self._check_source(source)
            source = select_one_face_per_label(source, labels, config)
            return self._set_gallery(enroll_samples(source, labels, config, strict=True).gallery, parameters)

    def _check_source(self, source: Source[Any]) -> None:
        """Raise if the parameters are unsuitable for the inputs in `source`."""

    def add(self, images: Images, labels: ArrayLike, boxes: ArrayLike | None = None) -> Self:
        """Enroll more images, of new or existing classes. An image that its class already has is skipped.

        A gallery of at least 500 images takes up to 500 more without a refit, until its number of images or of classes
        has grown by 5% since the last fit.

        Parameters
        ----------
        images, labels, boxes
            As for `fit`.

        Returns
        -------
        self
        """
        with self._get_lock():
            gallery = self._get_current_gallery()
            source = select_one_face_per_label(gallery.input_format.create_source(images, boxes), labels, gallery)
            return self._set_gallery(enroll_samples(source, labels, gallery, strict=True).gallery)

    def remove(self, labels: Label | Iterable[Label]) -> Self:
        """Remove classes: their images, and everything learned from them. It takes as long as `fit`.

        Parameters
        ----------
        labels : one label, or several

        Returns
        -------
        self
        """
        with self._get_lock():
            return self._set_gallery(editing.remove_classes(self._get_current_gallery(), _to_list(labels)))

    def remove_images(self, sources: _PathLike | Iterable[_PathLike], labels: Label | Iterable[Label] = ()) -> Self:
        """Remove individual images. It takes as long as `fit`.

        Parameters
        ----------
        sources : one path, or several
            The `source` of an entry in `images_`, or an unambiguous suffix of it.
        labels : one label, or several, optional
            If several classes were enrolled from one image, it is removed only from these.

        Returns
        -------
        self
        """
        with self._get_lock():
            paths = list(map(os.fsdecode, _to_list(sources)))
            return self._set_gallery(editing.remove_images(self._get_current_gallery(), paths, _to_list(labels)))

    def rename(self, old: Label, new: Label) -> Self:
        """Relabel a class. If `new` is already enrolled, the two classes are merged. It takes as long as `fit`.

        Parameters
        ----------
        old, new : str or int

        Returns
        -------
        self
        """
        with self._get_lock():
            return self._set_gallery(editing.rename_class(self._get_current_gallery(), old, new))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the gallery atomically to a file that only its owner can read. `fastrkr.load` reads it.

        Parameters
        ----------
        path : path
            An existing file is replaced only if it is a gallery.

        Raises
        ------
        ValueError
            If this model was ever loaded from `path`, or saved to it, and another writer has changed it since.
        """
        with self._get_lock():
            self._revisions = storage.write_gallery(self._get_current_gallery(), Path(path), self._revisions)

    def predict(self, images: Images, boxes: ArrayLike | None = None) -> HostArray:
        """Return the best class for each probe, without applying the threshold. An invalid image raises a ValueError.

        Parameters
        ----------
        images, boxes
            As for `fit`.

        Returns
        -------
        (P,) array
            The class labels.
        """
        gallery = self._get_current_gallery()
        chunks = identify_sources(gallery, gallery.input_format.iter_sources(images, boxes), 1, strict=True)
        return np.concatenate([gallery.classes[:0], *(matches.labels[:, 0] for matches in chunks)])

    def decision_function(self, images: Images, boxes: ArrayLike | None = None) -> HostArray:
        """Return the score of every class for each probe. An invalid image raises a ValueError.

        Parameters
        ----------
        images, boxes
            As for `fit`.

        Returns
        -------
        (P, C) float32 array
            The columns are in the order of `classes_`. With two classes the result is (P,), the second class's score
            minus the first's, as scikit-learn expects.
        """
        scores = _compute_all_scores(self._get_current_gallery(), images, boxes)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict_proba(self, images: Images, boxes: ArrayLike | None = None) -> HostArray:
        """Return the probability of each class, given that the probe belongs to an enrolled class.

        An impostor's row also sums to 1, so use `identify` to reject impostors. The first call on a gallery calibrates
        the probabilities on held-out gallery images, which takes about as long as `fit`. An invalid image raises a
        ValueError.

        Parameters
        ----------
        images, boxes
            As for `fit`.

        Returns
        -------
        (P, C) float64 array
            The columns are in the order of `classes_`.
        """
        state = self._get_current_state()
        scores = _compute_all_scores(state.gallery, images, boxes).astype(np.float64)
        return softmax(scores / state.temperature, axis=1) if len(scores) else scores

    def verify(self, images: Images, labels: ArrayLike, boxes: ArrayLike | None = None) -> Claims:
        """Verify each probe against its claimed class. About `false_accept_rate` of false claims are accepted.

        Parameters
        ----------
        images, boxes
            As for `fit`.
        labels : (P,) array-like
            The claimed class of each probe.

        Returns
        -------
        Claims
            An invalid image, or a label that is not enrolled, is reported in `errors`.
        """
        gallery = self._get_current_gallery()
        claimed_labels = check_labels(labels, len(np.atleast_1d(to_numpy(labels))))
        chunks = identify_sources(gallery, gallery.input_format.iter_sources(images, boxes), 1, with_all_scores=True)
        return verify_claims(gallery, chunks, claimed_labels)

    def identify(
        self, images: Images, boxes: ArrayLike | None = None, top_k: int = 5, groups: ArrayLike | None = None
    ) -> Matches:
        """Return the best classes for each probe, and whether the first of them is accepted.

        Parameters
        ----------
        images, boxes
            As for `fit`.
        top_k : int
            The number of classes per probe. If the gallery has fewer, all are returned.
        groups : (P,) array-like, optional
            A group ID for each probe. The probes of a group show one person, and get one row from their mean scores.

        Returns
        -------
        Matches
            One row per probe, or per group in order of first appearance. An invalid image is reported in `errors`.
        """
        return Matches.concatenate(list(self.identify_chunks(images, boxes, top_k, groups)))

    def identify_chunks(
        self, images: Images, boxes: ArrayLike | None = None, top_k: int = 5, groups: ArrayLike | None = None
    ) -> Iterator[Matches]:
        """Yield the results of `identify` in chunks, in input order. An iterator of images is consumed on demand.

        Parameters
        ----------
        images, boxes, top_k, groups
            As for `identify`.

        Returns
        -------
        iterator of Matches
        """
        gallery = self._get_current_gallery()
        identify = partial(identify_sources, gallery, gallery.input_format.iter_sources(images, boxes))
        return identify_groups(gallery, identify, groups, check_integer("top_k", top_k, 1))

    def evaluate(self, images: Images, labels: ArrayLike, boxes: ArrayLike | None = None) -> Evaluation:
        """Measure accuracy, false accepts and confusions, as `fastrkr evaluate` does.

        Parameters
        ----------
        images, labels, boxes
            As for `fit`. Probes whose label is not enrolled are the impostors. If there are none, a quarter of the
            classes are held out of a copy of the gallery, and their probes serve as impostors.

        Returns
        -------
        Evaluation
        """
        gallery = self._get_current_gallery()
        source = gallery.input_format.create_source(images, boxes)
        return evaluate_gallery(gallery, source, check_labels(labels, len(source)))

    def report(
        self,
        path: str | os.PathLike[str],
        images: Images,
        boxes: ArrayLike | None = None,
        names: Iterable[object] | None = None,
    ) -> Matches:
        """Identify the probes, and write the HTML page of `fastrkr identify --report`.

        Parameters
        ----------
        path : path
            An existing file is replaced only if it is a report. Only its owner can read the new file.
        images, boxes
            As for `fit`.
        names : iterable of str, optional
            The display name of each image. The default is its path, or its index in `images`.

        Returns
        -------
        Matches
            The same result as `identify`.
        """
        gallery = self._get_current_gallery()
        return write_report(gallery, Path(path), gallery.input_format.create_source(images, boxes), names)
