"""Learning from logs, and estimates from them, against their bars.

    python benchmarks/logs.py [ROW ...] [--seeds N] [--scale 1.0] [--peer PYTHON]

The rows are mixture, stitching, estimate, coverage, speed, loading, online, mujoco and hopper. The
last two take hours. PYTHON has d3rlpy, for speed and mujoco. Teachers, logs and finished runs are
kept in runs/logs-benchmark, or RLCORE_LOGS_CACHE.

The exit status is 1 if a row misses its bar.
"""

import argparse
import json
import logging
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import gymnasium
import logged_tasks as tasks
import numpy as np
from contenders.ours import PEERS_SAC
from threadpoolctl import threadpool_limits

import rlcore
from rlcore.api import read_preset
from rlcore_bc import estimate

PENDULUM, CARTPOLE = tasks.TEACHERS
USUAL = {"framework": "torch", "num_learner_threads": 1}


def kept(name, make):
    """A figure is made once for each scale, so that a row can be interrupted."""
    path = tasks.CACHE / "figures" / f"{name}-{OPTIONS.scale}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(make()))
    return json.loads(path.read_text())


def shown(title, name, make, digits=0):
    found = [kept(f"{name}-{seed}", lambda s=seed: make(s)) for seed in range(OPTIONS.seeds)]
    return told(title, found, digits)


def told(title, found, digits=0):
    median, each = np.median(found), ", ".join(f"{x:,.{digits}f}" for x in found)
    print(f"{title}: {median:,.{digits}f} ({each})", flush=True)
    return median


def offline(name, log, updates, seed, save=None):
    """At the defaults, with no environment."""
    config = USUAL | {"input": log, "seed": seed, "num_workers": 0, "estimate_interval": 0}
    with rlcore.build(name, config) as trainer:
        while trainer.train()["info"]["num_updates"] < updates * OPTIONS.scale:
            pass
        if save:
            trainer.save(save)
        return trainer.get_policy()


def mixture():
    def run(name, seed):
        folder = tasks.CACHE / f"{name}-mixture-{seed}"
        policy = offline(name, tasks.mixture(PENDULUM, seed), 8000, seed, folder)
        return tasks.score(PENDULUM, policy)

    print(f"The expert: {tasks.score(PENDULUM, tasks.expert(PENDULUM)):.0f}")
    scores = {
        x: shown(f"{x} on the mixture", f"mixture-{x}", lambda seed, x=x: run(x, seed))
        for x in ("IQL", "TD3BC", "BC")
    }
    return min(scores["IQL"], scores["TD3BC"]) >= -300


def stitching():
    """On CliffWalking, the logs only hold two halves of the best path, which earns -13."""
    cliff = max(x for x in gymnasium.registry if x.startswith("CliffWalking-"))
    up, right, down, left = range(4)
    # One kind of episode turns back half way. The other takes the top row, and then goes on.
    turning = [up] + [right] * 6 + [left] * 6 + [down] + [left] * 26
    roundabout = (
        [up] * 3 + [right] * 3 + [left] * 3 + [right] * 5 + [down] * 2 + [right] * 6 + [down]
    )
    env, rows = gymnasium.make(cliff, max_episode_steps=40), []
    for actions in [turning, roundabout] * 50:
        obs, _ = env.reset()
        for action in actions:
            after, reward, *ends, _ = env.step(action)
            rows.append((obs, action, reward, after, *ends))
            obs = after
    names = "obs action reward next_obs terminated truncated".split()
    log = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))

    def run(name, seed):
        policy, (obs, _), total = offline(name, log, 4000, seed), env.reset(), 0
        while True:
            obs, reward, *ends, _ = env.step(policy.compute_single_action(obs, explore=False))
            total += reward
            if any(ends):
                return total

    print(f"The logged episodes earn {-len(turning)} and {-len(roundabout)}.")
    shown("BC", "stitching-BC", lambda seed: run("BC", seed))
    return shown("IQL", "stitching-IQL", lambda seed: run("IQL", seed)) == -13


def rated(policy, log, seed):
    return estimate(policy, log, gamma=tasks.GAMMA, seed=seed)


