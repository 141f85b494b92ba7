"""What replay costs: time against the buffer's size, saving, memory for Pong and for a worker.

python benchmarks/replay.py [scaling] [saving] [pong] [workers]
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import rlcore
from rlcore._builtin.replay.buffer import ReplayBuffer
from rlcore._builtin.replay.priorities import Priorities
from rlcore._builtin.replay.transitions import Transitions
from rlcore.api import read_preset
from rlcore_apex import APEX, ApexTrainer, DQNTrainer


def prioritized_buffer(capacity: int, *, compress: bool = False) -> ReplayBuffer:
    priorities = Priorities(capacity, alpha=0.6, beta=0.4, eps=1e-6)
    rng = np.random.default_rng(0)
    return ReplayBuffer(capacity, rng, priorities=priorities, compress=compress)


def scaling() -> bool:
    """Draw 512 steps of CartPole's shape and update their priorities, in two full buffers."""
    rng = np.random.default_rng(0)
    buffers = [prioritized_buffer(20_000), prioritized_buffer(2_000_000)]
    for buffer in buffers:
        while len(buffer) < buffer.capacity:
            fragment = {
                "obs": rng.random((101, 100, 4), np.float32),
                "episode_start": np.zeros((101, 100), bool),
                "actions": rng.integers(2, size=(100, 100)),
                "n_steps": np.ones((100, 100), np.int32),
                "valid": np.ones((100, 100), bool),
            }
            for name in ("action_logp", "rewards", "returns", "discounts", "priorities"):
                fragment[name] = rng.random((100, 100), np.float32)
            for name in ("terminated", "truncated"):
                fragment[name] = np.zeros((100, 100), bool)
            buffer.add(Transitions.of(fragment))

    rounds: list[list[float]] = [[], []]
    for _ in range(15):
        for buffer, times in zip(buffers, rounds, strict=True):
            errors = rng.random((200, 512))
            start = time.process_time()
            for error in errors:
                buffer.update_priorities(buffer.sample(512)[1], error)
            times.append((time.process_time() - start) / len(errors))
    small, large = map(statistics.median, rounds)
    print(f"sample and update 512 of    20,000: {small * 1e6:.0f} us")
    print(f"sample and update 512 of 2,000,000: {large * 1e6:.0f} us")
    print(f"ratio: {large / small:.2f} (at most 3)")
    return large / small <= 3


def saves(size: int, new: int, folder: Path) -> tuple[list[float], list[float], float, float]:
    """Save every `new` steps until replay has been filled twice, and measure the second time.

    Return the seconds and CPU seconds of each save, and as shares of replay's memory, the folder's
    size and the most that a save of everything allocates.
    """
    config = {"framework": "numpy", "seed": 0, "buffer_size": size, "prioritized_replay": True}
    config |= {"num_envs_per_worker": 100, "rollout_fragment_length": 10, "learning_starts": 0}
    config |= {"train_batch_size": 1000, "training_intensity": 4, "optimizer": {"debug": True}}
    config |= {"timesteps_per_iteration": new, "model": {"fcnet_hiddens": [16]}}
    seconds, cpu = [], []
    with DQNTrainer(config, "CartPole-v1") as trainer:
        while (result := trainer.train())["timesteps_total"] < max(2 * size, size + 50 * new):
            began, used = time.perf_counter(), time.process_time()
            trainer.save(folder / "run")
            if result["timesteps_total"] > size:
                seconds.append(time.perf_counter() - began)
                cpu.append(time.process_time() - used)
        held = result["info"]["replay_shard_0"]["bytes"]
        stored = sum(file.stat().st_size for file in folder.glob("run/replay/*"))
        shutil.rmtree(folder / "run")
        tracemalloc.start()
        trainer.save(folder / "run")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return seconds, cpu, stored / held, peak / held


def saving() -> bool:
    """Save a small DQN, with priorities, every 10,000 steps of CartPole, beside a full replay."""
    means = []
    for size in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            seconds, cpu, stored, peak = saves(size, 10_000, Path(folder))
        means.append((statistics.mean(seconds), statistics.mean(cpu)))
        print(
            f"a save with {size:>9,} steps: {means[-1][0] * 1e3:.1f} ms, {means[-1][1] * 1e3:.1f} "
            f"ms of CPU; the folder is {stored:.2f} of replay's memory, and writing it all "
            f"allocates {peak:.2f} of that"
        )
    ratio, cpu_ratio = (large / small for small, large in zip(*means, strict=True))
    print(f"ratio: {ratio:.2f} (at most 2), {cpu_ratio:.2f} in CPU time")
    return ratio <= 2


