"""Environments written in JAX: how they are named, sampled, and used with the other features."""

from typing import NamedTuple

import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnasium import spaces as gym
from gymnax.environments import environment, spaces

import rlcore
from rlcore import ConfigError, EnvError, api
from rlcore.testing import REFERENCE
from rlcore_jax_envs import Functions, JaxVectorEnv, codecs
from rlcore_ppo import PPO

SMALL = {"framework": "jax", "seed": 0, "num_envs_per_worker": 4, "rollout_fragment_length": 16}
SMALL |= {"model": {"fcnet_hiddens": [8]}}
QUICK = SMALL | {"train_batch_size": 64, "sgd_minibatch_size": 64, "num_sgd_iter": 2}
LSTM = {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 5, "fcnet_hiddens": [8]}
LSTM |= {"lstm_use_prev_action": True, "lstm_use_prev_reward": True}


@struct.dataclass
class State:
    place: int
    time: int


@struct.dataclass
class Params:
    length: int = 3
    pay: float = 2.0
    tick: float = 1.0
    max_steps_in_episode: int = 5


class Corridor(environment.Environment):
    """Action 1 moves on, and the end pays. Action 2 is masked, and the end allows nothing."""

    def __init__(self, toll=0.0):
        self.toll = toll

    @property
    def default_params(self):
        return Params()

    def reset_env(self, key, params):
        return self.get_obs(State(0, 0), params), State(0, 0)

    def step_env(self, key, state, action, params):
        state = State(state.place + (action == 1), state.time + 1)
        arrived = state.place >= params.length
        done = arrived | (state.time >= params.max_steps_in_episode)
        info = {"is_success": arrived, "place": state.place}
        return self.get_obs(state, params), state, params.pay * arrived - self.toll, done, info

    def get_obs(self, state, params):
        mask = jnp.array([1.0, 1.0, 0.0]) * (state.place < params.length)
        return {"place": state.place, "clock": state.time * params.tick, "action_mask": mask}

    def action_space(self, params):
        return spaces.Discrete(3)

    def observation_space(self, params):
        parts = {"place": spaces.Discrete(6), "clock": spaces.Box(0, 99, (1,))}
        return spaces.Dict(parts | {"action_mask": spaces.Box(0, 1, (3,))})


def source_of(trainer):
    return trainer.workers.local_worker().source


def sampled(algorithm, env, config, count=2, compiled=True):
    with rlcore.build(algorithm, SMALL | config, env) as trainer:
        fragments = [trainer.workers.sample()[0] for _ in range(count)]
        assert source_of(trainer).is_compiled == compiled
        return fragments, trainer.workers.episodes.summary()


def said(caplog):
    return [x.getMessage() for x in caplog.records if x.name == "rlcore"]


GREEDY = {"exploration_config": {"initial_epsilon": 0, "final_epsilon": 0}}
NOISY = {"noisy": True, "exploration_config": {"type": "SoftQ", "temperature": 1e-9}}


@pytest.mark.parametrize(
    ("algorithm", "env", "config"),
    [
        ("PPO", Corridor, {"model": LSTM, "clip_rewards": 1.5, "info_keys": ["place"]}),
        ("PPO", "gymnax/CartPole-v1", {}),
        ("DQN", "gymnax/CartPole-v1", GREEDY | {"env_config": {"max_episode_steps": 9}}),
        ("SAC", "gymnax/Pendulum-v1", {"env_config": {"max_steps_in_episode": 7}, "n_step": 3}),
        ("PQN", Corridor, GREEDY),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("IMPALA", Corridor, {"max_one_hot": 2}),
                ("PPO", "gymnax/Breakout-MinAtar", {"model": {"conv_filters": [[4, 3, 1]]}}),
                ("PPO", "jumanji/Snake-v1", {}),
                ("PQN", "gymnax/Breakout-MinAtar", GREEDY),
                ("SAC", Corridor, {}),
                ("TD3", "gymnax/Pendulum-v1", {"env_config": {"max_steps_in_episode": 7}}),
                ("DQN", Corridor, {"exploration_config": {"type": "SoftQ"}}),
            ]
        ),
    ],
)
def test_a_compiled_fragment_is_the_one_that_single_steps_give(algorithm, env, config):
    ours, episodes = sampled(algorithm, env, config)
    plain, expected = sampled(algorithm, env, config | {"native_vector_env": False}, compiled=False)
    assert (
        episodes == expected
        or episodes["episodes_total"] == expected["episodes_total"] == 0
        or (
            episodes["episode_reward_mean"] == pytest.approx(expected["episode_reward_mean"], 1e-4)
            and episodes["custom_metrics"] == expected["custom_metrics"]
        )
    )
    for fragment, reference in zip(ours, plain, strict=True):
        assert fragment.keys() == reference.keys()
        for key, column in reference.items():
            assert fragment[key].dtype == column.dtype, key
            np.testing.assert_allclose(fragment[key], column, 1e-3, 1e-4, err_msg=key)


