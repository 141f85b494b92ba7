"""Writes episodes as a Minari dataset or an `.npz` file, whole or not at all."""

import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec

from rlcore import ConfigError
from rlcore.api import Array
from rlcore_bc.datasets.formats.minari import LOGP_INFO, SpacePair, folder_of_id, require
from rlcore_bc.datasets.nests import split


@dataclass(frozen=True)
class Episode:
    """T steps. Observations [T + 1, ...] and actions [T, ...] are nested like their spaces."""

    observations: Any
    actions: Any
    rewards: Array
    terminations: Array
    truncations: Array
    seed: int | None = None
    action_logp: Array | None = None


def write_episodes(
    path: Path, episodes: Iterable[Episode], spaces: SpacePair, env_spec: EnvSpec | None = None
) -> None:
    """A path that ends in `.npz` becomes that, and any other a Minari dataset's folder."""
    if path.suffix.lower() in (".json", ".jsonl", ".csv", ".zip", ".gz", ".hdf5", ".h5", ".npy"):
        raise ConfigError(f"{path}: episodes are written as .npz, or as a Minari dataset's folder.")
    with _staged(path) as draft:
        if path.suffix.lower() == ".npz":
            _write_npz(draft, episodes, spaces)
        else:
            _write_minari(draft, minari_id(path), episodes, spaces, env_spec)


@contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """A place to write, which becomes `path` only if the block ends well."""
    is_empty_folder = path.is_dir() and not any(path.iterdir()) and path.suffix.lower() != ".npz"
    if os.path.lexists(path) and not is_empty_folder:
        raise ConfigError(f"{path} exists already. Remove it, or choose another path.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        staging = tempfile.TemporaryDirectory(prefix=".recording-", dir=path.parent)
    except OSError as error:
        raise ConfigError(f"{path} cannot be written ({error.strerror}).") from None
    with staging as folder:
        yield Path(folder, "draft")
        if is_empty_folder:
            path.rmdir()
        Path(folder, "draft").rename(path)


def minari_id(path: Path) -> str:
    """The id that finds `path` in Minari's own folder; elsewhere, one like its name."""
    path = path.absolute()
    for depth in range(1, len(path.parts)):
        name = "/".join(path.parts[-depth:])
        stored = folder_of_id(name)
        if stored and stored.absolute() == path:
            return name
    name = re.sub(r"[^-\w]", "_", path.name)
    return name if folder_of_id(name) else f"{name}-v0"


def _write_minari(
    folder: Path,
    name: str,
    episodes: Iterable[Episode],
    spaces: SpacePair,
    env_spec: EnvSpec | None,
) -> None:
    for module in ("h5py", "PIL"):
        require(module)
    folder.mkdir()
    # Minari's default for images is JPEG, which would show a clone other pixels than its teacher.
    storage = require("minari.dataset.minari_storage").MinariStorage.new(
        folder.absolute() / "data", *spaces, _storable(env_spec), jpeg_encoding=False
    )
    storage.update_metadata({"dataset_id": name, "minari_version": require("minari").__version__})
    buffer = require("minari.data_collector").EpisodeBuffer
    storage.update_episodes(
        buffer(
            seed=episode.seed,
            observations=episode.observations,
            actions=episode.actions,
            rewards=episode.rewards,
            terminations=episode.terminations,
            truncations=episode.truncations,
            # Minari's infos begin with the reset's.
            infos={} if (logp := episode.action_logp) is None else {LOGP_INFO: np.append(0, logp)},
        )
        for episode in episodes
    )


def _storable(env_spec: EnvSpec | None) -> EnvSpec | None:
    try:
        return env_spec if env_spec and env_spec.to_json() else None
    except (TypeError, ValueError):
        return None


def _write_npz(path: Path, episodes: Iterable[Episode], spaces: SpacePair) -> None:
    """Each column gathers in a file of its own, so that one episode is in memory at a time."""
    with ExitStack() as stack:
        files: dict[str, IO[bytes]] = {}
        columns: dict[str, Array] = {}
        rows = 0
        for number, episode in enumerate(episodes):
            columns = _npz_columns(number, episode, *spaces)
            rows += len(episode.rewards)
            for name, values in columns.items():
                if name not in files:
                    files[name] = stack.enter_context(tempfile.TemporaryFile(dir=path.parent))
                files[name].write(values.tobytes())
        # Level 1 is fast, and cannot reach the readers' limit on expansion.
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, last in columns.items():
                header = {
                    "descr": last.dtype.str,
                    "fortran_order": False,
                    "shape": (rows, *last.shape[1:]),
                }
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array_header_1_0(member, header)
                    files[name].seek(0)
                    shutil.copyfileobj(files[name], member)


def _npz_columns(
    number: int, episode: Episode, observation_space: Space[Any], action_space: Space[Any]
) -> dict[str, Array]:
    observations = split(observation_space, episode.observations, "observations")
    return {
        **{name: values[:-1] for name, values in observations.items()},
        **{f"next_{name}": values[1:] for name, values in observations.items()},
        **split(action_space, episode.actions, "actions"),
        "rewards": episode.rewards,
        "terminations": episode.terminations,
        "truncations": episode.truncations,
        "episode_id": np.full(len(episode.rewards), number),
        **({} if episode.action_logp is None else {"action_logp": episode.action_logp}),
    }
