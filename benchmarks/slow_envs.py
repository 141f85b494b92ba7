"""PPO's steps a second on eight environments that sleep, under `async` and under `sync`.

    python benchmarks/slow_envs.py [--ms 20] [--turns 5]

Both trainers are in one process, and take turns at an iteration. Learning is counted, starting not.
"""

import argparse
import statistics
import time
from contextlib import ExitStack

import gymnasium

import rlcore


class Sleepy(gymnasium.Wrapper):
    def __init__(self, seconds):
        super().__init__(gymnasium.make("Pendulum-v1"))
        self.seconds = seconds

    def step(self, action):
        time.sleep(self.seconds)
        return self.env.step(action)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--ms", type=float, default=20, help="that a step sleeps")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--steps", type=int, default=128, help="in a batch, and in a turn")
    parser.add_argument("--framework", default="numpy")
    args = parser.parse_args()
    config = {"env": Sleepy, "env_config": {"seconds": args.ms / 1000}, "num_envs_per_worker": 8}
    config |= {"train_batch_size": args.steps, "timesteps_per_iteration": args.steps}
    config |= {"sgd_minibatch_size": 64, "framework": args.framework, "seed": 0}
    trainers = {}
    with ExitStack() as stack:
        for mode in ("sync", "async"):
            began = time.perf_counter()
            trainer = rlcore.build("PPO", config | {"vectorization_mode": mode})
            trainers[mode] = stack.enter_context(trainer)
            print(f"{mode} starts in {time.perf_counter() - began:.1f} s")
            trainer.train()
        turns = [[x.train() for x in trainers.values()] for _ in range(args.turns)]
    rates = [[x["timesteps_this_iter"] / x["time_this_iter_s"] for x in turn] for turn in turns]
    ratios = sorted(apart / in_turn for in_turn, apart in rates)
    in_turn, apart = map(statistics.median, zip(*rates, strict=True))
    print(
        f"sync {in_turn:.0f} and async {apart:.0f} steps a second: "
        f"{statistics.median(ratios):.2f} times ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    )


if __name__ == "__main__":
    main()
