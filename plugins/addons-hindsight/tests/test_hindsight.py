"""What hindsight makes of replay's steps, and when it is on."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import rlcore
from rlcore import api, testing
from rlcore._plugins import host

pytest.importorskip("rlcore_apex")

LENGTH = 6
PLACE = spaces.Box(0, 1e6, (2,), np.float64)


class Walk(gymnasium.Env):
    """A place is a number of the episode's own, and its step. The goal is never met."""

    observation_space = spaces.Dict(achieved_goal=PLACE, desired_goal=PLACE)
    action_space = spaces.Discrete(2)
    crash = 0

    def shown(self):
        return {"achieved_goal": np.array([self.name, self.t], float), "desired_goal": np.zeros(2)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.name, self.t = self.np_random.integers(1, 10**6), 0
        return self.shown(), {}

    def told(self):
        return {}

    def step(self, action):
        self.t += 1
        obs, info, over = self.shown(), self.told(), self.t == LENGTH
        reward = self.pay(obs["achieved_goal"], obs["desired_goal"], info) - self.crash * over
        return obs, reward, over and bool(self.crash), over and not self.crash, info

    def pay(self, achieved, desired, info):
        return self.compute_reward(achieved, desired, info)

    def compute_reward(self, achieved, desired, info):
        return 1000.0 * (achieved == desired).all(-1) - 1


class Ending(Walk):
    def compute_terminated(self, achieved, desired, info):
        return bool(np.array_equal(achieved, desired))


class Steered(Walk):
    action_space = spaces.Box(-1, 1, (1,))


class Fuelled(Walk):
    """Only a step that meets its goal reads the info. It takes one step at a time."""

    def told(self):
        rare = {"toll": np.float32(0.5)} if self.t == 3 else {}
        return {"fuel": np.array([self.t, 2]), "gear": "high", "engine": self.shown, **rare}

    def compute_reward(self, achieved, desired, info):
        if not np.array_equal(achieved, desired):
            return -1.0
        return {"high": 100}[info["gear"]] * info["fuel"].prod() - info.get("toll", 0)


CONFIG = {"env": Walk, "framework": "numpy", "seed": 0, "model": {"fcnet_hiddens": [4]}}
CONFIG |= {"num_envs_per_worker": 2, "rollout_fragment_length": 4, "learning_starts": 80}
CONFIG |= {"train_batch_size": 64, "training_intensity": 16, "timesteps_per_iteration": 120}
CONFIG |= {"buffer_size": 500, "gamma": 0.5}
ONE_STEP, MANY_STEPS = CONFIG | {"n_step": 1}, CONFIG | {"n_step_through_exploration": True}


@pytest.fixture(autouse=True)
def batches(monkeypatch):
    """All that is learned from."""

    class Watching(api.AddOn):
        is_wanted = classmethod(lambda cls, settings: True)

        def on_batch(self, batch):
            seen.append(batch)
            return batch

    seen = []
    monkeypatch.setattr(host, "_registered", dict(host._registered))
    rlcore.register_addon("watch", Watching)
    return seen


def learned(batches):
    """Each step's number, that of its goal (0 for its own), and all its columns."""
    batch = api.join(batches)
    now, goals = batch["obs/achieved_goal"][0], batch["obs/desired_goal"]
    np.testing.assert_array_equal(goals[0], goals[1])
    np.testing.assert_array_equal(goals[0, :, 0], now[:, 0] * (goals[0, :, 1] > 0))
    return now[:, 1] + 1, goals[0, :, 1], {key: x[0] for key, x in batch.items()}


def train(config, name="DQN"):
    return rlcore.run(name, config, {"training_iteration": 1})[0]


@pytest.mark.parametrize("name", ["DQN", "SAC", "TD3"])
def test_it_is_on_by_itself_and_draws_goals_from_the_rest_of_the_episode(name, batches):
    if name != "DQN":
        pytest.importorskip("rlcore_sac")
    result = train(CONFIG | {"env": Walk if name == "DQN" else Steered}, name)
    step, goal, batch = learned(batches)
    assert 0.72 < np.mean(goal > 0) < 0.88
    assert (goal >= step)[goal > 0].all()
    assert set(goal[step == 2]) == {0, 2, 3, 4, 5, 6}
    np.testing.assert_array_equal(batch["rewards"], 1000 * (goal == step) - 1)
    assert result["info"]["learner"]["default_policy"]["hindsight_reward_mean"] > 200
    assert result["episode_reward_mean"] == -LENGTH
    assert not result["warnings"]


def test_under_a_graded_reward_more_steps_keep_their_goals(batches):
    class Graded(Walk):
        def compute_reward(self, achieved, desired, info):
            return -np.abs(achieved - desired)[..., 1]

    train(ONE_STEP | {"env": Graded})
    assert 0.32 < np.mean(learned(batches)[1] > 0) < 0.48


def test_a_step_gets_a_new_goal_at_each_draw(batches):
    train(ONE_STEP | {"prioritized_replay": False})
    step, goal, batch = learned(batches)
    pairs = set(zip(batch["obs/achieved_goal"][:, 0], step, goal, strict=True))
    assert len(pairs) > 1.5 * len({pair[:2] for pair in pairs})


def test_a_block_sets_the_strategy_and_the_share(batches):
    train(
        ONE_STEP | {"hindsight": {"strategy": "final", "share": 0.3}, "prioritized_replay": False}
    )
    goal = learned(batches)[1]
    assert 0.22 < np.mean(goal > 0) < 0.38
    assert np.mean(goal[goal > 0] == LENGTH) > 0.9  # The others' episodes are under way.


def test_returns_endings_priorities_and_the_scale_follow_the_new_goals(batches):
    with rlcore.build("DQN", MANY_STEPS | {"env": Ending, "n_step": 3}) as trainer:
        trainer.train()
        assert trainer.get_policy().value_scale > 30
        assert trainer.get_policy().get_weights()["filter/auto/obs/desired_goal/mean"][1] > 1
        (shard,) = trainer.optimizer._replays["default_policy"].records
        priorities = shard.actor.call("buffer", "default_policy").contents().priorities
    assert np.mean(priorities > 1) > 0.1  # Steps that pay -1 would have under 0.2.
    step, goal, batch = learned(batches)
    for ahead, total in enumerate([999, -1 + 999 / 2, -1.5 + 999 / 4]):
        met = goal == step + ahead
        assert set(batch["returns"][met]) == {total}
        assert set(batch["discounts"][met]) == {0}
    assert set(batch["returns"][goal > step + 2]) == {-1.75}
    assert set(batch["discounts"][goal > step + 2]) == {0.125}


@pytest.mark.parametrize("told", [Ending, Walk], ids=["by compute_terminated", "by example"])
def test_meeting_a_new_goal_ends_the_episode_and_meeting_the_old_does_not(told, batches, tmp_path):
    class Arriving(told):
        def shown(self):
            return super().shown() | {"desired_goal": np.array([self.name, LENGTH], float)}

        def step(self, action):
            obs, reward, _, over, info = super().step(action)
            return obs, reward, over, False, info

    config = MANY_STEPS | {"env": Arriving, "n_step": LENGTH, "hindsight": {"share": 1}}
    with rlcore.build("DQN", config) as trainer:
        trainer.train()
        state = trainer.get_policy().addons["hindsight"].get_state()
        trainer.save(tmp_path)
    step, goal, batch = learned(batches)
    np.testing.assert_allclose(batch["returns"], 1001 * 0.5 ** (goal - step) - 2)
    with rlcore.restore(tmp_path, {"env": Arriving}) as trainer:
        np.testing.assert_equal(trainer.get_policy().addons["hindsight"].get_state(), state)


@pytest.mark.parametrize("met_at", [None, {LENGTH - 1, LENGTH}], ids=["never met", "held"])
def test_no_ending_is_inferred_from_crashes(met_at, batches):
    class Crashing(Walk):
        crash = 7

        def compute_reward(self, achieved, desired, info):
            is_own = not desired.any() and achieved[1] in (met_at or ())
            return 1000.0 * (is_own or np.array_equal(achieved, desired)) - 1

    train(ONE_STEP | {"env": Crashing})
    step, _, batch = learned(batches)
    np.testing.assert_array_equal(batch["discounts"] == 0, step == LENGTH)


def test_a_crash_keeps_its_penalty_and_its_ending_under_any_goal(batches):
    class Crashing(Walk):
        crash = 7

        def compute_terminated(self, achieved, desired, info):
            return False

    train(ONE_STEP | {"env": Crashing})
    step, goal, batch = learned(batches)
    np.testing.assert_array_equal(batch["rewards"], 1000 * (goal == step) - 1 - 7 * (step == 6))
    np.testing.assert_array_equal(batch["discounts"] == 0, step == 6)


def check_fuelled(batches):
    step, goal, batch = learned(batches)
    np.testing.assert_array_equal(
        batch["rewards"], np.where(goal == step, 200 * step - 0.5 * (step == 3), -1)
    )
    assert (goal == 3)[step == 3].any()
    batches.clear()


class Picklable(Fuelled):
    def told(self):
        return super().told() | {"engine": None}


@pytest.mark.parametrize(
    "config",
    [
        pytest.param({"env": Fuelled}, id="here"),
        pytest.param({"env": lambda: SyncVectorEnv([Fuelled] * 2, autoreset_mode="SameStep")}),
        pytest.param({"env": lambda: AsyncVectorEnv([Picklable] * 2)}, marks=pytest.mark.slow),
        pytest.param({"env": Fuelled, "num_workers": 2}, marks=pytest.mark.ray, id="remote"),
    ],
)
def test_the_info_reaches_compute_reward_also_after_a_resume(config, batches, tmp_path, caplog):
    with rlcore.build("DQN", ONE_STEP | config) as trainer:
        held = trainer.train()["info"]["replay_size"]
        trainer.save(tmp_path)
    check_fuelled(batches)
    with rlcore.restore(tmp_path, {"env": config["env"], "num_workers": 0}) as trainer:
        assert trainer.train()["info"]["replay_size"] > held + 100
    check_fuelled(batches)
    assert not caplog.text


class OnlyBatches(Fuelled):
    def pay(self, achieved, desired, info):
        return -1.0

    def compute_reward(self, achieved, desired, infos):
        steps = zip(achieved[:, :], desired, infos, strict=True)
        return [Fuelled.compute_reward(self, *step) for step in steps]


def test_a_function_may_take_batches_alone(batches):
    train(ONE_STEP | {"env": OnlyBatches})
    check_fuelled(batches)


def test_one_that_answers_a_batch_wrongly_is_asked_a_step_at_a_time(batches):
    class Misleading(Walk):
        def compute_reward(self, achieved, desired, info):
            return 1000.0 * np.all(achieved == desired) - np.ones(achieved.shape[:-1])

    train(ONE_STEP | {"env": Misleading})
    step, goal, batch = learned(batches)
    np.testing.assert_array_equal(batch["rewards"], 1000 * (goal == step) - 1)


@pytest.mark.parametrize(
    ("space", "more"),
    [
        (spaces.Discrete(5, start=-2), {}),
        (spaces.MultiDiscrete([[3, 4]], start=[[1, 7]]), {}),
        (spaces.MultiDiscrete([3, 4]), {"max_one_hot": 2}),
        (spaces.MultiBinary([2, 2]), {}),
        (spaces.Box(0, 255, (4, 4, 3), np.uint8), {}),
        (spaces.Dict(a=spaces.Discrete(2), b=spaces.Tuple([spaces.Box(0, 9, (1,), int)])), {}),
    ],
    ids=str,
)
def test_goals_come_as_the_environment_gave_them(space, more, batches):
    class Shaped(Walk):
        observation_space = spaces.Dict(achieved_goal=space, desired_goal=space)

        def shown(self):
            obs = self.observation_space.sample()
            given.update(spaces.flatten(space, x).tobytes() for x in obs.values())
            return obs

        def compute_reward(self, achieved, desired, info):
            assert achieved in space
            assert desired in space
            flat = [spaces.flatten(space, x).tobytes() for x in (achieved, desired)]
            assert given.issuperset(flat)
            return float(flat[0] == flat[1])

    given = set()
    Shaped.observation_space.seed(0)
    train(ONE_STEP | more | {"env": Shaped, "timesteps_per_iteration": 90})
    assert api.join(batches)["rewards"].mean() > 0.25


class Scaled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 10 * reward


def test_rewards_that_compute_reward_does_not_explain_are_pointed_out():
    (warning,) = train(CONFIG | {"wrappers": [Scaled]})["warnings"]
    assert "the reward is not what compute_reward gives" in warning


def test_new_rewards_are_clipped_as_the_others_are(batches):
    train(ONE_STEP | {"clip_rewards": True})
    step, goal, batch = learned(batches)
    np.testing.assert_array_equal(batch["rewards"], np.where(goal == step, 1, -1))


class Mute(Walk):
    compute_reward = None

    def pay(self, *_):
        return -1.0


class Unlike(Mute):
    observation_space = spaces.Dict(achieved_goal=PLACE, desired_goal=spaces.Discrete(2))

    def shown(self):
        return super().shown() | {"desired_goal": 0}

    def compute_reward(self, *_):
        return -1.0


@pytest.mark.parametrize(
    ("config", "problem", "is_said"),
    [
        ({"env": "CartPole-v1"}, "the observation has no achieved_goal", False),
        ({"env": Mute}, "the environment has no compute_reward", False),
        ({"env": Unlike}, "achieved_goal and desired_goal have spaces of different forms", True),
        ({"model": {"use_lstm": True}}, "the model has memory", True),
    ],
)
def test_where_it_cannot_work_auto_leaves_it_off_and_true_is_refused(
    config, problem, is_said, caplog
):
    with rlcore.build("DQN", CONFIG | config) as trainer:
        assert "hindsight" not in trainer.get_policy().addons
    assert caplog.text.count(problem) == is_said
    with pytest.raises(rlcore.ConfigError, match=f"hindsight cannot be on, as {problem}"):
        rlcore.build("DQN", CONFIG | config | {"hindsight": True})


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("future", "it takes true, false, a block"),
        (1, "it takes true, false, a block"),
        ({"shar": 1}, "Did you mean 'share'"),
        ({"share": 1.5}, "for share, input should be less than or equal to 1"),
        ({"strategy": "random"}, "for strategy, input should be 'future' or 'final'"),
    ],
)
def test_a_wrong_setting_is_named(value, message):
    with pytest.raises(rlcore.ConfigError, match=f"hindsight cannot be .*{message}"):
        rlcore.build("DQN", CONFIG | {"hindsight": value})


