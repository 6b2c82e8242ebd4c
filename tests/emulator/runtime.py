"""Emulated devices and streams, and a log of the events that take time on a GPU.

Operations execute immediately, but their ordering between streams is checked.
"""

import contextlib
import threading
from collections import defaultdict
from types import SimpleNamespace

settings = SimpleNamespace(device_count=1, free_bytes=8 << 30, driver_version=13000)
event_log = SimpleNamespace(launches=[], uploads=[], synchronizations=[])
"""The name of each launch, the bytes of each upload, and the bytes downloaded (possibly 0) by each synchronization."""


def clear_event_log():
    for entries in vars(event_log).values():
        entries.clear()


class _ThreadState(threading.local):
    def __init__(self):
        self.device_stack = [0]
        self.stream_stacks = defaultdict(list)
        self.linalg_error_mode = "ignore"


thread_state = _ThreadState()


def get_current_device():
    return thread_state.device_stack[-1]


class Device:
    def __init__(self, index=None):
        self.id = get_current_device() if index is None else index

    def __enter__(self):
        if self.id >= settings.device_count:
            raise RuntimeError("cudaErrorInvalidDevice")
        thread_state.device_stack.append(self.id)

    def __exit__(self, *_):
        thread_state.device_stack.pop()

    def synchronize(self):
        get_current_stream().synchronize()


class Stream:
    def __init__(self, non_blocking=False, device_index=None):
        self.device_index = get_current_device() if device_index is None else device_index
        self.epoch = 0
        """The number of synchronizations so far. Operations from earlier epochs have finished."""

    def __enter__(self):
        if self.device_index != get_current_device():
            raise RuntimeError(f"a stream of device {self.device_index} was entered on device {get_current_device()}")
        thread_state.stream_stacks[self.device_index].append(self)
        return self

    def __exit__(self, *_):
        thread_state.stream_stacks[self.device_index].pop()

    def synchronize(self, downloaded_bytes=0):
        event_log.synchronizations.append(downloaded_bytes)
        self.epoch += 1


_null_streams = [Stream(device_index=index) for index in range(8)]


def get_current_stream():
    stack = thread_state.stream_stacks[get_current_device()]
    return stack[-1] if stack else _null_streams[get_current_device()]


class Memory:
    """The state that an array shares with its views: its device, and the stream that last wrote to it."""

    def __init__(self):
        self.device_index = get_current_device()
        self.record_write()

    def record_write(self):
        self.stream = get_current_stream()
        self.epoch = self.stream.epoch

    def check_access(self):
        if self.device_index != get_current_device():
            raise ValueError(f"an array of device {self.device_index} was used on device {get_current_device()}")
        if self.stream is not get_current_stream() and self.epoch == self.stream.epoch:
            raise RuntimeError("an array was used on another stream before the stream that wrote it was synchronized")


@contextlib.contextmanager
def errstate(*, linalg):
    previous_mode = thread_state.linalg_error_mode
    thread_state.linalg_error_mode = linalg
    try:
        yield
    finally:
        thread_state.linalg_error_mode = previous_mode
