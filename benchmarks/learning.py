"""Train each algorithm at its defaults on public tasks, and print every seed and the median.

    python benchmarks/learning.py [TEXT ...] [--again] [--list] [--plot]

TEXT picks the rows whose names hold it, such as PPO or Hopper. Runs go two at a time, each on one
thread. A finished run is added to learning_scores.jsonl and is not made again; an interrupted one
goes on from its last checkpoint. The exit status is 1 if a median misses its row's bar.
"""

import argparse
import json
import multiprocessing
import operator
import os
import resource
import shutil
import signal
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock
from learning_rows import PEER, POINTS, ROWS
from tasks import mixed_cartpole

import rlcore
from rlcore.api import cpu_features, read_preset

HERE = Path(__file__).parent
BY_NAME = {row.name: row for row in ROWS}


def evaluated(folder, episodes, *flags):
    command = [sys.executable, "-m", "rlcore", "evaluate", folder, *flags]
    command += f"--episodes {episodes} --seed 0 --trust --json".split()
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def duel(folder, opponent, *flags):
    """The shares of 2,000 games that are won, drawn and lost, in all and from each seat."""
    found = evaluated(folder, 2000, "--opponent", opponent, *flags)["custom_metrics"].items()
    return {key[:-5]: round(x, 4) for key, x in found if key.endswith("_mean")}


def clone(row, config, folder):
    """The score is that of 100 greedy episodes."""
    folder.mkdir(parents=True, exist_ok=True)
    mixed_cartpole(folder / "mixed.npz", config["seed"])
    with rlcore.build(row.algorithm, config | {"input": folder / "mixed.npz"}) as trainer:
        while (result := trainer.train())["timesteps_total"] < row.steps:
            pass
        score = trainer.evaluate(100)["episode_reward_mean"]
    return {"score": round(score, 3), "seconds": round(result["time_total_s"])}


def train_until_killed(row, config, folder):
    def stop(result):
        if result["timesteps_total"] >= row.killed_at:
            os.kill(os.getpid(), signal.SIGKILL)
        return False

    rlcore.run(row.algorithm, config | {"checkpoint_freq": 1}, stop, out=folder)


