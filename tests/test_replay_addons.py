"""Add-ons that follow drawn steps through replay, or fill it."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pydantic import Field

import rlcore
from rlcore import api, testing
from rlcore._plugins import host

BITS = 10


class Bits(gymnasium.Env):
    """Flip one bit a step. Only the goal pays."""

    _bits = spaces.MultiBinary(BITS)
    observation_space = spaces.Dict({"achieved_goal": _bits, "desired_goal": _bits})
    action_space = spaces.Discrete(BITS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.now, self.goal), self.t = self.np_random.integers(2, size=(2, BITS)), 0
        return {"achieved_goal": self.now, "desired_goal": self.goal}, {}

    def step(self, action):
        self.now, self.t = self.now ^ (np.arange(BITS) == action), self.t + 1
        done, obs = (
            (self.now == self.goal).all(),
            {"achieved_goal": self.now, "desired_goal": self.goal},
        )
        return obs, float(done), done, self.t == BITS, {}


class Hindsight(api.AddOn):
    class Options(api.Section):
        relabel: float = Field(0.0, description="The share of goals that are replaced.")

    def redraw(self, fragment, buffer, ids):
        rng = self.policy.rng
        later = buffer.fragment(ids, ahead=rng.integers(buffer.steps_after(ids) + 1))
        chosen = rng.random(len(ids)) < self.settings.relabel
        goals = fragment["obs/desired_goal"]
        goals[:, chosen] = later["obs/achieved_goal"][1, chosen]
        reached = (fragment["obs/achieved_goal"] == goals)[1:].all(axis=-1)
        return fragment | {"rewards": reached.astype(np.float32), "terminated": reached}


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(host, "_registered", dict(host._registered))


def switched(**members):
    """Register an add-on that the setting `probe` turns on."""

    class Options(api.Section):
        probe: bool = Field(False, description="Turns it on.")

    rlcore.register_addon("probe", type("Probe", (api.AddOn,), {"Options": Options, **members}))


def test_hindsight_reaches_goals_that_dqn_alone_does_not():
    rlcore.register_addon("relabel", Hindsight)
    config = {"env": Bits, "framework": "numpy", "seed": 0, "gamma": 0.9, "n_step": 1, "lr": 2e-3}
    config |= {"model": {"fcnet_hiddens": [64]}, "target_network_update_freq": 200}
    result = testing.check_learning(
        "DQN", config | {"relabel": 0.8}, 0.8, 40_000, greedy_episodes=50
    )
    with pytest.raises(AssertionError, match="The return reached"):
        testing.check_learning("DQN", config, 0.3, result["timesteps_total"], greedy_episodes=50)


class Count(gymnasium.Env):
    """It shows a number of its episode's own and its step, of five. A time limit ends it."""

    observation_space = spaces.Box(0, 1e6, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.name, self.t = self.np_random.integers(10**6), 0
        return np.array([self.name, 0.0]), {}

    def step(self, action):
        self.t += 1
        mask = np.array([1, self.t % 2])
        return np.array([self.name, self.t], float), 0.0, False, self.t == 5, {"action_mask": mask}


COUNT = {"env": Count, "framework": "numpy", "seed": 0, "probe": True, "n_step": 3, "gamma": 0.5}
COUNT |= {"num_envs_per_worker": 3, "rollout_fragment_length": 2, "model": {"fcnet_hiddens": [4]}}
COUNT |= {"learning_starts": 30, "buffer_size": 50, "timesteps_per_iteration": 120}
COUNT |= {"train_batch_size": 16, "training_intensity": 4, "min_iter_time_s": 0}
COUNT |= {"n_step_through_exploration": True}


def follow(self, fragment, buffer, ids):
    """Every step is followed to its episode's latest. Each then pays 1,000."""
    left, (names, steps) = buffer.steps_after(ids), fragment["obs"][0].T
    rest = buffer.fragment(ids, rows=6)
    np.testing.assert_array_equal(rest["valid"].sum(0), left + 1)
    np.testing.assert_array_equal(rest["obs"][..., 0], np.tile(names, (7, 1)))
    np.testing.assert_array_equal(rest["obs"][..., 1], steps + np.minimum(np.c_[:7], left + 1))
    np.testing.assert_array_equal(rest["obs/action_mask"][1:, :, 1], rest["obs"][1:, :, 1] % 2)
    self.cut = set(names[steps + left < 4])
    return fragment | {"rewards": np.full_like(fragment["rewards"], 1000)}


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.ray)])
def test_steps_are_followed_across_fragments_and_a_resume(workers, tmp_path):
    batches = []
    switched(redraw=follow, on_batch=lambda self, batch: batches.append(batch) or batch)
    with rlcore.build(
        "DQN", COUNT | {"num_workers": workers, "prioritized_replay": True}
    ) as trainer:
        trainer.train()
        assert len(trainer.get_policy().addons["probe"].cut) <= 3 * max(workers, 1)
        assert trainer.get_policy().value_scale > 100
        trainer.save(tmp_path)
    for batch in batches:
        ahead = np.diff(batch["obs"][..., 1], axis=0)
        np.testing.assert_array_equal(batch["returns"], 2000 * (1 - 0.5**ahead))
        np.testing.assert_array_equal(batch["discounts"], 0.5**ahead)
    assert set(ahead.ravel()) <= {1, 2, 3}
    assert ahead.max() == 3
    with rlcore.restore(
        tmp_path, {"env": Count, "num_workers": 0, "learning_starts": 50}
    ) as trainer:
        batches.clear()
        while not batches:
            trainer.optimizer.step()
        assert trainer.get_policy().timestep < 150


