"""The estimate that ranks the checkpoints of a run with no simulator."""

import logging
import math
import weakref
from typing import Any

import numpy as np

from rlcore import ConfigError
from rlcore.api import Policy
from rlcore_bc.estimating.estimates import figures, real_starts, some_of, time_limit
from rlcore_bc.feeding.log import Log, check_transitions
from rlcore_bc.feeding.source import CheckedInput

_ENOUGH_STEPS, _MOST_STEPS, _FITS = 20_000, 100_000, 2


class HeldOut:
    """It starts from the held-out episodes' first states.

    Where they hold too few steps to fit values on, training episodes make up the rest.
    """

    def __init__(self, checked: CheckedInput, policy: Policy) -> None:
        settings, dataset = policy.settings, checked.dataset
        asked: int | None = settings.estimate_interval
        self._policy, self._interval = policy, asked or 0
        self._horizon, self._has_warned = time_limit(dataset), False
        held = some_of(checked.validation, dataset, _MOST_STEPS)
        self._starts = real_starts(dataset, held)
        if asked is None and not settings.evaluation_interval:
            self._interval = int(len(self._starts) > 0)
        if not self._interval:
            return
        check_transitions(dataset, "estimate_interval")
        if not len(self._starts):
            raise ConfigError(
                "estimate_interval needs held-out episodes whose rows are in order, and there is "
                "none. Raise validation_fraction, or set it to 0."
            )
        more = some_of(checked.training, dataset, _ENOUGH_STEPS - dataset.lengths[held].sum())
        self._log = Log(dataset, np.append(held, more), policy.spaces, settings.input_memory_mb)
        weakref.finalize(self, self._log.close)

    def report(self, result: dict[str, Any]) -> None:
        settings = self._policy.settings
        if not self._interval:
            return
        result["estimate"] = math.nan
        if not settings.evaluation_interval:
            result["headline"] = "estimate"
        if result["training_iteration"] % self._interval:
            return
        given = self._log, self._starts, self._policy, settings.gamma, self._horizon
        found = figures(*given, fits=_FITS)
        if found["estimate"] is not None:
            result["estimate"] = found["estimate"]
        elif not self._has_warned:
            self._has_warned = True
            text = f"This policy has no estimate and cannot be the best, as {found['reason']}."
            result["warnings"].append(text)
            logging.getLogger("rlcore").warning("%s", text)
