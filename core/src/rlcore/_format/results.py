"""Results as JSON, and reading result.jsonl without holding all of it."""

import json
import math
import mmap
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlcore._base.nests import leaves_of, map_leaves
from rlcore._plugins.references import name_of
from rlcore._settings.variables import without_secrets

RESULTS = "result.jsonl"
_SAMPLED = 200


def flatten(result: Mapping[str, Any]) -> dict[str, Any]:
    """A result's values by key, where nested keys are joined with "/"."""
    return {"/".join(map(str, place)): x for place, x in leaves_of(result, (Mapping,))}


def plain(value: Any) -> Any:
    """A copy in JSON's types, in which NaN is None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, type) or hasattr(value, "__qualname__"):
        return name_of(value)
    return value if value is None or isinstance(value, str | int) else repr(value)


def with_nans(logged: Any) -> Any:
    """A logged result as the trainer gave it."""
    return map_leaves(lambda _: math.nan, logged, only=type(None))


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, in which NaN is null."""
    return json.dumps(plain(value), indent=indent)


def dotted_settings(run: Any, config: Mapping[str, Any]) -> dict[str, Any]:
    """What tells runs apart, by dotted key. Where the results went does not."""
    shown = without_secrets(plain({key: x for key, x in config.items() if key != "trackers"}))
    return {"run": run} | {key.replace("/", "."): x for key, x in flatten(shown).items()}


def _parsed(line: bytes) -> dict[str, Any] | None:
    """A crash may have cut the last line off."""
    try:
        result = json.loads(line.decode("utf-8-sig", "replace"))
    except ValueError:
        return None
    return result if isinstance(result, dict) and "training_iteration" in result else None


@contextmanager
def mapped(file: Path) -> Iterator[Any]:
    """A file's bytes, read only where they are used. A missing file has none."""
    if not file.exists() or not file.stat().st_size:
        yield b""
        return
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def read_results(folder: Path) -> Iterator[dict[str, Any]]:
    if (folder / RESULTS).exists():
        with (folder / RESULTS).open("rb") as lines:
            yield from filter(None, map(_parsed, lines))


def last_result(folder: Path, iteration: float = math.inf) -> tuple[dict[str, Any] | None, int]:
    """The last one up to `iteration`, and where its text ends."""
    with mapped(folder / RESULTS) as data:
        end = len(data)
        while end > 0:
            start = data.rfind(b"\n", 0, end) + 1
            if (result := _parsed(data[start:end])) and result["training_iteration"] <= iteration:
                return result, end
            end = start - 1
    return None, 0


def keep_results(folder: Path, iteration: int) -> None:
    """Drop the results after `iteration` from any result.jsonl."""
    if (folder / RESULTS).exists():
        _, end = last_result(folder, iteration)
        with (folder / RESULTS).open("ab") as stream:
            stream.truncate(end)
            stream.write(b"\n" * bool(end))


def sampled_results(folder: Path) -> list[dict[str, Any]]:
    """A few hundred from all over a run, and its last."""
    last, end = last_result(folder)
    found = []
    if last:
        with (folder / RESULTS).open("rb") as stream:
            for place in range(0, end, end // _SAMPLED + 1):
                if place > stream.tell():
                    stream.seek(place)
                    stream.readline()
                found.append(_parsed(stream.readline()))
    return list({x["training_iteration"]: x for x in (*found, last) if x}.values())
