"""The `wrappers` setting: Gymnasium wrappers by name, with their arguments."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorWrapper

from rlcore._base.errors import ConfigError
from rlcore._base.signatures import binding_problem, signature_of
from rlcore._plugins.references import load_reference
from rlcore._settings.section import plain_copy

_KEEP_STATISTICS = {
    "NormalizeObservation": "which are not saved, so evaluation and saved policies see other "
    "values than training did. Remove it: observation_filter does the same, and is saved.",
    "NormalizeReward": "so results show scaled returns. Remove it: reward_filter does the same, "
    "and reports yours.",
}


class Wrapper(NamedTuple):
    name: str
    target: Callable[..., Any]
    arguments: dict[str, Any]

    @property
    def is_vector(self) -> bool:
        return isinstance(self.target, type) and issubclass(self.target, VectorWrapper)


def resolve_wrappers(entries: Sequence[Any]) -> tuple[Wrapper, ...]:
    wrappers = []
    for entry in entries:
        ((given, arguments),) = entry.items() if isinstance(entry, Mapping) else [(entry, None)]
        target = load_reference(given) if isinstance(given, str) else given
        name = getattr(given, "__name__", str(given))
        if not callable(target):
            raise ConfigError(f"wrappers: {name} is {target!r:.80}, not a class or a function.")
        if problem := binding_problem(signature_of(target), arguments or {}, 1):
            raise ConfigError(f"wrappers: {name} cannot be given {arguments or {}}: {problem}")
        wrappers.append(Wrapper(name, target, arguments or {}))
    return tuple(wrappers)


def wrapped(env: Any, wrappers: Sequence[Wrapper]) -> Any:
    """The first wrapper is the innermost. If one fails, the environment is closed."""
    try:
        for wrapper in wrappers:
            is_vector = isinstance(env, VectorEnv)
            if isinstance(wrapper.target, type) and wrapper.is_vector != is_vector:
                kind, source = ("a vector", ".vector") if is_vector else ("a single", "")
                raise ConfigError(
                    f"wrappers: {wrapper.name} cannot wrap {env}, which is {kind} environment. "
                    f"Gymnasium has wrappers for it in gymnasium.wrappers{source}."
                )
            env = wrapper.target(env, **plain_copy(wrapper.arguments))
    except BaseException:
        getattr(env, "close", lambda: None)()
        raise
    return env


def warn_of_statistics(env: Any, name: str) -> None:
    """Look through an environment's wrappers, and those of a vector's first environment."""
    while env is not None:
        for kind in type(env).__mro__:
            if kind.__module__.startswith("gymnasium.") and kind.__name__ in _KEEP_STATISTICS:
                problem = f"keeps running statistics, {_KEEP_STATISTICS[kind.__name__]}"
                warnings.warn(f"{kind.__name__} around {name} {problem}", stacklevel=1)
        if isinstance(env, SyncVectorEnv):
            env = env.envs[0]
        else:
            env = env.env if isinstance(env, gymnasium.Wrapper | VectorWrapper) else None
