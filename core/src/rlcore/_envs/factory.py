"""Turn the `env` setting into something that makes environments on any node."""

import inspect
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv

from rlcore._base.errors import ConfigError
from rlcore._base.machine import check_memory, used_bytes
from rlcore._base.signatures import binding_problem, signature_of
from rlcore._envs.batches import EnvBatch, SeparateEnvs, VectorEnvs
from rlcore._envs.curriculum import Curriculum, Points
from rlcore._envs.ids import EnvFamily, check_old_env, find_env_spec
from rlcore._envs.layers import members
from rlcore._envs.wrappers import Wrapper, resolve_wrappers, warn_of_statistics, wrapped
from rlcore._plugins import host
from rlcore._plugins.references import load_reference
from rlcore._settings.base import Settings
from rlcore._settings.section import plain_copy

_CONFIG_PARAMETERS = ("config", "env_config", "cfg", "ctx")
_LEAST_ENV_BYTES, _WEIGHED_EVERY = 200, 64


class EnvContext(dict[Any, Any]):
    """`env_config`, with the place of the environment that it is for."""

    def __init__(
        self,
        config: Mapping[Any, Any] | None = None,
        worker_index: int = 0,
        vector_index: int = 0,
        num_envs: int = 1,
    ) -> None:
        super().__init__(config or {})
        self.worker_index, self.vector_index, self.num_envs = worker_index, vector_index, num_envs


class _Scales:
    """Refuses more environments than fit: at once, and as the first ones show their size."""

    def __init__(self, count: int) -> None:
        self._count, self._before = count, 0
        self._check(count * _LEAST_ENV_BYTES)

    def __call__(self, made: int) -> None:
        if made == 1 and self._count > _WEIGHED_EVERY:  # The first also pays for the imports.
            self._before = used_bytes()
        elif made % _WEIGHED_EVERY == 0 and made < self._count:
            self._check((used_bytes() - self._before) / made * (self._count - made))

    def _check(self, needed: float) -> None:
        check_memory(needed, f"{self._count:,} environments", "num_envs_per_worker")


