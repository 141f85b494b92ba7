"""What is learned from a game whose every move is known beforehand."""

import random
from collections import Counter, defaultdict

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import parallel_to_aec

import rlcore
from rlcore import api, testing

SEEN = spaces.Box(0, 1000, (2,))
LSTM = {"use_lstm": True, "lstm_use_prev_action": True, "lstm_use_prev_reward": True}
LSTM |= {"lstm_cell_size": 6, "max_seq_len": 4}


class Spaces:
    metadata, render_mode = {}, None

    def observation_space(self, agent):
        return SEEN

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        """Its own number, and the step."""
        return np.array([self.possible_agents.index(agent), self.now], np.float32)


class Turns(Spaces, AECEnv):
    """Each move is (agent, what it pays to whom). After the last, all are terminated."""

    def __init__(self, moves, agents=("a_0", "a_1")):
        self.moves, self.possible_agents = moves, list(agents)

    def reset(self, seed=None, options=None):
        self.agents, self.now = self.possible_agents[:], 0
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}
        self.agent_selection = self.moves[0][0]

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self._cumulative_rewards[self.agent_selection] = 0
        self.rewards = dict.fromkeys(self.agents, 0) | self.moves[self.now][1]
        self._accumulate_rewards()
        self.now += 1
        if self.now < len(self.moves):
            self.agent_selection = self.moves[self.now][0]
        else:
            self.terminations = dict.fromkeys(self.agents, True)
        return None


class Together(Spaces, ParallelEnv):
    """Each agent's life is (the step at which it joins, the step after which it leaves)."""

    def __init__(self, lives, pay=None, truncated=(), shuffled=False, fault=None):
        self.lives, self.pay, self.truncated = lives, pay or {}, truncated
        self.possible_agents, self.shuffled, self.fault = list(lives), shuffled, fault

    def reset(self, seed=None, options=None):
        self.now, self.agents = 0, [a for a, (joins, _) in self.lives.items() if not joins]
        return {a: self.observe(a) for a in self.agents} | {"common": "no agent"}, {}

    def step(self, actions):
        assert list(actions) == self.agents
        self.now += 1
        there = [a for a, (joins, leaves) in self.lives.items() if joins <= self.now <= leaves]
        self.agents = [a for a in there if self.lives[a][1] > self.now]
        values = [
            self.observe,
            lambda a: self.pay.get(a, 1) * (a in actions),
            lambda a: a not in self.agents and a not in self.truncated,
            lambda a: a not in self.agents and a in self.truncated,
            lambda a: {},
        ]
        order = (lambda: random.Random().sample(there, len(there))) if self.shuffled else there.copy
        result = [{a: value(a) for a in order()} for value in values]
        return self.fault(self, result) or result if self.fault else result


def build(game, algorithm=testing.REFERENCE, length=10, **config):
    defaults = {"framework": "numpy", "seed": 0, "num_envs_per_worker": 1}
    defaults |= {"rollout_fragment_length": length, "train_batch_size": length}
    return rlcore.build(algorithm, defaults | config, game)


def transitions(trainer, turns=1):
    """By agent's number: (step, next step, reward, terminated) of all that would be learned."""
    found = defaultdict(list)
    for _ in range(turns):
        for _, f in trainer.workers.sample_by_policy():
            for t, b in zip(*f["valid"].nonzero(), strict=True):
                (agent, now), (same, then) = f["obs"][t : t + 2, b].tolist()
                assert agent == same
                found[agent].append((now, then, f["rewards"][t, b], f["terminated"][t, b]))
    return found


def returns(trainer):
    summary = trainer.workers.episodes.summary(trainer.policies)
    return summary["episodes_total"], summary["episode_reward_mean"], summary["policy_reward_mean"]


def test_the_loser_is_paid_on_the_winners_move():
    with build(lambda: Turns([("a_0", {}), ("a_1", {"a_0": -1, "a_1": 1})]), length=2) as trainer:
        assert transitions(trainer) == {0: [(0, 2, -1, True)], 1: [(1, 2, 1, True)]}


