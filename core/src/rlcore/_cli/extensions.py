"""Let plugins add flags to a command, change what it is asked to do, or take it over."""

import inspect
import warnings
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from rlcore._base.errors import ConfigError
from rlcore._plugins import host

CarryOut = Callable[[Any], None]
"""It takes a command's request, which has a method `run`."""


def _flags(function: Callable[..., Any]) -> list[inspect.Parameter]:
    _, *flags = inspect.signature(function, eval_str=True).parameters.values()
    return [flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags]


def _carry_out(extensions: dict[str, Callable[[Any], Any]], request: Any) -> None:
    takers = {}
    for name, extension in extensions.items():
        if callable(answer := extension(request)):
            takers[name] = answer
        elif answer is not None:
            request = answer
    if len(takers) > 1:
        raise ConfigError(f"{' and '.join(takers)} would each take this command over. Use one.")
    next(iter(takers.values()), type(request).run)(request)


def extensible(command: Callable[..., None]) -> Callable[..., None]:
    """`command` takes a `CarryOut` first. What is returned takes its extensions' flags instead."""
    flags = {flag.name: flag for flag in list(inspect.signature(command).parameters.values())[1:]}
    extensions = {}
    for name, extension in sorted(host.load_all("extension", f"{command.__name__}.")):
        added = {flag.name: flag for flag in _flags(extension)}
        if taken := sorted(added.keys() & flags.keys()):
            warnings.warn(f"The extension {name} is left out: {taken[0]} is taken.", stacklevel=1)
        else:
            extensions[name], flags = (extension, list(added)), flags | added

    @wraps(command)
    def extended(*arguments: Any, **given: Any) -> None:
        bound: dict[str, Callable[[Any], Any]] = {
            name: partial(extension, **{key: given.pop(key) for key in keys if key in given})
            for name, (extension, keys) in extensions.items()
        }
        command(partial(_carry_out, bound), *arguments, **given)

    vars(extended)["__signature__"] = inspect.Signature(list(flags.values()))
    extended.__annotations__ = {name: flag.annotation for name, flag in flags.items()}
    return extended


def require_flags(command: str, arguments: list[str]) -> None:
    """Say why a flag is missing, if it is named for an extension that is absent or broken."""
    for flag in (word.partition("=")[0] for word in arguments if word.startswith("--")):
        name = f"{command}.{flag[2:]}"
        if host.find("extension", name) or host.plugin_hint("extension", name):
            host.require("extension", name, flag).load()