@pytest.mark.parametrize(
    ("pay", "more", "message"),
    [
        (lambda *_: np.nan, {}, "compute_reward must return one finite number"),
        (lambda *x: -float(callable(x[-1]["engine"])), {}, r"cannot keep the info's \['engine'\]"),
        (Fuelled.compute_reward, {"info_bytes": 8}, "Raise hindsight.info_bytes"),
    ],
)
def test_what_cannot_be_judged_or_kept_is_named(pay, more, message):
    env = type("Odd", (Fuelled,), {"compute_reward": pay, "pay": Mute.pay})
    with pytest.raises(rlcore.Error, match=message):
        train(CONFIG | {"env": env, "hindsight": more})


def test_false_turns_it_off_and_so_does_a_resume_of_a_run_without_the_plugin(
    batches, tmp_path, monkeypatch
):
    assert not train(CONFIG | {"hindsight": False})["warnings"]
    others = [x for x in host.installed_plugins() if x.name != "rlcore-hindsight"]
    with monkeypatch.context() as patch:
        patch.setattr(host, "installed_plugins", lambda: others)
        with pytest.raises(rlcore.ConfigError, match="pip install ./plugins/addons-hindsight"):
            rlcore.build("DQN", CONFIG | {"hindsight": True})
        (result,) = rlcore.run("DQN", CONFIG, {"training_iteration": 1}, out=tmp_path)
        assert "pip install ./plugins/addons-hindsight" in result["warnings"][0]
    with rlcore.restore(tmp_path, {"env": Walk}) as trainer:
        assert trainer.train()["info"]["replay_size"] > 200
    assert not learned(batches)[1].any()


