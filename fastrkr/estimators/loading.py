"""Loading a gallery file as the type of estimator that saved it."""

import os
from pathlib import Path

from fastrkr.device_selection import select_device
from fastrkr.estimators.base import Classifier
from fastrkr.estimators.identifier import Identifier
from fastrkr.estimators.mrr import MRR
from fastrkr.estimators.rkr import RKR
from fastrkr.gallery import storage
from fastrkr.gallery.check_cases import GALLERY_SUITES
from fastrkr.plug_ins import Embedder, Kernel, Transformer

_ESTIMATORS: dict[str, type[Classifier]] = {estimator.__name__: estimator for estimator in (Identifier, MRR, RKR)}


def load(
    path: str | os.PathLike[str],
    device: str = "auto",
    *,
    features: Transformer | None = None,
    kernel: Kernel | None = None,
    embedder: Embedder | None = None,
) -> Classifier:
    """Load a saved gallery onto any device.

    Parameters
    ----------
    path : path
    device : "auto", "cpu", "cuda" or "cuda:N"
    features, kernel, embedder : optional
        The plug-ins that the gallery was fitted with. A gallery file contains no code, so they must be passed again.

    Returns
    -------
    Identifier, RKR or MRR
        A fitted model, with the parameters that it was saved with.

    Raises
    ------
    ValueError
        If the file is corrupt or was written by a newer fastrkr, or a plug-in is missing or returns different results.
    """
    arguments = {"features": features, "kernel": kernel, "embedder": embedder}
    plug_ins = {option: value for option, value in arguments.items() if value is not None}
    gallery, revisions = storage.read_gallery(Path(path), select_device(device, GALLERY_SUITES), plug_ins)

    model = _ESTIMATORS[gallery.method.name]._from_method_options(
        gallery.method.options | plug_ins | {"device": device}
    )
    model._revisions = revisions
    return model._set_gallery(gallery, model._snapshot_parameters())
