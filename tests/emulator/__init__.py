"""An emulator that runs the shipped CUDA sources and launch code on the host.

`cupy.py` replaces CuPy, with the arrays of `arrays.py` and the devices and streams of `runtime.py`. `module.py`
compiles and launches kernels, and `cuda.h` implements the CUDA built-ins that they use. With `site/` on PYTHONPATH,
other processes import the emulator as CuPy.
"""
