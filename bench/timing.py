"""Wall-clock timing outside pytest-benchmark."""

import time


def time_call(function, *args):
    """Return the result of `function(*args)`, and its duration in seconds."""
    start = time.perf_counter()
    result = function(*args)
    return result, time.perf_counter() - start


def measure_seconds(function, *args, repeat=1):
    """Return the shortest duration of `repeat` calls of `function(*args)`."""
    return min(time_call(function, *args)[1] for _ in range(repeat))
