"""What a run's names stand for. The driver resolves them once and sends this to every worker."""

import inspect
import logging
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from rlcore._base.errors import ConfigError, Problems
from rlcore._base.signatures import binding_problem, signature_of
from rlcore._data.spaces import Spaces
from rlcore._envs.factory import EnvFactory, resolve_env
from rlcore._plugins import host
from rlcore._plugins.references import load_reference
from rlcore._rollout.callbacks import BoundCallbacks
from rlcore._settings.base import Settings
from rlcore.interfaces.algorithm import Algorithm
from rlcore.interfaces.backend import Backend
from rlcore.interfaces.exploration import Exploration, ExplorationContext

_PREFERRED_BACKENDS = ("torch", "tf", "numpy")


@dataclass(frozen=True)
class Blueprint:
    algorithm: Algorithm
    settings: Settings
    env: EnvFactory | None
    model: Callable[..., Any] | None
    exploration: Callable[..., Exploration]
    callbacks: Any
    backend: host.Offer | None
    """None leaves the choice until one is needed: a loaded MLP never needs one."""
    setup: Any = None
    """What `Algorithm.setup` returned."""

    @property
    def seed(self) -> int:
        return self.settings.seed or 0

    def stream(self, *key: int) -> int:
        """A seed for one part of the run, independent of every other part's."""
        return int(np.random.SeedSequence(self.seed, spawn_key=key).generate_state(1)[0])

    @cached_property
    def bound_callbacks(self) -> BoundCallbacks:
        """One a process, so that the two hooks share their object where they can."""
        return BoundCallbacks(self.callbacks)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "bound_callbacks"}

    def users_code(self) -> list[Any]:
        """The classes and functions that other processes need, and that may be the user's own."""
        target = self.env.target if self.env else None
        code = [
            getattr(target, "entry_point", target),
            self.model,
            self.exploration,
            self.callbacks,
        ]
        code += [self.settings.env_config, self.settings.model.custom_model_config]
        declared = [value for value in vars(self.algorithm).values() if callable(value)]
        return [item for item in code + declared if item is not None]

    def needs_framework(self, spaces: Spaces) -> bool:
        """Whether the networks are more than plain NumPy can run."""
        return self.model is not None or spaces.observations.convolved

    def load_backend(self) -> Backend:
        offer = self.backend or choose_backend(self.settings.framework, fall_back=True)
        backend: Backend = offer.load()()
        return backend

    def build_model(self, *arguments: Any) -> Any:
        assert self.model is not None
        options = self.settings.model.custom_model_config
        _check_call(self.model, "model.custom_model_config", arguments, options)
        return self.model(*arguments, **options)

    def build_exploration(self, context: ExplorationContext) -> Exploration:
        return self.exploration(context, **_exploration_options(self.settings))


def _exploration_options(settings: Settings) -> dict[str, Any]:
    return {key: value for key, value in settings.exploration_config.items() if key != "type"}


def _check_call(target: Any, setting: str, arguments: Any, options: dict[str, Any]) -> None:
    """Refuse options that `target` does not take, by the name of their setting."""
    is_class = bool(inspect.isclass(target))
    signature = signature_of(target.__init__ if is_class else target)
    if problem := binding_problem(signature, options, is_class + len(arguments)):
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


def _resolve_exploration(settings: Settings) -> Callable[..., Exploration]:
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


def _resolve_model(settings: Settings) -> Any:
    model = host.resolve("model", settings.model.custom_model)
    if model is not None and not (isinstance(model, type | partial) or inspect.isroutine(model)):
        raise ConfigError(
            f"model.custom_model must be a name or a class, not a {type(model).__name__} object."
        )
    return model


def resolve_blueprint(
    algorithm: Algorithm, settings: Settings, *, training: bool, with_env: bool = True
) -> Blueprint:
    """Without `training`, resolve only what acting needs, and the environment if `with_env`."""
    problems = Problems()
    with problems.noted():
        exploration = _resolve_exploration(settings)
    with problems.noted():
        model = _resolve_model(settings)
    with problems.noted():
        env = resolve_env(settings) if with_env and settings.env is not None else None
    if not training:
        problems.refuse()
        return Blueprint(algorithm, settings, env, model, exploration, None, None)

    if settings.env is None and algorithm.source is None:
        problems.add(f"{algorithm.name} needs an environment. Give `env`, or --env.")
    callbacks = settings.callbacks
    with problems.noted():
        callbacks = load_reference(callbacks) if isinstance(callbacks, str) else callbacks
    with problems.noted():
        backend = choose_backend(settings.framework)
    problems.refuse()
    seed = secrets.randbelow(2**31) if settings.seed is None else settings.seed
    settings = settings.model_copy(update={"framework": backend.name, "seed": seed})
    return Blueprint(algorithm, settings, env, model, exploration, callbacks, backend)
