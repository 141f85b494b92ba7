"""Start a run from another run's policy, which may be another algorithm's."""

import logging
from collections.abc import Mapping
from typing import Any

from rlcore._checkpoints.contents import completed, saved_config, saved_spaces
from rlcore._checkpoints.files import Checkpoint, open_checkpoint
from rlcore._checkpoints.values import Unavailable
from rlcore._errors import ConfigError
from rlcore._plugins.references import reference_to
from rlcore._policy.learning import LearningPolicy
from rlcore._settings.base import Settings
from rlcore._settings.dotted import get_dotted, set_dotted
from rlcore._settings.model import ModelSettings
from rlcore._spaces.fit import check_spaces

_FREE = ("vf_share_layers", "max_seq_len")
"""Model settings that leave the policy's actions as they are."""


def _same(a: Any, b: Any) -> bool:
    return bool((reference_to(a) or a) == (reference_to(b) or b))


def inherited_settings(settings: Settings) -> tuple[Settings, Checkpoint]:
    """Bring over what shapes the policy. A setting that was changed to differ is refused."""
    assert settings.initial_weights is not None
    checkpoint = open_checkpoint(settings.initial_weights)
    saved = saved_config(checkpoint, Settings, trust=False, only=("model",))
    config, defaults = settings.to_dict(), settings.defaults()
    keys = [f"model.{key}" for key in ModelSettings.model_fields if key not in _FREE]
    keys += "observation_filter", "normalize_actions"
    if all(get_dotted(saved, f"model.{key}") for key in ("use_lstm", "lstm_use_prev_reward")):
        keys.append("clip_rewards")
    brought = []
    for key in keys:
        mine, theirs = get_dotted(config, key), get_dotted(saved, key, get_dotted(defaults, key))
        if mine == get_dotted(defaults, key):
            set_dotted(config, key, theirs)
            brought += [f"{key}={theirs!r}"] * (theirs != mine)
        elif not _same(mine, theirs) and not isinstance(theirs, Unavailable):
            raise ConfigError(
                f"{key} is {mine!r}, but the policy in initial_weights ({checkpoint.folder}) has "
                f"{theirs!r}. Leave {key} out, and it is brought along."
            )
    settings = completed(checkpoint, type(settings), config)
    if brought:
        logging.getLogger("rlcore").warning("initial_weights brings %s.", ", ".join(brought))
    return settings, checkpoint


def load_initial_weights(policy: LearningPolicy, checkpoint: Checkpoint) -> None:
    """Everything that chooses actions must be there. Critics that are not start afresh."""
    who = f"The policy in initial_weights ({checkpoint.folder})"
    try:
        check_spaces(policy.spaces, *saved_spaces(checkpoint), who)
    except ConfigError as error:
        raise ConfigError(str(error).replace("the policy was made for", "this run has")) from None
    architecture, saved = policy.architecture, checkpoint.arrays("weights")
    acting = architecture.acting
    heads: Mapping[str, Any] = architecture.networks[acting].spec.heads
    needed = (f"{acting}/main/", *(f"{acting}/head/{k}/" for k, h in heads.items() if not h.critic))
    weights = policy.get_weights()
    for name, value in weights.items():
        if name in saved and saved[name].shape == value.shape:
            # A critic's head is of no use without the encoder that it was trained on.
            own_encoder = [any(f"{acting}/critic/" in key for key in w) for w in (saved, weights)]
            if name.startswith(needed) or "/head/" not in name or len(set(own_encoder)) == 1:
                weights[name] = saved[name]
        elif name.startswith(needed):
            raise ConfigError(
                f"{who}, trained by {checkpoint.data['algorithm']}, does not fit "
                f"{policy.algorithm.name}: it has no weight {name} of shape {value.shape}."
            )
    policy.set_weights(weights)
    policy.reset_targets()
