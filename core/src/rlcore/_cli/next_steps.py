"""A run's last lines: how it ended, where it is, and the commands to type next."""

import math
import os
import shlex
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from rlcore._format.checkpoint import BEST, Checkpoint, automatic_checkpoints
from rlcore._plugins import host
from rlcore._settings.variables import variables_in, without_secrets
from rlcore._training.run import Run


def _typed(folder: Path) -> str:
    """A name that starts with a dash would be read as a flag."""
    return shlex.quote("./" * str(folder).startswith("-") + str(folder))


def _opened(folder: Path, run: Run) -> str:
    return _typed(folder) + (" --trust" if run.needs_trust else "")


def _say_next(commands: Iterable[str], heading: str = "Next:") -> None:
    print(heading, *(f"  rlcore {command}" for command in commands), sep="\n", flush=True)


def say_reached(run: Run, key: str) -> None:
    ending = f"Reached {key} {run.stop.limits[key]:,.10g}."
    if run.earlier and run.last is run.earlier[-1]:
        ending = f"The run had already reached its stop on {key}. Give a later --stop."
    steps = 2 * max(run.timestep, 1000)
    _say_ended(run, ending, f" --stop timesteps_total={steps}")


def say_interrupted(run: Run) -> None:
    _say_ended(run, "Interrupted.", "")


def say_failed(run: Run) -> None:
    """Short, so that the error which follows stands out."""
    if run.has_learned:
        print(f"The run failed. {_whereabouts(run)}")
        _say_next([_resume_command(run)], "Once the cause is fixed:")
        _offer_best(run)
    else:
        print("The run failed before its first update.", flush=True)


def _say_ended(run: Run, ending: str, later_stop: str) -> None:
    commands = [_evaluate_command(run, _folder(run)), _resume_command(run) + later_stop]
    if run.last and host.find("command", "plot"):
        commands.append(f"plot {_typed(_folder(run))} --out curve.png")
    print(f"{ending} {_whereabouts(run)}")
    _say_next(commands)
    _offer_best(run)


def _evaluate_command(run: Run, folder: Path) -> str:
    lacks_env = run.trainer.settings.env is None and not run.trainer.algorithm.source_plays
    return f"evaluate {_opened(folder, run)} --episodes 20" + " --env ENV" * lacks_env


def _standard_error(checkpoint: Checkpoint) -> float:
    returns = [x for x in checkpoint.data["trainer"]["episodes"]["rewards"] if type(x) is not dict]
    return float(np.std(returns)) / math.sqrt(len(returns)) if returns else 0.0


def _offer_best(run: Run) -> None:
    """Where it leads by a twentieth, and by more than the luck of the episodes explains."""
    if not (found := automatic_checkpoints(_folder(run))) or (score := run.score()) is None:
        return
    best = max(found, key=lambda each: each.score)
    luck = 3 * math.hypot(_standard_error(best), _standard_error(found[0]))
    if best.score - score > max(luck, abs(best.score) / 20):
        # A real folder of that name is the user's own.
        folder = best.folder if (_folder(run) / BEST).exists() else _folder(run) / BEST
        heading = (
            f"It scored {best.score:.4g} at step {best.timestep:,}, and {score:.4g} at the end."
        )
        _say_next([_evaluate_command(run, folder)], f"{heading} For that better policy:")


def _folder(run: Run) -> Path:
    assert run.folder is not None
    return run.folder.path


def _whereabouts(run: Run) -> str:
    saved = "The run is saved in" if run.is_saved else "Its last whole checkpoint is in"
    unset = [x for x in variables_in(without_secrets(run.trainer.config)) if x not in os.environ]
    lacks = f"\nIt holds no secrets. To go on, first set {', '.join(unset)}." * bool(unset)
    return f"{saved} {_folder(run)}{lacks}"


def _resume_command(run: Run) -> str:
    return f"resume {_opened(_folder(run), run)}"
