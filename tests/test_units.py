"""The hard cases of scaling, and what users read and save."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore import testing
from rlcore.api import Objective
from rlcore_impala import IMPALA
from rlcore_ppo import PPO
from rlcore_ppo.loss import ppo_loss

QUICK = {
    "PPO": {"train_batch_size": 512, "timesteps_per_iteration": 500},
    "IMPALA": {"train_batch_size": 256, "num_envs_per_worker": 8},
    "DQN": {"learning_starts": 200, "exploration_config": {"epsilon_timesteps": 1000}},
}


class Paid(gymnasium.Env):
    """Name the sign of the first feature. `pay(t)` is the reward, and `second(t)` a feature."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, pay=lambda t: 1.0, second=lambda t: 0.0, always=lambda t: 0.0):
        self.pay, self.second, self.always, self.t = pay, second, always, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def observe(self):
        self.sign = int(self.np_random.integers(2))
        return np.array([self.sign * 6 + 100, self.second(self.t)], np.float32)

    def step(self, action):
        self.t += 1
        reward = self.pay(self.t) * (action == self.sign) + self.always(self.t)
        return self.observe(), reward, self.t % 4 == 0, False, {}


def trained(name, env, steps, **config):
    config = {"framework": "numpy", "seed": 0, "timesteps_per_iteration": 1000} | config
    trainer = rlcore.build(name, QUICK[name] | config, env)
    results = [trainer.train()]
    while results[-1]["timesteps_total"] < steps:
        results.append(trainer.train())
    return trainer, [text for result in results for text in result["warnings"]]


def answers(trainer, second=0.0):
    return [trainer.compute_single_action([x, second], explore=False) for x in (100, 106)]


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.parametrize(
    "options",
    [
        {"pay": lambda t: 1e-4 * (t % 41 == 0)},
        {"pay": lambda t: 1e6 * (t > 500)},
        {"pay": lambda t: 1.01 ** min(t, 463)},
        {"pay": lambda t: 100 * 0.99 ** min(t, 458)},
    ],
    ids=["rare", "late", "growing", "shrinking"],
)
def test_uneven_rewards_are_learned(name, options):
    # The pay changes with time, which no observation shows, so replay has to forget the old pay.
    forgetful = {"buffer_size": 3000} if name == "DQN" else {}
    trainer, _ = trained(name, lambda: Paid(**options), 12_000, **forgetful)
    with trainer:
        assert answers(trainer) == [0, 1]


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.parametrize("when", [1, 300])
def test_one_huge_reward_is_named_and_ruins_nothing(name, when):
    def make(config):
        return Paid(always=lambda t: 1e20 * (t == when and config.vector_index == 0))

    trainer, warnings = trained(name, make, 12_000)
    with trainer:
        assert answers(trainer) == [0, 1]
        assert trainer.get_policy().value_scale < 10
    assert len(warnings) == 1
    assert "A reward of size 1e+20" in warnings[0]


@pytest.mark.parametrize("name", QUICK)
def test_a_feature_that_was_constant_for_long_may_move(name):
    trainer, _ = trained(name, lambda: Paid(second=lambda t: 5 + 1e4 * (t > 700)), 12_000)
    with trainer:
        assert answers(trainer, 5 + 1e4) == [0, 1]


@pytest.mark.parametrize(("name", "key"), [("PPO", "vf_preds"), ("DQN", "q_values")])
@pytest.mark.parametrize("factor", [1e-4, 1e6])
def test_values_are_reported_in_the_users_units(name, key, factor):
    def make():
        return gymnasium.wrappers.TransformReward(testing.ConstantEnv(True), lambda r: r * factor)

    trainer, _ = trained(name, make, 12_000, gamma=0.5)
    with trainer:
        *_, extras = trainer.compute_single_action([1], full_fetch=True)
        assert trainer.evaluate(1)["episode_reward_mean"] == pytest.approx(factor)
    np.testing.assert_allclose(extras[key], 2 * factor, rtol=0.05)


def test_a_moving_scale_leaves_the_action_values_where_they_are():
    """So steps in replay keep their worth, though the scale has moved since they were taken."""
    growing = {"env_config": {"pay": lambda t: 1.01**t}, "lr": 0, "timesteps_per_iteration": 500}
    trainer, _ = trained("DQN", Paid, 1, observation_filter="NoFilter", **growing)
    with trainer:
        policy, seen = trainer.get_policy(), []
        for _ in range(3):
            *_, extras = policy.compute_single_action([100, 0], full_fetch=True)
            seen.append((policy.value_scale, extras["q_values"]))
            trainer.train()
    assert seen[-1][0] > 5 * seen[0][0]
    np.testing.assert_allclose(seen[-1][1], seen[0][1], rtol=1e-4)


