"""The statistics of observations move, and what the networks have learned stays."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlcore


class Drifting(gymnasium.Env):
    """Two features that drift and spread, and a flag that is set at the steps `flagged`."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (3,)), spaces.Discrete(2)

    def __init__(self, flagged=()):
        self.t, self.flagged = 0, flagged

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def observe(self):
        drifting = self.np_random.normal(self.t / 500, 1 + self.t / 1000, 2)
        return np.float32([*drifting, self.t in self.flagged])

    def step(self, action):
        self.t += 1
        return self.observe(), 0.0, False, self.t % 50 == 0, {}


def frozen(algorithm, **config):
    config |= {"framework": "numpy", "seed": 0, "lr": 0, "timesteps_per_iteration": 4000}
    return rlcore.build(algorithm, config, Drifting)


def outputs(trainer, obs, key):
    policy = trainer.get_policy()
    state = {"state": policy.get_initial_state()} if policy.get_initial_state() else {}
    return policy.compute_single_action(np.float32(obs), full_fetch=True, **state)[2][key]


@pytest.mark.parametrize(("algorithm", "key"), [("DQN", "q_values"), ("APPO", "vf_preds")])
@pytest.mark.parametrize(
    "model", [{}, {"fcnet_hiddens": []}, {"fcnet_hiddens": [], "use_lstm": True}], ids=str
)
def test_outputs_stay_as_the_statistics_move(algorithm, key, model):
    sparing = {"training_intensity": 1} if algorithm == "DQN" else {}
    with frozen(algorithm, model=model, **sparing) as trainer:
        seen = []
        for _ in range(2):
            trainer.train()
            mean = trainer.get_policy().get_weights()["filter/auto/obs/mean"][0]
            seen.append((mean, outputs(trainer, [1, -1, 0], key)))
    assert seen[1][0] > 1.3 * seen[0][0] > 0
    np.testing.assert_allclose(seen[1][1], seen[0][1], rtol=1e-3, atol=1e-5)


def test_impalas_first_layer_is_left_alone():
    with frozen("IMPALA") as trainer:
        seen = []
        for _ in range(2):
            trainer.train()
            seen.append(trainer.get_policy().get_weights())
    before, after = seen
    assert after["filter/auto/obs/mean"][0] > 1.3 * before["filter/auto/obs/mean"][0] > 0
    np.testing.assert_array_equal(after["policy/main/fc0/w"], before["policy/main/fc0/w"])


def test_the_target_network_is_kept_too():
    with frozen("DQN", target_network_update_freq=10**9) as trainer:
        for _ in range(2):
            trainer.train()
        state = trainer.get_policy()._state
        np.testing.assert_array_equal(state["target/q"], state["weights/q"])


def test_a_rare_flag_stays_a_flag():
    def make(config):
        return Drifting(flagged=(100, 5000) if config.vector_index == 0 else ())

    config = {"framework": "numpy", "seed": 0, "num_envs_per_worker": 8}
    with rlcore.build("IMPALA", config, make) as trainer:
        while trainer.train()["timesteps_total"] < 45_000:
            pass
        policy = trainer.get_policy()
        weights = policy.get_weights()
        constants = policy.architecture.filters.constants(weights)
    assert weights["filter/auto/obs/mean"][2] * weights["filter/auto/obs/samples"] == pytest.approx(
        2
    )
    assert [constants[f"filter/auto/obs/{x}"][2] for x in ("centre", "unit")] == [0, 1]
