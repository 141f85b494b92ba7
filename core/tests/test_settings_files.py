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


def settings_in(text, tmp_path, schema=Settings):
    (tmp_path / "a.yaml").write_text(text)
    return resolve_settings(schema, read_experiment(tmp_path / "a.yaml").config)


def assigned(*flags):
    return resolve_settings(Settings, parse_assignments("--set", flags, nest=True))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1:30", "1:30"),
        ("2024-01-15", "2024-01-15"),
        ("=", "="),
        ("y", "y"),
        ("'NO'", "NO"),
        ("!!str off", "off"),
        ("'0123'", "0123"),
        ("0o17", 15),
        ("0", 0),
        ("-0.5", -0.5),
        ("1_000_000", 10**6),
        ("[256,256]", [256, 256]),
        ("[[16,[4,4], 2], [1, 500]]", [[16, [4, 4], 2], [1, 500]]),
        ("[a:B, {c:D: 1}]", ["a:B", {"c:D": 1}]),
        ("{on: 1, no: true}", {"on": 1, "no": True}),
    ],
)
def test_values_are_read_as_yaml_1_2(text, value, tmp_path):
    for settings in (
        settings_in(f"env_config:\n  x: {text}", tmp_path),
        assigned(f"env_config.x={text}"),
    ):
        assert repr(settings.env_config) == repr({"x": value})


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("0123", "0123"),
        ("-089", "-089"),
        ("2024_01_15", "2024_01_15"),
        ("[1,024, 512]", "1,024"),
        ("[1,024]", "024"),
        ("[1,500, 512]", "1,500"),
        ("[0,5, 1]", "0,5"),
        ("{size: 1,500}", "1,500"),
        ("{007: a}", "007"),
    ],
)
def test_an_ambiguous_number_is_refused(text, named, tmp_path):
    with pytest.raises(rlcore.ConfigError, match=f"a.yaml, line 2: {named} is"):
        settings_in(f"env_config:\n  x: {text}", tmp_path)
    with pytest.raises(rlcore.ConfigError, match=f"--stop.*: {named} is"):
        parse_assignments("--stop", [f"x={text}"], nest=False)


def test_a_bare_word_is_what_its_setting_takes(tmp_path):
    class Mine(Settings):
        country: str = ""

    text = """
        country: NO
        compile: off
        clip_rewards: Yes
        info_keys: [on, off]
        model: {use_lstm: &memory yes, grayscale: *memory}
        monitor: no
        trackers: {csv: on}
        multiagent: {self_play: on, policies: {left: {model: {use_lstm: no}}}}
    """
    found = settings_in(text, tmp_path, Mine)
    assert (found.country, type(found.country), found.info_keys) == ("NO", str, ["on", "off"])
    assert found.compile is False and found.trackers == {"csv": {}}
    assert found.clip_rewards is found.model.grayscale is found.multiagent.self_play is True
    assert found.multiagent.policies["left"]["model"]["use_lstm"] is False


@pytest.mark.parametrize(
    ("flag", "key"),
    [
        ("env_config.country=NO", "env_config.country"),
        ("env_config={compile: [off]}", "env_config.compile"),
        ("model.custom_model_config.norm=yes", "model.custom_model_config.norm"),
        ("env_schedule.wind=[[0, off]]", "env_schedule.wind"),
        ("wrappers=[{a:B: {clip: on}}]", "wrappers.a:B.clip"),
    ],
)
def test_a_bare_word_that_goes_to_a_users_code_is_refused_by_name(flag, key):
    with pytest.raises(rlcore.ConfigError, match=f"{key}: a bare .* switch or text"):
        assigned(flag)


def test_words_in_json_stay_text(tmp_path):
    (tmp_path / "a.json").write_text('{"env_config": {"country": "NO", "code": "0123"}}')
    config = read_experiment(tmp_path / "a.json").config
    assert resolve_settings(Settings, config).env_config == {"country": "NO", "code": "0123"}


def test_merge_keys_work_and_hide_no_repeated_key(tmp_path):
    text = "env_config:\n  a: &a {x: 1, y: 2}\n  b:\n    <<: *a\n    y: 3\n"
    assert settings_in(text, tmp_path).env_config["b"] == {"x": 1, "y": 3}
    with pytest.raises(rlcore.ConfigError, match="line 6: the key 'y' is given twice"):
        settings_in(f"{text}    y: 4\n", tmp_path)
