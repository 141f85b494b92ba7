"""Logs beside a run's own replay, and offline policies that go on online."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore import testing

BOX, CHOICE = spaces.Box(-2, 2, (1,)), spaces.Discrete(2)
BASE = {"framework": "numpy", "seed": 0, "model": {"fcnet_hiddens": [8]}, "train_batch_size": 16}
ONLINE = BASE | {"learning_starts": 16, "timesteps_per_iteration": 32, "env": testing.RandomEnv}
ONLINE |= {"training_intensity": 4, "buffer_size": 20}
PAIRS = [("IQL", "DQN"), ("IQL", "SAC"), ("IQL", "TD3"), ("TD3BC", "SAC"), ("TD3BC", "TD3")]


def log_for(name):
    """Episodes of three steps that pay 100 each, which the environment never does."""
    rng, steps = np.random.default_rng(0), np.arange(600)
    action = rng.integers(2, size=600) if name == "DQN" else rng.uniform(-2, 2, (600, 1))
    log = {"obs": rng.uniform(-1, 1, (600, 3)), "action": action, "reward": np.full(600, 100.0)}
    return log | {"terminated": steps % 3 == 2}


def online(name, **config):
    return ONLINE | {"env_config": {"action_space": CHOICE if name == "DQN" else BOX}} | config


@pytest.mark.parametrize("name", ["SAC", "TD3", "DQN"])
@pytest.mark.parametrize(("ratio", "count"), [(1, 16), (0.25, 4)])
def test_every_batch_has_its_share_of_the_logs_however_small_replay_is(name, ratio, count):
    config = online(name, input=log_for(name), input_ratio=ratio, gamma=0.5)
    for batch in testing.first_batches(name, config, 12):
        assert (batch["rewards"][0] == 100).tolist() == [False] * 16 + [True] * count
        if name == "DQN":  # No return of several steps reaches into the next episode.
            assert set(batch["returns"][0, 16:]) <= {100, 150, 175}
            assert not batch["discounts"][0, 16:].any()


def test_a_run_with_logs_resumes_and_its_policy_loads_without_them(tmp_path):
    np.savez(path := tmp_path / "log.npz", **log_for("SAC"))
    with rlcore.build("SAC", online("SAC", input=path)) as trainer:
        trainer.train()
        trainer.save(tmp_path / "run")
    with rlcore.restore(tmp_path / "run", {"env": testing.RandomEnv}) as trainer:
        trainer.train()
        assert trainer.get_policy().value_scale > 10
    path.unlink()
    assert rlcore.load_policy(tmp_path / "run").compute_single_action([0, 0, 0]) in BOX


def test_logs_without_masks_join_an_environment_that_gives_them():
    log = log_for("DQN") | {"obs": np.arange(600) % 500}
    config = ONLINE | {
        "env": max(x for x in gymnasium.registry if x.startswith("Taxi-")),
        "input": log,
    }
    (batch,) = testing.first_batches("DQN", config)
    assert batch["obs/action_mask"][:, 16:].all()
    assert not batch["obs/action_mask"][:, :16].all()


@pytest.mark.slow
def test_remote_workers_sample_beside_logs():
    with rlcore.build("DQN", online("DQN", input=log_for("DQN"), num_workers=1)) as trainer:
        info = [trainer.train() for _ in range(2)][-1]["info"]
    assert info["num_steps_trained"] == 32 * info["num_updates"] > 0


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"input_ratio": 2}, "input_ratio is about logs. Give `input`"),
        (
            {"input": log_for("DQN"), "model": {"use_lstm": True}},
            "cannot serve a model with memory",
        ),
        ({"input": log_for("SAC")}, "is not a whole number"),
    ],
)
def test_what_cannot_join_replay_is_refused(config, message):
    with pytest.raises(rlcore.ConfigError, match=message):
        rlcore.build("DQN", online("DQN") | config)


def test_rllibs_default_input_is_no_log():
    with rlcore.build("SAC", online("SAC", input="sampler")) as trainer:
        assert "logs" not in trainer.get_policy().addons


@pytest.mark.parametrize(("offline", "name"), PAIRS)
def test_an_offline_policy_goes_on_with_its_actions_and_values(offline, name, tmp_path, caplog):
    log = log_for(name)
    config = BASE | {"input": log, "timesteps_per_iteration": 160, "estimate_interval": 0}
    with rlcore.build(offline, config) as trainer:
        trainer.train()
        theirs, path = trainer.get_policy(), trainer.save(tmp_path)
    with rlcore.build(name, online(name, initial_weights=path, input=log)) as trainer:
        ours = trainer.get_policy()
        acted = [
            x.compute_actions(log["obs"], explore=False, full_fetch=True) for x in (ours, theirs)
        ]
        np.testing.assert_allclose(acted[0][0], acted[1][0], atol=0.02)
        assert "Fresh" not in caplog.text
        assert ours.value_scale == theirs.value_scale
        if name == "DQN":
            np.testing.assert_allclose(
                acted[0][2]["q_values"].mean(1), acted[1][2]["vf_preds"], 1e-4
            )
        else:
            np.testing.assert_equal(*(x.get_weights()["q2/head/q/w"] for x in (ours, theirs)))
        assert trainer.train()["info"]["num_updates"]


def test_bounds_that_are_not_about_the_same_are_refused(tmp_path):
    log = log_for("SAC")
    with rlcore.build("IQL", BASE | {"input": log | {"action": log["action"] * 0.9}}) as trainer:
        trainer.save(tmp_path)
    with pytest.raises(rlcore.ConfigError, match="has the action space"):
        rlcore.build("SAC", online("SAC", initial_weights=tmp_path))