@pytest.mark.parametrize("was_on", [False, True])
def test_replay_that_was_kept_the_other_way_is_not_mixed_in(was_on, tmp_path, caplog):
    switched(redraw=follow)
    with rlcore.build("DQN", COUNT | {"probe": was_on}) as trainer:
        trainer.train()
        trainer.save(tmp_path)
    with rlcore.restore(tmp_path, {"env": Count, "probe": not was_on}) as trainer:
        assert "Replay starts empty" in caplog.text
        trainer.train()


@pytest.mark.parametrize("compress", [False, True])
def test_images_are_followed_too(compress):
    class Film(Count):
        observation_space = spaces.Box(0, 255, (6, 6, 3), np.uint8)

        def reset(self, **options):
            return np.zeros((6, 6, 3), np.uint8), super().reset(**options)[1]

        def step(self, action):
            _, *outcome = super().step(action)
            return np.full((6, 6, 3), self.t, np.uint8), *outcome

    def redraw(self, fragment, buffer, ids):
        shown = fragment["obs"].reshape(4, len(ids), -1)
        np.testing.assert_array_equal(np.diff(shown, axis=0).max(-1), fragment["valid"])
        return fragment

    switched(redraw=redraw)
    config = COUNT | {"env": Film, "compress_observations": compress}
    assert rlcore.run("DQN", config, {"training_iteration": 1})[0]["info"]["num_updates"]


def logged(steps=20, **changes):
    """One sequence of Pendulum, whose every step pays -5,000."""
    columns = {"obs": np.full((steps + 1, 1, 3), 50.0), "actions": np.zeros((steps, 1, 1))}
    columns |= {"rewards": np.full((steps, 1), -5000), "terminated": np.zeros((steps, 1))}
    return columns | {"valid": np.ones((steps, 1), bool)} | changes


SWING = {"env": "Pendulum-v1", "framework": "numpy", "seed": 0, "probe": True, "buffer_size": 100}
SWING |= {"model": {"fcnet_hiddens": [4]}, "learning_starts": 40, "timesteps_per_iteration": 4}
SWING |= {"train_batch_size": 8}


