"""The setting `cost_limit`."""

import math
from numbers import Real
from typing import Any

from pydantic import Field, field_validator

from rlcore.api import Section


def _limit(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError("it takes a finite number of 0 or more, or a dict of them by info key")
    return float(value)


class BudgetOptions(Section):
    cost_limit: Any = Field(
        None,
        description='The most that an episode\'s sum of info["cost"] may be on average, or a dict '
        "from info key to limit.",
    )

    @field_validator("cost_limit")
    @classmethod
    def _check_cost_limit(cls, value: Any) -> Any:
        """In a dict, null lifts the limit that an earlier layer has set."""
        if not isinstance(value, dict):
            return None if value is None else _limit(value)
        if not all(isinstance(key, str) and key not in ("", "*") for key in value):
            raise ValueError("its keys must be those of a step's info, as text")
        return {key: _limit(x) for key, x in value.items() if x is not None} or None


def limits_of(settings: Any) -> dict[str, float]:
    given = settings.cost_limit
    return given if isinstance(given, dict) else {"cost": given}
