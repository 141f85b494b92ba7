import numpy as np
import pytest
from gymnasium import spaces

from rlcore import ConfigError
from rlcore.api import (
    Categorical,
    EpsilonGreedy,
    ExplorationContext,
    PerWorkerEpsilonGreedy,
    Settings,
    SoftQ,
    Spaces,
    numpy_ops,
)

DRAWS = 40_000


def context(action_space=None, **place):
    found = Spaces(spaces.Box(0, 1, (1,)), action_space or spaces.Discrete(4), Settings())
    return ExplorationContext(found, **place)


def values(count, mask=None):
    q = np.tile(np.array([0, 1, 3, 2], np.float32), (count, 1))
    return Categorical(numpy_ops, q, None if mask is None else np.tile(mask, (count, 1)))


def assert_draws(exploration, expected, *, mask=None, timestep=0):
    """The actions have these shares, and each comes with the logarithm of its own."""
    actions, logp = exploration.act(values(DRAWS, mask), timestep, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(actions, minlength=4) / DRAWS, expected, atol=0.01)
    np.testing.assert_allclose(np.exp(logp), np.array(expected)[actions], rtol=1e-3)
    assert logp.dtype == np.float32


@pytest.mark.parametrize(
    ("timestep", "epsilon"), [(0, 1), (100, 1), (600, 0.6), (1100, 0.2), (10**9, 0.2)]
)
def test_epsilon_falls_linearly_after_the_warm_up(timestep, epsilon):
    options = {"final_epsilon": 0.2, "epsilon_timesteps": 1000, "warmup_timesteps": 100}
    expected = np.full(4, epsilon / 4) + (1 - epsilon) * np.eye(4)[2]
    assert_draws(EpsilonGreedy(context(), **options), expected, timestep=timestep)


def test_neither_random_nor_greedy_actions_break_the_mask():
    exploration = EpsilonGreedy(context(), final_epsilon=0.6, epsilon_timesteps=0)
    assert_draws(exploration, [0.2, 0.2, 0, 0.6], mask=[1, 1, 0, 1])


def test_eight_workers_have_the_ladder_of_the_paper_and_the_last_three_report():
    places = [context(worker_index=i, num_workers=8, num_envs=2) for i in range(1, 9)]
    workers = [PerWorkerEpsilonGreedy(place) for place in places]
    ladder = [0.4, 0.16, 0.064, 0.0256, 0.01024, 0.004096, 0.001638, 0.000655]
    np.testing.assert_allclose([w.epsilons for w in workers], np.c_[ladder, ladder], rtol=1e-3)
    assert [w.reported().tolist() for w in workers] == [[False] * 2] * 5 + [[True] * 2] * 3
    assert_draws(workers[1], [0.04, 0.04, 0.88, 0.04])


@pytest.mark.parametrize("workers", [0, 1])
def test_a_lone_worker_spreads_the_ladder_over_its_environments(workers):
    ladder = PerWorkerEpsilonGreedy(context(worker_index=workers, num_workers=workers, num_envs=8))
    np.testing.assert_allclose(ladder.epsilons, 0.4 ** np.arange(1, 9))
    assert ladder.reported().tolist() == [False] * 5 + [True] * 3
    rng = np.random.default_rng(0)
    missed = np.mean([ladder.act(values(8), 0, rng)[0] != 2 for _ in range(2000)], axis=0)
    np.testing.assert_allclose(missed, 0.75 * ladder.epsilons, atol=0.03)

    single = PerWorkerEpsilonGreedy(context(worker_index=workers, num_workers=workers))
    assert single.epsilons.tolist() == [0.4]
    assert single.reported().all()


def test_soft_q_draws_from_the_softmax_of_the_allowed_values():
    weights = np.exp(np.array([0, 1, 3, 2]) / 2) * [1, 0, 1, 1]
    assert_draws(SoftQ(context(), temperature=2), weights / weights.sum(), mask=[1, 0, 1, 1])
    assert_draws(SoftQ(context(), temperature=1e-12), [0, 0, 0, 1], mask=[1, 1, 0, 1])


@pytest.mark.parametrize("kind", [EpsilonGreedy, PerWorkerEpsilonGreedy, SoftQ])
def test_box_actions_are_refused_by_name(kind):
    with pytest.raises(ConfigError, match=f"{kind.__name__} needs Discrete actions, not Box"):
        kind(context(spaces.Box(-1, 1, (1,))))


@pytest.mark.parametrize(
    ("kind", "option", "value"),
    [
        (EpsilonGreedy, "final_epsilon", 1.5),
        (EpsilonGreedy, "initial_epsilon", True),
        (EpsilonGreedy, "epsilon_timesteps", "soon"),
        (PerWorkerEpsilonGreedy, "alpha", float("nan")),
        (SoftQ, "temperature", 0),
    ],
)
def test_an_impossible_option_is_refused_by_name(kind, option, value):
    with pytest.raises(ConfigError, match=f"exploration_config.{option} must be"):
        kind(context(), **{option: value})