def test_prefilled_steps_get_new_goals_too(batches):
    class Shown(api.AddOn):
        is_wanted = classmethod(lambda cls, settings: True)

        def prefill(self):
            yield steps

    config = ONE_STEP | {"env": Ending, "rollout_fragment_length": 50}
    with rlcore.build("DQN", config) as teacher:
        steps = {k: x for k, x in teacher.workers.sample()[0].items() if "hindsight" not in k}
    rlcore.register_addon("shown", Shown)
    train(config | {"seed": 1})
    step, goal, batch = learned(batches)
    assert np.isin(batch["obs/achieved_goal"][goal > 0, 0], steps["obs/achieved_goal"]).any()
    np.testing.assert_array_equal(batch["rewards"], 1000 * (goal == step) - 1)


def test_a_budget_charges_for_steps_under_their_new_goals(batches):
    pytest.importorskip("rlcore_budget")
    costly = type("Costly", (Walk,), {"told": lambda self: {"cost": 1}})
    train(ONE_STEP | {"env": costly, "cost_limit": 1})
    step, goal, batch = learned(batches[-1:])
    charged = 1000 * (goal == step) - 1 - batch["rewards"]
    assert charged.min() > 1e-3
    np.testing.assert_allclose(charged, charged[0], atol=1e-4)


