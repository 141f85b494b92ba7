"""The entry point: it finds the command among the plugins, and turns errors into exit statuses."""

import gc
import sys
import traceback

import typer

from rlcore._errors import ConfigError, Error
from rlcore._plugins import host


def _application(arguments: list[str]) -> typer.Typer:
    """Load only the command that is asked for; all of them just to show the help."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(help="Distributed reinforcement learning.")(lambda: None)
    if arguments and not arguments[0].startswith("-"):
        app.command(arguments[0])(host.require("command", arguments[0]).load())
        return app
    for name in host.names("command"):
        try:
            app.command(name)(host.require("command", name).load())
        except ConfigError as error:
            print(error, file=sys.stderr)
    return app


def _run(arguments: list[str]) -> int:
    try:
        if arguments == ["--version"]:
            from rlcore import __version__

            print(f"rlcore {__version__}")
            return 0
        _application(arguments)(arguments, prog_name="rlcore")
    except Error as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt:
        return 130
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def main() -> None:
    try:
        sys.exit(_run(sys.argv[1:]))
    finally:
        # Spares the collections at exit, which take half a second once a framework is loaded.
        gc.freeze()
