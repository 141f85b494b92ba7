"""Run rlcore, its peers and the machine's limits in turn, and print their ratios.

    python benchmarks/speed.py [WORKLOAD ...] [--seeds N] [--frameworks NAME ...]

A ratio is the median over seeds of runs made back to back, with its lowest and highest; beside each
rate stands the return that the run reached. Under it is where rlcore's time went, and the share
that its matrix products alone would take at the best rate. Peers are installed on first use.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from arithmetic import PER_STEP, best_rate
from contenders.pinned import contender, python_for

CALL = (
    "import importlib, json, sys; module, name, options = sys.argv[1:]; "
    "print(json.dumps(getattr(importlib.import_module(module), name)(**json.loads(options))))"
)


def timed(arguments, one_thread=True):
    """A process's last line if that is JSON, with its seconds and its peak megabytes."""
    unset = "OMP_NUM_THREADS", "PYTHONDONTWRITEBYTECODE", "OPENBLAS_"
    env = {key: value for key, value in os.environ.items() if not key.startswith(unset)}
    paths = str(Path(__file__).with_name("contenders")), env.get("PYTHONPATH")
    env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    env |= {"OMP_NUM_THREADS": "1"} if one_thread else {}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        command = [sys.executable, *arguments]
        child = subprocess.Popen(
            command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=errors
        )
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            errors.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{errors.read()}")
    last = printed.splitlines()[-1]
    found = json.loads(last) if last.startswith(b"{") else {}
    return found | {"seconds": seconds, "megabytes": usage.ru_maxrss / 1024}


def run(module, name, one_thread=True, **options):
    return timed(["-c", CALL, module, name, json.dumps(options)], one_thread)


def report(title, ours, theirs, key="rate", unit="steps/s", lower_is_better=False):
    ratios = [a[key] / b[key] for a, b in zip(ours, theirs, strict=True)]
    ratios = [1 / ratio for ratio in ratios] if lower_is_better else ratios

    def side(runs):
        returns = [r["return"] for r in runs if not math.isnan(r.get("return", math.nan))]
        reached = f", return {statistics.median(returns):.0f}" if returns else ""
        return f"{statistics.median(r[key] for r in runs):,.{int(unit == 's')}f} {unit}{reached}"

    spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"{title:60} {spread:24} {side(ours)} | {side(theirs)}", flush=True)


def profile(workload, runs, cores=1):
    def share(run, stage):
        return run["timers"][stage] / run["timed"]

    stages = [f"{x} {statistics.median(share(r, x) for r in runs):.0%}" for x in runs[0]["timers"]]
    products = statistics.median(r["rate"] for r in runs) * PER_STEP[workload] / best_rate() / cores
    print(f"    {', '.join(stages)}; products {products:.0%}", flush=True)


def note_returns(title, peers):
    """Print the range of the peer's returns, and give the lowest."""
    returns = [run["return"] for run in peers if not math.isnan(run["return"])]
    if returns:
        print(f"{title}, whose returns lie from {min(returns):.0f} to {max(returns):.0f}")
    else:
        print(f"{title}, which finished no episode")
    return min(returns, default=math.nan)


def in_turn(seeds, *contenders):
    """Each contender's runs, taken a seed at a time so that a busy moment hits all alike."""
    return list(zip(*([each(seed) for each in contenders] for seed in seeds), strict=True))


def solve(seeds):
    def ours(framework, seed):
        line = "-m rlcore train IMPALA --env CartPole-v1 --stop episode_reward_mean=450 --json"
        result = timed([*line.split(), f"--framework={framework}", f"--seed={seed}"], False)
        seconds, training = result["seconds"], result["time_total_s"]
        # A result's timers are for its own iteration, so the last one's shares stand for all.
        scale = training / result["time_this_iter_s"]
        timers = {stage: spent * scale for stage, spent in result["timers"].items()}
        return result | {
            "return": result["episode_reward_mean"],
            "rate": result["timesteps_total"] / seconds,
            "timers": {"start and exit": seconds - training} | timers,
            "timed": seconds,
        }

    calls = partial(ours, "numpy"), partial(ours, "torch"), lambda s: run("peer", "solve", seed=s)
    in_turn(seeds[:1], *calls)  # Python compiles each module that it has not yet met.
    *both, peer = in_turn(seeds, *calls)
    note_returns("To 450, against SB3 PPO", peer)
    for name, runs in zip(("NumPy", "torch"), both, strict=True):
        report(f"  IMPALA on {name}: times faster", runs, peer, "seconds", "s", True)
        profile("solve", runs)
        report("    times less memory", runs, peer, "megabytes", "MB", True)


