"""What ranks a game's policies, and what a match against an opponent says."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

import rlcore
from rlcore import testing

SMALL = {"framework": "numpy", "seed": 0, "timesteps_per_iteration": 256, "lr": 0.01}
SMALL |= {"train_batch_size": 256, "model": {"fcnet_hiddens": [8]}}


class Bids(ParallelEnv):
    """Each round all name a number, and the highest sum wins. Under `luck`, dice are added."""

    metadata = {}

    def __init__(self, agents=("p_0", "p_1"), rounds=1, shift=0, luck=False, log=None):
        self.possible_agents, self.rounds, self.shift = list(agents), rounds, shift
        self.luck, self.log = luck, log

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.bids = self.possible_agents[:], []
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        return dict.fromkeys(self.agents, np.zeros(1)), {}

    def step(self, actions):
        self.bids.append(tuple(actions.values()))
        is_over, sums = len(self.bids) == self.rounds, np.sum(self.bids, 0)
        sums = sums + self.luck * self.rng.integers(9, size=len(sums))
        pay = (np.sign(sums[:, None] - sums).sum(1) + self.shift) * is_over
        if is_over:
            self.agents = []
            self.log and self.log(tuple(self.bids))
        seen = np.float32([len(self.bids)])
        parts = [dict.fromkeys(actions, x) for x in (seen, is_over, False, {})]
        return parts[0], dict(zip(actions, pay, strict=True)), *parts[1:]


def build(game=None, algorithm=testing.REFERENCE, config=None, **teams):
    given = SMALL | {"env_config": game or {}, "multiagent": teams} | (config or {})
    return rlcore.build(algorithm, given, Bids)


@pytest.mark.parametrize("teams", [{}, {"self_play": True}])
def test_a_rising_score_against_the_opponent_is_an_improvement(teams, tmp_path):
    config = SMALL | {"env": Bids, "env_config": {"luck": True}, "lr": 0.003, "checkpoint_freq": 1}
    config |= {"evaluation_interval": 1, "evaluation_duration": 100, "keep_checkpoints_num": 1}
    config["multiagent"] = teams | {"opponent": "random"}
    results = rlcore.run(testing.REFERENCE, config, {"training_iteration": 8}, out=tmp_path)
    rates = [x["evaluation"]["custom_metrics"] for x in results]
    leads = [round(x["win_mean"] - x["loss_mean"], 6) for x in rates]
    since_best = [i - int(np.argmax(leads[: i + 1])) for i in range(8)]
    assert [x["evaluations_without_improvement"] for x in results] == since_best
    assert np.argmax(leads) > 0
    saved = [json.loads(x.read_text())["run"]["score"] for x in tmp_path.rglob("checkpoint.json")]
    assert max(filter(None, saved)) == pytest.approx(max(leads))


@pytest.mark.parametrize(
    ("game", "teams", "expected"),
    [
        ({}, {}, "episode_len_mean"),
        ({"shift": 1}, {}, "episode_len_mean"),
        ({"agents": "xo"}, {}, "episode_len_mean"),
        ({}, {"self_play": True}, "self_play/rating"),
        ({}, {"self_play": {"current_share": 1}}, "episode_len_mean"),
        ({"agents": "xo", "shift": 1}, {"policies": {"x": "random"}}, "policy_reward_mean/o"),
        ({"agents": "xo"}, {"policies_to_train": "x"}, "policy_reward_mean/x"),
        ({"agents": "xoz"}, {"policies": {"z": "random"}}, "trained_reward_mean"),
    ],
)
def test_the_headline_ranks_the_learners_or_says_that_nothing_does(game, teams, expected):
    with build(game, **teams) as trainer:
        result = trainer.train()
    assert result["headline"] == expected
    if expected == "trained_reward_mean":
        assert result[expected] == pytest.approx(-result["policy_reward_mean"]["z"] / 2)


def test_evaluations_that_can_show_nothing_are_pointed_out_once():
    with build(config={"evaluation_interval": 1}) as trainer:
        texts = [text for _ in range(2) for text in trainer.train()["warnings"]]
    assert sum("Set multiagent.opponent" in text for text in texts) == 1


def leaning(trainer, chances):
    """Make the policy draw its numbers with these chances, whatever it sees."""
    policy = trainer.get_policy()
    weights = policy.get_weights()
    weights["policy/head/policy/w"] *= 0
    weights["policy/head/policy/b"] = np.log(chances)
    policy.set_weights(weights)


def match(tmp_path, ours, theirs, episodes=200, config=None, **game):
    pytest.importorskip("rlcore_ppo")
    with build(game, "PPO", config) as other:
        leaning(other, theirs)
        other.save(tmp_path / "other")
    with build(game, "PPO", config, opponent=tmp_path / "other") as trainer:
        leaning(trainer, ours)
        result = trainer.evaluate(episodes)
    assert result["episodes"] == episodes
    return {key[:-5]: x for key, x in result["custom_metrics"].items() if key.endswith("_mean")}


def test_sides_that_would_repeat_two_games_sample_their_actions(tmp_path):
    """Greedy, ours would win every game."""
    found = match(tmp_path, [0.33, 0.32, 0.35], [0.01, 0.5, 0.49], 1000)
    assert found["win"] == pytest.approx(0.35 * 0.51 + 0.32 * 0.01, abs=0.05)
    assert found["loss"] == pytest.approx(0.33 * 0.99 + 0.32 * 0.49, abs=0.05)
    assert (found["sampled"], found["random_moves"]) == (1, 0)


@pytest.mark.parametrize("model", [{}, {"use_lstm": True, "lstm_use_prev_action": True}])
def test_sides_that_are_sure_of_every_move_open_at_random(tmp_path, model):
    sure, games = [[1e-9, 1e-9, 1], [1e-9, 1, 1e-9]], []
    config = {"model": model}
    found = match(tmp_path, *sure, 100, config, rounds=6, log=lambda bids: games.append(bids))
    assert found["random_moves"] >= 1
    assert found["win"] > 0.8
    assert 0.1 < len(set(games[-100:])) / 100 <= found["distinct"]


def test_games_that_cannot_be_varied_are_shown_as_few(tmp_path):
    found = match(tmp_path, [1e-9, 1e-9, 1], [1e-9, 1, 1e-9])
    assert (found["win"], found["distinct"], found["random_moves"]) == (1, 2 / 200, 0)


def test_a_game_of_chance_is_played_greedily(tmp_path):
    found = match(tmp_path, [0.33, 0.32, 0.35], [0.35, 0.33, 0.32], luck=True)
    assert found["sampled"] == 0 and found["win"] > found["loss"] + 0.2


@pytest.mark.parametrize("luck", [False, True])
def test_a_policy_against_itself_wins_as_often_as_it_loses(tmp_path, luck):
    found = match(tmp_path, *[[0.3, 0.3, 0.4]] * 2, 50, rounds=3, luck=luck)
    assert found["win"] == found["loss"] > 0.2
