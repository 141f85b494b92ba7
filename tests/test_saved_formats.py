"""Checkpoints that earlier releases wrote keep opening, whole."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rlcore
import rlcore.api
from rlcore._format.checkpoint import FORMAT_VERSION, Checkpoint, open_checkpoint
from rlcore._format.pieces import PieceStore

FIXTURES = Path(__file__).with_name("checkpoints")
SAVED = sorted(file.parent for file in FIXTURES.glob("v*/*/checkpoint.json"))


def replay_in(checkpoint):
    """The first observation of each step that it holds."""
    held = [x for key, x in checkpoint.arrays("optimizer").items() if key.endswith("/obs")]
    held += [
        x for piece in PieceStore().read(checkpoint) if (x := piece.read().get("obs")) is not None
    ]
    return {step[0].tobytes() for steps in held for step in steps}


def test_every_format_version_has_fixtures():
    assert {folder.parent.name for folder in SAVED} == {f"v{n + 1}" for n in range(FORMAT_VERSION)}


@pytest.mark.parametrize("folder", SAVED, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_a_saved_checkpoint_acts_as_it_did_and_trains_on(folder, tmp_path):
    expected = json.loads((folder / "expected.json").read_text())
    answer = runpy.run_path(str(FIXTURES / "write.py"))["answer"]
    assert answer(rlcore.load_policy(folder)) == pytest.approx(expected["answer"], abs=1e-5)
    with rlcore.restore(folder) as trainer:
        old, new = Checkpoint.read(folder), Checkpoint.read(Path(trainer.save(tmp_path)))
        result = trainer.train()
    for part in ("weights", "learner"):
        np.testing.assert_equal(new.arrays(part), old.arrays(part))
    assert replay_in(old) <= replay_in(new)
    assert bool(replay_in(old)) == bool(replay_in(new))
    assert result["training_iteration"] == 2
    assert result["timesteps_total"] == expected["timesteps"] + result["timesteps_this_iter"]


@pytest.mark.parametrize(
    "folder", sorted(FIXTURES.glob("folders/v*/*")), ids=lambda x: f"{x.parent.name}-{x.name}"
)
def test_a_saved_run_folder_opens_and_resumes_and_keeps_replay_from_then_on(folder, tmp_path):
    run = Path(shutil.copytree(folder, tmp_path / "run"))
    rows = (run / "result.jsonl").read_text()
    scores = [Checkpoint.read(x).score for x in run.glob("checkpoints/*")]
    assert open_checkpoint(run / "best").score == max(scores)
    assert rlcore.load_policy(run / "best").compute_single_action([0, 0, 0, 0]) in (0, 1)
    results = [json.loads(rows.splitlines()[-1])]
    for stop in (4, 5):
        config = {} if folder.name == "impala" else {"buffer_size": 10_000}
        results += rlcore.run(None, config, {"training_iteration": stop}, out=run, resume=True)
    assert (run / "result.jsonl").read_text().startswith(rows)
    assert len((run / "progress.csv").read_text().splitlines()) == 1 + 5
    if folder.name != "impala":
        old, first, second = (result["info"]["replay_size"] for result in results)
        was_kept = folder.name == "apex-with-replay" or folder.parent.name not in ("v1", "v2")
        assert first >= old * was_kept + results[1]["timesteps_this_iter"]
        assert second == first + results[2]["timesteps_this_iter"]


RELEASED = [
    folder for folder in SAVED if folder.parent.name == "v1" and folder.name not in ("bc", "paths")
]
UNCHANGED = "env", "env_config", "framework", "num_workers", "num_gpus", "min_iter_time_s"
UNCHANGED += "timesteps_per_iteration", "buffer_size", "learning_starts", "train_batch_size"
UNCHANGED += ("training_intensity",)


def program_of(folder):
    """The algorithm, and settings as a program gave them: with none of the filters' keys."""
    with rlcore.restore(folder) as trainer:
        name, saved = trainer.algorithm.name, trainer.config
    defaults = trainer.algorithm.default_config()["model"]
    model = {k: x for k, x in saved["model"].items() if x != defaults[k]}
    model = {k: x for k, x in model.items() if k not in ("as_grid", "grid_filters", "fcnet_init")}
    return name, {key: saved[key] for key in UNCHANGED if key in saved} | {"model": model}


