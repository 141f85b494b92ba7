"""A fault is refused with its file, its line or episode, and its column."""

import base64
import gzip
import json
import os
import pickle
import zipfile
from dataclasses import replace
from pathlib import Path

import lz4.frame
import numpy as np
import pytest
from gymnasium import spaces

from rlcore import ConfigError
from rlcore_bc.datasets import limits
from rlcore_bc.datasets.dataset import open_dataset

# Step 2 of episode 2 is the dataset's row 10.
ROW = 10
PLACES = {
    "arrays": "input, row 10 (episode 2)",
    "npz": "data.npz, row 10 (episode 2)",
    "csv": ", line 12 (episode 2)",
    "json": ", line 2, row 4 (episode 2)",
    "zip": "data.zip/output/batches.json, line 2, row 4 (episode 2)",
    "minari": "sample-v0/data, episode 2, step 2",
}


def refusal(source, **options):
    with pytest.raises(ConfigError) as caught:
        open_dataset(source, **options)
    return str(caught.value)


def file_refusal(path, content, **options):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    message = refusal(path, **options)
    assert str(path) in message
    return message


def test_a_nan_is_refused(kind, sample, tmp_path):
    sample.columns["obs"][ROW, 1] = sample.episodes[2].observations[2, 1] = np.nan
    source = sample.save(kind, tmp_path)
    message = refusal(source)
    assert kind == "arrays" or source in message
    assert PLACES[kind.split("-")[0]] + ", column 'obs" in message
    assert "NaN" in message
    assert ("'obs_1'" in message) == kind.startswith("csv")


def test_an_action_outside_its_space_is_refused(kind, sample, tmp_path):
    sample.columns["actions"][ROW] = sample.episodes[2].actions[2] = 3
    message = refusal(sample.save(kind, tmp_path), env_spaces=sample.spaces)
    assert PLACES[kind.split("-")[0]] + ", column 'actions': 3 is outside" in message
    assert "Discrete(3)" in message


def test_observations_that_do_not_match_env_are_refused(kind, sample, tmp_path):
    env_spaces = spaces.Box(-5, 5, (4,)), sample.spaces[1]
    message = refusal(sample.save(kind, tmp_path), env_spaces=env_spaces)
    assert all(word in message for word in ("episode 0", "'obs", "(3,)", "(4,)", "env"))


