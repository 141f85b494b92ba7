"""The `callbacks` setting made ready to call, and the metrics that episodes' infos give."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from rlcore._base.errors import ConfigError, suggest
from rlcore._base.nests import get_nested
from rlcore._base.signatures import binding_problem, signature_of
from rlcore.interfaces.episodes import Callbacks, Episode, Spectator

SUCCESS = "is_success"
_HOOKS = {
    name: tuple(signature_of(method).parameters)[1:]
    for name, method in vars(Callbacks).items()
    if not name.startswith("_")
}
"""What each is given."""
_STATE = ("get_state", "set_state")


def _methods(given: Any) -> Mapping[str, Any]:
    target = given() if isinstance(given, type) else given
    if isinstance(target, Mapping):
        return target
    names = (name for name in dir(target) if name.startswith("on_") or name in _STATE)
    methods = {name: getattr(target, name) for name in names}
    if target is not None and not methods:
        raise ConfigError(f"callbacks must be a rlcore.Callbacks class, not {given!r}.")
    return methods


def _by_keyword(name: str, method: Callable[..., None] | None) -> Callable[..., None] | None:
    if name not in _HOOKS:
        raise ConfigError(
            f"callbacks has {name!r}, which is never called. The hooks are "
            f"{', '.join(_HOOKS)}.{suggest(str(name), _HOOKS)}"
        )
    if method is None or getattr(method, "__func__", None) is getattr(Callbacks, name):
        return None
    if not callable(method):
        raise ConfigError(f"callbacks.{name} is {method!r}. Give a function, or name a class.")
    offered, signature = _HOOKS[name], signature_of(method)
    takes_all = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    wanted = [key for key in offered if takes_all or key in signature.parameters]
    if not binding_problem(signature, dict.fromkeys(wanted)):
        return lambda *values: method(**{key: values[offered.index(key)] for key in wanted})
    if not binding_problem(signature, {}, len(offered)):
        return method
    raise ConfigError(f"callbacks: {name} is given ({', '.join(offered)}), not {signature}.")


def _from_info(episode: Episode, key: str) -> Any:
    """In a game, the mean over the agents whose info has it."""
    if not episode.policy_rewards or key in episode.info:
        return get_nested(episode.info, key)
    found = [x for info in episode.info.values() if (x := get_nested(info, key)) is not None]
    return np.mean(found) if found and all(map(_is_number, found)) else next(iter(found), None)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) or getattr(value, "shape", None) == ()


class BoundCallbacks(Spectator):
    """One worker's. A hook that nobody defines is never called."""

    def __init__(self, given: Sequence[Any], info_keys: Sequence[str], worker_index: int) -> None:
        self._hooks: dict[str, list[Callable[..., None]]] = {}
        self.keepers: dict[str, list[Any]] = {}
        """Each `get_state` and `set_state`, by class, so that the list may change on a resume."""
        seen = Counter[str]()
        for each in given:
            hooks = {name: _by_keyword(name, method) for name, method in _methods(each).items()}
            if any(pair := [hooks.pop(name, None) for name in _STATE]):
                if not all(pair):
                    raise ConfigError("callbacks: define both get_state and set_state, or neither.")
                seen[kind := getattr(each, "__name__", type(each).__name__)] += 1
                self.keepers[f"{kind} {seen[kind]}"] = pair
            for name, hook in hooks.items():
                if hook is not None:
                    self._hooks.setdefault(name, []).append(hook)
        self._info_keys, self._worker_index = info_keys, worker_index
        self._is_first, self._open, self._shown = True, dict[int, Episode](), 0
        follows = self._hooks.keys() & {"on_episode_start", "on_episode_step"}
        self.spectator = self if follows else None

    def call(self, name: str, *values: Any) -> None:
        for hook in self._hooks.get(name, ()):
            hook(*values)

    def start(self, index: int) -> None:
        self._open[index] = Episode(0.0, 0, self._worker_index, index)
        self.call("on_episode_start", self._open[index])

    def step(self, index: int, reward: float, info: dict[str, Any]) -> None:
        episode = self._open[index]
        episode.total_reward += reward
        episode.length, episode.info = episode.length + 1, info
        self.call("on_episode_step", episode, info)

    def end(self, episode: Episode) -> None:
        played = self._open.pop(episode.env_index)
        episode.custom_metrics = played.custom_metrics | episode.custom_metrics
        episode.user_data, self._shown = played.user_data, self._shown + 1
        self._finish(episode)

    def current(self, index: int) -> Episode | None:
        return self._open.get(index)

    def _finish(self, episode: Episode) -> None:
        episode.worker_index = self._worker_index
        if episode.info and _is_number(success := _from_info(episode, SUCCESS)):
            episode.custom_metrics[SUCCESS] = success
        for key in self._info_keys:
            if (value := _from_info(episode, key)) is not None:
                episode.custom_metrics[key] = value
            elif self._is_first:
                logging.getLogger("rlcore").warning(
                    "info_keys: the first episode's last info has no %r. Only episodes whose last "
                    "info has it count.%s",
                    *(key, suggest(key, map(str, episode.info))),
                )
        self._is_first = False
        self.call("on_episode_end", episode)

    def ended(self, episodes: Sequence[Episode]) -> list[Episode]:
        """A source's episodes as plain numbers, once the callbacks have seen them."""
        if self.spectator and self._shown < len(episodes):
            raise ConfigError(
                "This source does not show its episodes to `context.spectator`, so "
                "on_episode_start and on_episode_step would never be called. Remove them."
            )
        self._shown -= len(episodes)
        for episode in episodes:
            if not self.spectator:
                self._finish(episode)
            for name, value in episode.custom_metrics.items():
                try:
                    episode.custom_metrics[name] = float(value)
                except (TypeError, ValueError):
                    problem = f"The custom metric {name!r} is {value!r}, not a number."
                    raise ConfigError(problem) from None
            episode.total_reward, episode.length = float(episode.total_reward), int(episode.length)
            if shares := episode.policy_rewards:
                episode.policy_rewards = {key: list(map(float, x)) for key, x in shares.items()}
        return [replace(x, info={}, user_data={}) if x.info or x.user_data else x for x in episodes]
