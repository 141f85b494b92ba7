"""Spaces at the edge of what is possible train and load, or are refused by name."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore._cli.evaluate import evaluate
from rlcore.testing import RandomEnv

SMALL = {"framework": "numpy", "seed": 0, "model": {"fcnet_hiddens": [8]}}
SMALL |= {"num_envs_per_worker": 2, "train_batch_size": 64, "timesteps_per_iteration": 1}


class Car(gymnasium.Env):
    """Pays gas minus steer. With `swapped`, every Dict lists its keys the other way round."""

    def __init__(self, swapped=False):
        def nest(**parts):
            return spaces.Dict(list(parts.items())[:: -1 if swapped else 1])

        box = spaces.Box(0, 1, (1,))
        self.observation_space = nest(far=box, near=nest(left=box, right=box))
        self.action_space = spaces.Tuple([nest(steer=box, gas=box)])
        self.obs = {"far": [0.9], "near": {"left": [0.1], "right": [0.6]}}

    def reset(self, *, seed=None, options=None):
        return self.obs, {}

    def step(self, action):
        assert list(action[0]) == list(self.action_space[0])
        return self.obs, float(action[0]["gas"][0] - action[0]["steer"][0]), True, False, {}


@pytest.mark.parametrize("way", ["resume", "restore", "initial_weights", "evaluate"])
def test_dict_keys_are_matched_by_name(way, tmp_path, capsys):
    config = SMALL | {"env": Car, "lr": 0.02}
    with rlcore.build("IMPALA", config) as trainer:
        for _ in range(25):
            trainer.train()
        path, expected = trainer.save(tmp_path), trainer.evaluate(1)["episode_reward_mean"]
    assert expected > 0.5
    swapped = config | {"env_config": {"swapped": True}}
    if way == "evaluate":
        evaluate(Path(path), episodes=1, set_=["env_config.swapped=true"])
        assert f"episode_reward_mean {expected:.2f} " in capsys.readouterr().out
        return
    if way == "resume":
        trainer = rlcore.restore(path, swapped)
    else:
        trainer = rlcore.build("IMPALA", swapped | ({} if way == "restore" else {way: path}))
    with trainer:
        if way == "restore":
            trainer.restore(path)
        assert trainer.evaluate(1)["episode_reward_mean"] == expected
        assert [trainer.train() for _ in range(4)][-1]["episode_reward_mean"] > 0.2


def random_env(observations=None, actions=None, **config):
    options = {"observation_space": observations, "action_space": actions}
    return rlcore.build("IMPALA", SMALL | {"env_config": options} | config, RandomEnv)


def test_two_parts_with_one_name_are_refused():
    bit = spaces.Discrete(2)
    with pytest.raises(rlcore.ConfigError, match="would share the column 'obs/a/b'"):
        random_env(spaces.Dict({"a/b": bit, "a": spaces.Dict(b=bit)}))


def nested(kind, depth):
    space = spaces.Box(0, 1, (1,))
    for _ in range(depth):
        space = spaces.Dict(a=space) if kind == "Dict" else spaces.Tuple([space])
    return space


@pytest.mark.parametrize(
    "space",
    [
        nested("Dict", 40),
        nested("Tuple", 40),
        spaces.Dict(a=spaces.Box(0, 1, (0,)), b=spaces.Box(0, 1, (2,))),
    ],
    ids=["Dict", "Tuple", "empty part"],
)
def test_an_odd_space_that_trains_loads(space, tmp_path):
    with random_env(space) as trainer:
        trainer.train()
        obs, path = space.sample(), trainer.save(tmp_path)
        expected = trainer.compute_single_action(obs, explore=False)
    assert rlcore.load_policy(path).compute_single_action(obs) == expected


def test_a_space_too_deep_to_save_is_refused():
    with pytest.raises(rlcore.ConfigError, match="nested more than 40 deep"):
        random_env(nested("Dict", 41))


@pytest.mark.parametrize("dtype", [np.int64, np.int32])
def test_unbounded_integer_actions_start_small_and_stay_inside(dtype):
    for high in (np.inf, np.iinfo(dtype).max):
        space = spaces.Box(0, high, (2,), dtype)
        with random_env(actions=space) as trainer:
            policy = trainer.get_policy()
            assert policy.compute_actions(np.zeros((100, 3))).max() < 10
            (huge,) = policy.spaces.actions.decode(np.float32([[1e30, -1e30]]))
            assert space.contains(huge[0])
