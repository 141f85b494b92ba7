"""A MkDocs hook: it turns each `<!-- names of MODULE -->` into entries for that module's names."""

import importlib
import logging
import re

import griffe


def _entries(match):
    loader = griffe.GriffeLoader()
    for package in {"rlcore", match[1].partition(".")[0]}:
        loader.load(package)
    module = loader.modules_collection[match[1]]
    entries = []
    for name in sorted(importlib.import_module(match[1]).__all__, key=str.lower):
        if not module[name].docstring:
            logging.getLogger("mkdocs").warning("%s.%s has no docstring.", match[1], name)
        entries.append(f"::: {match[1]}.{name}")
    return "\n\n".join(entries)


def on_page_markdown(markdown, **_):
    return re.sub(r"<!-- names of (\S+) -->", _entries, markdown)
