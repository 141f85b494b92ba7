"""What compiling gains: whole runs' steps/s at the defaults, against `compile: false`.

    python benchmarks/compiling.py [--framework torch] [--rounds 7]

Both trainers live in this process and take turns on one thread. Time is the process's CPU time.
"""

import argparse
import statistics
import time

import rlcore

WORK = {"PPO": "CartPole-v1", "IMPALA": "CartPole-v1", "DQN": "CartPole-v1", "SAC": "Pendulum-v1"}
TURN_S = 0.5


def steps_per_second(trainer):
    first, began = trainer.get_policy().timestep, time.process_time()
    while time.process_time() - began < TURN_S:
        trainer.train()
    return (trainer.get_policy().timestep - first) / (time.process_time() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--framework", default="torch")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    config = {"framework": args.framework, "seed": 0, "num_learner_threads": 1}
    config |= {"timesteps_per_iteration": 100, "min_iter_time_s": 0}
    for name, env in WORK.items():
        with (
            rlcore.build(name, config, env) as compiled,
            rlcore.build(name, config | {"compile": False}, env) as plain,
        ):
            for trainer in (compiled, plain):
                while trainer.train()["info"]["num_updates"] < 50:
                    pass
            rates = [[*map(steps_per_second, (compiled, plain))] for _ in range(args.rounds)]
        ratios = [ours / theirs for ours, theirs in rates]
        print(
            f"{name:6} {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}); "
            f"{statistics.median(x for x, _ in rates):,.0f} steps/s",
            flush=True,
        )


if __name__ == "__main__":
    main()