def ppo(seeds):
    for envs, length, minibatch, steps in ((8, 128, 256, 60_000), (64, 64, 1024, 200_000)):
        work = {"envs": envs, "length": length, "minibatch": minibatch, "steps": steps}
        native, separate, tf, peer = in_turn(
            seeds,
            lambda s, w=work: run("ours", "ppo", seed=s, **w),
            lambda s, w=work: run("ours", "ppo", seed=s, native=False, **w),
            lambda s, w=work: run("ours", "ppo", seed=s, framework="tf", **w),
            lambda s, w=work: run("peer", "ppo", seed=s, **w),
        )
        report(f"PPO {envs} x {length} against SB3", native, peer)
        report("  as separate Python environments", separate, peer)
        report("  on TensorFlow, against torch", tf, native)


PPO = {"envs": 64, "length": 64, "minibatch": 1024, "steps": 200_000}
DQN = {"steps": 30_000, "envs": 8, "batch": 128, "updates": 1}
SAC = {"steps": 8000, "envs": 4, "batch": 256, "updates": 4}
"""The batch and the networks are rejax's defaults."""
RACES = {
    "rejax-ppo": ("rejax", "ppo", PPO, {"env": "gymnax/CartPole-v1"}),
    "rejax-dqn": ("rejax", "gymnax_dqn", DQN, {"length": 32}),
    "rejax-sac": ("rejax", "gymnax_sac", SAC, {"length": 32}),
    "rejax-sac-small": ("rejax", "gymnax_sac", SAC | {"batch": 128}, {"length": 32}),
    "rejax-ppo-gymnasium": ("rejax", "ppo", PPO, {}),
    "sbx-ppo": ("sbx", "ppo", PPO, {"native": False}),
    "sbx-dqn": ("sbx", "dqn", {"steps": 50_000}, {}),
    "sbx-dqn-short": ("sbx", "dqn", {"steps": 10_000}, {}),
    "sbx-sac": ("sbx", "sac", {"steps": 1600}, {}),
    "sbx-sac-pendulum": ("sbx", "sac", {"steps": 5000, "env": "Pendulum-v1", "batch": 64}, {}),
}
"""The peer, the workload, its options, and further ones for rlcore."""


def backend(name):
    framework, _, precision = name.partition("/")
    return {"framework": framework, "precision": precision or "float32"}


def race(name, seeds, frameworks):
    peer, workload, options, more = RACES[name]
    with ExitStack() as stack:
        calls = [partial(stack.enter_context(contender(peer)), workload, **options)]
        for each in frameworks:
            ours = options | more | backend(each)
            calls.append(partial(stack.enter_context(contender(each)), workload, **ours))
        theirs, *found = in_turn(seeds, *(lambda s, call=call: call(seed=s) for call in calls))
    low = note_returns(name, theirs)
    for framework, runs in zip(frameworks, found, strict=True):
        is_below = statistics.median(run["return"] for run in runs) < low
        report(f"  on {framework}{', with a return BELOW those' * is_below}", runs, theirs)
        if name not in ("sbx-sac-pendulum", "rejax-sac-small"):  # Their products are others.
            profile(workload, runs)


