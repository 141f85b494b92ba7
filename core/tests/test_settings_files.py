import pytest

import rlcore
from rlcore._config.experiment import Experiment, parse_assignments, read_experiment
from rlcore.api import Settings, resolve_settings

TEXTS = {
    "yaml": "run: IMPALA\nstop:\n  timesteps_total: 1e5\nconfig:\n  env: Café\n  lr: 5e-4\n",
    "json": '{"run": "IMPALA",\n"stop": {"timesteps_total": 1e5},\n'
    '"config": {"env": "Café", "lr": 5e-4}}\n',
    "toml": 'run = "IMPALA"\n[stop]\ntimesteps_total = 100_000\n[config]\n'
    'env = "Café"\nlr = 5e-4\n',
}
EXPECTED = Experiment("IMPALA", {"env": "Café", "lr": 0.0005}, {"timesteps_total": 100_000})


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_files_read_the_same_however_they_were_saved(kind, encoding, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    text = "\n" + TEXTS[kind].replace("\n", "\r\n\r\n")
    (tmp_path / f"mes réglages.{kind.upper()}").write_bytes(text.encode(encoding))
    assert read_experiment(f"~/mes réglages.{kind.upper()}") == EXPECTED


def test_an_experiment_may_stand_under_its_name(tmp_path):
    file = tmp_path / "a.yaml"
    file.write_text(
        "mine:\n  run: IMPALA\n  env: Café\n"
        "  stop: {timesteps_total: 100_000}\n  config: {lr: 5e-4}\n",
        encoding="utf-8",
    )
    assert read_experiment(file) == EXPECTED


def test_whole_numbers_may_be_written_with_exponents_or_underscores():
    flags = ["train_batch_size=1e5", "seed=100_000", "model.fcnet_hiddens=[8,8]"]
    settings = resolve_settings(Settings, parse_assignments("--set", flags, nest=True))
    assert (settings.train_batch_size, settings.seed) == (100_000, 100_000)
    assert type(settings.train_batch_size) is int
    assert settings.model.fcnet_hiddens == [8, 8]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "lr: 1\ngamma: 1\nlr: 2\n", "line 3.*'lr' is given twice"),
        ("a.json", '{"lr": 1,\n"lr": 2}', "line 1, 2.*'lr' is given twice"),
        ("a.toml", "lr = 1\nlr = 2\n", "line 2.*'lr' is given twice"),
        ("a.yaml", "env: a\nconfig: {env: b}\n", "'env' is given twice"),
        ("a.yaml", "lr: 1\nmodel:\n\tdim: 3\n", "line 3"),
        ("a.json", '{"lr": 1,\n}', "line [12]"),
        ("a.toml", "lr = 1\ngamma =\n", "line 2"),
        ("a.yaml", "env: !!python/object/apply:os.getcwd []\n", "line 1"),
        ("a.yaml", "a: &a [*a]\n", "expands"),
        ("a.yaml", "- 1\n", "keys with values"),
        ("a.yaml", "a: {run: X}\nb: {run: Y}\n", "several experiments"),
        ("a.ini", "lr = 1\n", r"\.yaml"),
    ],
)
def test_a_broken_file_is_refused_with_its_name_and_line(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(rlcore.ConfigError, match=f"{name}.*{message}"):
        read_experiment(tmp_path / name)
