"""The replay optimizers under an algorithm that they know nothing of, built from public names."""

import os
import signal
import time
from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore import ConfigError
from rlcore._builtin.replay.ledger import saved_transitions
from rlcore.api import (
    Algorithm,
    AsyncReplayOptimizer,
    AsyncReplaySettings,
    Loss,
    Objective,
    SyncReplayOptimizer,
    SyncReplaySettings,
    Target,
    actor_critic,
    resolve_settings,
)
from rlcore.testing import ConstantEnv, RandomEnv, actor_pid, first_batches

FIRST_PRIORITY = 2.0


def td_loss(ops, networks, batch, c):
    value = networks.run("policy", batch, slice(0, 1))["value"]
    after = networks.run("policy", batch, slice(1, 2), target=True)["value"]
    errors = value - batch["rewards"] - c["gamma"] * (1 - batch["terminated"]) * after
    # The reward stands in for the error, so that a priority shows which step it was meant for.
    return Loss(batch.mean(batch["weights"] * errors * errors), {}, {"td_error": batch["rewards"]})


def with_priorities(fragment, policy):
    return fragment | {"priorities": np.full(fragment["valid"].shape, FIRST_PRIORITY)}


SYNC = Algorithm(
    name="SyncTD",
    settings=SyncReplaySettings,
    networks=actor_critic,
    objectives=lambda settings: [Objective(td_loss, trains=["policy"])],
    coefficients=["gamma"],
    targets=lambda settings: {"policy": Target(blend=0.5)},
    postprocess=with_priorities,
    optimizer=SyncReplayOptimizer,
)
ASYNC = SYNC.with_updates(
    name="AsyncTD", settings=AsyncReplaySettings, optimizer=AsyncReplayOptimizer
)
both = pytest.mark.parametrize("algorithm", [SYNC, ASYNC], ids=["sync", "async"])
CONFIG = {
    "env": RandomEnv,
    "framework": "numpy",
    "seed": 0,
    "model": {"fcnet_hiddens": [8]},
    "num_envs_per_worker": 2,
    "rollout_fragment_length": 10,
    "train_batch_size": 32,
    "learning_starts": 100,
    "training_intensity": 2,
    "timesteps_per_iteration": 300,
    "prioritized_replay": True,
}
REMOTE = {"num_workers": 2, "optimizer": {"num_replay_buffer_shards": 2}}


def build(algorithm, **changes):
    return rlcore.build(algorithm, CONFIG | changes)


@pytest.fixture(scope="module")
def cluster():
    rlcore.init(num_cpus=2)
    yield
    rlcore.shutdown()


def saved_steps(trainer):
    """Each shard's (rewards, priorities)."""
    shards = defaultdict(list)
    for piece, part in saved_transitions(trainer.optimizer.get_pieces()):
        shards[piece.about["shard"]].append([part.columns["rewards"][:, 0], part.priorities])
    return [np.concatenate(shards[number], axis=1) for number in sorted(shards)]


def assert_priorities_reached_their_steps(trainer, shards):
    found = saved_steps(trainer)
    assert len(found) == shards
    for rewards, priorities in found:
        updated = ~np.isclose(priorities, FIRST_PRIORITY)
        assert updated.sum() >= 10
        np.testing.assert_allclose(priorities[updated], np.abs(rewards[updated]), atol=1e-6)


@both
@pytest.mark.parametrize(("truncates", "value"), [(True, 10), (False, 1)])
def test_box_actions_and_soft_targets_learn_the_right_value(algorithm, truncates, value):
    env_config = {"truncates": truncates, "action_space": spaces.Box(-1, 1, (2,))}
    changes = {"gamma": 0.9, "lr": 0.03, "training_intensity": 32, "timesteps_per_iteration": 450}
    with build(algorithm, env=ConstantEnv, env_config=env_config, **changes) as trainer:
        trainer.train()
        extra = trainer.compute_single_action([1.0], full_fetch=True)[2]
    assert extra["vf_preds"] == pytest.approx(value, rel=0.05)


@both
def test_a_batch_is_one_time_major_step(algorithm):
    config = CONFIG | {"env_config": {"action_space": spaces.Box(-1, 1, (2,))}}
    (batch,) = first_batches(algorithm, config)
    assert batch["obs"].shape == (2, 32, 3)
    assert batch["actions"].shape == (1, 32, 2)
    for name in ("rewards", "terminated", "truncated", "action_logp", "weights", "valid"):
        assert batch[name].shape == (1, 32)


@both
@pytest.mark.parametrize("intensity", [0.25, 8])
def test_training_keeps_its_ratio_to_the_steps_after_learning_starts(algorithm, intensity):
    with build(algorithm, training_intensity=intensity) as trainer:
        for _ in range(2):
            info = trainer.train()["info"]
            owed = intensity * (info["num_steps_sampled"] - 100) - info["num_steps_trained"]
            assert 0 <= owed < 32 + 20 * intensity * (algorithm is ASYNC)


