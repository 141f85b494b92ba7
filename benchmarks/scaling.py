"""How throughput and cost grow with workers, environments, fragment length and a run's length.

    python benchmarks/scaling.py [workers] [sizes]

The workers' environment sleeps in `step`, so that two cores can show what eight workers do.
"""

import sys
import time
import tracemalloc

import gymnasium

import rlcore
from rlcore.api import read_preset

SECONDS = 8
BASE = {"framework": "numpy", "seed": 0, "num_learner_threads": 1}


class Sleepy(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1").env)

    def step(self, action):
        time.sleep(0.005)
        return self.env.step(action)


def steps_per_second(algorithm, config):
    with rlcore.build(algorithm, config | {"min_iter_time_s": 2}, Sleepy) as trainer:
        results = [trainer.train() for _ in range(1 + SECONDS // 2)][1:]
    return sum(r["timesteps_this_iter"] for r in results) / sum(
        r["time_this_iter_s"] for r in results
    )


def driver_milliseconds(config, publish, count=2000):
    """The driver's CPU time, Ray's threads included, to request and receive one fragment."""
    with rlcore.build("IMPALA", config | {"fake_sampler": True}, "CartPole-v1") as trainer:
        workers, received, began = trainer.workers, 0, time.process_time()
        while received < count:
            for index in workers.idle(2):
                if publish:
                    workers.sync_weights()
                workers.request(index, by_reference=bool(config.get("num_aggregation_workers")))
            received += len(workers.collect())
        return 1000 * (time.process_time() - began) / received


def workers():
    rlcore.init()
    small = BASE | {
        "num_envs_per_worker": 2,
        "rollout_fragment_length": 25,
        "timesteps_per_iteration": 1,
    }
    configs = {
        "IMPALA": small | {"train_batch_size": 50},
        "APEX": read_preset("APEX", "small").config | small | {"learning_starts": 200},
    }
    for algorithm, config in configs.items():
        rates = {n: steps_per_second(algorithm, config | {"num_workers": n}) for n in (1, 2, 4, 8)}
        for count, rate in rates.items():
            linear = rate / count / rates[1]
            print(f"{algorithm}, {count} workers: {rate:,.0f} steps/s, {linear:.0%} of linear")
    one = BASE | {"num_workers": 1}
    plain, publishing = (driver_milliseconds(one, publish) for publish in (False, True))
    by_reference = driver_milliseconds(one | {"num_aggregation_workers": 1}, False)
    print(f"Driver, a 32 x 32 fragment: {plain:.2f} ms; by reference: {by_reference:.2f} ms")
    print(f"Driver, a publication of 64 x 64 weights: {publishing - plain:.2f} ms")


def cost(envs=32, length=32, batches=30, traced=False):
    config = {
        "num_envs_per_worker": envs,
        "rollout_fragment_length": length,
        "train_batch_size": envs * length,
        "timesteps_per_iteration": 1,
    }
    with rlcore.build("IMPALA", BASE | config, "CartPole-v1") as trainer:
        trainer.train()
        if traced:
            tracemalloc.start()
        began = time.process_time()
        for _ in range(batches):
            trainer.train()
        spent = tracemalloc.get_traced_memory()[1] if traced else time.process_time() - began
        tracemalloc.stop()
    return spent


def sizes():
    for title, larger in (
        ("environments", {"envs": 320}),
        ("fragment length", {"length": 320}),
        ("run's length", {"batches": 300}),
    ):
        seconds, memory = (cost(**larger, traced=t) / cost(traced=t) for t in (False, True))
        print(f"Ten times the {title}: {seconds:.1f} x the time, {memory:.1f} x the peak memory")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("workers", "sizes"):
        {"workers": workers, "sizes": sizes}[name]()
