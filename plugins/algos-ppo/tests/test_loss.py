"""The numbers: advantages, each term of the loss, and the KL penalty's weight."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.api import Policy, resolve_settings
from rlcore.testing import RandomEnv, first_batches
from rlcore_ppo import PPO, PPOTrainer

CONFIG = {"env": RandomEnv, "seed": 0, "num_envs_per_worker": 4, "train_batch_size": 64}


def advantages_of(rewards, values, terminated, valid, **config):
    columns = {"rewards": rewards, "vf_preds": values}
    fragment = {key: np.array(x, np.float32)[:, None] for key, x in columns.items()}
    fragment |= {"terminated": np.array(terminated, bool)[:, None]}
    fragment |= {"valid": np.array(valid, bool)[:, None]}
    settings = resolve_settings(PPO.settings, {"gamma": 0.9, "lambda": 0.8} | config)
    policy = SimpleNamespace(settings=settings, compute=partial(Policy.compute, None))
    done = PPO.postprocess(fragment, policy)
    return [done[key][fragment["valid"]] for key in ("advantages", "value_targets")]


def test_gae_matches_the_worked_example():
    found = advantages_of([1, 1], [1, 2, 3], [0, 0], [1, 1])
    np.testing.assert_allclose(found, [[3.024, 1.7], [4.024, 3.7]], rtol=1e-6)


@pytest.mark.parametrize(("terminated", "first"), [(1, -1), (0, 3.5)])
def test_only_a_truncated_episode_bootstraps_and_from_its_last_observation(terminated, first):
    # The second row holds the last observation, worth 5. The next episode starts at a value of 2.
    advantages, _ = advantages_of([0, 0, 10], [1, 5, 2, 3], [terminated, 0, 0], [1, 0, 1])
    np.testing.assert_allclose(advantages, [first, 10.7], rtol=1e-6)


def test_a_reward_on_a_fragments_last_step_reaches_every_step_before_it():
    advantages, _ = advantages_of([0, 0, 1], [0] * 4, [0] * 3, [1] * 3, **{"lambda": 1})
    np.testing.assert_allclose(advantages, [0.81, 0.9, 1], rtol=1e-6)


@pytest.mark.parametrize(
    ("valid", "expected"), [([1, 1, 0], [-1, 1]), ([0, 1, 0], [3]), ([0, 0, 0], [])]
)
def test_advantages_are_centred_over_the_valid_steps(valid, expected):
    batch = {"advantages": np.float32([[1, 3, 1000]]), "valid": np.array([valid], bool)}
    found = PPO.prepare_batch(batch, None)["advantages"]
    np.testing.assert_allclose(found[batch["valid"]], expected, rtol=1e-6)


@pytest.mark.parametrize("vf_clip", [None, 0.1, float("inf")])
def test_the_loss_is_the_papers(backend, vf_clip):
    config = CONFIG | {"framework": backend, "vf_clip_param": vf_clip, "clip_param": 0.1}
    config |= {"entropy_coeff": 0.03, "kl_coeff": 0.7, "vf_loss_coeff": 0.4}
    (batch,) = first_batches("PPO", config)
    for key in ("action_logp", "vf_preds"):
        batch[key] += np.random.default_rng(len(key)).normal(0, 0.3, batch[key].shape)
    with PPOTrainer(config) as trainer:
        now = trainer.get_policy().evaluate_batch(batch)
        metrics = trainer.get_policy().compute_gradients(batch)[1].metrics
    now, old = ({key: x[batch["valid"]] for key, x in each.items()} for each in (now, batch))

    ratio = np.exp(now["action_logp"] - old["action_logp"])
    assert ratio.min() < 0.9 < 1.1 < ratio.max()
    a = (old["advantages"] - old["advantages"].mean()) / old["advantages"].std()
    reach = vf_clip or np.inf
    clipped = old["vf_preds"] + np.clip(now["value"] - old["vf_preds"], -reach, reach)
    p = np.exp(now["policy"]) / np.exp(now["policy"]).sum(-1, keepdims=True)
    expected = {
        "policy_loss": -np.minimum(ratio * a, np.clip(ratio, 0.9, 1.1) * a).mean(),
        "vf_loss": np.square([now["value"], clipped] - old["value_targets"]).max(0).mean(),
        "entropy": -(p * np.log(p)).sum(-1).mean(),
        "kl": (ratio - 1 - np.log(ratio)).mean(),
    }
    expected["total_loss"] = np.dot(list(expected.values()), [1, 0.4, -0.03, 0.7])
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=1e-5)


def test_a_ratio_past_the_clip_has_no_gradient(backend):
    config = CONFIG | {"framework": backend, "vf_loss_coeff": 0, "entropy_coeff": 0}
    (batch,) = first_batches("PPO", config)
    sign = np.sign(PPO.prepare_batch(batch, None)["advantages"])
    with PPOTrainer(config) as trainer:
        for shift, moves in ((0.5, False), (0.1, True), (-0.5, True)):
            shifted = batch | {"action_logp": batch["action_logp"] - shift * sign}
            gradients, _ = trainer.get_policy().compute_gradients(shifted)
            assert any(x.any() for x in gradients.values()) == moves


@pytest.mark.parametrize("use_lstm", [False, True])
def test_padding_adds_nothing_to_any_gradient_or_statistic(backend, use_lstm):
    config = CONFIG | {"framework": backend, "entropy_coeff": 0.1, "kl_coeff": 1}
    config |= {"model": {"use_lstm": use_lstm, "max_seq_len": 5}, "vf_clip_param": 0.1}
    config["env_config"] = {"action_space": spaces.Box(-1, 1, (2,))}
    (batch,) = first_batches("PPO", config)
    padding = ~batch["valid"]
    assert padding.any()
    spoilt = {key: x.copy() for key, x in batch.items()}
    for key in "obs actions action_logp advantages value_targets vf_preds vf_explained_var".split():
        spoilt[key][padding] = -1e4 if key == "action_logp" else 30
    with PPOTrainer(config) as trainer:
        clean, dirty = map(trainer.get_policy().compute_gradients, (batch, spoilt))
    assert dirty[1].metrics == pytest.approx(clean[1].metrics)
    for name, gradient in clean[0].items():
        np.testing.assert_allclose(dirty[0][name], gradient, atol=1e-6)


@pytest.mark.parametrize(
    ("weight", "kl", "expected"),
    [(0.2, 0.021, 0.3), (0.2, 0.01, 0.2), (0.2, 0.004, 0.1), (0, 1, 0), (1e-7, 0, 1e-7)],
)
def test_the_kl_weight_adapts_to_the_target(weight, kl, expected):
    before, metrics = {"kl_coeff": weight, "advantage_scale": 1}, {"kl": kl, "advantage_var": 1}
    state = PPO.after_optimizer_step(before, metrics, resolve_settings(PPO.settings))
    assert state["kl_coeff"] == pytest.approx(expected)


@pytest.mark.parametrize(("before", "expected"), [(0, 3), (1, 1.8**0.5)])
def test_the_advantages_unit_follows_their_variance(before, expected):
    state, metrics = {"kl_coeff": 0, "advantage_scale": before}, {"kl": 0, "advantage_var": 9}
    state = PPO.after_optimizer_step(state, metrics, resolve_settings(PPO.settings))
    assert state["advantage_scale"] == pytest.approx(expected)


def test_a_minibatch_with_larger_advantages_pulls_harder():
    config = CONFIG | {"framework": "numpy", "vf_loss_coeff": 0, "entropy_coeff": 0}
    (batch,) = first_batches("PPO", config)
    with PPOTrainer(config) as trainer:
        policy = trainer.get_policy()
        policy.algorithm_state["advantage_scale"] = batch["advantages"].std() / policy.value_scale
        usual, large = (
            policy.compute_gradients(batch | {"advantages": x * batch["advantages"]})[0]
            for x in (1, 5)
        )
    assert any(x.any() for x in usual.values())
    for name, gradient in usual.items():
        np.testing.assert_allclose(large[name], 5 * gradient, rtol=1e-3, atol=1e-6)


def test_the_kl_penalty_holds_the_policy_back():
    def kl(weight):
        config = {"framework": "numpy", "kl_coeff": weight, "clip_param": 100, "lr": 0.003}
        with PPOTrainer(CONFIG | config) as trainer:
            return trainer.train()["info"]["learner"]["default_policy"]["kl"]

    assert kl(50) < kl(0) / 5


def test_the_kl_weight_is_saved_unless_the_setting_is_changed(tmp_path):
    def next_weight(trainer):
        with trainer:
            return trainer.train()["info"]["learner"]["default_policy"]["kl_coeff"]

    trainer = PPOTrainer(CONFIG | {"framework": "numpy", "kl_coeff": 0.8, "kl_target": 100})
    assert next_weight(trainer) == 0.4
    trainer.save(tmp_path)
    assert next_weight(rlcore.restore(tmp_path, trust=True)) == 0.2
    assert next_weight(rlcore.restore(tmp_path, {"kl_coeff": 3}, trust=True)) == 1.5
