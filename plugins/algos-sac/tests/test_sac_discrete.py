import numpy as np
import pytest

import rlcore
from rlcore import testing

SMALL = {"env": testing.RandomEnv, "framework": "numpy", "seed": 0, "lr": 0.005}
SMALL |= {"model": {"fcnet_hiddens": [16, 16]}, "buffer_size": 2000, "learning_starts": 64}
SMALL |= {"train_batch_size": 32, "training_intensity": 16, "timesteps_per_iteration": 200}


def test_it_keeps_to_a_mask_and_rates_no_masked_action(backend):
    testing.check_known_answer("SAC", "mask", 1000, SMALL | {"framework": backend}, seeds=1)


@pytest.mark.parametrize(
    ("given", "expected"), [(None, 0.2 * np.log(2)), (0.5, 0.5), (9, np.log(2))]
)
def test_the_temperature_steers_the_entropy_to_what_can_be_had_of_its_target(given, expected):
    config = {"target_entropy": given, "alpha_lr": 0.01, "initial_alpha": 1, "env_config": {}}
    with rlcore.build("SAC", SMALL | config, testing.MatchEnv) as trainer:
        found = [trainer.train()["info"]["learner"]["default_policy"] for _ in range(12)]
    assert np.mean([x["entropy"] for x in found[-3:]]) == pytest.approx(expected, abs=0.06)


def test_each_framework_computes_what_numpy_does(framework):
    testing.check_backend_parity("SAC", SMALL | {"lr": 3e-4, "n_step": 3}, ["numpy", framework])


def test_several_devices_give_the_gradients_of_one(backend):
    testing.check_shard_equivalence("SAC", SMALL | {"framework": backend}, [3])


@pytest.mark.learning
@pytest.mark.parametrize("task", testing.KNOWN_ANSWERS)
def test_known_answers(task):
    steps = {
        "rarer disaster": 24_000,
        "rare setback": 8000,
        "time limit": 8000,
        "late reward": 6000,
    }
    testing.check_known_answer("SAC", task, steps.get(task, 3000))