@dataclass(frozen=True)
class EnvFactory:
    """The resolved `env` setting, which makes wrapped environments on any worker."""

    name: str
    target: EnvSpec | Callable[..., Any]
    config: dict[Any, Any]
    native: bool = True
    wrappers: Sequence[Wrapper] = ()
    observation_keys: Sequence[Any] | None = None
    order: tuple[Any, Any] | None = None
    """The observation and action spaces of a saved policy, whose order of keys to keep."""
    schedules: Mapping[str, Points] = field(default_factory=dict)
    is_final: bool = False
    """Whether its environments are made at the end of those schedules."""
    checks: set[str] = field(default_factory=set, compare=False)
    """Those that its environments have passed in this process. Its copies share them."""

    @property
    def is_stock(self) -> bool:
        """Whether it is one of Gymnasium's own, of which a process may hold any number."""
        target = self.target
        if not isinstance(target, EnvSpec):
            return False
        code = [target.entry_point, *(getattr(x.target, "__module__", "") for x in self.wrappers)]
        return all(str(name).startswith("gymnasium.") for name in code)

    @property
    def _is_atari(self) -> bool:
        entry = getattr(self.target, "vector_entry_point", None)
        return isinstance(entry, str) and entry.startswith("ale_py")

    def for_playing(self) -> "EnvFactory":
        """At the end of any curriculum, and for Atari in whole games."""
        by_lives = self._is_atari and self.config.get("episodic_life")
        config = self.config | {"episodic_life": False} if by_lives else self.config
        return replace(self, config=config, is_final=True)

    def _finished(self, bare: Any) -> Any:
        env = wrapped(bare, self.wrappers)
        if self.is_final:
            with self._making([env]):
                Curriculum(self.schedules, members(env)).move_to(math.inf)
        return env

    def make(self, worker_index: int = 0, index: int = 0, count: int = 1, **more: Any) -> Any:
        """One Gymnasium `Env`, or the `VectorEnv` that a callable returns. `more` adds options."""
        config = plain_copy(self.config) | more
        return self._finished(self._bare(config, worker_index, index, count))

    def _bare(self, config: dict[Any, Any], worker_index: int, index: int, count: int) -> Any:
        if isinstance(self.target, EnvSpec):
            limit = config.pop("max_episode_steps", None)
            self._check(_creator(self.target.entry_point), self.target.kwargs | config)
            return gymnasium.make(self.target, limit, disable_env_checker=True, **config)
        context = EnvContext(config, worker_index, index, count)
        if _takes_one_dict(self.target):
            made = self.target(context)
        elif isinstance(self.target, type) and _package(self.target, "adapter"):
            made = self.target
        else:
            self._check(self.target, config)
            made = self.target(**config)
        first: Any = (
            made[0] if type(made) is tuple and made else made
        )  # As in (environment, params).
        if package := _package(first if first is self.target else type(first), "adapter"):
            adapt = host.require("adapter", package, f"The environment {self.name}").load()
            return adapt(made, context)
        return made

    def _check(self, creator: Callable[..., Any], config: dict[Any, Any]) -> None:
        if problem := binding_problem(_signature(creator), config):
            raise ConfigError(
                f"The environment {self.name} cannot be made with env_config {self.config}: "
                f"{problem} To get env_config as one dict, name the first parameter `config`."
            )

    def label(self, worker_index: int) -> str:
        return f"The environment {self.name} on worker {worker_index}"

    def several(self, count: int, worker_index: int = 0, first: Any = None) -> list[Any]:
        """`count` environments, or one `VectorEnv`. `first` has been made already."""
        made = [] if first is None else [first]
        with self._making(made):
            weigh = _Scales(count)
            weigh(1)
            while len(made) < count and not (made and isinstance(made[0], VectorEnv)):
                made.append(self.make(worker_index, len(made), count))
                weigh(len(made))
            if len({id(getattr(env, "unwrapped", env)) for env in made}) < len(made):
                raise ConfigError(
                    f"{self.label(worker_index)} is one object {count} times, so its episodes "
                    "would be mixed up. Make a new one in each call, or for a single simulator set "
                    "num_envs_per_worker to 1."
                )
        return made

    def first(self, count: int, worker_index: int = 0, threads: int = 1, index: int = 0) -> Any:
        """The first of `count` environments, which shows their kind, or a vector of them all."""
        with self._making([]):
            _Scales(count)
            if vector := self._native_vector(count, threads):
                return self._finished(vector)
            return self.make(worker_index, index, count)

    def open(
        self, count: int, worker_index: int = 0, threads: int = 1, first: Any = None
    ) -> EnvBatch:
        """`count` environments that step together, or as many as a user's `VectorEnv` has."""
        first = self.first(count, worker_index, threads) if first is None else first
        label, keys = self.label(worker_index), self.observation_keys
        with self._making([first]):
            if not isinstance(first, VectorEnv) and (package := other_kind(first)):
                hint = "" if host.find("source", package) else host.plugin_hint("source", package)
                needs = f"needs a plugin.{hint}" if hint else "cannot be used here."
                raise ConfigError(f"The environment {self.name} is a {package} game, which {needs}")
        made = self.several(count, worker_index, first)
        with self._making(made):
            warn_of_statistics(first, self.name)
            is_vector = isinstance(first, VectorEnv)
            envs = VectorEnvs(first, label, keys) if is_vector else SeparateEnvs(made, label, keys)
            if self.order:
                envs.arrange(*self.order)
        return envs

    @contextmanager
    def _making(self, made: Sequence[Any]) -> Iterator[None]:
        """On a failure, close what has been made."""
        try:
            yield
        except BaseException as error:
            for env in made:
                getattr(env, "close", lambda: None)()
            needs_package = self.is_stock and isinstance(error, ImportError)
            if needs_package or isinstance(error, gymnasium.error.DependencyNotInstalled):
                raise ConfigError(f"The environment {self.name} needs a package: {error}") from None
            raise

    def _native_vector(self, count: int, threads: int) -> VectorEnv[Any, Any, Any] | None:
        spec = self.target
        if not isinstance(spec, EnvSpec) or not spec.vector_entry_point or spec.additional_wrappers:
            return None
        if not all(wrapper.is_vector for wrapper in self.wrappers):
            return None
        creator = _creator(spec.vector_entry_point)
        options = spec.kwargs | plain_copy(self.config) | {"num_envs": count}
        if spec.max_episode_steps is not None:
            options.setdefault("max_episode_steps", spec.max_episode_steps)
        if self.native and self._is_atari:
            # Only the vector form has the standard preprocessing. Left to itself it would clip
            # the rewards, and with them the reported scores.
            options = {"reward_clipping": False, "num_threads": min(threads, count)} | options
            if limit := options.pop("max_episode_steps", None):
                options["max_num_frames_per_episode"] = limit * options.get("frameskip", 4)
            self._check(creator, options)
        elif (
            not self.native
            or (count == 1 and not self.wrappers)
            or binding_problem(_signature(creator), options)
        ):
            return None
        vector: VectorEnv[Any, Any, Any] = creator(**options)
        return vector


