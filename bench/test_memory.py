"""Peak resident memory, measured in a subprocess."""

import subprocess
import sys

import pytest

pytestmark = [pytest.mark.long, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]
SCRIPT = """
import re
import numpy as np
from bench import models, protocols

split = protocols.create_batch_split()
probes = np.tile(split.probes, (20, 1, 1))
matches = models.fit_batch_model("RKR", split, "cpu").identify(probes)
assert np.mean(matches.labels[:, 0] == np.tile(split.truth, 20)) >= models.get_batch_min_accuracy("RKR")
with open("/proc/self/status") as status:  # ru_maxrss would start at the parent process's peak
    print(int(re.search("VmHWM:(.*)kB", status.read())[1]) * 1024 - probes.nbytes)
"""


def test_peak_memory_of_100_000_probes(add_note):
    peak_bytes = int(subprocess.run([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE, check=True).stdout)
    add_note(f"`RKR(tau=0.6)` on 100,000 probes: the whole process peaks {peak_bytes / 1e6:.0f} MB above its input.")
    assert peak_bytes < 1e9
