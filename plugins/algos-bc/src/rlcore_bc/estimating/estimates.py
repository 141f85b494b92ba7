"""The figures that logs give for a policy."""

import copy
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium import spaces

import rlcore
from rlcore import ConfigError
from rlcore.api import Array, Policy, Settings, resolve_settings
from rlcore_bc.datasets.dataset import Dataset
from rlcore_bc.datasets.endings import Ending
from rlcore_bc.datasets.progress import tell
from rlcore_bc.estimating.evidence import gather
from rlcore_bc.estimating.fitted_q import FittedQ
from rlcore_bc.estimating.support import action_distance, unsupported_share
from rlcore_bc.estimating.weighting import weighted_sum
from rlcore_bc.feeding.log import Log, open_transitions
from rlcore_bc.input_options import InputOptions

_MOST_STEPS, _FEWEST_STEPS = 250_000, 30
_MOST_UNSUPPORTED = 0.25
_FITS, _STUDENTS_T = 6, 2.57
"""The second makes a 95% interval from the spread of so many."""


class _Reading(InputOptions, Settings):
    unmerged = ("input",)


def estimate(
    policy: Policy | str | os.PathLike[str],
    input: Any,
    *,
    gamma: float | None = None,
    horizon: float | None = None,
    explore: bool = False,
    seed: int = 0,
    **reading: Any,
) -> dict[str, Any]:
    """What `rlcore estimate --json` gives for a policy or a run folder, and logs as in `input`.

    `reading` takes the other settings of logs, such as `input_columns`.
    """
    for key in reading.keys() - InputOptions.defaults().keys():
        raise ConfigError(f"estimate takes no {key!r}, only {', '.join(InputOptions.defaults())}.")
    loaded = policy if isinstance(policy, Policy) else rlcore.load_policy(policy)
    (found,) = estimates([loaded], input, gamma, horizon, explore, seed, reading)
    return found


def estimates(
    policies: Sequence[Policy],
    logs: Any,
    gamma: float | None,
    horizon: float | None,
    explore: bool,
    seed: int,
    reading: Mapping[str, Any],
) -> Iterator[dict[str, Any]]:
    """All policies are checked against the logs before the first is rated."""
    gamma = policies[0].settings.gamma if gamma is None else gamma
    settings = resolve_settings(_Reading, {"input": logs, "gamma": gamma, "seed": seed}, reading)
    if settings.input is None:
        raise ConfigError("An estimate needs logs. Give `input`.")
    if horizon is not None and not (horizon == math.inf or (horizon >= 1 and horizon % 1 == 0)):
        raise ConfigError(f"horizon must be a whole number of steps from 1, or inf, not {horizon}.")
    # Logs that a run was trained on are read as it read them.
    for own in (x.settings for x in policies):
        is_path = all(isinstance(x, str) for x in (settings.input, getattr(own, "input", None)))
        if is_path and own.input == settings.input:
            kept = {k: getattr(own, k) for k in InputOptions.defaults() if k not in reading}
            settings = settings.model_copy(update=kept)
            break
    opened: list[tuple[Any, Dataset]] = []
    for policy in policies:
        same = [dataset for pair, dataset in opened if pair == policy.spaces.pair]
        opened.append((policy.spaces.pair, same[0] if same else _open(settings, policy)))
    first = opened[0][1]
    horizon = time_limit(first) if horizon is None else horizon
    if gamma == 1 and horizon == math.inf and Ending.TERMINATED not in first.endings:
        raise ConfigError("With gamma 1 these returns have no end. Give a horizon.")
    steps = "all steps" if horizon == math.inf else f"{horizon:,.0f} steps"
    tell("\n".join([*first.summary, f"Returns are summed over {steps}, with gamma {gamma:g}."]))
    for policy, (_, dataset) in zip(policies, opened, strict=True):
        episodes = some_of(np.arange(len(dataset.lengths)), dataset, _MOST_STEPS)
        acting: Any = policy.frozen(policy.get_weights(), policy.timestep)
        acting.acting_rng = np.random.default_rng(seed)
        with closing(Log(dataset, episodes, policy.spaces, settings.input_memory_mb)) as log:
            starts = real_starts(dataset, episodes)
            yield figures(log, starts, acting, settings.gamma, horizon, explore=explore, seed=seed)


