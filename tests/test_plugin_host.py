"""The plugin host, with sound and broken packages really installed side by side."""

import json
import os
import subprocess
import sys

import pytest

PROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[project]
name = "{name}"
version = "3.1.4"
entry-points.rlcore.{name} = "{name}.plugin"
"""
PARTS = '''
import numpy as np
from rlcore.api import AsyncSamplesOptimizer, Exploration
from rlcore.testing import REFERENCE, MatchEnv

class First(Exploration):
    def act(self, distribution, timestep, rng):
        actions = np.zeros_like(distribution.mode())
        return actions, np.zeros(len(actions), np.float32)

class Signed(AsyncSamplesOptimizer):
    def report(self, result):
        result["signed"] = True

class Picky(MatchEnv):
    def reward(self, action):
        return 7.0 if action == 0 else 0.0

SOUND = REFERENCE.with_updates(name="SOUND", optimizer="Signed")

def greet(name: str):
    """Say hello."""
    print(f"hello {name}")
'''


def hook(kind, offers, decorator="@hookimpl"):
    return (
        f"from rlcore import hookimpl\n{decorator}\ndef rlcore_{kind}():\n    return {offers!r}\n"
    )


PLUGINS = {
    "sound": hook("algorithms", {"SOUND": "sound.parts:SOUND", "TWICE": "sound.parts:SOUND"})
    + hook("explorations", {"First": "sound.parts:First"})
    + hook("optimizers", {"Signed": "sound.parts:Signed"})
    + hook("environments", {"picky": "sound.parts:Picky"})
    + hook("commands", {"greet": "sound.parts:greet"}),
    "rival": hook("algorithms", {"twice": "rival.parts:SOUND"}),
    "hollow": hook("algorithms", {"HOLLOW": "hollow.parts:SOUND"})
    + hook("commands", {"hollow": "hollow.parts:greet"}),
    "crashing": "import a_package_that_is_missing",
    "exiting": "raise SystemExit('no licence')",
    "misspelt": hook("environments", {"half": "x:Y"}) + hook("algoritms", {"LOST": "x:Y"}),
    "unmarked": hook("algorithms", {"LOST": "x:Y"}, decorator=""),
    "listing": hook("algorithms", ["LOST"]),
    "future": "RLCORE_INTERFACE = 99\n" + hook("algorithms", {"LOST": "x:Y"}),
}
REASONS = {
    "crashing": "No module named 'a_package_that_is_missing'",
    "exiting": "no licence",
    "misspelt": "no hook 'rlcore_algoritms'. Did you mean 'rlcore_algorithms'?",
    "unmarked": "rlcore_algorithms lacks the @rlcore.hookimpl decorator",
    "listing": "rlcore_algorithms must return a dict",
    "future": "built for plugin interface 99",
}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs Python where all of `PLUGINS` are installed."""
    home = tmp_path_factory.mktemp("plugins")
    for name, source in PLUGINS.items():
        package = home / "sources" / name / name
        package.mkdir(parents=True)
        (package.parent / "pyproject.toml").write_text(PROJECT.format(name=name))
        (package / "__init__.py").touch()
        (package / "plugin.py").write_text(source)
        (package / "parts.py").write_text("import a_heavy_library" if name == "hollow" else PARTS)
    path = os.pathsep.join(filter(None, [str(home / "site"), os.environ.get("PYTHONPATH")]))

    def run(*arguments, status=0):
        call, env = [sys.executable, *arguments], os.environ | {"PYTHONPATH": path}
        done = subprocess.run(call, cwd=home, env=env, capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr if status else done.stdout

    offline = "--no-deps --no-build-isolation --no-index --disable-pip-version-check".split()
    run("-m", "pip", "install", *offline, "--target", "site", *(f"sources/{x}" for x in PLUGINS))
    return run


@pytest.fixture(scope="module")
def listed(python):
    lines = python("-m", "rlcore", "plugins", "--json").splitlines()
    return {plugin["name"]: plugin for plugin in map(json.loads, lines)}


@pytest.mark.parametrize("name", REASONS)
def test_a_broken_plugin_is_listed_with_the_reason_and_offers_nothing(listed, name):
    assert REASONS[name] in listed[name]["error"]
    assert (listed[name]["version"], listed[name]["offers"]) == ("3.1.4", {})


def test_the_listing_shows_versions_offers_and_failures(python):
    text = python("-m", "rlcore", "plugins")
    assert "sound 3.1.4\n  algorithms: SOUND, TWICE\n  explorations: First\n" in text
    assert "exiting 3.1.4\n  failed to load: SystemExit: no licence\n" in text


def test_listing_imports_nothing_that_is_offered(python):
    lines = python(
        "-c",
        "import atexit, sys; from rlcore._cli.main import main\n"
        "atexit.register(lambda: print(*sys.modules)); main()",
        "plugins",
    ).splitlines()
    modules = set(lines[-1].split())
    assert "sound.plugin" in modules
    assert not modules & {"sound.parts", "ray", "torch", "tensorflow", "jax"}


def test_a_sound_plugins_offers_all_work_beside_the_broken_ones(python):
    flags = "--env picky --framework numpy --set exploration_config.type=First --json"
    stop = "--stop training_iteration=1 --out run"
    result = json.loads(python("-m", "rlcore", "train", "sound", *flags.split(), *stop.split()))
    assert (result["episode_reward_mean"], result["signed"]) == (7, True)
    # What an installed plugin offers needs no --trust.
    assert "episode_reward_mean" in python("-m", "rlcore", "evaluate", "run")
    assert python("-m", "rlcore", "greet", "you") == "hello you\n"


def test_a_name_that_two_plugins_claim_is_an_error_that_names_both(python):
    message = python("-m", "rlcore", "config", "TWICE", status=2)
    assert "rival and sound both offer the algorithm 'TWICE'" in message


def test_an_offer_that_fails_to_import_names_its_plugin_and_spares_the_help(python):
    message = python("-m", "rlcore", "config", "HOLLOW", status=2)
    assert "plugin hollow" in message and "a_heavy_library" in message
    assert "Say hello." in python("-m", "rlcore", "--help")


def test_an_unknown_name_lists_what_is_installed_and_what_failed(python):
    message = python("-m", "rlcore", "config", "SUOND", status=2)
    assert "Did you mean 'SOUND'?" in message and "HOLLOW" in message
    assert all(f"plugin {name} failed to load" in message for name in REASONS)


def test_a_missing_plugin_of_ours_comes_with_the_way_to_add_it(python):
    hide = """
from importlib import metadata
from rlcore._cli.main import main
found = metadata.entry_points
metadata.entry_points = lambda **x: [e for e in found(**x) if e.dist.name != "rlcore-ppo"]
main()
"""
    assert "pip install ./plugins/algos-ppo" in python("-c", hide, "config", "ppo", status=2)


def test_what_a_plugin_prints_as_it_loads_stays_out_of_the_json(cli):
    about = cli.folder / "chatty-1.dist-info"
    about.mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: chatty\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[rlcore]\nchatty = chatty\n")
    (cli.folder / "chatty.py").write_text("print('hello')")
    done = cli("plugins --json")
    assert "chatty" in [json.loads(line)["name"] for line in done.stdout.splitlines()]
    assert "hello" in done.stderr


@pytest.mark.ray
def test_a_plugins_names_and_a_scripts_reach_remote_workers(python):
    program = """
import rlcore
from sound.parts import Picky

class Doubled(Picky):
    def reward(self, action):
        return 2 * super().reward(action)

rlcore.register_env("doubled", Doubled)
config = {"num_workers": 1, "framework": "numpy", "exploration_config": {"type": "First"}}
with rlcore.build("SOUND", config, env="doubled") as trainer:
    print("return", trainer.train()["episode_reward_mean"])
"""
    assert "return 14.0" in python("-c", program)
