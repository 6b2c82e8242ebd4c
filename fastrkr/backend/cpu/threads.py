"""The process-wide thread pool.

Kernels release the GIL and run on it. Numba's threading layers are not used: they contend with the BLAS threads, and
some abort under concurrent callers or after `fork`.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import chain, islice
from typing import TypeVarTuple

from numba import config
from threadpoolctl import ThreadpoolController

from fastrkr.backend.cpu.memory import BufferPool
from fastrkr.backend.protocol import Item, Result
from fastrkr.concurrency import register_fork_reset, submit_or_run

Args = TypeVarTuple("Args")

N_THREADS: int = config.NUMBA_NUM_THREADS
_MIN_TASK_NS = 100_000  # waking a worker takes 30 to 60 microseconds


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _ThreadPool:
    def __init__(self) -> None:
        self.local = threading.local()
        self.executor = ThreadPoolExecutor(N_THREADS, "fastrkr", lambda: setattr(self.local, "is_worker", True))
        self.lock = threading.Lock()
        self.blas_limit_count = 0
        self.blas_limit = ExitStack()
        # A threadpoolctl limit can be restored only by the thread that set it.
        self.blas_executor = ThreadPoolExecutor(1, "fastrkr-blas")

    @property
    def is_serial(self) -> bool:
        """Whether this thread runs its work serially. A worker does, since the others have their own chunks."""
        return N_THREADS == 1 or getattr(self.local, "is_worker", False)


_pool = _ThreadPool()
register_fork_reset(_pool.__init__)  # type: ignore[misc]  # threads do not survive a fork


@contextmanager
def _limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is process-wide, so the first caller sets it and the last restores it."""
    with _pool.lock:
        if not _pool.blas_limit_count:
            submit_or_run(
                _pool.blas_executor, lambda: _pool.blas_limit.enter_context(_get_blas_controller().limit(limits=1))
            ).result()
        _pool.blas_limit_count += 1
    try:
        yield
    finally:
        with _pool.lock:
            _pool.blas_limit_count -= 1
            if not _pool.blas_limit_count:
                submit_or_run(_pool.blas_executor, _pool.blas_limit.close).result()


@contextmanager
def run_serially() -> Iterator[None]:
    """Run this thread's kernels on this thread only, for callers that manage their own threads."""
    was_worker = getattr(_pool.local, "is_worker", False)
    _pool.local.is_worker = True
    try:
        with _limit_blas_threads():
            yield
    finally:
        _pool.local.is_worker = was_worker


def get_worker_count() -> int:
    return 1 if _pool.is_serial else N_THREADS


def run_parallel(function: Callable[[*Args, int, int], object], count: int, item_ns: float, *args: *Args) -> None:
    """Cover range(count) with calls of `function(*args, start, stop)`, on all cores if that is faster.

    `item_ns` is the estimated time per item, in nanoseconds.
    """
    if count < 2 or count * item_ns < 2 * _MIN_TASK_NS or _pool.is_serial:
        if count:
            function(*args, 0, count)
        return

    task_count = min(count, int(count * item_ns / _MIN_TASK_NS), 4 * N_THREADS)
    queue = iter(range(task_count))

    def drain_queue() -> None:
        for task in queue:
            function(*args, count * task // task_count, count * (task + 1) // task_count)

    futures = [submit_or_run(_pool.executor, drain_queue) for _ in range(min(task_count, N_THREADS) - 1)]
    try:
        drain_queue()
    finally:
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()


def map_chunks(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield function(item) for each item, in order, on all cores, with at most two pending items per thread."""

    buffer_pool = BufferPool()

    def process_item(item: Item) -> Result:
        with _limit_blas_threads(), buffer_pool.activate():
            return function(item)

    items = iter(items)
    first_items = list(islice(items, 2))
    if len(first_items) < 2 or _pool.is_serial:
        yield from map(process_item, chain(first_items, items))
        return

    pending: deque[Future[Result]] = deque()
    try:
        for item in chain(first_items, items):
            pending.append(submit_or_run(_pool.executor, process_item, item))
            if len(pending) >= 2 * N_THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        wait([future for future in pending if not future.cancel()])