def test_conversions_on_tensors_are_the_cores():
    actions = gym.Dict(
        push=gym.Box(-3, 5, (2,)),
        gear=gym.MultiDiscrete([2, 3], start=[1, -1]),
        lamps=gym.MultiBinary(2),
        count=gym.Box(0, 9, (1,), np.int32),
    )
    observations = gym.Tuple([gym.Discrete(3, start=2), gym.Box(0, 255, (9, 9, 3), np.uint8)])
    settings = api.resolve_settings(PPO.settings, {"model": LSTM, "clip_rewards": True})
    found = api.Spaces(observations, actions, settings)
    stored = found.actions.encode([actions.sample() for _ in range(8)])
    stored[:, -found.actions.num_reals :] *= 2.01  # Past the bounds, and never half way.
    taken = found.actions.nest.build(found.actions.decode(stored))
    for key, values in codecs.decoded(found, jnp.asarray(stored)).items():
        np.testing.assert_allclose(values, taken[key], atol=1e-5)
    rewards = np.linspace(-2, 2, 8, dtype=np.float32)
    previous = codecs.previous(found, settings, jnp.asarray(stored), jnp.asarray(rewards))
    np.testing.assert_allclose(previous, found.previous(8, stored, rewards), atol=1e-6)
    seen = gymnasium.vector.utils.batch_space(observations, 8).sample()
    columns = codecs.columns(found, jax.tree.map(jnp.asarray, seen))
    np.testing.assert_equal(jax.device_get(columns), found.observations.encode(seen))


def test_a_time_limit_keeps_its_last_observation_and_is_no_real_end():
    (fragment,), _ = sampled("IMPALA", Corridor, {"rollout_fragment_length": 200}, 1)
    place, clock = fragment["obs/place"][1:].argmax(-1), fragment["obs/clock"][1:, :, 0]
    valid = fragment["valid"]
    np.testing.assert_equal(fragment["terminated"], valid & (place == 3))
    np.testing.assert_equal(fragment["truncated"], valid & (clock == 5) & (place < 3))
    assert fragment["truncated"].any()
    assert (fragment["terminated"] & (clock == 5)).any()
    assert set(fragment["actions"][valid]) == {0, 1}


def test_epsilon_follows_its_schedule_and_the_mask():
    falling = {"initial_epsilon": 1, "final_epsilon": 0.2, "epsilon_timesteps": 10}
    config = {"exploration_config": falling, "rollout_fragment_length": 500, "n_step": 1}
    with rlcore.build("DQN", SMALL | config, Corridor) as trainer:
        for expected in (0.5, 0.1):
            (fragment,) = trainer.workers.sample()
            best = trainer.get_policy().evaluate_batch(fragment)["q_values"][:-1].argmax(-1)
            others = (fragment["actions"] != best)[fragment["valid"]]
            assert others.mean() == pytest.approx(expected, abs=0.04)
            assert fragment["actions"][fragment["valid"]].max() == 1
        assert source_of(trainer).is_compiled


def test_training_never_steps_from_python_and_compiles_once_for_a_schedule(caplog):
    traced = []

    class Counted(Corridor):
        def step_env(self, *arguments):
            traced.append(1)
            return super().step_env(*arguments)

    config = QUICK | {"env_schedule": {"pay": [[0, 1.0], [100, 9.0]]}}
    config |= {"metrics_num_episodes_for_smoothing": 5, "lr_schedule": [[0, 1e-3], [100, 0]]}
    with rlcore.build("PPO", config, Counted) as trainer:
        first, calls = trainer.train(), len(traced)
        *_, last = (trainer.train() for _ in range(3))
        assert (first["episode_reward_max"], last["episode_reward_max"]) == (1, 9)
        assert last["info"]["learner"]["default_policy"]["cur_lr"] == 0
        assert last["success_rate"] > 0
        assert len(traced) == calls
        trainer.workers.foreach_env(lambda env: setattr(env, "length", 1))
        assert trainer.train()["episode_len_mean"] < 4 < last["episode_len_mean"] + 0.5
    assert not said(caplog)


