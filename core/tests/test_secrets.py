"""No secret is written or shown, and a run that has one still resumes."""

import json
import logging
import subprocess
import sys
from functools import partial

import gymnasium
import pytest

import rlcore
from rlcore._base.secrecy import scrubbed
from rlcore._plugins import host
from rlcore._settings.variables import without_secrets
from rlcore.api import Section, Tracker
from rlcore.testing import REFERENCE, MatchEnv

rlcore.register_algorithm(REFERENCE)
CONFIG = {"seed": 0, "framework": "numpy", "timesteps_per_iteration": 1}
GIVEN = {"api_key": "made-up-key", "db": "postgresql://me:made-up-word@db/x", "max_tokens": 5}


class Service(MatchEnv):
    given = None

    def __init__(self, **given):
        super().__init__()
        Service.given = given


class Signed(gymnasium.Wrapper):
    def __init__(self, env, password):
        super().__init__(env)


def train(out, iterations=1, **config):
    stop = {"training_iteration": iterations}
    return rlcore.run(REFERENCE, CONFIG | {"env": Service} | config, stop, out=out, resume=True)


def leaks(folder):
    return [x.name for x in folder.rglob("*") if x.is_file() and b"made-up" in x.read_bytes()]


@pytest.mark.parametrize(
    "config",
    [
        *({key: "made-up"} for key in "token apiKey X-Api-Key PGPASSWORD db_pass pwd".split()),
        *({key: "made-up"} for key in "client_secret SECRET_KEY aws_access_key_id token2".split()),
        {"password": 123456},
        {"password": b"made-up"},
        {"weather_key": "made-up-0123456789"},
        {"credentials": {"login": "made-up"}},
        {"auth": ("me", "made-up")},
        {"servers": [{"headers": {"Authorization": "made-up"}}]},
        {"arguments": ["--token", "made-up"]},
        *(
            {"text": text}
            for text in (
                "redis://:made-up@host",
                "https://me:made-up/with@signs@host",
                "https://made-up-0123456789@host/repository",
                "https://host/data?page=2&access_token=made-up",
                "https://host/data?X-Amz-Signature=made-up",
                "Server=db;Pwd=made-up;",
                "host=db password=made-up",
                "sim --api-key made-up",
                "Bearer made-up-token",
                '{"secret": "made-up"}',
                "sk-made-up-made-up-made-up",
                "-----BEGIN RSA PRIVATE KEY-----\nmade-up",
                "postgresql://me:made-up@${env:HOST}/x",
            )
        ),
    ],
    ids=str,
)
def test_a_secret_is_known_by_its_key_or_its_form(config):
    stored = str(without_secrets({"env_config": config}))
    assert "${env:RLCORE_ENV_CONFIG_" in stored
    assert "made-up" not in stored + scrubbed(config.get("text", ""))


def test_what_only_resembles_a_secret_is_stored():
    config = {"max_tokens": 5, "token": 7, "secret": 42, "use_auth": True, "password": ""}
    config |= {"tokenizer": "gpt2", "eos_token": "</s>", "key": "obs", "compass": "north"}
    config |= {"token_file": "/run/secrets/token_0123456789", "author": "me", "secret_door": "east"}
    config |= {"url": "http://host:8080/@me?page=2", "ssh": "ssh://git@host/x", "limit": "token=5"}
    config |= {"observation_keys": ["token"], "commit": "0123456789abcdef0123456789abcdef01234567"}
    config |= {"db": "postgresql://${env:USER}:${env:WORD}@db/x", "api_key": "${env:KEY}"}
    assert without_secrets(config) is config


def test_no_file_of_a_run_and_no_tracker_gets_a_secret(tmp_path, monkeypatch, caplog):
    class Remote(Tracker):
        class Options(Section):
            url: str = ""

        def log(self, results):
            (tmp_path / "sent").write_text(json.dumps(self.context.settings))

        def close(self, failed):
            raise OSError(f"cannot reach {self.context.options.url}")

    monkeypatch.setattr(host, "_registered", dict(host._registered))
    host.register("tracker", "remote", Remote)
    monkeypatch.setattr(sys, "argv", ["x.py", "--db-password", "made-up", "-k", "made-up-key"])
    config = {"env_config": GIVEN, "wrappers": [{Signed: {"password": "made-up-too"}}]}
    config |= {"trackers": {"remote": {"url": "https://me:made-up-login@tracker.invalid"}}}
    train(tmp_path / "run", **config, env=partial(Service, token="made-up-bound"))
    assert Service.given == GIVEN | {"token": "made-up-bound"}
    assert not leaks(tmp_path)
    assert json.loads((tmp_path / "sent").read_text())["env_config.max_tokens"] == 5
    assert "cannot reach ***" in caplog.text


