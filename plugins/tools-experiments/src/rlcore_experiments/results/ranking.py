"""What runs can be ranked by. A figure must mean the same in each, and have a better end."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rlcore import ConfigError
from rlcore_experiments.results.logged_runs import METRICS, Curve, last_results, read_curves

_AGAINST_OPPONENT = [f"evaluation/custom_metrics/{x}_mean" for x in ("own_reward", "win")]
_HIGHER_IS_BETTER = re.compile(
    r"(evaluation/)?(episode_reward_(mean|min|max)|(policy|trained)_reward_mean(/.*)?|success_rate)"
)
_GIVE_AN_OPPONENT = (
    "Train them with evaluation_interval and the same multiagent.opponent, or let them meet with "
    "`rlcore evaluate RUN --opponent OTHER`."
)


def differing(curves: Iterable[Curve]) -> list[str]:
    """The settings that are not the same in all."""
    every = [curve.settings for curve in curves]
    keys = dict.fromkeys(key for settings in every for key in settings)
    return [key for key in keys if len({settings.get(key) for settings in every}) > 1]


def direction(metric: str) -> int | None:
    """1 where higher is better and -1 where lower is, of the figures that rlcore defines."""
    is_return = _HIGHER_IS_BETTER.fullmatch(metric) or metric in _AGAINST_OPPONENT
    return 1 if is_return else -1 if metric == "mean_loss" else None


def _fixed_players(result: Mapping[str, Any]) -> set[str]:
    """The policies of a game that hold still. Past selves do not: each run has its own."""
    learners = result.get("info", {}).get("learner", {})
    return set() if "self_play" in result else {*result.get("policy_reward_mean", ())} - {*learners}


def comparable_curves(folders: Sequence[Path], asked: str | None) -> tuple[str, list[Curve]]:
    """As `read_curves`, but only on a figure that runs share a scale for. Otherwise it asks."""
    if asked:
        metric, curves = read_curves(folders, asked)
        if metric.startswith("self_play/"):
            raise ConfigError(
                f"{metric} is measured against each run's own past, so it compares no runs. "
                + _GIVE_AN_OPPONENT
            )
        return metric, curves
    results = last_results(folders)
    headlines = {result.get("headline") for result in results}
    if headlines <= {None}:
        metric, curves = read_curves(folders, None, METRICS)
        scale = ["run", "input"] if metric == "mean_loss" else []
    else:
        # A game's return, length or rating says how a run did against itself.
        has_fixed = all(map(_fixed_players, results))
        own = [x for x in headlines if x and len(headlines) == 1 and has_fixed and direction(x)]
        try:
            metric, curves = read_curves(folders, None, [*_AGAINST_OPPONENT, *own], of_all=True)
        except ConfigError:
            raise ConfigError(
                "Nothing shows which of these runs plays better: they have met no opponent in "
                f"common. {_GIVE_AN_OPPONENT} Or name a figure with --metric."
            ) from None
        scale = [f"multiagent.policies.{x}" for result in results for x in _fixed_players(result)]
        scale = ["multiagent.opponent"] if metric in _AGAINST_OPPONENT else scale
    unlike = [x for x in differing(curves) for y in ("env", *scale) if f"{x}.".startswith(f"{y}.")]
    if unlike:
        raise ConfigError(
            f"The runs differ in {unlike[0]}, so {metric} may not mean the same in each. To "
            f"compare them anyway, give --metric {metric}."
        )
    return metric, curves
