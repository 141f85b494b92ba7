"""The field's environments start by their ids, with no code from the user."""

import json

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore import testing
from rlcore.api import EnvFamily

SHORT = "--framework numpy --set train_batch_size=16 --set timesteps_per_iteration=1"
SHORT += " --set num_envs_per_worker=2 --set sgd_minibatch_size=16 --stop training_iteration=1"


@pytest.mark.parametrize(
    "env",
    [
        "MiniGrid-DoorKey-8x8-v0",
        "popgym-RepeatPreviousEasy-v0",
        "highway-fast-v0",
        "MinAtar/Breakout-v1",
        "minigrid:MiniGrid-Empty-5x5-v0",
    ],
)
def test_a_family_trains_from_the_command_line(cli, env):
    done = cli(f"train PPO --env {env} {SHORT} --out run --json")
    assert json.loads(done.stdout.splitlines()[-1])["info"]["num_updates"]
    assert done.stderr.count("mission") == ("MiniGrid" in env)


def test_a_run_that_left_a_part_out_takes_whole_observations_when_loaded(cli, tmp_path):
    cli(f"train PPO --env MiniGrid-Empty-5x5-v0 {SHORT} --out run")
    cli("evaluate run --episodes 1")
    obs = {"image": np.ones((7, 7, 3), np.uint8), "direction": 1, "mission": "go"}
    assert rlcore.load_policy(tmp_path / "run").compute_single_action(obs) in range(7)


def test_a_missing_package_is_named():
    with pytest.raises(rlcore.ConfigError, match="Maze-v0 needs mazes.*pip install mazes"):
        EnvFamily("absent_mazes", "mazes").register("Maze-v0")


def test_wrappers_come_from_a_settings_file(cli, tmp_path):
    (tmp_path / "job.yaml").write_text(
        "env: CartPole-v1\nwrappers:\n"
        "  - gymnasium.wrappers:TimeLimit: {max_episode_steps: 3}\n"
        "  - gymnasium.wrappers:TimeAwareObservation\n"
    )
    done = cli(f"train PPO --config job.yaml {SHORT} --out run --json")
    assert json.loads(done.stdout.splitlines()[-1])["episode_len_mean"] == 3
    assert rlcore.load_policy(tmp_path / "run").observation_space.shape == (5,)
    assert json.loads(cli("evaluate run --json").stdout)["episode_len_mean"] == 3


@pytest.mark.parametrize(
    ("wrappers", "message"),
    [
        (["TimeLimit"], "each is 'module:Name'"),
        (["gymnasium.wrappers:TimeLimits"], "TimeLimits"),
        ([{"gymnasium.wrappers:TimeLimit": {"steps": 3}}], "TimeLimit cannot be given"),
    ],
)
def test_a_bad_wrapper_is_named(wrappers, message):
    with pytest.raises(rlcore.ConfigError, match=message):
        rlcore.build("PPO", {"wrappers": wrappers, "framework": "numpy"}, "CartPole-v1")


NEST = spaces.Dict(
    a=spaces.Box(0, 1, (2,)),
    b=spaces.Dict(c=spaces.Discrete(3), d=spaces.Text(4)),
    e=spaces.Text(4),
)


def build(space, **config):
    config |= {"env_config": {"observation_space": space}, "framework": "numpy"}
    config |= {"train_batch_size": 64, "timesteps_per_iteration": 1}
    return rlcore.build("PPO", config, testing.RandomEnv)


@pytest.mark.parametrize(
    ("keys", "used"), [(None, ["obs/a", "obs/b/c"]), (["a"], ["obs/a"]), (["b/c"], ["obs/b/c"])]
)
def test_observation_keys_picks_parts(keys, used):
    with build(NEST, observation_keys=keys) as trainer:
        trainer.train()
        assert trainer.get_policy().spaces.observations.keys == used
        assert trainer.compute_single_action(NEST.sample()) in (0, 1)


@pytest.mark.parametrize(("key", "message"), [("f", "no part 'f'"), ("e", "not supported")])
def test_a_part_that_cannot_be_picked_is_named(key, message):
    with pytest.raises(rlcore.ConfigError, match=message):
        build(NEST, observation_keys=[key])


@pytest.mark.parametrize(
    ("space", "model"),
    [
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), {}),
        (spaces.Box(0, 1, (10, 10, 4), bool), {}),
        (spaces.Box(0, 10, (2, 16, 16), np.int64), {}),
        (spaces.Box(0, 255, (9, 9, 3), np.uint8), {"as_grid": True}),
    ],
    ids=str,
)
def test_a_grid_trains_on_numpy_with_its_cells_standardised(space, model):
    with build(space, model=model) as trainer:
        trainer.train()
        assert trainer.get_policy().get_weights()["filter/auto/obs/mean"].shape == space.shape


@pytest.mark.parametrize(
    ("side", "model", "filters"),
    [(8, {}, 16), (7, {}, 0), (8, {"grid_filters": 0}, 0), (3, {"grid_filters": 5}, 5)],
)
def test_filters_slide_over_a_grid_from_8_cells_a_side(side, model, filters):
    with build(spaces.Box(0, 1, (side, side, 1), bool), model=model) as trainer:
        weights = trainer.get_policy().get_weights()
    assert len(weights.get("policy/main/obs/grid/w", ())) == filters
    assert len(weights["policy/main/fc0/w"]) == (filters * (side - 2) ** 2 or side**2)


@pytest.mark.parametrize(
    ("space", "model"),
    [
        (spaces.Box(0, 255, (8, 8, 3), np.uint8), {}),
        (spaces.Box(0, 1, (17, 17, 4), bool), {}),
        (spaces.Box(0, 1, (10, 10, 4), bool), {"as_grid": False}),
        (spaces.Box(0, 1, (10, 10, 4), bool), {"conv_features": 32}),
    ],
    ids=str,
)
def test_any_other_image_is_convolved(space, model):
    with build(space, model=model) as trainer:
        assert "policy/main/obs/conv0/w" in trainer.get_policy().get_weights()