def other_kind(env: Any) -> str | None:
    """The package that an environment's class derives from, if it has a source of its own."""
    return _package(type(env.unwrapped if isinstance(env, VectorEnv) else env), "source")


def _package(kind: Any, offer: str) -> str | None:
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((x for x in packages if host.find(offer, x) or host.plugin_hint(offer, x)), None)


def _creator(entry: Any) -> Callable[..., Any]:
    creator: Callable[..., Any] = entry if callable(entry) else load_env_creator(entry)
    return creator


def _signature(target: Callable[..., Any]) -> inspect.Signature:
    if isinstance(target, type) and not inspect.isfunction(target.__init__):  # type: ignore[misc]
        return inspect.Signature()
    return signature_of(target)


def _takes_one_dict(target: Callable[..., Any]) -> bool:
    first = next(iter(_signature(target).parameters.values()), None)
    if first is None or first.kind in (first.VAR_KEYWORD, first.KEYWORD_ONLY):
        return False
    # `lambda _: ...` is how RLlib's users ignore the config.
    return first.name in (*_CONFIG_PARAMETERS, "_")


def resolve_env(settings: Settings) -> EnvFactory:
    env = target = settings.env
    if isinstance(env, str):
        module, colon, name = env.partition(":")
        if (offer := host.find("environment", env)) and not isinstance(offer.load(), EnvFamily):
            target = offer.load()
        elif not colon:
            check_old_env(env, settings.env_config)
            target = find_env_spec(env)
        elif all(part.isidentifier() for part in name.split(".")):
            target = load_reference(env)
        else:  # Gymnasium's "module:Id-v0", where the import registers the id.
            load_reference(module)
            target = find_env_spec(name)
    if not isinstance(target, EnvSpec) and not callable(target):
        raise ConfigError(
            f"env must be a name, a class or a function that makes an environment, not {target!r}. "
            "A run makes many, so give `Maze` or `lambda: Maze(...)` in place of `Maze(...)`."
        )
    if isinstance(target, EnvSpec) and str(target.entry_point).startswith("__main__:"):
        target = replace(target, entry_point=_creator(target.entry_point))  # For other processes.
    label = env if isinstance(env, str) else getattr(env, "__name__", getattr(env, "id", repr(env)))
    config = settings.env_config
    if isinstance(target, EnvSpec) and (limit := config.get("max_episode_steps")) is not None:
        if type(limit) not in (int, float) or not limit >= 1 or limit % 1 != 0:
            raise ConfigError(f"env_config.max_episode_steps cannot be {limit!r}: give a count.")
        config = config | {"max_episode_steps": int(limit)}
    wrappers, keys = resolve_wrappers(settings.wrappers), settings.observation_keys
    parts = config, settings.native_vector_env, wrappers, keys
    factory = EnvFactory(label, target, *parts, schedules=settings.env_schedule)
    if factory.native and factory._is_atari and not all(x.is_vector for x in wrappers):
        warnings.warn(
            f"Under these wrappers {label} gives raw frames. For the standard preprocessing, take "
            "them from gymnasium.wrappers.vector.",
            stacklevel=2,
        )
    elif factory.native and factory._is_atari and settings.vectorization_mode == "async":
        raise ConfigError(f"{label} steps on threads of its own. Remove vectorization_mode.")
    return factory