@pytest.mark.parametrize(
    ("env", "config"),
    [
        (Corridor, {"toll": 0.5, "pay": 7, "length": 0}),
        (lambda config: Corridor(config["fee"]), {"fee": 0.5, "pay": 7, "length": 0}),
        (lambda: (Corridor(0.5), Params(length=0, pay=7.0)), {}),
    ],
)
def test_env_config_reaches_the_constructor_and_the_parameters(env, config):
    with rlcore.build("PPO", SMALL | {"env_config": config}, env) as trainer:
        (vector,) = source_of(trainer).environments()
        vector.reset(seed=0)
        assert vector.step(np.zeros(4, int))[1].tolist() == [6.5] * 4


@pytest.mark.parametrize(
    ("env", "config", "message"),
    [
        ("gymnax/CartPol-v1", {}, "gymnax has no environment 'CartPol-v1'.*CartPole-v1"),
        ("gymnax/CartPole-v1", {"gravty": 1}, "no parameter 'gravty'.*gravity"),
        ("gymnax/CartPole-v1", {"gravity": "low"}, "gravity must be a number"),
        ("gymnax/CartPole-v1", {"max_episode_steps": 0}, "max_episode_steps cannot be 0"),
        (lambda: gymnax.wrappers.LogWrapper(Corridor()), {}, "give the environment under it"),
    ],
)
def test_mistakes_are_named(env, config, message):
    import gymnax.wrappers  # noqa: F401

    with pytest.raises(ConfigError, match=message):
        rlcore.build("PPO", SMALL | {"env_config": config}, env)


@pytest.mark.parametrize(
    ("key", "message"), [("tick", r"observation\['clock'\] holds NaN"), ("pay", "a reward is NaN")]
)
def test_a_nan_is_an_error_that_names_the_environment(key, message):
    with pytest.raises(EnvError, match=f"Corridor on worker 0: {message}"):
        sampled("IMPALA", Corridor, {"env_config": {key: float("nan")}})


class First(api.Exploration):
    def act(self, distribution, timestep, rng):
        return np.zeros(4, np.int64), np.zeros(4, np.float32)


class InNumpy(api.Exploration):
    def choose(self, distribution, level, rng):
        return np.asarray(distribution.mode()), np.zeros(4, np.float32)


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"framework": "numpy"}, "framework is numpy"),
        ({"callbacks": {"on_episode_step": lambda episode: None}}, "a callback follows each step"),
        ({"wrappers": ["gymnasium.wrappers.vector:RecordEpisodeStatistics"]}, "it has wrappers"),
        ({"exploration_config": {"type": First}}, "First has `act` in place of `choose`"),
        ({"exploration_config": {"type": InNumpy}}, "acting cannot be traced"),
    ],
)
def test_what_cannot_be_compiled_runs_step_by_step_and_says_why_once(config, reason, caplog):
    _, episodes = sampled("IMPALA", Corridor, config, compiled=False)
    assert episodes["episodes_total"] >= 20
    (line,) = said(caplog)
    assert reason in line
    assert "\n" not in line


def test_a_strangers_algorithm_keeps_the_compiled_fragment_beside_its_numpy_postprocess():
    doubled = REFERENCE.with_updates(
        name="Doubled", postprocess=lambda x, policy: x | {"rewards": np.multiply(x["rewards"], 2)}
    )
    (fragment,), _ = sampled(doubled, Corridor, {}, 1)
    assert set(fragment["rewards"].ravel()) == {0, 4}


def test_an_add_on_gets_each_steps_info():
    with rlcore.build("IMPALA", SMALL, Corridor) as trainer:
        source_of(trainer).keep("default_policy", ["info/place", "episode"])
        (fragment,) = trainer.workers.sample()
    after = fragment["obs/place"][1:].argmax(-1)
    np.testing.assert_equal(fragment["info/place"], after * fragment["valid"])
    assert len(np.unique(fragment["episode"])) == fragment["episode_start"][:-1].sum()


def test_another_librarys_functions_are_compiled_too():
    def step(key, state, action, changed):
        return state, state, 1.0, False, False, {}

    functions = Functions(gym.Box(0, 1, (2,)), gym.Discrete(2), lambda *_: (jnp.ones(2),) * 2, step)
    _, episodes = sampled("IMPALA", lambda config: JaxVectorEnv(functions, config.num_envs, 3), {})
    assert episodes["episode_reward_mean"] == 3


