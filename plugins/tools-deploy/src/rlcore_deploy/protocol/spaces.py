"""Gymnasium's spaces as plain data, both ways."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlcore import ConfigError
from rlcore.api import Array, check_memory, suggest

_KEYS = {
    "Box": ("low", "high", "shape", "dtype"),
    "Discrete": ("n", "start"),
    "MultiDiscrete": ("nvec", "start"),
    "MultiBinary": ("n",),
    "Dict": ("spaces",),
    "Tuple": ("spaces",),
    "Sequence": ("space", "stack"),
    "Graph": ("node_space", "edge_space"),
}
_BOX_BYTES = 32
"""For each number, while Gymnasium builds the bounds."""


def read_space(written: Any, name: str) -> Space[Any]:
    """`name` is the setting's, for messages."""
    if isinstance(written, Space):
        return written
    kind = written.get("type") if isinstance(written, Mapping) else None
    if not isinstance(kind, str) or kind not in _KEYS:
        raise ConfigError(
            f"{name} must be like {{type: Box, low: -1, high: 1, shape: [2]}} or "
            f"{{type: Discrete, n: 2}}, not {written!r:.80}. The types are {', '.join(_KEYS)}."
            + suggest(str(kind), _KEYS)
        )
    for key in (key for key in written if key not in ("type", *_KEYS[kind])):
        takes = f"A {kind} takes {', '.join(_KEYS[kind])}.{suggest(str(key), _KEYS[kind])}"
        raise ConfigError(f"{name} has the unknown key {key!r}. {takes}")
    try:
        return _built(kind, written, name)
    except ConfigError:
        raise
    except KeyError as error:
        raise ConfigError(f"{name} is a {kind}, and needs {error}.") from None
    except (AssertionError, ArithmeticError, TypeError, ValueError) as error:
        raise ConfigError(f"{name} is no {kind}: {error}") from None


def _whole(value: Any, key: str, least: float = 1) -> Any:
    array = np.asarray(value)
    if array.size and (array.dtype.kind not in "iuf" or (array % 1 != 0).any()):
        raise ValueError(f"{key} must be whole numbers, not {value!r:.80}.")
    if (array < least).any():
        raise ValueError(f"{key} must be {least} or more, not {value!r:.80}.")
    return array.astype(np.int64).tolist()


def _built(kind: str, written: Mapping[str, Any], name: str) -> Space[Any]:
    if kind == "Box":
        return _box(written, name)
    if kind == "Sequence":
        if not isinstance(stack := written.get("stack", False), bool):
            raise ValueError(f"stack must be true or false, not {stack!r:.80}.")
        return spaces.Sequence(read_space(written["space"], f"{name}.space"), stack=stack)
    if kind == "Graph":
        nodes, edges = written["node_space"], written.get("edge_space")
        edges = None if edges is None else read_space(edges, f"{name}.edge_space")
        return spaces.Graph(read_space(nodes, f"{name}.node_space"), edges)
    if kind == "MultiBinary":
        return spaces.MultiBinary(_whole(written["n"], "n"))
    start = {"start": _whole(written["start"], "start", -math.inf)} if "start" in written else {}
    if kind == "Discrete":
        return spaces.Discrete(_whole(written["n"], "n"), **start)
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(_whole(written["nvec"], "nvec"), **start)
    parts = written["spaces"]
    if kind == "Dict" and isinstance(parts, Mapping):
        return spaces.Dict({key: read_space(x, f"{name}.{key}") for key, x in parts.items()})
    if kind == "Tuple" and isinstance(parts, list | tuple):
        return spaces.Tuple([read_space(x, f"{name}.{i}") for i, x in enumerate(parts)])
    raise ValueError("spaces must be a Dict's parts by name, or a list of a Tuple's.")


def _box(written: Mapping[str, Any], name: str) -> spaces.Box:
    bounds = []
    for key, side in (("low", -math.inf), ("high", math.inf)):
        given = np.array(written.get(key), object)
        bounds.append(np.where(np.equal(given, np.array(None)), side, given).astype(np.float64))
    shape = np.broadcast_shapes(*(x.shape for x in bounds))
    if "shape" in written or not shape:
        shape = tuple(_whole(np.atleast_1d(written["shape"]).tolist(), "shape", 0))
    check_memory(math.prod(shape) * _BOX_BYTES, f"The bounds of {name}", "its shape")
    dtype = np.dtype(written.get("dtype", "float32"))
    if dtype.kind == "f":
        bounds = [x.astype(dtype) for x in bounds]  # Gymnasium warns where it has to.
    if any(x.shape not in ((), shape) for x in bounds):
        raise ValueError(f"low and high must be one number, or have the shape {list(shape)}.")
    low, high = (x if x.shape else x.item() for x in bounds)
    return spaces.Box(low, high, shape, dtype.type)


def _bound(values: Array) -> Any:
    """One number where all are equal. JSON has no infinity, so that is text."""
    if values.size and (values == values.flat[0]).all():
        values = np.asarray(values.flat[0])
    if values.dtype.kind != "f":
        return values.astype(object).tolist()
    text = values.astype(str)  # The fewest digits that give the same float32.
    numbers = text.astype(np.float64).astype(object)
    return np.where(np.isinf(values), text.astype(object), numbers).tolist()


def write_space(space: Space[Any]) -> dict[str, Any]:
    """The opposite of `read_space`."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": {str(key): write_space(x) for key, x in space.items()}}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [write_space(x) for x in space]}
    if isinstance(space, spaces.Sequence):
        return {"type": "Sequence", "space": write_space(space.feature_space), "stack": space.stack}
    if isinstance(space, spaces.Graph):
        edges = None if space.edge_space is None else write_space(space.edge_space)
        return {"type": "Graph", "node_space": write_space(space.node_space), "edge_space": edges}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, spaces.Box):
        dtype = {} if space.dtype == np.float32 else {"dtype": str(space.dtype)}
        bounds = {"low": _bound(space.low), "high": _bound(space.high)}
        return {"type": "Box", **bounds, "shape": list(space.shape), **dtype}
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        raise ConfigError(f"The space {space} is not supported. Use {', '.join(_KEYS)}.")
    start = {"start": space.start.tolist()} if np.any(space.start) else {}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), **start}
    return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), **start}
