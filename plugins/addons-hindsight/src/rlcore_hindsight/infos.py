"""Find out what the environment's functions read of a step's `info`, and keep that in replay.

It is kept as JSON, since a checkpoint's replay may come from a stranger.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from rlcore import ConfigError
from rlcore.api import Array

_ARRAY = "__array__"


class Watched(dict[Any, Any]):
    """An `info` that adds the keys which are asked for to `read`."""

    def __init__(self, info: Mapping[Any, Any], read: set[Any]) -> None:
        super().__init__(info)
        self._info, self._read = info, read

    def __getitem__(self, key: Any) -> Any:
        self._read.add(key)
        return self._info[key]

    def __contains__(self, key: Any) -> bool:
        self._read.add(key)
        return key in self._info

    def get(self, key: Any, default: Any = None, /) -> Any:
        self._read.add(key)
        return self._info.get(key, default)

    def _whole(self) -> Mapping[Any, Any]:
        self._read.update(self._info)
        return self._info

    def __iter__(self) -> Any:
        return iter(self._whole())

    def items(self) -> Any:
        return self._whole().items()

    def values(self) -> Any:
        return self._whole().values()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._whole(),)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {_ARRAY: [value.tolist(), value.dtype.str]}
    if isinstance(value, np.number | np.bool_):
        return value.item()
    raise TypeError(f"{value!r:.80} is neither plain data nor an array of numbers")


def _revived(entries: dict[str, Any]) -> Any:
    return np.array(*entries[_ARRAY]) if _ARRAY in entries else entries


def packed(infos: Sequence[Mapping[Any, Any]], keys: Collection[Any], width: int) -> Array:
    """Bytes [N, width] that hold these entries, where an info has them."""
    texts = []
    for info in infos:
        kept = {key: x for key, x in info.items() if key in keys}
        try:
            texts.append(json.dumps(kept, default=_plain, separators=(",", ":")).encode())
        except TypeError as error:
            raise ConfigError(f"hindsight cannot keep the info's {list(kept)}: {error}.") from None
        if len(texts[-1]) > width:
            raise ConfigError(
                f"hindsight must keep the info's {list(kept)}, which take {len(texts[-1])} bytes, "
                f"and a step has room for {width}. Raise hindsight.info_bytes."
            )
    return np.array(texts, f"S{width}").view(np.uint8).reshape(len(texts), width)


def unpacked(rows: Array) -> list[dict[str, Any]]:
    texts = np.ascontiguousarray(rows).view(f"S{rows.shape[1]}").ravel().tolist()
    infos: list[dict[str, Any]] = json.loads(b"[%b]" % b",".join(texts), object_hook=_revived)
    return infos
