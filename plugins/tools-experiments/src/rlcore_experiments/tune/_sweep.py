"""`rlcore train` with settings that hold `grid_search`: one Tune trial for each combination."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import rlcore
from rlcore import ConfigError
from rlcore.api import Algorithm
from rlcore.tools import Launch, Plan, Problems, RunFolder, find_algorithm, to_json
from rlcore_experiments.grids import Place, dotted, filled, grids
from rlcore_experiments.tune._job import Job
from rlcore_experiments.tune._run import start_ray

_DESCRIPTION = "sweep.json"
_TUNES_RECORD = "experiment_state-*.json"


@dataclass(frozen=True)
class _Layers:
    """Puts a trial's values where their grids were, so that later layers still win."""

    layers: Sequence[Mapping[str, Any]]
    places: Mapping[str, tuple[int, Place]]
    """Each grid's dotted key, with its layer and its place there."""

    def __call__(self, config: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        layers = list(self.layers)
        for key, (index, place) in self.places.items():
            layers[index] = filled(layers[index], {place: config[key]})
        return layers


def _is_overridden(algorithm: Algorithm, variants: Sequence[Sequence[Mapping[str, Any]]]) -> bool:
    """Whether each of these lists of layers comes to the same settings."""
    try:
        first, *others = (Plan(algorithm, layers, None).settings() for layers in variants)
    except ConfigError:  # Every trial's mistakes are listed later.
        return False
    return all(other == first for other in others)


def _take_grids(
    algorithm: Algorithm, given: Sequence[Mapping[str, Any]]
) -> tuple[_Layers, dict[str, list[Any]]]:
    """The values of each grid that no later layer overrides, and the layers around them."""
    found = [grids(layer) for layer in given]
    firsts = [
        filled(layer, {place: values[0] for place, values in each.items()})
        for layer, each in zip(given, found, strict=True)
    ]
    places, grid = {}, {}
    for index, each in enumerate(found):
        for place, values in each.items():
            key = dotted(place)
            if grids(values, place):
                raise ConfigError(f"The grid_search of {key} holds another. List all its values.")
            vary = _Layers(firsts, {key: (index, place)})
            # A value that is listed twice is a repeat, which random seeds make different.
            is_repeat = all(value == values[0] for value in values)
            if is_repeat or not _is_overridden(algorithm, [vary({key: x}) for x in values]):
                places[key], grid[key] = (index, place), values
    return _Layers(firsts, places), grid


def _earlier(folder: RunFolder, description: dict[str, Any], resume: bool) -> Any:
    """The description of the sweep that is to be continued, if there is one."""
    path = folder.path
    if not any(path.glob(_TUNES_RECORD)):
        folder.refuse_if_used()
        return None
    if not resume or not (path / _DESCRIPTION).exists():
        raise ConfigError(
            f"{path} holds an earlier sweep. Continue it with the same command and --resume, or "
            "give another folder."
        )
    earlier = folder.read_note(_DESCRIPTION)
    if any(earlier.get(key) != description[key] for key in ("run", "grid")):
        raise ConfigError(
            f"{path} holds a sweep of {earlier.get('run')} over {earlier.get('grid')}, not of "
            f"{description['run']} over {description['grid']}. Give another folder."
        )
    return earlier


def run_sweep(launch: Launch) -> None:
    plan = launch.plan
    algorithm, limits = find_algorithm(plan.algorithm), plan.stop or {}
    template, grid = _take_grids(algorithm, [layer or {} for layer in plan.layers])
    job = Job(algorithm, limits, template)
    space = {key: {"grid_search": values} for key, values in grid.items()}
    problems = Problems()
    with problems.noted():
        foreseen = job.foreseen(space)
    if not limits:
        problems.add(
            "A sweep needs a stop, or its first trials would never make room for the others. Give "
            "one, as in --stop timesteps_total=100000."
        )
    problems.refuse()
    description = json.loads(to_json({"run": algorithm.name, "grid": grid, "stop": limits}))
    if launch.address:
        rlcore.init(address=launch.address)
    env = foreseen[0].env
    with RunFolder(plan.out) if plan.out else RunFolder.new(algorithm.name, env) as folder:
        earlier = _earlier(folder, description, plan.resume)
        start_ray(job, foreseen)
        from ray.tune import ResumeConfig

        from rlcore_experiments.tune._driver import drive_algorithm
        from rlcore_experiments.tune._sweep_progress import SweepProgress

        kinds: Any = ResumeConfig.ResumeType  # Ray declares its fields as text.
        again, skip = kinds.RESUME, kinds.SKIP
        finished = again if earlier and earlier.get("stop") != description["stop"] else skip
        where = folder.path.resolve()
        count = math.prod(map(len, grid.values()))
        title = f"{algorithm.name}: {count} trial{'s' * (count > 1)} in {folder.path}"
        with SweepProgress(title, folder.path, list(grid), launch.emit) as progress:
            options = {
                "storage_path": where.parent,
                "name": where.name,
                "verbose": 0,
                "callbacks": [progress],
                "raise_on_failed_trial": False,
                "resume_config": earlier and ResumeConfig(finished=finished, errored=again),
            }
            folder.write_note(_DESCRIPTION, description)
            try:
                trials = drive_algorithm(job, space, foreseen, options).trials
            finally:
                if not any(where.glob(_TUNES_RECORD)):  # It was refused, so leave no folder.
                    for name in (_DESCRIPTION, ".validate_storage_marker"):
                        (where / name).unlink(missing_ok=True)
        progress.conclude(trials)