def test_a_resume_asks_for_each_by_name_and_a_policy_needs_none(tmp_path, monkeypatch):
    train(tmp_path, env_config=GIVEN)
    assert rlcore.load_policy(tmp_path).config["seed"] == 0
    with pytest.raises(rlcore.ConfigError, match=r"(?s)env_config.api_key needs.*env_config.db"):
        rlcore.restore(tmp_path)
    monkeypatch.setenv("RLCORE_ENV_CONFIG_DB", GIVEN["db"])
    with rlcore.restore(tmp_path, {"env_config": {"api_key": "made-up-anew"}}) as trainer:
        assert Service.given == GIVEN | {"api_key": "made-up-anew"}
        trainer.save(tmp_path / "again")
    assert not leaks(tmp_path)


def test_a_reference_to_a_variable_is_stored_as_it_was_given(tmp_path, monkeypatch):
    config = {"login": "${env:LOGIN}", "db": "db://me:${env:LOGIN}@db", "shell": "${LOGIN}"}
    with pytest.raises(rlcore.ConfigError, match="env_config.login needs .* variable LOGIN"):
        train(tmp_path, env_config=config)
    for count, login in enumerate(["made-up-first", "made-up-second"], 1):
        monkeypatch.setenv("LOGIN", login)
        train(tmp_path, count, **({"env_config": config} if count == 1 else {}))
        assert Service.given == {"login": login, "db": f"db://me:{login}@db", "shell": "${LOGIN}"}
        assert (
            json.loads((tmp_path / "settings.json").read_text())["config"]["env_config"] == config
        )
    assert not leaks(tmp_path)


def test_a_checkpoint_sends_no_variable_to_a_tracker_without_trust(tmp_path, monkeypatch):
    train(tmp_path)
    file = tmp_path / "checkpoints" / "000001" / "checkpoint.json"
    data = json.loads(file.read_text())
    data["config"]["trackers"] = {"wandb": {"name": "${env:HOME}"}}
    file.write_text(json.dumps(data))
    with pytest.raises(rlcore.CheckpointError, match="trackers.wandb.name: .*--trust"):
        rlcore.restore(tmp_path)


def test_a_custom_models_secret_is_needed_neither_to_load_it_nor_to_match_it(tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("rlcore_torch")

    class Model(torch.nn.Linear):
        def __init__(self, obs_space, action_space, num_outputs, hub_token):
            super().__init__(obs_space.shape[0], 4)

    model = {"custom_model": Model, "custom_model_config": {"hub_token": "made-up-hub"}}
    config = {"env": "CartPole-v1", "framework": "torch", "model": model}
    train(tmp_path / "a", **config)
    policy = rlcore.load_policy(tmp_path / "a", {"model": {"custom_model": Model}})
    assert policy.compute_single_action([0, 0, 0, 0]) in (0, 1)
    train(tmp_path / "b", **config, initial_weights=tmp_path / "a")
    assert not leaks(tmp_path)


def test_a_logged_line_hides_a_secret_in_any_form(tmp_path, caplog):
    train(tmp_path, env_config={"password": "made-up\\word"})
    logging.getLogger("rlcore").warning("It died: %r", OSError("made-up\\word was refused"))
    assert "It died: OSError('*** was refused')" in caplog.text


def test_the_command_line_keeps_it_out_of_the_folder_and_says_what_a_resume_needs(tmp_path):
    pytest.importorskip("rlcore_impala")
    source = "import gymnasium\ndef make(api_key): return gymnasium.make('CartPole-v1')\n"
    (tmp_path / "service.py").write_text(source)
    line = "train IMPALA --env service:make --framework numpy --stop training_iteration=1 --out r"
    command = [
        sys.executable,
        "-m",
        "rlcore",
        *line.split(),
        "--set",
        "env_config={api_key: made-up}",
    ]
    out = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "first set RLCORE_ENV_CONFIG_API_KEY" in out
    assert "made-up" not in out
    assert not leaks(tmp_path)
