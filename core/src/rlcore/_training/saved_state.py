"""What a run puts into a checkpoint, and what it or another run takes out again."""

import dataclasses
import logging
import time
from collections.abc import Mapping
from typing import Any

from rlcore._base.errors import ConfigError, RunError
from rlcore._base.types import Array, Weights
from rlcore._data.spaces import check_spaces
from rlcore._format.checkpoint import Checkpoint
from rlcore._format.values import Unavailable, decode, encode
from rlcore._policy.learning import LearningPolicy
from rlcore._policy.reward_filter import REWARDS_PREFIX
from rlcore._rollout.episodes import Finished
from rlcore._training.saved_settings import damage_reported, saved_spaces
from rlcore.interfaces.optimizer import Optimizer

Contents = tuple[dict[str, Any], dict[str, Mapping[str, Array]]]
"""The data and the parts that `write_checkpoint` takes."""


@dataclasses.dataclass(frozen=True)
class Progress:
    """How far a run has come, beside what its policy counts."""

    iteration: int
    seconds: float
    restarts: int
    episodes: Finished
    health: Mapping[str, Any] | None


def contents_of(
    policy: LearningPolicy, optimizer: Optimizer, progress: Progress, *, stopped: bool
) -> Contents:
    state, learner = policy.get_state()
    settings: Weights = {}
    spaces: Weights = {}
    named = {"observation": policy.observation_space, "action": policy.action_space}
    data = {
        "algorithm": policy.algorithm.name,
        "saved_at": time.time(),
        "config": encode(policy.config, settings),
        "spaces": encode(named, spaces),
        "policy": encode(state, {}),
        "trainer": encode(dataclasses.asdict(progress), {}),
    }
    held: Mapping[str, Array] = {}
    try:
        held = optimizer.get_state()
    except Exception as error:
        # The weights are saved even when the actors are gone, or the optimizer has been closed.
        if not (stopped or isinstance(error, RunError)):
            raise
        name = type(optimizer).__name__
        logging.getLogger("rlcore").warning("Saving without what %s holds: %s", name, error)
    parts = {"weights": policy.snapshot(), "learner": learner, "optimizer": held}
    return data, parts | {"settings": settings, "spaces": spaces}


def load_learner(policy: LearningPolicy, checkpoint: Checkpoint) -> Progress:
    weights, learner = map(checkpoint.arrays, ("weights", "learner"))
    policy.set_weights(weights)
    with damage_reported(checkpoint):
        state, saved = (decode(checkpoint.data[k], {}, Unavailable) for k in ("policy", "trainer"))
        # A setting that was changed wins over the state that grew out of it.
        for name in list(state["algorithm_state"]):
            if policy.config.get(name) != checkpoint.data["config"].get(name):
                del state["algorithm_state"][name]
        policy.set_state(state, learner)
        episodes = Finished(**saved["episodes"])
        return Progress(
            saved["iteration"], saved["seconds"], saved["restarts"], episodes, saved.get("health")
        )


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
