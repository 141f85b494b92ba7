"""The entry point: it finds the command among the plugins, and turns errors into exit statuses."""

import gc
import inspect
import sys
from contextlib import redirect_stdout

import typer

from rlcore._base.errors import ConfigError, Error
from rlcore._cli import reports
from rlcore._cli.extensions import require_flags
from rlcore._plugins import host

_ABOUT = """Distributed reinforcement learning.

`rlcore COMMAND --help` describes a command, and `rlcore --version` prints the version.
"""


def _application(arguments: list[str]) -> typer.Typer:
    """Load only the command that is asked for; all of them just to show the help."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(help=_ABOUT)(lambda: None)
    if arguments and not arguments[0].startswith("-"):
        require_flags(arguments[0], arguments[1:])
        app.command(arguments[0])(host.require("command", arguments[0]).load())
        return app
    for name, command in host.load_all("command"):
        app.command(name)(command)
    return app


def _remind_of_usage(app: typer.Typer) -> None:
    """After a mistake in one command's flags, repeat the example from its help."""
    if len(app.registered_commands) == 1:
        text = inspect.getdoc(app.registered_commands[0].callback) or ""
        if "Example:" in text:
            print(text[text.index("Example:") :], file=sys.stderr)


def _dispatch(arguments: list[str]) -> None:
    if arguments == ["--version"]:
        from rlcore import __version__

        print(f"rlcore {__version__}")
        return
    # What a plugin prints as it loads must not spoil the JSON.
    with redirect_stdout(sys.stderr if "--json" in arguments else sys.stdout):
        app = _application(arguments)
    try:
        app(arguments, prog_name="rlcore")
    except SystemExit as ended:
        if ended.code == 2:
            _remind_of_usage(app)
        raise


def _run(arguments: list[str]) -> int:
    reports.shorten_warnings()
    try:
        _dispatch(arguments)
    except Error as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        reports.print_traceback(error)
        return 1
    return 0


def main() -> None:
    try:
        sys.exit(_run(sys.argv[1:]))
    finally:
        # Spares the collections at exit, which take half a second once a framework is loaded.
        gc.freeze()
