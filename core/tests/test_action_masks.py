"""Masks that come beside the observation: in the info, or from `action_masks()`."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit

import rlcore
from rlcore.testing import REFERENCE, RandomEnv

rlcore.register_algorithm(REFERENCE)
MASK = "obs/action_mask"


class Doors(gymnasium.Env):
    """Two of four doors are open. The observation is the first one's number."""

    observation_space = spaces.Box(0, 3, (1,))
    action_space = spaces.Discrete(4)

    def __init__(self):
        self.open = np.zeros(4, np.int8)

    def _drawn(self):
        first = self.np_random.integers(4)
        self.open[:] = np.roll([1, 1, 0, 0], first)
        return np.float32([first])

    def _info(self):
        return {"action_mask": self.open}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._drawn(), self._info()

    def step(self, action):
        assert self.open[action], "That door is shut."
        return self._drawn(), 1.0, False, bool(self.np_random.random() < 0.3), self._info()

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class AskedDoors(Doors):
    def _info(self):
        return {}

    def action_masks(self):
        return [bool(x) for x in self.open]


class Given(RandomEnv):
    def __init__(self, actions, mask, from_step=0):
        super().__init__(action_space=actions)
        self.mask, self.wait = mask, from_step

    def _info(self):
        self.wait -= 1
        return {"action_mask": self.mask} if self.wait < 0 else {}

    def reset(self, **options):
        return super().reset(**options)[0], self._info()

    def step(self, action):
        return *super().step(action)[:4], self._info()


def limited(kind):
    return TimeLimit(kind(), 4)


def vector(maker, mode):
    return lambda kind: maker([partial(limited, kind)] * 3, autoreset_mode=mode)


LAYOUTS = {"separate": limited} | {x.name: vector(SyncVectorEnv, x) for x in AutoresetMode}


def build(env, **config):
    small = {"num_envs_per_worker": 3, "train_batch_size": 96, "timesteps_per_iteration": 1}
    return rlcore.build(REFERENCE, {"framework": "numpy", "seed": 0} | small | config, env)


def open_doors(obs):
    return np.array([np.roll([1, 1, 0, 0], int(first)) for first in obs[:, 0]])


@pytest.mark.parametrize("kind", [Doors, AskedDoors])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_observation_has_its_own_mask_and_so_has_an_episodes_last(layout, kind):
    with build(lambda: LAYOUTS[layout](kind), model={"use_lstm": True}) as trainer:
        (fragment,) = trainer.workers.sample()
        found = trainer.get_policy().evaluate_batch(fragment)
        trainer.train()
        assert trainer.evaluate(7)["episodes"] == 7
        assert set(trainer.workers.foreach_env(type, unwrapped=False)) == {TimeLimit}
    valid = fragment["valid"]
    assert fragment["truncated"].any()
    for rows in (slice(-1), slice(1, None)):
        shown = open_doors(fragment["obs"][rows][valid])
        np.testing.assert_array_equal(fragment[MASK][rows][valid], shown)
    for logp in (fragment["action_logp"], found["action_logp"]):
        np.testing.assert_allclose(logp[valid], np.log(0.5), atol=0.05)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("mode", AutoresetMode)
def test_environments_in_other_processes_are_asked_for_their_masks(mode):
    with build(lambda: vector(AsyncVectorEnv, mode)(AskedDoors)) as trainer:
        (fragment,) = trainer.workers.sample()
    valid = fragment["valid"]
    np.testing.assert_array_equal(
        fragment[MASK][:-1][valid], open_doors(fragment["obs"][:-1][valid])
    )


def test_a_method_that_fails_after_an_episodes_end_does_no_harm():
    class Once(AskedDoors):
        def step(self, action):
            obs, *_ = super().step(action)
            self.open = None
            return obs, 1.0, True, False, {}

        def reset(self, **options):
            self.open = np.zeros(4, np.int8)
            return super().reset(**options)

    with build(Once) as trainer:
        assert trainer.train()["episode_reward_mean"] == 1


def test_taxi_never_tries_a_forbidden_pickup():
    name = max(key for key in gymnasium.registry if key.startswith("Taxi-"))
    with build(name) as trainer:
        assert trainer.workers.sample()[0]["rewards"].min() == -1


NEST = spaces.Dict(a=spaces.Discrete(2), b=spaces.Box(-1, 1, (1,)), c=spaces.MultiDiscrete([3, 2]))


