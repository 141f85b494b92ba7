"""Estimates on logs whose values are worked by hand."""

import json
import math

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.testing import REFERENCE, RandomEnv
from rlcore_bc import estimate
from rlcore_bc.estimating.command import estimate as command

STATES = np.eye(2, dtype=np.float32)
BOX = spaces.Box(-2, 2, (1,))


def always(outputs, actions=None, folder=None, **model):
    """A policy whose head gives these outputs everywhere."""
    env_config = {"observation_space": spaces.Box(0, 1, (2,)), "action_space": actions}
    config = {"framework": "numpy", "seed": 0, "gamma": 0.9, "env_config": env_config}
    with rlcore.build(REFERENCE, config | {"model": model}, RandomEnv) as trainer:
        policy = trainer.get_policy()
        weights = policy.get_weights()
        weights["policy/head/policy/w"][:], weights["policy/head/policy/b"][:] = 0, outputs
        policy.set_weights(weights)
        return trainer.save(folder) if folder else policy


def corridor(episodes=400, chance=0.5):
    """In state 0, action 0 pays 1 and ends. Action 1 leads to state 1, where it pays 4 and ends."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(episodes):
        for state in (0, 1):
            action = int(rng.random() < chance)
            reward, ends = (4 * action if state else 1 - action), state or not action
            rows.append((STATES[state], action, reward, ends, chance if action else 1 - chance))
            if ends:
                break
    names = "obs", "action", "reward", "terminated", "action_prob"
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def endless(lengths):
    """Each step pays 1 for action 1, and every episode is cut off."""
    episode = np.repeat(np.arange(len(lengths)), lengths)
    action = np.random.default_rng(0).integers(2, size=len(episode))
    log = {"obs": STATES[0 * action], "next_obs": STATES[0 * action], "episode": episode}
    return log | {"action": action, "reward": action, "terminated": 0 * action}


@pytest.mark.parametrize(
    ("logits", "explore", "value"), [([0, 1], False, 3.6), ([0, math.log(3)], True, 2.275)]
)
def test_all_three_figures_find_the_value(logits, explore, value):
    found = estimate(always(logits), corridor(2000), explore=explore)
    for key in ("estimate", "importance_sampling", "doubly_robust"):
        assert found[key] == pytest.approx(value, abs=0.15), key
    assert value - 0.5 < found["low"] <= value + 1e-3
    assert value - 1e-3 <= found["high"] < value + 0.5
    assert found["logged"] == pytest.approx(1.4, abs=0.1)
    assert found["action_distance"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("horizon", "value"), [(None, 6.513), (math.inf, 10), (2, 1.9)])
def test_a_return_is_summed_to_the_time_limit_unless_told_otherwise(horizon, value):
    found = estimate(always([0, 1]), endless([10] * 30), horizon=horizon)
    assert found["estimate"] == pytest.approx(value, rel=0.03)
    assert "importance_sampling" not in found


def test_a_recording_that_was_cut_early_does_not_lower_the_logs_own_return():
    log = endless([10] * 3 + [2] * 30)
    found = estimate(always([0, 1]), log | {"reward": 0 * log["reward"] + 1})
    assert found["logged"] == pytest.approx(6.513, abs=1e-3)


@pytest.mark.parametrize("factor", [1e-4, 1e6])
def test_box_actions_in_any_units(factor):
    action = np.random.default_rng(0).uniform(-2.05, 2.05, (1000, 1))
    log = {"obs": STATES[[0] * 1000], "action": action, "reward": factor * action[:, 0]}
    log |= {"terminated": np.ones(1000), "action_prob": np.full(1000, 0.5)}
    found = estimate(always([0.5], BOX), log)
    for key in ("estimate", "importance_sampling", "doubly_robust"):
        assert found[key] == pytest.approx(factor, rel=0.06), key


def test_a_rare_disaster_counts_in_full():
    action, steps = np.arange(4000) % 2, np.arange(4000)
    log = {"obs": STATES[0 * action], "action": action, "terminated": np.ones(4000)}
    found = estimate(always([0, 1]), log | {"reward": np.where(steps % 200 == 1, -300, action)})
    assert -5 < found["low"] < -2.01 < found["high"] < 1


def test_a_policy_with_memory_is_followed_along_the_episodes():
    policy = always([0, 1], use_lstm=True, lstm_cell_size=4, lstm_use_prev_action=True)
    assert estimate(policy, corridor())["estimate"] == pytest.approx(3.6, abs=0.15)


def test_a_far_step_that_leads_back_is_not_taken_for_ever():
    """The policy's last step, from 0.8, was never logged. The nearest that was leads to 0.8."""
    usual = [(0.01 * i, 1, False) for i in range(19)] + [(0.8, 0, True)]
    rows = [*usual * 60, (0.65, 1, False), (0.8, 0, True), (1.0, 1, True)]
    place, action, ended = map(np.array, zip(*rows, strict=True))
    log = {"obs": np.c_[place, place], "action": action, "reward": 1 + 0 * place}
    found = estimate(always([0, 1]), log | {"terminated": ended}, gamma=0.99)
    assert 0 < found["unsupported_share"] < 0.15


def shuffled():
    obs = np.random.default_rng(0).uniform(size=(2, 100, 2))
    return endless([100]) | {"obs": obs[0], "next_obs": obs[1]}


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        (corridor(chance=0), "nothing like 100% of the policy's steps"),
        (corridor(5), "fewer than 30 steps"),
        (shuffled(), "not in the order"),
    ],
)
def test_where_the_logs_cannot_say_there_is_no_estimate(log, reason):
    found = estimate(always([0, 1]), log)
    assert reason in found["reason"]
    assert found["estimate"] is found["low"] is found["high"] is found.get("doubly_robust") is None


def test_importance_sampling_is_left_out_once_no_episode_has_followed_the_policy():
    log = endless([20] * 10)
    found = estimate(always([0, 1]), log | {"action_logp": np.full(200, math.log(0.5))})
    assert found["importance_sampling"] is None
    assert found["doubly_robust"] == pytest.approx(8.78, rel=0.03)


def test_the_command_gives_a_line_a_policy_in_their_order(tmp_path, capsys):
    rlcore.register_algorithm(REFERENCE)
    runs = [always(x, folder=tmp_path / name) for name, x in (("b", [0, 1]), ("a", [1, 0]))]
    log = corridor()
    np.savez(path := tmp_path / "log.npz", push=log.pop("action"), **log)
    command(runs, [str(path)], set_=["input_columns.action=push"], json=True)
    lines = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [x["run"] for x in lines] == runs
    assert [x["estimate"] for x in lines] == pytest.approx([3.6, 1], abs=0.1)
    np.savez(path, **corridor(chance=0))
    command(runs, [str(path)])
    first, second = capsys.readouterr().out.splitlines()
    assert "b: no estimate, as the logs hold nothing like" in first
    assert "a: estimate 1 (" in second
    for options, message in [
        ({"set_": ["lr=1"]}, "--set lr would change nothing"),
        ({"gamma": 2.0}, "gamma cannot be 2"),
        ({"horizon": 0.0}, "horizon must be"),
    ]:
        with pytest.raises(rlcore.ConfigError, match=message):
            command(runs, [str(path)], **options)