def test_in_a_game_each_agent_gets_its_own_goals(batches):
    pytest.importorskip("rlcore_pettingzoo")
    from pettingzoo import ParallelEnv

    class Pair(ParallelEnv):
        metadata, possible_agents = {}, ["side_0", "side_1"]
        compute_reward = Fuelled.compute_reward

        def observation_space(self, agent):
            return Walk.observation_space

        def action_space(self, agent):
            return Walk.action_space

        def reset(self, seed=None, options=None):
            self.agents = self.possible_agents[:]
            self.envs = {x: Fuelled() for x in self.agents}
            return {k: x.reset()[0] for k, x in self.envs.items()}, {x: {} for x in self.agents}

        def step(self, actions):
            steps = {k: x.step(0) for k, x in self.envs.items()}
            self.agents = [k for k, step in steps.items() if not step[3]]
            return tuple({k: step[i] for k, step in steps.items()} for i in range(5))

    train(ONE_STEP | {"env": Pair})
    check_fuelled(batches)


class Bits(gymnasium.Env):
    def __init__(self, count):
        bits, self.count = spaces.MultiBinary(count), count
        self.observation_space = spaces.Dict(achieved_goal=bits, desired_goal=bits)
        self.action_space = spaces.Discrete(count)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.now, self.goal), self.t = self.np_random.integers(2, size=(2, self.count)), 0
        return {"achieved_goal": self.now, "desired_goal": self.goal}, {}

    def step(self, action):
        self.now, self.t = self.now ^ (np.arange(self.count) == action), self.t + 1
        met = self.compute_reward(self.now, self.goal, {})
        obs = {"achieved_goal": self.now, "desired_goal": self.goal}
        return obs, float(met), met, self.t == self.count, {}

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(-1)

    compute_terminated = compute_reward


@pytest.mark.learning
def test_dqn_at_its_defaults_flips_twelve_bits():
    config = {"env": partial(Bits, 12), "framework": "numpy", "seed": 0}
    testing.check_learning("DQN", config, 0.8, 80_000, greedy_episodes=50)