@pytest.mark.parametrize("kind", ["arrays", "npz", "json", "zip", "minari-hdf5"])
def test_columns_of_unequal_length_are_refused(kind, make_sample, tmp_path):
    sample = make_sample(lengths=(7, 4))
    sample.columns["actions"] = sample.columns["actions"][:-1]
    sample.episodes[1] = replace(sample.episodes[1], actions=sample.episodes[1].actions[:-1])
    message = refusal(sample.save(kind, tmp_path))
    assert "unequal length" in message
    assert "'actions'" in message
    assert {"json": "line 2", "zip": "line 2", "minari-hdf5": "episode 1"}.get(kind, "") in message


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("json", "line 5, column 'eps_id': is cut off"),
        ("csv", "line 26, column 'eps_id': the line is cut off"),
        ("json-gz", "cut off"),
        ("zip", "cut off"),
        ("npz", "cut off"),
        ("minari-hdf5", "cut off"),
    ],
)
def test_a_cut_off_file_is_refused(kind, expected, sample, tmp_path):
    source = Path(sample.save(kind, tmp_path))
    file = source / "data" / "main_data.hdf5" if source.is_dir() else source
    os.truncate(file, file.stat().st_size - 4)
    message = refusal(source)
    assert str(file) in message
    assert expected in message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "is empty"),
        ("obs,action\n", "is empty"),
        ("0.5,1\n0.7,0\n", "line 1: the file has no header"),
        ("0.5,1\nobs,action\n0.7,0\n", "line 1: the file has no header"),
        ("obs,action\n0.5,1\n\n,0\n", "line 4, column 'obs': is empty"),
        ("obs,action\n0.5,left\n", "line 2, column 'action': 'left' is not a number"),
        ("obs,action\n1_0,1\n", "line 2, column 'obs': '1_0' is not a number"),
        ("obs,action\n(0.5),1\n", "line 2, column 'obs': '(0.5)' is not a number"),
        ("obs,action\n1e60,1\n", "line 2, column 'obs': 1e+60 is too large"),
        ("obs,action\n0,5,1\n", "line 2, after column 'action': 3 values under 2 names"),
        ('obs,action\n"1,234",1\n', "line 2, column 'obs': '1,234' could have a decimal comma"),
        ("obs;action\n0,5;1\n1.234;1\n", "line 3, column 'obs': '1.234' has a point"),
        ('obs,action\n"[1 2]",1\n"[1 2', "line 3: is cut off"),
        ("obs,action\n[1 2],1\n[1 2 3],1\n", "line 3, column 'obs': has shape (3,)"),
        ("obs,action\n[1 ... 2],1\n", "line 2, column 'obs': '...' is not a number"),
        ("obs,action,episode\n1,1,a\n1,1,\n", "line 3, column 'episode': '' names no episode"),
        ("obs,action,done\n1,1,2\n", "line 2, column 'done': 2 is neither true nor false"),
        ("obs,action,reward\n1,1,inf\n", "line 2, column 'reward': inf is not a finite"),
        ("obs,action,action\n1,1,1\n", "line 1: a column is there twice"),
        ("obs,action,act\n1,1,1\n", "more than one column could be the action"),
        ("obs_0,obs_2,action\n1,1,1\n", "'obs_0', 'obs_2' skip or repeat a number"),
        ("My log\nx;speed;push\n1;2;0\n", "could not be placed: 'x', 'speed', 'push'"),
    ],
)
def test_faults_in_a_table(text, expected, tmp_path):
    assert expected in file_refusal(tmp_path / "a.csv", text)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("[1, 2]", "line 2: is not a batch"),
        ('{"obs": [[1, null]], "actions": [0]}', "line 2, row 0, column 'obs': null is not"),
        ('{"obs": [[1, 2], [1]], "actions": [0, 0]}', "line 2, row 1, column 'obs': [1] has"),
        ('{"obs": [[1, 2, 3]], "actions": [0]}', "line 2, row 0, column 'obs': has shape (3,)"),
        ('{"obs": [[1, 2]], "actions": 0}', "line 2, column 'actions': is one value"),
        ('{"obs": [[1, 2]], "actions": [0], "obs": []}', "line 2: 'obs' is there twice"),
        ('{"obs": "bm90IExaNA==", "actions": [0]}', "line 2, column 'obs': is not a packed array"),
        ('{"obs": [[1, 2]]}', "line 2: no column for the action"),
        ('{"type": "MultiAgentBatch", "policy_batches": {"a": {}, "b": {}}}', "holds 'a', 'b'"),
    ],
)
def test_faults_in_json_lines(line, expected, tmp_path):
    text = '{"obs": [[1, 2]], "actions": [0]}\n' + line
    assert expected in file_refusal(tmp_path / "a.json", text)


@pytest.mark.parametrize(
    ("action_space", "action", "options", "expected"),
    [
        (spaces.Discrete(2), 0.5, {}, "0.5 is not a whole number"),
        (spaces.Discrete(2, start=1), 0, {}, "0 is outside"),
        (spaces.MultiDiscrete([4, 2]), [3, 2], {}, "2 is outside"),
        (spaces.MultiBinary(2), [1, 2], {}, "2 is outside"),
        (spaces.Box(-2, 2, (1,)), 2.01, {}, "2.01 is outside"),
        (spaces.Box(-2, 2, (1,)), 1.5, {"actions_normalized": True}, "1.5 is outside [-1, 1]"),
        (spaces.Box(-2, 2, (2, 3)), np.zeros((3, 2)), {}, "have shape (3, 2)"),
        (spaces.Discrete(2), 0, {"actions_normalized": True}, "needs Box actions"),
        (spaces.Discrete(2), 0, {"clip_actions": True}, "needs Box actions"),
        (spaces.Text(3), 0, {}, "cannot hold the space Text"),
    ],
)
def test_actions_are_checked_against_each_kind_of_space(action_space, action, options, expected):
    env_spaces = spaces.Box(0, 1, (1,)), action_space
    assert expected in refusal({"obs": [0], "actions": [action]}, env_spaces=env_spaces, **options)