def timed_curve(results):
    """Points of [steps, seconds, mean return]."""
    picked = (results[(len(results) - 1) * point // POINTS] for point in range(1, POINTS + 1))
    return [
        [r["timesteps_total"], round(r["time_total_s"]), round(r["episode_reward_mean"], 2)]
        for r in picked
        if r["episode_reward_mean"] is not None
    ]


def check_processor(rows):
    names = [row.name for row in rows if row.settings.get("precision") == "bfloat16"]
    if names and "bfloat16" not in cpu_features():
        sys.exit(f"This processor lacks bfloat16, and would run {', '.join(names)} in float32.")


def train(row, seed, folder):
    if row.algorithm == PEER:
        from contenders import peer

        began = time.perf_counter()
        return {
            "score": round(peer.dqn(seed, row.steps)["return"], 3),
            "seconds": round(time.perf_counter() - began),
        }
    config = read_preset(row.algorithm, row.preset).config if row.preset else {}
    config |= {"env": row.env, "seed": seed} | row.settings
    if row.algorithm in ("BC", "MARWIL"):
        return clone(row, config, folder)
    self_plays, half_way = row.settings.get("multiagent", {}).get("self_play"), folder / "half-way"
    if self_plays and not half_way.exists():
        rlcore.run(
            row.algorithm, config, {"timesteps_total": row.steps // 2}, out=folder, resume=True
        )
        shutil.copytree(max((folder / "checkpoints").iterdir()), half_way / "policy")
    if row.is_killed(seed) and not folder.exists():
        spawn = multiprocessing.get_context("spawn")
        process = spawn.Process(target=train_until_killed, args=(row, config, folder))
        process.start()
        process.join()
        if process.exitcode != -signal.SIGKILL:
            sys.exit(f"{row.name} ended with status {process.exitcode} before it was killed.")
    stop = {"timesteps_total": row.steps}
    if bar := row.until or row.enough:
        stop["episode_reward_mean"] = bar
    rlcore.run(row.algorithm, config, stop, out=folder, resume=True)
    results = [json.loads(line) for line in (folder / "result.jsonl").read_text().splitlines()]
    curve = []
    for point in range(1, POINTS + 1) if row.until is None and not row.is_atari else ():
        result = next(r for r in results if r["timesteps_total"] >= row.steps * point / POINTS)
        mean = result["self_play"]["rating"] if self_plays else result["episode_reward_mean"]
        curve.append(None if mean is None else float(f"{mean:.4g}"))
    found = {
        "score": round(results[-1]["timesteps_total" if row.until else "episode_reward_mean"], 3),
        "seconds": round(results[-1]["time_total_s"]),
        "warnings": [text for result in results for text in result["warnings"]],
        "curve": curve,
    }
    if row.greedy:
        found["score"] = round(evaluated(folder, row.greedy)["episode_reward_mean"], 3)
    if row.is_atari:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        found |= {"curve": timed_curve(results), "peak_mb": round(peak / 1024)}
    if self_plays:
        figures = duel(folder, "random")
        figures["win_against_half_way"] = duel(folder, half_way, "--explore")["win"]
        found |= {"score": figures["win"], "figures": figures}
    return found


class Scores:
    """One line of JSON for each finished run."""

    def __init__(self, path, runs):
        self.path, self._lock = path, FileLock(runs / "scores.lock")

    def read(self):
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return {(run["row"], run["seed"]): run for run in map(json.loads, lines)}

    def of(self, name):
        return [run for (row, _), run in sorted(self.read().items()) if row == name]

    def change(self, add=(), drop=()):
        with self._lock:
            runs = {key: run for key, run in self.read().items() if key[0] not in drop}
            runs |= {(run["row"], run["seed"]): run for run in add}
            draft = self.path.with_suffix(".draft")
            draft.write_text("".join(json.dumps(runs[key]) + "\n" for key in sorted(runs)))
            draft.replace(self.path)


def median(runs):
    return statistics.median(run["score"] for run in runs)


def report(row, scores):
    """Print a row, and return whether it holds."""
    runs = scores.of(row.name)
    others = scores.of(row.against) if row.against else None
    seeds = ", ".join(f"{run['score']:.4g}" for run in runs)
    if len(runs) < row.seeds or others == []:
        print(f"{row.name:36} {row.steps:>9,}  unfinished  {seeds}")
        return False
    score = median(runs) / (median(others) if others else 1)
    meets, verdict = operator.le if row.until else operator.ge, ""
    if row.must is not None:
        verdict = f"{'meets' if meets(score, row.must) else 'MISSES'} {row.must:g}"
    if row.aim is not None:
        verdict += f", {'meets' if meets(score, row.aim) else 'misses'} the aim of {row.aim:g}"
    if others:
        verdict = f"{score:.2f} of {row.against}: {verdict}"
    minutes = statistics.median(run["seconds"] for run in runs) / 60
    line = f"{row.name:36} {row.steps:>9,}  {median(runs):>8.4g}  ({seeds})  {minutes:.1f} min"
    print(f"{line}  {verdict}")
    holds = row.must is None or meets(score, row.must)
    for name in runs[0].get("figures", ()):
        values, (least, most) = [run["figures"][name] for run in runs], row.ranges.get(name, (0, 1))
        is_within = least <= statistics.median(values) <= most
        verdict = f"{'within' if is_within else 'OUTSIDE'} {least:g} to {most:g}" * (
            name in row.ranges
        )
        print(f"  {name:44} {statistics.median(values):>8.3f}  {tuple(values)}  {verdict}")
        holds &= is_within
    warnings = [text for run in runs for text in run.get("warnings", ())]
    for text in warnings:
        print(f"  warned: {text}")
    return holds and not warnings


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("texts", nargs="*", metavar="TEXT")
    parser.add_argument("--again", action="store_true", help="forget these rows' scores first")
    parser.add_argument("--list", action="store_true", help="print the scores, and run nothing")
    parser.add_argument("--plot", action="store_true", help="draw the manual's pictures too")
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time")
    parser.add_argument("--scores", type=Path, default=HERE / "learning_scores.jsonl")
    parser.add_argument("--runs", type=Path, default=HERE.parent / "runs" / "learning")
    parser.add_argument("--one", nargs=2, metavar=("ROW", "SEED"), help="make just this run")
    args = parser.parse_args()
    args.runs.mkdir(parents=True, exist_ok=True)
    scores = Scores(args.scores, args.runs)
    if args.one:
        name, seed = args.one[0], int(args.one[1])
        check_processor([BY_NAME[name]])
        found = train(BY_NAME[name], seed, args.runs / name / str(seed))
        scores.change(add=[{"row": name, "seed": seed} | found])
        print(f"{name}, seed {seed}: {found['score']:.4g} in {found['seconds']} s", flush=True)
        return

    wanted = [text.lower() for text in args.texts] or [""]
    rows = [row for row in ROWS if any(text in row.name.lower() for text in wanted)]
    if not rows:
        parser.error(f"no row matches. The rows are {', '.join(BY_NAME)}")
    rows += [BY_NAME[r.against] for r in rows if r.against and BY_NAME[r.against] not in rows]
    if args.again:
        check_processor(rows)  # Before scores are dropped that could not be made again.
        scores.change(drop=[row.name for row in rows])
        for row in rows:
            shutil.rmtree(args.runs / row.name, ignore_errors=True)

    def start(job):
        places = [f"--scores={args.scores}", f"--runs={args.runs}"]
        command = [sys.executable, __file__, *places, "--one", *map(str, job)]
        subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"})

    if not args.list:
        done = scores.read()
        jobs = [(row.name, seed) for row in rows for seed in range(row.seeds)]
        with ThreadPoolExecutor(args.jobs) as pool:
            list(pool.map(start, [job for job in jobs if job not in done]))
    held = [report(row, scores) for row in rows]
    if args.plot:
        from learning_plots import plot_atari, plot_choice, plot_pages

        plot_pages(scores)
        plot_choice(scores)
        plot_atari(scores)
    sys.exit(not all(held))


if __name__ == "__main__":
    main()
