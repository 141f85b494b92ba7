"""Search spaces: settings in which some values are left to Tune. Nothing here imports Ray."""

import sys
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rlcore import ConfigError
from rlcore.api import leaves_of, signature_of
from rlcore_experiments.grids import grids, rebuilt


def grid_search(values: Iterable[Any]) -> dict[str, list[Any]]:
    """One trial for each value, and for each combination with the other grids."""
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise ConfigError(f"grid_search takes a list of values, not {values!r}.")
    return {"grid_search": list(values)}


@dataclass(frozen=True)
class Computed:
    function: Callable[..., Any]


def sample_from(function: Callable[..., Any]) -> Computed:
    """A value that `function` computes for each trial.

    It takes nothing, or the trial's settings, which read as `spec.config.lr` or `config["lr"]`.
    """
    if not callable(function):
        raise ConfigError(f"sample_from takes a function, not {function!r}.")
    return Computed(function)


class _Spec(dict[Any, Any]):
    """A trial's settings over the defaults, by key or by attribute."""

    def __init__(self, given: Mapping[Any, Any], defaults: Any) -> None:
        super().__init__(defaults if isinstance(defaults, dict) else {})
        for key in [*self, *given]:
            value = given[key] if key in given else self[key]
            self[key] = _Spec(value, self.get(key)) if isinstance(value, dict) else value

    def __missing__(self, key: Any) -> Any:
        if key == "config":
            return self
        raise KeyError(f"sample_from reads {key!r}, which the settings do not have")

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError as error:
            raise AttributeError(*error.args) from None


def _is_drawn(value: Any) -> bool:
    loaded = sys.modules.get("ray.tune.search.sample")
    return isinstance(value, (Computed, loaded.Domain) if loaded else Computed)


def has_draws(space: Any) -> bool:
    return any(_is_drawn(leaf) for _, leaf in leaves_of(space))


def choices_in(space: Any) -> Iterator[Any]:
    """Every plain value that the space holds or lists as a choice."""
    for _, leaf in leaves_of(space):
        yield from choices_in(getattr(leaf, "categories", [])) if _is_drawn(leaf) else [leaf]


def for_tune(space: Any, defaults: Mapping[str, Any]) -> Any:
    """The space in Ray's terms."""
    from ray import tune

    if isinstance(space, Computed):
        function = space.function
        try:
            signature_of(function).bind(None)
        except (TypeError, ValueError):
            return tune.sample_from(lambda _: function())
        return tune.sample_from(lambda config: function(_Spec(config, defaults)))
    if isinstance(space, dict) and list(space) == ["eval"]:
        # Tune would run the value as Python. It leaves alone a mapping that is not a dict.
        if grids(space) or has_draws(space):
            raise ConfigError("Tune cannot vary a group's only key if it is `eval`. Rename it.")
        return UserDict(space)
    return rebuilt(space, lambda _, item: for_tune(item, defaults))


def from_tune(config: Any) -> Any:
    """A trial's values as the user gave them."""
    plain = dict(config) if type(config) in (UserDict, _Spec) else config
    if isinstance(plain, dict) and type(plain) is not dict:
        return plain
    return rebuilt(plain, lambda _, item: from_tune(item))
