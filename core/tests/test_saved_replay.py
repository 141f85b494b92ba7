"""Replay on disk: one copy, written in pieces, which a resume gets back whole."""

import collections
import json
import os
import shutil
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore import api
from rlcore._builtin.replay import ledger
from rlcore._format import pieces
from rlcore._format.checkpoint import open_checkpoint
from rlcore.testing import RandomEnv


def td_loss(ops, networks, batch, c):
    errors = networks.run("policy", batch, slice(0, 1))["value"] - batch["rewards"]
    return api.Loss(batch.mean(errors * errors), {}, {"td_error": errors})


SYNC = api.Algorithm(
    name="KeptSync",
    settings=api.SyncReplaySettings,
    networks=api.actor_critic,
    objectives=lambda settings: [api.Objective(td_loss, trains=["policy"])],
    optimizer=api.SyncReplayOptimizer,
)
ASYNC = SYNC.with_updates(
    name="KeptAsync", settings=api.AsyncReplaySettings, optimizer=api.AsyncReplayOptimizer
)
rlcore.register_algorithm(SYNC)
rlcore.register_algorithm(ASYNC)
CONFIG = {"env": RandomEnv, "framework": "numpy", "seed": 0, "model": {"fcnet_hiddens": [4]}}
CONFIG |= {"num_envs_per_worker": 10, "rollout_fragment_length": 10, "train_batch_size": 50}
CONFIG |= {"learning_starts": 100, "training_intensity": 1, "timesteps_per_iteration": 200}
CONFIG |= {"prioritized_replay": True, "buffer_size": 1000}
IMAGES = {"observation_space": spaces.Box(0, 255, (2, 6, 6), np.uint8)}


def buffers(trainer):
    (replay,) = trainer.optimizer._replays.values()
    replay.ask("statistics")  # Delivers the priorities that wait.
    return [shard.actor._held._buffers["default_policy"] for shard in replay.records]


def held(trainer):
    """Each shard's arrays, oldest first, with the priorities as they are stored."""
    found = [buffer.contents().to_arrays() for buffer in buffers(trainer)]
    return [x | {"priorities": x["priorities"].astype(np.float32).round(4)} for x in found]


def rewards(trainer):
    return np.concatenate([shard["rewards"][:, 0] for shard in held(trainer)])


def files(folder):
    return {file.name: file.stat().st_size for file in folder.rglob("replay/*.safetensors")}


def train(out, iterations, **config):
    stop = {"training_iteration": iterations}
    return rlcore.run(SYNC, CONFIG | config, stop, out=out, resume=True)


@pytest.mark.parametrize(
    ("algorithm", "changes"),
    [(SYNC, {}), (ASYNC, {}), (SYNC, {"env_config": IMAGES, "compress_observations": True})],
    ids=["sync", "async", "images"],
)
def test_steps_and_priorities_come_back_after_any_row_of_saves_and_resumes(
    algorithm, changes, tmp_path, monkeypatch
):
    monkeypatch.setattr(ledger, "_MOST_PRIORITIES", 64)
    trainer = rlcore.build(algorithm, CONFIG | changes)
    for turn in range(12):
        trainer.train()
        trainer.save(tmp_path)
        with rlcore.restore(tmp_path) as restored:
            np.testing.assert_equal(held(restored), held(trainer))
        if turn % 5 == 4:
            trainer.restore(tmp_path)
    assert len(set(held(trainer)[0]["priorities"])) > 50


def test_a_save_writes_no_more_for_a_replay_that_is_ten_times_as_large(tmp_path):
    written = []
    for size in (2000, 20_000):
        config = {"buffer_size": size, "num_envs_per_worker": 100, "train_batch_size": 1000}
        with rlcore.build(SYNC, CONFIG | config) as trainer:
            while trainer.train()["timesteps_total"] < size:
                continue
            before = files(tmp_path / trainer.save(tmp_path / str(size)))
            trainer.train()
            after = files(tmp_path / trainer.save(tmp_path / str(size)))
        written.append(sum(x for name, x in after.items() if name not in before))
    assert 0 < written[1] < 1.5 * written[0]


