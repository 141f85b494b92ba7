"""Contenders that stay in a process each, on one core, and the peers' own environments."""

import importlib
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).parent
NEEDS = {
    "rejax": ["rejax==0.1.3", "gymnax==0.0.9", "jax"],
    "sbx": ["sbx-rl==0.28.0", "gymnasium[mujoco]", "torch"],
}


def python_for(name):
    """A peer's environment is made under .nox the first time."""
    if name not in NEEDS:
        return sys.executable
    root = HERE.parents[1]
    folder = root / ".nox" / "peers" / name
    python, stamp = folder / "bin" / "python", folder / "installed"
    if not stamp.exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        pip = [python, "-m", "pip", "install", "--quiet", "--constraint", root / "constraints.txt"]
        subprocess.run([*pip, *NEEDS[name]], check=True)
        stamp.touch()
    return python


@contextmanager
def contender(name, **variables):
    """Give `call(workload, **options)`, for a peer or else for rlcore."""
    module = f"peer_{name}" if name in NEEDS else "ours"
    env = {key: x for key, x in os.environ.items() if not key.startswith("OPENBLAS_")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [python_for(name), __file__, module]
    with subprocess.Popen(
        command, env=env | {"OMP_NUM_THREADS": "1"} | variables, **pipes
    ) as child:

        def call(workload, **options):
            print(json.dumps([workload, options]), file=child.stdin, flush=True)
            return json.loads(child.stdout.readline() or sys.exit(f"{name} failed on {workload}."))

        yield call


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    workloads = importlib.import_module(sys.argv[1])
    for workload, options in map(json.loads, sys.stdin):
        print(json.dumps(getattr(workloads, workload)(**options)), file=answers, flush=True)