def test_an_action_that_the_mask_forbids_is_refused():
    space = spaces.Dict(action_mask=spaces.MultiBinary(3))
    arrays = {"obs": {"action_mask": [[1, 1, 0], [1, 1, 0]]}, "actions": [2, 3]}
    message = refusal(arrays, env_spaces=(space, spaces.Discrete(3, start=1)))
    assert "row 1, column 'actions': 3 is an action that this step's action_mask forbids" in message


def test_scaled_images_and_missing_keys_do_not_match_env():
    image = spaces.Box(0, 255, (2, 2), np.uint8)
    arrays = {"obs": np.full((1, 2, 2), 0.5), "actions": [0]}
    assert "not a whole number" in refusal(arrays, env_spaces=(image, spaces.Discrete(2)))
    arrays["obs"] = {"left": np.ones((1, 2, 2))}
    both = spaces.Dict(left=image, right=image)
    assert "have the parts 'left'" in refusal(arrays, env_spaces=(both, spaces.Discrete(2)))


def test_observations_beyond_a_float_box_are_reported():
    env_spaces = spaces.Box(0, 1, (1,)), spaces.Discrete(2)
    dataset = open_dataset({"obs": [1, 255], "actions": [0, 1]}, env_spaces=env_spaces)
    assert "row 1, column 'obs': 255 is outside the observation space" in dataset.summary[-1]


