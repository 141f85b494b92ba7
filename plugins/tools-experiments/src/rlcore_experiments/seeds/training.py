"""`rlcore train --seeds`: one run for each seed, in processes side by side, in one folder."""

import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rlcore import CheckpointError, ConfigError, RunError
from rlcore.api import trainer_class
from rlcore.tools import Launch, RunFolder, handling, usable_cores
from rlcore_experiments.printing import say_next, typed
from rlcore_experiments.seeds.folder import SEEDS, seed_folders
from rlcore_experiments.seeds.pool import Pool
from rlcore_experiments.seeds.progress import SeedsProgress

_ORPHANS_END_S = 20
"""The seeds of a command that was killed may still be saving."""


def _say_ended(path: Path, saved: Sequence[RunFolder], is_unfinished: bool) -> None:
    trust = False
    with suppress(CheckpointError):
        trust = saved[0].checkpoint().needs_trust
    print(f"The runs are saved in {path}")
    commands = [f"compare {typed(path)}", f"evaluate {typed(path, trust)} --episodes 20"]
    say_next([f"resume {typed(path, trust)}"] * is_unfinished + commands, path)


def run_seeds(launch: Launch, count: int | None) -> None:
    """`count` may add to the seeds of a folder that is resumed."""
    plan, address = launch.plan, launch.address
    known = seed_folders(plan.out) if plan.out and plan.resume else {}
    model = next((run for run in known.values() if run.has_checkpoint), None)
    if plan.algorithm is None and model is None:
        raise CheckpointError(f"No seed in {plan.out} has a checkpoint. Start it again.")
    # A seed that had not started takes its settings from `model`, which had.
    plan = replace(plan, like=model.path if model else None)
    algorithm, settings = plan.checked()
    stop = plan.stop or (model and model.saved_stop())
    first = min(known) if known else settings.seed or 0
    seeds: Sequence[int] = sorted({*known, *range(first, first + (count or 0))})
    request = trainer_class(algorithm).default_resource_request(settings.to_dict())
    cores = 1 if address else request.required_resources["CPU"]
    width = min(max(int(usable_cores() // cores), 1), len(seeds))
    if not stop and width < len(seeds):
        raise ConfigError(
            f"{width} of the {len(seeds)} seeds fit at a time, and without a stop they would never "
            "make room for the others. Give one, as in --stop timesteps_total=100000."
        )
    with RunFolder(plan.out) if plan.out else RunFolder.new(algorithm.name, settings.env) as folder:
        if not known:
            folder.refuse_if_used()
        folder.write_note(SEEDS, {"seeds": seeds})
        path, runs = folder.path, seed_folders(folder.path)
        name = plan.algorithm and algorithm.name
        plan = replace(plan, algorithm=name, resume=True, patience=_ORPHANS_END_S)
        launches = {
            seed: Launch(
                replace(plan, layers=[*plan.layers, {"seed": seed}], out=run.path), address
            )
            for seed, run in runs.items()
        }
        pool = Pool(launches, width)
        title = f"{algorithm.name}: {len(seeds)} seeds, {width} at a time, in {path}"
        try:
            with (
                handling((signal.SIGINT, signal.SIGTERM), pool.interrupt),
                SeedsProgress(title, seeds, launch.emit) as progress,
            ):
                for message in pool:
                    progress.take(*message)
        finally:
            pool.close()
            if not (saved := [run for run in runs.values() if run.has_checkpoint]):
                (path / SEEDS).unlink()
    failures = progress.failures
    if saved:
        _say_ended(path, saved, bool(pool.signal or failures))
    sys.stdout.flush()
    if pool.signal:
        raise KeyboardInterrupt() if pool.signal == signal.SIGINT else SystemExit(128 + pool.signal)
    if failures:
        by_cause: dict[str, list[str]] = {}
        for seed, error in sorted(failures.items()):
            by_cause.setdefault(str(error), []).append(str(seed))
        lines = "".join(f"\n  - seed {', '.join(x)}: {cause}" for cause, x in by_cause.items())
        mistake = sum(isinstance(x, ConfigError) for x in failures.values()) == len(seeds)
        kind = ConfigError if mistake else RunError
        raise kind(f"{len(failures)} of {len(seeds)} seeds failed:{lines}")
