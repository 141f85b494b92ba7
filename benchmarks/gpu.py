"""Run every GPU benchmark and test within ten minutes, and write their figures to a file.

    python benchmarks/gpu.py [--out gpu.json] [--cpu]

The file is written again after each stage, so one that fails or runs out of time loses no other.
`--cpu` tries the command on a fake device, at small sizes: its figures say nothing of a GPU.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
from speed import CALL

ROOT = Path(__file__).parent.parent
SECONDS = 590
"""For all stages. The tests get what the benchmarks leave."""
EACH = 60


def finished(arguments, seconds):
    """What a process printed, and its status: None if it ran out of time."""
    paths = str(ROOT / "benchmarks" / "contenders"), os.environ.get("PYTHONPATH")
    env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    with tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-u", *map(str, arguments)]
        child = subprocess.Popen(command, cwd=ROOT, env=env, stdout=log, stderr=log)
        try:
            status = child.wait(seconds)
        except subprocess.TimeoutExpired:
            status, own = None, psutil.Process(child.pid)
            for process in (*own.children(recursive=True), own):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            child.wait()
        log.seek(0)
        return log.read(), status


def failure(printed, status):
    return {
        "error": "out of time" if status is None else f"status {status}",
        "log": printed[-2000:],
    }


def figures(*arguments):
    printed, status = finished(arguments, EACH)
    if status != 0:
        return failure(printed, status)
    return json.loads([line for line in printed.splitlines() if line.startswith("{")][-1])


def workload(module, **options):
    return figures("-c", CALL, module, "ppo", json.dumps(options))


def tests(seconds):
    found = (
        x for folder in ("core", "plugins", "tests") for x in (ROOT / folder).rglob("test_*.py")
    )
    files = sorted(x for x in found if "mark.gpu" in x.read_text(encoding="utf-8"))
    printed, status = finished(["-m", "pytest", "-v", "-m", "gpu", *files], seconds)
    outcomes = defaultdict(list)
    for name, outcome in re.findall(r"^(\S+::.+?) (PASSED|FAILED|ERROR|SKIPPED)", printed, re.M):
        outcomes[outcome.lower()].append(name)
    return outcomes | ({} if status == 0 else failure(printed, status))


def stages(on_cpu):
    deadline, envs = time.monotonic() + SECONDS, 64 if on_cpu else 2048
    # 40 batches, each in 16 updates.
    work = {"seed": 0, "envs": envs, "length": 32, "minibatch": 8 * envs, "steps": 1280 * envs}
    ours = work | {"framework": "jax", "env": "gymnax/CartPole-v1"}
    yield "work", work | {"device": "fake" if on_cpu else "gpu"}
    yield "compiled loop", workload("ours", **ours, num_gpus=1, _fake_gpus=on_cpu)
    yield "compiled loop on the CPU", workload("ours", **ours)
    has_peer = find_spec("rejax")
    yield "rejax", workload("peer_rejax", **work) if has_peer else {"skipped": "not installed"}
    yield "learner", figures(ROOT / "benchmarks" / "gpu_learner.py", *["--cpu"] * on_cpu)
    yield "tests", tests(deadline - time.monotonic())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, default=Path("gpu.json"))
    parser.add_argument("--cpu", action="store_true", help="only try the command, with no GPU")
    args, report, began = parser.parse_args(), {}, time.monotonic()
    for name, found in stages(args.cpu):
        report[name], report["seconds"] = found, time.monotonic() - began
        args.out.write_text(json.dumps(report, indent=2), encoding="utf-8")
        shown = {k: len(x) if name == "tests" and k != "error" else x for k, x in found.items()}
        print(f"{name}: { ({k: x for k, x in shown.items() if k != 'log'}) }", flush=True)
    if failed := [name for name, x in report.items() if isinstance(x, dict) and "error" in x]:
        sys.exit(f"Failed: {', '.join(failed)}. {args.out} has the end of each log.")
