"""Minari datasets in HDF5, Arrow or Parquet.

Minari's own loader is not used to read: where the metadata lacks a space, it builds the
environment that the metadata names, which runs code. It also reads whole episodes at once.
"""

import importlib
import io
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space

from rlcore import ConfigError
from rlcore.api import Array
from rlcore_bc.datasets.chunks import Chunk, Chunks, Rows, damage_reported, slices
from rlcore_bc.datasets.columns import Placer
from rlcore_bc.datasets.endings import Ending
from rlcore_bc.datasets.formats.jsonl import parse_json
from rlcore_bc.datasets.limits import check_depth, check_expansion, check_piece
from rlcore_bc.datasets.nests import leaves

SpacePair = tuple[Space[Any], Space[Any]]
"""The observation space and the action space."""

_HDF5_FILE = "main_data.hdf5"
_COLUMNS = ("observations", "actions", "rewards", "terminations")
LOGP_INFO = "action_logp"
"""The entry of an episode's `infos` that holds its actions' log-probabilities."""
_ID = re.compile(r"([-\w]+/)*[-\w]+-v\d+")


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"Minari datasets need {error.name or module}. Add it from rlcore's checkout: "
            "pip install './plugins/algos-bc[minari]'"
        ) from None


def folder_of_id(name: str) -> Path | None:
    """Where Minari keeps the dataset with this id, or None if it is not an id."""
    root = os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets"
    return Path(root, name).expanduser() if _ID.fullmatch(name) else None


def data_folder(path: Path) -> Path | None:
    """The `data` folder of the Minari dataset at `path`, or None if there is none."""
    if path.name in (_HDF5_FILE, "metadata.json") and path.is_file():
        path = path.parent
    for folder in (path / "data", path):
        if (folder / _HDF5_FILE).is_file() or (
            (folder / "metadata.json").is_file() and (folder / "0" / "metadata.json").is_file()
        ):
            return folder
    return None


def read_metadata(folder: Path) -> dict[str, Any]:
    file = folder / "metadata.json"
    with damage_reported(str(file)):
        if file.is_file():
            check_piece(file.stat().st_size, str(file))
            return dict(parse_json(file.read_text(encoding="utf-8-sig"), str(file)))
        # Minari 0.4 kept it in the data file.
        with require("h5py").File(folder / _HDF5_FILE, "r") as data:
            return dict(data.attrs)


def stated_spaces(folder: Path) -> SpacePair | None:
    metadata = read_metadata(folder)
    keys = ("observation_space", "action_space")
    if not all(key in metadata for key in keys):
        return None
    deserialize = require("minari.serialization").deserialize_space
    spaces = []
    for key in keys:
        where = f"{folder / 'metadata.json'}, {key!r}"
        with damage_reported(where):
            spaces.append(deserialize(parse_json(metadata[key], where)))
    return spaces[0], spaces[1]


def read_minari(
    folder: Path, spaces: SpacePair | None, episodes: Sequence[int] | None, placer: Placer
) -> Chunks:
    metadata = read_metadata(folder)
    shapes = {
        f"{name}/{path}".rstrip("/"): leaf.shape or ()
        for name, space in zip(_COLUMNS, spaces or (), strict=False)
        for path, leaf in leaves(space).items()
    }
    kind = metadata.get("data_format", "hdf5")
    with _open_storage(folder, kind, placer.with_probabilities) as (count, open_episode):
        stated = metadata.get("total_episodes", count)
        if stated != count:
            raise ConfigError(f"{folder}: holds {count} episodes, and its metadata says {stated}.")
        numbers = range(count) if episodes is None else episodes
        for position, number in enumerate(numbers):
            scope = f"{folder}, episode {number}"
            with damage_reported(scope):
                columns = {
                    name: _decoded(column, shapes.get(name), f"{scope}, column {name!r}")
                    for name, column in open_episode(number, scope).items()
                }
                logp = columns.pop(f"infos/{LOGP_INFO}", None)
                steps = _steps(columns, scope, padded=(folder / str(number)).is_dir())
                if logp is not None:
                    # The first of the infos may be the reset's, before any action.
                    skipped = int(logp.shape[0] > next(iter(steps.values())).count)
                    steps[LOGP_INFO] = Rows(logp, skipped, logp.shape[0] - skipped)
                ending = _ending(steps.pop("terminations", None))
            layout = placer.place(list(steps), scope)
            used = {name: steps[name] for name in layout.used}
            later = {name: replace(rows, start=1) for name, rows in steps.items()}
            is_observed = all(
                x.startswith("observations") for names in layout.observation.values() for x in names
            )
            for read in slices(
                *(scope, layout, used),
                unit="step",
                episode=(position, len(numbers)),
                following=later.__getitem__ if is_observed else None,
                ending=ending,
            ):
                yield partial(_read_chunk, read, scope)