def estimates():
    passed = True
    for env_id in tasks.TEACHERS:
        ladder, ranks, errors = tasks.ladder(env_id), [], []
        true = np.array(list(ladder.values()))
        print(f"{env_id}, true values: {true.round(1).tolist()}")
        for seed in range(OPTIONS.seeds):
            log = tasks.mixture(env_id, seed)
            lines = [
                kept(f"estimate-{env_id}-{x.name}-{seed}", lambda: rated(x, log, seed))  # noqa: B023
                for x in ladder
            ]
            found = np.array([x["estimate"] for x in lines], float)
            print(f"  estimates: {found.round(1).tolist()}", flush=True)
            ranks.append(np.corrcoef(found.argsort().argsort(), np.arange(len(true)))[0, 1])
            errors.append(100 * np.abs(found - true).mean() / np.ptp(true))
        passed &= told("  rank correlation", ranks, 2) >= 0.8
        passed &= told("  mean error, in % of the range", errors, 1) < 15
    return passed


def coverage():
    """Twenty logs of about 4,000 steps for each task. The six policies take turns."""
    passed = True
    for env_id, episodes in ((PENDULUM, 20), (CARTPOLE, 40)):
        ladder, held, widths = tasks.ladder(env_id), 0, []
        for seed in range(10, 30):
            path, true = list(ladder.items())[seed % 6]
            log = tasks.mixture(env_id, seed, episodes)
            x = kept(f"coverage-{env_id}-{seed}", lambda: rated(path, log, seed))  # noqa: B023
            if x["estimate"] is not None:
                held += x["low"] - 1e-6 <= true <= x["high"] + 1e-6  # The best possible is an end.
                widths.append(100 * (x["high"] - x["low"]) / np.ptp(list(ladder.values())))
        print(
            f"{env_id}: {held} of 20 intervals hold the true value, and {20 - len(widths)} logs "
            f"gave none. The median width is {np.median(widths):.0f}% of the range."
        )
        passed &= held >= 16 and np.median(widths) < 50
    return passed


def peer(*arguments):
    if not OPTIONS.peer:
        sys.exit("This row needs --peer, a Python that has d3rlpy.")
    command = [OPTIONS.peer, Path(__file__).parent / "contenders/peer_d3rlpy.py", *arguments]
    printed = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout
    return json.loads(printed.splitlines()[-1])