def test_a_run_folder_holds_one_copy_which_every_checkpoint_of_a_moved_copy_gets(tmp_path):
    train(tmp_path / "a", 20, checkpoint_freq=1)
    run = shutil.copytree(tmp_path / "a", tmp_path / "b")
    shutil.rmtree(tmp_path / "a")
    stored = [x.read() for x in pieces.PieceStore().read(open_checkpoint(run))]
    assert len(stored) == len(files(run))
    assert 1000 <= sum(len(x.get("rewards", ())) for x in stored) < 1000 * 9 / 8
    with rlcore.restore(run) as latest:
        assert len(rewards(latest)) == 1000
        for checkpoint in [*run.glob("checkpoints/*"), run / "best"]:
            with rlcore.restore(checkpoint) as older:
                np.testing.assert_equal(held(older), held(latest))


def test_a_resume_does_not_write_its_steps_again(tmp_path):
    train(tmp_path, 3)
    before = files(tmp_path)
    train(tmp_path, 4)
    assert len(before.keys() - files(tmp_path).keys()) <= 2  # The last steps and the priorities.


@pytest.mark.parametrize("links", [True, False])
def test_each_explicit_save_stands_alone(links, tmp_path, monkeypatch):
    if not links:
        monkeypatch.setattr(os, "link", lambda *_: os.stat(tmp_path / "no links here"))
    with rlcore.build(SYNC, CONFIG) as trainer:
        for name in "abc":
            trainer.train()
            trainer.save(tmp_path / name)
        shared = [x for x in (tmp_path / "c" / "replay").iterdir() if x.stat().st_nlink > 1]
        assert bool(shared) == links
        shutil.copytree(tmp_path / "c", tmp_path / "elsewhere" / "d")
        for name in "abc":
            shutil.rmtree(tmp_path / name)
        with rlcore.restore(tmp_path / "elsewhere" / "d") as restored:
            np.testing.assert_equal(held(restored), held(trainer))


@pytest.mark.parametrize(("shards", "size"), [(4, 4000), (4, 400), (1, 2000), (3, 1000), (7, 500)])
def test_other_shards_and_another_size_get_the_newest_steps(shards, size, tmp_path):
    with rlcore.build(ASYNC, CONFIG | {"buffer_size": 2000}) as trainer:
        for _ in range(3):
            trainer.train()
            trainer.save(tmp_path)
        saved = rewards(trainer)
        newest = np.concatenate([shard["rewards"][-50:, 0] for shard in held(trainer)])
    config = {"buffer_size": size, "optimizer": {"num_replay_buffer_shards": shards}}
    for _ in range(2):
        with rlcore.restore(tmp_path, config) as trainer:
            assert len(rewards(trainer)) == min(size, len(saved))
            assert set(newest) <= set(rewards(trainer)) <= set(saved)
            trainer.save(tmp_path)


