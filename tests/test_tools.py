"""The doors for tools, and what the core says where one of our tools is not installed."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rlcore
from rlcore import tools

ROOT = Path(__file__).parent.parent
TRAIN = "train IMPALA --env CartPole-v1 --framework numpy --seed 0 --stop training_iteration=2"
EXTENSIONS = """
from dataclasses import replace
from rlcore import hookimpl

def myopic(launch, myopic: bool = False):
    plan = replace(launch.plan, layers=[*launch.plan.layers, {"gamma": 0.5}])
    return replace(launch, plan=plan) if myopic else None

def show(launch, show: bool = False):
    return (lambda final: print(final.plan.settings().gamma)) if show else None

def rival(launch, rival: bool = False):
    return print if rival else None

def clash(launch, seed: int = 0):
    raise AssertionError

@hookimpl
def rlcore_extensions():
    own = {f"train.{x.__name__}": x for x in (show, myopic, rival, clash)}
    return own | {"train.hollow": "a_missing_module:hollow"}
"""
WITHOUT_TOOLS = """
import runpy, sys
from importlib import metadata
found = metadata.entry_points
ours = "rlcore_deploy", "rlcore_experiments", "rlcore_rllib"
metadata.entry_points = lambda **x: [e for e in found(**x) if not e.module.startswith(ours)]
sys.modules |= dict.fromkeys(ours)
"""
COMMAND = "runpy.run_module('rlcore', run_name='__main__')"


def install(folder, source):
    """`python -m` finds the packages of its current folder."""
    (about := folder / "mine-1.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[rlcore]\nmine = mine\n")
    (folder / "mine.py").write_text(source)


def test_the_manuals_tool_adds_its_flag_and_its_dialect_and_reads_its_runs(cli):
    page = (ROOT / "docs/writing-a-tool.md").read_text("utf-8")
    install(cli.folder, "\n".join(re.findall(r"(?ms)^```python\n(.*?)^```$", page)))
    assert "--rate" in cli("train --help").stdout
    assert "state-dependent noise" in cli(f"{TRAIN} --set use_sde=true", status=2).stderr
    foreign = "--set=ent_coef=0.02", "--set=use_sde=false"
    said = cli(f"{TRAIN} --out runs --rate 0 --rate 0.005", *foreign).stdout
    assert said.endswith("The best rate is 0.005, in runs/lr=0.005\n")
    assert tools.RunFolder(cli.folder / "runs/lr=0.005").settings()["entropy_coeff"] == 0.02


def test_extensions_change_a_request_and_one_takes_it_over_beside_broken_ones(cli):
    install(cli.folder, EXTENSIONS)
    done = cli(f"{TRAIN} --show --myopic --out run")
    assert done.stdout == "0.5\n"
    assert "train.clash is left out: seed is taken" in done.stderr
    assert "'train.hollow' of the plugin mine failed to load" in done.stderr
    assert "train.rival and train.show" in cli(f"{TRAIN} --show --rival", status=2).stderr
    assert "a_missing_module" in cli(f"{TRAIN} --hollow", status=2).stderr
    assert not list(cli.folder.glob("run*"))


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_the_reader_opens_run_folders_of_every_format(version):
    root = ROOT / "tests/checkpoints/folders" / version
    (run,) = [x for x in tools.RunFolder.find(root) if x.path.name == "dqn"]
    rows = [json.loads(line) for line in (root / "dqn/result.jsonl").read_text().splitlines()]
    assert list(run.results()) == rows
    assert run.last_result() == rows[-1]
    steps = [[x["timesteps_total"], x["info"]["num_steps_trained"]] for x in rows]
    assert run.series("timesteps_total", "info/num_steps_trained").T.tolist() == steps
    assert (run.settings()["run"], run.saved_stop()) == ("DQN", {"training_iteration": 3})
    assert run.checkpoint().timestep == rlcore.load_policy(run.path).timestep
    assert [x.path.name for x in tools.RunFolder.find(run.checkpoint().path)] == ["dqn"]


def without_tools(folder, code, *arguments, status):
    command = [sys.executable, "-c", WITHOUT_TOOLS + code, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


@pytest.mark.parametrize(
    ("line", "needs"),
    [
        (f"{TRAIN} --seeds 2", "./plugins/tools-experiments"),
        (f"{TRAIN} --set env_config.a.grid_search=[1,2]", "./plugins/tools-experiments"),
        (f"{TRAIN} --out seeds --resume", "./plugins/tools-experiments"),
        (f"{TRAIN} --set trackers=mlflow", "'./plugins/tools-experiments[mlflow]'"),
        (f"{TRAIN} --set horizon=null --set vtrace=true", "./plugins/tools-rllib"),
        (f"{TRAIN} --stop env_runners/episode_return_mean=9", "./plugins/tools-rllib"),
        ("train APEX_DQN --env CartPole-v1", "./plugins/tools-rllib"),
        ("resume seeds", "./plugins/tools-experiments"),
        ("resume seeds --seeds=3", "./plugins/tools-experiments"),
        ("evaluate seeds", "./plugins/tools-experiments"),
        ("export run --out a.onnx", "./plugins/tools-deploy"),
        ("evaluate run --video a.gif", "./plugins/tools-deploy"),
        ("compare seeds", "./plugins/tools-experiments"),
        ("plot seeds", "./plugins/tools-experiments"),
    ],
)
def test_what_needs_a_missing_tool_gives_its_install_line(line, needs, tmp_path):
    (tmp_path / "seeds").mkdir()
    (tmp_path / "seeds/seeds.json").write_text('{"seeds": [0]}')
    assert f"pip install {needs}\n" in without_tools(tmp_path, COMMAND, *line.split(), status=2)
    assert [x.name for x in tmp_path.rglob("*")] == ["seeds", "seeds.json"]


def test_importing_tune_without_its_plugin_gives_the_install_line(tmp_path):
    message = without_tools(tmp_path, "from rlcore import tune", status=1).splitlines()[-1]
    assert message.startswith("ImportError")
    assert message.endswith("pip install ./plugins/tools-experiments")


def test_stored_runs_load_and_resume_without_the_tools(tmp_path):
    shutil.copytree(ROOT / "tests/checkpoints", tmp_path / "stored")
    code = """
