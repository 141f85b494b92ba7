"""The guide, followed word for word in a folder outside the checkout."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
GUIDE = (ROOT / "docs" / "guide.md").read_text(encoding="utf-8")


def shell(script, folder, python, **variables):
    env = {key: x for key, x in os.environ.items() if key != "PYTHONPATH"} | variables
    env["PATH"] = f"{Path(python).parent}{os.pathsep}{env['PATH']}"
    command = ["bash", "-ec", script]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def installed(source, folder):
    """The Python of a clean environment, with what the guide says to install."""
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    python = folder / "venv" / "bin" / "python"
    if source == "git":
        line = re.search(r"^pip install .*git\+.*", GUIDE, re.MULTILINE)[0]
    else:
        packages = f"'{ROOT}/core' '{ROOT}/plugins/algos-ppo' '{ROOT}/plugins/tools-experiments'"
        line = f"pip wheel --no-deps {packages} '{ROOT}/plugins/tools-deploy'; "
        line += "pip install rlcore-*.whl rlcore_ppo-*.whl rlcore_deploy-*.whl "
        line += '"$(ls rlcore_experiments-*.whl)[mlflow]"'
    # The pip that Python 3.11 comes with takes no URL without a host after "name @".
    shell(
        line, folder, python, URL=ROOT.as_uri().replace("//", "//localhost", 1), PIP_NO_COMPILE="0"
    )
    return python


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize(
    "source", ["checkout", *(pytest.param(x, marks=pytest.mark.slow) for x in ("wheels", "git"))]
)
def test_from_a_simulator_to_a_served_policy(source, tmp_path):
    python = sys.executable if source == "checkout" else installed(source, tmp_path)
    (work := tmp_path / "work").mkdir()
    steps = re.findall(r"^```bash\n(.*?)^```$", GUIDE, re.DOTALL | re.MULTILINE)
    printed = shell("\n".join(steps), work, python)

    runs = sorted(work.glob("runs/*/seed-*"))
    assert len(runs) == 6
    for run in runs:
        results = rows(run / "result.jsonl")
        assert [x["training_iteration"] for x in results] == list(range(1, len(results) + 1))
        levels = [x["info"]["env_schedule"]["distance"] for x in results]
        assert levels == sorted(levels)
        assert levels[0] < 2 < levels[-1] == 10
        assert (results[-1]["success_rate"] > 0.7) == (run.parent.name == "default")
        in_mlflow = re.findall(rf"^{run.parent.name}/{run.name} \S+ (\S+)$", printed, re.MULTILINE)
        assert list(map(float, in_mlflow)) == [results[-1]["success_rate"]]
    assert len(rows(work / "runs/slow/seed-0/starts.jsonl")) == 2
    assert re.search(r"Too few seeds to tell runs/default from runs/slow \(ahead in 100%", printed)
    assert (work / "success.png").stat().st_size > 1000
    assert rows(work / "runs/current/result.jsonl")[0]["success_rate"] > 0.7
    assert '{"action": 0}' in printed
