"""The choice between plain lines and a live view."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from rlcore._views.progress import Progress, Result, Show, in_notebook, paced, summary, time_shares


def _print_line(result: Result) -> None:
    print(f"{summary(result)}  |  {time_shares(result)}", flush=True)


@contextmanager
def _lines(run: Progress) -> Iterator[Show]:
    print(run.title, flush=True)
    print_if_due, unprinted = paced(_print_line), None

    def show(result: Result) -> None:
        nonlocal unprinted
        unprinted = None if print_if_due(result) else result

    try:
        yield show
    finally:
        if unprinted:
            _print_line(unprinted)


def is_watched() -> bool:
    """Whether output goes to a terminal or a notebook."""
    return in_notebook() or bool(sys.stdout and sys.stdout.isatty())


def display(run: Progress) -> AbstractContextManager[Show]:
    if is_watched():
        from rlcore._views.live import live

        return live(run)
    return _lines(run)
