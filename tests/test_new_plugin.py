"""`rlcore new-plugin`, followed as its user would: write, install, test, train."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

NAME = "my-a2c"


def python(*arguments, cwd, site=None):
    path = os.pathsep.join(filter(None, [site and str(site), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PYTHONPATH": path}
    call = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(call, cwd=cwd, env=env, capture_output=True, text=True, timeout=500)


def succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with the new package, and with `site`, where it is installed."""
    home = tmp_path_factory.mktemp("new plugin")
    succeeded(python("rlcore", "new-plugin", NAME, cwd=home))
    offline = "--no-deps --no-build-isolation --no-index --disable-pip-version-check".split()
    succeeded(python("pip", "install", *offline, "--target", "site", f"./{NAME}", cwd=home))
    return home


@pytest.mark.slow
def test_its_tests_pass_as_generated(home):
    report = succeeded(python("pytest", "-rA", NAME, cwd=home, site=home / "site"))
    for test in ("test_it_learns", "test_several_fake_gpus"):
        assert f"PASSED {NAME}/tests/test_algorithm.py::{test}" in report


def test_it_trains_from_the_command_line_under_its_name_in_upper_case(home):
    listed = succeeded(python("rlcore", "plugins", cwd=home, site=home / "site"))
    assert "rlcore-my-a2c 0.1.0\n  algorithms: MY-A2C\n" in listed
    flags = "--preset cartpole --framework numpy --seed 0 --out run --json".split()
    stops = "--stop episode_reward_mean=200 --stop timesteps_total=300000".split()
    done = python("rlcore", "train", "MY-A2C", *flags, *stops, cwd=home, site=home / "site")
    assert json.loads(succeeded(done).splitlines()[-1])["episode_reward_mean"] >= 200
    assert (home / "site" / "rlcore_my_a2c" / "py.typed").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (NAME, "exists already"),
        ("My_A2C", "clash with the installed rlcore-my-a2c"),
        ("2fast", "cannot name a package"),
        ("../up", "cannot name a package"),
    ],
)
def test_a_bad_name_is_refused_and_nothing_is_written(home, name, message):
    def files():
        return {x: x.stat().st_mtime_ns for x in home.rglob("*") if "__pycache__" not in x.parts}

    before = {file: time for file, time in files().items() if file.is_file()}
    done = python("rlcore", "new-plugin", name, cwd=home, site=home / "site")
    assert done.returncode == 2
    assert message in done.stderr and "Traceback" not in done.stderr
    assert {file: time for file, time in files().items() if file.is_file()} == before


def test_the_manuals_recipe_adds_a_term_that_acts(home, tmp_path):
    page = (Path(__file__).parent.parent / "docs/writing-an-algorithm.md").read_text("utf-8")
    added = dict(re.findall(r"^\| `(\w+\.py)` \| `(.*?)`", page, re.MULTILINE))
    site = shutil.copytree(home / "site", tmp_path / "site")
    for name, anchor, joint in [
        ("config.py", "gae_lambda: float", "\n    "),
        ("algorithm.py", '"gamma"', ", "),
        ("loss.py", "policy_loss + ", " + "),
    ]:
        file = site / "rlcore_my_a2c" / name
        file.write_text(file.read_text().replace(anchor, added[name] + joint + anchor))

    def total_loss(weight):
        flags = "--preset cartpole --framework numpy --seed 0 --json --stop training_iteration=1"
        line = f"train MY-A2C {flags} --set size_coeff={weight} --out {weight}".split()
        result = json.loads(succeeded(python("rlcore", *line, cwd=tmp_path, site=site)))
        return result["info"]["learner"]["default_policy"]["total_loss"]

    assert total_loss(10) > total_loss(0)


@pytest.mark.parametrize(
    ("name", "right", "wrong", "message"),
    [
        ("algorithm.py", '"gae_lambda", ', "", "List the setting under"),
        ("algorithm.py", '"gae_lambda"', '"gae_lamda"', "Did you mean 'gae_lambda'"),
        ("loss.py", "batch.mean(policy.entropy())", "policy.entropy()", "entropy has the shape"),
        ("loss.py", 'acted["value"]', 'acted["values"]', "no head 'values', only policy, value"),
        ("loss.py", '"policy", batch)', '"policy", batch, target=True)', "its `targets`"),
    ],
)
def test_an_authors_slip_is_named(home, tmp_path, name, right, wrong, message):
    site = shutil.copytree(home / "site", tmp_path / "site")
    file = site / "rlcore_my_a2c" / name
    file.write_text(file.read_text().replace(right, wrong))
    line = "train MY-A2C --preset cartpole --framework numpy --stop training_iteration=1"
    done = python("rlcore", *line.split(), cwd=tmp_path, site=site)
    assert done.returncode and message in done.stderr
