import subprocess
import sys

import pytest

from rlcore._base import machine

LIMITED = """
import resource, psutil, rlcore
from rlcore.testing import REFERENCE
held = psutil.Process().memory_info()
resource.setrlimit(resource.{kind}, (held.{size} + 10**9,) * 2)
config = dict(framework="numpy", train_batch_size=2 * 10**7)
rlcore.build(REFERENCE, config, "CartPole-v1")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize(("kind", "size"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_a_batch_past_a_ulimit_is_refused(kind, size):
    code = LIMITED.format(kind=kind, size=size)
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "ConfigError: A batch of 20,000,000 steps would need about 1.9 GB" in done.stderr


def test_the_limit_of_a_group_above_this_process_counts(tmp_path, monkeypatch):
    (job := tmp_path / "slurm" / "job").mkdir(parents=True)
    for name, text in {"max": "5000", "current": "3000", "stat": "inactive_file 500"}.items():
        (job / f"memory.{name}").write_text(text)
    (tmp_path / "own").write_text("0::/slurm/job/step\n")
    monkeypatch.setattr(machine, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_MEMORY_FILES", [(tmp_path, *machine._MEMORY_FILES[0][1:])])
    assert machine.available_bytes() == 2500