def test_input_that_is_not_there(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    assert f"{tmp_path} is empty" in refusal(tmp_path)
    (tmp_path / "steps.xlsx").touch()
    assert "holds only 'steps.xlsx'" in refusal(tmp_path)
    assert "not in a format that is read" in refusal(tmp_path / "steps.xlsx")
    assert "no file or folder matches" in refusal(f"{tmp_path}/*.csv")
    assert "minari download door/human-v2" in refusal("door/human-v2")
    assert "empty list" in refusal([])
    assert "not int" in refusal(3)


@pytest.mark.parametrize(
    ("input_columns", "expected"),
    [
        ({"observation": "x", "action": "psuh"}, "no such column. The columns are 'x', 'push'"),
        ({"observaton": "x"}, "neither side of 'observaton': 'x'"),
        ({"observation": "x", "push": "action"}, "one direction"),
    ],
)
def test_faults_in_input_columns(input_columns, expected):
    assert expected in refusal({"x": [0], "push": [0]}, input_columns=input_columns)


def test_a_file_that_changes_after_the_check_is_refused(sample, tmp_path, columns_of):
    path = Path(sample.save("json", tmp_path))
    dataset = open_dataset(path)
    path.write_text(sample.json_lines(rows=5))
    with pytest.raises(ConfigError, match="has changed"):
        columns_of(dataset)


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_pickles_run_no_code(pack, tmp_path):
    bait = MakesFolder(tmp_path / "ran")
    line = json.dumps({"obs": pack(bait), "actions": [0]})
    assert "only NumPy arrays are allowed" in file_refusal(tmp_path / "a.json", line)
    line = json.dumps({"obs": pack(np.array([1, "a"], object)), "actions": [0, 1]})
    assert "not a number" in file_refusal(tmp_path / "a.json", line)
    np.savez(tmp_path / "a.npz", obs=np.array([bait], object), actions=[0])
    assert "column 'obs': holds pickled Python objects" in refusal(tmp_path / "a.npz")
    assert not (tmp_path / "ran").exists()


def test_minari_metadata_runs_no_code(sample, tmp_path, assert_reads):
    path = Path(sample.save("minari-hdf5", tmp_path))
    file = path / "data" / "metadata.json"
    metadata = json.loads(file.read_text())
    del metadata["observation_space"]
    spec = {"id": "Bait-v0", "entry_point": "os:makedirs", "additional_wrappers": []}
    metadata["env_spec"] = json.dumps(spec | {"kwargs": {"name": str(tmp_path / "ran")}})
    file.write_text(json.dumps(metadata))
    assert_reads(path, sample, env_spaces=None)
    assert not (tmp_path / "ran").exists()


def test_hdf5_that_links_elsewhere_or_claims_a_vast_array_is_refused(sample, tmp_path):
    h5py = pytest.importorskip("h5py")
    path = Path(sample.save("minari-hdf5", tmp_path))
    with h5py.File(path / "data" / "main_data.hdf5", "a") as file:
        del file["episode_1/actions"]
        file["episode_1"].create_dataset("actions", (10**12,), "i8", chunks=(1000,))
    assert "episode 1, column 'actions': " in refusal(path)
    assert "past the limit" in refusal(path)
    with h5py.File(path / "data" / "main_data.hdf5", "a") as file:
        del file["episode_0/actions"]
        file["episode_0/actions"] = h5py.ExternalLink(str(tmp_path / "other.hdf5"), "x")
    assert "episode 0: 'actions' is missing, or is a link" in refusal(path)


def test_nesting_has_a_limit(tmp_path):
    def line(depth):
        return '{"obs": [1], "actions": [0], "infos": ' + "[" * depth + '"[["' + "]" * depth + "}"

    (tmp_path / "a.json").write_text(line(limits.MAX_DEPTH - 1))
    assert open_dataset(tmp_path / "a.json").lengths.tolist() == [1]
    for depth in (limits.MAX_DEPTH, 1_000_000):
        assert "line 1: nested deeper than the limit of 32" in file_refusal(
            tmp_path / "a.json", line(depth)
        )
    endless = {}
    endless["again"] = endless
    assert "nested deeper" in refusal({"obs": endless, "actions": [0]})


def packed_line(frame):
    return json.dumps({"obs": base64.b64encode(frame).decode(), "actions": [0]})


def test_a_packed_column_has_limits(pack, tmp_path, monkeypatch):
    path = tmp_path / "a.json"
    wide = np.zeros(1)
    for _ in range(30):
        wide = (wide, wide)
    assert "more than a few arrays" in file_refusal(
        path, json.dumps({"obs": pack(wide), "actions": [0]})
    )
    vast_memo = pickle.NONE + pickle.LONG_BINPUT + b"\xff\xff\xff\x7f" + pickle.STOP
    assert "more than a few" in file_refusal(path, packed_line(lz4.frame.compress(vast_memo)))
    whole = lz4.frame.compress(pickle.dumps(np.arange(1000)))
    assert "cut off" in file_refusal(path, packed_line(whole[:-100]))
    monkeypatch.setattr(limits, "MAX_PIECE_BYTES", 4 * limits.MIB)
    for states_its_size in (True, False):
        frame = lz4.frame.compress(bytes(5 * limits.MIB), store_size=states_its_size)
        assert "column 'obs': unpacks to more than" in file_refusal(path, packed_line(frame))


@pytest.mark.parametrize("filler", [b" ", b"\n"])
def test_a_gzip_bomb_is_refused(filler, tmp_path):
    gibibytes_4 = gzip.compress(filler * (4 * limits.MIB)) * 1024
    assert "the limit of" in file_refusal(tmp_path / "a.json.gz", gibibytes_4)


@pytest.mark.parametrize("name", ["a.zip", "a.npz"])
def test_a_zip_bomb_is_refused_before_it_is_unpacked(name, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED_BYTES", limits.MIB)
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.json", bytes(2 * limits.MIB))
    assert "past the limit of 500 times" in refusal(tmp_path / name)


def test_a_line_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("rlcore_bc.datasets.formats.text.MAX_LINE_CHARACTERS", limits.MIB)
    text = "\n" + "1" * (limits.MIB + 1)
    assert "line 2: longer than the limit" in file_refusal(tmp_path / "a.json", text)


@pytest.mark.parametrize("kind", ["npz", "npz-recorded", "zip", "json-packed", "csv", "csv-gz"])
def test_random_damage_is_read_or_refused_but_never_crashes(kind, sample, tmp_path):
    path = Path(sample.save(kind, tmp_path))
    whole, random = path.read_bytes(), np.random.default_rng(0)
    refused = 0
    for _ in range(150):
        damaged = bytearray(whole)
        damaged[random.integers(len(whole))] = random.integers(256)
        path.write_bytes(damaged)
        try:
            open_dataset(path)
        except ConfigError:
            refused += 1
    assert refused > 30