@pytest.mark.parametrize(
    ("actions", "mask"),
    [
        (spaces.MultiDiscrete([2, 3, 2]), [0, 1, 0, 0, 1, 1, 0]),
        (spaces.MultiDiscrete([2, 3, 2]), (np.int8([0, 1]), np.int8([0, 0, 1]), np.int8([1, 0]))),
        (NEST, np.bool_([0, 1, 0, 0, 1, 1, 0])),
        (NEST, {"c": ([0, 0, 1], [1, 0]), "b": None, "a": [0, 1]}),
        (spaces.Tuple(NEST.values()), ([0, 1], None, ([0, 0, 1], [1, 0]))),
    ],
)
@pytest.mark.parametrize("in_vector", [False, True])
def test_a_mask_is_flat_or_nested_as_gymnasium_samples_with_it(actions, mask, in_vector):
    make = partial(Given, actions, mask)
    with build((lambda: SyncVectorEnv([make] * 3)) if in_vector else make) as trainer:
        assert (trainer.workers.sample()[0]["actions"][..., :3] == [1, 2, 0]).all()


def test_a_saved_policy_reads_a_mask_in_the_order_of_the_environments_keys(tmp_path):
    parts = [("a", spaces.Discrete(2)), ("b", spaces.Discrete(3))]
    with build(partial(Given, spaces.Dict(parts), None)) as trainer:
        trainer.save(tmp_path)
    turned = partial(Given, spaces.Dict(parts[::-1]), [0, 0, 1, 1, 0])
    with rlcore.restore(tmp_path, {"env": turned}) as trainer:
        assert (trainer.workers.sample()[0]["actions"] == [0, 2]).all()


def test_a_mask_that_first_comes_after_some_steps_is_obeyed_from_then_on():
    with build(partial(Given, spaces.Discrete(2), [0, 1], from_step=5)) as trainer:
        (fragment,) = trainer.workers.sample()
        found = trainer.get_policy().evaluate_batch(fragment)
    assert fragment[MASK][:5].all()
    assert fragment["actions"][5:].all()
    np.testing.assert_allclose(fragment["action_logp"], found["action_logp"], atol=1e-5)


def test_an_environment_without_masks_has_no_column_for_them():
    with build(partial(Given, spaces.Discrete(2), None)) as trainer:
        assert MASK not in trainer.workers.sample()[0]


@pytest.mark.parametrize(
    ("actions", "mask", "message"),
    [
        (spaces.Discrete(3), [1, 0], r"\[1, 0\] does not fit Discrete\(3\)"),
        (spaces.Discrete(2), "ab", "does not fit"),
        (spaces.Discrete(2), [0, 0], "all zero"),
        (spaces.Discrete(2), [0, -np.inf], "holds -inf"),
        (spaces.MultiBinary(1), [1, 0], "make them a MultiDiscrete"),
    ],
)
def test_a_mask_that_cannot_be_obeyed_is_refused(actions, mask, message):
    with (
        build(partial(Given, actions, mask)) as trainer,
        pytest.raises(rlcore.EnvError, match=f"on worker 0.*{message}"),
    ):
        trainer.train()


def test_a_run_that_was_saved_beside_such_masks_goes_on(tmp_path, caplog):
    with build(partial(Given, spaces.MultiBinary(1), None)) as trainer:
        trainer.save(tmp_path)
    with rlcore.restore(tmp_path, {"env": partial(Given, spaces.MultiBinary(1), [1, 0])}) as again:
        assert again.train()["timesteps_total"]
    assert "not obeyed" in caplog.text


@pytest.fixture
def saved(tmp_path):
    rlcore.register_env("doors", AskedDoors)
    with build("doors") as trainer:
        trainer.train()
        return trainer.save(tmp_path / "doors")


@pytest.mark.parametrize("explore", [False, True])
def test_a_loaded_policy_takes_an_optional_mask(saved, explore):
    policy, obs = rlcore.load_policy(saved), np.zeros((4, 1))
    assert policy.compute_single_action([0], explore=explore) in range(4)
    assert policy.compute_single_action([0], explore=explore, action_mask=[0, 0, 1, 0]) == 2
    actions = policy.compute_actions(obs, explore=explore, action_mask=np.eye(4, dtype=bool))
    assert actions.tolist() == [0, 1, 2, 3]
    for wrong in (np.eye(4)[:2], np.eye(4)[0], np.zeros((4, 4)), 1):
        with pytest.raises(rlcore.ConfigError, match="mask"):
            policy.compute_actions(obs, action_mask=wrong)


def test_a_given_mask_narrows_the_one_in_the_observation():
    observations = spaces.Dict(action_mask=spaces.Box(1, 1, (3,)), x=spaces.Discrete(2))
    with build(partial(RandomEnv, observations, spaces.Discrete(3))) as trainer:
        obs = {"action_mask": [1, 1, 0], "x": 0}
        assert {trainer.compute_single_action(obs, action_mask=[0, 1, 1]) for _ in range(20)} == {1}
