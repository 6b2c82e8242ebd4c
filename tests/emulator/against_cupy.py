"""Checks that need the real CuPy but no GPU. They run in a subprocess, because other tests replace CuPy."""

import inspect
import io
import json
import re
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from pathlib import Path

import cupy
from cuda.pathfinder import find_nvidia_header_directory
from cupy.cuda.compiler import _NVRTCProgram  # the public entry points need a driver

from fastrkr.backend.cuda import launch
from fastrkr.methods.identifier.kernels import cuda  # noqa: F401 (registers its kernels in `launch.FUNCTIONS`)


def compile_kernels(architecture):
    """Compile every kernel instance with the options that CuPy adds, and return each one's register spills in bytes."""
    expressions = defaultdict(list)
    for kernel in launch.FUNCTIONS:
        expressions[kernel.file] += kernel.expressions
    include_directories = Path(cupy.__file__).parent / "_core" / "include", find_nvidia_header_directory("cudart")
    options = *launch.COMPILER_OPTIONS, *(f"-I{directory}" for directory in include_directories)
    options += "-ftz=true", f"-arch={architecture}", "--device-as-default-execution-space", "--ptxas-options=-v"

    def compile_file(file):
        log = io.StringIO()
        program = _NVRTCProgram(launch.read_source(file), file, name_expressions=expressions[file], method="cubin")
        _, mangled_names = program.compile(options, log)
        spills = dict(re.findall(r"properties for (\S+)\n.*?(\d+) bytes spill stores", log.getvalue()))
        return [(expression, int(spills[name])) for expression, name in mangled_names.items()]

    with ThreadPoolExecutor() as pool:
        return dict(pair for pairs in pool.map(compile_file, expressions) for pair in pairs)


def find_missing_functions(calls):
    """Return the functions and keyword arguments in `calls` that CuPy does not have."""
    missing_names = []
    for name, *keywords in calls:
        try:
            function = reduce(getattr, name.split("."), cupy)
            parameters = inspect.signature(function).parameters
        except AttributeError:
            missing_names.append(name)
        except (TypeError, ValueError):  # ufuncs have no signature
            continue
        else:
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
                missing_names += [f"{name}({keyword}=)" for keyword in keywords if keyword not in parameters]
    return missing_names


if __name__ == "__main__":
    json.dump(globals()[sys.argv[1]](json.loads(sys.argv[2])), sys.stdout)
