"""Device selection, with a fallback to the CPU if a GPU fails its check or runs out of memory."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from fastrkr.backend.devices import get_cuda_error, resolve_device
from fastrkr.check.runner import Suite
from fastrkr.check.status import check_device
from fastrkr.exceptions import DeviceWarning
from fastrkr.messages import emit_warning

R = TypeVar("R")


class DeviceSelection(NamedTuple):
    device: str
    """Either "cpu" or "cuda:N"."""
    is_automatic: bool = False
    """Whether the caller passed device="auto", which permits the fallback."""

    @property
    def is_unavailable(self) -> bool:
        """Whether this process cannot use the device, as after `fork`, or unpickling on another machine."""
        return self.device != "cpu" and get_cuda_error(self.device) is not None

    def run_with_cpu_fallback(self, function: Callable[["DeviceSelection"], R]) -> R:
        """Return `function(self)`, or the result on the CPU if an automatically selected GPU runs out of memory."""
        try:
            return function(self)
        except MemoryError as error:
            if not self.is_automatic or self.device == "cpu":
                raise
            emit_warning(f"{self.device} has too little memory, so the CPU is used. {error}", DeviceWarning)
        return function(CPU_SELECTION)


CPU_SELECTION = DeviceSelection("cpu", is_automatic=True)


def check_selection(selection: DeviceSelection, suites: Sequence[Suite]) -> DeviceSelection:
    """Return `selection`, or the CPU if an automatically selected GPU fails one of `suites`."""
    if selection.device == "cpu" or not (failure := check_device(selection.device, suites)):
        return selection

    outcome = "so the CPU is used" if selection.is_automatic else "so its results may be wrong"
    message = f"{selection.device} failed fastrkr's check ({failure}), {outcome}. Run `fastrkr check` for details."
    emit_warning(message, DeviceWarning)
    return CPU_SELECTION if selection.is_automatic else selection


def select_device(requested_device: str, suites: Sequence[Suite]) -> DeviceSelection:
    """Resolve "auto", "cpu", "cuda" or "cuda:N". `suites` cover the kernels that the caller will launch."""
    return check_selection(DeviceSelection(resolve_device(requested_device), requested_device == "auto"), suites)


def restore_selection(selection: DeviceSelection, suites: Sequence[Suite]) -> DeviceSelection:
    """Return a selection made by another process if its device is available, and otherwise an automatic one."""
    if not selection.is_unavailable:
        return check_selection(selection, suites)

    fallback = select_device("auto", suites)
    cause = get_cuda_error(selection.device)
    emit_warning(
        f"This model was fitted on {selection.device} and now runs on {fallback.device}: {cause}.", DeviceWarning
    )
    return fallback
