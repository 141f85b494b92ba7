"""The `multiagent` settings. The core reads the policies, and a game's source the rest."""

import os
from collections.abc import Hashable, Mapping
from typing import Any, Literal

from pydantic import Field, field_validator

from rlcore._settings.section import Section

GAME_KEYS = ("policy_mapping_fn", "central_critic", "self_play", "opponent")
"""Only a game gives these a meaning."""


def is_reference(value: Any) -> bool:
    """Whether it is a "module:Name", and no path."""
    return isinstance(value, str) and value.rpartition(":")[2].isidentifier() and ":" in value


def _entry(policy_id: str, given: Any) -> Any:
    """One policy as "random", a function or its name, or a dict."""
    if isinstance(given, str) and given.lower() == "random":
        return "random"
    if callable(given) or is_reference(given):
        return given
    if isinstance(given, str | os.PathLike):
        given = {"checkpoint": given}
    if not isinstance(given, Mapping | None):
        raise ValueError(f"{policy_id} takes settings, a checkpoint, random or a function")
    entry = dict(given or {})
    if path := entry.pop("initial_weights", None) or entry.get("checkpoint"):
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"{policy_id} has the checkpoint {path!r}; give a folder's path")
        entry["checkpoint"] = os.fspath(path)
    return entry


class MultiAgentSettings(Section):
    policies: dict[str, Any] = Field(
        {},
        description="Ids; or by id its own settings, a checkpoint, random, or a function of the "
        "observation.",
    )
    policy_mapping_fn: Any = Field(
        None,
        description="A dict from agent to id, or a function of the agent. By default the id is the "
        "agent's name without its number.",
    )
    policies_to_train: list[str] | None = Field(
        None, description="By default, all that have weights. The others stay frozen."
    )
    central_critic: bool | Literal["observations"] = Field(
        False,
        description="The value also sees the game's state, or else everyone's observations. With "
        "observations, always those. Unless it is given, PPO turns it on in short games.",
    )
    self_play: bool | dict[str, Any] = Field(
        False,
        description="Also meet past selves: true, or a block of pool_size, interval and "
        "current_share.",
    )
    opponent: str | None = Field(
        None, description="Who takes the other seats in evaluation: random, or a run folder."
    )
    count_steps_by: Literal["env_steps", "agent_steps"] = Field(
        "env_steps", description="What timesteps_total and the schedules count in a game."
    )

    @field_validator("policies", mode="before")
    @classmethod
    def _by_id(cls, given: Any) -> Any:
        if isinstance(given, str | list | tuple | set | frozenset):
            ids = [given] if isinstance(given, str) else given
            if not all(isinstance(key, Hashable) for key in ids):
                raise ValueError("give a list of ids, or a dict from id to settings")
            given = dict.fromkeys(ids if isinstance(ids, list | tuple) else sorted(ids, key=str))
        if not isinstance(given, Mapping):
            return {} if given in (None, False, 0, -1) else given
        return {str(key): _entry(key, entry) for key, entry in given.items()}

    @field_validator("policies_to_train", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        if isinstance(given, set | frozenset):
            return sorted(given, key=str) or None
        return None if not given or given == -1 else [given] if isinstance(given, str) else given

    @field_validator("policy_mapping_fn", mode="before")
    @classmethod
    def _check_mapping(cls, given: Any) -> Any:
        if not given or given == -1:
            return None
        if not (isinstance(given, Mapping) or callable(given) or is_reference(given)):
            raise ValueError("give a dict from agent to id, a function, or its 'module:name'")
        return given

    @field_validator("opponent", mode="before")
    @classmethod
    def _path_as_text(cls, given: Any) -> Any:
        return os.fspath(given) if isinstance(given, os.PathLike) else given

    def trains(self, policy_id: str) -> bool:
        """Whether a policy that has weights learns."""
        return self.policies_to_train is None or policy_id in self.policies_to_train

    def is_guest(self, policy_id: str) -> bool:
        """Whether it is another run's policy, which plays here just as it was saved."""
        entry = self.policies.get(policy_id)
        return isinstance(entry, dict) and "checkpoint" in entry and not self.trains(policy_id)
