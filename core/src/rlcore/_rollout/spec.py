"""What a run's workers are built from. The driver resolves the names once, and sends them this."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rlcore._base.errors import ConfigError, suggest
from rlcore._base.signatures import signature_of
from rlcore._data.parts import in_order_of
from rlcore._envs.factory import EnvFactory
from rlcore._policy.spec import PolicySpec
from rlcore._settings.base import Settings
from rlcore._settings.multiagent import MultiAgentSettings
from rlcore.interfaces.episodes import Callbacks, Episode
from rlcore.interfaces.source import PolicySpaces, SourceContext


@dataclass(frozen=True)
class RunSpec:
    policy: PolicySpec
    env: EnvFactory | None
    callbacks: Any = None
    setup: Any = None
    """What `Algorithm.setup` returned."""
    multiagent: MultiAgentSettings = field(default_factory=MultiAgentSettings.model_construct)
    """Those settings, with functions in place of their names."""
    own: Mapping[str, PolicySpec] = field(default_factory=dict)
    """By id, what takes the place of `policy` for those with settings of their own."""
    saved: Mapping[str, PolicySpaces] = field(default_factory=dict)
    """The spaces of those whose weights come from a checkpoint."""

    def of(self, policy_id: str) -> PolicySpec:
        return self.own.get(policy_id, self.policy)

    def shown(self, policy_id: str, found: Sequence[Any]) -> PolicySpaces:
        """What a game shows a policy, with Dict keys in the order that its weights know."""
        spaces = PolicySpaces(*found)
        if self.policy.algorithm.source or not (saved := self.saved.get(policy_id)):
            return spaces
        central = (spaces if self.multiagent.trains(policy_id) else saved).central_size
        observations, actions = map(in_order_of, spaces[:2], saved[:2])
        return PolicySpaces(observations, actions, spaces.width, central)

    def context(
        self, index: int, workers: int, seed: int, infos: bool, episodes: int = 0
    ) -> SourceContext:
        place = index, workers, seed, self.setup, infos, episodes, self.multiagent
        return SourceContext(self.settings, self.env, *place)

    @property
    def settings(self) -> Settings:
        return self.policy.settings

    def stream(self, *key: int) -> int:
        """A seed for one part of the run, independent of every other part's."""
        sequence = np.random.SeedSequence(self.settings.seed or 0, spawn_key=key)
        return int(sequence.generate_state(1)[0])

    def users_code(self) -> list[Any]:
        """The classes and functions that other processes need, and that may be the user's own."""
        target = self.env.target if self.env else None
        code = [getattr(target, "entry_point", target), self.callbacks, self.settings.env_config]
        code += filter(
            callable, [self.multiagent.policy_mapping_fn, *self.multiagent.policies.values()]
        )
        for policy in (self.policy, *self.own.values()):
            code += policy.model, policy.exploration, policy.settings.model.custom_model_config
            code += filter(callable, vars(policy.algorithm).values())
        return [item for item in code if item is not None]


_HOOKS = {"on_episode_end": ("episode",), "on_train_result": ("trainer", "result")}


class BoundCallbacks:
    """The `callbacks` setting, made ready to call. A hook that does nothing is None."""

    def __init__(self, given: Any) -> None:
        target = given() if isinstance(given, type) else given
        if isinstance(target, Mapping):
            methods = dict(target)
        else:
            methods = {
                name: getattr(target, name) for name in dir(target) if name.startswith("on_")
            }
            if target is not None and not methods:
                raise ConfigError(f"callbacks must be a rlcore.Callbacks class, not {given!r}.")
        hooks = {name: _by_keyword(name, method) for name, method in methods.items()}
        self.on_episode_end = hooks.get("on_episode_end")
        self.on_train_result = hooks.get("on_train_result")

    def ended(self, episodes: Sequence[Episode], worker_index: int) -> list[Episode]:
        """Show a source's episodes to the callback, and return them as plain numbers."""
        for episode in episodes:
            episode.worker_index = worker_index
            if self.on_episode_end:
                self.on_episode_end(episode)
            for name, value in episode.custom_metrics.items():
                try:
                    episode.custom_metrics[name] = float(value)
                except (TypeError, ValueError):
                    problem = f"The custom metric {name!r} is {value!r}, not a number."
                    raise ConfigError(problem) from None
            episode.total_reward, episode.length = float(episode.total_reward), int(episode.length)
            if shares := episode.policy_rewards:
                episode.policy_rewards = {key: list(map(float, x)) for key, x in shares.items()}
        return [replace(episode, info={}) if episode.info else episode for episode in episodes]


def _by_keyword(name: str, method: Any) -> Callable[..., None] | None:
    if name not in _HOOKS:
        raise ConfigError(
            f"callbacks has {name!r}, which is never called. The hooks are "
            f"{' and '.join(_HOOKS)}.{suggest(str(name), _HOOKS)}"
        )
    if method is None or getattr(method, "__func__", None) is getattr(Callbacks, name):
        return None
    if not callable(method):
        raise ConfigError(f"callbacks.{name} is {method!r}. Give a function, or name a class.")
    offered, signature = _HOOKS[name], signature_of(method)
    takes_all = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    wanted = [key for key in offered if takes_all or key in signature.parameters]
    for keys, positional in ((wanted, ()), ([], offered)):
        try:
            signature.bind(*positional, **dict.fromkeys(keys))
        except TypeError:
            continue
        if positional:
            return lambda *values: method(*values)
        return lambda *values: method(**{key: values[offered.index(key)] for key in wanted})
    raise ConfigError(f"callbacks: {name} is given ({', '.join(offered)}), not {signature}.")
