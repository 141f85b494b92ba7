"""Exceptions and warnings as the command line shows them: about the user's code, not rlcore's."""

import site
import sys
import sysconfig
import traceback
import warnings
from pathlib import Path
from typing import Any

_CORE = Path(__file__).parent.parent


def _is_users(file: str) -> bool:
    """Whether the code is being worked on: it is neither Python's, nor installed, nor the core."""
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    path = Path(file)
    return path.is_file() and not any(map(path.is_relative_to, [str(_CORE), *installed]))


def print_traceback(error: Exception) -> None:
    """Start at the first frame in the user's code. Without one, show every frame."""
    report = traceback.TracebackException.from_exception(error)
    files = [frame.filename for frame in report.stack]
    if isinstance(error, SyntaxError) and error.filename:  # A file that never ran has no frame.
        files.append(error.filename)
    del report.stack[: next((i for i, file in enumerate(files) if _is_users(file)), 0)]
    print(*report.format(), sep="", end="", file=sys.stderr)


def shorten_warnings() -> None:
    """Leave out the place of a warning that points into the core."""
    usual = warnings.formatwarning

    def formatted(message: Any, category: Any, filename: str, *args: Any, **kwargs: Any) -> str:
        if category is UserWarning and Path(filename).is_relative_to(_CORE):
            return f"Warning: {message}\n"
        return usual(message, category, filename, *args, **kwargs)

    warnings.formatwarning = formatted