def _open(settings: _Reading, policy: Policy) -> Dataset:
    observations, actions = policy.spaces.pair
    is_exact = settings.actions_in_input_normalized or settings.clip_input_actions
    if isinstance(actions, spaces.Box) and actions.dtype.kind == "f" and not is_exact:
        # Bounds that were inferred from other logs may be a little too narrow for these.
        actions, margin = copy.copy(actions), 0.05 * actions.high - 0.05 * actions.low
        with np.errstate(over="ignore"):
            actions.low, actions.high = actions.low - margin, actions.high + margin
    return open_transitions(
        *(settings, (observations, actions), "An estimate"),
        picks_parts=policy.settings.observation_keys is not None,
        uses_probabilities=True,
        origin="the policy",
    )


def time_limit(dataset: Dataset) -> float:
    """The longest episode's steps, if one of that length was cut off."""
    is_longest = dataset.lengths == dataset.lengths.max()
    is_cut = (dataset.endings[is_longest] != Ending.TERMINATED).any()
    return int(dataset.lengths.max()) if is_cut else math.inf


def some_of(episodes: Array, dataset: Dataset, steps: int) -> Array:
    """As many of them as hold that many steps. They are the same every time."""
    order = np.random.default_rng(0).permutation(episodes)
    lengths = dataset.lengths[order]
    return np.sort(order[np.cumsum(lengths) - lengths < steps])


def real_starts(dataset: Dataset, episodes: Array) -> Array:
    """The places among `episodes` of those that are not the rest of another."""
    is_shuffled = dataset.jumps > dataset.lengths.sum() / 2
    return np.flatnonzero(~np.isin(episodes, dataset.resumed) & (not is_shuffled))


def figures(
    log: Log,
    starts: Array,
    policy: Policy,
    gamma: float,
    horizon: float,
    *,
    explore: bool = False,
    seed: int = 0,
    fits: int = _FITS,
) -> dict[str, Any]:
    """`starts` picks the log's episodes whose first states count."""
    found: dict[str, Any] = dict.fromkeys(("estimate", "low", "high", "logged"))
    evidence = gather(log, starts, policy, explore)
    found |= {"action_distance": action_distance(evidence), "unsupported_share": None}
    found |= {
        "reason": None,
        "gamma": gamma,
        "horizon": int(horizon) if horizon < math.inf else None,
    }
    if not len(starts):
        return found | {"reason": "the rows are not in the order of their episodes"}
    found["logged"] = weighted_sum(evidence, evidence.rewards, None, gamma, horizon).total
    if (ratios := evidence.log_ratios) is not None:
        found |= dict.fromkeys(("importance_sampling", "doubly_robust", "effective_episodes"))
    if log.steps < _FEWEST_STEPS:
        return found | {"reason": f"the logs hold fewer than {_FEWEST_STEPS} steps"}
    share = found["unsupported_share"] = unsupported_share(evidence, gamma, horizon, seed)
    if share > _MOST_UNSUPPORTED:
        return found | {"reason": f"the logs hold nothing like {share:.0%} of the policy's steps"}

    q = FittedQ(evidence, gamma, horizon, fits, seed)
    values = q.first_values()  # [fits, starts]
    mean = float(values.mean())
    errors = q.errors()
    # Under the true values, one step's error says nothing of the next one's. What it does say is
    # the features' misfit, which all the fits share and which adds up along an episode.
    misfit = max(errors[1:] @ errors[:-1] / len(evidence.steps), 0) * (q.longest / 2) ** 2
    of_fits, of_starts = values.mean(1).var(ddof=1), values.mean(0).var() / len(starts)
    reach = math.sqrt(_STUDENTS_T**2 * of_fits + 4 * of_starts + misfit)
    # The steps that the logs say nothing of could earn anything.
    low, high = (mean + side * reach + share * (x - mean) for side, x in ((-1, q.low), (1, q.high)))
    found |= {"estimate": mean, "low": float(max(low, q.low)), "high": float(min(high, q.high))}
    if ratios is not None:
        weighted = weighted_sum(evidence, evidence.rewards, ratios, gamma, horizon)
        correction = weighted_sum(evidence, errors, ratios, gamma, horizon).total
        found["importance_sampling"] = weighted.total if weighted.is_whole else None
        found |= {"doubly_robust": mean + correction, "effective_episodes": weighted.episodes}
    return found
