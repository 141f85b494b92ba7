"""PPO with remote workers, which may be lost."""

import os
import signal

import numpy as np
import pytest

import rlcore
from rlcore.api import read_preset
from rlcore.testing import RandomEnv, actor_pid, killing
from rlcore_ppo import PPO, PPOTrainer

pytestmark = pytest.mark.ray
CONFIG = {
    "env": RandomEnv,
    "framework": "numpy",
    "seed": 3,
    "num_workers": 2,
    "num_envs_per_worker": 2,
    "train_batch_size": 128,
    "num_sgd_iter": 2,
    "observation_filter": "MeanStdFilter",
    "compress_observations": True,
}


@pytest.fixture(scope="module", autouse=True)
def one_ray():
    rlcore.init(num_cpus=4)
    yield
    rlcore.shutdown()


def test_a_seed_gives_the_same_weights_and_results_twice():
    def outcome():
        with PPOTrainer(CONFIG) as trainer:
            results = [trainer.train() for _ in range(8)]
            kept = [(result["episode_reward_mean"], result["info"]) for result in results]
            return kept, trainer.get_policy().get_weights()

    np.testing.assert_equal(outcome(), outcome())


def test_the_others_fill_the_batch_while_a_lost_worker_is_replaced():
    with PPOTrainer(CONFIG) as trainer:
        results = [trainer.train()]
        os.kill(actor_pid(trainer.workers.remote_workers()[0]), signal.SIGKILL)
        results += [trainer.train() for _ in range(3)]
        assert trainer.workers.foreach_worker(lambda worker: worker.worker_index) == [0, 1, 2]
        results.append(trainer.train())
    assert results[-1]["num_worker_restarts"] == 1
    for result in results:
        assert result["timesteps_this_iter"] > 96
        assert result["info"]["policy_lag"]["max"] == 0
        assert result["info"]["num_steps_trained"] == 2 * result["timesteps_total"]


@pytest.mark.faults
def test_cartpole_reaches_its_bar_while_a_worker_is_killed_every_few_seconds():
    config = read_preset(PPO, "cartpole").config
    config |= {"seed": 0, "framework": "numpy", "num_workers": 2, "num_envs_per_worker": 4}
    with PPOTrainer(config) as trainer:
        kills = killing(trainer, "worker", every_s=2)
        while not ((result := trainer.train())["episode_reward_mean"] >= 475 and kills() >= 3):
            assert result["timesteps_total"] < 100_000
    print(f"475 after {result['timesteps_total']:,} steps and {kills()} kills")
    assert result["num_worker_restarts"] >= kills() - 1