@both
def test_without_an_intensity_each_fragment_is_followed_by_a_batch(algorithm):
    with build(algorithm, training_intensity=None, env_config={"max_length": 10**6}) as trainer:
        first, second = (trainer.train()["info"]["num_updates"] for _ in range(2))
    assert second - first == 300 // 20


@both
def test_one_seed_gives_the_same_weights_twice(algorithm):
    weights = []
    for seed in (0, 0, 1):
        with build(algorithm, seed=seed) as trainer:
            trainer.train()
            weights.append(
                np.concatenate([*map(np.ravel, trainer.get_policy().get_weights().values())])
            )
    np.testing.assert_array_equal(weights[0], weights[1])
    assert not np.array_equal(weights[0], weights[2])


@both
def test_priorities_reach_the_steps_they_came_from_through_wrap_around(algorithm):
    changes = {"buffer_size": 163, "training_intensity": 16}
    with build(algorithm, **changes) as trainer:
        result = trainer.train()
        assert_priorities_reached_their_steps(trainer, 1 if algorithm is SYNC else 4)
        assert sum(len(rewards) for rewards, _ in saved_steps(trainer)) == 163
    assert result["info"]["replay_size"] == 163


@both
def test_debug_adds_each_shards_statistics(algorithm):
    with build(algorithm, optimizer={"debug": True}) as trainer:
        info = trainer.train()["info"]
    shards = [x for key, x in info.items() if key.startswith("replay_shard_")]
    assert len(shards) == (1 if algorithm is SYNC else 4)
    assert sum(shard["num_added"] for shard in shards) == info["num_steps_sampled"]
    assert sum(shard["num_priority_updates"] for shard in shards) == info["num_steps_trained"]
    assert all(shard["timers"]["add"] > 0 for shard in shards)
    with build(algorithm) as trainer:
        assert "replay_shard_0" not in trainer.train()["info"]


@both
@pytest.mark.parametrize("stored", [False, True])
def test_a_resumed_run_waits_for_learning_starts_unless_replay_was_saved(
    algorithm, stored, tmp_path
):
    with build(algorithm, store_buffer_in_checkpoints=stored) as trainer:
        before = trainer.train()["info"]
        trainer.save(tmp_path)
    config = {"env": RandomEnv, "timesteps_per_iteration": 70}
    with rlcore.restore(tmp_path, config, algorithm=algorithm) as trainer:
        after = trainer.train()
        assert after["info"]["replay_size"] == (
            after["timesteps_this_iter"] + stored * before["replay_size"]
        )
        assert (after["info"]["num_updates"] > before["num_updates"]) == stored
        assert trainer.train()["info"]["num_updates"] > before["num_updates"]


def test_saved_images_go_into_another_number_of_shards(tmp_path):
    env_config = {"observation_space": spaces.Box(0, 255, (4, 6, 6), np.uint8)}
    changes = {"compress_observations": True}
    with build(ASYNC, env_config=env_config, **changes) as trainer:
        trainer.train()
        trainer.save(tmp_path)
        saved = np.concatenate(saved_steps(trainer), axis=1)
    config = {"env": RandomEnv, "optimizer": {"num_replay_buffer_shards": 3}}
    with rlcore.restore(tmp_path, config, algorithm=ASYNC) as trainer:
        assert len(saved_steps(trainer)) == 3
        restored = np.concatenate(saved_steps(trainer), axis=1)
        np.testing.assert_allclose(*(x[:, x[0].argsort()] for x in (saved, restored)), atol=1e-6)
        assert trainer.train()["info"]["num_updates"] > 20


@both
def test_a_buffer_that_cannot_fit_is_refused_with_the_estimate(algorithm):
    with pytest.raises(ConfigError, match=r"about 48,000\.0 GB \(1,000,000,000,000 steps of 48 "):
        build(algorithm, buffer_size=10**12)


@both
def test_images_that_turn_out_too_large_are_refused_after_the_first_steps(algorithm, monkeypatch):
    monkeypatch.setattr("rlcore._builtin.replay.shard.available_bytes", lambda: 10**9)
    monkeypatch.setattr("rlcore._builtin.optimizers.replaying.MEASURE_AFTER", 100)
    # Noise shares no frames, so a step takes four times the least that it might.
    env_config = {"observation_space": spaces.Box(0, 1, (4, 7, 7))}
    with (
        build(algorithm, buffer_size=2_000_000, env_config=env_config) as trainer,
        pytest.raises(ConfigError, match=r"about 2\.\d GB .* has 1\.0 GB"),
    ):
        trainer.train()


def test_priorities_need_a_loss_that_returns_errors():
    def loss(*arguments):
        return Loss(td_loss(*arguments).value)

    silent = SYNC.with_updates(objectives=lambda settings: [Objective(loss, trains=["policy"])])
    with build(silent) as trainer, pytest.raises(ConfigError, match="'td_error'"):
        trainer.train()
    with build(silent, prioritized_replay=False) as trainer:
        assert trainer.train()["info"]["num_updates"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"burn_in": -1}, "burn_in cannot be -1"),
        ({"buffer_size": 3}, "total over all shards"),
        ({"replay_shard_nodes": ["a"]}, "shards are in this process"),
        ({"training_intensity": 0}, "training_intensity cannot be 0"),
    ],
)
def test_impossible_settings_are_refused(config, message):
    with pytest.raises(ConfigError, match=message):
        resolve_settings(AsyncReplaySettings, config)


