"""Start a run from another run's policy, which may be another algorithm's."""

from collections.abc import Collection, Mapping
from typing import Any

from rlcore._checkpoints.contents import saved_spaces
from rlcore._checkpoints.files import Checkpoint, open_checkpoint
from rlcore._checkpoints.inheritance import inherited
from rlcore._errors import ConfigError
from rlcore._filters.rewards import REWARDS_PREFIX
from rlcore._policy.learning import LearningPolicy
from rlcore._settings.base import Settings
from rlcore._spaces.fit import check_spaces
from rlcore.interfaces.algorithm import Algorithm


def inherited_settings(
    algorithm: Algorithm, settings: Settings, chosen: Collection[str]
) -> tuple[Settings, Checkpoint]:
    assert settings.initial_weights is not None
    checkpoint = open_checkpoint(settings.initial_weights)
    units, heads = (
        algorithm.units(settings),
        [x for x in checkpoint.arrays("weights") if "/head/" in x],
    )
    values = [f"/head/{name}/" for name in (units.value_heads if units else ())]
    # The scale of returns comes only with values that were learned on it.
    takes_values = values and (not heads or any(x in name for x in values for name in heads))
    free = ["model.vf_share_layers"] + ["reward_filter"] * (not takes_values)
    who = f"initial_weights ({checkpoint.folder})"
    return inherited(algorithm, settings, checkpoint, who, free=free, chosen=chosen), checkpoint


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
    other_scale = any(name.startswith(REWARDS_PREFIX) and name not in weights for name in saved)
    for name, value in weights.items():
        if name in saved and saved[name].shape == value.shape:
            # A critic's head is of no use without the encoder that it was trained on.
            own_encoder = [any(f"{acting}/critic/" in key for key in w) for w in (saved, weights)]
            suits = len(set(own_encoder)) == 1 and not other_scale
            if name.startswith(needed) or "/head/" not in name or suits:
                weights[name] = saved[name]
        elif name.startswith(needed):
            raise ConfigError(
                f"{who}, trained by {checkpoint.data['algorithm']}, does not fit "
                f"{policy.algorithm.name}: it has no weight {name} of shape {value.shape}."
            )
    policy.set_weights(weights)
    policy.reset_targets()