def test_vf_clip_param_is_in_the_users_units():
    config = {"env_config": {"pay": lambda t: 1000.0}, "vf_clip_param": 10}
    (batch,) = testing.first_batches("PPO", config | {"env": Paid, "framework": "numpy"})
    trainer, _ = trained("PPO", Paid, 1, **config)
    with trainer:
        policy = trainer.get_policy()
        values = policy.evaluate_batch(batch)["vf_preds"]
        batch |= {"vf_preds": values + 50, "value_targets": values[: len(batch["valid"])] - 100}
        _, learned = policy.compute_gradients(batch)
        assert learned.metrics["vf_loss"] ** 0.5 * policy.value_scale == pytest.approx(140, 1e-3)


def statistics(policy):
    return {k: x for k, x in policy.get_weights().items() if k.startswith("filter/")}


def test_the_statistics_are_frozen_in_evaluation_and_saved_and_exported(tmp_path):
    trainer, _ = trained("DQN", lambda: Paid(lambda t: 1e5, lambda t: t % 7 * 1e-4), 3000)
    obs = np.random.default_rng(0).uniform([100, 0], [106, 6e-4], (200, 2)).astype(np.float32)
    with trainer:
        policy, before = trainer.get_policy(), statistics(trainer.get_policy())
        trainer.evaluate(5)
        np.testing.assert_equal(statistics(policy), before)
        path = trainer.save(tmp_path / "saved")
        expected = policy.compute_actions(obs, explore=False)
    np.testing.assert_equal(statistics(rlcore.load_policy(path)), before)
    file = tmp_path / "policy.onnx"
    subprocess.run([sys.executable, "-m", "rlcore", "export", path, "--out", file], check=True)
    session = pytest.importorskip("onnxruntime").InferenceSession(file)
    assert set(expected) == {0, 1}
    np.testing.assert_array_equal(session.run(None, {"obs": obs})[0], expected)


@pytest.mark.ray
def test_the_statistics_are_merged_across_workers():
    def make(config):
        return Paid(second=lambda t: 10.0 * config.worker_index)

    trainer, _ = trained("PPO", make, 1000, num_workers=2)
    with trainer:
        found = statistics(trainer.get_policy())
    rlcore.shutdown()
    assert found["filter/auto/obs/mean"][1] == pytest.approx(15)
    assert found["filter/auto/obs/var"][1] == pytest.approx(25)


def test_images_choices_masks_and_flags_are_left_alone():
    space = spaces.Dict(
        action_mask=spaces.Box(0, 1, (2,)),
        choice=spaces.Discrete(3),
        flags=spaces.Box(0, 1, (4,), np.int8),
        image=spaces.Box(0, 255, (8, 8, 3), np.uint8),
        speed=spaces.Box(3, 9, (1,)),
    )
    config = {"env_config": {"observation_space": space}, "framework": "torch", "num_sgd_iter": 1}
    trainer, _ = trained("PPO", testing.RandomEnv, 1, **config)
    with trainer:
        policy = trainer.get_policy()
        filters = policy.architecture.filters
        constants = filters.constants(policy.get_weights())
    assert set(filters.observations.columns) == {"obs/flags", "obs/speed"}
    assert not constants["filter/auto/obs/flags/centre"].any()
    assert (constants["filter/auto/obs/flags/unit"] == 1).all()
    assert constants["filter/auto/obs/speed/centre"] == pytest.approx(6, abs=0.3)


def test_nofilter_turns_each_off():
    for key, kept in (("observation_filter", "rewards"), ("reward_filter", "auto")):
        trainer, _ = trained("PPO", Paid, 1, **{key: "NoFilter"})
        with trainer:
            assert {name.split("/")[1] for name in statistics(trainer.get_policy())} == {kept}


def first_update(algorithm):
    config = {"env": "CartPole-v1", "framework": "numpy", "seed": 0, "train_batch_size": 256}
    with rlcore.build(algorithm, config | {"timesteps_per_iteration": 1}) as trainer:
        trainer.train()
        return trainer.config, trainer.get_policy().get_weights()


def test_wrapping_a_loss_changes_no_setting_and_no_number():
    def own(settings):
        return [Objective(lambda *inputs: ppo_loss(settings, *inputs), trains=["policy"])]

    np.testing.assert_equal(first_update(PPO.with_updates(objectives=own)), first_update(PPO))


def test_a_variant_whose_loss_ignores_the_scale_is_refused_until_it_drops_it():
    variant = IMPALA.with_updates(objectives=testing.REFERENCE.objectives)
    with pytest.raises(rlcore.ConfigError, match=r"no loss calls networks\.scaled"):
        first_update(variant)
    _, weights = first_update(variant.with_updates(units=rlcore.api.Units()))
    assert {name.split("/")[1] for name in weights if name.startswith("filter/")} == {"auto"}


@pytest.mark.parametrize("off", ["observation_filter", "reward_filter"])
@pytest.mark.slow
def test_check_units_fails_without_either_filter(off):
    config = QUICK["DQN"] | {"env": "CartPole-v1", "framework": "numpy", off: "NoFilter"}
    with pytest.raises((AssertionError, rlcore.Error), match="With rewards times|not applied"):
        testing.check_units("DQN", config, 100, 12_000, greedy_episodes=5)
