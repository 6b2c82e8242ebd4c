"""With this directory first on PYTHONPATH, `import cupy` imports the emulator."""

import sys

import tests.emulator.cupy

sys.modules["cupy"] = tests.emulator.cupy
