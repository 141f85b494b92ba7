"""Logs whose best action and value are worked by hand."""

from dataclasses import replace

import numpy as np
import pytest

from rlcore.testing import KNOWN_ANSWERS
from rlcore_bc import BCTrainer, MARWILTrainer

SMALL = {"model": {"fcnet_hiddens": [16]}, "lr": 0.01, "batch_size": 200}
MEMORY = {"fcnet_hiddens": [8], "use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 4}
MEMORY |= {"lstm_use_prev_action": True, "lstm_use_prev_reward": True}
STATES = np.eye(6, dtype=np.float32)


def trained(log, config=SMALL, gradients=200, trainer_class=MARWILTrainer):
    usual = {"num_workers": 0, "seed": 0, "framework": "numpy", "validation_fraction": 0}
    usual |= {"gamma": 0.9} if trainer_class is MARWILTrainer else {}
    usual |= {"input": log, "optimizer": {"grads_per_step": gradients}}
    with trainer_class(usual | config) as trainer:
        trainer.train()
        return trainer.get_policy()


def answer(policy, obs):
    state = policy.get_initial_state()
    action, _, extras = policy.compute_single_action(obs, state, explore=False)
    return action, extras.get("vf_preds")


def shown(task, state):
    if task.masked is None:
        return STATES[state]
    return {"state": STATES[state], "action_mask": np.int8([1, state != task.masked])}


def logged(task, choose=None, steps=20_000):
    """By default, of a player who tosses a coin."""
    rng, rows = np.random.default_rng(0), []
    while len(rows) < steps:
        state = int(rng.random() < task.flagged)
        for step in range(task.limit):
            action = int(choose(state) if choose else rng.random() < 0.5) * (state != task.masked)
            reward, after = task.move(state, action, rng.random())
            ends = after < 0, after >= 0 and step == task.limit - 1
            rows.append((shown(task, state), action, reward, shown(task, after), *ends))
            if (state := after) < 0:
                break
    names = "obs", "action", "reward", "next_obs", "terminated", "truncated"
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


VALUES = {
    "risky prize": 0.225,
    "rare setback": None,
    "rare jackpot": None,
    "time limit": 2.5 / 0.55,
    "constant gain": 205,
    "constant cost": -195,
    "late reward": (0.25 + 0.9**5) / 2,
    "mask": 0.3,
    "rare flag": 0.5,
}
"""Of state 0, for the player who tosses a coin. The rare disasters are beyond MARWIL."""


def check_answer(name, config):
    task = KNOWN_ANSWERS[name]
    policy = trained(logged(task), config)
    assert {state: answer(policy, shown(task, state))[0] for state in task.best} == task.best
    if VALUES[name] is not None:
        within = min(task.within, 0.5)
        assert answer(policy, shown(task, 0))[1] == pytest.approx(VALUES[name], abs=within)


@pytest.mark.parametrize("name", ["time limit", "constant cost", "late reward", "mask"])
def test_a_small_network_finds_the_known_answer(name):
    check_answer(name, SMALL)


@pytest.mark.learning
@pytest.mark.parametrize("name", VALUES)
def test_the_defaults_find_the_known_answer(name):
    check_answer(name, {})


@pytest.mark.parametrize("name", ["mask", "rare flag"])
def test_bc_copies_the_known_answer(name):
    task = KNOWN_ANSWERS[name]
    log = logged(task, lambda state: task.best.get(state, 0), 2000)
    log["action"][0] = 1  # So that two actions are inferred.
    policy = trained(log, trainer_class=BCTrainer)
    assert {state: answer(policy, shown(task, state))[0] for state in task.best} == task.best


def single_steps(obs, reward, **columns):
    return {"obs": STATES[obs], "action": np.arange(len(obs)) % 2, "reward": reward} | columns


@pytest.mark.parametrize(("flag", "value"), [("truncated", 10), ("terminated", 1)])
def test_a_reward_of_one_for_ever_is_worth_ten(flag, value):
    log = single_steps([0] * 50, np.ones(50), **{flag: np.ones(50, bool)})
    assert answer(trained(log), STATES[0])[1] == pytest.approx(value, rel=0.02)


@pytest.mark.parametrize("model", [SMALL["model"], MEMORY], ids=["MLP", "LSTM"])
def test_a_cut_episode_goes_on_from_its_last_observation(model):
    """State 0 pays nothing and is cut off in state 1, which pays 2 and ends."""
    states = np.arange(100) // 50
    log = single_steps(states, 2.0 * states, terminated=states == 1, truncated=states == 0)
    policy = trained(log | {"next_obs": STATES[states + 1]}, SMALL | {"model": model})
    # A memory meets state 1 after state 0 only there, and has to guess.
    within = 0.5 if model is MEMORY else 0.05
    assert answer(policy, STATES[0])[1] == pytest.approx(1.8, abs=within)


def recordings(lengths, **changes):
    """Odd episodes take action 1, which pays twice as much."""
    episode = np.repeat(np.arange(len(lengths)), lengths)
    obs = np.random.default_rng(0).normal(size=(len(episode), 2)).astype(np.float32)
    log = {"obs": obs, "action": episode % 2, "reward": 0.5 + 0.5 * (episode % 2)}
    return log | {"episode": episode} | {k: np.diff(episode, append=-1) != 0 for k in changes}


def test_the_better_action_gains_though_its_recordings_were_cut_sooner():
    policy = trained(recordings([200, 20] * 20, truncated=True), SMALL | {"gamma": 0.99})
    assert np.mean(policy.compute_actions(np.zeros((500, 2)), explore=True)) > 0.5


@pytest.mark.parametrize("flags", [{"truncated": True}, {"done": True}, {}], ids=str)
@pytest.mark.parametrize("added", [4.25, -1000])
def test_a_constant_in_the_rewards_of_a_time_limited_log_changes_only_the_values(flags, added):
    log = recordings([20] * 20, **flags)
    plain, moved = (trained(log | {"reward": log["reward"] + x}, SMALL, 20) for x in (0, added))
    for name in (name for name in plain.get_weights() if name.startswith("policy/")):
        np.testing.assert_allclose(moved.get_weights()[name], plain.get_weights()[name], atol=1e-3)
    difference = answer(moved, [0, 0])[1] - answer(plain, [0, 0])[1]
    assert difference == pytest.approx(10 * added, abs=0.01)


def test_a_disaster_that_a_later_mistake_brings_is_not_held_against_the_first_step():
    """Action 1 leads to state 1, where the log errs once in a hundred. Action 0 pays nothing."""

    def move(state, action, _):
        return (-300.0 if action else 1.0, -1) if state else (0.0, 1 if action else -1)

    rng = np.random.default_rng(1)
    task = replace(KNOWN_ANSWERS["rare disaster"], move=move)
    policy = trained(logged(task, lambda state: rng.random() < (0.01 if state else 0.5)))
    assert [answer(policy, STATES[state])[0] for state in (0, 1)] == [1, 0]