import pathlib, rlcore
for file in pathlib.Path("stored").glob("v*/*/checkpoint.json"):
    rlcore.load_policy(file)
for run in sorted(pathlib.Path("stored").glob("folders/v*/*")):
    (result,) = rlcore.run(None, None, {"training_iteration": 4}, out=run, resume=True)
    print(result["training_iteration"])
"""
    folders = len(list(tmp_path.glob("stored/folders/v*/*")))
    assert without_tools(tmp_path, code, status=0).split() == ["4"] * folders


def test_a_run_that_used_a_missing_tracker_loads_and_resumes_only_without_it(cli):
    cli(f"{TRAIN} --out run")
    for file in cli.folder.glob("run/checkpoints/*/checkpoint.json"):
        saved = json.loads(file.read_text())
        saved["config"]["trackers"] = {"wandb": {"mode": "offline"}}
        file.write_text(json.dumps(saved))
    resume = COMMAND, "resume", "run", "--stop=training_iteration=3"
    assert "episode_reward_mean" in without_tools(cli.folder, COMMAND, "evaluate", "run", status=0)
    assert "./plugins/tools-experiments[wandb]" in without_tools(cli.folder, *resume, status=2)
    said = without_tools(cli.folder, *resume, "--set=trackers=[]", status=0)
    assert "Reached training_iteration 3" in said
    assert "rlcore plot" not in said


def test_presets_and_the_classic_spellings_need_no_dialect(tmp_path):
    code = """
from rlcore import api, tools
for name in "IMPALA APPO PPO DQN APEX R2D2 PQN SAC TD3 BC MARWIL".split():
    algorithm = tools.find_algorithm(name)
    for file in algorithm.presets.glob("*.yaml") if algorithm.presets else ():
        tools.Plan(name, [api.read_preset(name, file.stem).config], None).settings()
given = {"sample_batch_size": 7, "exploration": "SoftQ", "min_time_s_per_iteration": 3}
found = tools.Plan("APEX", [given], None).settings()
print(found.rollout_fragment_length, found.exploration_config["type"], found.min_iter_time_s)
"""
    assert without_tools(tmp_path, code, status=0).split() == ["7", "SoftQ", "3.0"]
