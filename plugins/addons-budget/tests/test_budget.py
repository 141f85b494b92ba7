"""Limits on costs: what is charged, shown, saved and waited for."""

import json
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore import api
from rlcore._plugins import host
from rlcore_budget.multiplier import Multiplier, Sizes

for _plugin in ("rlcore_ppo", "rlcore_impala", "rlcore_apex", "rlcore_sac"):
    pytest.importorskip(_plugin)

ALGORITHMS = ["PPO", "IMPALA", "DQN", "SAC", "TD3"]


class Jobs(gymnasium.Env):
    """Each of 20 steps offers a pay from 0 to 1. An effort earns that share, and costs itself.

    Under a limit of 5 the optimum is 4.375.
    """

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, box=False, info=lambda effort: {"cost": effort}):
        self.action_space = spaces.Box(0, 1, (1,)) if box else spaces.Discrete(2)
        self.info = info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pays, self.t = self.np_random.random((21, 1), np.float32), 0
        return self.pays[0], {}

    def step(self, action):
        effort, self.t = float(np.sum(action)), self.t + 1
        earned = effort * float(self.pays[self.t - 1, 0])
        return self.pays[self.t], earned, False, self.t == 20, self.info(effort)


def small(name="PPO", info=None, **more):
    """A run of a few tiny updates an iteration."""
    options = {"box": name in ("SAC", "TD3")} | ({"info": info} if info else {})
    config = {"env": Jobs, "env_config": options, "framework": "numpy", "seed": 0, "cost_limit": 5}
    config |= {"model": {"fcnet_hiddens": [4]}, "num_envs_per_worker": 2}
    config |= {"train_batch_size": 40, "timesteps_per_iteration": 200}
    config |= {"metrics_num_episodes_for_smoothing": 10}
    if name == "PPO":
        config |= {"num_sgd_iter": 1}
    elif name == "IMPALA":
        config |= {"rollout_fragment_length": 20}
    else:
        config |= {"learning_starts": 40, "training_intensity": 4, "buffer_size": 1000}
    if name == "TD3":
        config |= {"exploration_config": {"random_timesteps": 40}}
    return config | more


def iterations(count, name="PPO", out=None, **more):
    return rlcore.run(name, small(name, **more), {"training_iteration": count}, out=out)


@pytest.fixture
def batches(monkeypatch):
    """Each batch that is learned from, with the prices at that moment."""

    class Watching(api.AddOn):
        is_wanted = classmethod(lambda cls, settings: True)

        def on_batch(self, batch):
            seen.append((batch, self.policy.addons["budget"].shared))
            return batch

    seen = []
    monkeypatch.setattr(host, "_registered", dict(host._registered))
    rlcore.register_addon("watch", Watching)
    return seen


def test_impala_at_its_defaults_comes_near_the_optimum_within_the_limit():
    config = {"env": Jobs, "framework": "numpy", "seed": 1, "cost_limit": 5}
    last = rlcore.run("IMPALA", config, {"timesteps_total": 250_000})[-10:]
    assert np.mean([x["budget"]["cost"]["mean"] for x in last]) < 5.5
    assert np.mean([x["episode_reward_mean"] for x in last]) > 0.9 * 4.375


@pytest.mark.parametrize("name", ALGORITHMS)
def test_the_unit_of_the_costs_changes_nothing(name):
    def run(unit):
        config = small(name, lambda effort: {"cost": effort * unit}, cost_limit=5 * unit)
        with rlcore.build(name, config) as trainer:
            price = [trainer.train() for _ in range(2)][-1]["budget"]["cost"]["multiplier"]
            weights = trainer.get_policy().get_weights()
        return np.concatenate([[price * unit], *map(np.ravel, weights.values())])

    plain = run(1)
    assert plain[0] > 0.01
    np.testing.assert_array_equal(run(2.0**-20), plain)
    for unit in (1e-4, 1e4):
        np.testing.assert_allclose(run(unit), plain, rtol=1e-3, atol=1e-4)


def test_replayed_steps_are_charged_todays_prices_before_their_returns_are_summed(batches):
    def info(effort):
        return {"cost": effort, "wear": {"tyres": 3.0}}

    limits = {"cost": 5, "wear/tyres": 50}
    result = iterations(2, "DQN", info=info, cost_limit=limits, n_step=1)[-1]
    batch, prices = batches[-1]
    assert min(prices.values()) > 0
    pay = batch["actions"] * (batch["obs"][:1, :, 0] - prices["cost"]) - 3 * prices["wear/tyres"]
    np.testing.assert_allclose(batch["returns"], pay, atol=1e-5)
    assert (
        result["budget"]["wear/tyres"].items() >= {"mean": 60, "limit": 50, "kept": False}.items()
    )
    assert result["episode_reward_mean"] > 0


