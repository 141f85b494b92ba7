"""Show a run's progress: live on a terminal, and as plain lines in a pipe."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from rlcore._format.logs import flatten
from rlcore._training.run import Run

Result = Mapping[str, Any]
Show = Callable[[Result], None]
SECONDS_BETWEEN_LINES = 3.0


def title(run: Run) -> str:
    settings = run.trainer.settings
    env = next(iter(run.trainer.policies.values())).env
    where = {0: "one process", 1: "1 worker"}.get(
        settings.num_workers, f"{settings.num_workers} workers"
    )
    on = f" on {env.name}" if env else ""
    return f"{run.trainer.algorithm.name}{on} ({settings.framework}, {where}, seed {settings.seed})"


def headline(result: Result) -> tuple[str, float]:
    """The figure to follow: the return, or the loss of a run that plays no episodes."""
    flat = flatten(result)
    if key := result.get("headline"):
        label = key.replace("policy_reward_mean/", "return of ").removeprefix("self_play/")
        return label, math.nan if flat.get(key) is None else flat[key]
    candidates = {"return": "episode_reward_mean", "loss": "mean_loss"}
    for label, key in candidates.items():
        if flat.get(key) is not None and not math.isnan(flat[key]):
            return label, flat[key]
    return "return", math.nan


def number(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def time_shares(result: Result) -> str:
    seconds = max(result["time_this_iter_s"], 1e-9)
    return "  ".join(f"{stage} {spent / seconds:.0%}" for stage, spent in result["timers"].items())


def summary(result: Result) -> str:
    label, value = headline(result)
    speed = result["timesteps_this_iter"] / max(result["time_this_iter_s"], 1e-9)
    evaluated = result["evaluation"].get("episode_reward_mean")
    shares = result.get("policy_reward_mean", {})
    others = {key: x for key, x in shares.items() if len(shares) > 1 and label == "return"}
    if "self_play" in result:
        others = {"win rate": result["self_play"]["win_rate"]}
    restarts = result["num_worker_restarts"]
    return (
        f"iteration {result['training_iteration']}  steps {result['timesteps_total']:,}  "
        f"{label} {number(value)}  "
        + "".join(f"{key} {number(x)}  " for key, x in others.items() if x is not None)
        + ("" if evaluated is None else f"evaluation {number(evaluated)}  ")
        + (f"restarts {restarts}  " if restarts else "")
        + f"{speed:,.0f} steps/s  {result['time_total_s']:.1f} s"
    )


@contextmanager
def _lines(run: Run) -> Iterator[Show]:
    print(title(run), flush=True)
    printed_at, unprinted = -math.inf, None

    def show(result: Result, force: bool = False) -> None:
        nonlocal printed_at, unprinted
        unprinted = result
        if force or time.monotonic() - printed_at >= SECONDS_BETWEEN_LINES:
            print(f"{summary(result)}  |  {time_shares(result)}", flush=True)
            printed_at, unprinted = time.monotonic(), None

    try:
        yield show
    finally:
        if unprinted:
            show(unprinted, force=True)


def _screen(run: Run, emit: Show | None) -> AbstractContextManager[Show]:
    if emit:
        return nullcontext(emit)
    if sys.stdout.isatty():
        from rlcore._cli.live import live

        return live(run)
    return _lines(run)


def display(run: Run, emit: Show | None) -> AbstractContextManager[Show]:
    if not run.stop.limits:
        print("No --stop was given: Ctrl-C saves the run and ends it.")
    return _screen(run, emit)
