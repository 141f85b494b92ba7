"""What a run puts into a checkpoint, and what it takes out again."""

import logging
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from rlcore._base.errors import CheckpointError, RunError
from rlcore._base.nests import walk
from rlcore._base.types import Array, Weights
from rlcore._format.checkpoint import Checkpoint, damage_reported, part_name
from rlcore._format.values import TAG, Unavailable, decode, encode
from rlcore._plugins import host
from rlcore._policy.learning import LearningPolicy
from rlcore._rollout.spec import RunSpec
from rlcore._settings.variables import without_secrets
from rlcore.interfaces.optimizer import Optimizer

Contents = tuple[dict[str, Any], dict[str, Mapping[str, Array]]]
"""The data and the parts that `write_checkpoint` takes."""


@contextmanager
def if_reachable(optimizer: Optimizer, *, stopped: bool) -> Iterator[None]:
    """The weights are saved even when the actors are gone, or the optimizer has been closed."""
    try:
        yield
    except Exception as error:
        if not (stopped or isinstance(error, RunError)):
            raise
        name = type(optimizer).__name__
        logging.getLogger("rlcore").warning("Saving without what %s holds: %s", name, error)


def contents_of(
    spec: RunSpec,
    policies: Mapping[str, LearningPolicy],
    optimizer: Optimizer,
    run: Any,
    *,
    stopped: bool,
) -> Contents:
    """`run` is plain data: how far the run has come."""
    parts: dict[str, Any] = {"settings": {}, "spaces": {}}
    saved, addons, algorithm = {}, dict[str, Any](), spec.policy.algorithm
    for name in dict.fromkeys(name for policy in policies.values() for name in policy.addons):
        if keys := list(spec.addons[name].Options.keyed_fields()):
            addons[name] = {"plugin": host.require("addon", name).plugin, "settings": keys}
    # Without the settings of the add-ons that it does not use, a run needs none of their plugins.
    unused = spec.settings.keyed_fields().keys() - algorithm.settings.keyed_fields().keys()
    unused -= {key for about in addons.values() for key in about["settings"]}

    def stored(config: Mapping[str, Any]) -> Any:
        kept = {key: x for key, x in config.items() if key not in unused}
        return encode(without_secrets(kept), parts["settings"])

    for place, (key, policy) in enumerate(policies.items()):
        state, parts[part_name("learner", place)] = policy.get_state()
        parts[part_name("weights", place)] = policy.snapshot()
        central = {"central": size} if (size := policy.spaces.central_size) else {}
        spaces = {"observation": policy.observation_space, "action": policy.action_space, **central}
        saved[key] = encode(state | {"spaces": spaces}, parts["spaces"])
        if not spec.multiagent.trains(key):
            saved[key]["frozen"] = True
        if key in spec.own:
            saved[key] |= {"algorithm": policy.algorithm.name, "config": stored(policy.config)}
    data = {
        "algorithm": algorithm.name,
        "saved_at": time.time(),
        "config": stored(spec.settings.to_dict()),
        "addons": addons,
        "policies": saved,
        "trainer": encode(run, {}),
    }
    with if_reachable(optimizer, stopped=stopped):
        parts["optimizer"] = optimizer.get_state()
    return data, parts


def callback_states(keepers: Mapping[str, Any], arrays: Weights) -> dict[str, Any]:
    """A state that cannot be stored does not keep the weights from being saved."""
    states = {}
    for name, (get_state, _) in keepers.items():
        try:
            state = encode(deepcopy(get_state()), arrays)
            for _, part in walk(state):
                if isinstance(part, dict) and part.get(TAG) in ("missing", "import"):
                    raise TypeError(f"{part['value']} is neither plain data nor an array")
            states[name] = state
        except Exception as error:
            what = "Saving without the state of the callback or add-on"
            logging.getLogger("rlcore").warning("%s %s: %r", what, name, error)
    return states


def check_ids(checkpoint: Checkpoint, ids: Collection[str]) -> None:
    if set(ids) != set(checkpoint.policy_ids):
        raise CheckpointError(
            f"{checkpoint.folder} holds the policies {checkpoint.policy_ids}, but this run has "
            f"{list(ids)}."
        )


def load_learners(policies: Mapping[str, LearningPolicy], checkpoint: Checkpoint) -> None:
    # All is read first, so that a damaged file changes nothing.
    arrays = {
        key: [checkpoint.of(key).arrays(x) for x in ("weights", "learner")] for key in policies
    }
    for key, policy in policies.items():
        policy.set_weights(arrays[key][0])
        with damage_reported(checkpoint.folder):
            state = decode(checkpoint.data["policies"][key] | {"spaces": None}, {}, Unavailable)
            # A setting that was changed wins over the state that grew out of it.
            for name in list(state["algorithm_state"]):
                if policy.config.get(name) != checkpoint.of(key).data["config"].get(name):
                    del state["algorithm_state"][name]
            policy.set_state(state, arrays[key][1])
