"""What a trainer puts into a checkpoint, and takes out of one again."""

import dataclasses
import logging
import time
from collections.abc import Mapping
from typing import Any

from rlcore._checkpoints.contents import damage_reported
from rlcore._checkpoints.files import Checkpoint
from rlcore._checkpoints.values import Unavailable, decode, encode
from rlcore._errors import RunError
from rlcore._policy.learning import LearningPolicy
from rlcore._sampling.episodes import Finished
from rlcore._types import Array, Weights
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
