"""Our parsers, fed files that were saved in other ways or damaged: right, or an `rlcore.Error`."""

import copy
import json
import shutil
from contextlib import suppress

import numpy as np
import pytest
import yaml
from hypothesis import given, strategies as st

import rlcore
from rlcore._config.experiment import read_experiment
from rlcore._config.names import find_algorithm
from rlcore.api import resolve_settings
from rlcore.testing import RandomEnv
from rlcore_bc.datasets.dataset import open_dataset

ODD = [None, True, -1, 0, 1.5, 10**30, "", "x", "1", [], [1], [[]], ["x"], {}, {"a": 1}]
ODD += [float("nan"), {"$rlcore": "float", "value": "inf"}, {"$rlcore": "space"}, "REMOVED"]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le"]
ENCODINGS += ["utf-32-be", "cp1252"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


def places(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value[:2])
    for key, item in items:
        yield (*path, key)
        if isinstance(item, dict | list):
            yield from places(item, (*path, key))


def edited(value, path, new):
    holder = value = copy.deepcopy(value)
    for key in path[:-1]:
        holder = holder[key]
    if new == "REMOVED":
        del holder[path[-1]]
    else:
        holder[path[-1]] = new
    return value


@st.composite
def damaged(draw, data):
    """A few bytes replaced, dropped or added, or the end cut off."""
    pieces = st.sampled_from([b"", *(bytes([x]) for x in b"\0\n\r\t ,;:\"'[]{}#-.e9\xff\xe9&*!")])
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        data = data[:start] + draw(pieces) + data[start + draw(st.sampled_from([0, 1, 5, 10**6])) :]
    return data


@pytest.fixture(scope="module")
def run(folder):
    config = {"env": RandomEnv, "framework": "numpy", "seed": 0, "model": {"fcnet_hiddens": [4]}}
    config |= {"train_batch_size": 32, "num_sgd_iter": 1}
    rlcore.run("PPO", config, {"training_iteration": 1}, out=folder / "run")
    shutil.rmtree(folder / "run/checkpoints/000000", ignore_errors=True)
    return json.loads((folder / "run/checkpoints/000001/checkpoint.json").read_text())


def check_edit(folder, run, path, new):
    work = folder / "edited"
    shutil.rmtree(work, ignore_errors=True)
    shutil.copytree(folder / "run", work)
    (work / "checkpoints/000001/checkpoint.json").write_text(json.dumps(edited(run, path, new)))
    obs = np.ones(3, np.float32)
    with suppress(rlcore.Error):
        found = rlcore.load_policy(work).compute_single_action(obs, full_fetch=True)
        is_a_space = path[0] == "policies" and path[2:3] == ("spaces",)
        if path[0] != "config" and not is_a_space:
            whole = rlcore.load_policy(folder / "run")
            assert found == whole.compute_single_action(obs, full_fetch=True)
    # Any number of workers, seconds, steps or passes is a valid wish.
    fixed = {"num_workers": 0, "evaluation_num_workers": 0, "min_iter_time_s": 0}
    fixed |= {"timesteps_per_iteration": 0, "num_sgd_iter": 1}
    with suppress(rlcore.Error):
        rlcore.run("PPO", fixed, {"training_iteration": 2}, out=work, resume=True)


@given(data=st.data())
def test_a_checkpoint_that_was_edited_by_hand(folder, run, data):
    path = data.draw(st.sampled_from(list(places(run))))
    check_edit(folder, run, path, data.draw(st.sampled_from(ODD)))


@pytest.mark.slow
def test_every_such_edit(folder, run):
    failures = {}
    for path in places(run):
        for new in ODD:
            try:
                check_edit(folder, run, path, new)
            except Exception as error:
                failures[path, repr(new)] = repr(error)[:150]
    assert not failures, "\n".join(map(str, failures.items()))


SETTINGS = {
    "run": "PPO",
    "stop": {"timesteps_total": 1000},
    "config": {
        "env": "CartPole-v1",
        "lr": 0.001,
        "lr_schedule": [[0, 0.1], [10, 0.01]],
        "model": {"fcnet_hiddens": [8, 8], "use_lstm": False},
        "exploration_config": {"type": "StochasticSampling"},
        "env_config": {"note": "x"},
    },
}
TEXTS = {
    "json": json.dumps(SETTINGS, indent=1),
    "yaml": yaml.safe_dump(SETTINGS),
    "toml": 'run = "PPO"\n[config]\nlr = 1e-3\nenv_config.note = "x"\nmodel.fcnet_hiddens = [8]\n',
}


def settings_in(file):
    return resolve_settings(find_algorithm("PPO").settings, read_experiment(file).config)


@given(kind=st.sampled_from(list(TEXTS)), data=st.data())
def test_a_damaged_settings_file(folder, kind, data):
    (file := folder / f"settings.{kind}").write_bytes(data.draw(damaged(TEXTS[kind].encode())))
    with suppress(rlcore.ConfigError):
        assert settings_in(file).lr >= 0


@given(st.sampled_from(list(places(SETTINGS))), st.sampled_from(ODD))
def test_a_settings_file_with_a_value_of_another_kind(folder, path, new):
    (file := folder / "settings.json").write_text(json.dumps(edited(SETTINGS, path, new)))
    with suppress(rlcore.ConfigError):
        assert settings_in(file).lr >= 0


WORDS = st.sampled_from(["größe", "é", "naïve café", "€5 “net”", "Ångström", "m²", "µ", "plain"])


@given(WORDS, st.sampled_from(ENCODINGS), st.sampled_from(["\n", "\r\n", "\r"]), st.booleans())
def test_text_reads_the_same_in_every_encoding(folder, word, encoding, end, has_title):
    text = f"# {word}\n" * has_title + f'env_config:\n  note: "{word}"\n'
    (file := folder / "words.yaml").write_bytes(text.replace("\n", end).encode(encoding))
    assert read_experiment(file).config == {"env_config": {"note": word}}

    text = f"{word}\n" * has_title + f"{word}!,action\n" + "0.5,1\n1.5,0\n"
    (file := folder / "words.csv").write_bytes(text.replace("\n", end).encode(encoding))
    assert steps_in(file, input_columns={"observation": f"{word}!"}) == ([[0.5], [1.5]], [1, 0])


def steps_in(file, **options):
    dataset = open_dataset(str(file), **options)
    parts = [steps for _, steps in dataset.read(np.arange(len(dataset.lengths)))]
    return tuple(
        np.concatenate([getattr(part, name) for part in parts]).tolist()
        for name in ("observations", "actions")
    )


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_odd_bytes_far_down_an_unused_column_do_no_harm(folder, mark):
    rows_before = 20_000
    text = "größe,action,note\n".encode() + b"0.5,1,ok\n" * rows_before + b"1.5,0,caf\xe9 \x81\n"
    (file := folder / "odd.csv").write_bytes(mark + text)
    observations, _ = steps_in(file, input_columns={"observation": "größe"})
    assert observations == [[0.5]] * rows_before + [[1.5]]


@pytest.mark.parametrize("shift", range(3))
def test_a_long_file_whose_first_block_ends_inside_a_character_is_utf_8(folder, shift):
    text = f"größe,action,note{'s' * shift}\n" + f"0.5,1,{'迷' * 1000}\n" * 30
    (file := folder / "long.csv").write_text(text, encoding="utf-8")
    assert steps_in(file, input_columns={"observation": "größe"})[1] == [1] * 30


ROWS = [([i / 4, -i / 2, 0.25], i % 3, i // 4) for i in range(8)]
DATASETS = {
    "cells.csv": "obs,action,episode\n" + "".join(f'"{o}",{a},{e}\n' for o, a, e in ROWS),
    "columns.csv": "obs_0;obs_1;obs_2;action\n"
    + "".join(";".join(map(str, [*o, a])).replace(".", ",") + "\n" for o, a, _ in ROWS),
    "steps.jsonl": "".join(
        json.dumps({"obs": o, "action": a, "episode": e}) + "\n" for o, a, e in ROWS
    ),
    "batches.jsonl": "".join(
        json.dumps({"obs": [x[0] for x in rows], "actions": [x[1] for x in rows]}) + "\n"
        for rows in (ROWS[:4], ROWS[4:])
    ),
}


@pytest.mark.parametrize("name", DATASETS)
def test_each_layout_gives_the_same_steps(folder, name):
    (folder / name).write_text(DATASETS[name])
    assert steps_in(folder / name) == ([x[0] for x in ROWS], [x[1] for x in ROWS])


@given(name=st.sampled_from(list(DATASETS)), data=st.data())
def test_a_damaged_dataset(folder, name, data):
    (folder / name).write_bytes(data.draw(damaged(DATASETS[name].encode())))
    with suppress(rlcore.ConfigError):
        observations, actions = steps_in(folder / name)
        assert len(observations) == len(actions) <= len(ROWS) + 3
        assert np.isfinite(observations).all()


@given(name=st.sampled_from(["steps.jsonl", "batches.jsonl"]), data=st.data())
def test_a_dataset_with_a_value_of_another_kind(folder, name, data):
    lines = [json.loads(line) for line in DATASETS[name].splitlines()]
    lines = edited(
        lines, data.draw(st.sampled_from(list(places(lines)))), data.draw(st.sampled_from(ODD))
    )
    (folder / name).write_text("\n".join(map(json.dumps, lines)))
    with suppress(rlcore.ConfigError):
        observations, actions = steps_in(folder / name)
        assert len(observations) == len(actions) <= len(ROWS)
        assert np.isfinite(observations).all()