@pytest.mark.parametrize("way", ["restore", "initial_weights"])
@pytest.mark.parametrize("folder", RELEASED, ids=lambda folder: folder.name)
def test_a_trainer_with_todays_defaults_acts_as_format_1_did(folder, way):
    name, config = program_of(folder)
    expected = json.loads((folder / "expected.json").read_text())["answer"]
    answer = runpy.run_path(str(FIXTURES / "write.py"))["answer"]
    config |= {"initial_weights": folder} if way == "initial_weights" else {}
    with rlcore.build(name, config) as trainer:
        policy = trainer.get_policy()
        if way == "restore":
            trainer.restore(folder)
        assert answer(policy, explore=False) == pytest.approx(expected, abs=1e-5)
        trainer.train()
        assert policy.value_scale == 1
        assert not any(key.startswith("filter/auto") for key in policy.get_weights())


def test_format_1_keeps_its_settings_on_a_resume_and_brings_none_into_a_new_run():
    folder, keys = FIXTURES / "v1" / "ppo", ("lr", "gamma", "entropy_coeff")
    with rlcore.restore(folder) as trainer:
        assert [trainer.config[key] for key in keys] == [1e-3, 0.99, 0]
    name, config = program_of(folder)
    with rlcore.build(name, config | {"initial_weights": folder}) as trainer:
        defaults = trainer.algorithm.default_config()
        assert all(trainer.config[key] == defaults[key] for key in keys)


def test_a_checkpoint_without_a_grid_brings_no_setting_for_one(caplog):
    folder = FIXTURES / "v1" / "ppo"
    with rlcore.build(*program_of(folder)) as trainer:
        trainer.restore(folder)
        assert trainer.config["model"]["grid_filters"] is None
    assert "brings" in caplog.text
    assert "grid" not in caplog.text


def test_set_weights_refuses_those_of_other_filters():
    folder = FIXTURES / "v1" / "ppo"
    with rlcore.build(*program_of(folder)) as trainer:
        policy = trainer.get_policy()
    with pytest.raises(rlcore.ConfigError, match=r"filter/.* is missing"):
        policy.set_weights(rlcore.load_policy(folder).get_weights())


def test_private_paths_of_format_1_need_no_trust_and_are_saved_as_public_ones(cli, tmp_path):
    shutil.copytree(FIXTURES / "v1" / "paths", tmp_path / "run")
    assert "rlcore._exploration" in (tmp_path / "run" / "checkpoint.json").read_text()
    cli("evaluate run --episodes 1")
    assert "--trust" not in cli("resume run --stop training_iteration=2").stdout
    saved = open_checkpoint(tmp_path / "run").data["config"]
    names = saved["env"], saved["callbacks"], saved["exploration_config"]["type"]
    expected = ["rlcore.testing:RandomEnv", "rlcore:Callbacks", "rlcore.api:SoftQ"]
    assert [name["value"] for name in names] == expected


def test_tunes_records_of_format_1_unpickle():
    pytest.importorskip("ray.tune")
    code = (
        "import pickle, rlcore.api, rlcore.tune; rlcore.tune.ExperimentAnalysis; "
        r"assert pickle.loads(b'crlcore._exploration.value_based\nSoftQ\n.') is rlcore.api.SoftQ"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_format_1_opens_with_a_value_that_is_refused_now(tmp_path):
    for file in (FIXTURES / "v1" / "ppo").iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    data = json.loads((tmp_path / "checkpoint.json").read_text())
    data["config"] |= {"grad_clip": -1.0, "sgd_minibatch_size": 0}
    (tmp_path / "checkpoint.json").write_text(json.dumps(data))
    assert rlcore.load_policy(tmp_path).config["grad_clip"] is None
