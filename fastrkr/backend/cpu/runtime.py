"""Runtime operations on the host, where there are no uploads and every call is synchronous."""

from collections.abc import Callable, Iterable, Iterator

from fastrkr.backend.cpu.cgroups import get_available_memory
from fastrkr.backend.cpu.threads import map_chunks
from fastrkr.backend.protocol import Item, Loaded, Result
from fastrkr.typing import HostArray


def map_loaded(
    load: Callable[[Item], Loaded], compute: Callable[[Loaded], Result], items: Iterable[Item], device: str
) -> Iterator[Result]:
    return map_chunks(lambda item: compute(load(item)), items)


def synchronize() -> None:
    pass


def get_constant(values: HostArray) -> HostArray:
    return values


def get_free_memory() -> int:
    import psutil  # deferred, because only large jobs need it

    return int(min(psutil.virtual_memory().available, get_available_memory()))


def get_memory_budget() -> int:
    return 512 << 20  # enough for full chunks on a few cores, and small relative to a gallery
