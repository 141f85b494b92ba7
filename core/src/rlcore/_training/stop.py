"""The conditions that end a run."""

import logging
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from rlcore._base.errors import ConfigError, Problems, suggest
from rlcore._base.signatures import binding_problem, signature_of
from rlcore._config.addons import adapted, wanted_addons
from rlcore._config.dialects import dialect_hint, result_key
from rlcore._format.results import flatten
from rlcore._plugins import host
from rlcore._rollout.episodes import WINDOWED
from rlcore.interfaces.algorithm import Algorithm

_ALWAYS = (
    "training_iteration timesteps_total timesteps_this_iter episodes_total episodes_in_window "
    "episode_reward_mean episode_reward_min episode_reward_max episode_len_mean time_total_s "
    "time_this_iter_s num_worker_restarts agent_timesteps_total"
).split()
_GROUPS = ("info", "timers", "evaluation")
STALE = "evaluations_without_improvement"


def _by_key(result: Mapping[str, Any]) -> dict[str, Any]:
    """As stops name them: the dot in a policy's id or a metric's name is a "/" like any other."""
    return {key.replace(".", "/"): value for key, value in flatten(result).items()}


class Stop:
    """A run stops when any key is at or over its value, or when a function of the result says so.

    Nested keys take "/" or ".".
    """

    def __init__(self, given: Any, settings: Any, algorithm: Algorithm) -> None:
        self._function: Any = given if callable(given) else None
        given = None if callable(given) else given
        if self._function and (problem := binding_problem(signature_of(self._function), {}, 1)):
            raise ConfigError(f"A stop function takes one argument, the result: {problem}")
        if given is not None and not isinstance(given, Mapping):
            raise ConfigError(
                f"stop takes a dict such as {{'time_total_s': 60}} or a function, not {given!r}."
            )
        self.limits: dict[str, float] = {}
        self._window = settings.metrics_num_episodes_for_smoothing
        self._settings, self._reasons = settings, set[str]()
        self._addons = wanted_addons(algorithm, settings).values()
        optimizer: Any = adapted(algorithm, settings).optimizer
        added = [key for addon in self._addons for key in addon.result_keys]
        known = [*_ALWAYS, STALE, "success_rate", *optimizer.result_keys, *added]
        self.plays = algorithm.plays(settings)
        env, groups = settings.env, [*_GROUPS, *["self_play"] * bool(settings.multiagent.self_play)]
        groups += added + ["custom_metrics"] * bool(settings.info_keys)
        if (
            algorithm.source
            or not isinstance(env, str)
            or ":" in env
            or host.find("environment", env)
        ):
            groups.append("policy_reward_mean")  # Only a Gymnasium id is known to have one agent.
        problems = Problems()
        for name, value in (given or {}).items():
            with problems.noted():
                if isinstance(value, bool) or not isinstance(value, Real) or math.isnan(value):
                    raise ConfigError(f"The stop value of {name} must be a number, not {value!r}.")
                key = result_key(str(name))
                group, nested, _ = key.partition("/")
                if group in ("evaluation", STALE) and not settings.evaluation_interval:
                    raise ConfigError(f"A stop on {name} needs the setting evaluation_interval.")
                if (
                    key.startswith("episode")
                    and key in known
                    and not self.plays
                    and len(given or ()) == 1
                ):
                    raise ConfigError(
                        f"This run plays no episodes as it trains, so {key} would never stop it. "
                        "Stop on training_iteration, or set evaluation_interval and stop on "
                        "evaluation/episode_reward_mean."
                    )
                may_exist = key in known or (nested and group in groups)
                if not may_exist and not settings.callbacks:
                    self._refuse(key, known)
                self.limits[key] = float(value)
        problems.refuse()

    @staticmethod
    def _refuse(key: str, known: Any) -> None:
        hint = suggest(key, known) or f" Results have {', '.join(list(known)[:12])} and more."
        raise ConfigError(f"Cannot stop on {key!r}: no result has that key.{hint}{dialect_hint()}")

    def check_keys(self, result: Mapping[str, Any]) -> None:
        flat = _by_key(result)
        for key in self.limits:
            if key not in flat and not self._may_come(key, result):
                self._refuse(key, flat)

    def reached(self, result: Mapping[str, Any]) -> str | None:
        """The key that ends the run, if one does. One lucky episode never does."""
        if self._function:
            return "the stop function" if self._function(result) else None
        flat = _by_key(result)
        for key, limit in self.limits.items():
            waits = (
                key.partition("/")[0] in WINDOWED and result["episodes_in_window"] < self._window
            )
            is_over = flat.get(key) is not None and flat[key] >= limit
            if is_over and not waits and not self.is_held(key, result):
                return key
        return None

    def is_held(self, key: str, result: Mapping[str, Any]) -> bool:
        """Whether an add-on has a reason to go on. Each is given once."""
        reasons = [x for addon in self._addons if (x := addon.waits(self._settings, key, result))]
        for reason in (x for x in reasons if x not in self._reasons):
            self._reasons.add(reason)
            text = f"{key} is reached, but {reason}, so the run goes on."
            logging.getLogger("rlcore").warning("%s", text)
        return bool(reasons)

    def _may_come(self, key: str, result: Mapping[str, Any]) -> bool:
        if key.startswith("evaluation/"):
            return not result["evaluation"]
        group, _, name = key.partition("/")
        trained = [x.replace(".", "/") for x in result["info"]["learner"]]
        if group == "policy_reward_mean" and name in trained:
            return "policy_reward_mean" in result
        if group in ("custom_metrics", "success_rate") or (
            group == "policy_reward_mean" and group in result
        ):
            return bool(result["episodes_in_window"] < self._window)
        # An iteration without an update has no losses, and so no gradient norm.
        learned = any(name.endswith("grad_gnorm") for name in flatten(result["info"]))
        return key.startswith("info/learner/") and not learned
