"""The defaults are held to the testing kit's table of known answers."""

import gymnasium
import numpy as np
import pytest

import rlcore
from rlcore.api import read_preset
from rlcore.testing import KNOWN_ANSWERS, check_known_answer


@pytest.mark.learning
@pytest.mark.parametrize("task", KNOWN_ANSWERS)
@pytest.mark.parametrize("name", ["DQN", "R2D2", pytest.param("APEX", marks=pytest.mark.ray)])
def test_known_answers(name, task):
    config = read_preset(name, "small").config if name == "APEX" else {}
    config |= {} if name == "R2D2" else {"framework": "numpy"}
    check_known_answer(name, task, 40_000 if task == "time limit" else 20_000, config)


@pytest.mark.learning
@pytest.mark.parametrize("task", KNOWN_ANSWERS)
def test_pqns_known_answers(task):
    check_known_answer("PQN", task, 150_000, {"framework": "numpy"})


@pytest.mark.parametrize("task", ["risky prize", "rare disaster"])
@pytest.mark.parametrize("preset", [None, pytest.param("rainbow", marks=pytest.mark.slow)])
def test_dqn_follows_the_mean(task, preset):
    config = read_preset("DQN", preset).config if preset else {}
    check_known_answer("DQN", task, 20_000, config | {"framework": "numpy"}, seeds=1)


class Ledge(gymnasium.Env):
    """0.3 at once, or 1 after two more steps, on each of which a slip costs 10."""

    observation_space, action_space = gymnasium.spaces.Discrete(3), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        if not action:
            return 0, -10.0 if self.place else 0.3, True, False, {}
        self.place += 1
        return self.place % 3, float(self.place == 3), self.place == 3, False, {}


@pytest.mark.parametrize(("through", "best"), [(False, 1), (True, 0)])
def test_the_slips_of_exploration_are_not_held_against_a_path(through, best):
    config = {"framework": "numpy", "seed": 0, "gamma": 0.9, "n_step_through_exploration": through}
    with rlcore.build("DQN", config, Ledge) as trainer:
        while trainer.train()["timesteps_total"] < 8000:
            pass
        action, _, extras = trainer.compute_single_action(0, explore=False, full_fetch=True)
    assert action == best
    if not through:
        np.testing.assert_allclose(extras["q_values"], [0.3, 0.81], atol=0.1)
