"""The algorithm and the settings that a checkpoint holds, and those that come with its weights."""

import logging
import math
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from rlcore._base.errors import CheckpointError, ConfigError
from rlcore._base.nests import ABSENT, get_dotted, map_leaves, set_dotted, walk
from rlcore._config.addons import schema_of
from rlcore._config.layers import merged
from rlcore._config.names import find_algorithm
from rlcore._config.spellings import normalised
from rlcore._config.validation import validated
from rlcore._data.space_nests import Nest
from rlcore._format import trust as trusting
from rlcore._format.checkpoint import Checkpoint, damage_reported
from rlcore._format.values import TAG, Unavailable, decode
from rlcore._plugins import host
from rlcore._plugins.references import reference_to
from rlcore._policy.spec import resolve_exploration
from rlcore._settings.base import Settings
from rlcore._settings.variables import REFERENCE, variables_in, with_blank_secrets, without_secrets
from rlcore.interfaces.algorithm import Algorithm

ACTING_KEYS = ("model", "exploration_config", "framework")
"""The settings that can name code which acting needs."""


def saved_algorithm(checkpoint: Checkpoint, given: Any) -> Algorithm:
    if given is not None:
        return find_algorithm(given)
    try:
        return find_algorithm(checkpoint.data["algorithm"])
    except ConfigError as error:
        raise CheckpointError(
            f"{checkpoint.folder}: {error}\nFor an algorithm that a script defines, pass "
            "algorithm=, or call rlcore.register_algorithm first."
        ) from None


def _fill(config: dict[str, Any], lacking: Mapping[str, Any]) -> None:
    for key, value in lacking.items():
        set_dotted(config, key, get_dotted(config, key, value))


def _migrate_format_1(config: dict[str, Any]) -> None:
    """The settings that it lacks are as they were then."""
    lacking: dict[str, Any] = {"reward_filter": "NoFilter", "max_one_hot": None}
    lacking |= {"model.as_grid": False, "model.fcnet_init": "orthogonal"}
    _fill(config, lacking)
    # It could hold values that are refused now. Each becomes "no limit".
    for key in ("grad_clip", "sgd_minibatch_size", "min_iter_time_s"):
        if config.get(key) is not None and not 0 < config[key] < math.inf:
            config[key] = None


def saved_config(
    checkpoint: Checkpoint, schema: type[Settings], trust: bool, only: Any = None
) -> dict[str, Any]:
    """The stored settings, with `Unavailable` in place of what may not or cannot be loaded.

    With `only`, any other setting that is not plain data, or that needs a variable, is left out.
    """
    stored = checkpoint.data["config"]
    if only is not None:
        stored = {
            k: x for k, x in stored.items() if k in only or not (TAG in str(x) or variables_in(x))
        }
    with damage_reported(checkpoint.folder):
        arrays = checkpoint.arrays("settings") if TAG in str(stored) else {}
        load = partial(trusting.load_if_permitted, trust=trust)
        # In its main spellings, or a name could pass unchecked under another.
        config = normalised(schema, decode(stored, arrays, load))
        if checkpoint.version == 1:
            _migrate_format_1(config)
        _fill(config, schema.when_absent)
    for key in trusting.NAMING_KEYS:
        name = get_dotted(config, key)
        if name and (only is None or key.split(".")[0] in only):
            set_dotted(config, key, trusting.checked_names(name, trust))
    if only is not None:
        config.pop("trackers", None)
    elif "trackers" in config:
        config["trackers"] = map_leaves(
            partial(trusting.checked_address, trust=trust), config["trackers"]
        )
    if "multiagent" in config and (only is None or "multiagent" in only):
        check = partial(trusting.checked_names, trust=trust)
        config["multiagent"] = map_leaves(check, config["multiagent"])
    return config


def completed(checkpoint: Checkpoint, schema: type[Settings], *layers: Any) -> Settings:
    """Validate the stored settings under the given ones, or name what they still lack."""
    config = merged(schema, layers)
    lacking = [
        f"{'.'.join(key for key in place if isinstance(key, str))}: {part.reason}."
        for place, value in walk(config)
        for part in (*place[-1:], value)
        if isinstance(part, Unavailable)
    ]
    if lines := "".join(f"\n  - {line}" for line in lacking):
        raise CheckpointError(
            f"{checkpoint.folder} needs these settings again, through config= or --set:{lines}"
        )
    return validated(schema, config)


