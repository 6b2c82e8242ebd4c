"""Run the benchmarks, and print and plot the speedups: python -m bench.speed [--all] [--chart FILE] [pytest options]

Without real faces under FASTRKR_DATA it uses generated ones. `--all` adds the long benchmarks.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

# These variables restrict OpenBLAS to older instructions, which would slow down the peers.
_REMOVED_VARIABLES = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"

if __name__ == "__main__":
    environment = {key: value for key, value in os.environ.items() if key not in _REMOVED_VARIABLES}
    options = ["-q", "-p", "bench.plugin", "-o", "addopts=-ra", "-o", f"testpaths={Path(__file__).parent}"]
    command = [sys.executable, "-m", "pytest", *options, "--benchmark-columns=median,min,rounds", *sys.argv[1:]]
    signal.signal(signal.SIGINT, lambda *_: None)  # pytest receives it too, and then prints its partial results
    sys.exit(subprocess.run(command, env=environment).returncode)
