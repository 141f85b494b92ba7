"""IQL and TD3BC as trainers."""

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore import testing
from rlcore.api import resolve_settings
from rlcore_bc import IQL

SMALL = {"framework": "numpy", "seed": 0, "model": {"fcnet_hiddens": [16]}, "lr": 0.01}
SMALL |= {"train_batch_size": 64, "timesteps_per_iteration": 640, "estimate_interval": 0}
KINDS = [("IQL", False), ("IQL", True), ("TD3BC", True)]


def matching(is_box, count=600, change=lambda x: x):
    """Episodes of ten steps by a random player, who is paid for the sign of the first feature."""
    rng = np.random.default_rng(0)
    obs = rng.choice([-1.0, 1.0], (count, 1)) * [1, -1] + rng.normal(0, 0.1, (count, 2))
    action = rng.uniform(-1, 1, (count, 1))
    reward = np.sign(obs[:, 0]) * (action if is_box else np.sign(action))[:, 0]
    log = {"obs": change(obs), "action": 30 + 5 * action if is_box else action[:, 0] > 0}
    return log | {
        "reward": reward,
        "truncated": np.arange(count) % 10 == 9,
        "terminated": 0 * reward,
    }


def trained(name, log, iterations=1, **config):
    with rlcore.build(name, SMALL | {"input": log} | config) as trainer:
        for _ in range(iterations):
            trainer.train()
        return trainer.get_policy()


@pytest.mark.parametrize(("name", "is_box"), KINDS)
@pytest.mark.parametrize(("factor", "added"), [(1e-4, 0), (1e6, -1e9)])
def test_it_beats_its_logs_in_any_units(name, is_box, factor, added):
    def change(obs):
        return (np.array(obs) + 1000) * [factor, 1 / factor]

    log = matching(is_box, change=change)
    policy = trained(name, log | {"reward": factor * log["reward"] + added}, 20, gamma=0.5)
    low, high = np.ravel(policy.compute_actions(change([[-1, 1], [1, -1]]), explore=False))
    assert (low < 28 and high > 32) if is_box else (low, high) == (0, 1)


@pytest.mark.parametrize(("name", "is_box"), KINDS)
def test_every_backend_and_several_devices_give_one_update(name, is_box, backend):
    config = SMALL | {"input": matching(is_box), "lr": 1e-3}
    if backend == "numpy":
        testing.check_shard_equivalence(name, config, tolerance=1e-4)
    else:
        testing.check_backend_parity(name, config, ["numpy", backend], updates=4)


@pytest.mark.parametrize(("name", "is_box"), KINDS)
def test_a_resumed_run_and_one_from_disk_are_the_same_run(name, is_box, tmp_path):
    np.savez(path := tmp_path / "log.npz", **matching(is_box))
    with rlcore.build(name, SMALL | {"input": path}) as trainer:
        trainer.train()
        trainer.save(tmp_path / "run")
        testing.check_single_actions(trainer)
    with rlcore.restore(tmp_path / "run") as trainer:
        result = trainer.train()
        resumed = trainer.get_policy().get_weights()
    assert (result["timesteps_total"], result["info"]["num_updates"]) == (1280, 20)
    np.testing.assert_equal(resumed, trained(name, path, 2, input_memory_mb=0).get_weights())


def test_iql_obeys_masks():
    log = matching(False)
    masks = np.ones((600, 3), np.int8)
    policy = trained("IQL", log | {"obs": {"x": log["obs"], "action_mask": masks}})
    obs = {"x": log["obs"][:50], "action_mask": np.int8([[0, 0, 1]] * 50)}
    assert set(policy.compute_actions(obs, explore=True)) == {2}


def test_iql_joins_the_good_halves_of_poor_episodes():
    """From 0, the logs reach 1 and then give up. From 2, they pay 5 to reach 1, and go on to 10."""
    episodes = [[(0, 1, 0), (1, 0, 0)], [(0, 0, 1)], [(2, 0, -5), (1, 1, 0), (3, 0, 10)]]
    obs, action, reward = np.array([step for x in episodes for step in x] * 20).T
    log = {"obs": obs, "action": action, "reward": reward, "terminated": [0, 1, 1, 0, 0, 1] * 20}
    policy = trained("IQL", log, 30, tau=0.1)
    assert policy.compute_actions([0, 1], explore=False).tolist() == [1, 1]


def test_the_best_checkpoint_is_the_one_with_the_highest_estimate(tmp_path):
    config = SMALL | {"input": matching(False), "gamma": 0.5, "estimate_interval": None}
    config |= {"timesteps_per_iteration": 12_800}
    results = rlcore.run("IQL", config, {"training_iteration": 1}, out=tmp_path)
    # Steps this large leave nothing of what it has learned.
    results += rlcore.run(
        "IQL",
        {"lr": 1e3, "checkpoint_freq": 1},
        {"training_iteration": 2},
        out=tmp_path,
        resume=True,
    )
    assert results[0]["estimate"] > results[1]["estimate"] + 0.5
    assert rlcore.load_policy(tmp_path / "best").timestep == 12_800


def test_a_clone_is_estimated_only_when_asked():
    config = {"input": matching(False), "num_workers": 0, "framework": "numpy", "seed": 0}
    config |= {"gamma": 0.5, "model": {"fcnet_hiddens": [8]}, "lr": 0.01}
    assert "estimate" not in rlcore.run("MARWIL", config, {"training_iteration": 1})[-1]
    results = rlcore.run("MARWIL", config | {"estimate_interval": 2}, {"estimate": 1.5})
    assert np.isnan(results[0]["estimate"])
    assert results[1]["estimate"] == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("TD3BC", {}, "needs Box actions with finite bounds, not Discrete"),
        ("IQL", {"input": matching(False) | {"action": np.ones((600, 2))}}, "not MultiDiscrete"),
        ("IQL", {"input": None}, "needs recorded episodes"),
        ("IQL", {"num_workers": 2}, "draws from the logs itself"),
        ("IQL", {"model": {"use_lstm": True}}, "single steps"),
        ("IQL", {"train_batch_size": 10**12}, "GB of memory.*train_batch_size"),
        ("IQL", {"estimate_interval": 1, "validation_fraction": 0}, "Raise validation_fraction"),
    ],
)
def test_what_cannot_be_trained_is_refused(name, config, message):
    with pytest.raises(rlcore.ConfigError, match=message):
        rlcore.build(name, SMALL | {"input": matching(False)} | config)


def test_unbounded_actions_are_refused():
    pair = spaces.Box(-9, 9, (2,)), spaces.Box(-np.inf, np.inf, (1,))
    env_config = dict(zip(("observation_space", "action_space"), pair, strict=True))
    with pytest.raises(rlcore.ConfigError, match="finite bounds"):
        trained("IQL", matching(True), env=testing.RandomEnv, env_config=env_config)


@pytest.mark.parametrize(
    ("given", "expected"),
    [({}, 0.25), ({"lr_halved_at": None}, 1), ({"lr_schedule": [[0, 0.5], [9, 0.5]]}, 0.5)],
)
def test_iqls_learning_rate_falls_unless_it_has_a_schedule(given, expected):
    settings = resolve_settings(IQL.settings, {"lr": 1, "lr_halved_at": 100} | given)
    assert settings.value_at("lr", 300) == expected
    assert settings.value_at("alpha_lr", 300) == settings.alpha_lr
