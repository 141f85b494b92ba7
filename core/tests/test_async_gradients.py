"""AsyncGradientsOptimizer, under an online actor-critic: together they are A3C."""

import os
import signal

import numpy as np
import pytest

import rlcore
from rlcore.api import AsyncGradientsOptimizer, AsyncGradientsSettings, Target
from rlcore.testing import REFERENCE, MatchEnv, actor_pid, check_learning

A3C = REFERENCE.with_updates(
    name="A3C", settings=AsyncGradientsSettings, optimizer=AsyncGradientsOptimizer
)
CONFIG = {
    "env": MatchEnv,
    "framework": "numpy",
    "seed": 0,
    "lr": 0.003,
    "num_envs_per_worker": 4,
    "rollout_fragment_length": 8,
    "timesteps_per_iteration": 0,
    "optimizer": {"grads_per_step": 10},
}
# Every second row of MatchEnv is a reset.
STEPS = 4 * 8 // 2
REMOTE = pytest.mark.ray


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=REMOTE)])
def test_an_online_algorithm_learns(workers):
    result = check_learning(A3C, CONFIG | {"num_workers": workers}, 0.9, 20_000)
    info = result["info"]
    assert info["num_updates"] == 10 * result["training_iteration"]
    assert info["num_steps_trained"] == result["timesteps_total"] == STEPS * info["num_updates"]
    assert (info["policy_lag"]["max"] > 0) == (workers > 1)


@REMOTE
def test_a_workers_gradients_equal_those_of_the_learners_replicas():
    def weights(**settings):
        config = CONFIG | {"num_workers": 1, "observation_filter": "MeanStdFilter"} | settings
        with rlcore.build(A3C, config) as trainer:
            assert trainer.train()["info"]["policy_lag"]["max"] == 0
            computed = trainer.workers.foreach_worker(lambda worker: bool(worker._learners))[1]
            assert computed == (not settings)
            return trainer.get_policy().get_weights()

    on_worker, on_learner = weights(), weights(num_gpus=2, _fake_gpus=True)
    for name, value in on_worker.items():
        np.testing.assert_allclose(on_learner[name], value, atol=1e-4)


def test_an_iteration_is_whole_rounds_of_gradients():
    with rlcore.build(A3C, CONFIG | {"timesteps_per_iteration": 11 * STEPS}) as trainer:
        assert trainer.train()["info"]["num_updates"] == 20


def test_targets_follow_the_steps_trained():
    lagging = A3C.with_updates(name="LAG", targets=lambda _: {"policy": Target(period=3 * STEPS)})
    with rlcore.build(lagging, CONFIG) as trainer:
        assert trainer.train()["info"]["num_target_updates"] == 3


def test_a_batch_size_is_refused():
    with pytest.raises(rlcore.ConfigError, match="each gradient comes from one fragment"):
        rlcore.build(A3C, CONFIG | {"train_batch_size": 64})


@REMOTE
def test_the_only_worker_is_replaced_and_given_the_current_weights():
    with rlcore.build(A3C, CONFIG | {"num_workers": 1}) as trainer:
        trainer.train()
        os.kill(actor_pid(trainer.workers.remote_workers()[0]), signal.SIGKILL)
        result = trainer.train()
    assert result["num_worker_restarts"] == 1
    assert result["info"]["num_updates"] == 20
    assert result["info"]["policy_lag"]["max"] == 0


@REMOTE
def test_workers_can_be_added_to_a_local_run():
    with rlcore.build(A3C, CONFIG) as trainer:
        trainer.train()
        trainer.workers.add_workers(1)
        assert trainer.train()["info"]["num_updates"] == 20
