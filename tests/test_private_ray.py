"""The Ray that rlcore starts stays on loopback, out of the home folder, and leaves no process."""

import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.ray
TRAIN = "train IMPALA --env CartPole-v1 --framework numpy --set num_workers=2 --out r"

# An outside address and a default route that lead nowhere: both ends of the link are in here.
ISOLATED = """
ip link set lo up
ip link add outside type veth peer name nowhere
ip address add 192.0.2.1/24 dev outside
ip link set outside up && ip link set nowhere up
ip route add default via 192.0.2.2
exec "$@"
"""
PROGRAM = """
import sys, psutil
{imports}
import rlcore

with rlcore.build("IMPALA", {{"num_workers": 1}}, "CartPole-v1") as trainer:
    trainer.train()
    loaded = trainer.workers.foreach_worker(lambda _: {{"torch", "tensorflow"}} & set(sys.modules))
    assert loaded[1:] == [set()], loaded
    listening = {{c.laddr.ip for c in psutil.net_connections("tcp") if c.status == "LISTEN"}}
    assert listening and listening <= {{"127.0.0.1", "::1", "::ffff:127.0.0.1"}}, listening
"""


@pytest.mark.parametrize("imports", ["", "import ray"], ids=["rlcore first", "ray first"])
def test_it_listens_and_connects_on_loopback_only(namespaces, cli, tmp_path, imports):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    (home := tmp_path / "home").mkdir()
    env = {k: v for k, v in os.environ.items() if not k.startswith("RAY_")} | {"HOME": str(home)}
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind,sendto", "-o", "trace"]
    program = [sys.executable, "-c", PROGRAM.format(imports=imports)]
    command = ["unshare", "--net", "sh", "-ec", ISOLATED, "sh", *trace, *program]
    done = subprocess.run(
        command, cwd=cli.folder, env=env, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    calls = (cli.folder / "trace").read_text()
    pattern = r'(?:connect|sendto)\(.*(?:inet_addr\(|AF_INET6, )"([^"]+)"'
    reached = {address.removeprefix("::ffff:") for address in re.findall(pattern, calls)}
    assert "127.0.0.1" in reached
    assert reached <= {"127.0.0.1", "::1"}
    assert not list(home.iterdir())
    assert not cli.survivors()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_signal_leaves_no_process_and_no_lock(cli, number, status):
    process = cli.start(TRAIN)
    cli.wait_for((cli.folder / "r/result.jsonl").exists, process)
    assert len(cli.survivors(0)) > 3
    assert "Another run" in cli("resume r", status=2).stderr
    # A terminal sends Ctrl-C to the whole process group.
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    assert process.wait(60) == status
    assert not cli.survivors()
    cli("resume r --set num_workers=0 --stop time_total_s=0")


FAILING_START = """
import os, subprocess, sys, ray, rlcore
from ray._private import ray_constants

def init(**options):
    global own, daemon
    print(ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV, os.environ.get("RAY_REDIS_ADDRESS"))
    wait = [sys.executable, "-c", "input()"]
    own = subprocess.Popen(wait, stdin=subprocess.PIPE)
    daemon = subprocess.Popen(["ray::IDLE", "-"], executable="cat", stdin=subprocess.PIPE)
    raise OSError("no start")

ray.init = init
try:
    rlcore.init()
except rlcore.RunError:
    print(daemon.wait(30), own.poll(), os.environ["RAY_REDIS_ADDRESS"])
    own.communicate(b"\\n")
"""


def test_a_start_uses_neither_uv_nor_redis_and_if_it_fails_ends_only_rays_processes():
    env = os.environ | {"RAY_REDIS_ADDRESS": "localhost:1", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "1"}
    printed = subprocess.check_output([sys.executable, "-c", FAILING_START], env=env, text=True)
    assert printed.splitlines() == ["False None", "-9 None localhost:1"]
