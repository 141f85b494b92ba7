import gymnasium
import pytest
from gymnasium import spaces

import rlcore
from rlcore.api import read_preset
from rlcore.testing import CueEnv, MatchEnv, PixelEnv, check_learning, check_units, killing
from rlcore_impala import IMPALA

SEEDS = range(5)


@pytest.fixture(scope="module", autouse=True)
def no_ray_left():
    yield
    rlcore.shutdown()


@pytest.mark.parametrize("rule", ["adam", "rmsprop"])
def test_it_learns_cartpole(backend, rule):
    check_learning(
        IMPALA, {"env": "CartPole-v1", "framework": backend, "opt_type": rule}, 150, 300_000
    )


def test_it_learns_in_any_units():
    check_units(IMPALA, {"env": "CartPole-v1", "framework": "numpy"}, 150, 100_000)


TAXI = max(name for name in gymnasium.registry if name.startswith("Taxi-"))


@pytest.mark.parametrize(
    "config", [{"env": TAXI}, {"env": "CartPole-v1", "model": {"fcnet_hiddens": [128, 128]}}]
)
def test_a_large_network_trains(backend, config):
    with rlcore.build(IMPALA, config | {"framework": backend}) as trainer:
        assert trainer.train()["info"]["num_updates"] >= 3


def test_it_learns_box_actions(backend):
    config = {"env": MatchEnv, "env_config": {"action_space": spaces.Box(0, 4, (1,))}}
    check_learning(IMPALA, config | {"framework": backend}, 0.8, 100_000, greedy_episodes=20)


def test_it_learns_from_pixels(framework):
    check_learning(IMPALA, {"env": PixelEnv, "framework": framework}, 0.95, 50_000)


def test_a_cue_is_remembered_with_an_lstm(backend):
    config = {"env": CueEnv, "framework": backend, "model": {"use_lstm": True, "max_seq_len": 8}}
    check_learning(IMPALA, config, 0.9, 150_000)


def test_without_an_lstm_the_cue_stays_at_chance():
    config = {"framework": "numpy", "seed": 0, "metrics_num_episodes_for_smoothing": 2000}
    results = rlcore.run(IMPALA, config, {"timesteps_total": 60_000}, env=CueEnv)
    assert results[-1]["episode_reward_mean"] == pytest.approx(0.5, abs=0.06)


def reaches(bar, out, **config):
    """Whether a run gets to `bar`, and what its saved policy then averages."""
    results = rlcore.run(
        IMPALA, config, {"episode_reward_mean": bar, "timesteps_total": 1e6}, out=out
    )
    with rlcore.restore(out, {"num_workers": 0}) as trainer:
        score = trainer.evaluate(20)["episode_reward_mean"]
    print(config, results[-1]["timesteps_total"], results[-1]["episode_reward_mean"], score)
    return results[-1]["episode_reward_mean"] >= bar, score


@pytest.mark.learning
@pytest.mark.parametrize(("workers", "needed"), [(0, 5), pytest.param(2, 4, marks=pytest.mark.ray)])
def test_the_defaults_solve_cartpole(backend, workers, needed, tmp_path):
    config = {"env": "CartPole-v1", "framework": backend, "num_workers": workers}
    runs = [reaches(450, tmp_path / str(seed), seed=seed, **config) for seed in SEEDS]
    assert sum(reached and score >= 400 for reached, score in runs) >= needed


@pytest.mark.learning
@pytest.mark.parametrize(("workers", "needed"), [(0, 5), pytest.param(2, 4, marks=pytest.mark.ray)])
def test_the_defaults_solve_acrobot(workers, needed, tmp_path):
    config = {"env": "Acrobot-v1", "framework": "numpy", "num_workers": workers}
    assert sum(reaches(-100, tmp_path / str(s), seed=s, **config)[0] for s in SEEDS) >= needed


@pytest.mark.learning
@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.ray)])
def test_cartpole_stays_solved_for_a_million_steps(workers):
    config = {"env": "CartPole-v1", "framework": "numpy", "num_workers": workers}
    runs = [rlcore.run(IMPALA, config | {"seed": seed}, {"timesteps_total": 1e6}) for seed in SEEDS]
    print(ends := [results[-1]["episode_reward_mean"] for results in runs])
    assert sum(end >= 400 for end in ends) >= 4


@pytest.mark.learning
def test_the_continuous_preset_solves_pendulum():
    config = read_preset(IMPALA, "continuous").config | {"env": "Pendulum-v1", "framework": "numpy"}
    print(check_learning(IMPALA, config, -250, 1_000_000)["timesteps_total"])


@pytest.mark.faults
@pytest.mark.ray
@pytest.mark.parametrize("role", ["worker", "aggregator"])
def test_it_solves_cartpole_while_actors_are_killed(role):
    config = {"framework": "numpy", "seed": 0, "num_workers": 2, "num_aggregation_workers": 1}
    with rlcore.build(IMPALA, config | {"native_vector_env": False}, "CartPole-v1") as trainer:
        kills = killing(trainer, role, every_s=3)
        while (result := trainer.train())["episode_reward_mean"] < 450 or kills() < 3:
            assert result["timesteps_total"] < 3_000_000
    assert result["num_worker_restarts"] >= kills() - 1
