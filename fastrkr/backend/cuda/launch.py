"""The launcher of all kernels. It validates the number, dtypes and layout of the arguments, which CuPy does not."""

import math
import re
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cupy
import numpy as np

_INSTALLED_SOURCES = Path(__file__).parents[2] / "kernels_cuda"
SOURCE_DIRECTORY = _INSTALLED_SOURCES if _INSTALLED_SOURCES.is_dir() else Path(__file__).parents[3] / "kernels_cuda"
COMPILER_OPTIONS = ("--std=c++17",)
BLOCK_THREADS = 256
FUNCTIONS: list["CudaFunction"] = []
_DECLARATION_PATTERN = r"__global__ void[^{;]*?\s(\w+)\(([^()]*)\) {"  # the name and the parameter list


@cache
def read_source(file: str) -> str:
    """Return the source with each header inlined once, because CuPy's disk cache does not detect a changed header."""
    included = set()

    def expand_includes(name: str) -> str:
        if name in included:
            return ""
        included.add(name)
        text = (SOURCE_DIRECTORY / name).read_text(encoding="utf-8").replace("#pragma once", "")
        return re.sub(r'#include "(.+)"', lambda match: expand_includes(match[1]), text)

    return expand_includes(file)


@cache
def _compile_function(file: str, expression: str, device_index: int) -> Any:
    module = cupy.RawModule(code=read_source(file), options=COMPILER_OPTIONS, name_expressions=[expression])
    return module.get_function(expression)


def _get_type_name(dtype: np.dtype[np.generic]) -> str:
    return f"{dtype.kind}{8 * dtype.itemsize}"


class CudaFunction:
    """A `__global__` function in `file`, whose signature is parsed from the C++ `parameter_list`."""

    def __init__(self, file: str, name: str, parameter_list: str, instances: tuple[str, ...]) -> None:
        self.file = file
        self.name = name
        self.expressions = [f"{name}<{instance}>" for instance in instances] or [name]
        # A tuple for each parameter: its type, "*" for a pointer or else "", and its name.
        self._parameters = re.findall(r"(\w+)(\*?) (\w+)(?:,|$)", parameter_list)
        FUNCTIONS.append(self)

    def __call__(
        self, grid: tuple[int, ...], block: tuple[int, ...], /, *args: Any, shared_bytes: int = 0, **kwargs: Any
    ) -> None:
        """Launch on the current stream, with arguments by position and then by the names in the kernel's declaration.

        Template arguments are inferred from the arrays, in order of first appearance.
        """
        remaining_names = [name for _, _, name in self._parameters[len(args) :]]
        if kwargs.keys() != set(remaining_names):
            raise TypeError(f"{self.name}: expected the keyword arguments {remaining_names}, got {list(kwargs)}")
        args += tuple(kwargs[name] for name in remaining_names)

        device_index = cupy.cuda.runtime.getDevice()
        template_types: dict[str, str] = {}
        values = []
        for (type_name, is_pointer, name), value in zip(self._parameters, args, strict=True):
            if not is_pointer:
                values.append(np.dtype(f"{type_name[0]}{int(type_name[1:]) // 8}").type(value))
                continue
            if not (isinstance(value, cupy.ndarray) and value.flags.c_contiguous and value.device.id == device_index):
                raise TypeError(f"{self.name}: argument {name} is not a C-contiguous array on device {device_index}")
            actual_type = _get_type_name(value.dtype)
            expected_type = template_types.setdefault(type_name, actual_type) if type_name[0].isupper() else type_name
            if actual_type != expected_type:
                raise TypeError(f"{self.name}: argument {name} has dtype {actual_type}, expected {expected_type}")
            values.append(value)

        expression = f"{self.name}<{', '.join(template_types.values())}>" if template_types else self.name
        if expression not in self.expressions:
            raise TypeError(f"{expression} is not a declared instance; expected one of {self.expressions}")
        if math.prod(grid):
            _compile_function(self.file, expression, device_index)(grid, block, tuple(values), shared_mem=shared_bytes)

    def launch_1d(self, thread_count: int, *args: Any) -> None:
        """Launch at least `thread_count` threads in one dimension."""
        self((-(-thread_count // BLOCK_THREADS),), (BLOCK_THREADS,), *args)


def load_kernels(*files: str, **instances: tuple[str, ...]) -> SimpleNamespace:
    """Return a namespace with a `CudaFunction` for each kernel in `files`. A kernel is compiled at its first launch.

    `instances` lists, by kernel name, the template arguments that may be launched, so that all of them can be compiled
    without a GPU.
    """
    functions = {
        name: CudaFunction(file, name, parameter_list, instances.get(name, ()))
        for file in files
        for name, parameter_list in re.findall(_DECLARATION_PATTERN, read_source(file))
    }
    return SimpleNamespace(**functions)