def _ending(flags: Rows | None) -> Ending:
    if flags is None or flags.count < 1:
        return Ending.UNSTATED
    return Ending.TERMINATED if flags[flags.count - 1 : flags.count].any() else Ending.TRUNCATED


def _read_chunk(read: Callable[[], Chunk], where: str) -> Chunk:
    with damage_reported(where):
        return read()


def _steps(columns: dict[str, Any], scope: str, *, padded: bool) -> dict[str, Rows]:
    """Leave out each episode's last observation, and the row that Arrow pads the rest with."""
    steps = {
        name: Rows(column, 0, column.shape[0] - (padded or name.startswith("observations")))
        for name, column in columns.items()
    }
    actions = [column.shape[0] for name, column in steps.items() if name.startswith("actions")]
    for name, column in steps.items():
        if name.startswith("observations") and actions and column.shape[0] != actions[0]:
            raise ConfigError(
                f"{scope}: columns of unequal length: {name!r} has {column.shape[0] + 1:,} rows, "
                f"and the {actions[0]:,} 'actions' need {actions[0] + 1:,}."
            )
    return steps


@contextmanager
def _open_storage(
    folder: Path, data_format: str, with_logp: bool
) -> Iterator[tuple[int, Callable[[int, str], dict[str, Any]]]]:
    """The number of episodes, and a function that opens one's columns."""
    if data_format in ("arrow", "parquet"):
        count = sum(child.name.isdigit() for child in folder.iterdir())
        yield count, partial(_arrow_episode, folder, data_format, with_logp)
        return
    if data_format != "hdf5":
        raise ConfigError(f"{folder}: its data_format {data_format!r} is not known.")
    path = folder / _HDF5_FILE
    with damage_reported(str(path)):
        file = require("h5py").File(path, "r")
    with file:
        with damage_reported(str(path)):
            count = len(file)
            # HDF5 would otherwise cache what it knows of every episode, up to several 100 MB.
            cache = file.id.get_mdc_config()
            cache.set_initial_size = True
            cache.initial_size = cache.min_size = cache.max_size = 1 << 19
            file.id.set_mdc_config(cache)
        yield count, _Hdf5Episodes(file, path.stat().st_size, with_logp)


class _Hdf5Episodes:
    def __init__(self, file: Any, size: int, with_logp: bool) -> None:
        self._file, self._size, self._unpacked, self._with_logp = file, size, 0, with_logp
        self._h5py = require("h5py")

    def __call__(self, number: int, scope: str) -> dict[str, Any]:
        episode = self._child(self._file, f"episode_{number}", scope)
        columns: dict[str, Any] = {}
        for name in _COLUMNS:
            if name in episode:
                self._collect(self._child(episode, name, scope), name, scope, columns)
        if self._with_logp and "infos" in episode:
            infos = self._child(episode, "infos", scope)
            if isinstance(infos, self._h5py.Group) and LOGP_INFO in infos:
                logp = self._child(infos, LOGP_INFO, scope)
                self._collect(logp, f"infos/{LOGP_INFO}", scope, columns)
        return columns

    def _child(self, group: Any, name: str, scope: str) -> Any:
        if not isinstance(group.get(name, getlink=True), self._h5py.HardLink):
            raise ConfigError(f"{scope}: {name!r} is missing, or is a link to somewhere else.")
        return group[name]

    def _collect(self, node: Any, name: str, scope: str, columns: dict[str, Any]) -> None:
        where = f"{scope}, column {name!r}"
        check_depth(name.count("/"), where)
        # Groups can share children, so each visit counts, also to an empty one.
        self._unpacked += 1 << 14
        check_expansion(self._unpacked, self._size, where)
        if isinstance(node, self._h5py.Group):
            for key in node:
                path = f"{name}/{key.removeprefix('_index_')}"
                self._collect(self._child(node, key, scope), path, scope, columns)
            return
        if node.is_virtual or node.external:
            raise ConfigError(f"{where}: keeps its values in another file, which is not opened.")
        self._unpacked += math.prod(node.shape) * node.dtype.itemsize
        check_expansion(self._unpacked, self._size, where)
        check_piece(math.prod(node.chunks or ()) * node.dtype.itemsize, where)
        columns[name] = node