def speed():
    """IQL with batches of 256, on one thread."""
    log, passed = tasks.mixture(PENDULUM, 0), True
    for width, updates in ((256, 256), (64, 512)):
        rates = {"d3rlpy": [], "torch": []}
        for seed in range(OPTIONS.seeds):
            rates["d3rlpy"].append(peer(log, updates, seed, width)["rate"])
            config = USUAL | {"input": log, "seed": seed, "model": {"fcnet_hiddens": [width] * 2}}
            config |= {"estimate_interval": 0, "timesteps_per_iteration": 32 * 256}
            with rlcore.build("IQL", config) as trainer:
                trainer.train()
                began = time.perf_counter()
                for _ in range(updates // 32):
                    trainer.train()
                rates["torch"].append(updates / (time.perf_counter() - began))
        theirs, ours = (told(f"{k}, {width} x {width}, updates/s", x) for k, x in rates.items())
        print(f"Ratio: {ours / theirs:.2f}")
        passed &= ours >= 1.5 * theirs
    return passed


def loaded(path):
    """The CPU seconds to IQL's first update, and the most MB that Python and NumPy held."""
    config = {"input": path, "input_memory_mb": 8, "framework": "numpy", "estimate_interval": 0}
    tracemalloc.start()
    began = time.process_time()
    with rlcore.build("IQL", config | {"timesteps_per_iteration": 1}) as trainer:
        trainer.train()
    found = time.process_time() - began, tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    return found


def loading():
    """Observations of 64 numbers, in episodes of 500 steps. The first log pays for the imports."""
    rng, found = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder:
        for steps in (1000, 200_000, 2_000_000):
            obs, path = rng.standard_normal((steps, 64), np.float32), Path(folder, f"{steps}.npz")
            ends = np.arange(steps) % 500 == 499
            np.savez(path, obs=obs, action=obs[:, 0] > 0, reward=obs[:, 1], terminated=ends)
            found.append(loaded(path))
            print(f"{steps:,} steps: {found[-1][0]:.2f} s, {found[-1][1]:.0f} MB")
    seconds, memory = np.divide(found[2], found[1])
    return seconds <= 12 and memory <= 1.5


def steps_to(name, config, bar, most, episodes):
    """Until the mean of some greedy episodes reaches the bar."""
    with rlcore.build(name, USUAL | config) as trainer:
        while (steps := trainer.train()["timesteps_total"]) < most * OPTIONS.scale:
            if tasks.score(config["env"], trainer.get_policy(), episodes) >= bar:
                break
    return steps


def online():
    """With and without the mixtures as `input`; and the lowest score after an offline start."""
    passed = True
    for name, config, bar in (
        ("SAC", read_preset("SAC", "pendulum").config, -200),
        ("DQN", {"env": CARTPOLE}, 450),
    ):
        config = config | {"timesteps_per_iteration": 500}

        def run(seed, with_logs, name=name, config=config, bar=bar):
            log = tasks.mixture(config["env"], seed) if with_logs else None
            return steps_to(name, config | {"seed": seed, "input": log}, bar, 50_000, 10)

        alone = shown(f"{name} alone, steps to {bar}", f"{name}-alone", lambda s: run(s, False))
        passed &= shown(f"{name} with logs", f"{name}-logs", lambda s: run(s, True)) < alone

    def lowest(first, name, env_id, seed):
        folder, log = tasks.CACHE / f"{first}-mixture-{seed}", tasks.mixture(env_id, seed)
        if env_id == CARTPOLE:
            offline(first, log, 4000, seed, folder := folder.with_name(f"poles-{seed}"))
        config = USUAL | {"initial_weights": folder, "input": log, "seed": seed}
        with rlcore.build(name, config | {"timesteps_per_iteration": 500}, env_id) as trainer:
            scores = [tasks.score(env_id, trainer.get_policy(), 10)]
            while trainer.train()["timesteps_total"] <= 3200:
                scores.append(tasks.score(env_id, trainer.get_policy(), 10))
        print(f"  {np.round(scores).tolist()}")
        return min(scores)

    mixture()
    for case in (("IQL", "SAC", PENDULUM), ("TD3BC", "TD3", PENDULUM), ("IQL", "DQN", CARTPOLE)):
        title = f"{case[1]} from {case[0]}, the lowest score in 3,000 steps"
        shown(title, "-".join(case), lambda seed, case=case: lowest(*case, seed))
    return passed


def mujoco():
    passed, steps = True, round(100_000 * OPTIONS.scale)
    for env_id in ("Hopper-v5", "HalfCheetah-v5"):
        log = tasks.sac_replay(env_id, steps)

        def run(name, seed, env_id=env_id, log=log):
            if name == "d3rlpy":
                return peer(log, steps, seed, 256, env_id)["score"]
            return tasks.score(env_id, offline(name, log, 100_000, seed), 10)

        ours, theirs, cloned = (
            shown(f"{env_id}, {x}", f"{env_id}-{x}", lambda seed, x=x: run(x, seed))
            for x in ("IQL", "d3rlpy", "BC")
        )
        passed &= ours >= 0.9 * theirs and ours > cloned
    return passed


def hopper():
    log = tasks.sac_replay("Hopper-v5", round(100_000 * OPTIONS.scale))

    def run(seed, log):
        config = {"env": "Hopper-v5", "seed": seed, "input": log} | PEERS_SAC
        config["timesteps_per_iteration"] = round(5000 * OPTIONS.scale)
        return steps_to("SAC", config, 2000, 500_000, 5)

    alone = shown("SAC alone, steps to 2,000", "hopper-alone", lambda seed: run(seed, None))
    return shown("SAC with the log", "hopper-logs", lambda seed: run(seed, log)) <= alone / 2


ROWS = {x.__name__: x for x in (mixture, stitching, coverage, speed, loading, online)}
ROWS |= {"estimate": estimates, "mujoco": mujoco, "hopper": hopper}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", nargs="*", metavar="ROW")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the runs' lengths")
    parser.add_argument("--peer", metavar="PYTHON")
    OPTIONS = parser.parse_args()
    if unknown := set(OPTIONS.rows) - ROWS.keys():
        parser.error(f"there is no row {unknown.pop()}, only {', '.join(ROWS)}")
    logging.getLogger("rlcore").setLevel(logging.ERROR)
    with threadpool_limits(1):
        outcomes = [ROWS[name]() for name in OPTIONS.rows or ROWS]
    sys.exit(0 if all(outcomes) else 1)
