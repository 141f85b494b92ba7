"""A run's progress, in figures and in words."""

import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rlcore._base.nests import get_nested
from rlcore._format.results import flatten, with_nans

Result = Mapping[str, Any]
Show = Callable[[Result], None]
_SECONDS_BETWEEN_LINES, _MOST_POINTS = 3.0, 1000
_FOLLOWED = {"episode_reward_mean": "return", "mean_loss": "loss"}


class Progress:
    """How far a run is, from the results that it is given. It can be sent to another process."""

    def __init__(self, title: str, limits: Mapping[str, float], earlier: Sequence[Result]) -> None:
        self.title, self.limits = title, limits
        self.result: Result | None = None
        """The latest."""
        self.points: list[tuple[int, float]] = []
        """Iterations from all over the run, each with its return or its loss."""
        self.latest: dict[str, float] = {}
        """For each key of the stop, its last known value."""
        self._lowest: dict[str, float] = {}
        for result in earlier:
            self.add(result)

    def add(self, result: Result) -> None:
        """Take a result, as the trainer gave it or as it was logged."""
        self.result = result = with_nans(result)
        if math.isfinite(value := headline(result)[1]):
            self.points.append((result["training_iteration"], value))
        if len(self.points) > _MOST_POINTS:  # Keep the first in each stretch of iterations.
            stretch = 2 * self.points[-1][0] // _MOST_POINTS
            self.points = sorted({x[0] // stretch: x for x in self.points[::-1]}.values())
        for key in self.limits:
            if (found := get_nested(result, key)) is not None and not math.isnan(found):
                self.latest[key] = found
                self._lowest[key] = min(self._lowest.get(key, 0.0), found)

    def done(self, key: str) -> float:
        """The share of the way to one key of the stop."""
        start = self._lowest.get(key, 0.0)
        return (self.latest.get(key, start) - start) / max(self.limits[key] - start, 1e-9)


def headline(result: Result) -> tuple[str, float]:
    """The figure to follow: the return, or the loss of a run that plays no episodes."""
    flat = flatten(result)
    if key := result.get("headline"):
        label = key.replace("policy_reward_mean/", "return of ").removeprefix("self_play/")
        return _FOLLOWED.get(key, label), math.nan if flat.get(key) is None else flat[key]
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
    """The line that `rlcore train` prints for a result."""
    label, value = headline(result)
    speed = result["timesteps_this_iter"] / max(result["time_this_iter_s"], 1e-9)
    evaluated = result["evaluation"].get("episode_reward_mean")
    shares = result.get("policy_reward_mean", {})
    others = {key: x for key, x in shares.items() if len(shares) > 1 and label == "return"}
    if "self_play" in result:
        others = {"win rate": result["self_play"]["win_rate"]}
    others |= {key: x["mean"] for key, x in result.get("budget", {}).items()}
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
    """A function that calls `show` at most once in `seconds`, and says if it did."""
    shown_at = -math.inf

    def call(*arguments: Any) -> bool:
        nonlocal shown_at
        if is_due := time.monotonic() - shown_at >= seconds:
            show(*arguments)
            shown_at = time.monotonic()
        return is_due

    return call


def in_notebook() -> bool:
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    return hasattr(shell, "kernel")
