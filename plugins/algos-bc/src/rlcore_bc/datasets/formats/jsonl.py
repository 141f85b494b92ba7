"""JSON Lines: a line is one step, or as in RLlib a batch of columns, which may be packed."""

import json
import re
from contextlib import suppress
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np

from rlcore import ConfigError
from rlcore.api import Array
from rlcore_bc.datasets.chunks import Chunk, Chunks, common_length
from rlcore_bc.datasets.columns import Placer, listing, next_columns
from rlcore_bc.datasets.formats.json_layout import Verdict, judge
from rlcore_bc.datasets.formats.lists import flatten, to_array
from rlcore_bc.datasets.formats.packed import unpack
from rlcore_bc.datasets.formats.text import Text
from rlcore_bc.datasets.limits import MAX_DEPTH, check_depth

_JUDGED_LINES = 3
_CHUNK_CHARACTERS = 1 << 18
_BATCH_TYPES = ("SampleBatch", "MultiAgentBatch")
_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
_KEY = re.compile(r'"(\w{1,60})"\s*:')
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def read_json_lines(text: Text, placer: Placer) -> Chunks:
    top = list(islice(text.lines, _JUDGED_LINES))
    if top and top[0][1].lstrip("\ufeff \t").startswith("["):
        raise ConfigError(
            f"{text.label}, line {top[0][0]}: is not a batch but a JSON array. Give JSON Lines, "
            'with a step or a batch like {"obs": [...], "actions": [...]} on each line.'
        )
    verdict, lines = _judge(text, top, placer), chain(top, text.lines)
    notes = [f"{text.label}: {verdict.doubt}"] if verdict.doubt else []
    if not verdict.is_step:
        for number, line in lines:
            yield partial(_read_batch, text, number, line, placer, tuple(notes))
            notes.clear()
        return
    count = max(1, _CHUNK_CHARACTERS // len(top[0][1]))
    while group := list(islice(lines, count)):
        yield partial(_read_steps, text, group, placer, tuple(notes))
        notes.clear()


def _judge(text: Text, top: list[tuple[int, str]], placer: Placer) -> Verdict:
    """A fault is left for the reader to report."""
    lines: list[dict[str, Any]] = []
    layout = None
    with suppress(ConfigError):
        for _, line in top:
            parsed = parse_json(line, "")
            if not isinstance(parsed, dict) or parsed.get("type") in _BATCH_TYPES:
                break
            lines.append(flatten(parsed, ""))
            layout = layout or placer.place(list(lines[0]), text.label)
    return judge(lines, layout, placer.observation_shape) if layout else Verdict(False)


def _read_steps(
    text: Text, lines: list[tuple[int, str]], placer: Placer, notes: tuple[str, ...]
) -> Chunk:
    places = [f"{text.label}, line {number}" for number, _ in lines]
    steps = [
        flatten(_only_batch(parse_json(line, where), where), where)
        for (_, line), where in zip(lines, places, strict=True)
    ]
    # A mark such as `done` may be on some lines only, which must not pass unseen.
    layout = placer.place(list(dict.fromkeys(chain.from_iterable(steps))), places[0])
    columns = {}
    for name in layout.used:
        for step, where in zip(steps, places, strict=True):
            if name not in step:
                raise ConfigError(f"{where}, column {name!r}: is missing, and other lines have it.")
        columns[name] = to_array([step[name] for step in steps], name, places.__getitem__)

    def following(picked: Array) -> dict[str, Array]:
        return {
            name: to_array([steps[row].get(other) for row in picked], other, places[picked[0]])
            for name, other in layout.following.items()
        }

    return Chunk(
        *(text.label, layout, columns, lambda row: f"line {lines[row][0]}", text.progress(), notes),
        following if layout.following else None,
    )


def _read_batch(
    text: Text, number: int, line: str, placer: Placer, notes: tuple[str, ...]
) -> Chunk:
    where = f"{text.label}, line {number}"
    columns = flatten(_only_batch(parse_json(line, where), where), where)
    # A packed column may hold a nest, whose names show only once it is open.
    closed = placer.place(list(columns), where)
    for name in closed.used:
        if isinstance(columns[name], str):
            opened = unpack(columns.pop(name), f"{where}, column {name!r}")
            columns |= flatten({name: opened}, where)
    layout = placer.place(list(columns), where)
    arrays = {name: to_array(columns[name], name, where) for name in layout.used}
    rows = common_length(arrays, where)

    def following(picked: Array) -> dict[str, Array]:
        later = {name: columns[name] for name in closed.following.values()}
        later = flatten(
            {n: unpack(x, where) if isinstance(x, str) else x for n, x in later.items()}, where
        )
        pairs = next_columns(arrays, later) if layout.next_observation is None else layout.following
        found = {n: to_array(later[x], x, where) for n, x in pairs.items() if x in later}
        return {name: x[picked] for name, x in found.items() if x.shape[:1] == (rows,)}

    return Chunk(
        *(text.label, layout, arrays, lambda row: f"line {number}, row {row}", text.progress()),
        notes,
        following if closed.following else None,
    )


def parse_json(text: str, where: str) -> Any:
    """Parse within the depth limit, and refuse a key given twice."""

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        merged = dict(pairs)
        if len(merged) < len(pairs):
            keys = sorted(key for key, _ in pairs)
            twice = next(a for a, b in pairwise(keys) if a == b)
            raise ConfigError(f"{where}: {twice!r} is there twice.")
        return merged

    _check_nesting(text, where)
    try:
        return json.loads(text.lstrip("\ufeff"), object_pairs_hook=mapping)
    except json.JSONDecodeError as error:
        keys = _KEY.findall(text, 0, error.pos + 1)
        column = f", column {keys[-1]!r}" if keys else ""
        raise ConfigError(
            f"{where}{column}: is cut off or is not JSON ({error.msg}: character {error.pos + 1})."
        ) from None
    except ValueError as error:
        if isinstance(error, ConfigError):
            raise
        raise ConfigError(f"{where}: holds a number that cannot be read.") from None


def _check_nesting(text: str, where: str) -> None:
    brackets = _STRING.sub("", text).encode("ascii", "ignore").translate(_STEPS, _NOT_BRACKETS)
    steps = np.frombuffer(brackets, np.int8)
    if len(steps) > MAX_DEPTH:
        # The sum passes the limit long before it can overflow.
        check_depth(int(steps.cumsum(dtype=np.int8).max()), where)


def _only_batch(line: Any, where: str) -> dict[str, Any]:
    if isinstance(line, dict) and line.get("type") == "MultiAgentBatch":
        batches = line.get("policy_batches")
        if not isinstance(batches, dict) or len(batches) != 1:
            policies = listing(list(batches)) if isinstance(batches, dict) else ""
            raise ConfigError(
                f"{where}, column 'policy_batches': a clone learns from one policy, and this "
                f"batch holds {policies or 'none'}."
            )
        (line,) = batches.values()
    if not isinstance(line, dict):
        raise ConfigError(f'{where}: is not a batch like {{"obs": [...], "actions": [...]}}.')
    return {name: column for name, column in line.items() if name != "type"}
