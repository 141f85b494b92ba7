"""What a run's workers are built from. The driver resolves the names once, and sends them this."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from typing import Any

import numpy as np

from rlcore._base.errors import ConfigError
from rlcore._base.nests import ABSENT, get_dotted, set_dotted
from rlcore._config.addons import AddOns
from rlcore._config.validation import validated
from rlcore._data.parts import as_trained, in_order_of
from rlcore._data.spaces import Spaces
from rlcore._envs.factory import EnvFactory
from rlcore._policy.architecture import check_central
from rlcore._policy.spec import PolicySpec
from rlcore._rollout.callbacks import BoundCallbacks
from rlcore._rollout.env_calls import EnvCalls
from rlcore._settings.base import Settings
from rlcore._settings.multiagent import MultiAgentSettings
from rlcore.interfaces.source import PolicySpaces, SourceContext

_IN_USE = (
    "env* wrappers observation_keys info_keys seed framework callbacks *_workers *_per_worker "
    "vectorization_mode native_vector_env rollout_fragment_length terminal_on_life_loss trackers "
    "sample_timeout_s"
).split()
"""The settings that workers and environments are made from, before the task is known."""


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
    env_calls: EnvCalls = field(default_factory=EnvCalls)
    addons: AddOns = field(default_factory=dict)
    """Those that the settings turn on."""
    chosen: Collection[str] | None = None
    """In a new run that has not met its task: the settings that must stay as they are."""
    unchosen: Collection[str] = ()
    """The settings that the task has changed."""

    def suited(self, spaces: Mapping[str, PolicySpaces]) -> "RunSpec":
        """With the defaults for the first policy's task. Every process comes to the same."""
        if self.chosen is None:
            return self
        settings, first = self.settings, next(iter(spaces.values()))
        task = Spaces(first[0], first[1], settings, first.central_size, first.max_cycles)
        if not (offered := settings.for_task(task)):
            return replace(self, chosen=None)
        if late := [key for key in offered if any(fnmatch(key, x) for x in _IN_USE)]:
            raise ConfigError(
                f"{type(settings).__name__}.for_task cannot change {', '.join(late)}: the workers "
                "and their environments exist by then. Give the setting another default."
            )
        config, defaults = settings.to_dict(), settings.defaults()
        known = {*offered, *(key for group in settings.together for key in group)}
        given = {x for x in known if get_dotted(config, x, ABSENT) != get_dotted(defaults, x)}
        given.update(self.chosen)
        held = given.union(*(group for group in settings.together if given.intersection(group)))
        if keys := [key for key in offered if key not in held]:
            for key in keys:
                set_dotted(config, key, offered[key])
            settings = validated(type(settings), config)
        policy = replace(self.policy, settings=settings)
        central = {"central_critic": settings.multiagent.central_critic}
        teams = self.multiagent.model_copy(update=central)
        return replace(self, policy=policy, multiagent=teams, chosen=None, unchosen=keys)

    def takes_central(self, shown: PolicySpaces) -> bool:
        """Whether the task's defaults would turn a central critic on, and the networks fit one."""
        try:
            policy = self.suited({"": shown}).policy
            if not policy.settings.multiagent.central_critic:
                return False
            spaces = Spaces(shown[0], shown[1], policy.settings, shown.central_size)
            check_central(policy, policy.algorithm.networks(policy.settings, spaces))
        except ConfigError:
            return False
        return all(x.central_size for x in self.saved.values())

    def of(self, policy_id: str) -> PolicySpec:
        return self.own.get(policy_id, self.policy)

    def shown(self, policy_id: str, found: Sequence[Any]) -> PolicySpaces:
        """What a game shows a policy, with Dict keys in the order that its weights know."""
        spaces = PolicySpaces(*found)
        if self.policy.algorithm.source or not (saved := self.saved.get(policy_id)):
            return spaces
        central = (spaces if self.multiagent.trains(policy_id) else saved).central_size
        kept = as_trained(spaces[0], saved[0])[0]
        observations, actions = map(in_order_of, (kept, spaces[1]), saved[:2])
        return PolicySpaces(observations, actions, spaces.width, central, spaces.max_cycles)

    def context(
        self, index: int, workers: int, seed: int, episodes: int = 0, spectator: Any = None
    ) -> SourceContext:
        place = index, workers, seed, self.setup, episodes, self.multiagent, spectator
        return SourceContext(self.settings, self.env, *place, self.takes_central)

    def bound_callbacks(self, worker_index: int) -> BoundCallbacks:
        given = self.callbacks if isinstance(self.callbacks, list | tuple) else [self.callbacks]
        added = [addon.callbacks(self.settings) for addon in self.addons.values()]
        return BoundCallbacks([*given, *added], self.settings.info_keys, worker_index)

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
        code = [getattr(target, "entry_point", target), self.settings.env_config]
        code += self.addons.values()
        code += self.callbacks if isinstance(self.callbacks, list) else [self.callbacks]
        code += filter(
            callable, [self.multiagent.policy_mapping_fn, *self.multiagent.policies.values()]
        )
        for policy in (self.policy, *self.own.values()):
            code += policy.model, policy.exploration, policy.settings.model.custom_model_config
            code += [x for part in policy.parts.values() for x in (part.func, part.keywords)]
            code += filter(callable, vars(policy.algorithm).values())
        return [item for item in code if item is not None]
