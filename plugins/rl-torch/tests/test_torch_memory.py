import os
import platform
import subprocess
import sys

import pytest

PROGRAM = """
import resource, torch
from rlcore_torch.backend import TorchBackend

def update():
    blocks = [torch.ones(10_000_000) for _ in range(3)]

def faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

update = TorchBackend().compile(update, small=False)
counts = []
for _ in range(20):
    before = faults()
    update()
    counts.append(faults() - before)
print(min(counts))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it sets glibc's limits")
def test_a_large_update_reuses_its_pages_unless_the_user_has_set_limits():
    def faults(**limits):
        env = {key: x for key, x in os.environ.items() if not key.startswith("MALLOC_")} | limits
        return int(subprocess.check_output([sys.executable, "-c", PROGRAM], env=env, timeout=120))

    assert faults() < faults(MALLOC_TRIM_THRESHOLD_="131072") / 10
