"""The settings that come with saved weights, because they decide what the weights do."""

import logging
from collections.abc import Collection
from typing import Any

from rlcore._checkpoints.contents import completed, saved_config
from rlcore._checkpoints.files import Checkpoint
from rlcore._checkpoints.values import Unavailable
from rlcore._errors import ConfigError
from rlcore._plugins.references import reference_to
from rlcore._settings.base import Settings
from rlcore._settings.dotted import ABSENT, get_dotted, set_dotted
from rlcore._settings.model import ModelSettings
from rlcore.interfaces.algorithm import Algorithm

_FOR_TRAINING = ("max_seq_len", "fcnet_init")


def _same(a: Any, b: Any) -> bool:
    a, b = (reference_to(x) or x for x in (a, b))
    return repr(a) == repr(b) if isinstance(a, dict) else bool(a == b)


def inherited(
    algorithm: Algorithm,
    settings: Settings,
    checkpoint: Checkpoint,
    who: str,
    *,
    free: Collection[str] = (),
    chosen: Collection[str] = (),
) -> Settings:
    """Bring over what shapes the policy, but for `free`. What was changed to differ is refused.

    From format 1, a setting whose default has changed since is brought too, unless it is `chosen`
    or has another value: that run was tuned for values in the user's units.
    """
    schema = type(settings)
    saved = saved_config(checkpoint, Settings, trust=False, only=("model",))
    config, defaults = settings.to_dict(), algorithm.default_config()
    shaping = [f"model.{key}" for key in ModelSettings.model_fields if key not in _FOR_TRAINING]
    shaping += "observation_filter", "reward_filter", "normalize_actions"
    if all(get_dotted(saved, f"model.{key}") for key in ("use_lstm", "lstm_use_prev_reward")):
        shaping.append("clip_rewards")
    shaping = [key for key in shaping if key not in free]
    tuning = []
    if checkpoint.version == 1 and checkpoint.data["algorithm"] == algorithm.name:
        saved = saved_config(checkpoint, schema, trust=False, only=("model",))
        tuning = [
            key for key in schema.unscaled_defaults() if key not in {*shaping, *chosen, *free}
        ]
    brought = []
    for key in shaping + tuning:
        mine, theirs = get_dotted(config, key), get_dotted(saved, key, ABSENT)
        if theirs is ABSENT or _same(mine, theirs):
            continue
        if _same(mine, get_dotted(defaults, key)):
            set_dotted(config, key, theirs)
            brought.append(f"{key}={theirs!r}")
        elif key in shaping and not isinstance(theirs, Unavailable):
            raise ConfigError(
                f"{key} is {mine!r}, but the policy in {who} has {theirs!r}. Leave {key} out, and "
                "it is brought along."
            )
    if not brought:
        return settings
    settings = completed(checkpoint, schema, config)
    logging.getLogger("rlcore").warning("%s brings %s.", who, ", ".join(brought))
    return settings
