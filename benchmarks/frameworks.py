"""IMPALA's steady-state steps/s on CartPole-v1: TensorFlow against torch.

    python benchmarks/frameworks.py [--rounds 9] [--lstm]

Both trainers live in this process and take turns, at the default settings on one thread each. Time
is the process's CPU time, which counts TensorFlow's own threads. The warm-up takes in tracing and
XLA's compilation, and is reported apart.
"""

import argparse
import statistics
import sys
import time
from contextlib import ExitStack

import rlcore

WARM_UP_STEPS, ROUND_STEPS = 320_000, 60_000
LEAST_RATIO = 0.8


def steps_per_second(trainer, steps):
    first, began = trainer.get_policy().timestep, time.process_time()
    while (done := trainer.get_policy().timestep - first) < steps:
        trainer.train()
    return done / (time.process_time() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--lstm", action="store_true")
    args = parser.parse_args()
    config = {"seed": 0, "num_learner_threads": 1, "model": {"use_lstm": args.lstm}}

    with ExitStack() as stack:
        trainers = {
            name: stack.enter_context(
                rlcore.build("IMPALA", config | {"framework": name}, "CartPole-v1")
            )
            for name in ("torch", "tf")
        }
        warm_up = {name: steps_per_second(x, WARM_UP_STEPS) for name, x in trainers.items()}
        rates = {name: [] for name in trainers}
        for turn in range(args.rounds):
            for name in sorted(trainers, reverse=turn % 2):
                rates[name].append(steps_per_second(trainers[name], ROUND_STEPS))

    for name, found in rates.items():
        print(
            f"{name:5} {statistics.median(found):7,.0f} steps/s ({warm_up[name]:,.0f} warming up)"
        )
    ratios = [tf / torch for tf, torch in zip(rates["tf"], rates["torch"], strict=True)]
    ratio = statistics.median(ratios)
    print(
        f"tf / torch: {ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f} in {args.rounds} rounds)"
    )
    if ratio < LEAST_RATIO:
        sys.exit(f"That is under {LEAST_RATIO}.")


if __name__ == "__main__":
    main()
