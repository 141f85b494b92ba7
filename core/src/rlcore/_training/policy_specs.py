"""The policies of a run that have settings of their own, or come from a checkpoint."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from rlcore._base.errors import ConfigError, suggest
from rlcore._config.layers import chosen_keys, resolve_settings
from rlcore._config.spellings import normalised
from rlcore._format.checkpoint import Checkpoint, open_checkpoint
from rlcore._policy.spec import PolicySpec
from rlcore._rollout.spec import RunSpec
from rlcore._settings.base import Settings
from rlcore._training.loading import load_run
from rlcore._training.saved_settings import inherited, inherited_settings

_NO_SETTINGS = ("checkpoint", "policy_id", "observation_space", "action_space")
_POLICYS = (
    "model lr lr_schedule gamma grad_clip opt_type adam_epsilon decay momentum epsilon compile "
    "exploration_config observation_filter reward_filter clip_rewards normalize_actions "
    "lr_halved_at max_one_hot precision initial_weights_partial value_warmup_steps"
).split()
"""Of the settings of `run_wide` classes, those that a policy may have for itself."""


def _own_settings(spec: RunSpec, key: str, layer: Mapping[str, Any], start: Any) -> Settings:
    """`start` is the folder of the policy's own first weights, if it has one."""
    schema, algorithm = type(spec.settings), spec.policy.algorithm
    shared: dict[str, Any] = spec.settings.to_dict() | {"multiagent": {}}
    shared["initial_weights"] = start or shared["initial_weights"]
    runs = schema.keyed_fields().keys() - algorithm.settings.keyed_fields().keys()
    for parent in schema.__mro__:
        if issubclass(parent, Settings) and vars(parent).get("run_wide"):
            runs |= parent.keyed_fields().keys() - set(_POLICYS)
    try:
        if refused := sorted(runs.intersection(normalised(schema, layer))):
            raise ConfigError(f"All policies share {', '.join(refused)}. Move it up to the run.")
        return resolve_settings(schema, shared, layer)
    except ConfigError as error:
        raise ConfigError(f"multiagent.policies.{key}: {error}") from None


def donor_of(checkpoint: Checkpoint, key: str) -> Checkpoint:
    """A policy starts from the saved one with its id, or else from the one that was trained."""
    return checkpoint.of(key if key in checkpoint.policy_ids else None)


def with_policies(
    spec: RunSpec, checkpoint: Checkpoint | None, donor: Checkpoint | None
) -> tuple[RunSpec, dict[str, Checkpoint]]:
    """The spec with each policy's own, and the checkpoints that single policies start from.

    A run that goes on from `checkpoint` reads no other. `donor` is the run's `initial_weights`.
    """
    algorithm, teams, earlier = spec.policy.algorithm, spec.multiagent, checkpoint or donor
    saved = {key: earlier.of(key).spaces() for key in earlier.policy_ids} if earlier else {}
    own, donors = {}, {}
    for key, entry in teams.policies.items():
        if not isinstance(entry, dict):
            continue
        layer = {name: x for name, x in entry.items() if name not in _NO_SETTINGS}
        resumed = checkpoint.of(key) if checkpoint and key in checkpoint.policy_ids else None
        if "checkpoint" in entry and not resumed:
            other = open_checkpoint(entry["checkpoint"])
            asked = entry.get("policy_id")
            donors[key] = other.of(asked) if asked else donor_of(other, key)
            saved[key] = donors[key].spaces()
        elif "policy_id" in entry and not resumed:
            raise ConfigError(f"multiagent.policies.{key}: policy_id needs a checkpoint.")
        if teams.is_guest(key):
            model = {"framework": spec.settings.framework} | layer
            own[key] = load_run(resumed or donors[key], model, trust=False).policy
        elif layer or "checkpoint" in entry:
            settings = _own_settings(spec, key, layer, entry.get("checkpoint"))
            chosen = chosen_keys(algorithm.settings, layer)
            if resumed:
                settings = inherited(algorithm, settings, resumed, str(resumed.folder))
            elif start := donors.get(key) or (donor and donor_of(donor, key)):
                settings = inherited_settings(algorithm, settings, start, chosen)
            own[key] = PolicySpec.resolve(algorithm, settings)
    own = {key: replace(each, backend=spec.policy.backend) for key, each in own.items()}
    return replace(spec, own=own, saved=saved), donors


def check_named(spec: RunSpec, ids: Collection[str]) -> None:
    """`ids` are the policies that have weights."""
    teams = spec.multiagent
    weighted = [key for key, entry in teams.policies.items() if isinstance(entry, dict)]
    for setting, named in {
        "policies": weighted,
        "policies_to_train": teams.policies_to_train,
    }.items():
        for key in (key for key in named or () if key not in ids):
            raise ConfigError(
                f"multiagent.{setting} names {key!r}, but the policies with weights are "
                f"{', '.join(ids)}.{suggest(key, ids)}"
            )