def test_prefilled_steps_are_learned_from_at_once_and_only_put_in_once(tmp_path):
    batches = []
    switched(prefill=lambda _: [logged()] * 2, on_batch=lambda _, x: batches.append(x) or x)
    with rlcore.build("SAC", SWING) as trainer:
        result = trainer.train()
        assert result["info"]["replay_size"] == 40 + result["timesteps_total"] < 80
        assert (batches[0]["rewards"] == -5000).any()
        assert trainer.get_policy().value_scale > 1000
        trainer.save(tmp_path)
    with rlcore.restore(tmp_path) as trainer:
        result = trainer.train()
        assert result["info"]["replay_size"] == 40 + result["timesteps_total"]


def test_steps_from_a_buffer_of_its_own_join_every_batch():
    def redraw(self, fragment, buffer, ids):
        logs = api.ReplayBuffer(20, self.policy.rng)
        logs.add(api.Transitions.of(logged(episode=np.zeros((20, 1), int))))
        drawn = logs.fragment(logs.draw(len(ids))[0])
        return api.join([{key: fragment[key] for key in drawn}, drawn])

    batches = []
    switched(redraw=redraw, on_batch=lambda _, x: batches.append(x) or x)
    config = SWING | {"learning_starts": 1, "prioritized_replay": True}
    rlcore.run("SAC", config, {"training_iteration": 1})
    np.testing.assert_array_equal(batches[-1]["rewards"] == -5000, [[False] * 8 + [True] * 8])


@pytest.mark.parametrize(
    ("fragment", "message"),
    [
        ({}, "column `valid`"),
        (logged(obs=np.zeros((20, 1, 3))), r"column 'obs' of finite numbers, \[21, 1, ...\]"),
        (logged(obs=np.zeros((21, 1, 4))), "column 'obs'"),
        (logged(rewards=np.full((20, 1), np.nan)), "column 'rewards'"),
        (logged(101), "more steps than buffer_size"),
    ],
)
def test_a_prefill_that_does_not_fit_is_refused(fragment, message):
    switched(prefill=lambda _: [fragment])
    with pytest.raises(rlcore.ConfigError, match=f"'probe'.*{message}"):
        rlcore.run("SAC", SWING, {"training_iteration": 1})


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        (
            "APEX",
            {"num_workers": 0, "num_gpus": 0, "buffer_size": 1000},
            "APEX has AsyncReplayOptimizer",
        ),
        ("R2D2", {}, "cannot serve a model with memory"),
    ],
)
def test_shards_and_windows_are_refused_by_name(name, config, message):
    switched(redraw=follow)
    with pytest.raises(rlcore.ConfigError, match=f"'probe'.*{message}"):
        rlcore.build(name, {"env": Count, "framework": "numpy", "probe": True} | config)


def test_in_a_game_each_agents_moves_are_followed_with_their_infos():
    pettingzoo = pytest.importorskip("pettingzoo")

    class Pair(pettingzoo.ParallelEnv):
        metadata, possible_agents = {}, ["side_0", "side_1"]

        def observation_space(self, agent):
            return Count.observation_space

        def action_space(self, agent):
            return Count.action_space

        def reset(self, seed=None, options=None):
            self.agents, self.envs = (
                self.possible_agents[:],
                {x: Count() for x in self.possible_agents},
            )
            return {k: x.reset()[0] for k, x in self.envs.items()}, {x: {} for x in self.agents}

        def step(self, actions):
            steps = {k: (*x.step(0)[:4], {"cost": x.t}) for k, x in self.envs.items()}
            self.agents = [k for k, step in steps.items() if not step[3]]
            return tuple({k: step[i] for k, step in steps.items()} for i in range(5))

    longest = []

    def redraw(self, fragment, buffer, ids):
        rest = buffer.fragment(ids, rows=5)
        assert not np.diff(rest["obs"][..., 0], axis=0).any()
        np.testing.assert_array_equal(np.diff(rest["obs"][..., 1], axis=0), rest["valid"])
        np.testing.assert_array_equal(rest["info/cost"], rest["obs"][1:, :, 1])
        longest.append(rest["valid"].sum(0).max())
        return fragment

    switched(redraw=redraw, info_columns=["cost"])
    rlcore.run("DQN", COUNT | {"env": Pair}, {"training_iteration": 1})
    assert max(longest) == 5