@pytest.mark.parametrize("length", [1, 2, 4])
def test_rewards_between_two_moves_are_one_transition_wherever_a_fragment_ends(length):
    moves = [("a_0", {"a_0": 1}), ("a_1", {"a_0": 2}), ("a_1", {"a_0": 3}), ("a_0", {})]
    with build(lambda: Turns(moves), length=length) as trainer:
        found = transitions(trainer, 12 // length)
    assert sorted(found[0]) == [(0, 3, 6, False)] * 3 + [(3, 4, 0, True)] * 3
    assert sorted(found[1]) == [(1, 2, 0, False)] * 3 + [(2, 4, 0, True)] * 3


def test_pay_before_the_first_move_or_without_one_counts_but_makes_no_transition():
    moves = [("a_0", {"a_1": 5, "a_2": 7}), ("a_1", {"a_1": 1})]
    with build(lambda: Turns(moves, ["a_0", "a_1", "a_2"]), length=2) as trainer:
        assert transitions(trainer) == {0: [(0, 2, 0, True)], 1: [(1, 2, 1, True)]}
        assert returns(trainer) == (1, 13, {"a": pytest.approx(13 / 3)})


def test_an_agent_that_leaves_early_ends_no_episode():
    with build(lambda: Together({"a_0": (0, 10), "a_1": (0, 3)})) as trainer:
        found = transitions(trainer)
        assert returns(trainer)[:2] == (1, 13)
    assert sorted(found[1]) == [(0, 1, 1, False), (1, 2, 1, False), (2, 3, 1, True)]
    assert len(found[0]) == 10


def paid_late(steps=10, when=(6, 10)):
    """`a_1` leaves after step 3, and is paid 5 at each step of `when`."""

    def pay(game, result):
        if game.now in when:
            result[1]["a_1"] = 5

    return Together({"a_0": (0, steps), "a_1": (0, 3)}, fault=pay)


class PaidLateInTurns(Turns):
    """`a_1` moves once and leaves. The last move pays it 5, in one of the ways that games use."""

    def __init__(self, way):
        super().__init__([("a_1", {"a_1": 1}), *[("a_0", {})] * 5])
        self.way = way

    def step(self, action):
        mover = self.agent_selection
        super().step(action)
        if action is not None and mover == "a_1":
            self.terminations["a_1"] = True
            self._deads_step_first()
        elif action is not None and self.now == 6:
            self.rewards["a_1"] = 5
            if self.way != "rewards":
                self._cumulative_rewards["a_1"] = 5
            if self.way == "shown again":
                self.agents.append("a_1")
                self.terminations["a_1"], self.truncations["a_1"] = True, False
                self.infos["a_1"] = {}


@pytest.mark.parametrize("length", [1, 4, 20])
@pytest.mark.parametrize("model", [{}, LSTM], ids=["plain", "lstm"])
def test_pay_after_leaving_goes_to_the_last_move_wherever_a_fragment_ends(length, model):
    with build(paid_late, length=length, model=model) as trainer:
        found = transitions(trainer, 20 // length)
        assert returns(trainer)[:2] == (2, 23)
    assert sorted(found[1]) == sorted([(0, 1, 1, False), (1, 2, 1, False), (2, 3, 11, True)] * 2)


@pytest.mark.parametrize("length", [1, 12])
@pytest.mark.parametrize("way", ["rewards", "both dicts", "shown again"])
def test_pay_after_leaving_is_learned_in_a_turn_based_game(way, length):
    with build(lambda: PaidLateInTurns(way), length=length) as trainer:
        assert transitions(trainer, 12 // length)[1] == [(0, 1, 6, True)] * 2
        assert returns(trainer)[:2] == (2, 6)


@pytest.mark.filterwarnings("ignore:The `infos` dictionary")
def test_pay_after_leaving_counts_once_through_pettingzoos_conversion():
    class Plain(Together):
        def reset(self, seed=None, options=None):
            return {a: x for a, x in super().reset()[0].items() if a != "common"}, {}

    game = lambda: parallel_to_aec(Plain(paid_late().lives, fault=paid_late().fault))  # noqa: E731
    with build(game, length=1) as trainer:
        assert transitions(trainer, 13)[1][-1] == (2, 3, 11, True)
        assert returns(trainer)[:2] == (1, 23)


def test_the_wait_for_pay_follows_the_game():
    def last_moves(game, turns):
        with build(game, length=250) as trainer:
            return [x[2] for x in transitions(trainer, turns)[1] if x[3]]

    assert last_moves(lambda: paid_late(10**9, ()), 5) == [1], "an endless game"
    assert last_moves(lambda: paid_late(1250, ()), 6) == [1, 1], "no wait where it was idle"
    assert last_moves(lambda: paid_late(1500, (1500,)), 12) == [1, 6], "it grows with the delay"


@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_a_prize_that_comes_after_leaving_beats_a_small_one_at_once(name):
    pytest.importorskip({"PPO": "rlcore_ppo", "DQN": "rlcore_apex"}[name])

    class Scouting(Together):
        def step(self, actions):
            self.waits = actions.get("scout", getattr(self, "waits", 0))
            result = super().step(actions)
            result[1]["scout"] = {1: 1 - self.waits, 7: 10 * self.waits}.get(self.now, 0)
            return result

    config = {"framework": "numpy", "seed": 0, "timesteps_per_iteration": 2500, "lr": 0.01}
    config |= {"rollout_fragment_length": 4, "train_batch_size": 128}
    config |= {"model": {"fcnet_hiddens": [16]}, "multiagent": {"policies": {"base": "random"}}}
    with rlcore.build(name, config, lambda: Scouting({"scout": (0, 1), "base": (0, 7)})) as trainer:
        trainer.train()
        assert trainer.evaluate(1)["policy_reward_mean"]["scout"] == 10


@pytest.mark.parametrize("truncated", [(), ["a_0"]])
def test_agents_that_all_end_and_stay_in_the_game_are_refused(truncated):
    def stay(game, _):
        game.agents = game.possible_agents[:]

    game = lambda: Together({"a_0": (0, 3), "a_1": (0, 3)}, None, truncated, fault=stay)  # noqa: E731
    with build(game) as trainer, pytest.raises(rlcore.EnvError, match="'a_0' is still in env.ag"):
        trainer.train()


def test_a_time_limit_for_all_ends_an_episode_whoever_stays():
    def stay(game, _):
        game.agents = game.possible_agents[:]

    lives = {"a_0": (0, 5), "a_1": (0, 5)}
    with build(lambda: Together(lives, truncated=list(lives), fault=stay)) as trainer:
        transitions(trainer)
        assert returns(trainer)[:2] == (2, 10)


class Unlisted(Together):
    """It has no `possible_agents`. A `boss` has more actions than the others."""

    def __init__(self, lives):
        super().__init__(lives)
        del self.possible_agents

    def observe(self, agent):
        return np.array([list(self.lives).index(agent), self.now], np.float32)

    def action_space(self, agent):
        return spaces.Discrete(5 if agent.startswith("boss") else 2)


@pytest.mark.parametrize("joins", [30, 900])
def test_a_kind_of_agent_that_joins_late_gets_a_policy(joins):
    game = lambda: Unlisted({"a_0": (0, joins + 5), "boss_0": (joins, joins + 5)})  # noqa: E731
    with build(game, length=joins + 5) as trainer:
        assert len(transitions(trainer)[1]) == 5
        assert trainer.get_policy("boss").action_space == spaces.Discrete(5)


def test_a_kind_beyond_the_survey_borrows_a_policy_or_moves_at_random():
    lives = {"a_0": (0, 2110), "b_0": (2100, 2110), "boss_0": (2100, 2110)}
    with build(lambda: Unlisted(lives), length=2110, timesteps_per_iteration=1) as trainer:
        first, second = trainer.train(), trainer.train()
        assert len(transitions(trainer)[1]) == 10
    assert first["policy_reward_mean"] == {"a": 1060, "unforeseen agents": 10}
    shares, random_ = (x for x in first["warnings"] if "unlike any" in x)
    assert "'b' " in shares and "share the policy 'a'" in shares
    assert "'boss' " in random_ and "at random" in random_
    assert not any("unlike any" in x for x in second["warnings"])


NEST = spaces.Dict(
    move=spaces.Discrete(3, start=1), pair=spaces.MultiDiscrete([2, 2]), push=spaces.Box(0, 1)
)
MASKS = {
    "flat": np.int8([0, 0, 1, 1, 0, 0, 1]),
    "nest": {"push": None, "pair": (np.int8([1, 0]), np.int8([0, 1])), "move": np.int8([0, 0, 1])},
}


class Masked(Together):
    """Its infos allow one value of each choice, and it refuses any other."""

    def __init__(self, mask, actions=NEST):
        super().__init__({"a_0": (0, 5), "b_0": (0, 5)})
        self.infos = {agent: {"action_mask": mask} for agent in self.lives}
        self.action_space = lambda _: actions

    def reset(self, seed=None, options=None):
        return super().reset()[0], self.infos

    def step(self, actions):
        for action in actions.values():
            assert NEST.contains(action)
            assert (action["move"], *action["pair"]) == (3, 0, 1)
        return *super().step(actions)[:4], self.infos


@pytest.mark.parametrize("form", MASKS)
def test_a_mask_in_the_info_is_obeyed_where_the_actions_are_a_nest(form):
    config = {"multiagent": {"policies": {"b": "random"}}, "timesteps_per_iteration": 50}
    with build(lambda: Masked(MASKS[form]), **config) as trainer:
        assert trainer.train()["episodes_total"] == 10
        assert trainer.evaluate(2)["episode_len_mean"] == 5


@pytest.mark.parametrize("actions", [NEST, spaces.Box(0, 1)])
def test_a_mask_that_does_not_fit_is_refused_for_that(actions):
    with pytest.raises(rlcore.Error, match="does not fit .* discrete choices"):
        build(lambda: Masked([1, 0], actions))


def test_a_mask_that_only_the_second_mover_has_is_obeyed():
    class Second(Turns):
        def reset(self, seed=None, options=None):
            super().reset()
            self.infos["a_1"] = {"action_mask": np.int8([0, 1])}

        def step(self, action):
            assert self.agent_selection == "a_0" or action != 0
            super().step(action)

    with build(lambda: Second([("a_0", {}), ("a_1", {})]), timesteps_per_iteration=50) as trainer:
        assert trainer.train()["episodes_total"] == 25


def test_a_truncated_agent_is_bootstrapped_and_a_terminated_one_is_not():
    class Timeless(Together):
        def observe(self, agent):
            return super().observe(agent) * np.float32([1, 0])

    config = {"gamma": 0.9, "num_envs_per_worker": 8, "lr": 0.01, "timesteps_per_iteration": 30_000}
    game = lambda: Timeless({"a_0": (0, 1), "a_1": (0, 1)}, truncated=["a_0"])  # noqa: E731
    with build(game, length=4, train_batch_size=128, **config) as trainer:
        trainer.train()
        values = trainer.get_policy().compute_actions([[0, 0], [1, 0]], full_fetch=True)[2]
    assert values["vf_preds"] == pytest.approx([10, 1], abs=0.3)


def test_an_agent_that_joins_late_starts_with_no_past():
    game = lambda: Together({"a_0": (0, 10), "a_1": (4, 10)})  # noqa: E731
    with build(game, model=LSTM | {"max_seq_len": 1}) as trainer:
        ((_, f),) = trainer.workers.sample_by_policy()
    joins, later = ((f["obs"] == seen).all(-1) for seen in ([1, 4], [1, 5]))
    assert f["episode_start"][joins].all() and not f["episode_start"][later].any()
    for key in ("previous", "state/0", "state/1"):
        assert not f[key][joins].any() and f[key][later].any()


@pytest.mark.parametrize("length", [3, 10])
@pytest.mark.parametrize("kind", ["turns", "together"])
def test_the_learner_sees_what_each_recurrent_agent_saw(kind, length, backend):
    moves = [(f"a_{x}", {"a_0": 1}) for x in "0110100101101"]
    lives = {"a_0": (0, 13), "a_1": (2, 7), "a_2": (0, 11)}
    game = (lambda: Turns(moves)) if kind == "turns" else (lambda: Together(lives))
    with build(
        game, length=length, model=LSTM, framework=backend, num_envs_per_worker=2
    ) as trainer:
        policy, rng = trainer.get_policy(), np.random.default_rng(0)
        policy.set_weights(
            {k: rng.normal(0, 0.4, x.shape) for k, x in policy.get_weights().items()}
        )
        trainer.workers.sync_weights()
        for _ in range(6):
            for _, f in trainer.workers.sample_by_policy():
                again = policy.evaluate_batch(f)["action_logp"]
                assert again[f["valid"]] == pytest.approx(f["action_logp"][f["valid"]], abs=1e-5)
        assert f["action_logp"][f["valid"]].std() > 0.01


def test_the_order_of_the_dicts_does_not_matter():
    weights = []
    for shuffled in (False, True):
        lives, pay = {"a_0": (0, 9), "a_1": (2, 7), "b_0": (0, 5)}, {"a_1": 3, "b_0": -2}
        with build(lambda: Together(lives, pay, shuffled=shuffled)) as trainer:  # noqa: B023
            trainer.train()
            weights.append({key: x.get_weights() for key, x in trainer.policies.items()})
    np.testing.assert_equal(*weights)


def test_steps_are_the_games_and_agent_steps_the_agents():
    once = {"timesteps_per_iteration": 100, "length": 100}
    three = lambda: Together(dict.fromkeys(["a_0", "a_1", "a_2"], (0, 10)))  # noqa: E731
    seven = lambda: Turns([(f"a_{i % 2}", {}) for i in range(7)])  # noqa: E731
    by_agent = once | {"multiagent": {"count_steps_by": "agent_steps"}}
    for game, config, expected in [
        (three, once, [100, 300, 10]),
        (three, by_agent, [300, 300, 10]),
        (seven, {"timesteps_per_iteration": 7, "length": 7}, [7, 7, 7]),
    ]:
        with build(game, **config) as trainer:
            result = trainer.train()
        keys = "timesteps_total", "agent_timesteps_total", "episode_len_mean"
        assert [result[key] for key in keys] == expected


def test_an_episodes_return_is_the_sum_and_a_policys_the_mean():
    with build(lambda: Together({"a_0": (0, 1), "a_1": (0, 1)}, {"a_1": 3})) as trainer:
        result = trainer.train()
    assert (result["episode_reward_mean"], result["policy_reward_mean"]) == (4, {"a": 2})


def test_a_policy_without_steps_is_left_alone_and_pointed_out():
    game = lambda: Together({"a_0": (0, 1), "b_0": (99, 100)})  # noqa: E731
    with build(game) as trainer:
        before, result = trainer.get_policy("b").get_weights(), trainer.train()
        np.testing.assert_equal(trainer.get_policy("b").get_weights(), before)
    assert result["policy_reward_mean"] == {"a": 1}
    assert ["total_loss" in x for x in result["info"]["learner"].values()] == [True, False]
    assert [text[:33] for text in result["warnings"]] == ["No agent has used the policy 'b' "]


def test_a_frozen_policy_stays_as_it_is_and_nobody_learns_from_it():
    game = lambda: Together({"a_0": (0, 5), "b_0": (0, 5)})  # noqa: E731
    with build(game, multiagent={"policies_to_train": ["a"]}) as trainer:
        before = trainer.get_policy("b").get_weights()
        assert list(transitions(trainer)) == [0]
        assert list(trainer.train()["info"]["learner"]) == ["a"]
        np.testing.assert_equal(trainer.get_policy("b").get_weights(), before)
        assert trainer.get_policy() is trainer.policies["a"]


def test_a_random_mapping_is_drawn_once_an_episode_from_the_seed():
    teams = {"policies": ["x", "y"], "policy_mapping_fn": lambda agent: random.choice("xy")}
    outcomes = []
    for seed in (0, 0, 1):
        with build(lambda: Together({"a_0": (0, 5)}), length=200, seed=seed, multiagent=teams) as t:
            fragments = dict(t.workers.sample_by_policy())
        steps = [Counter(f["obs"][:-1][f["valid"]][:, 1].tolist()) for f in fragments.values()]
        assert [len(set(counts.values())) for counts in steps] == [1, 1]
        outcomes.append([counts[0] for counts in steps])
    assert outcomes[0] == outcomes[1] != outcomes[2]


def test_nobody_learns_from_the_pools_steps_and_both_seats_are_taken():
    moves = [("a_0", {}), ("a_1", {"a_0": 1, "a_1": -1})] * 2
    teams = {"self_play": {"current_share": 0}}
    with build(lambda: Turns(moves), length=400, multiagent=teams) as trainer:
        transitions(trainer, 2)  # The first self joins the pool after one turn.
        found = transitions(trainer)
        result = trainer.train()["self_play"]
    assert len(found[0]) + len(found[1]) == 200
    assert 60 < len(found[0]) < 140
    assert 0.3 < result["win_rate"] == pytest.approx(1 - result["loss_rate"])


@pytest.mark.parametrize("has_state", [False, True])
def test_a_central_critic_sees_the_others_and_the_actor_does_not(has_state, backend):
    class Stated(Together):
        def state(self):
            return np.concatenate([self.observe("a_0"), self.observe("a_1")])

    game = lambda: (Stated if has_state else Together)({"a_0": (0, 5), "a_1": (0, 5)})  # noqa: E731
    with build(game, framework=backend, multiagent={"central_critic": True}) as trainer:
        trainer.train()
        policy, ((_, f),) = trainer.get_policy(), trainer.workers.sample_by_policy()
    assert f["central"][2, 0].tolist() == [0, 2, 1, 2, 1, 0]
    other = f | {"central": f["central"] + np.float32([0, 0, 0, 1, 0, 0])}
    before, after = policy.evaluate_batch(f), policy.evaluate_batch(other)
    np.testing.assert_array_equal(before["policy"], after["policy"])
    assert (before["vf_preds"] != after["vf_preds"]).all()
    assert list(policy.compute_single_action([0, 1], full_fetch=True)[2]) == ["action_logp"]


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (lambda game: {"z": game.now, "a": [np.ones(2), 7]}, [1, 1, 7, 4]),
        (lambda game: [game.now] if "a_1" in game.agents else 1 / 0, [2]),
        (lambda game: 1 / 0, [0, 4, 0, 0]),
        (lambda game: None, [0, 4, 0, 0]),
        (None, [0, 4, 0, 0]),
    ],
    ids=["dict", "fails once an agent has left", "fails", "gives nothing", "no method"],
)
def test_a_central_critic_makes_do_with_any_state(state, expected):
    kind = type("Stated", (Together,), {"state": state or {}})
    game = lambda: kind({"a_0": (0, 5), "a_1": (0, 3)})  # noqa: E731
    with build(game, multiagent={"central_critic": True}) as trainer:
        ((_, f),) = trainer.workers.sample_by_policy()
    assert f["central"][4, 0].tolist() == [*expected, 1, 0]


def test_several_devices_give_one_devices_gradients(backend):
    config = {"env": lambda: Together({"a_0": (0, 9), "a_1": (2, 7)}), "framework": backend}
    config |= {"multiagent": {"central_critic": True}, "model": LSTM}
    testing.check_shard_equivalence(testing.REFERENCE, config)


@pytest.mark.gpu(2)
def test_two_real_gpus_give_one_devices_gradients(framework):
    config = {"env": lambda: Together({"a_0": (0, 9), "a_1": (2, 7)}), "framework": framework}
    testing.check_shard_equivalence(testing.REFERENCE, config, [2], fake_gpus=False)


def test_an_exploration_is_always_given_as_many_rows_as_it_was_told():
    class Counting(api.StochasticSampling):
        def act(self, distribution, timestep, rng):
            sizes.add((len(distribution.logits), self.context.num_envs))
            return super().act(distribution, timestep, rng)

    sizes, game = set(), lambda: Together({"a_0": (0, 9), "a_1": (2, 7)})
    with build(game, num_envs_per_worker=3, exploration_config={"type": Counting}) as trainer:
        trainer.train()
    assert sizes == {(6, 6)}


class Unlike(Together):
    def action_space(self, agent):
        return spaces.Discrete(3 if agent == "a_2" else 2)


THREE = dict.fromkeys(["a_0", "a_1", "a_2"], (0, 5))


def test_a_stem_with_other_spaces_gets_another_policy_and_the_mapping_is_printed(capsys):
    with build(lambda: Unlike(THREE)) as trainer:
        assert list(trainer.policies) == ["a_0", "a_2"]
    assert "Policies: a_0, a_1 -> a_0; a_2 -> a_2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("teams", "message"),
    [
        ({"policy_mapping_fn": {"a_0": "x", "a_1": "x"}}, "gives 'a_2' no policy"),
        ({"policy_mapping_fn": lambda agent: {"a_0": "x"}[agent]}, "gives 'a_1' no policy"),
        ({"policy_mapping_fn": {"a": "x"}}, "'a_2' has the action space Discrete\\(3\\)"),
        ({"policy_mapping_fn": {"a_3": "x"}}, "'a_3', which is no agent"),
        ({"policies": ["x"], "policy_mapping_fn": str}, "'a_0' is mapped to 'a_0', but"),
        ({"policies": ["a_0", "idle"]}, "No agent uses the policy 'idle'"),
        ({"policies": {"a_0": "random", "a_2": "random"}}, "nothing to train"),
        ({"policies": {"a_0": "random"}, "policies_to_train": ["a_0"]}, "names 'a_0', but"),
        ({"policies": {"a_0": {"lrr": 1}}}, "policies.a_0: Unknown setting 'lrr'"),
        ({"policies": {"a_0": {"num_workers": 1}}}, "All policies share num_workers"),
        ({"policies": {"a_0": (None, spaces.Discrete(4), None, {})}}, "'a_0' has the observation"),
        ({"policies": {"a_0": (dict, None, None, {})}}, "give None, or a function"),
        ({"policies": {"a_0": (None, None, None, 3)}}, "where its dict of settings belongs"),
        ({"self_play": {"pool": 3}}, "self_play.pool cannot be 3"),
        ({"self_play": True, "policies_to_train": "a_2"}, "needs two agents that learn"),
    ],
)
def test_a_mistake_in_the_settings_is_named(teams, message):
    with pytest.raises(rlcore.ConfigError, match=message):
        build(lambda: Unlike(THREE), multiagent=teams)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda _, x: x[0].__delitem__("a_1"), "'a_1' is missing from the observations"),
        (lambda _, x: x[1].__delitem__("a_1"), "'a_1' is missing from the rewards"),
        (lambda _, x: x[3].__delitem__("a_2"), "'a_2' is missing from the truncations"),
        (lambda _, x: x[1].update(a_1=np.nan), "the reward of 'a_1' is nan"),
        (lambda _, x: x[0].update(a_1=[1, 2, 3]), "for 'a_1', observation has shape"),
        (lambda _, x: x[4].update(a_1={"action_mask": [1, 0]}), "'a_1' has an action_mask"),
        (lambda game, _: game.agents.remove("a_1"), "'a_1' left env.agents"),
        (lambda _, x: x[:4], "must return five dicts"),
    ],
)
def test_a_broken_step_names_the_agent(fault, message):
    with (
        build(lambda: Together(THREE, fault=fault)) as trainer,
        pytest.raises(rlcore.EnvError, match=message),
    ):
        trainer.train()


def test_lives_are_refused_for_a_game():
    with pytest.raises(rlcore.ConfigError, match="terminal_on_life_loss is for one agent"):
        build(lambda: Unlike(THREE), terminal_on_life_loss=True)


def test_game_settings_are_refused_for_one_agent():
    with pytest.raises(rlcore.ConfigError, match="self_play needs a game, and CartPole-v1 has one"):
        build("CartPole-v1", multiagent={"self_play": True})


def test_an_endless_game_is_cut_off_in_evaluation(capfd):
    with build(lambda: Together({"a_0": (0, 10**9)}), evaluation_max_episode_steps=7) as trainer:
        assert trainer.evaluate(2)["episode_len_mean"] == 7
    assert "cut off" in capfd.readouterr().err
