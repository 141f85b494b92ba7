"""One dataset reads the same in every format, and however people save it."""

import codecs
import csv
import io
import json
import zipfile

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore_bc.datasets import chunks
from rlcore_bc.datasets.dataset import open_dataset

NESTED_OBSERVATIONS = spaces.Dict(
    camera=spaces.Box(0, 255, (8, 8, 3), np.uint8),
    Joints=spaces.Tuple([spaces.Discrete(4, start=-1), spaces.Box(-1, 1, (2, 2))]),
    switches=spaces.MultiBinary(3),
)
NESTED_ACTIONS = spaces.Tuple(
    [spaces.MultiDiscrete([2, 3], start=[1, 0]), spaces.Dict(grip=spaces.Box(0, 2, (1,)))]
)


def test_every_format_gives_the_same_steps(kind, sample, tmp_path, assert_reads):
    assert_reads(sample.save(kind, tmp_path), sample)


def test_every_format_holds_nests(kind, make_sample, tmp_path, assert_reads):
    sample = make_sample(NESTED_OBSERVATIONS, NESTED_ACTIONS)
    assert_reads(sample.save(kind, tmp_path), sample)


def test_chunk_size_changes_nothing(kind, sample, tmp_path, assert_reads, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 2)
    monkeypatch.setattr("rlcore_bc.datasets.formats.table._CHUNK_CHARACTERS", 100)
    assert_reads(sample.save(kind, tmp_path), sample)


def test_spaces_come_from_metadata_or_values(kind, sample, tmp_path, assert_reads):
    dataset = assert_reads(sample.save(kind, tmp_path), sample, env_spaces=None)
    stated = kind.startswith("minari")
    bound = 5 if stated else np.inf
    assert dataset.observation_space == spaces.Box(-bound, bound, (3,))
    assert dataset.action_space == spaces.Discrete(3)
    assert ("metadata" if stated else "inferred") in dataset.summary[1]
    assert "Discrete(3)" in dataset.summary[1]


def test_inferred_spaces_follow_the_values(make_sample):
    dataset = open_dataset(make_sample(NESTED_OBSERVATIONS, NESTED_ACTIONS).columns)
    observations, (choices, hand) = dataset.observation_space, dataset.action_space
    assert observations["camera"] == NESTED_OBSERVATIONS["camera"]
    assert observations["Joints"][0] == spaces.Discrete(4, start=-1)
    assert observations["Joints"][1].shape == (2, 2)
    assert choices == spaces.MultiDiscrete([3, 3])
    assert 0 <= hand["grip"].low[0] < hand["grip"].high[0] <= 2


def test_an_action_mask_tells_how_many_choices_there_are():
    arrays = {"obs": {"action_mask": np.ones((2, 5))}, "actions": [0, 1]}
    assert open_dataset(arrays).action_space == spaces.Discrete(5)


def test_an_action_that_never_changes_still_gets_a_range():
    space = open_dataset({"obs": np.ones((2, 2)), "act": [[0.5, 0.25], [0.5, 0.75]]}).action_space
    assert space == spaces.Box(np.float32([-0.5, 0.25]), np.float32([1.5, 0.75]))


