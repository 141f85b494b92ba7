"""`rlcore train` and `rlcore resume`."""

import gc
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from rlcore._actors import runtime
from rlcore._base.errors import ConfigError
from rlcore._base.nests import get_dotted, walk
from rlcore._cli import next_steps, options
from rlcore._config.experiment import Experiment, parse_assignments, read_experiment, read_preset
from rlcore._format.checkpoint import SEEDS, open_checkpoint
from rlcore._plugins import host
from rlcore._training.run import Plan, Run
from rlcore._views.progress import display

Stop = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Stop when a result is at or over this value."),
]
Address = Annotated[str | None, typer.Option(help="Use the Ray cluster at this address.")]
Seeds = Annotated[
    int | None, typer.Option(min=1, max=1000, help="Run this many seeds side by side.")
]


def train(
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
    seeds: Seeds = None,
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
    with options.json_lines(json) as emit:
        if any("grid_search" in place for place, _ in walk(layers)):
            if seeds:
                raise ConfigError("A sweep takes no --seeds. Give seed a grid_search of its own.")
            from rlcore._cli.sweep import run_sweep

            if address:
                runtime.init(address=address)
            run_sweep(algorithm, layers, limits, out, resume, emit)
            return
        plan = Plan(
            algorithm, layers, limits or None, out, make_folder=True, resume=resume, trust=trust
        )
        _execute(plan, seeds, address, emit)


def resume(
    folder: options.Folder,
    set_: options.Set = None,
    stop: Stop = None,
    address: Address = None,
    trust: options.Trust = False,
    json: options.Json = False,
    seeds: Seeds = None,
) -> None:
    """Continue a run in its own folder.

    Settings and stops that are given here win.

    \b
    Example:
      rlcore resume runs/first --set lr=1e-4 --stop timesteps_total=1e6
    """
    if not (folder.expanduser() / SEEDS).exists():
        open_checkpoint(folder)  # Refuses a wrong path before the run makes a folder there.
        if seeds:
            raise ConfigError(f"{folder} is one run. --seeds adds to a folder of several seeds.")
    layer = parse_assignments("--set", set_ or (), nest=True)
    limits = parse_assignments("--stop", stop or (), nest=False)
    with options.json_lines(json) as emit:
        plan = Plan(None, [layer], limits or None, folder.expanduser(), resume=True, trust=trust)
        _execute(plan, seeds, address, emit)


def _execute(plan: Plan, seeds: int | None, address: str | None, emit: options.Emit) -> None:
    if seeds or (plan.resume and plan.out and (plan.out / SEEDS).exists()):
        from rlcore._cli.seeds import run_seeds

        run_seeds(plan, seeds, address, emit)
        return
    if address:
        runtime.init(address=address)
    # Importing a framework makes a million objects, none of them garbage.
    gc.disable()
    try:
        with Run(plan) as run:
            gc.freeze()
            gc.enable()
            try:
                if not run.stop.limits:
                    print("No --stop was given: Ctrl-C saves the run and ends it.")
                with nullcontext(emit) if emit else display(run.followed()) as show:
                    key = run.train(show)
            except (KeyboardInterrupt, SystemExit):
                next_steps.say_interrupted(run)
                raise
            except Exception:
                next_steps.say_failed(run)
                raise
            assert key is not None
            next_steps.say_reached(run, key)
    finally:
        gc.enable()
