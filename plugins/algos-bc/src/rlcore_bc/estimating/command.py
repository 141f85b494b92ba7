"""`rlcore estimate`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

import rlcore
from rlcore.api import parse_assignments
from rlcore.tools import to_json
from rlcore_bc.estimating.estimates import estimates
from rlcore_bc.input_options import InputOptions

_ACTING = ("model", "framework", "exploration_config")


def estimate(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Run folders or checkpoints.")
    ],
    input_: Annotated[
        list[str], typer.Option("--input", metavar="LOGS", help="Logs. It may be repeated.")
    ],
    gamma: Annotated[
        float | None, typer.Option(help="The discount. By default, the first run's.")
    ] = None,
    horizon: Annotated[
        float | None,
        typer.Option(help="Steps that a return sums, or inf. By default, the logs' time limit."),
    ] = None,
    explore: Annotated[bool, typer.Option("--explore", help="Act as in training.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the fits.")] = 0,
    set_: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A setting, such as input_columns."),
    ] = None,
    trust: Annotated[
        bool, typer.Option("--trust", help="Let the checkpoint import the modules that it names.")
    ] = False,
    policy: Annotated[
        str | None, typer.Option("--policy", metavar="ID", help="One of several.")
    ] = None,
    json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object a line and nothing else.")
    ] = False,
) -> None:
    """Estimate what saved policies would earn, from logs alone.

    \b
    Example:
      rlcore estimate runs/a runs/b --input logs.csv
    """
    config = parse_assignments("--set", set_ or (), nest=True)
    reading = [key for key in InputOptions.defaults() if key != "input"]
    for key in (key for key in config if key not in (*reading, *_ACTING)):
        raise rlcore.ConfigError(
            f"--set {key} would change nothing here. Remove it. This command takes "
            f"{', '.join((*reading, *_ACTING))}."
        )
    acting = {key: config.pop(key) for key in _ACTING if key in config}
    out = sys.stdout
    with redirect_stdout(sys.stderr):  # A user's model may print.
        policies = [rlcore.load_policy(x, acting, trust=trust, policy_id=policy) for x in folders]
        logs = input_ if len(input_) > 1 else input_[0]
        found = estimates(policies, logs, gamma, horizon, explore, seed, config)
        for folder, figures in zip(folders, found, strict=True):
            line = to_json({"run": str(folder)} | figures) if json else _line(folder, figures)
            print(line, file=out, flush=True)


def _line(folder: Path, figures: dict[str, Any]) -> str:
    def shown(key: str) -> str:
        value = figures[key]
        return "-" if value is None else f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"

    parts = [f"no estimate, as {figures['reason']}."]
    if figures["estimate"] is not None:
        parts = [f"estimate {shown('estimate')} ({shown('low')} to {shown('high')})"]
    keys = "logged importance_sampling doubly_robust effective_episodes action_distance".split()
    parts += [f"{key} {shown(key)}" for key in (*keys, "unsupported_share") if key in figures]
    return f"{folder}: {'  '.join(parts)}"