def as_text(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


def with_commas(rows):
    return [[cell.replace(".", ",") for cell in row] for row in rows]


def as_floats(rows):
    return [rows[0]] + [[str(float(cell)) for cell in row] for row in rows[1:]]


TABLES = {
    "semicolons and decimal commas": lambda rows: as_text(with_commas(as_floats(rows)), ";"),
    "quoted decimal commas": lambda rows: as_text(with_commas(rows)),
    "tabs": lambda rows: as_text(rows, "\t"),
    "title": lambda rows: "Actions, observations; März\nobs action\n,,,\n" + as_text(rows),
    "separator line": lambda rows: "sep=;\n" + as_text(rows, ";"),
    "capitals": lambda rows: as_text([[n.upper().replace("_", " ") for n in rows[0]], *rows[1:]]),
    "whole numbers as 1.0": lambda rows: as_text(as_floats(rows)),
    "all quoted": lambda rows: as_text(rows, quoting=csv.QUOTE_ALL),
    "padded": lambda rows: as_text(rows).replace(",", " , "),
    "trailing delimiter": lambda rows: as_text(rows).replace("\n", ",\n"),
    "index column": lambda rows: as_text([[str(i or ""), *row] for i, row in enumerate(rows)]),
    "columns reversed": lambda rows: as_text([row[::-1] for row in rows]),
    "numpy.savetxt": lambda rows: "# " + as_text(rows, " "),
    "vectors in one cell": lambda rows: as_text(
        [["obs", *rows[0][3:]]] + [["[{} {}\n {}]".format(*row), *row[3:]] for row in rows[1:]]
    ),
    "lists in one cell": lambda rows: as_text(
        [["obs", *rows[0][3:]]] + [["[{}, {}, {}]".format(*row), *row[3:]] for row in rows[1:]]
    ),
}
SAVES = {
    "byte-order mark": lambda text: codecs.BOM_UTF8 + text.encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n \t\n")).encode(),
    "no last line end": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("style", TABLES)
def test_tables_as_people_write_them(style, sample, tmp_path, assert_reads):
    path = tmp_path / "steps.csv"
    path.write_bytes(TABLES[style](sample.table()).encode("cp1252"))
    assert assert_reads(path, sample, env_spaces=None).action_space == spaces.Discrete(3)


@pytest.mark.parametrize("suffix", [".CSV", ".json"])
@pytest.mark.parametrize("style", SAVES)
def test_text_as_tools_save_it(style, suffix, sample, tmp_path, assert_reads, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    text = sample.json_lines(packed=True) if suffix == ".json" else as_text(sample.table())
    (tmp_path / f"mes données [1]{suffix}").write_bytes(SAVES[style](text))
    assert_reads(f"~/mes données [1]{suffix}", sample)


@pytest.mark.parametrize("number", ["-1,265,000.5", "-1.265.000,5", "-1\xa0265\xa0000,5"])
def test_thousands_separators_beside_a_decimal_mark(number, tmp_path, columns_of):
    (tmp_path / "a.csv").write_text(f"obs;action\n{number};0\n", encoding="utf-8")
    assert columns_of(open_dataset(tmp_path / "a.csv"))["obs"].tolist() == [[-1265000.5]]


def test_rows_without_values_are_reported(sample, tmp_path, assert_reads):
    rows = sample.table()
    (tmp_path / "a.csv").write_text(as_text([*rows[:3], [""] * 6, *rows[3:]]))
    assert "line 4: passed over" in assert_reads(tmp_path / "a.csv", sample).summary[-1]


@pytest.mark.parametrize(
    "input_columns",
    [
        {"observation": ["x", "Speed", "angle"], "action": "push", "episode": "run"},
        {"x": "obs", "speed": "obs", "angle": "obs", "push": "action", "run": "episode"},
    ],
)
def test_input_columns_maps_own_names(input_columns, sample, tmp_path, assert_reads):
    header = ["x", "speed", "angle", "push", "reward", "run", "operator"]
    rows = [header] + [[*row, "Zoë"] for row in sample.table()[1:]]
    (tmp_path / "a.csv").write_text("Cart log\n" + as_text(rows), encoding="utf-8")
    dataset = assert_reads(tmp_path / "a.csv", sample, input_columns=input_columns)
    assert "Columns not used: 'operator'" in dataset.summary


def test_input_columns_builds_a_dict():
    arrays = {"eye": np.ones((2, 8, 8)), "x": [0.5, 1], "y": [2, 3], "key": [0, 1]}
    columns = {"observation": {"image": "eye", "place": ["x", "y"]}, "action": "key"}
    ((_, steps),) = open_dataset(arrays, input_columns=columns).read(np.array([0]))
    np.testing.assert_equal(
        steps.observations, {"image": arrays["eye"], "place": [[0.5, 2], [1, 3]]}
    )


def test_numbered_columns_join_in_numeric_order():
    arrays = {f"obs[{i}]": [i + 0.5] for i in sorted(range(12), key=str)} | {"action": [0]}
    ((_, steps),) = open_dataset(arrays).read(np.array([0]))
    np.testing.assert_equal(steps.observations, [np.arange(12) + 0.5])


@pytest.mark.parametrize(
    ("marks", "lengths"),
    [
        ({}, [6]),
        ({"dones": [0, 1, 0, 0, 1, 0]}, [2, 3, 1]),
        ({"terminals": [1, 0, 0, 0, 0, 0], "timeouts": [0, 0, 0, 1, 0, 0]}, [1, 3, 2]),
        ({"episode_starts": [1, 0, 0, 1, 0, 0]}, [3, 3]),
        ({"episode": list("aabbbc"), "dones": [0] * 6}, [2, 3, 1]),
        ({"episode": [0, 0, 1, 1, 0, 0], "dones": [0, 1, 0, 1, 0, 1]}, [2, 2, 2]),
    ],
)
def test_what_marks_episodes(marks, lengths):
    arrays = {"observations": np.zeros((6, 2)), "acts": np.zeros(6), **marks}
    assert open_dataset(arrays).lengths.tolist() == lengths


def test_interleaved_episodes_are_put_together(sample, tmp_path, assert_reads):
    in_time = np.argsort(np.concatenate([np.arange(n) for n in sample.lengths]), kind="stable")
    whole, sample.columns = sample.columns, {n: v[in_time] for n, v in sample.columns.items()}
    path = sample.save("json", tmp_path)
    sample.columns = whole
    assert_reads(path, sample)


def test_a_folder_a_pattern_and_a_list_of_files(sample, tmp_path, assert_reads):
    paths = [tmp_path / "day 1" / f"run-{number}.npz" for number in (8, 9, 10, 11)]
    paths[0].parent.mkdir()
    for number, path in enumerate(paths):
        own = sample.columns["eps_id"] == number
        np.savez(path, **{n: v[own] for n, v in sample.columns.items() if n != "eps_id"})
    (tmp_path / "notes.md").write_text("Recorded on the bench.")
    (tmp_path / "._run-8.npz").write_text("what macOS leaves behind")
    assert "'notes.md': passed over" in assert_reads(tmp_path, sample).summary[-1]
    assert_reads(f"{tmp_path}/*/run-*.npz", sample)
    assert_reads(f"{tmp_path}/**", sample)
    assert_reads(paths, sample)


def test_an_episode_number_counts_within_its_file(sample, tmp_path):
    both = [sample.save("csv", tmp_path), sample.save("npz", tmp_path), sample.columns]
    assert open_dataset(both).lengths.tolist() == sample.lengths * 3


def test_each_file_in_a_zip_is_read(sample, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.json", sample.json_lines())
        archive.writestr("b.csv", as_text(sample.table()))
        archive.writestr("__MACOSX/._a.json", "\0")
    assert open_dataset(tmp_path / "a.zip").lengths.tolist() == sample.lengths * 2


def test_arrays_in_fortran_order_and_beside_unused_objects(sample, tmp_path, assert_reads):
    odd = {"obs": np.asfortranarray(sample.columns["obs"]), "infos": np.array([{}], object)}
    np.savez_compressed(tmp_path / "a.npz", **sample.columns | odd)
    assert_reads(tmp_path / "a.npz", sample)


def test_the_imitation_librarys_npz(sample, tmp_path, assert_reads):
    np.savez(
        tmp_path / "a.npz",
        obs=np.concatenate([episode.observations for episode in sample.episodes]),
        acts=sample.columns["actions"],
        rews=sample.columns["rewards"],
        terminal=np.ones(4, bool),
        indices=np.cumsum(sample.lengths[:-1]),
    )
    assert_reads(tmp_path / "a.npz", sample)


def test_a_data_frame_with_an_array_in_each_cell(sample, assert_reads):
    pandas = pytest.importorskip("pandas")
    assert_reads(pandas.DataFrame({n: list(v) for n, v in sample.columns.items()}), sample)


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_a_packed_column_may_be_a_nest(protocol, pack, tmp_path):
    nest = {"a": np.asfortranarray([[1.5, 2], [3, 4]]), "b": (np.array([0.5, 1], ">f4"),)}
    (tmp_path / "a.json").write_text(json.dumps({"obs": pack(nest, protocol), "actions": [0, 1]}))
    ((_, steps),) = open_dataset(tmp_path / "a.json").read(np.array([0]))
    np.testing.assert_equal(steps.observations, {"a": nest["a"], "b": ([[0.5], [1]],)})


def test_json_may_hold_a_nest_a_step_and_one_agents_batches(tmp_path):
    batch = {"obs": [{"a": [0.5, 1]}, {"a": [2, 3]}], "actions": [[1, [0.5]], [0, [0.25]]]}
    line = {"type": "MultiAgentBatch", "policy_batches": {"default_policy": batch}}
    (tmp_path / "a.json").write_text(json.dumps(line))
    ((_, steps),) = open_dataset(tmp_path / "a.json").read(np.array([0]))
    np.testing.assert_equal(steps.observations, {"a": [[0.5, 1], [2, 3]]})
    np.testing.assert_equal(steps.actions, ([1, 0], [[0.5], [0.25]]))


def test_steps_as_a_loop_collects_them(make_sample, assert_reads):
    pair = spaces.Tuple([spaces.Box(0, 1, (2,))] * 2)
    sample = make_sample(pair, lengths=[40])
    obs = zip(sample.columns["obs/0"], sample.columns["obs/1"], strict=True)
    steps = zip(obs, sample.columns["actions"], sample.columns["rewards"], strict=True)
    assert_reads(dict(zip(("obs", "act", "rew"), zip(*steps, strict=True), strict=True)), sample)


def test_observations_that_rllib_flattened_are_restored():
    space = spaces.Dict(cell=spaces.Discrete(3, start=1), place=spaces.Box(0, 1, (2,)))
    arrays = {"obs": [[0, 0, 1, 0.5, 0.25], [1, 0, 0, 0, 1]], "actions": [0, 1]}
    dataset = open_dataset(arrays, env_spaces=(space, spaces.Discrete(2)))
    ((_, steps),) = dataset.read(np.array([0]))
    np.testing.assert_equal(steps.observations, {"cell": [3, 1], "place": [[0.5, 0.25], [0, 1]]})


def test_normalized_actions_are_scaled_and_others_clipped_on_request(columns_of):
    env_spaces = spaces.Box(0, 1, (1,)), spaces.Box(-2, 6, (1,))
    arrays = {"obs": np.zeros(3), "actions": [-1, 0, 0.5]}
    scaled = open_dataset(arrays, env_spaces=env_spaces, actions_normalized=True)
    assert columns_of(scaled)["actions"].tolist() == [[-2], [2], [4]]
    hint = open_dataset(arrays, env_spaces=env_spaces).summary[-1]
    assert "actions_in_input_normalized" in hint
    arrays["actions"] = [-3, 0, 7]
    clipped = open_dataset(arrays, env_spaces=env_spaces, clip_actions=True)
    assert columns_of(clipped)["actions"].tolist() == [[-2], [0], [6]]


def test_minari_by_id_by_inner_folder_and_as_an_object(sample, tmp_path, assert_reads, monkeypatch):
    sample.save("minari-hdf5", tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    for source in ("sample-v0", tmp_path / "sample-v0" / "data", tmp_path, f"{tmp_path}/**"):
        assert_reads(source, sample)
    loaded = pytest.importorskip("minari").load_dataset("sample-v0")
    long_ones = loaded.filter_episodes(lambda episode: len(episode) > 5)
    assert open_dataset(long_ones).lengths.tolist() == [7, 12]


@pytest.mark.parametrize("storage", ["minari-jpeg", "minari-arrowjpeg"])
def test_jpeg_images_read_as_minari_reads_them(storage, make_sample, tmp_path, columns_of):
    path = make_sample(spaces.Box(0, 255, (32, 40, 3), np.uint8)).save(storage, tmp_path)
    theirs = pytest.importorskip("minari").MinariDataset(f"{path}/data")
    expected = np.concatenate([episode.observations[:-1] for episode in theirs])
    np.testing.assert_equal(columns_of(open_dataset(path))["obs"], expected)


@pytest.mark.parametrize(
    ("name", "env", "summary"),
    [
        ("cartpole-rllib.json", "CartPole-v1", "21 episodes, 4,137 steps, mean return 197.0"),
        (
            "pendulum-expert-rllib.zip",
            "Pendulum-v1",
            "50 episodes, 10,000 steps, mean return -174.7",
        ),
    ],
)
def test_files_that_rllib_wrote(name, env, summary, recorded):
    with gymnasium.make(env) as made:
        env_spaces = made.observation_space, made.action_space
    assert summary in open_dataset(recorded / name, env_spaces=env_spaces).summary[0]


def test_numpy_2s_printed_lists_are_read_from_a_table(tmp_path):
    obs = np.float32([[0.1, -2e-7], [0.25, 3], [4, 5]])
    with (tmp_path / "steps.csv").open("w", newline="") as file:
        lines = ([repr(list(x)), repr(np.int64(i % 2))] for i, x in enumerate(obs))
        csv.writer(file).writerows([["obs", "actions"], *lines])
    config = {"input": tmp_path / "steps.csv", "framework": "numpy", "num_workers": 0}
    with rlcore.build("BC", config) as trainer:
        (batch,) = trainer.workers.sample()
    np.testing.assert_array_equal(np.unique(batch["obs"][0], axis=0), obs)
