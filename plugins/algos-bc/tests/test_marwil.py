import gymnasium
import numpy as np
import pytest

import rlcore
from rlcore.testing import (
    check_backend_parity,
    check_learning,
    check_shard_equivalence,
    installed_backends,
)
from rlcore_bc import BC, MARWIL, MARWILTrainer
from rlcore_bc.feeding.returns import returns_to_go


def mixed(pay=1.0):
    """Episodes of two steps. The second pays if the first took action 1, as one in three does."""
    first = (np.arange(300) % 3 == 0).astype(int)
    columns = {
        "obs": np.tile(np.float32([[0], [1]]), (300, 1)),
        "action": np.stack([first, 0 * first], 1).ravel(),
        "reward": np.stack([0 * first, pay * first], 1).ravel(),
        "done": np.tile([False, True], 300),
    }
    config = {"input": columns, "num_workers": 0, "seed": 0, "framework": "numpy", "lr": 0.01}
    config |= {"batch_size": 100, "optimizer": {"grads_per_step": 300}}
    return config | {"model": {"fcnet_hiddens": [8]}}


def test_returns_stay_within_their_episodes():
    found = returns_to_go(np.float32([1, 2, 4, 8, 16, 5, 1, 1]), np.array([5, 1, 2]), 0.5)
    assert found.tolist() == [5, 8, 12, 16, 16, 5, 1.5, 1]
    assert returns_to_go(np.float32([1, 1]), np.array([2]), 1).tolist() == [2, 1]


def test_the_weights(backend):
    with MARWILTrainer(mixed() | {"framework": backend, "beta": 1}) as trainer:
        policy = trainer.get_policy()
    policy.set_weights({name: 0 * x for name, x in policy.get_weights().items()})
    batch = {"obs": np.zeros((1, 3, 1), np.float32), "actions": np.zeros((1, 3), np.int64)}
    batch |= {"rewards": np.float32([[1, -1, 500]]), "valid": np.ones((1, 3), bool)}
    weights = policy.compute_gradients(batch)[1].per_sample["weights"]
    np.testing.assert_allclose(weights, [[2.718, 0.368, 1000]], atol=1e-3, rtol=1e-6)


def test_with_beta_0_it_is_bc_and_needs_no_rewards():
    config = mixed()
    del config["input"]["reward"]
    with rlcore.build(MARWIL, config | {"beta": 0}) as ours, rlcore.build(BC, config) as theirs:
        assert ours.train()["mean_loss"] == theirs.train()["mean_loss"]
        np.testing.assert_equal(ours.get_policy().get_weights(), theirs.get_policy().get_weights())
    with pytest.raises(rlcore.ConfigError, match="has no reward column"):
        MARWILTrainer(config)


@pytest.mark.parametrize(
    ("pay", "more"),
    [
        (1e-3, {}),
        (1e3, {}),
        (1, {"model": {"fcnet_hiddens": [8], "use_lstm": True, "max_seq_len": 4}}),
        pytest.param(1e3, {"num_workers": 1}, marks=pytest.mark.ray),
    ],
)
def test_it_takes_the_rarer_action_that_paid_in_any_units(pay, more):
    try:
        with MARWILTrainer(mixed(pay) | {"gamma": 0.5, "beta": 2} | more) as trainer:
            trainer.train()
            state = trainer.get_policy().get_initial_state()
            action, _, extra = trainer.compute_single_action([0.0], state, explore=False)
    finally:
        rlcore.shutdown()
    assert action == 1
    assert extra["vf_preds"] == pytest.approx(pay / 6, rel=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("other", [name for name in installed_backends() if name != "numpy"])
def test_backends_agree(other):
    check_backend_parity(MARWIL, mixed() | {"lr": 1e-3}, ["numpy", other])


def test_fake_gpus_give_one_devices_gradients(backend):
    check_shard_equivalence(MARWIL, mixed() | {"framework": backend})


@pytest.mark.gpu(2)
def test_real_gpus_give_one_devices_gradients(framework):
    config = mixed() | {"framework": framework}
    check_shard_equivalence(MARWIL, config, [2], fake_gpus=False, tolerance=1e-3)


@pytest.mark.learning
@pytest.mark.parametrize("seed", range(3))
def test_it_balances_a_pole_from_mostly_contrary_steps(backend, seed):
    env, rng, rows = gymnasium.make("CartPole-v1"), np.random.default_rng(seed), []
    env.reset(seed=seed)
    while len(rows) < 25_000:
        (obs, _), done, contrary = env.reset(), False, 0.8 * (len(rows) >= 5000)
        while not done:
            action = int(obs[2] + 0.3 * obs[3] > 0) ^ (rng.random() < contrary)
            after, reward, *ends, _ = env.step(action)
            rows.append((obs, action, reward, done := any(ends)))
            obs = after
    columns = map(np.array, zip(*rows, strict=True))
    config = {"input": dict(zip(("obs", "action", "reward", "done"), columns, strict=True))}
    config |= {"env": "CartPole-v1", "num_workers": 0, "framework": backend, "seed": seed}
    check_learning(MARWIL, config, 300, 1_000_000, greedy_episodes=20)


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.ray)])
def test_the_values_of_a_log_without_ends_are_saved_whole(workers, tmp_path):
    config = mixed() | {"gamma": 0.5, "num_workers": workers, "optimizer": {"grads_per_step": 50}}
    columns = config["input"]
    columns |= {"truncated": columns.pop("done"), "reward": columns["reward"] + 100}
    try:
        with MARWILTrainer(config) as trainer:
            trainer.train()
            saved = trainer.save(tmp_path / "saved")
        with rlcore.restore(saved) as resumed:
            resumed.train()
            policies = resumed.get_policy(), rlcore.load_policy(saved)
    finally:
        rlcore.shutdown()
    for policy in policies:
        extras = policy.compute_single_action([0.0], full_fetch=True)[2]
        assert extras["vf_preds"] == pytest.approx(200.3, abs=0.3)
