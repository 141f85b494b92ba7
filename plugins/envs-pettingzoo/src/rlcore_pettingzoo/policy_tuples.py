"""RLlib's tuples and `PolicySpec`s in `multiagent.policies`."""

from collections.abc import Collection, Mapping
from typing import Any

from rlcore import ConfigError
from rlcore.tools import Dialect

_PARTS = ("policy_class", "observation_space", "action_space", "config")


def _entry(policy_id: Any, given: Any) -> Any:
    if hasattr(given, "policy_class"):
        given = [getattr(given, name) for name in _PARTS]
    if not isinstance(given, list | tuple) or len(given) != len(_PARTS):
        return given
    (kind, observations, actions, config), who = given, f"multiagent.policies: {policy_id}"
    if kind is not None and "random" in str(getattr(kind, "__name__", kind)).lower():
        return "random"
    if kind is not None:
        raise ConfigError(f"{who} has the class {kind!r}; give None, or a function.")
    if config and not isinstance(config, Mapping):
        raise ConfigError(f"{who} has {config!r} where its dict of settings belongs.")
    spaces = {"observation_space": observations, "action_space": actions}
    return {**(config or {}), **{key: x for key, x in spaces.items() if x is not None}}


class PolicyTuples(Dialect):
    def translate(self, layer: dict[str, Any], own: Collection[str]) -> dict[str, Any]:
        # RLlib's later files have the policies at the top.
        for group in (layer.get("multiagent"), layer):
            if isinstance(group, dict) and isinstance(given := group.get("policies"), Mapping):
                group["policies"] = {key: _entry(key, entry) for key, entry in given.items()}
        return layer