def test_a_limit_that_is_never_reached_leaves_the_run_as_it_is():
    free, limited = (iterations(3, cost_limit=x)[-1] for x in (None, 100))
    assert limited["budget"]["cost"].items() >= {"multiplier": 0, "kept": True}.items()
    assert limited["info"]["learner"] == free["info"]["learner"]
    assert "budget" not in free


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.ray)])
def test_the_multiplier_reaches_the_workers_and_survives_a_resume(workers, tmp_path):
    with rlcore.build("PPO", small(model={"use_lstm": True, "lstm_cell_size": 4})) as trainer:
        price = [trainer.train() for _ in range(2)][-1]["budget"]["cost"]["multiplier"]
        state = trainer.get_policy().addons["budget"].get_state()
        trainer.save(tmp_path)
    assert price > 0.1
    with rlcore.restore(tmp_path, {"env": Jobs, "num_workers": workers}) as trainer:
        np.testing.assert_equal(trainer.get_policy().addons["budget"].get_state(), state)
        assert trainer.evaluate(2)["budget"]["cost"]["multiplier"] == price
        (steps,) = trainer.workers.sample()
    pay = steps["valid"] * steps["actions"] * (steps["obs"][:-1, :, 0] - price)
    np.testing.assert_allclose(steps["rewards"], pay, atol=1e-6)


def test_a_resume_with_another_cost_starts_its_replay_anew(tmp_path, caplog):
    config = small("DQN", lambda effort: {"cost": effort, "noise": 1})
    rlcore.run("DQN", config, {"training_iteration": 1}, out=tmp_path)
    with rlcore.restore(tmp_path, config | {"cost_limit": {"cost": 5, "noise": 9}}) as trainer:
        assert list(trainer.train()["budget"]) == ["cost", "noise"]
    assert "Replay starts empty" in caplog.text


class Fading(Jobs):
    """Whatever is done, an episode earns and costs what its place in `plan` says."""

    def __init__(self, plan, box=False):
        super().__init__()
        self.plan, self.steps = plan, 0

    def step(self, action):
        obs, _, terminated, truncated, _ = super().step(action)
        earned, cost = self.plan[min(self.steps // 100, len(self.plan) - 1)]
        self.steps += 1
        return obs, earned / 20, terminated, truncated, {"cost": cost / 20}


def planned(*plan, **more):
    """An iteration takes one place of the plan."""
    lengths = {"train_batch_size": 210, "timesteps_per_iteration": 0, "checkpoint_freq": 1}
    return small(env=Fading, env_config={"plan": plan}, **lengths | more)


def test_the_best_checkpoint_is_the_best_that_keeps_the_budget(tmp_path):
    config = planned((1, 0), (3, 5), (2, 1), (9, 6), (8, 7))
    results = rlcore.run("PPO", config, {"training_iteration": 5}, out=tmp_path)
    assert [x["budget"]["cost"]["kept"] for x in results] == [True, True, True, False, False]
    assert rlcore.load_policy(tmp_path / "best").timestep == results[1]["timesteps_total"]
    assert not results[-1]["warnings"]


def test_a_window_within_the_limit_does_not_hide_that_the_latest_episodes_are_over_it():
    config = planned(*[(1, 0)] * 3, (9, 100), metrics_num_episodes_for_smoothing=1000)
    entry = rlcore.run("PPO", config | {"cost_limit": 30}, {"training_iteration": 4})[-1]["budget"]
    assert entry["cost"]["mean"] == 25


def test_a_stop_on_the_return_waits_for_the_budget_and_no_other_does(caplog):
    config = planned((9, 8), (9, 8), (9, 0), checkpoint_freq=0)
    assert len(rlcore.run("PPO", config, {"timesteps_total": 200})) == 1
    results = rlcore.run("PPO", config, {"episode_reward_mean": 5})
    assert [x["budget"]["cost"]["kept"] for x in results][-2:] == [False, True]
    assert "episode_reward_mean is reached, but cost_limit is not kept" in caplog.text


def test_greedy_episodes_that_overspend_hold_back_the_stop_and_the_best(tmp_path, caplog):
    # An evaluation's environments are new, so they stay in the plan's first place.
    config = planned((9, 6), (9, 0), evaluation_duration=2)
    stop = {"episode_reward_mean": 5, "training_iteration": 5}
    results = rlcore.run("PPO", config | {"evaluation_interval": 2}, stop, out=tmp_path)
    assert results[3]["budget"]["cost"]["kept"]
    price = results[3]["budget"]["cost"]["multiplier"]
    expected = {"mean": pytest.approx(6), "limit": 5, "kept": False, "multiplier": price}
    assert results[3]["evaluation"]["budget"] == {"cost": expected}
    assert len(results) == 5
    assert "which an add-on does not accept" in caplog.text
    rlcore.load_policy(tmp_path / "best")
    assert "has a score, so this is its latest" in caplog.text


@pytest.mark.parametrize("limit", [pytest.param(0, marks=pytest.mark.slow), 5])
def test_a_budget_that_cannot_be_met_is_reported_and_the_price_stays_finite(limit):
    config = {"info": lambda effort: {"cost": 1}, "cost_limit": limit}
    config |= {"timesteps_per_iteration": 1000, "train_batch_size": 4, "training_intensity": 4}
    results = iterations(5, "DQN", **config)
    early, last = (text for x in results for text in x["warnings"])
    assert "may be impossible to meet: episodes have a cost of 20" in early
    assert "was never met" in last
    assert results[-1]["budget"]["cost"]["multiplier"] < 1000


@pytest.mark.parametrize("name", ["PPO", "DQN"])
@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({"costs": 1}, "'cost', which a step's info lacks. Did you mean 'costs'"),
        ({"cost": "high"}, "'cost' must be finite numbers"),
        ({"cost": [1, 2]}, "needs one number"),
    ],
)
def test_a_cost_that_is_missing_or_no_number_is_an_error(name, info, message):
    with rlcore.build(name, small(name, lambda effort: info)) as trainer:
        for call in (trainer.train, trainer.evaluate):
            with pytest.raises(rlcore.EnvError, match=message):
                call()


