"""Find in a YAML document what its author may have meant otherwise than YAML 1.2 reads it."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

_MOST_VALUES = 100_000
_ODD_NUMBER = re.compile(r"[-+]?(0\d.*|(?!\d{1,3}(_\d{3})+$)\d*_[\d_]*)")
"""0123 is octal to some readers, and a code or the end of 1,024 to people. 2024_01_15 is a name."""
_WITH_COMMA = re.compile(r"[-+]?(\d{1,3},\d{3}(\.\d*)?|0,\d+)")
_SWITCH = re.compile(r"(&\S+\s+)?(yes|no|on|off)", re.IGNORECASE)


class BareWord(str):
    """yes, no, on or off without quotes. Only its setting can tell a switch from text."""


def doubts(root: Any, text: str) -> Iterator[tuple[Any, str]]:
    """Each node that is to be refused, and why. On the way, words and dates become text."""
    stack, count = [(root, False)], 0
    while stack:
        node, is_key = stack.pop()
        # Anchors can describe a tree that is endless, or too large to copy.
        if (count := count + (not is_key or node.id != "scalar")) > _MOST_VALUES:
            yield root, f"it expands to more than {_MOST_VALUES:,} values"
        kind, is_mapping = node.tag.rpartition(":")[2], node.id == "mapping"
        if node.id != "scalar":
            parts = [x for pair in node.value for x in pair] if is_mapping else node.value
            yield from _doubts_among(parts, is_mapping, text)
            stack += [(x, is_mapping and i % 2 == 0) for i, x in enumerate(parts)][::-1]
        elif kind in ("int", "float") and _ODD_NUMBER.fullmatch(node.value):
            yield node, f"{node.value} is ambiguous. Write a number as 1024 or 1_024; quote text"
        elif kind in ("timestamp", "value"):  # The library keeps these two from YAML 1.1.
            node.tag = "tag:yaml.org,2002:str"
        elif not is_key and _SWITCH.fullmatch(text, node.start_mark.index, node.end_mark.index):
            node.value = BareWord(node.value)


def _doubts_among(parts: list[Any], is_mapping: bool, text: str) -> Iterator[tuple[Any, str]]:
    # [64,128] is plain. [1,500, 64] is not, since its commas differ.
    if is_mapping or any(text.startswith(", ", x.end_mark.index) for x in parts):
        for a, b in pairwise(parts):
            if found := _WITH_COMMA.fullmatch(text, a.start_mark.index, b.end_mark.index):
                yield a, f"{found[0]} is one number or two. Write 1024 or 0.5, or add a space"
    seen = set()
    for key in (x for x in parts[::2] if is_mapping and x.id == "scalar"):
        if key.value in seen:
            yield key, f"the key {key.value!r} is given twice"
        seen.add(key.value)
