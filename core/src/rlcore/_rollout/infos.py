"""Entries of steps' infos, which add-ons ask to have as columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlcore._base.errors import suggest
from rlcore._base.nests import get_nested, map_leaves
from rlcore._base.types import Array
from rlcore._data.space_nests import MisfitError


def info_value(info: Mapping[str, Any], column: str) -> Array:
    """A step's entry for the column `info/<key>`. One that is missing or no number is refused."""
    if (key := column.removeprefix("info/")) == "*":  # An environment may reuse its arrays.
        return np.array(map_leaves(np.copy, dict(info or {}), only=np.ndarray), object)
    if (value := get_nested(info, key)) is None:
        hint = suggest(key, map(str, info or ()))
        raise MisfitError(f"an add-on reads {key!r}, which a step's info lacks.{hint}".rstrip("."))
    try:
        if np.isfinite(found := np.asarray(value, np.float32)).all():
            return found
    except (TypeError, ValueError):
        pass
    raise MisfitError(f"the info's {key!r} must be finite numbers, not {value!r:.80}")
