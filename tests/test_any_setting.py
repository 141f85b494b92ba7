"""Every numeric setting at and past its limits, drawn from the settings' own declarations."""

import math
import operator
import typing

import pytest
from hypothesis import given, strategies as st

import rlcore
import rlcore.testing
from rlcore._base.nests import set_dotted
from rlcore._config.names import find_algorithm
from rlcore.api import resolve_settings

ALGORITHMS = ["PPO", "IMPALA", "DQN", "APEX", "SAC", "TD3", "BC", "APPO", "R2D2", "PQN", "MARWIL"]
LIMITS = {"gt": operator.gt, "ge": operator.ge, "lt": operator.lt, "le": operator.le}


def parts(annotation):
    yield annotation
    if typing.get_origin(annotation) not in (list, dict, tuple):
        for inner in (*typing.get_args(annotation), *getattr(annotation, "metadata", ())):
            yield from parts(inner)


def numeric(name):
    """(key, whether it is whole, its limits) of each numeric setting."""
    schema = find_algorithm(name).settings
    for key, field, _ in schema.walk():
        found = [*parts(field.annotation), *field.metadata]
        if (int in found or float in found) and key not in schema.refused:
            limits = {
                k: x for part in found for k in LIMITS if (x := getattr(part, k, None)) is not None
            }
            yield key, float not in found, limits


def edges(is_whole, limits):
    step = 1 if is_whole else 1e-9
    near = [limit + side for limit in limits.values() for side in (-step, 0, step)]
    return [*near, -1, 0, 10**12, 10**30, 10**400, math.inf, -math.inf, math.nan, *[0.5] * is_whole]


def is_inside(value, is_whole, limits):
    fits = value == value and value != 10**400 and not (is_whole and isinstance(value, float))
    return fits and all(LIMITS[kind](value, limit) for kind, limit in limits.items())


def layer(key, value):
    set_dotted(found := {}, key, value)
    return found


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_number_has_a_lower_limit_and_is_refused_by_name_past_its_limits(name):
    settings = list(numeric(name))
    assert len(settings) > 20
    for key, is_whole, limits in settings:
        assert limits.keys() & {"gt", "ge"} or key in ("target_entropy", "v_min", "v_max"), key
        for value in edges(is_whole, limits):
            means_false = (key, value) in (("clip_rewards", 0), ("sigma0", -1))
            if not is_inside(value, is_whole, limits) and not means_false:
                with pytest.raises(rlcore.ConfigError, match=key.rpartition(".")[2]):
                    resolve_settings(find_algorithm(name).settings, layer(key, value))


PROCESSES = ("num_workers", "evaluation_num_workers", "num_aggregation_workers")
AMOUNTS_OF_WORK = ("timesteps_per_iteration", "min_iter_time_s", "num_sgd_iter")
AMOUNTS_OF_WORK += ("training_intensity", "optimizer.grads_per_step")
CASES = [
    (name, key, value)
    for name in ALGORITHMS
    for key, is_whole, limits in numeric(name)
    for value in dict.fromkeys(edges(is_whole, limits))
    if is_inside(value, is_whole, limits)
    and not (key in PROCESSES and value > 0)
    and not (key == "optimizer.num_replay_buffer_shards" and value > 10)
    and not (key in AMOUNTS_OF_WORK and 1 < value < math.inf)
]
TAKERS = {case[1:]: [x for x in CASES if x[1:] == case[1:]] for case in CASES}
THREE_OF_EACH = [case for cases in TAKERS.values() for case in cases[::3]]


def small(name):
    config = {"framework": "numpy", "seed": 0, "num_workers": 0, "model": {"fcnet_hiddens": [8]}}
    config |= {"timesteps_per_iteration": 16, "min_iter_time_s": 0, "num_gpus": 0}
    if name in ("BC", "MARWIL"):
        return config | {
            "env": "CartPole-v1",
            "input": {"obs": [[0.1] * 4] * 40, "actions": [0, 1] * 20, "rewards": [1] * 40},
        }
    config |= {"env": "Pendulum-v1" if name in ("SAC", "TD3") else "CartPole-v1"}
    config |= {"train_batch_size": 16, "num_envs_per_worker": 2}
    if name not in ("PPO", "IMPALA", "APPO"):
        config |= {"learning_starts": 8, "buffer_size": 1000, "training_intensity": 2}
    return config


def check_runs_or_is_refused(name, key, value):
    config = small(name)
    set_dotted(config, key, value)
    try:
        with rlcore.build(name, config) as trainer:
            result = [trainer.train() for _ in range(2)][-1]
            weights = trainer.get_policy().get_weights()
    except rlcore.NonFiniteError:
        assert value > 1e5 or 0 < value < 1e-6
    except rlcore.ConfigError as error:
        assert key.rpartition(".")[2] in str(error)
    else:
        assert result["timesteps_total"] > 0
        assert all((x == x).all() for x in weights.values())


@given(st.sampled_from(CASES))
def test_a_number_within_its_limits_runs_or_is_refused_by_name(case):
    check_runs_or_is_refused(*case)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "key", "value"), THREE_OF_EACH, ids=lambda x: str(x)[:30])
def test_every_such_number(name, key, value):
    check_runs_or_is_refused(name, key, value)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("PPO", "model.fcnet_hiddens", [10**6, 10**6]),
        ("PPO", "model.fcnet_hiddens", [10**13]),
        ("PPO", "num_envs_per_worker", 10**9),
        ("PPO", "train_batch_size", 10**12),
        ("IMPALA", "rollout_fragment_length", 10**12),
        ("DQN", "train_batch_size", 10**12),
        ("APEX", "learner_queue_size", 10**12),
        ("BC", "batch_size", 10**12),
        ("IMPALA", "num_workers", 10**5),
    ],
)
def test_a_size_that_cannot_fit_is_refused_with_the_figure(name, key, value):
    set_dotted(config := small(name), key, value)
    with pytest.raises(rlcore.ConfigError, match=rf"about [\d,.]+ GB of memory.*{key}"):
        rlcore.build(name, config)


def test_heavy_environments_are_refused_once_the_first_have_shown_their_size():
    made = []

    def make():
        made.append(env := rlcore.testing.RandomEnv())
        env.ballast = b"x" * 10**6
        return env

    with pytest.raises(rlcore.ConfigError, match="10,000,000 environments would need"):
        rlcore.build("PPO", small("PPO") | {"env": make, "num_envs_per_worker": 10**7})
    assert len(made) < 2000
