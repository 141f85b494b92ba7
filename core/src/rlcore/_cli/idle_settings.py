"""Refuse a `--set` that a command on a saved policy would pass over."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlcore._base.errors import ConfigError
from rlcore._config.layers import chosen_keys
from rlcore._settings.base import Settings

_ALWAYS = ("model", "normalize_actions", "exploration_config.type")
"""They shape the policy, or name code that it needs again."""
_FOR_TRAINING = (
    "model.max_seq_len model.fcnet_init multiagent.central_critic multiagent.count_steps_by"
).split()


def refuse_idle(settings: Settings, given: Mapping[str, Any], acting: Sequence[str]) -> None:
    """Refuse any `given` setting but those, or the groups, in `acting`, and the policy's own."""
    acting = [*acting, *_ALWAYS]
    if list(given.get("exploration_config") or ()) == ["type"]:
        acting.append("exploration_config")
    for key in sorted(chosen_keys(type(settings), given)):
        if key in _FOR_TRAINING or key.partition(".")[0] not in acting:
            raise ConfigError(
                f"--set {key} would change nothing here. Remove it. This command takes "
                f"{', '.join(acting)}."
            )