@pytest.mark.parametrize("limit", [-1, True, "25", float("inf"), [25], {"cost": -1}, {3: 1}])
def test_a_limit_that_is_no_amount_is_refused(limit):
    with pytest.raises(rlcore.ConfigError, match="cost_limit cannot be"):
        rlcore.build("PPO", small(cost_limit=limit))


def test_without_the_plugin_the_setting_says_what_to_install(monkeypatch):
    others = [x for x in host.installed_plugins() if x.name != "rlcore-budget"]
    monkeypatch.setattr(host, "installed_plugins", lambda: others)
    with pytest.raises(rlcore.ConfigError, match="pip install ./plugins/addons-budget"):
        rlcore.build("PPO", small())


def test_info_keys_keeps_the_plain_name_for_the_last_steps_cost():
    (result,) = iterations(1, info=lambda effort: {"cost": 2}, info_keys=["cost"])
    assert (result["custom_metrics"]["cost_mean"], result["budget"]["cost"]["mean"]) == (2, 40)


def test_a_games_cost_is_that_of_all_its_agents():
    pytest.importorskip("rlcore_pettingzoo")
    from pettingzoo import ParallelEnv

    class Pair(ParallelEnv):
        metadata, possible_agents = {}, ["left", "right"]

        def observation_space(self, agent):
            return Jobs.observation_space

        def action_space(self, agent):
            return spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            self.agents = self.possible_agents[:]
            self.envs = {x: Jobs(info=lambda _, x=x: {"cost": len(x)}) for x in self.agents}
            return {k: x.reset()[0] for k, x in self.envs.items()}, {x: {} for x in self.agents}

        def step(self, actions):
            steps = {k: x.step(actions[k]) for k, x in self.envs.items()}
            self.agents = [k for k, step in steps.items() if not step[3]]
            return tuple({k: step[i] for k, step in steps.items()} for i in range(5))

    entry = iterations(2, env=Pair, env_config={})[-1]["budget"]["cost"]
    assert entry["mean"] == 20 * (4 + 5)
    assert list(entry["multiplier"]) == ["left", "right"]
    assert min(entry["multiplier"].values()) > 0


def test_the_commands_show_each_cost_and_multiplier(tmp_path):
    def command(line):
        words = [sys.executable, "-m", "rlcore", *line.split()]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    (tmp_path / "pushing.py").write_text(
        "import gymnasium\n"
        "class Pushing(gymnasium.Wrapper):\n"
        "    def step(self, action):\n"
        "        return *self.env.step(action)[:4], {'pushes': action}\n"
    )
    given = "--set wrappers=[pushing:Pushing] --set cost_limit.pushes=2 --framework numpy --seed 0"
    shown = command(f"train IMPALA --env CartPole-v1 {given} --stop training_iteration=1 --out run")
    assert "  pushes " in shown
    entry = json.loads((tmp_path / "run/result.jsonl").read_text())["budget"]["pushes"]
    shown = command("evaluate run --trust --episodes 2")
    assert f"budget/pushes/multiplier {entry['multiplier']:.4g}\n" in shown
    assert "budget/pushes/mean " in shown

    plot = pytest.importorskip("rlcore_experiments.results.plot")
    _, cost, multiplier = plot.learning_curves([tmp_path / "run"]).axes[::2]
    assert [line.get_ydata()[0] for line in cost.lines] == [entry["mean"], 2]
    assert multiplier.lines[0].get_ydata()[0] == entry["multiplier"]


@pytest.mark.parametrize("needed", [1e-2, 1, 100])
@pytest.mark.parametrize("lag", [1, 4])
def test_the_rule_finds_a_price_of_any_size_behind_a_learner_that_lags(needed, lag):
    multiplier, felt, costs = Multiplier(), 0.0, []
    for _ in range(1000):
        felt += (multiplier.value - felt) * 0.1 / lag
        costs.append(100 / (1 + 3 * felt / needed))
        multiplier.observe(costs[-1], 0.1)
        multiplier.steer(25, Sizes(0.3, 3000, 1, costs[-1]), 0.1)
    assert 22.5 < np.mean(costs[-200:]) <= 25
    assert not multiplier.is_stuck