def restored_settings(
    checkpoint: Checkpoint,
    algorithm: Algorithm,
    *given: Mapping[str, Any] | None,
    trust: bool,
    only: Any = None,
) -> Settings:
    trusting.note_named(given)
    # A run gains an add-on only where it is asked for anew.
    had, whole = checkpoint.data.get("addons", {}), schema_of(algorithm)
    asked = {key for layer in given if layer for key in normalised(whole, layer)}
    schema = schema_of(algorithm, lambda k, x: k in had or bool(asked & set(x.Options.defaults())))
    saved = saved_config(checkpoint, schema, trust, only)
    for name, about in had.items():
        lacking = [key for key in about["settings"] if key not in schema.keyed_fields()]
        if lacking and only is None:
            origin = f"Install {about['plugin']}." if about["plugin"] else "Register it first."
            raise CheckpointError(
                f"{checkpoint.folder} was trained with the add-on {name!r}, and cannot go on "
                f"without it. {host.plugin_hint('addon', name).strip() or origin}"
            )
        saved = {key: x for key, x in saved.items() if key not in lacking}
    if only is not None:  # A policy acts without the secrets of its training.
        saved |= with_blank_secrets({key: saved[key] for key in ACTING_KEYS if key in saved})
    framework = saved.get("framework")
    if isinstance(framework, str) and not host.find("backend", framework):
        saved["framework"] = None
        if only is None and not any("framework" in layer for layer in given if layer):
            logging.getLogger("rlcore").warning("%s is not installed; using another.", framework)
    return completed(checkpoint, schema, saved, *given)


_FOR_TRAINING = ("max_seq_len", "fcnet_init")


def _same(a: Any, b: Any) -> bool:
    a, b = (reference_to(x) or x for x in (a, b))
    if not isinstance(a, dict):
        return bool(a == b)
    # A checkpoint does not know a secret, or what a variable held.
    a, b = (REFERENCE.sub("", repr(without_secrets(x))) for x in (a, b))
    return bool(a == b)


def _sees_planes(checkpoint: Checkpoint) -> bool:
    """Whether a part of some policy's observations has the two axes of a grid."""
    nests = (Nest(checkpoint.of(key).spaces()[0], "observation") for key in checkpoint.policy_ids)
    return any(len(space.shape or ()) > 1 for nest in nests for _, space in nest.leaves)


def inherited(
    algorithm: Algorithm,
    settings: Settings,
    checkpoint: Checkpoint,
    who: str,
    *,
    free: Collection[str] = (),
    unchosen: Collection[str] = (),
) -> Settings:
    """Bring over what shapes the policy, but for `free`. What was changed to differ is refused."""
    schema = type(settings)
    is_same = checkpoint.data["algorithm"] == algorithm.name
    saved = saved_config(checkpoint, schema if is_same else Settings, trust=False, only=("model",))
    config, defaults = settings.to_dict(), algorithm.default_config()
    shaping = [f"model.{key}" for key in settings.model.keyed_fields() if key not in _FOR_TRAINING]
    shaping += "observation_filter", "reward_filter", "normalize_actions", *schema.shaping
    has_memory = get_dotted(saved, "model.use_lstm") or get_dotted(saved, "model.memory")
    if has_memory and get_dotted(saved, "model.lstm_use_prev_reward"):
        shaping.append("clip_rewards")
    shaping = [key for key in shaping if key not in free]
    brought = []
    for key in shaping:
        mine, theirs = get_dotted(config, key), get_dotted(saved, key, ABSENT)
        if theirs is ABSENT or _same(mine, theirs):
            continue
        if key in ("model.as_grid", "model.grid_filters") and not _sees_planes(checkpoint):
            continue
        if key in unchosen or _same(mine, get_dotted(defaults, key)):
            set_dotted(config, key, theirs)
            brought.append(f"{key}={theirs!r}")
        elif not isinstance(theirs, Unavailable):
            raise ConfigError(
                f"{key} is {mine!r}, but the policy in {who} has {theirs!r}. Leave {key} out, and "
                "it is brought along."
            )
    if not brought:
        return settings
    settings = completed(checkpoint, schema, config)
    logging.getLogger("rlcore").warning("%s brings %s.", who, ", ".join(brought))
    return settings


def inherited_settings(
    algorithm: Algorithm, settings: Settings, checkpoint: Checkpoint, chosen: Collection[str]
) -> Settings:
    """The settings of a new policy that starts from a checkpoint's weights."""
    heads = [x for x in checkpoint.arrays("weights") if "/head/" in x]
    values = [f"/head/{name}/" for name in algorithm.units_for(settings).value_heads]
    # The scale of returns comes only with values that were learned on it.
    takes_values = values and (not heads or any(x in name for x in values for name in heads))
    free = ["model.vf_share_layers"] + ["reward_filter"] * (not takes_values)
    free += {"model.free_log_std"} & settings.refused.keys()  # Its actor has no spread to shape.
    who = f"initial_weights ({checkpoint.folder})"
    settings = inherited(algorithm, settings, checkpoint, who, free=free)
    return settings if settings.initial_weights_partial else _past_random_start(settings, chosen)


def _past_random_start(settings: Settings, chosen: Collection[str]) -> Settings:
    options = settings.exploration_config
    kind = resolve_exploration(settings)
    changes = {
        key: value
        for key, value in getattr(kind, "for_trained", lambda _: {})(options).items()
        if f"exploration_config.{key}" not in chosen and options.get(key) != value
    }
    for key, value in changes.items():
        logging.getLogger("rlcore").warning(
            "exploration_config.%s is %r with initial_weights. Set it to explore anew.",
            *(key, value),
        )
    return settings.model_copy(update={"exploration_config": options | changes})
