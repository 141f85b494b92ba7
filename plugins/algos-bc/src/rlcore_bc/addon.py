"""`input` for the algorithms that learn from replay: logs beside the run's own steps.

Every batch has a fixed share from the logs, however long the run (RLPD, Ball et al. 2023).
"""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
from pydantic import Field, field_validator

from rlcore import ConfigError
from rlcore.api import (
    DEFAULT_POLICY_ID,
    AddOn,
    AddOnContext,
    Algorithm,
    Array,
    Columns,
    SyncReplaySettings,
    TrainablePolicy,
)
from rlcore_bc.input_options import InputOptions

_MASK = "obs/action_mask"


class ReplayInputOptions(InputOptions):
    input_ratio: float = Field(
        1.0,
        gt=0,
        le=100,
        description="Logged steps that join a batch for each of its steps from replay.",
    )

    @field_validator("input")
    @classmethod
    def _rllibs_default_is_none(cls, value: Any) -> Any:
        return None if isinstance(value, str) and value == "sampler" else value


class Logs(AddOn):
    Options = ReplayInputOptions

    @classmethod
    def suits(cls, algorithm: Algorithm) -> bool:
        return issubclass(algorithm.settings, SyncReplaySettings)

    @classmethod
    def is_wanted(cls, settings: Any) -> bool:
        """A DataFrame cannot be compared with a default."""
        return settings.input is not None or super().is_wanted(settings)

    def __init__(self, context: AddOnContext) -> None:
        super().__init__(context)
        settings, spaces = self.settings, self.policy.spaces
        self._log = None
        if settings.input is None:
            given = settings.to_dict()
            key = next(k for k, x in self.Options.defaults().items() if given[k] != x)
            raise ConfigError(f"{key} is about logs. Give `input`, or remove it.")
        if context.policy_id != DEFAULT_POLICY_ID:
            raise ConfigError("input holds one agent's steps, and this run is a game. Remove it.")
        if context.workers is None or self.policy.get_initial_state():
            return
        # Every run imports this module, and few need the readers.
        from rlcore_bc.datasets.progress import tell
        from rlcore_bc.feeding.log import Log, open_transitions

        picks_parts, name = settings.observation_keys is not None, self.policy.algorithm.name
        dataset = open_transitions(settings, spaces.pair, name, picks_parts=picks_parts)
        tell("\n".join(dataset.summary))
        self._log = Log(dataset, np.arange(len(dataset.lengths)), spaces, settings.input_memory_mb)

    def prefill(self) -> Iterable[Columns]:
        """The logs stay out of replay, which would forget them. Only here are all add-ons known."""
        for name, addon in self.policy.addons.items():
            for key in addon.info_columns:
                raise ConfigError(
                    f"The add-on {name!r} needs each step's info[{key!r}], which `input` does not "
                    "give. Use only one of them."
                )
        return ()

    def redraw(self, fragment: Columns, buffer: Any, ids: Array) -> Columns:
        assert self._log is not None
        count = max(round(self.settings.input_ratio * len(ids)), 1)
        rng = cast(TrainablePolicy, self.policy).rng
        logged = self._log.fragment(self._log.draw(count, rng), len(fragment["valid"]))
        logged["valid"] = np.logical_and.accumulate(logged["valid"])
        # Without a mask of their own, the logs allow every action.
        for name in fragment.keys() - logged.keys():
            rows, _, *shape = fragment[name].shape
            logged[name] = np.full((rows, count, *shape), name == _MASK)
        return {
            name: np.concatenate([x, logged[name]], 1, dtype=x.dtype, casting="unsafe")
            for name, x in fragment.items()
        }

    def close(self) -> None:
        if self._log:
            self._log.close()