@pytest.mark.ray
def test_remote_workers_get_weights_in_time_and_priorities_go_to_their_shards(cluster):
    options = {"max_weight_sync_delay": 60, "num_replay_buffer_shards": 2}
    changes = {"num_workers": 2, "optimizer": options, "training_intensity": 4}
    with build(ASYNC, **changes) as trainer:
        policy, collect = trainer.get_policy(), trainer.workers.collect_by_policy
        seen = defaultdict(list)

        def collect_and_note(*arguments):
            deliveries = collect(*arguments)
            for _, delivery in deliveries:
                assert "ObjectRef" in type(delivery.payload).__name__
                seen[delivery.worker_index].append((delivery.num_updates, policy.num_updates))
            return deliveries

        trainer.workers.collect_by_policy = collect_and_note
        while len(seen) < 2 or min(map(len, seen.values())) < 30:
            trainer.train()
        assert_priorities_reached_their_steps(trainer, 2)

    for fragments in seen.values():
        used, learner = zip(*fragments, strict=True)
        # The delay is three fragments, and two more may be in flight.
        assert learner[-6] > 20
        assert all(now >= then for now, then in zip(used[5:], learner, strict=False))
        refreshes = np.flatnonzero(np.diff(used))
        assert all(b - a >= 3 for a, b in pairwise(refreshes))


class SlowEnv(RandomEnv):
    def step(self, action):
        time.sleep(0.004)
        return super().step(action)


@pytest.mark.ray
@pytest.mark.parametrize("slow", ["learner", "workers"])
def test_the_ratio_holds_whichever_side_is_slow(cluster, slow):
    with build(ASYNC, **REMOTE, env=SlowEnv if slow == "workers" else RandomEnv) as trainer:
        policy = trainer.get_policy()
        if slow == "learner":
            learn = policy.learn_on_batch
            policy.learn_on_batch = lambda batch: time.sleep(0.03) or learn(batch)
        for _ in range(3):
            info = trainer.train()["info"]
            lead = info["num_steps_sampled"] - 100 - info["num_steps_trained"] / 2
            # A batch's worth, two fragments for each worker, and one that rounding lets through.
            assert 0 <= lead <= 32 / 2 + 5 * 20


@pytest.mark.ray
def test_a_killed_shard_comes_back_on_its_node_and_gets_no_stale_priority(cluster):
    import ray

    node = ray.get_runtime_context().get_node_id()
    with pytest.raises(ConfigError, match="replay shard 1 is pinned to elsewhere"):
        build(ASYNC, **REMOTE, replay_shard_nodes=[node, "elsewhere"])
    changes = {"replay_shard_nodes": [node]}
    with build(ASYNC, **REMOTE, **changes) as trainer:
        trainer.train()
        records = trainer.optimizer._replays["default_policy"].records
        os.kill(actor_pid(records[0].actor), signal.SIGKILL)
        while not trainer.train()["num_worker_restarts"]:
            pass
        while records[0].size < 400:
            result = trainer.train()
        assert_priorities_reached_their_steps(trainer, 2)
        held = sum(len(rewards) for rewards, _ in saved_steps(trainer))
    assert held == result["info"]["replay_size"] < result["timesteps_total"]


@pytest.mark.ray
@pytest.mark.slow
def test_saving_outlasts_a_frozen_shard_and_says_when_replay_is_gone(cluster, tmp_path, caplog):
    changes = REMOTE | {"num_workers": 1}
    with build(ASYNC, **changes, sample_timeout_s=3) as trainer:
        trainer.train()
        trainer.optimizer.get_pieces()  # Every step that was sent has now arrived.
        frozen, sound = trainer.optimizer._replays["default_policy"].records
        os.kill(actor_pid(frozen.actor), signal.SIGSTOP)
        trainer.save(tmp_path / "half")
        assert "Replay shard 0 failed and is being replaced. It hung" in caplog.text
        trainer.restore(tmp_path / "half")
        assert sum(len(rewards) for rewards, _ in saved_steps(trainer)) == sound.size
    trainer.save(tmp_path / "none")
    assert "Saving without what AsyncReplayOptimizer holds" in caplog.text
    assert rlcore.load_policy(tmp_path / "none", algorithm=ASYNC).timestep


@pytest.mark.ray
def test_the_synchronous_optimizer_repeats_itself_with_remote_workers(cluster):
    losses = []
    for _ in range(2):
        with build(SYNC, num_workers=2, compress_observations=True) as trainer:
            losses.append(trainer.train()["info"]["learner"]["default_policy"]["total_loss"])
    assert losses[0] == losses[1]
