"""`${env:NAME}` in a setting stands for an environment variable. A secret is stored as one."""

import os
import re
from collections.abc import Callable
from typing import Any

from rlcore._base.errors import Problems
from rlcore._base.nests import Place, children, rebuilt
from rlcore._base.secrecy import is_secret, is_secret_name, note_secret

REFERENCE = re.compile(r"\$\{env:(\w+)\}")
_PREFIX, _DEEPEST = "RLCORE_", 30
_templates: dict[tuple[str, str], str] = {}
"""What texts were expanded from, by their key and their value."""


def _changed(
    nest: Any, change: Callable[[Place, Any, bool], Any], place: Place = (), secret: bool = False
) -> Any:
    """With `change(place, leaf, is it a secret)` of each text. What stays is not copied."""
    if isinstance(nest, str | bytes):
        return change(place, nest, bool(secret and nest) or is_secret(_key(place), nest))
    if type(nest) is int and isinstance(key := place[-1], str) and is_secret(key, nest):
        return change(place, nest, True)
    if not isinstance(nest, dict | list | tuple) or len(place) >= _DEEPEST:
        return nest
    items, new, flag = dict(children(nest)), {}, ""
    for key, item in items.items():
        name = key if isinstance(key, str) else flag
        new[key] = _changed(item, change, (*place, key), secret or is_secret_name(name))
        flag = item if isinstance(item, str) and item.startswith("-") else ""
    is_same = all(new[key] is item for key, item in items.items())
    return nest if is_same else rebuilt(nest, lambda key, _: new[key])


def _key(place: Place) -> str:
    return next((key for key in reversed(place) if isinstance(key, str)), "")


def variables_in(value: Any) -> list[str]:
    return list(dict.fromkeys(REFERENCE.findall(str(value))))


def expanded(config: dict[str, Any]) -> dict[str, Any]:
    """With the variables' values. Every secret is noted, so that no message shows it."""
    problems = Problems()

    def expand(place: Place, value: Any, secret: bool) -> Any:
        names = variables_in(value) if isinstance(value, str) else []
        if unset := [name for name in names if name not in os.environ]:
            problems.add(
                f"{'.'.join(map(str, place))} needs the environment variable {unset[0]}. Set that, "
                "or give the setting through config= or --set."
            )
        elif names:
            template, value = value, REFERENCE.sub(lambda found: os.environ[found[1]], value)
            _templates[_key(place), value] = template
            for name in names if secret or is_secret(_key(place), value) else ():
                note_secret(os.environ[name])
        elif secret:
            note_secret(value.decode(errors="replace") if isinstance(value, bytes) else str(value))
        return value

    result: dict[str, Any] = _changed(config, expand)
    problems.refuse()
    return result


def without_secrets(config: Any) -> Any:
    """With references as they were given, and one to `RLCORE_<ITS_KEY>` for any other secret."""

    def hide(place: Place, value: Any, secret: bool) -> Any:
        if isinstance(value, str):
            value = _templates.get((_key(place), value), value)
            if REFERENCE.search(value):
                secret = is_secret("", REFERENCE.sub("", value))
        name = re.sub(r"\W+", "_", "_".join(map(str, place)), flags=re.A).upper() if secret else ""
        return f"${{env:{_PREFIX}{name}}}" if secret else value

    return _changed(config, hide)


def with_blank_secrets(config: Any) -> Any:
    """Stored settings with empty text for each secret whose variable is not set."""

    def blank(_: Place, value: Any, secret: bool) -> Any:
        unset = [name for name in variables_in(value) if name not in os.environ]
        is_hidden = any(name.startswith(_PREFIX) or is_secret_name(name) for name in unset)
        return "" if unset and (secret or is_hidden) else value

    return _changed(config, blank)
