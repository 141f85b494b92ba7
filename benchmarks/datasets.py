"""How loading time and a worker's memory grow with ten times the recorded data.

    python benchmarks/datasets.py [--formats csv npz] [--scale 1.0] [--repeats 1]

Loading is the CPU time to build a BC trainer in this process: the check of the whole input, and
then the read into batches. Memory is the peak resident size of a real remote worker, over that of
one with two episodes. It needs Linux and `rlcore-bc[minari]`.
"""

import argparse
import base64
import contextlib
import io
import json
import pickle
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lz4.frame
import numpy as np
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

import rlcore

WIDTH, LENGTH = 64, 500
EPISODES = {"npz": 200, "minari": 200, "json-packed": 100, "csv": 20, "json": 20}
MEMORY_MB = 8
MOST_TIME_RATIO = 12
MOST_EXTRA_MB = MEMORY_MB + 64


def episodes(count: int) -> Iterator[tuple[Any, Any]]:
    rng = np.random.default_rng(0)
    for _ in range(count):
        observations = rng.standard_normal((LENGTH, WIDTH), np.float32)
        yield observations, (observations[:, 0] > 0).astype(np.int64)


def write(kind: str, count: int, folder: Path) -> Path:
    path = folder / f"{count}.{kind.split('-')[0]}"
    if kind == "npz":
        obs, actions = map(np.concatenate, zip(*episodes(count), strict=True))
        np.savez(path, obs=obs, actions=actions, episode=np.arange(len(obs)) // LENGTH)
    elif kind == "minari":
        observation_space = spaces.Box(-np.inf, np.inf, (WIDTH,))
        storage = MinariStorage.new(path, observation_space, spaces.Discrete(2))
        flags = np.zeros(LENGTH, bool)
        storage.update_episodes(
            EpisodeBuffer(
                observations=np.concatenate([obs, obs[:1]]),
                actions=actions,
                rewards=np.zeros(LENGTH),
                terminations=flags,
                truncations=flags,
            )
            for obs, actions in episodes(count)
        )
    else:
        with path.open("w") as file:
            if kind == "csv":
                print(*(f"obs_{i}" for i in range(WIDTH)), "action,episode", sep=",", file=file)
            for number, (obs, actions) in enumerate(episodes(count)):
                ids = [number] * LENGTH
                if kind == "csv":
                    np.savetxt(file, np.column_stack([obs, actions, ids]), "%.6g", ",")
                    continue
                packed = base64.b64encode(lz4.frame.compress(pickle.dumps(obs))).decode()
                column = obs.tolist() if kind == "json" else packed
                line = {"obs": column, "actions": actions.tolist(), "eps_id": ids}
                print(json.dumps(line), file=file)
    return path


def build(path: Path, workers: int) -> Any:
    config = {
        "input": path,
        "input_memory_mb": MEMORY_MB,
        "validation_fraction": 0,
        "num_workers": workers,
        "framework": "numpy",
        "model": {"fcnet_hiddens": [16]},
    }
    with contextlib.redirect_stderr(io.StringIO()):
        return rlcore.build("BC", config)


def loading_seconds(path: Path) -> float:
    began = time.process_time()
    with build(path, 0):
        return time.process_time() - began


def peak_mb(_: Any) -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def worker_mb(path: Path) -> float:
    with build(path, 1) as trainer:
        trainer.train()
        peak: float = trainer.workers.foreach_worker(peak_mb)[1]
        return peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--formats", nargs="+", choices=EPISODES, default=list(EPISODES))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the sizes")
    parser.add_argument("--repeats", type=int, default=1, help="timings to take the median of")
    arguments = parser.parse_args()
    print(f"Limits: {MOST_TIME_RATIO} times as long, and {MOST_EXTRA_MB} MB more in a worker.\n")
    print("| Format | Steps | Observations | Loading | Ratio | Worker's extra memory |")
    print("|---|---|---|---|---|---|")
    passed = True
    for kind in arguments.formats:
        count = max(3, round(EPISODES[kind] * arguments.scale))
        with tempfile.TemporaryDirectory() as folder:
            tiny, small, large = (write(kind, n, Path(folder)) for n in (2, count, 10 * count))
            loading_seconds(tiny)  # Imports.
            turns = [
                (loading_seconds(small), loading_seconds(large)) for _ in range(arguments.repeats)
            ]
            short, long = np.median(turns, axis=0)
            base, *peaks = map(worker_mb, (tiny, small, large))
        steps = count * LENGTH
        size = steps * WIDTH * 4 / 2**20
        print(
            f"| {kind} | {steps:,} and {10 * steps:,} | {size:.0f} and {10 * size:.0f} MB "
            f"| {short:.2f} and {long:.2f} s | {long / short:.1f} "
            f"| {peaks[0] - base:.0f} and {peaks[1] - base:.0f} MB |",
            flush=True,
        )
        passed &= long / short <= MOST_TIME_RATIO and max(peaks) - base <= MOST_EXTRA_MB
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
