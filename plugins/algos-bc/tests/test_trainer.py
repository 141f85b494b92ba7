"""BC's settings and results, as users meet them."""

import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.testing import MatchEnv, RandomEnv, check_single_actions
from rlcore_bc import DEFAULT_CONFIG, BCAgent, BCTrainer

LOCAL = {"num_workers": 0, "framework": "numpy", "seed": 0, "optimizer": {"grads_per_step": 3}}


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "rlcore", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


def test_the_defaults():
    expected = {
        "num_workers": 1,
        "batch_size": 100,
        "grad_clip": 40,
        "lr": 0.0001,
        "gpu": False,
        "use_gpu_for_workers": False,
        "optimizer": {"grads_per_step": 100},
        "env_config": {},
    }
    model = {"grayscale": True, "zero_mean": False, "dim": 80, "channel_major": False}
    model |= {"fcnet_hiddens": [256, 256], "fcnet_activation": "relu"}
    assert {key: DEFAULT_CONFIG[key] for key in expected} == expected
    assert {key: DEFAULT_CONFIG["model"][key] for key in model} == model
    assert BCAgent is BCTrainer


@pytest.mark.ray
def test_an_iteration_with_the_defaults(backend, balanced_poles):
    config = DEFAULT_CONFIG | {"dataset_path": balanced_poles, "framework": backend}
    with BCAgent(config, env="CartPole-v1") as agent:
        result = agent.train()
        check_single_actions(agent)
    assert result["timesteps_this_iter"] == result["info"]["num_steps_trained"] == 100 * 100
    assert result["info"]["num_updates"] == 100
    assert 0.5 < result["mean_loss"] < math.log(2)
    assert result["validation_loss"] < result["mean_loss"]


@pytest.mark.parametrize(
    ("config", "bundles"),
    [
        ({}, [{"CPU": 1}, {"CPU": 1}]),
        ({"gpu": True, "num_workers": 2}, [{"CPU": 1, "GPU": 1}, {"CPU": 1}, {"CPU": 1}]),
        ({"use_gpu_for_workers": True}, [{"CPU": 1}, {"CPU": 1, "GPU": 1}]),
    ],
)
def test_the_resource_request(config, bundles):
    assert BCTrainer.default_resource_request(config).bundles == bundles


def test_train_batch_size_is_batch_size(balanced_poles):
    with BCTrainer(LOCAL | {"input": balanced_poles, "train_batch_size": 7}) as trainer:
        assert trainer.train()["timesteps_this_iter"] == 3 * 7
        assert trainer.config["batch_size"] == 7


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"input": None}, "BC needs recorded episodes"),
        ({"gamma": 0.9}, "gamma is not supported"),
        ({"rollout_fragment_length": 5}, "set batch_size"),
        ({"validation_fraction": 1}, "validation_fraction cannot be 1"),
        ({"evaluation_interval": 1}, "Evaluation needs an environment"),
        ({"model": {"use_lstm": True, "lstm_use_prev_reward": True}}, "needs a reward column"),
    ],
)
def test_settings_that_cannot_act_are_refused(settings, message):
    with pytest.raises(rlcore.ConfigError, match=message):
        BCTrainer(LOCAL | {"input": {"obs": [0.5], "actions": [1]}} | settings)


def test_a_run_without_env_prints_its_spaces_and_plays_in_one_later(tmp_path):
    rng = np.random.default_rng(0)
    np.savez(tmp_path / "a.npz", obs=rng.random((50, 3)), acts=rng.uniform(-1, 1.5, (50, 1)))
    settings = "--set", f"input={tmp_path / 'a.npz'}", "--set", "num_workers=0"
    options = "--framework", "numpy", "--stop", "training_iteration=1", "--json"
    trained = command("train", "BC", *settings, *options, "--out", tmp_path / "run")
    assert trained.returncode == 0, trained.stderr
    assert "Spaces inferred from the recorded values: observations Box(-inf, inf, (3,)" in (
        trained.stderr
    )
    result = json.loads(trained.stdout)
    assert math.isfinite(result["mean_loss"])
    assert result["validation_loss"] is None
    played = command(
        "evaluate", tmp_path / "run", "--env", "Pendulum-v1", "--episodes", 1, "--json"
    )
    assert json.loads(played.stdout)["episode_len_mean"] == 200


def test_a_bad_file_ends_the_command_with_a_message(tmp_path):
    (tmp_path / "a.csv").write_text("obs,action\n0.5,1\nnan,0\n")
    ended = command("train", "BC", "--set", f"input={tmp_path}", "--out", tmp_path / "run")
    assert ended.returncode == 2
    assert f"{tmp_path / 'a.csv'}, line 3, column 'obs': NaN" in ended.stderr
    assert "Traceback" not in ended.stderr


@pytest.mark.parametrize("kind", ["arrays", "csv", "pattern"])
def test_a_run_is_restored_from_another_folder(kind, sample, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sample.save("csv", tmp_path)
    source = {"arrays": sample.columns, "csv": "data.csv", "pattern": "*.csv"}[kind]
    with BCTrainer(LOCAL | {"input": source}) as trainer:
        trainer.train()
        path = trainer.save(tmp_path / "saved")
    monkeypatch.chdir(tmp_path.parent)
    with rlcore.restore(path) as restored:
        assert restored.train()["timesteps_total"] == 600
    (tmp_path / "data.csv").unlink()
    assert rlcore.load_policy(path).compute_action([0, 0, 0]) in range(3)


def test_one_seed_gives_one_result_with_or_without_validation_steps(balanced_poles):
    def weights(**settings):
        with BCTrainer(LOCAL | {"input": balanced_poles} | settings) as trainer:
            trainer.train()
            trainer.train()
            return trainer.get_policy().get_weights()

    np.testing.assert_equal(weights(), weights(validation_steps=5))
    with pytest.raises(AssertionError):
        np.testing.assert_equal(weights(), weights(seed=1))


@pytest.mark.ray
def test_with_remote_workers_the_driver_makes_no_environment(tmp_path):
    def make_env():
        (tmp_path / str(os.getpid())).touch()
        return MatchEnv()

    config = LOCAL | {"input": {"obs": [[1, -1]], "actions": [1]}, "num_workers": 1}
    with BCTrainer(config, make_env) as trainer:
        assert trainer.get_policy().observation_space == MatchEnv().observation_space
    (maker,) = tmp_path.iterdir()
    assert maker.name != str(os.getpid())


def test_observation_keys_picks_recorded_parts_and_needs_an_environment():
    space = spaces.Dict(a=spaces.Box(-1, 1, (2,)), b=spaces.Discrete(3))
    data = {"obs": {"a": np.zeros((20, 2)), "b": np.ones(20, int)}, "actions": np.ones(20, int)}
    config = {"input": data, "observation_keys": ["a"], "num_workers": 0, "framework": "numpy"}
    with pytest.raises(rlcore.ConfigError, match="observation_keys acts on an environment"):
        rlcore.build("BC", config)
    config |= {"env_config": {"observation_space": space}, "optimizer": {"grads_per_step": 1}}
    with rlcore.build("BC", config, RandomEnv) as trainer:
        trainer.train()
        assert trainer.get_policy().spaces.observations.keys == ["obs/a"]
