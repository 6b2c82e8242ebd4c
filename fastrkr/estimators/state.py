"""How an estimator holds its gallery, keeps it consistent with its parameters, and is pickled."""

import threading
from dataclasses import dataclass, fields, replace
from types import MappingProxyType
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from fastrkr.concurrency import lazy_property, register_fork_reset
from fastrkr.device_selection import DeviceSelection, restore_selection, select_device
from fastrkr.gallery.calibration import fit_temperature
from fastrkr.gallery.check_cases import GALLERY_SUITES
from fastrkr.gallery.enrollment import GalleryConfig
from fastrkr.gallery.fitting import move_gallery, set_false_accept_rate
from fastrkr.gallery.gallery import Gallery
from fastrkr.gallery.serialization import export_state, import_state
from fastrkr.gallery.storage import Revisions
from fastrkr.methods.base import Method, MethodConfig

_RUNTIME_PARAMETERS = "false_accept_rate", "memory_budget", "device"

_locks: "WeakKeyDictionary[GalleryEstimator, threading.RLock]" = WeakKeyDictionary()  # a lock cannot be pickled
register_fork_reset(_locks.clear)


def _take_snapshot(value: Any) -> Any:
    """Return a copy that compares by value."""
    if isinstance(value, BaseEstimator):
        return type(value), _take_snapshot(sorted(value.get_params(deep=False).items()))
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, dict):
        return {name: _take_snapshot(item) for name, item in value.items()}
    if isinstance(value, float) and value != value:
        return "NaN"
    return [_take_snapshot(item) for item in value] if isinstance(value, list | tuple | range) else value


@dataclass(frozen=True)
class FittedState:
    gallery: Gallery
    parameters: dict[str, Any]
    """A snapshot of the parameters that the gallery reflects."""

    @lazy_property
    def temperature(self) -> float:
        """The softmax temperature of `predict_proba`. It costs about one fit, so it is computed on first use."""
        return fit_temperature(self.gallery)


class GalleryEstimator(BaseEstimator):
    """The fitted state is immutable, and is replaced atomically under a lock.

    A failed change therefore leaves the model as it was, and other threads never see a partial one.
    """

    device: str
    false_accept_rate: float | None
    memory_budget: float | None
    _method_type: ClassVar[type[Method[Any]]]
    _method_config: MethodConfig | None = None
    """Tests and benchmarks set it to replace the method's constants."""
    _state: FittedState
    """After unpickling, it is the dict from `__getstate__` until `_restore_pickled_state` is called."""
    _revisions: Revisions = MappingProxyType({})

    def _get_method_options(self) -> dict[str, Any]:
        names = {field.name for field in fields(self._method_type)} - {"config", "encoder"}
        return {name: getattr(self, name) for name in names}

    def _get_requested_device(self) -> str:
        return self.device

    @classmethod
    def _from_method_options(cls, options: dict[str, Any]) -> Self:
        return cls(**options)

    def _create_gallery_config(self) -> GalleryConfig:
        overrides: dict[str, Any] = {"config": self._method_config} if self._method_config else {}
        method = self._method_type(**self._get_method_options() | overrides)
        return GalleryConfig(method, select_device(self._get_requested_device(), GALLERY_SUITES))

    def _get_lock(self) -> "threading.RLock":
        return _locks.setdefault(self, threading.RLock())

    def _snapshot_parameters(self) -> dict[str, Any]:
        return {name: _take_snapshot(value) for name, value in self.get_params(deep=False).items()}

    def _set_gallery(self, gallery: Gallery, parameters: dict[str, Any] | None = None) -> Self:
        if parameters or gallery is not self._state.gallery:  # an edit without effect keeps the temperature
            self._state = FittedState(gallery, parameters or self._state.parameters)
        return self

    @property
    def _gallery(self) -> Gallery:
        """The gallery as it was last used, without any later parameter changes."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted; call fit(images, labels) first.")
        if not isinstance(self._state, FittedState):
            self._restore_pickled_state()
        return self._state.gallery

    def _get_current_state(self) -> FittedState:
        """Return the state after applying any changed parameters, on a device that this process can use."""
        if self._gallery.device_selection.is_unavailable or self._snapshot_parameters() != self._state.parameters:
            with self._get_lock():
                parameters = self._snapshot_parameters()
                changed = {name for name, value in parameters.items() if value != self._state.parameters[name]}
                self._set_gallery(self._apply_parameters(changed), parameters)
        return self._state

    def _get_current_gallery(self) -> Gallery:
        return self._get_current_state().gallery

    def _apply_parameters(self, changed: set[str]) -> Gallery:
        if stale := sorted(changed.difference(_RUNTIME_PARAMETERS)):
            raise NotFittedError(
                f"{' and '.join(stale)} changed since this model was fitted; call fit again, or undo that. Only "
                f"{', '.join(_RUNTIME_PARAMETERS)} take effect without a fit."
            )

        gallery = self._gallery
        if "device" in changed:
            gallery = move_gallery(gallery, select_device(self._get_requested_device(), GALLERY_SUITES))
        elif gallery.device_selection.is_unavailable:
            gallery = move_gallery(gallery, restore_selection(gallery.device_selection, GALLERY_SUITES))
        gallery = replace(gallery, method=replace(gallery.method, memory_budget=self.memory_budget))
        return set_false_accept_rate(gallery, self.false_accept_rate) if "false_accept_rate" in changed else gallery

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    def __getstate__(self) -> dict[str, Any]:
        """Replace the fitted state by the members of a gallery file, which every later version can read."""
        attributes = dict(super().__getstate__())
        if isinstance(state := attributes.get("_state"), FittedState):
            device = tuple(state.gallery.device_selection)
            attributes["_state"] = export_state(state.gallery) | {"device": device, "parameters": state.parameters}
        return attributes

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        super().__setstate__(attributes)
        # Restoring calls a kernel plug-in. If that belongs to an object that holds this model, the object has no state
        # yet, so the gallery is then restored on first use.
        if "_state" in attributes and "kernel" not in attributes["_state"]["plug_ins"]:
            self._restore_pickled_state()

    def _restore_pickled_state(self) -> None:
        with self._get_lock():
            if isinstance(state := vars(self)["_state"], dict):
                selection = restore_selection(DeviceSelection(*state["device"]), GALLERY_SUITES)
                self._set_gallery(import_state(state, selection, self._method_config), state["parameters"])

    def __copy__(self) -> Self:
        """Share the immutable state, which the default would rebuild through `__getstate__`."""
        duplicate = object.__new__(type(self))
        duplicate.__dict__.update(vars(self))
        return duplicate
