"""Decorators that compile CPU kernels."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from numba import njit, types
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock

from fastrkr.concurrency import register_fork_lock

Function = TypeVar("Function", bound=Callable[..., object])


register_fork_lock(global_compiler_lock)


class _FaultTolerantCache(FunctionCache):
    """A cache that recompiles after a truncated file or a full disk, where Numba's cache fails permanently."""

    def load_overload(self, signature: object, context: object) -> object:
        try:
            return super().load_overload(signature, context)
        except Exception:  # unpickling corrupt bytes can raise any exception type
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: object, code: object) -> None:
        with suppress(Exception):
            super().save_overload(signature, code)


def _create_dispatcher(function: Function, **options: bool) -> Any:
    """Return a dispatcher that ignores literal types, since Numba would recompile for each constant argument."""
    dispatcher = njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    get_call_template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, keywords: get_call_template(tuple(map(types.unliteral, args)), keywords)
    return dispatcher


def jit_kernel(function: Function) -> Function:
    """Compile on first use, cache on disk, and release the GIL. Fast-math is off, to preserve NaN and sum order."""
    dispatcher = _create_dispatcher(function)
    with suppress(RuntimeError):  # a read-only install with no home directory compiles in every process
        dispatcher._cache = _FaultTolerantCache(function)
    return dispatcher


def jit_helper(function: Function) -> Function:
    """Compile a function that only kernels can call. Omitting the Python wrapper saves compile time."""
    return _create_dispatcher(function, no_cpython_wrapper=True)


def jit_inline(function: Function) -> Function:
    """Compile a function that only kernels can call, and inline it into its callers."""
    return _create_dispatcher(function, forceinline=True, no_cpython_wrapper=True)
