"""A run's last lines: how it ended, where it is, and the commands to type next."""

import shlex
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from rlcore._training.run import Run


def _typed(folder: Path) -> str:
    """A name that starts with a dash would be read as a flag."""
    return shlex.quote("./" * str(folder).startswith("-") + str(folder))


def _opened(folder: Path, trust: bool) -> str:
    return _typed(folder) + (" --trust" if trust else "")


def evaluate_command(folder: Path, trust: bool) -> str:
    return f"evaluate {_opened(folder, trust)} --episodes 20"


def plot_command(folder: Path) -> str:
    return f"plot {_typed(folder)} --out curve.png"


def say_next(commands: Iterable[str], heading: str = "Next:") -> None:
    print(heading, *(f"  rlcore {command}" for command in commands), sep="\n", flush=True)


def say_reached(run: Run, key: str) -> None:
    ending = f"Reached {key} {run.stop.limits[key]:,.10g}."
    if run.earlier and run.last is run.earlier[-1]:
        ending = f"The run had already reached its stop on {key}. Give a later --stop."
    steps = 2 * max(run.timestep, 1000)
    _say_ended(run, ending, f" --stop timesteps_total={steps}")


def say_interrupted(run: Run) -> None:
    _say_ended(run, "Interrupted.", "")


def say_seeds_ended(folder: Path, trust: bool, is_unfinished: bool) -> None:
    print(f"The runs are saved in {folder}")
    commands = [f"compare {_typed(folder)}", evaluate_command(folder, trust)]
    commands += [plot_command(folder)] * bool(find_spec("matplotlib"))
    say_next([f"resume {_opened(folder, trust)}"] * is_unfinished + commands)


def say_failed(run: Run) -> None:
    """Short, so that the error which follows stands out."""
    if run.has_learned:
        print(f"The run failed. {_whereabouts(run)}")
        say_next([_resume_command(run)], "Once the cause is fixed:")
    else:
        print("The run failed before its first update.", flush=True)


def _say_ended(run: Run, ending: str, later_stop: str) -> None:
    evaluate = evaluate_command(_folder(run), run.needs_trust)
    if run.trainer.settings.env is None and not run.trainer.algorithm.source_plays:
        evaluate += " --env ENV"
    commands = [evaluate, _resume_command(run) + later_stop]
    if run.last and find_spec("matplotlib"):
        commands.append(plot_command(_folder(run)))
    print(f"{ending} {_whereabouts(run)}")
    say_next(commands)


def _folder(run: Run) -> Path:
    assert run.folder is not None
    return run.folder.path


def _whereabouts(run: Run) -> str:
    saved = "The run is saved in" if run.is_saved else "Its last whole checkpoint is in"
    return f"{saved} {_folder(run)}"


def _resume_command(run: Run) -> str:
    return f"resume {_opened(_folder(run), run.needs_trust)}"