def test_jumanji_tells_a_time_limit_by_its_discount_and_masks_whole_combinations():
    import jumanji
    from jumanji import specs, types

    class Seen(NamedTuple):
        action_mask: jax.Array

    class Dial(jumanji.Environment):
        """It allows (0, 2), which ends the episode, and (1, 0), which runs out of time."""

        seen = Seen(jnp.array([[False, False, True], [True, False, False]]))
        mask = specs.BoundedArray((2, 3), bool, False, True)
        observation_spec = specs.Spec(Seen, "seen", action_mask=mask)
        action_spec = specs.MultiDiscreteArray(jnp.array([2, 3]))

        def reset(self, key):
            return key, types.restart(self.seen)

        def step(self, state, action):
            reward = action[1].astype(float)
            ends = types.truncation, types.termination
            return state, jax.lax.cond(action[0] == 1, *ends, reward, self.seen)

    (fragment,), _ = sampled("IMPALA", Dial, {}, 1)
    valid = fragment["valid"]
    found = zip(*(fragment[x][valid] for x in ("rewards", "terminated", "truncated")), strict=True)
    assert set(found) == {(2, True, False), (0, False, True)}


def test_a_run_on_two_fake_devices_evaluates_and_resumes_on_another_backend(tmp_path):
    config = QUICK | {"num_gpus": 2, "_fake_gpus": True}
    with rlcore.build("PPO", config, "gymnax/CartPole-v1") as trainer:
        steps = trainer.train()["timesteps_total"]
        assert source_of(trainer).is_compiled
        score, path = trainer.evaluate(6, seed=1), trainer.save(tmp_path)
    with rlcore.restore(path, {"framework": "numpy", "num_gpus": 0}) as trainer:
        assert trainer.evaluate(6, seed=1) == score
        assert trainer.train()["timesteps_total"] > steps


@pytest.mark.slow
def test_noisy_layers_draw_anew_for_each_step():
    (fragment,), _ = sampled("DQN", Corridor, NOISY | {"rollout_fragment_length": 100}, 1)
    firsts = fragment["actions"][fragment["obs/clock"][:-1, :, 0] == 0]
    assert set(firsts) == {0, 1}


@pytest.mark.slow
def test_the_commands_train_on_a_remote_worker_evaluate_and_export(cli):
    line = "train PPO --env gymnax/CartPole-v1 --framework jax --out run --set num_workers=1"
    done = cli(line, "--stop", "training_iteration=2")
    assert "a step at a time" not in done.stdout + done.stderr
    cli("evaluate run --episodes 3")
    cli("export run --out policy.onnx")
    assert (cli.folder / "policy.onnx").stat().st_size


def reaches(algorithm, env, config, target, steps):
    with rlcore.build(algorithm, {"framework": "jax", "seed": 0} | config, env) as trainer:
        while (result := trainer.train())["timesteps_total"] < steps:
            if result["episode_reward_mean"] >= target:
                break
        assert source_of(trainer).is_compiled
    return result["episode_reward_mean"] >= target


@pytest.mark.learning
@pytest.mark.parametrize(
    ("algorithm", "env", "config", "target", "steps"),
    [
        ("PPO", "gymnax/Acrobot-v1", {}, -100, 300_000),
        ("PPO", "gymnax/MemoryChain-bsuite", {"model": {"use_lstm": True}}, 0.9, 200_000),
        ("PPO", "jumanji/Snake-v1", {"env_config": {"num_rows": 6, "num_cols": 6}}, 5, 500_000),
        ("IMPALA", "gymnax/CartPole-v1", {}, 450, 1_500_000),
        ("DQN", "gymnax/CartPole-v1", {}, 200, 150_000),
        ("SAC", "gymnax/Pendulum-v1", {"metrics_num_episodes_for_smoothing": 10}, -300, 20_000),
    ],
)
def test_it_learns_at_the_defaults(algorithm, env, config, target, steps):
    assert reaches(algorithm, env, config, target, steps)


@pytest.mark.gpu(1)
@pytest.mark.parametrize("framework", ["jax"])
def test_a_gpu_samples_and_learns(framework):
    with rlcore.build("PPO", QUICK | {"num_gpus": 1}, Corridor) as trainer:
        trainer.train()
        assert {x.platform for x in source_of(trainer)._row.envs.ended.devices()} == {"gpu"}
    assert reaches("PPO", "gymnax/CartPole-v1", {"num_gpus": 1}, 200, 150_000)
