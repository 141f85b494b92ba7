"""Cloning across packages: a teacher is recorded and cloned, and a clone is fine-tuned."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.testing import PixelEnv, RandomEnv

pytest.importorskip("rlcore_bc")

MIXED = spaces.Tuple([spaces.Discrete(3), spaces.Box(-2, 2, (2,))])


class Catch(gymnasium.Env):
    """A red ball falls down an 8 x 8 field, and a green paddle earns 1 for it. Chance earns 1/8."""

    observation_space = spaces.Box(0, 255, (24, 24, 3), np.uint8)
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, (self.ball, self.paddle) = 0, self.np_random.integers(8, size=2)
        return self.picture(), {}

    def step(self, action):
        self.row, self.paddle = self.row + 1, min(max(self.paddle + action, 0), 7)
        landed = self.row == 7
        return self.picture(), float(landed and self.paddle == self.ball), landed, False, {}

    def picture(self):
        field = np.zeros((8, 8, 3), np.uint8)
        field[self.row, self.ball, 0] = field[7, self.paddle, 1] = 255
        return field.repeat(3, axis=0).repeat(3, axis=1)


def command(*arguments):
    line = [sys.executable, "-m", "rlcore", *map(str, arguments)]
    here = Path(__file__).parent  # So that `test_cloning:Catch` is found.
    return subprocess.run(line, stdout=subprocess.PIPE, cwd=here, timeout=550, check=True).stdout


def round_trip(folder, env, framework, teaching, recording, cloning):
    """The mean returns of the teacher and of its clone, on the same fresh episodes."""
    pytest.importorskip("rlcore_impala")
    teacher, clone = folder / "teacher", folder / "clone"
    common = "--env", env, "--framework", framework, "--seed", 0
    command("train", "IMPALA", *common, *teaching, "--out", teacher)
    command(
        "record", teacher, "--env", env, "--seed", 0, "--out", folder / recording[0], *recording[1:]
    )
    command(
        "train", "BC", *common, "--set", f"input={folder / recording[0]}", *cloning, "--out", clone
    )
    played = (
        command("evaluate", run, "--env", env, "--episodes", 100, "--seed", 10_000, "--json")
        for run in (teacher, clone)
    )
    return [json.loads(result)["episode_reward_mean"] for result in played]


@pytest.mark.slow
def test_the_round_trip_on_a_vector_task(tmp_path, record_property):
    pytest.importorskip("minari")
    teaching = "--stop", "timesteps_total=300000"  # Until its greedy play is as good.
    cloning = "--set", "num_workers=0", "--stop", "training_iteration=10"
    recording = "poles-v0", "--episodes", 20
    teacher, clone = round_trip(tmp_path, "CartPole-v0", "numpy", teaching, recording, cloning)
    record_property("returns", (teacher, clone))
    assert teacher >= 190
    assert clone >= 0.9 * teacher


@pytest.mark.learning
def test_the_round_trip_on_a_pixel_task(framework, tmp_path, record_property):
    teaching = "--set", "lr=0.001", "--stop", "episode_reward_mean=0.95"
    recording = "catches.npz", "--episodes", 300
    cloning = "--set", "model.dim=16", "--set", "lr=0.001", "--stop", "training_iteration=5"
    cloning += "--set", "num_workers=0"
    env = "test_cloning:Catch"
    teacher, clone = round_trip(tmp_path, env, framework, teaching, recording, cloning)
    record_property("returns", (teacher, clone))
    assert teacher >= 0.8
    assert clone >= 0.9 * teacher


@pytest.fixture(params=["IMPALA", "PPO"])
def tuner(request):
    pytest.importorskip(f"rlcore_{request.param.lower()}")
    return request.param


def cloned(folder, env, env_config, **settings):
    """A run folder of BC on random steps, which is enough to leave the first weights far behind."""
    made = env(**env_config)
    made.observation_space.seed(0)
    made.action_space.seed(0)
    observations = [made.observation_space.sample() for _ in range(60)]
    data = {"obs": observations, "actions": [made.action_space.sample() for _ in observations]}
    config = {"input": data | {"rewards": np.ones(60)}, "env": env, "env_config": env_config}
    config |= {"num_workers": 0, "lr": 0.003, "batch_size": 20, "optimizer": {"grads_per_step": 20}}
    rlcore.run("BC", config | {"seed": 0} | settings, {"training_iteration": 1}, out=folder)
    return observations


def greedy(policy, observations):
    state, action, actions = policy.get_initial_state(), None, []
    for obs in observations:
        action, state, extra = policy.compute_single_action(obs, state, action, 1.0, explore=False)
        actions.append(np.append(spaces.flatten(policy.action_space, action), extra["action_logp"]))
    return np.array(actions)


def check_fine_tuning(tuner, folder, env, env_config, framework, **settings):
    observations = cloned(folder, env, env_config, framework=framework, **settings)
    config = {"env_config": env_config, "initial_weights": folder, "framework": framework}
    config |= {"seed": 1, "timesteps_per_iteration": 1, "train_batch_size": 256}
    with rlcore.build(
        tuner, config | {"num_envs_per_worker": 8, "value_warmup_steps": 0}, env
    ) as trainer:
        expected = greedy(rlcore.load_policy(folder), observations)
        np.testing.assert_allclose(greedy(trainer.get_policy(), observations), expected, atol=1e-6)
        trainer.train()
        assert not np.allclose(greedy(trainer.get_policy(), observations), expected, atol=1e-6)


@pytest.mark.parametrize("use_lstm", [False, True], ids=["MLP", "LSTM"])
def test_fine_tuning_starts_with_the_clones_actions(tuner, use_lstm, tmp_path):
    env_config = {"observation_space": spaces.Box(50, 60, (3,)), "action_space": MIXED}
    model = {"fcnet_hiddens": [24], "use_lstm": use_lstm, "lstm_use_prev_action": True}
    settings = {"model": model, "observation_filter": "MeanStdFilter"}
    check_fine_tuning(tuner, tmp_path / "clone", RandomEnv, env_config, "numpy", **settings)


def test_fine_tuning_brings_the_clones_image_processing(tuner, framework, tmp_path):
    model = {"dim": 10, "zero_mean": True}
    check_fine_tuning(tuner, tmp_path / "clone", PixelEnv, {}, framework, model=model)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": {"fcnet_hiddens": [7]}}, "model.fcnet_hiddens is"),
        ({"observation_filter": "MeanStdFilter"}, "observation_filter is"),
        ({"env_config": {"action_space": spaces.Discrete(5)}}, "action space"),
        ({"env_config": {"observation_space": spaces.Box(0, 1, (4,))}}, "observation space"),
    ],
)
def test_a_clone_that_does_not_fit_is_refused(tuner, settings, message, tmp_path):
    cloned(tmp_path / "clone", RandomEnv, {}, framework="numpy", model={"fcnet_hiddens": [8]})
    config = {"initial_weights": tmp_path / "clone", "framework": "numpy"} | settings
    with pytest.raises(rlcore.ConfigError, match=message):
        rlcore.build(tuner, config, RandomEnv)
