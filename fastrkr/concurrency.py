"""Threading utilities that keep working after `fork` and during interpreter shutdown."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Generic, TypeVar

ResultT = TypeVar("ResultT")
InstanceT = TypeVar("InstanceT")
LockT = TypeVar("LockT", bound="threading.Lock")


def register_fork_lock(lock: LockT) -> LockT:
    """Make `fork` acquire `lock`, so that the child inherits the guarded state intact.

    Never acquire another registered lock while holding this one.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


def register_fork_reset(callback: Callable[[], object]) -> None:
    """Call `callback` in the child after each `fork`, where only the forking thread still exists."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=callback)


class lazy_property(Generic[InstanceT, ResultT]):
    """`functools.cached_property` without its lock in Python 3.11. Two threads may both compute the value."""

    def __init__(self, getter: Callable[[InstanceT], ResultT]) -> None:
        self.getter = getter
        self.__doc__ = getter.__doc__

    def __get__(self, instance: InstanceT, _: type | None = None) -> ResultT:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self.getter.__name__, self.getter(instance))


def submit_or_run(executor: Executor, function: Callable[..., ResultT], *args: object) -> Future[ResultT]:
    """Submit `function`, or run it synchronously if `executor` rejects it, as it does after the main thread exits."""
    try:
        return executor.submit(function, *args)
    except RuntimeError:
        future: Future[ResultT] = Future()
        future.set_result(function(*args))
        return future
