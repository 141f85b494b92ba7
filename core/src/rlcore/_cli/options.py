"""Flags that several commands share, and the meaning of `--json`."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A run folder, or a checkpoint in it.")]
Env = Annotated[str | None, typer.Option(help="A Gymnasium id, a registered name or module:Name.")]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A setting; dotted keys and YAML values."),
]
Json = Annotated[
    bool, typer.Option("--json", help="Print one JSON object a line and nothing else.")
]
Trust = Annotated[
    bool, typer.Option("--trust", help="Let the checkpoint import the modules that it names.")
]


@contextmanager
def json_lines(enabled: bool) -> Iterator[Callable[[Any], None] | None]:
    """Give a function that prints JSON. Meanwhile all other output goes to standard error."""
    if not enabled:
        yield None
        return
    from rlcore._training.results import to_json

    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w") as real:
        # Not undone, because Ray and the frameworks may still print while the process exits.
        os.dup2(2, 1)
        yield lambda value: print(to_json(value), file=real, flush=True)
