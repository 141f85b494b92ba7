"""A policy gives the probability of any action, under whichever way it explores."""

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore import api
from rlcore.testing import RandomEnv

BOX, CHOICE = spaces.Box(0, 8, (2,)), spaces.Discrete(3, start=1)
CASES = [
    ("PPO", CHOICE, {"type": "StochasticSampling"}),
    ("PPO", spaces.MultiDiscrete([2, 3]), {"type": "StochasticSampling"}),
    ("SAC", BOX, {"type": "StochasticSampling"}),
    ("TD3", BOX, {"random_timesteps": 0}),
    ("TD3", BOX, {}),
    ("DQN", CHOICE, {"initial_epsilon": 0.3}),
    ("DQN", CHOICE, {"type": "SoftQ", "temperature": 0.01}),
    ("DQN", CHOICE, {"type": "PerWorkerEpsilonGreedy"}),
]
OBS = np.random.default_rng(0).uniform(-1, 1, (50, 3))


def policy_of(name, actions, exploration, **more):
    config = {"framework": "numpy", "seed": 0, "env_config": {"action_space": actions}}
    with rlcore.build(name, config | {"exploration_config": exploration} | more, RandomEnv) as run:
        return run.get_policy()


@pytest.mark.parametrize(("name", "actions", "exploration"), CASES)
def test_it_is_the_probability_that_exploring_reported(name, actions, exploration):
    policy = policy_of(name, actions, exploration)
    taken, _, extras = policy.compute_actions(OBS, explore=True, full_fetch=True)
    found = policy.compute_log_likelihoods(taken, OBS)
    np.testing.assert_allclose(found, extras["action_logp"], atol=1e-3)


def test_a_mask_shares_epsilon_among_the_allowed_actions():
    policy = policy_of("DQN", CHOICE, {"initial_epsilon": 0.3})
    found = policy.compute_log_likelihoods([1, 2, 3], OBS[[0] * 3], action_mask=[[1, 0, 1]] * 3)
    assert found[1] == -np.inf
    np.testing.assert_allclose(np.sort(np.exp(found)), [0, 0.15, 0.85], atol=1e-6)


def test_what_cannot_be_rated_is_refused():
    class Greedy(api.Exploration):
        def act(self, distribution, timestep, rng):
            return distribution.mode(), np.zeros(len(distribution.mode()), np.float32)

    with pytest.raises(rlcore.ConfigError, match="Greedy has no method `log_prob`"):
        policy_of("PPO", CHOICE, {"type": Greedy}).compute_log_likelihoods([1], OBS[:1])
    policy = policy_of("PPO", CHOICE, {}, model={"use_lstm": True})
    state = [x[None] for x in policy.get_initial_state()]
    for actions, given, message in [
        ([0], state, "cannot rate"),
        ([1, 2], state, "for each observation"),
        ([1], None, "has memory"),
    ]:
        with pytest.raises(rlcore.ConfigError, match=message):
            policy.compute_log_likelihoods(actions, OBS[:1], given)
