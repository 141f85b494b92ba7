"""The folder that `--seeds` writes: a list of the seeds, and a run folder for each."""

from pathlib import Path

from rlcore import CheckpointError
from rlcore.tools import RunFolder

SEEDS = "seeds.json"


def seed_folders(path: Path) -> dict[int, RunFolder]:
    """By seed, the runs of such a folder. Any other has none."""
    folder = RunFolder(path)
    if not (folder.path / SEEDS).is_file():
        return {}
    seeds = folder.read_note(SEEDS).get("seeds")
    if not isinstance(seeds, list) or not seeds or not all(type(x) is int for x in seeds):
        raise CheckpointError(f"{folder.path / SEEDS} is damaged: it must list the seeds.")
    return {seed: RunFolder(folder.path / f"seed-{seed}") for seed in seeds}
