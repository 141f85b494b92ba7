"""Users' own code, called when an episode ends and when an iteration does."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from rlcore._base.errors import ConfigError, suggest
from rlcore._base.signatures import signature_of

if TYPE_CHECKING:
    from rlcore._rollout.episodes import Episode
    from rlcore._training.trainer import Trainer

_HOOKS = {"on_episode_end": ("episode",), "on_train_result": ("trainer", "result")}


class Callbacks:
    """Subclass this and pass it as `callbacks`. A method may omit arguments it does not use."""

    def on_episode_end(self, episode: Episode) -> None:
        """Runs where the environment does. Put numbers into `episode.custom_metrics`."""

    def on_train_result(self, trainer: Trainer, result: dict[str, Any]) -> None:
        """Runs in the driver, and may add to `result`."""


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
        self._episode = hooks.get("on_episode_end")
        self.on_episode_end = self._on_episode_end if self._episode else None
        self.on_train_result = hooks.get("on_train_result")

    def _on_episode_end(self, episode: Episode) -> None:
        assert self._episode is not None
        self._episode(episode)
        for name, value in episode.custom_metrics.items():
            try:
                episode.custom_metrics[name] = float(value)
            except (TypeError, ValueError):
                raise ConfigError(
                    f"The custom metric {name!r} is {value!r}, not a number."
                ) from None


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
