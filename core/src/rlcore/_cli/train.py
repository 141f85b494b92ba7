"""`rlcore train` and `rlcore resume`."""

import gc
import shlex
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer

from rlcore._cli import options
from rlcore._cli.progress import display
from rlcore._errors import ConfigError
from rlcore._plugins import host
from rlcore._plugins.registration import find_algorithm
from rlcore._remote import runtime
from rlcore._settings.experiment import Experiment, parse_assignments, read_experiment, read_preset
from rlcore._settings.layers import get_dotted
from rlcore._training.run import Plan, Run

Stop = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Stop when a result is at or over this value."),
]
Address = Annotated[str | None, typer.Option(help="Use the Ray cluster at this address.")]


def train(
    algo: Annotated[str | None, typer.Argument(help="An installed algorithm.")] = None,
    env: options.Env = None,
    config: Annotated[Path | None, typer.Option(help="A YAML, JSON or TOML file.")] = None,
    preset: Annotated[str | None, typer.Option(help="See `rlcore config ALGO`.")] = None,
    set_: options.Set = None,
    stop: Stop = None,
    framework: Annotated[str | None, typer.Option(help="torch, tf or numpy.")] = None,
    seed: Annotated[int | None, typer.Option(help="Makes the run repeatable.")] = None,
    out: Annotated[Path | None, typer.Option(help="The run folder; else one in runs/.")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the run in --out, if there is one.")
    ] = False,
    address: Address = None,
    trust: options.Trust = False,
    json: options.Json = False,
) -> None:
    """Train a policy. Later settings win: defaults, preset, file, flags."""
    file = read_experiment(config) if config else Experiment()
    if not (name := algo or file.run):
        installed = ", ".join(host.names("algorithm")) or "none"
        raise ConfigError(f"Name an algorithm, as in `rlcore train ALGO`. Installed: {installed}.")
    algorithm = find_algorithm(name)
    base = read_preset(algorithm, preset) if preset else Experiment()
    flags = parse_assignments("--set", set_ or (), nest=True)
    for key, value in {"env": env, "framework": framework, "seed": seed}.items():
        if value is not None and get_dotted(flags, key, value) != value:
            raise ConfigError(f"--{key} and --set {key} give different values. Keep one.")
        flags |= {} if value is None else {key: value}
    layers = [base.config, file.config, flags]
    limits = file.stop or base.stop
    limits = (file.stop | parse_assignments("--stop", stop, nest=False)) if stop else limits
    if resume and out is None:
        raise ConfigError("--resume needs --out, the folder to start or continue.")
    out = out and out.expanduser()
    with options.json_lines(json) as emit:
        if address:
            runtime.init(address=address)
        if any(map(_has_grid, layers)):
            from rlcore._leaves.sweep import run_sweep

            run_sweep(algorithm, layers, limits, out, resume, emit)
            return
        _execute(Plan(algorithm, layers, limits or None, out, True, resume, trust), emit)


def resume(
    folder: options.Folder,
    set_: options.Set = None,
    stop: Stop = None,
    address: Address = None,
    trust: options.Trust = False,
    json: options.Json = False,
) -> None:
    """Continue a run in its own folder. Settings and stops that are given here win."""
    from rlcore._checkpoints.files import open_checkpoint

    open_checkpoint(folder)
    layer = parse_assignments("--set", set_ or (), nest=True)
    limits = parse_assignments("--stop", stop or (), nest=False)
    with options.json_lines(json) as emit:
        if address:
            runtime.init(address=address)
        _execute(Plan(None, [layer], limits or None, folder.expanduser(), True, True, trust), emit)


def _has_grid(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_has_grid, value))
    return isinstance(value, Mapping) and (
        "grid_search" in value or any(map(_has_grid, value.values()))
    )


def _execute(plan: Plan, emit: Callable[[Any], None] | None) -> None:
    # Importing a framework makes a million objects, none of them garbage.
    gc.disable()
    try:
        with Run(plan) as run:
            gc.freeze()
            gc.enable()
            ending = "The run failed."
            try:
                with display(run, emit) as show:
                    key = run.train(show)
                assert key is not None
                ending = f"Reached {key} {run.stop.limits[key]:,.10g}."
                if run.last in run.earlier[-1:]:
                    ending = f"The run had already reached its stop on {key}. Give a later --stop."
            except (KeyboardInterrupt, SystemExit):
                ending = "Interrupted."
                raise
            finally:
                _say_what_next(run, ending)
    finally:
        gc.enable()


def _say_what_next(run: Run, ending: str) -> None:
    assert run.folder is not None
    folder = shlex.quote(str(run.folder.path))
    target = f"{folder} --trust" if run.needs_trust else folder
    steps = 2 * max(run.trainer.get_policy().timestep, 1000)
    evaluate = f"evaluate {target} --episodes 20" + " --env ENV" * (
        run.trainer.settings.env is None
    )
    more = f" --stop timesteps_total={steps}" if "eached" in ending else ""
    saved = "The run is saved in" if run.is_saved else "Its last whole checkpoint is in"
    print(f"{ending} {saved} {run.folder.path}\nNext:")
    print(f"  rlcore {evaluate}\n  rlcore resume {target}{more}")
    if find_spec("matplotlib"):
        print(f"  rlcore plot {folder} --out curve.png")
