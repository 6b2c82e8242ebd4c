"""The parts of `cupyx` that the library and `bench/test_gpu.py` use."""

import sys
from types import SimpleNamespace

import scipy.linalg

from tests.emulator.arrays import wrap_function
from tests.emulator.runtime import errstate

__all__ = ["errstate"]


def _solve_triangular(matrices, right_hand_sides, **options):
    solutions = right_hand_sides.copy()
    for matrix, solution in zip(matrices, solutions, strict=True):
        solution[...] = scipy.linalg.solve_triangular(matrix, solution, **options)
    return solutions


_linalg = SimpleNamespace(solve_triangular=wrap_function(_solve_triangular, "solve_triangular"))
sys.modules["cupyx.scipy.linalg"] = _linalg
