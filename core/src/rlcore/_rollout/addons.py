"""Give policies their add-ons, in the driver and on the workers alike."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from rlcore._base.errors import ConfigError
from rlcore._policy.spec import salt
from rlcore._rollout.spec import RunSpec
from rlcore.interfaces.addon import AddOn, AddOnContext
from rlcore.interfaces.policy import Policy

_ADDON_STREAM = 3


def add_on(spec: RunSpec, policies: Mapping[str, Policy], **place: Any) -> None:
    """Set the `addons` of the policies that learn. `place` is the `workers` or the `source`."""
    optimizer: Any = spec.policy.algorithm.optimizer
    trained = {key: x for key, x in policies.items() if spec.multiagent.trains(key)}
    for name, kind in spec.addons.items():
        served = [(key, policy) for key, policy in trained.items() if kind.applies(policy)]
        for key, policy in served if kind.per_policy else served[:1]:
            seed = spec.stream(_ADDON_STREAM, *salt(name), *salt(key))
            addon = kind(AddOnContext(policy, key, seed, optimizer.redraws, **place))
            if addon.is_idle:
                continue
            policy.addons = {**policy.addons, name: addon}
            if addon.uses_replay and not optimizer.redraws:
                raise ConfigError(
                    f"The add-on {name!r} needs SyncReplayOptimizer's replay, and "
                    f"{spec.policy.algorithm.name} has {optimizer.__name__}."
                )
            if addon.uses_replay and policy.get_initial_state():
                raise ConfigError(
                    f"The add-on {name!r} works on replay's single steps, so it cannot serve a "
                    "model with memory, such as model.use_lstm."
                )
        if kind.Options.differs_in(spec.settings) and not any(name in x.addons for _, x in served):
            keys = " and ".join(kind.Options.keyed_fields())
            raise ConfigError(f"The add-on {name!r} does not apply to this task. Remove {keys}.")


def each_addon(policies: Mapping[str, Policy]) -> Iterator[tuple[str, AddOn]]:
    """With a label that no other in the run has."""
    for key, policy in policies.items():
        for name, addon in policy.addons.items():
            yield f"{name} of {key}", addon


def close_addons(policies: Mapping[str, Policy]) -> None:
    with ExitStack() as stack:
        for _, addon in each_addon(policies):
            stack.callback(addon.close)


def source_columns(policy: Policy) -> list[str]:
    """Those that its add-ons need from the source."""
    names = [f"info/{key}" for addon in policy.addons.values() for key in addon.info_columns]
    names += ["episode" for addon in policy.addons.values() if addon.uses_replay]
    return list(dict.fromkeys(names))
