"""A run's progress in words, and the choice between plain lines and a live view."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from rlcore._format.results import flatten

Result = Mapping[str, Any]
Show = Callable[[Result], None]
_SECONDS_BETWEEN_LINES = 3.0
_FOLLOWED = {"episode_reward_mean": "return", "mean_loss": "loss"}


class Followed(NamedTuple):
    """What a view needs to know of a run."""

    title: str
    limits: Mapping[str, float]
    earlier: Sequence[Result]
    """Some of the results from before it was resumed."""


def label_of(key: str) -> str:
    """A short name for a figure that a run follows."""
    label = key.replace("policy_reward_mean/", "return of ").removeprefix("self_play/")
    return _FOLLOWED.get(key, label)


def headline(result: Result) -> tuple[str, float]:
    """The figure to follow: the return, or the loss of a run that plays no episodes."""
    flat = flatten(result)
    if key := result.get("headline"):
        return label_of(key), math.nan if flat.get(key) is None else flat[key]
    for key, label in _FOLLOWED.items():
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


def paced(
    show: Callable[..., None], seconds: float = _SECONDS_BETWEEN_LINES
) -> Callable[..., bool]:
    """A function that calls `show` at most once in `seconds` for each `key`, and says if it did."""
    shown_at: dict[str, float] = {}

    def call(*arguments: Any, key: str = "") -> bool:
        if is_due := time.monotonic() - shown_at.get(key, -math.inf) >= seconds:
            show(*arguments)
            shown_at[key] = time.monotonic()
        return is_due

    return call


def _print_line(result: Result) -> None:
    print(f"{summary(result)}  |  {time_shares(result)}", flush=True)


@contextmanager
def _lines(run: Followed) -> Iterator[Show]:
    print(run.title, flush=True)
    print_if_due, unprinted = paced(_print_line), None

    def show(result: Result) -> None:
        nonlocal unprinted
        unprinted = None if print_if_due(result) else result

    try:
        yield show
    finally:
        if unprinted:
            _print_line(unprinted)


def in_notebook() -> bool:
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    return hasattr(shell, "kernel")


def is_watched() -> bool:
    """Whether output goes to a terminal or a notebook."""
    return in_notebook() or bool(sys.stdout and sys.stdout.isatty())


def display(run: Followed) -> AbstractContextManager[Show]:
    if is_watched():
        from rlcore._views.live import live

        return live(run)
    return _lines(run)
