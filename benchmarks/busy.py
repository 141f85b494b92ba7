"""A learner's default threads against a fixed count, on a quiet machine and beside a busy process.

    python benchmarks/busy.py [BACKEND ...]

Each contender is a process of its own, and they take turns. "late" is a busy process that starts
after the run has. Frameworks run DQN's `atari` preset on Pong, and NumPy a wide MLP on CartPole.
"""

import argparse
import multiprocessing
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import psutil

import rlcore
from rlcore.api import read_preset

_SETTLING_S = 1.0


def contender(backend, threads, seconds, pipe):
    config = {"env": "CartPole-v1", "model": {"fcnet_hiddens": [512, 512]}}
    if backend != "numpy":
        config = read_preset("DQN", "atari").config | {"env": "ALE/Pong-v5", "buffer_size": 20_000}
    config |= {"seed": 0, "framework": backend, "num_learner_threads": threads}
    config |= {"learning_starts": 500, "timesteps_per_iteration": 64}

    def rate(seconds):
        began, steps = time.perf_counter(), 0
        while (spent := time.perf_counter() - began) < seconds:
            steps += trainer.train()["timesteps_this_iter"]
        return steps / spent

    with rlcore.build("DQN", config) as trainer:
        while trainer.train()["timesteps_total"] < 900:
            pass
        pipe.send(None)
        while pipe.recv():
            if threads is None:
                rate(_SETTLING_S)
            pipe.send(rate(seconds))


@contextmanager
def busy():
    process = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        yield
    finally:
        process.kill()
        process.wait()


@contextmanager
def started(*arguments):
    ours, theirs = multiprocessing.Pipe()
    spawn = multiprocessing.get_context("spawn")
    process = spawn.Process(target=contender, args=(*arguments, theirs))
    process.start()
    theirs.close()
    ours.recv()
    try:
        yield lambda: ours.send(True) or ours.recv()
    finally:
        ours.send(False)
        process.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("backends", nargs="*", default=["torch", "jax", "tf", "numpy"])
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0)
    args = parser.parse_args()
    for backend in args.backends:
        with ExitStack() as stack:
            every, one, late = (
                stack.enter_context(started(backend, threads, args.seconds))
                for threads in (psutil.cpu_count(), 1, None)
            )
            quiet = [late() / every() for _ in range(args.turns)]
            with busy():
                early = stack.enter_context(started(backend, None, args.seconds))
                turns = [(one(), early(), late(), every()) for _ in range(args.turns)]
        shares = [statistics.median(turn[i] / turn[0] for turn in turns) for i in (1, 2, 3)]
        print(
            f"{backend}: quiet, {statistics.median(quiet):.2f} of every core's rate. Of one "
            "thread's: busy {:.2f}, late {:.2f}, and every core {:.2f}".format(*shares)
        )


if __name__ == "__main__":
    main()
