"""Compiling a CUDA source with g++, and launching its kernels on NumPy arrays."""

import ctypes
import hashlib
import math
import mmap
import os
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

HEADER_PATH = Path(__file__).with_name("cuda.h")
CACHE_DIRECTORY = Path(__file__).with_name("__pycache__")
COMPILER_COMMAND = [
    *["g++", "-std=c++20", "-O1", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-fcf-protection=none", "-ffp-contract=off"],
    *["-fno-strict-aliasing", "-fno-gnu-unique", "-fno-extern-tls-init", "-fvisibility-inlines-hidden"],
    *["-fsanitize=bounds,alignment,shift,signed-integer-overflow,float-cast-overflow"],
    *["-fsanitize-undefined-trap-on-error", "-xc++", "-"],
]
_libc = ctypes.CDLL(None)
_launch_lock = threading.Lock()


def _copy_with_guard_pages(array, guard_after):
    """Return a copy that ends at an unreadable page if `guard_after`, or else starts directly after one."""
    page_bytes = mmap.PAGESIZE
    padded_bytes = -(-array.nbytes // page_bytes) * page_bytes
    memory = np.frombuffer(mmap.mmap(-1, padded_bytes + 2 * page_bytes), np.uint8)
    for guard in (memory[:page_bytes], memory[page_bytes + padded_bytes :]):
        _libc.mprotect(ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(page_bytes), 0)
    start = page_bytes + padded_bytes - array.nbytes if guard_after else page_bytes
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class HostKernel:
    reverse_order = False
    """Whether blocks and threads run from last to first, with the guard page before each array instead of after it."""

    def __init__(self, source, expression):
        text = f"{HEADER_PATH.read_text()}\n{source}\nEXPORT_KERNEL({expression})\n"
        digest = hashlib.sha256(repr((COMPILER_COMMAND, text)).encode()).hexdigest()
        library_path = CACHE_DIRECTORY / f"{digest[:24]}.so"
        if not library_path.exists():
            CACHE_DIRECTORY.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as directory:
                temporary_path = f"{directory}/kernel.so"
                subprocess.run([*COMPILER_COMMAND, "-o", temporary_path], input=text, text=True, check=True)
                os.replace(temporary_path, library_path)

        self.name, self.library = expression, ctypes.CDLL(str(library_path))
        self.library.get_signature.restype = self.library.launch.restype = ctypes.c_char_p
        self.signature = self.library.get_signature().decode().split()

    def __call__(self, grid, block, args, shared_bytes=0):
        grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
        if min(grid + block) < 1 or grid[0] >= 2**31 or max(grid[1:]) > 65535 or math.prod(block) > 1024:
            raise ValueError(f"{self.name}: grid={grid} and block={block} are outside CUDA's launch limits")
        if shared_bytes > 48 << 10:
            raise ValueError(f"{self.name}: shared_bytes={shared_bytes} exceeds the limit of 48 KiB")

        values, copies, writable_arrays = [], {}, []
        for position, (type_code, value) in enumerate(zip(self.signature, args, strict=True)):
            if not isinstance(value, np.generic if type_code[0] == "=" else np.ndarray) or value.dtype != type_code[1:]:
                raise TypeError(f"{self.name}: argument {position} is {value!r}, expected {type_code}")
            if type_code[0] != "=":
                if not value.flags.c_contiguous:
                    raise TypeError(f"{self.name}: argument {position} is not contiguous")
                key = value.ctypes.data, value.shape
                if key not in copies:
                    copies[key] = _copy_with_guard_pages(value, not self.reverse_order)
                if type_code[0] == "w":
                    writable_arrays.append((value, copies[key]))
                value = np.uintp(copies[key].ctypes.data)
            values.append(np.array(value))

        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        shape, reverse_order = (ctypes.c_uint * 6)(*grid, *block), ctypes.c_bool(self.reverse_order)
        with _launch_lock:
            error = self.library.launch(shape, ctypes.c_size_t(shared_bytes), reverse_order, pointers)
        if error:
            raise RuntimeError(f"{self.name}: {error.decode()}")
        for value, copy in writable_arrays:
            value[...] = copy
