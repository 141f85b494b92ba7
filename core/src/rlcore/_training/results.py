"""Results as flat rows and as JSON."""

import json
import math
import os
from collections.abc import Mapping
from typing import Any


def flatten(result: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys are joined with "/"."""
    flat: dict[str, Any] = {}
    for key, value in result.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}/")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, type) or hasattr(value, "__qualname__"):
        return f"{value.__module__}:{value.__qualname__}"
    return value if value is None or isinstance(value, str | int) else repr(value)


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, in which NaN is null."""
    return json.dumps(_plain(value), indent=indent)
