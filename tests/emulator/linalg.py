"""An emulation of `cupy.linalg`.

It keeps float32, and returns other signs and memory orders than NumPy. A failure raises only under `cupyx.errstate`.
"""

from types import SimpleNamespace

import numpy as np
import scipy.linalg

from tests.emulator.arrays import wrap_function
from tests.emulator.runtime import get_current_stream, thread_state


def _compute_eigh(matrix):
    values, vectors = scipy.linalg.eigh(matrix, driver="evd", check_finite=False)
    return values, np.asfortranarray(vectors * (-1) ** np.arange(len(values), dtype=vectors.dtype))


def _wrap_linalg_function(name, function):
    def call(matrix, *args, **options):
        if thread_state.linalg_error_mode == "raise":
            get_current_stream().synchronize(4)
        try:
            return function(matrix, *args, **options)
        except np.linalg.LinAlgError:
            if thread_state.linalg_error_mode == "raise":
                raise
            return np.full_like(args[0] if args else matrix, np.nan)

    return wrap_function(call, f"linalg.{name}", f"linalg.{name}")


_FUNCTIONS = {
    "cholesky": np.linalg.cholesky,
    "inv": np.linalg.inv,
    "solve": lambda a, b: np.asfortranarray(np.linalg.solve(a, b)),
    "eigh": _compute_eigh,
    "eigvalsh": lambda matrix: _compute_eigh(matrix)[0],
    "svd": lambda *args, **options: tuple(map(np.asfortranarray, np.linalg.svd(*args, **options))),
}
linalg = SimpleNamespace(**{name: _wrap_linalg_function(name, function) for name, function in _FUNCTIONS.items()})
