"""Settings and spaces as JSON, with arrays set aside for safetensors. Nothing is pickled."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rlcore._base.nests import rebuilt
from rlcore._base.types import Array, Weights
from rlcore._data.keys import SavedKey, is_plain
from rlcore._plugins.references import reference_to

TAG = "$rlcore"
"""The key that marks a stored value which is not plain JSON, and says what it is."""
_STORED_DTYPES = {np.dtype(code) for code in "?bBhHiIqQefd"}
_SPACES = {
    name: getattr(spaces, name)
    for name in "Box Discrete MultiDiscrete MultiBinary Dict Tuple Sequence Graph".split()
}


@dataclass(frozen=True)
class Unavailable:
    """Stands for a setting that a checkpoint could not hold, or that may not be loaded."""

    reason: str


def _space_parts(kind: str, space: Any) -> dict[str, Any]:
    if kind == "Box":
        # Most bounds are one number, which spares an image's worth of data.
        bounds = (space.low, space.high)
        low, high = (x.ravel()[:1] if x.size and (x == x.flat[0]).all() else x for x in bounds)
        return {"low": low, "high": high, "shape": list(space.shape), "dtype": space.dtype.name}
    if kind == "Discrete":
        return {"n": int(space.n), "start": int(space.start), "dtype": space.dtype.name}
    if kind == "MultiDiscrete":
        return {"nvec": space.nvec, "start": space.start, "dtype": space.dtype.name}
    if kind == "MultiBinary":
        return {"n": space.n}
    if kind == "Sequence":
        return {"space": space.feature_space, "stack": space.stack}
    if kind == "Graph":
        return {"node_space": space.node_space, "edge_space": space.edge_space}
    if kind == "Dict":
        keys = [key if is_plain(key) else SavedKey.of(key) or key for key in space.spaces]
        return {"spaces": list(zip(keys, space.spaces.values(), strict=True))}
    return {"spaces": list(space.spaces)}


def _build_space(kind: str, parts: dict[str, Any]) -> Any:
    if kind == "Box":
        for side in ("low", "high"):
            bound = parts[side]
            parts[side] = np.full(parts["shape"], bound.ravel()[0]) if bound.size == 1 else bound
    if kind == "Discrete" and parts["dtype"] == "int64":
        del parts["dtype"]  # Gymnasium 1.1 has no other.
    return _SPACES[kind](**parts)


def encode(value: Any, arrays: Weights, depth: int = 0) -> Any:
    """JSON for any value. Its arrays are added to `arrays`; what cannot be kept is marked so."""

    def inner(item: Any) -> Any:
        return encode(item, arrays, depth + 1)

    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else {TAG: "float", "value": str(value)}
    if type(value) is bytes:
        return {TAG: "bytes", "value": value.hex()}
    if isinstance(value, SavedKey):
        return {TAG: "key", "value": inner([value.kind, value.text, value.twin])}
    # The depth guards against a list that holds itself, which a space cannot.
    for kind, base in _SPACES.items():
        if isinstance(value, base):  # A subclass is stored as Gymnasium's own space.
            return {TAG: "space", "kind": kind, "value": encode(_space_parts(kind, value), arrays)}
    if depth < 30:
        if type(value) is list:
            return [inner(item) for item in value]
        if type(value) is tuple:
            return {TAG: "tuple", "value": inner(list(value))}
        if isinstance(value, dict):
            if all(type(key) is str and key != TAG for key in value):
                return {key: inner(item) for key, item in value.items()}
            return {TAG: "pairs", "value": inner(list(value.items()))}
    if isinstance(value, np.ndarray) and value.dtype in _STORED_DTYPES:
        arrays[str(len(arrays))] = value
        return {TAG: "array", "value": str(len(arrays) - 1)}
    if reference := reference_to(value):
        return {TAG: "import", "value": reference}
    return {TAG: "missing", "value": getattr(value, "__qualname__", type(value).__name__)}


def decode(data: Any, arrays: Mapping[str, Array], load: Callable[[str], Any]) -> Any:
    """The inverse of `encode`. `load` turns a "module:Name" into an object or an `Unavailable`."""
    if not isinstance(data, dict) or TAG not in data:
        return rebuilt(data, lambda _, item: decode(item, arrays, load))
    value = decode(data["value"], arrays, load)
    readers: dict[str, Callable[[Any], Any]] = {
        "float": float,
        "tuple": tuple,
        "bytes": bytes.fromhex,
        "key": lambda parts: SavedKey(*parts),
        "pairs": dict,
        "array": arrays.__getitem__,
        "space": lambda parts: _build_space(data["kind"], parts),
        "import": load,
        "missing": lambda name: Unavailable(f"it was a {name}, which cannot be saved"),
    }
    return readers[data[TAG]](value)
