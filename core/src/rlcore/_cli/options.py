"""Arguments that several commands share, and the meaning of `--json`."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rlcore._base.errors import ConfigError
from rlcore._plugins import host

if TYPE_CHECKING:
    from rlcore.interfaces.algorithm import Algorithm

Emit = Callable[[Any], None] | None
"""With --json, what prints a value as one line."""

Folder = Annotated[
    Path, typer.Argument(metavar="DIR", help="A run folder, a checkpoint in it, or RUN/best.")
]
Algo = Annotated[
    str | None, typer.Argument(metavar="ALGO", help="An algorithm that `rlcore plugins` lists.")
]
Env = Annotated[
    str | None,
    typer.Option(help="A Gymnasium id, a registered name, or maze:Maze for a class in maze.py."),
]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A setting; dotted keys and YAML values."),
]
Json = Annotated[
    bool, typer.Option("--json", help="Print one JSON object a line and nothing else.")
]
PolicyId = Annotated[str | None, typer.Option("--policy", metavar="ID", help="One of several.")]
Trust = Annotated[
    bool, typer.Option("--trust", help="Let the checkpoint import the modules that it names.")
]


def named_algorithm(name: str | None, command: str) -> "Algorithm":
    from rlcore._config.names import find_algorithm

    if not name:
        installed = ", ".join(host.names("algorithm")) or "none"
        raise ConfigError(
            f"Name an algorithm, as in `rlcore {command} ALGO`. Installed: {installed}."
        )
    return find_algorithm(name)


@contextmanager
def json_lines(enabled: bool) -> Iterator[Emit]:
    """Give a function that prints JSON. Meanwhile all other output goes to standard error."""
    if not enabled:
        yield None
        return
    from rlcore._format.results import to_json

    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w") as real:
        # Not undone, because Ray and the frameworks may still print while the process exits.
        os.dup2(2, 1)
        yield lambda value: print(to_json(value), file=real, flush=True)