def rejax_solve(seeds):
    """Cold is with an empty cache of compiled code, and warm with one that another seed filled."""

    def whole(name, cache, seed):
        kept = {"JAX_COMPILATION_CACHE_DIR": f"{cache}/{name}"}
        kept["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"  # As rlcore has it by default.
        work, began = {key: x for key, x in PPO.items() if key != "steps"}, time.perf_counter()
        with contender(name, **kept) as call:
            found = call("gymnax_solve", seed=seed, **work)
        return found | {"seconds": time.perf_counter() - began}

    def cold(name, folder, seed):
        return whole(name, f"{folder}/{seed}", seed)

    def warm(name, folder, seed):
        return whole(name, f"{folder}/{seeds[seed - 1]}", seed)

    python_for("rejax")
    with tempfile.TemporaryDirectory() as folder:
        for kind in (cold, warm):
            runs = in_turn(seeds, *(partial(kind, name, folder) for name in ("jax", "rejax")))
            title = f"PPO to 450 against rejax, whole process, {kind.__name__}: times faster"
            report(title, *runs, "seconds", "s", True)


def compare(title, seeds, name, against, **options):
    runs = in_turn(
        seeds, *(lambda s, m=m: run(m, name, seed=s, **options) for m in ("ours", against))
    )
    report(title, *runs)


def dqn(seeds):
    compare("DQN against SB3", seeds, "dqn", "peer", steps=50_000)


def pong(seeds, frameworks):
    work = {"steps": 20_000, "one_thread": False}
    kinds = [each for each in frameworks if each != "numpy"]
    ours = [
        lambda s, each=each: run("ours", "pong", seed=s, **work, **backend(each)) for each in kinds
    ]
    peer, *found = in_turn(seeds, lambda s: run("peer", "pong", seed=s, **work), *ours)
    note_returns("IMPALA on Pong, on all cores, against SB3 A2C", peer)
    for kind, runs in zip(kinds, found, strict=True):
        report(f"  on {kind}", runs, peer)
        profile("pong", runs, len(os.sched_getaffinity(0)))


def limit(seeds):
    compare("IMPALA against the limit", seeds, "impala", "limits", steps=400_000, native=True)
    compare(
        "  as separate Python environments", seeds, "impala", "limits", steps=200_000, native=False
    )


def overlap(seeds):
    work = {"steps": 250_000, "native": False, "num_sgd_iter": 1}
    # Repeat each update until learning takes as long as sampling. Repeats cost less than the first.
    for _ in range(2):
        timers = run("ours", "impala", seed=0, **work | {"steps": 100_000})["timers"]
        shortfall = (timers["env"] + timers["act"]) / timers["learn"]
        work["num_sgd_iter"] = max(round(work["num_sgd_iter"] * shortfall), 1)
    remote, local = in_turn(
        seeds,
        *(lambda s, n=n: run("ours", "impala", seed=s, num_workers=n, **work) for n in (1, 0)),
    )
    share = local[0]["timers"]["learn"] / sum(local[0]["timers"].values())
    report(f"IMPALA, one Ray worker against none ({share:.0%} learning)", remote, local)


def pipeline(seeds):
    title = "fast_image against unpacking and joining alone"
    compare(title, seeds, "pipeline", "limits", steps=60_000, one_thread=False)


WORKLOADS = {each.__name__: each for each in (solve, ppo, dqn, limit, overlap, pipeline)}
WORKLOADS["rejax-solve"] = rejax_solve

if __name__ == "__main__":
    on_each = {name: partial(race, name) for name in RACES} | {"pong": pong}
    names = [*on_each, *WORKLOADS]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(names))
    parser.add_argument("--seeds", type=int, help="by default 15 for solve, and 7 for the others")
    parser.add_argument(
        "--frameworks",
        nargs="+",
        default=["jax", "torch", "tf", "numpy"],
        help="for Pong and the races with rejax and sbx; as in torch/bfloat16, with a precision",
    )
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(names):
        parser.error(f"no workload {', '.join(unknown)}")
    for name in args.workloads or names:
        seeds = range(args.seeds or (15 if name == "solve" else 7))
        on_each[name](seeds, args.frameworks) if name in on_each else WORKLOADS[name](seeds)
