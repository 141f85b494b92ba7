"""Clones reach their teachers' returns."""

import json
import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.testing import (
    CueEnv,
    MaskedEnv,
    MatchEnv,
    PixelEnv,
    check_learning,
    check_units,
    killing,
)

QUICK = {"num_workers": 0, "lr": 0.01, "optimizer": {"grads_per_step": 50}}
SMALL = {"fcnet_hiddens": [32]}
POLES = {"env": "CartPole-v1", "env_config": {"max_episode_steps": 200}}
ACTION_SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 4], start=[5, 0]),
    spaces.MultiBinary(3),
    spaces.Box(-2, 6, (2, 2)),
    spaces.Box(0, 9, (2,), np.int64),
    spaces.Dict(
        a=spaces.Discrete(2), b=spaces.Tuple([spaces.Box(0, 1, ()), spaces.MultiBinary(2)])
    ),
]


def best_of(choices):
    """An expert that peeks at what each choice would earn."""
    return lambda env, obs: max(choices, key=env.reward)


@pytest.mark.parametrize("space", ACTION_SPACES, ids=lambda space: type(space).__name__)
def test_every_kind_of_action_is_cloned(space, backend, demonstrate):
    env = MatchEnv(space)
    env.action_space.seed(0)
    data = demonstrate(env, best_of([env.action_space.sample() for _ in range(20)]), 40)
    config = {"input": data, "env": MatchEnv, "env_config": {"action_space": space}}
    config |= QUICK | {"model": SMALL, "framework": backend}
    check_learning("BC", config, 0.95, 50_000, greedy_episodes=20)


def test_the_clone_keeps_the_teachers_spread(backend):
    rng = np.random.default_rng(0)
    actions = (rng.random(2000) < 0.8).astype(int), rng.normal(0.3, 0.2, (2000, 1))
    space = spaces.Tuple([spaces.Discrete(2), spaces.Box(-2, 2, (1,))])
    config = {"input": {"obs": np.ones((2000, 2)), "actions": actions}, "model": SMALL, "seed": 0}
    config |= QUICK | {"env_config": {"action_space": space}, "framework": backend}
    config |= {"lr_schedule": [[0, 0.03], [30_000, 0.001]]}
    with rlcore.build("BC", config, MatchEnv) as trainer:
        for _ in range(7):
            trainer.train()
        choices, values = trainer.get_policy().compute_actions(np.ones((4000, 2)))
    assert [choices.mean(), values.mean(), values.std()] == pytest.approx([0.8, 0.3, 0.2], abs=0.04)


def test_it_clones_in_any_units():
    obs = np.random.default_rng(0).normal(0, [1, 0.5, 0.1, 0.5], (2000, 4)).astype(np.float32)
    actions = (obs @ [0.1, 0.3, 5, 1] > 0).astype(int)

    def data(change):
        return {"input": {"obs": np.stack([change(x) for x in obs]), "actions": actions}}

    config = POLES | {"num_workers": 0, "framework": "numpy"}
    check_units("BC", config, 190, 100_000, greedy_episodes=10, data=data)


def test_action_masks_are_obeyed(backend, demonstrate):
    data = demonstrate(MaskedEnv(), lambda env, obs: np.flatnonzero(obs["action_mask"])[-1], 50)
    config = QUICK | {"input": data, "env": MaskedEnv, "model": SMALL, "framework": backend}
    check_learning("BC", config, 0.99, 30_000, greedy_episodes=50)


def test_images_are_cloned(framework, demonstrate):
    config = {"input": demonstrate(PixelEnv(), best_of([0, 1]), 300), "env": PixelEnv}
    config |= QUICK | {"model": {"dim": 16}, "lr": 0.001, "batch_size": 32, "framework": framework}
    check_learning("BC", config, 0.98, 10_000, greedy_episodes=50)


def test_a_cue_is_remembered_only_with_an_lstm(backend, demonstrate):
    config = QUICK | {"input": demonstrate(CueEnv(), best_of([0, 1]), 60), "env": CueEnv}
    config |= {"framework": backend, "model": SMALL}
    memory = {"use_lstm": True, "lstm_cell_size": 16, "max_seq_len": 8}
    check_learning("BC", config | {"model": SMALL | memory}, 1, 30_000, greedy_episodes=100)
    with pytest.raises(AssertionError, match="The return reached"):
        check_learning("BC", config, 0.7, 10_000, greedy_episodes=100)


@pytest.mark.ray
@pytest.mark.parametrize(
    "settings", [{"num_workers": 2}, {"num_gpus": 2, "_fake_gpus": True}], ids=["workers", "GPUs"]
)
def test_cartpole_is_cloned_by_remote_workers(settings, balanced_poles):
    config = POLES | {"input": balanced_poles, "framework": "numpy", "model": SMALL, "lr": 0.01}
    check_learning("BC", config | settings, 190, 100_000, greedy_episodes=20)


@pytest.mark.learning
@pytest.mark.parametrize("workers", [0, 1, 2])
@pytest.mark.parametrize(
    ("env", "file", "normalized", "bar"),
    [
        ("CartPole-v0", "cartpole-rllib.json", "false", 190),
        ("Pendulum-v1", "pendulum-expert-rllib.zip", "true", -250),
    ],
    ids=["CartPole", "Pendulum"],
)
def test_rllibs_files_with_the_defaults(
    env, file, normalized, bar, workers, framework, recorded, tmp_path, record_property
):
    def command(*arguments):
        line = [sys.executable, "-m", "rlcore", *map(str, arguments), "--seed", "0", "--json"]
        return subprocess.run(line, stdout=subprocess.PIPE, timeout=550, check=True).stdout

    command(
        *("train", "BC", "--env", env, "--framework", framework, "--out", tmp_path / "run"),
        *("--set", f"input={recorded / file}", "--set", f"num_workers={workers}"),
        *("--set", f"actions_in_input_normalized={normalized}", "--stop", "training_iteration=30"),
    )
    played = json.loads(command("evaluate", tmp_path / "run", "--episodes", 100))
    record_property("episode_reward_mean", played["episode_reward_mean"])
    assert played["episode_reward_mean"] >= bar


@pytest.mark.faults
@pytest.mark.ray
def test_the_bar_is_reached_while_workers_are_killed(balanced_poles, record_property):
    config = POLES | {"input": balanced_poles, "num_workers": 2, "seed": 0, "framework": "numpy"}
    with rlcore.build("BC", config | {"model": SMALL, "lr": 0.01}) as trainer:
        kills = killing(trainer, "worker", every_s=2)
        results = []
        while len(results) < 5 or kills() < 4:
            results.append(trainer.train())
        mean = trainer.evaluate(100, seed=0)["episode_reward_mean"]
    record_property("outcome", (len(results), kills(), mean))
    assert mean >= 190
    assert results[-1]["num_worker_restarts"] >= kills() - 1
    assert {result["timesteps_this_iter"] for result in results} == {10_000}