@pytest.mark.parametrize("first", [True, False])
def test_steps_without_a_mask_allow_every_action_beside_steps_with_one(first, tmp_path):
    class Masked(RandomEnv):
        def reset(self, **options):
            return super().reset(**options)[0], {"action_mask": np.int8([1, 0])}

        def step(self, action):
            return *super().step(action)[:4], {"action_mask": np.int8([1, 0])}

    envs = [Masked, RandomEnv] if first else [RandomEnv, Masked]
    for count, env in enumerate([*envs, envs[0]], 1):
        result = train(tmp_path, count, env=env, buffer_size=2000)[-1]
    with rlcore.restore(tmp_path, {"env": RandomEnv}) as trainer:
        allowed = held(trainer)[0]["obs/action_mask"][:, 0]
    assert len(allowed) == result["timesteps_total"]
    assert allowed[:, 0].all()
    assert allowed[[0, len(allowed) // 2, -1], 1].tolist() == ([0, 1, 0] if first else [1, 0, 1])


def test_steps_that_were_discounted_otherwise_are_left_out(tmp_path, caplog):
    train(tmp_path, 2)
    (result,) = train(tmp_path, 3, gamma=0.5)
    assert result["info"]["replay_size"] == result["timesteps_this_iter"]
    assert "Replay starts empty" in caplog.text


def test_a_checkpoint_never_takes_the_replay_of_another_run(tmp_path, caplog):
    train(tmp_path / "a", 1)
    train(tmp_path / "b", 2, seed=1)
    stranger = shutil.copytree(tmp_path / "b/checkpoints/000002", tmp_path / "a/checkpoints/x")
    with rlcore.restore(stranger) as trainer:
        assert not len(buffers(trainer)[0])
    assert "Replay starts empty" in caplog.text


def test_a_damaged_piece_costs_only_its_own_steps_and_a_policy_reads_none(tmp_path, caplog):
    total = train(tmp_path, 3)[-1]["timesteps_total"]
    first = next(iter(json.loads((tmp_path / "replay/pieces.json").read_text())["pieces"]))
    (tmp_path / "replay" / first).write_bytes(b"")
    rlcore.load_policy(tmp_path)
    assert not caplog.text
    with rlcore.restore(tmp_path) as trainer:
        assert len(rewards(trainer)) == total - 1000 // 8
    assert f"{first} is cut off or damaged" in caplog.text


@pytest.mark.parametrize("call", ["replace", "unlink"])
def test_a_save_that_dies_at_any_point_leaves_the_old_replay_or_the_new(
    call, tmp_path, monkeypatch
):
    with rlcore.build(SYNC, CONFIG | {"buffer_size": 400}) as trainer:
        states, real, copies = [], getattr(os, call), []

        def copy_first(*arguments, **options):
            copies.append(shutil.copytree(tmp_path / "run", tmp_path / str(len(copies))))
            return real(*arguments, **options)

        for turn in range(2):
            trainer.train(), trainer.train()
            states.append(rewards(trainer).tolist())
            with monkeypatch.context() as patch:
                patch.setattr(os, call, copy_first if turn else real)
                trainer.save(tmp_path / "run")
    assert len(copies) > 5
    for copy in copies:
        with rlcore.restore(copy) as restored:
            assert rewards(restored).tolist() in states


@contextmanager
def no_room(how, monkeypatch):
    if how == "foreseen":
        usage = collections.namedtuple("usage", "free")
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "disk_usage", lambda _: usage(1 << 20))
            yield
        return
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.skipif(sys.platform != "linux", reason="uses a file size limit")
@pytest.mark.parametrize("how", ["foreseen", "met"])
def test_without_room_for_replay_the_weights_are_saved_and_the_run_says_so(
    how, tmp_path, monkeypatch, caplog
):
    config = {"buffer_size": 10_000, "env_config": {"observation_space": spaces.Box(0, 1, (50,))}}
    first = train(tmp_path, 1, **config)[-1]["timesteps_total"]
    before = files(tmp_path)
    with no_room(how, monkeypatch):
        last = train(tmp_path, 4, checkpoint_freq=1, **config)[-1]["timesteps_total"]
    assert caplog.text.count("The weights are saved, but replay could not be written") == 1
    assert files(tmp_path) == before
    with rlcore.restore(tmp_path) as trainer:
        assert (trainer.get_policy().timestep, len(rewards(trainer))) == (last, first)


def test_turning_it_off_removes_replay_and_none_of_the_users_files(tmp_path):
    train(tmp_path, 1)
    (tmp_path / "replay" / "episode.mp4").write_text("mine")
    train(tmp_path, 2, store_buffer_in_checkpoints=False)
    assert not files(tmp_path)
    assert (tmp_path / "replay" / "episode.mp4").exists()
