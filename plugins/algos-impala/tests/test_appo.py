import numpy as np
import pytest

import rlcore
from rlcore.testing import (
    MaskedEnv,
    PixelEnv,
    RandomEnv,
    check_backend_parity,
    check_learning,
    check_shard_equivalence,
    first_batches,
    installed_backends,
)
from rlcore_impala import APPO, IMPALA, APPOTrainer

SMALL = {
    "env": RandomEnv,
    "seed": 0,
    "framework": "numpy",
    "num_envs_per_worker": 7,
    "rollout_fragment_length": 10,
    "train_batch_size": 70,
    "observation_filter": "NoFilter",
    "timesteps_per_iteration": 200,
}


@pytest.mark.parametrize("use_lstm", [False, True])
def test_on_policy_its_first_gradient_is_impalas(backend, use_lstm):
    config = SMALL | {"framework": backend, "model": {"use_lstm": use_lstm}, "entropy_coeff": 0.01}
    config["gamma"] = 0.9
    (batch,) = first_batches(IMPALA, config)
    with rlcore.build(APPO, config) as ours, rlcore.build(IMPALA, config) as theirs:
        found, wanted = (x.get_policy().compute_gradients(batch)[0] for x in (ours, theirs))
    assert wanted["total/policy/head/policy/w"].any()
    for name, gradient in wanted.items():
        np.testing.assert_allclose(found[name], gradient, atol=1e-5)


def test_the_clipping_holds_the_policy_near_the_target():
    def moved(clip_param):
        config = SMALL | {"clip_param": clip_param, "entropy_coeff": 0, "lr": 1e-3}
        (batch,) = first_batches(APPO, config)
        with APPOTrainer(config) as trainer:
            policy = trainer.get_policy()
        for _ in range(100):
            policy.learn_on_batch(batch)
        gaps = policy.evaluate_batch(batch)["action_logp"] - batch["action_logp"]
        return np.abs(gaps[batch["valid"]]).mean()

    assert moved(0.05) < 0.3 * moved(100)


@pytest.mark.parametrize("period", [1, 1000])
def test_each_batch_gets_several_passes_and_then_the_target_moves(period):
    config = SMALL | {"num_sgd_iter": 3, "target_network_update_freq": period}
    with APPOTrainer(config | {"timesteps_per_iteration": 1000}) as trainer:
        info = trainer.train()["info"]
    assert info["num_steps_trained"] == 3 * info["num_steps_sampled"]
    due = min(info["num_updates"] // 3, info["num_steps_trained"] // period)
    assert info["num_target_updates"] == due > 1


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.ray)])
def test_it_learns_cartpole(workers):
    config = {"env": "CartPole-v1", "framework": "numpy", "num_workers": workers}
    try:
        check_learning(APPO, config, 150, 150_000)
    finally:
        rlcore.shutdown()


@pytest.mark.learning
@pytest.mark.parametrize("seed", range(5))
def test_it_solves_cartpole(backend, seed):
    check_learning(APPO, {"env": "CartPole-v1", "framework": backend, "seed": seed}, 450, 400_000)


@pytest.mark.slow
@pytest.mark.parametrize("other", [name for name in installed_backends() if name != "numpy"])
def test_backends_agree(other):
    check_backend_parity(APPO, SMALL | {"env": MaskedEnv}, ["numpy", other])


def test_fake_gpus_give_one_devices_gradients(backend):
    check_shard_equivalence(APPO, SMALL | {"framework": backend})


@pytest.mark.gpu(2)
def test_real_gpus_give_one_devices_gradients(framework):
    config = SMALL | {"env": PixelEnv, "framework": framework}
    check_shard_equivalence(APPO, config, [2], fake_gpus=False, tolerance=1e-3)
