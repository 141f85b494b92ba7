"""A loss that keeps state gives the plain call's numbers, whatever the backend compiles."""

import dataclasses
import itertools
import os
import types
from functools import partial

import numpy as np
import pytest

import rlcore
from rlcore._config.names import find_algorithm
from rlcore._policy.reach import Reach
from rlcore.testing import REFERENCE, RandomEnv, first_batches

CALLS = 0
PLAIN_LOSS = REFERENCE.objectives(REFERENCE.settings())[0].loss
CONFIG = {"env": RandomEnv, "seed": 0, "model": {"fcnet_hiddens": [8]}}


def in_a_closure():
    calls = 0

    def count():
        nonlocal calls
        return (calls := calls + 1)

    return count


def in_a_global():
    def count():
        global CALLS
        return (CALLS := CALLS + 1)

    globals()["CALLS"] = 0
    return count


class OnAnObject:
    calls = 0

    def __call__(self):
        self.calls += 1
        return self.calls


class InASlot:
    __slots__ = ("calls",)

    def __call__(self):
        self.calls = getattr(self, "calls", 0) + 1
        return self.calls


def in_a_list():
    seen = []
    return lambda: seen.append(0) or len(seen)


def in_an_array():
    calls = np.zeros(1)
    return lambda: np.add(calls, 1, out=calls)[0]


def in_an_iterator():
    return partial(next, itertools.count(1))


def at_random():
    rng = np.random.default_rng(0)
    return lambda: rng.integers(20)


def counting_loss(*arguments):
    global CALLS
    CALLS += 1
    return PLAIN_LOSS(*arguments)


def with_term(count):
    """The reference algorithm, whose loss changes its sign once `count()` has passed 10."""

    def objectives(settings):
        (objective,) = REFERENCE.objectives(settings)

        def loss(*arguments):
            found = objective.loss(*arguments)
            return found._replace(value=-found.value) if count() > 10 else found

        return [dataclasses.replace(objective, loss=loss)]

    return REFERENCE.with_updates(objectives=objectives)


def losses(algorithm, config, between=lambda step: None):
    (batch,) = first_batches(REFERENCE, CONFIG | {"framework": "numpy"})
    with rlcore.build(algorithm, CONFIG | config) as trainer:
        learn = trainer.get_policy().learn_on_batch
        return [between(step) or learn(batch).metrics["total_loss"] for step in range(20)]


@pytest.mark.parametrize("framework", ["torch", "tf"])
@pytest.mark.parametrize(
    "make",
    [
        *(in_a_closure, in_a_global, OnAnObject, InASlot),
        *(in_a_list, in_an_array, in_an_iterator, at_random),
    ],
)
def test_a_term_that_switches_on_does_so_on_time(make, framework, caplog):
    plain = losses(with_term(make()), {"framework": framework, "compile": False})
    assert not caplog.records
    assert losses(with_term(make()), {"framework": framework}) == plain
    assert plain != losses(with_term(int), {"framework": framework, "compile": False})
    (said,) = caplog.messages
    assert "plain call" in said


@pytest.mark.parametrize("framework", ["torch", "tf"])
def test_a_switch_that_is_set_from_outside_acts_at_once_and_costs_no_warning(framework, caplog):
    def run(compile):
        box = types.SimpleNamespace(level=0)

        def between(step):
            box.level = 11 * (step >= 9)

        config = {"framework": framework, "compile": compile}
        return losses(with_term(lambda: box.level), config, between)

    np.testing.assert_allclose(run(True), run(False), rtol=1e-4)
    assert not caplog.records


@pytest.mark.parametrize("framework", ["tf", "jax"])
def test_a_count_that_shows_only_once_it_was_traced_is_refused_by_name(framework):
    def objectives(settings):
        return [dataclasses.replace(REFERENCE.objectives(settings)[0], loss=counting_loss)]

    with pytest.raises(rlcore.ConfigError, match=r"counting_loss keeps state.*compile to false"):
        losses(REFERENCE.with_updates(objectives=objectives), {"framework": framework})


@pytest.mark.parametrize("framework", ["tf"])
def test_state_that_cannot_be_seen_shows_against_the_plain_call(framework, monkeypatch, caplog):
    def run(compile):
        def between(step):
            monkeypatch.setenv("LEVEL", str(11 * (step >= 3)))

        config = {"framework": framework, "compile": compile}
        return losses(with_term(lambda: int(os.environ["LEVEL"])), config, between)

    np.testing.assert_allclose(run(True), run(False), rtol=1e-4)
    assert "depends on more than its arguments" in caplog.text


@pytest.mark.parametrize(
    ("name", "more"),
    [
        *((name, {}) for name in ("PPO", "IMPALA", "APPO", "DQN", "R2D2", "PQN", "SAC", "TD3")),
        *(("DQN", {"num_atoms": 5}), ("BC", {}), ("MARWIL", {})),
    ],
)
def test_our_own_losses_need_no_plain_call(name, more):
    algorithm = find_algorithm(name)
    objectives = algorithm.objectives(algorithm.settings(**more))
    assert all(Reach(x).is_closed for x in (algorithm.distribution, *(x.loss for x in objectives)))


def test_without_compile_a_loss_that_keeps_state_is_called_for_every_update(backend):
    calls, (objective,) = [], REFERENCE.objectives(None)

    def loss(*inputs):
        calls.append(None)
        return objective.loss(*inputs)

    counting = REFERENCE.with_updates(
        objectives=lambda _: [dataclasses.replace(objective, loss=loss)]
    )
    config = CONFIG | {"timesteps_per_iteration": 1, "framework": backend, "compile": False}
    result = rlcore.run(counting, config, {"training_iteration": 12})[-1]
    assert len(calls) == result["info"]["num_updates"] >= 12
