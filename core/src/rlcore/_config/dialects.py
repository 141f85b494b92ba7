"""Other libraries' ways to write settings, which plugins teach."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from rlcore._plugins import host


class Dialect:
    """Another library's vocabulary. It applies to all settings, and never to a key that is ours.

    Keys are dotted. `own` holds those of the algorithm that the settings are for.
    """

    spellings: ClassVar[Mapping[str, str]] = {}
    """Its keys, each with ours. One is accepted where the algorithm has that setting."""
    algorithms: ClassVar[Mapping[str, str]] = {}
    """Its names for algorithms, in capitals, each with ours."""
    advice: ClassVar[Mapping[str, str]] = {}
    """Its keys that have no counterpart. Each is refused, with this on what to do instead."""
    unset: ClassVar[tuple[Any, ...]] = ()
    """Values that give way, where two spellings of a setting are given."""

    def is_idle(self, key: str, value: Any, own: Collection[str]) -> bool:
        """Whether a key of `advice` asks for just what rlcore does anyway, and so is accepted."""
        return False

    def translate(self, layer: dict[str, Any], own: Collection[str]) -> dict[str, Any]:
        """Rewrite one layer of given settings, for what `spellings` cannot say."""
        return layer

    def result_key(self, key: str) -> str:
        """Ours for a stop's key, which has "/" between its groups."""
        return key


def dialects() -> list[Dialect]:
    return [kind() for _, kind in host.load_all("dialect")]


def result_key(name: str) -> str:
    key = name.replace(".", "/")
    for dialect in dialects():
        key = dialect.result_key(key)
    return key


def dialect_hint() -> str:
    """A sentence, after a space, for a key that is unknown while our own dialect is missing."""
    hint = host.plugin_hint("dialect", "rllib")
    return hint and f" RLlib's keys need a plugin.{hint}"
