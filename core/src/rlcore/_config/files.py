"""Read YAML, JSON and TOML as people save them."""

import json
import os
import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

from rlcore._base.errors import ConfigError, explained
from rlcore._base.files import text_encoding
from rlcore._base.nests import walk
from rlcore._config.yaml_nodes import doubts

_DEEPEST = 100
_MOST_BYTES = 2_000_000
"""Of YAML and TOML, which are slow to parse. A run's own settings.json may be far larger."""
_PASTED = {
    "\xa0": "it has a no-break space. Type a plain one",
    "```": "it has a Markdown code fence. Remove it",
}


def _cause(line: str, problem: object) -> object:
    """A parser's word on a line, unless the line holds what copying from a page leaves."""
    return next((cause for mark, cause in _PASTED.items() if mark in line), problem)


def parse_yaml(text: str, where: str) -> Any:
    from ruamel import yaml

    if found := re.search(r"^(?:[ -]*|[ -]*[\w.]+:)\xa0", text, re.MULTILINE):
        line = text.count("\n", 0, found.start()) + 1
        raise ConfigError(f"{where}, line {line}: {_cause(found[0], None)}.")
    reader = yaml.YAML(typ="safe", pure=True)  # Its optional C parser knows only YAML 1.1.
    reader.composer.warn_double_anchors = False
    try:
        if (root := reader.compose(text)) is None:
            return None
        for node, doubt in doubts(root, text):
            raise yaml.error.MarkedYAMLError(None, None, doubt, node.start_mark)
        return reader.constructor.construct_document(root)
    except yaml.error.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        began = error.context_mark
        context = f" ({error.context} from line {began.line + 1})" if began else ""
        problem = _cause("".join(text.split("\n")[line - 1 : line]), f"{error.problem}{context}")
        raise ConfigError(f"{where}, line {line}: {problem}.") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(f"{where}, line {line}: {error.reason}.") from None
    except (ValueError, TypeError, LookupError, OverflowError, AssertionError) as error:
        raise ConfigError(f"{where} cannot be read as YAML: {error}.") from None


def _parse_json(text: str, where: str) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        keys = [key for key, _ in pairs]
        if len(set(keys)) < len(keys):
            key = next(key for key, count in Counter(keys).items() if count > 1)
            found = re.finditer(rf'"{re.escape(key)}"\s*:', text)
            lines = ", ".join(str(text.count("\n", 0, match.start()) + 1) for match in found)
            raise ConfigError(f"{where}, line {lines}: the key {key!r} is given twice.")
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=unique) if text.strip() else None
    except json.JSONDecodeError as error:
        before, rest = text[: error.pos].rstrip(), text[error.pos :]
        problem = _cause(rest[:3], error.msg)
        if rest.startswith(("//", "/*", "#")):
            problem = "JSON has no comments. Remove it, or use YAML"
        elif rest.startswith(("]", "}")) and before.endswith(","):
            problem = f"JSON allows no comma before {rest[0]}. Remove it"
        raise ConfigError(f"{where}, line {error.lineno}: {problem}.") from None


def _parse_toml(text: str, where: str) -> Any:
    try:
        return tomllib.loads(text + "\n")
    except tomllib.TOMLDecodeError as error:
        lines = text.rstrip().split("\n")
        found = re.search(r"at line (\d+)", str(error))
        number = min(int(found[1]), len(lines)) if found else len(lines)
        problem = _cause(lines[number - 1], str(error).partition(" (at ")[0])
        if problem == "Cannot overwrite a value":
            problem = f"the key {lines[number - 1].partition('=')[0].strip()!r} is given twice"
        raise ConfigError(f"{where}, line {number}: {problem}.") from None


_PARSERS = {".yaml": parse_yaml, ".yml": parse_yaml, ".json": _parse_json, ".toml": _parse_toml}


def read_mapping(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The keys and values of a settings file."""
    file = Path(path).expanduser()
    with explained(ConfigError, f"Cannot read the settings file {file}", "Check the path."):
        data = file.read_bytes()
    text = data.decode(text_encoding(data[:_MOST_BYTES]), "replace")
    text = re.sub(r"\r+\n?", "\n", text).rstrip("\x1a")
    parse = _PARSERS.get(file.suffix.lower())
    if parse is None:
        raise ConfigError(f"{file}: a settings file's name must end in {', '.join(_PARSERS)}.")
    if parse is not _parse_json and len(text) > _MOST_BYTES:
        raise ConfigError(f"{file} is over {_MOST_BYTES / 1e6:g} MB. Give larger settings as JSON.")
    try:
        content = parse(text, str(file))
        if any(len(place) > _DEEPEST for place, _ in walk(content)):
            raise RecursionError
    except RecursionError:
        raise ConfigError(f"{file} is nested too deeply: the limit is {_DEEPEST} levels.") from None
    except ConfigError:
        raise
    except ValueError:  # Python's limit on the digits of an integer.
        raise ConfigError(f"{file} holds a number that is too long to read.") from None
    if not isinstance(content, dict):
        found = "nothing" if content is None else repr(content)[:60]
        raise ConfigError(f"{file}, line 1: expected keys with values, but found {found}.")
    return content
