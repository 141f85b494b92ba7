"""`rlcore train` and `rlcore resume`."""

from pathlib import Path
from typing import Annotated

import typer

from rlcore._base.errors import ConfigError
from rlcore._base.nests import get_dotted, walk
from rlcore._cli import options
from rlcore._cli.extensions import CarryOut, extensible
from rlcore._cli.launch import Launch
from rlcore._config.experiment import Experiment, parse_assignments, read_experiment, read_preset
from rlcore._plugins import host
from rlcore._training.plan import Plan

Stop = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Stop when a result is at or over this value."),
]
Address = Annotated[str | None, typer.Option(help="Use the Ray cluster at this address.")]


@extensible
def train(
    carry_out: CarryOut,
    algo: options.Algo = None,
    env: options.Env = None,
    config: Annotated[Path | None, typer.Option(help="A YAML, JSON or TOML file.")] = None,
    experiment: Annotated[
        str | None, typer.Option(help="One of several experiments in the --config file.")
    ] = None,
    preset: Annotated[str | None, typer.Option(help="One that `rlcore config` lists.")] = None,
    set_: options.Set = None,
    stop: Stop = None,
    framework: Annotated[
        str | None, typer.Option(help="An installed backend, such as numpy.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Makes the run repeatable.")] = None,
    out: Annotated[Path | None, typer.Option(help="The run folder; else one in runs/.")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the run in --out, if there is one.")
    ] = False,
    address: Address = None,
    trust: options.Trust = False,
    json: options.Json = False,
) -> None:
    """Train a policy.

    `rlcore config ALGO` lists the settings. Later ones win: defaults, preset, file, flags.

    \b
    Example:
      rlcore train ALGO --env CartPole-v1 --set lr=1e-3 --stop timesteps_total=1e5
    """
    if experiment and not config:
        raise ConfigError("--experiment needs --config, the file that holds it.")
    file = read_experiment(config, experiment) if config else Experiment()
    if config and not (algo or file.run):
        raise ConfigError(
            f"{config} has no key `run`, which names the algorithm. Add it, or name one, as in "
            f"`rlcore train ALGO --config ...`. Installed: {', '.join(host.names('algorithm'))}."
        )
    algorithm = options.named_algorithm(algo or file.run, "train")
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
    if any("grid_search" in place for place, _ in walk(layers)):
        # An environment might take the grid for a value of its own.
        host.require("extension", "train.sweep", "grid_search").load()
    plan = Plan(
        algorithm, layers, limits or None, out, make_folder=True, resume=resume, trust=trust
    )
    with options.json_lines(json) as emit:
        carry_out(Launch(plan, address, emit))


@extensible
def resume(
    carry_out: CarryOut,
    folder: options.Folder,
    set_: options.Set = None,
    stop: Stop = None,
    address: Address = None,
    trust: options.Trust = False,
    json: options.Json = False,
) -> None:
    """Continue a run in its own folder.

    Settings and stops that are given here win.

    \b
    Example:
      rlcore resume runs/first --set lr=1e-4 --stop timesteps_total=1e6
    """
    layer = parse_assignments("--set", set_ or (), nest=True)
    limits = parse_assignments("--stop", stop or (), nest=False)
    with options.json_lines(json) as emit:
        plan = Plan(None, [layer], limits or None, folder.expanduser(), resume=True, trust=trust)
        carry_out(Launch(plan, address, emit))
