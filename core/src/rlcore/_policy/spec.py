"""What a policy is built from. The driver resolves the names once, for every worker."""

import inspect
import logging
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from rlcore._base.errors import ConfigError, Problems
from rlcore._base.signatures import binding_problem, signature_of
from rlcore._data.spaces import Spaces
from rlcore._plugins import host
from rlcore._settings.base import Settings
from rlcore._settings.model import PLACES
from rlcore.interfaces.algorithm import Algorithm
from rlcore.interfaces.backend import Backend
from rlcore.interfaces.exploration import Exploration, ExplorationContext
from rlcore.interfaces.policy import DEFAULT_POLICY_ID, Policy

_PREFERRED_BACKENDS = ("torch", "tf", "jax", "numpy")


@dataclass(frozen=True)
class PolicySpec:
    algorithm: Algorithm
    settings: Settings
    model: Callable[..., Any] | None
    exploration: Callable[..., Exploration]
    parts: Mapping[str, partial[Any]]
    """By place in a network, the part's class with its options."""
    backend: host.Offer | None = None
    """None leaves the choice until one is needed: a loaded MLP never needs one."""

    @classmethod
    def resolve(cls, algorithm: Algorithm, settings: Settings) -> Self:
        problems = Problems()
        with problems.noted():
            exploration = resolve_exploration(settings)
        with problems.noted():
            model = _resolve_model(settings)
        with problems.noted():
            if (kind := host.resolve("policy_type", algorithm.policy)) is not None:
                if not (isinstance(kind, type) and issubclass(kind, Policy)):
                    raise ConfigError(f"An algorithm's policy must be an api.Policy, not {kind!r}.")
                algorithm = algorithm.with_updates(policy=kind)
        with problems.noted():
            parts = {place: _resolve_part(settings, place) for place in PLACES}
        problems.refuse()
        return cls(algorithm, settings, model, exploration, parts)

    def needs_framework(self, spaces: Spaces) -> bool:
        """Whether the networks are more than plain NumPy can run."""
        return self.model is not None or spaces.observations.convolved

    def load_backend(self) -> Backend:
        offer = self.backend or choose_backend(self.settings.framework, fall_back=True)
        backend: Backend = offer.load()()
        return backend

    def build_model(self, *arguments: Any, **offered: Any) -> Any:
        """The model gets those of the backend's `offered` options that it names."""
        assert self.model is not None
        names = _signature(self.model).parameters
        taken = {key: x for key, x in offered.items() if key in names}
        options = self.settings.model.custom_model_config
        _check_call(self.model, "model.custom_model_config", arguments, options, **taken)
        return self.model(*arguments, **taken | options)

    def build_exploration(self, context: ExplorationContext) -> Exploration:
        return self.exploration(context, **_exploration_options(self.settings))


def salt(policy_id: str) -> tuple[int, ...]:
    """What sets one policy's random streams apart from the others'."""
    return () if policy_id == DEFAULT_POLICY_ID else (zlib.crc32(policy_id.encode()),)


def _exploration_options(settings: Settings) -> dict[str, Any]:
    return {key: value for key, value in settings.exploration_config.items() if key != "type"}


def _signature(target: Any) -> inspect.Signature:
    return signature_of(target.__init__ if inspect.isclass(target) else target)


def _check_call(
    target: Any, setting: str, arguments: Any, options: dict[str, Any], /, **offered: Any
) -> None:
    """Refuse options that `target` does not take, by their setting. `offered` is not the user's."""
    positional = bool(inspect.isclass(target)) + len(arguments)
    if problem := binding_problem(_signature(target), offered | options, positional):
        name = getattr(target, "__name__", target)
        raise ConfigError(f"Cannot build {name} with {setting} {options}: {problem}")


def choose_backend(name: str | None, *, fall_back: bool = False) -> host.Offer:
    """The named backend. With no name, or to `fall_back` from a missing one, the preferred."""
    if name is not None and (not fall_back or host.find("backend", name)):
        return host.require("backend", name)
    for preferred in _PREFERRED_BACKENDS[:-1]:
        if offer := host.find("backend", preferred):
            try:
                offer.load()
            except ConfigError as error:
                logging.getLogger("rlcore").warning("%s Trying the next backend.", error)
            else:
                return offer
    return host.require("backend", _PREFERRED_BACKENDS[-1])


def resolve_exploration(settings: Settings) -> Callable[..., Exploration]:
    kind, options = settings.exploration_config.get("type"), _exploration_options(settings)
    try:
        exploration: Callable[..., Exploration] = host.resolve("exploration", kind)
    except ConfigError as error:
        if not options:
            raise
        keys = ", ".join(map(str, options))
        raise ConfigError(f"{error} With another type, remove this one's {keys}.") from error
    if not callable(exploration):
        raise ConfigError(f"exploration_config.type must name an exploration, not {exploration!r}.")
    _check_call(exploration, "exploration_config", [None], options)
    return exploration


def _resolve_part(settings: Settings, place: str) -> partial[Any]:
    given = getattr(settings.model, place)
    given = PLACES[place] if given is None else given
    options = dict(given) if isinstance(given, dict) else {"type": given}
    part = host.resolve("part", options.pop("type", None))
    if not (isinstance(part, type | partial) or inspect.isroutine(part)):
        raise ConfigError(
            f"model.{place} must be a name, a class, or a group with a `type`, not {given!r}."
        )
    _check_call(part, f"model.{place}", [None], options)
    return partial(part, **options)


def _resolve_model(settings: Settings) -> Any:
    model = host.resolve("model", settings.model.custom_model)
    if model is not None and not (isinstance(model, type | partial) or inspect.isroutine(model)):
        raise ConfigError(
            f"model.custom_model must be a name or a class, not a {type(model).__name__} object."
        )
    return model