def _arrow_episode(
    folder: Path, data_format: str, with_logp: bool, number: int, scope: str
) -> dict[str, Any]:
    arrow = require("pyarrow")
    files = sorted(map(str, (folder / str(number)).glob(f"*.{data_format}")))
    dataset = require("pyarrow.dataset").dataset(files, format=data_format)
    if data_format == "parquet":
        groups = [group for part in dataset.get_fragments() for group in part.row_groups]
        check_piece(sum(group.total_byte_size for group in groups), scope)
    field = require("pyarrow.dataset").field
    names = {name: field(name) for name in _COLUMNS if name in dataset.schema.names}
    if with_logp and "infos" in dataset.schema.names:
        infos = dataset.schema.field("infos").type
        if arrow.types.is_struct(infos) and infos.get_field_index(LOGP_INFO) >= 0:
            names[f"infos/{LOGP_INFO}"] = field("infos", LOGP_INFO)
    batches, size = [], 0
    for batch in dataset.to_batches(columns=names, batch_size=1024, use_threads=False):
        size += batch.nbytes
        check_piece(size, scope)
        batches.append(batch)
    table = arrow.Table.from_batches(batches)
    columns: dict[str, Any] = {}

    def collect(name: str, values: Any) -> None:
        check_depth(name.count("/"), scope)
        if arrow.types.is_struct(values.type):
            for field, part in zip(values.type, values.flatten(), strict=True):
                collect(f"{name}/{field.name}", part)
        elif arrow.types.is_fixed_size_list(values.type):
            flat = values.flatten().to_numpy(zero_copy_only=False)
            columns[name] = flat.reshape(len(values), values.type.list_size)
        else:
            columns[name] = values.to_numpy(zero_copy_only=False)

    for name in names:
        collect(name, table[name].combine_chunks())
    return columns


def _decoded(column: Any, shape: tuple[int, ...] | None, where: str) -> Any:
    """Images are stored as JPEG, as they are or, in Arrow, flat. Not all metadata says which."""
    if shape is None or len(shape) < 2 or column.shape[1:] == shape:
        return column
    if isinstance(column, np.ndarray) and column.shape[1:] == (math.prod(shape),):
        return column.reshape(-1, *shape)
    is_bytes = column.dtype.kind == "O" or (column.dtype == np.uint8 and len(column.shape) == 2)
    return _Jpegs(column, shape, where) if is_bytes else column


class _Jpegs:
    dtype = np.dtype(np.uint8)

    def __init__(self, column: Any, shape: tuple[int, ...], where: str) -> None:
        self.shape = (column.shape[0], *shape)
        self._column, self._where = column, where

    def __getitem__(self, rows: slice) -> Array:
        pillow = require("PIL.Image")
        frames = np.empty((rows.stop - rows.start, *self.shape[1:]), self.dtype)
        for index, data in enumerate(self._column[rows]):
            where = f"{self._where}, step {rows.start + index}"
            with (
                damage_reported(where),
                pillow.open(io.BytesIO(bytes(data)), formats=["JPEG"]) as image,
            ):
                if (image.height, image.width) != self.shape[1:3]:
                    raise ConfigError(f"{where}: the image is not of shape {self.shape[1:]}.")
                frames[index] = np.asarray(image).reshape(self.shape[1:])
        return frames