def pong_bytes(compress: bool, length: int, steps: int = 20_000) -> float:
    """How much this process grows for each Pong transition that it stores."""
    from ale_py.vector_env import AtariVectorEnv

    env = AtariVectorEnv("pong", num_envs=4, num_threads=1)
    rng = np.random.default_rng(0)
    obs, _ = env.reset(seed=0)
    ended = np.zeros(4, bool)
    buffer = prioritized_buffer(steps, compress=compress)
    before = 0
    while buffer.num_added < steps:
        fragment = {
            "obs": np.empty((length + 1, *obs.shape), np.uint8),
            "actions": rng.integers(6, size=(length, 4)),
            "rewards": np.empty((length, 4), np.float32),
            "terminated": np.empty((length, 4), bool),
            "valid": np.empty((length, 4), bool),
        }
        fragment["obs"][0] = obs
        for t, actions in enumerate(fragment["actions"]):
            fragment["valid"][t] = ~ended
            obs, fragment["rewards"][t], terminated, truncated, _ = env.step(actions)
            fragment["obs"][t + 1], fragment["terminated"][t] = obs, terminated
            ended = terminated | truncated
        transitions = Transitions.of(fragment, compress=compress)
        before = before or psutil.Process().memory_info().rss
        buffer.add(transitions)
    return (psutil.Process().memory_info().rss - before) / steps


def pong() -> bool:
    """Store 20,000 steps of (4, 84, 84) frame stacks, each run in a process of its own."""
    met = True
    for compress, length, bar in [(False, 4, 8000), (False, 50, 8000), (True, 50, 2000)]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            size = pool.submit(pong_bytes, compress, length).result()
        kind = "compressed" if compress else "uncompressed"
        print(f"Pong, {kind}, fragments of {length}: {size:,.0f} bytes a step (at most {bar:,})")
        met &= size <= bar
    return met


def run_memory(num_workers: int) -> tuple[float, float, float]:
    """The bytes of a whole APEX run, and the most of any worker: resident, and its own alone."""
    config = read_preset(APEX, "small").config | {"num_workers": num_workers, "seed": 0}
    config |= {"optimizer": {"num_replay_buffer_shards": 4}, "buffer_size": 2_000_000}
    config |= {"training_intensity": 1, "timesteps_per_iteration": 2000 * num_workers}
    with ApexTrainer(config, "CartPole-v1") as trainer:
        trainer.train()
        driver = psutil.Process()
        # Proportional sizes count a shared page once over all the processes.
        total = sum(p.memory_full_info().pss for p in [driver, *driver.children(recursive=True)])
        pids = trainer.workers.foreach_worker(lambda _: os.getpid())[1:]
        sizes = [psutil.Process(pid).memory_full_info() for pid in pids]
    rlcore.shutdown()
    return total, max(size.rss for size in sizes), max(size.uss for size in sizes)


def workers() -> bool:
    """Run APEX on CartPole with 4 shards, and 4 and then 8 workers, each in a fresh process."""
    totals, largest = [], 0.0
    for count in (4, 8):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            total, resident, own = pool.submit(run_memory, count).result()
        totals.append(total)
        largest = max(largest, resident)
        print(
            f"{count} workers: the run takes {total / 1e6:,.0f} MB; a worker has "
            f"{resident / 1e6:.0f} MB resident (under 150), {own / 1e6:.0f} MB of it not shared"
        )
    # The shards are still almost empty, and a CartPole step takes under 100 bytes.
    projected = totals[1] + 24 * largest + 2_000_000 * 100
    print(f"each further worker added {(totals[1] - totals[0]) / 4e6:.0f} MB")
    print(f"32 workers and full shards: at most {projected / 1e9:.1f} GB (within 8)")
    return largest < 150e6 and projected <= 8e9


def main() -> None:
    parts = {"scaling": scaling, "saving": saving, "pong": pong, "workers": workers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    names = parser.parse_args().parts or list(parts)
    if unknown := set(names) - set(parts):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    met = [parts[name]() for name in names]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
