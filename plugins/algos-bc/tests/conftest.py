import base64
import csv
import gzip
import json
import pickle
import warnings
import zipfile
from pathlib import Path

import gymnasium
import lz4.frame
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from rlcore_bc.datasets.dataset import open_dataset
from rlcore_bc.datasets.nests import split
from rlcore_bc.datasets.writers import Episode, write_episodes

RECORDED = Path(__file__).resolve().parents[4] / "shared" / "data"
FORMATS = (
    *("arrays", "npz", "npz-recorded", "csv", "csv-gz", "json", "json-packed", "json-gz", "zip"),
    *("minari-recorded", "minari-hdf5", "minari-arrow", "minari-parquet"),
)


def pack(value, protocol=5):
    return base64.b64encode(lz4.frame.compress(pickle.dumps(value, protocol))).decode()


def for_minari(episode):
    fields = dict(vars(episode))
    logp = fields.pop("action_logp")
    return fields | ({} if logp is None else {"infos": {"action_logp": np.append(0, logp)}})


class Sample:
    """Random episodes in two spaces, which can be saved in every format."""

    def __init__(self, observation_space=None, action_space=None, lengths=(7, 1, 12, 5)):
        self.spaces = (
            observation_space or spaces.Box(-5, 5, (3,)),
            action_space or spaces.Discrete(3),
        )
        self.lengths = list(lengths)
        for space in self.spaces:
            space.seed(0)
        self.episodes = [self._episode(length) for length in lengths]
        self.columns = {}
        for number, episode in enumerate(self.episodes):
            observations = split(self.spaces[0], episode.observations, "obs")
            columns = {name: values[:-1] for name, values in observations.items()}
            columns |= split(self.spaces[1], episode.actions, "actions")
            columns |= {"rewards": episode.rewards, "eps_id": np.full(lengths[number], number)}
            for name, values in columns.items():
                self.columns[name] = np.concatenate([self.columns.get(name, values[:0]), values])

    def _episode(self, length):
        observations, actions = (
            concatenate(space, [space.sample() for _ in range(n)], create_empty_array(space, n))
            for space, n in zip(self.spaces, (length + 1, length), strict=True)
        )
        ends = np.arange(length) == length - 1
        rewards = np.arange(length, dtype=np.float32) / 4
        return Episode(observations, actions, rewards, ends, np.zeros(length, bool))

    def json_lines(self, packed=False, rows=6):
        """Lines that pay no heed to where episodes end."""
        lines = []
        for start in range(0, len(self.columns["rewards"]), rows):
            batch = {"type": "SampleBatch"}
            for name, values in self.columns.items():
                part = values[start : start + rows]
                batch[name] = pack(part) if packed and name.startswith("obs") else part.tolist()
            lines.append(json.dumps(batch) + "\n")
        return "".join(lines)

    def table(self):
        """The header, and a row of strings a step."""
        header, cells = [], []
        for name, values in self.columns.items():
            flat = values.reshape(len(values), -1)
            header += [name] if values.ndim == 1 else [f"{name}_{i}" for i in range(flat.shape[1])]
            cells += [list(map(str, column)) for column in flat.T.tolist()]
        return [header, *map(list, zip(*cells, strict=True))]

    def save(self, kind, folder):
        """Returns what `input` would be."""
        path = folder / f"data.{kind.split('-')[0]}"
        if kind == "arrays":
            return self.columns
        if kind == "npz":
            np.savez(path, **self.columns)
        elif kind.startswith("csv"):
            with path.open("w", newline="") as file:
                csv.writer(file, lineterminator="\n").writerows(self.table())
        elif kind.startswith("json"):
            path.write_text(self.json_lines(packed=kind == "json-packed"))
        elif kind == "zip":
            with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr("output/batches.json", self.json_lines(packed=True))
        elif kind == "npz-recorded":
            write_episodes(path, self.episodes, self.spaces)
        else:
            path = folder / "sample-v0"
            self._save_minari(kind.removeprefix("minari-"), path)
        if kind.endswith("-gz"):
            zipped = path.with_name(path.name + ".gz")
            zipped.write_bytes(gzip.compress(path.read_bytes()))
            path.unlink()
            return str(zipped)
        return str(path)

    def _save_minari(self, storage, path):
        minari = pytest.importorskip("minari")
        if storage == "recorded":
            write_episodes(path, self.episodes, self.spaces)
            return
        pytest.importorskip("h5py" if storage in ("hdf5", "jpeg") else "pyarrow")
        buffers = [minari.data_collector.EpisodeBuffer(**for_minari(e)) for e in self.episodes]
        with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
            patch.setenv("MINARI_DATASETS_PATH", str(path.parent))
            minari.create_dataset_from_buffers(
                path.name,
                buffers,
                observation_space=self.spaces[0],
                action_space=self.spaces[1],
                data_format={"jpeg": "hdf5", "arrowjpeg": "arrow"}.get(storage, storage),
                jpeg_encoding=storage.endswith("jpeg"),
            )


def read_columns(dataset, episodes=None):
    """A dataset's steps as flat columns, named as a Sample's are."""
    episodes = np.arange(len(dataset.lengths)) if episodes is None else np.asarray(episodes)
    columns = {"eps_id": np.repeat(episodes, dataset.lengths[episodes])}
    for positions, steps in dataset.read(episodes):
        pieces = split(dataset.observation_space, steps.observations, "obs")
        pieces |= split(dataset.action_space, steps.actions, "actions")
        for name, values in (pieces | {"rewards": steps.rewards}).items():
            shape = (len(columns["eps_id"]), *values.shape[1:])
            columns.setdefault(name, np.zeros(shape, values.dtype))[positions] = values
    return columns


@pytest.fixture(params=FORMATS)
def kind(request):
    return request.param


@pytest.fixture
def make_sample():
    return Sample


@pytest.fixture
def sample():
    return Sample()


@pytest.fixture(name="pack")
def pack_fixture():
    return pack


@pytest.fixture
def columns_of():
    return read_columns


@pytest.fixture
def assert_reads():
    def check(source, sample, **options):
        dataset = open_dataset(source, **{"env_spaces": sample.spaces} | options)
        np.testing.assert_equal(read_columns(dataset), sample.columns)
        return dataset

    return check


@pytest.fixture
def recorded():
    """The folder of episodes that RLlib wrote."""
    if not RECORDED.is_dir():
        pytest.skip(f"RLlib's recorded episodes are not in {RECORDED}")
    return RECORDED


def demonstrations(env, expert, episodes):
    """`input` for an expert that is a function of the environment and its observation."""
    columns = {"obs": [], "actions": [], "rewards": [], "episode": []}
    for episode in range(episodes):
        obs, _ = env.reset(seed=episode)
        ended = False
        while not ended:
            action = expert(env, obs)
            after, reward, terminated, truncated, _ = env.step(action)
            for column, value in zip(columns.values(), (obs, action, reward, episode), strict=True):
                column.append(value)
            obs, ended = after, terminated or truncated
    return columns


@pytest.fixture
def demonstrate():
    return demonstrations


@pytest.fixture(scope="session")
def balanced_poles(tmp_path_factory):
    """A file of 20 CartPole episodes of 200 steps, played by a linear controller."""
    path = tmp_path_factory.mktemp("poles") / "poles.npz"
    with gymnasium.make("CartPole-v1", max_episode_steps=200) as env:
        np.savez(path, **demonstrations(env, lambda _, obs: int(obs @ [0.1, 0.5, 4, 1] > 0), 20))
    return str(path)
