"""Mistakes and mishaps that must give the right result or a message, never a wrong run."""

import csv
import errno
import json
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore._base import machine
from rlcore._cli.evaluate import evaluate
from rlcore._config.experiment import read_experiment
from rlcore.api import Objective
from rlcore.testing import REFERENCE, ConstantEnv, RandomEnv

SMALL = {"framework": "numpy", "seed": 0, "model": {"fcnet_hiddens": [8]}}
SMALL |= {"num_envs_per_worker": 2, "train_batch_size": 64, "timesteps_per_iteration": 1}


class Car(gymnasium.Env):
    """Pays gas minus steer. With `swapped`, every Dict lists its keys the other way round."""

    def __init__(self, swapped=False):
        def nest(**parts):
            return spaces.Dict(list(parts.items())[:: -1 if swapped else 1])

        box = spaces.Box(0, 1, (1,))
        self.observation_space = nest(far=box, near=nest(left=box, right=box))
        self.action_space = spaces.Tuple([nest(steer=box, gas=box)])
        self.obs = {"far": [0.9], "near": {"left": [0.1], "right": [0.6]}}

    def reset(self, *, seed=None, options=None):
        return self.obs, {}

    def step(self, action):
        assert list(action[0]) == list(self.action_space[0])
        return self.obs, float(action[0]["gas"][0] - action[0]["steer"][0]), True, False, {}


@pytest.mark.parametrize("way", ["resume", "restore", "initial_weights", "evaluate"])
def test_dict_keys_are_matched_by_name(way, tmp_path, capsys):
    config = SMALL | {"env": Car, "lr": 0.02}
    with rlcore.build("IMPALA", config) as trainer:
        for _ in range(25):
            trainer.train()
        path, expected = trainer.save(tmp_path), trainer.evaluate(1)["episode_reward_mean"]
    assert expected > 0.5
    swapped = config | {"env_config": {"swapped": True}}
    if way == "evaluate":
        evaluate(Path(path), episodes=1, set_=["env_config.swapped=true"])
        assert f"episode_reward_mean {expected:.2f} " in capsys.readouterr().out
        return
    if way == "resume":
        trainer = rlcore.restore(path, swapped)
    else:
        trainer = rlcore.build("IMPALA", swapped | ({} if way == "restore" else {way: path}))
    with trainer:
        if way == "restore":
            trainer.restore(path)
        assert trainer.evaluate(1)["episode_reward_mean"] == expected
        assert [trainer.train() for _ in range(4)][-1]["episode_reward_mean"] > 0.2


def random_env(observations=None, actions=None, **config):
    options = {"observation_space": observations, "action_space": actions}
    return rlcore.build("IMPALA", SMALL | {"env_config": options} | config, RandomEnv)


def test_two_parts_with_one_name_are_refused():
    bit = spaces.Discrete(2)
    with pytest.raises(rlcore.ConfigError, match="would share the column 'obs/a/b'"):
        random_env(spaces.Dict({"a/b": bit, "a": spaces.Dict(b=bit)}))


def nested(kind, depth):
    space = spaces.Box(0, 1, (1,))
    for _ in range(depth):
        space = spaces.Dict(a=space) if kind == "Dict" else spaces.Tuple([space])
    return space


@pytest.mark.parametrize(
    "space",
    [
        nested("Dict", 40),
        nested("Tuple", 40),
        spaces.Dict(a=spaces.Box(0, 1, (0,)), b=spaces.Box(0, 1, (2,))),
    ],
    ids=["Dict", "Tuple", "empty part"],
)
def test_an_odd_space_that_trains_loads(space, tmp_path):
    with random_env(space) as trainer:
        trainer.train()
        obs, path = space.sample(), trainer.save(tmp_path)
        expected = trainer.compute_single_action(obs, explore=False)
    assert rlcore.load_policy(path).compute_single_action(obs) == expected


def test_a_space_too_deep_to_save_is_refused():
    with pytest.raises(rlcore.ConfigError, match="nested more than 40 deep"):
        random_env(nested("Dict", 41))


@pytest.mark.parametrize("dtype", [np.int64, np.int32])
def test_unbounded_integer_actions_start_small_and_stay_inside(dtype):
    for high in (np.inf, np.iinfo(dtype).max):
        space = spaces.Box(0, high, (2,), dtype)
        with random_env(actions=space) as trainer:
            policy = trainer.get_policy()
            assert policy.compute_actions(np.zeros((100, 3))).max() < 10
            (huge,) = policy.spaces.actions.decode(np.float32([[1e30, -1e30]]))
            assert space.contains(huge[0])


def test_one_simulator_behind_many_environments_is_refused():
    only = ConstantEnv()
    for make in (lambda: only, lambda: gymnasium.wrappers.TimeLimit(only, 5)):
        with pytest.raises(
            rlcore.ConfigError, match="one object 2 times.*num_envs_per_worker to 1"
        ):
            rlcore.build("IMPALA", SMALL, make)


@pytest.mark.parametrize(
    ("wrapper", "setting"),
    [("NormalizeObservation", "observation_filter"), ("NormalizeReward", "reward_filter")],
)
@pytest.mark.parametrize("module", ["gymnasium.wrappers", "gymnasium.wrappers.vector"])
def test_a_wrapper_that_keeps_statistics_is_warned_of(module, wrapper, setting):
    with pytest.warns(UserWarning, match=f"{wrapper} around CartPole-v1 keeps.*{setting}"):
        rlcore.build("IMPALA", SMALL | {"wrappers": f"{module}:{wrapper}"}, "CartPole-v1").stop()


@pytest.mark.parametrize(
    "change", [{"model": {"fcnet_activation": "relu"}}, {"normalize_actions": False}]
)
def test_restore_brings_what_changes_the_policys_function(change, tmp_path):
    actions = spaces.Box(-4, 4, (1,))
    change = change | {"model": SMALL["model"] | change.get("model", {})}
    with random_env(actions=actions, **change) as saved, random_env(actions=actions) as trainer:
        saved.train()
        trainer.restore(saved.save(tmp_path))
        found = [x.compute_single_action([1, 0, -1], explore=False) for x in (saved, trainer)]
    assert found[0] == found[1]


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_weights_that_are_not_finite_are_refused(value):
    with random_env() as trainer:
        policy = trainer.get_policy()
        before = policy.get_weights()
        with pytest.raises(rlcore.ConfigError, match="policy/main/fc0/b holds NaN or an infinite"):
            policy.set_weights(before | {"policy/main/fc0/b": np.full(8, value)})
        np.testing.assert_equal(policy.get_weights(), before)


@pytest.mark.parametrize(
    ("key", "value"),
    [("grad_clip", -1), ("grad_clip", 0), ("sgd_minibatch_size", 0), ("min_iter_time_s", np.inf)],
)
def test_a_limit_holds_under_another_default(key, value):
    with pytest.raises(rlcore.ConfigError, match=f"{key} cannot be"):
        rlcore.build("PPO", SMALL | {key: value}, "CartPole-v1")


def test_format_1_opens_with_a_value_that_is_refused_now(tmp_path):
    for file in (Path(__file__).parent / "checkpoints" / "v1" / "ppo").iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    data = json.loads((tmp_path / "checkpoint.json").read_text())
    data["config"] |= {"grad_clip": -1.0, "sgd_minibatch_size": 0}
    (tmp_path / "checkpoint.json").write_text(json.dumps(data))
    assert rlcore.load_policy(tmp_path).config["grad_clip"] is None


def test_momentum_under_adam_is_refused_unless_a_stored_run_has_it(tmp_path):
    with pytest.raises(rlcore.ConfigError, match=r"momentum is 0\.9.*opt_type to rmsprop"):
        random_env(momentum=0.9)
    with random_env(momentum=0.9, opt_type="rmsprop") as trainer:
        saved = trainer.save(tmp_path)
    with rlcore.restore(saved, {"opt_type": "adam"}) as trainer:
        saved = trainer.save(tmp_path)
    rlcore.restore(saved).stop()
    with pytest.raises(rlcore.ConfigError, match=r"momentum is 0\.5"):
        rlcore.restore(saved, {"momentum": 0.5})


def test_without_compile_a_loss_that_keeps_state_is_called_for_every_update(backend):
    calls, (objective,) = [], REFERENCE.objectives(None)

    def loss(*inputs):
        calls.append(None)
        return objective.loss(*inputs)

    counting = REFERENCE.with_updates(objectives=lambda settings: [Objective(loss, ["policy"])])
    config = SMALL | {"env": RandomEnv, "framework": backend, "compile": False}
    result = rlcore.run(counting, config, {"training_iteration": 12})[-1]
    assert len(calls) == result["info"]["num_updates"] >= 12


def test_atari_is_evaluated_on_whole_games_and_takes_a_limit_in_steps():
    def length(**options):
        config = SMALL | {"framework": "torch", "model": {"dim": 8}, "env_config": options}
        with rlcore.build("IMPALA", config, "ALE/Breakout-v5") as trainer:
            return trainer.evaluate(2, explore=True)["episode_len_mean"]

    assert length(episodic_life=True) == length() > 100
    assert length(max_episode_steps=50) == pytest.approx(50, abs=10)


def run(folder, iterations, **config):
    stop = {"training_iteration": iterations}
    config = SMALL | {"env": ConstantEnv} | config
    return rlcore.run("IMPALA", config, stop, out=folder, resume=True)


def rows(folder):
    with (folder / "progress.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_iteration_whose_callback_fails_keeps_its_row(error, tmp_path):
    def fail(trainer, result):
        if result["training_iteration"] == 3:
            raise error

    with pytest.raises(error):
        run(tmp_path, 5, callbacks={"on_train_result": fail})
    run(tmp_path, 5, callbacks=None)
    assert [row["training_iteration"] for row in rows(tmp_path)] == list("12345")


def test_text_in_the_table_stays_text(tmp_path):
    def note(trainer, result):
        result |= {"note": "a\rb", "=key": "=1+1"}

    run(tmp_path, 2, callbacks={"on_train_result": note})
    assert [(row["note"], row["'=key"]) for row in rows(tmp_path)] == [("a\rb", "'=1+1")] * 2


def test_only_a_damaged_checkpoint_that_may_be_the_latest_is_in_the_way(tmp_path):
    run(tmp_path, 3, checkpoint_freq=1)
    (tmp_path / "checkpoints/000002/checkpoint.json").write_text("{")
    assert run(tmp_path, 4)[0]["training_iteration"] == 4
    (tmp_path / "checkpoints/000004/checkpoint.json").write_text("{")
    with pytest.raises(rlcore.CheckpointError, match="000004.*damaged"):
        rlcore.load_policy(tmp_path)


def test_saving_needs_neither_chmod_nor_a_folders_fsync(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    flush = os.fsync
    monkeypatch.setattr(os, "chmod", refuse)
    monkeypatch.setattr(
        os, "fsync", lambda fd: (refuse if stat.S_ISDIR(os.fstat(fd).st_mode) else flush)(fd)
    )
    steps = run(tmp_path, 1)[0]["timesteps_total"]
    assert rlcore.load_policy(tmp_path).timestep == steps


def test_an_environment_that_exits_is_an_error(tmp_path):
    class Leaving(ConstantEnv):
        def step(self, action):
            sys.exit(0)

    with pytest.raises(rlcore.EnvError, match=r"Leaving on worker 0 called sys.exit\(0\)"):
        run(tmp_path, 1, env=Leaving)


def test_a_failing_close_does_not_hide_the_first_error(tmp_path):
    class Broken(ConstantEnv):
        def step(self, action):
            raise ZeroDivisionError

        def close(self):
            raise KeyError("gone")

    with pytest.raises(ZeroDivisionError, match="Closing then failed too: KeyError"):
        run(tmp_path, 1, env=Broken)


def test_a_checkpoint_cannot_make_its_folder_importable(tmp_path):
    run(tmp_path, 1)
    manifest = max(tmp_path.glob("checkpoints/*/checkpoint.json"))
    data = json.loads(manifest.read_text())
    data["config"]["env"] = "gymnasium.envs.phys2d.cartpole:CartPoleJaxEnv"
    manifest.write_text(json.dumps(data))
    (tmp_path / "flax.py").write_text("open('ran', 'w')")
    command = [Path(sys.executable).with_name("rlcore"), "evaluate", "."]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "CartPoleJaxEnv" in done.stderr
    assert not (tmp_path / "ran").exists()


def test_threads_that_train_take_turns():
    with random_env() as trainer, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: trainer.train(), range(40)))
    assert sorted(x["training_iteration"] for x in results) == list(range(1, 41))
    assert sum(x["timesteps_this_iter"] for x in results) == trainer.get_policy().timestep


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"a":' * 900 + "1" + "}" * 900, "the limit is 100 levels"),
        ("a.json", '{"lr": ' + "9" * 5000 + "}", "too long to read"),
        ("a.toml", "lr = " + "9" * 5000, "too long to read"),
        ("a.yaml", "a: 1\n" * 500_000, "over 2 MB"),
        ("a.json", " \n", "found nothing"),
        ("a.json", '{\n// rate\n"lr": 1}', "line 2: JSON has no comments"),
        ("a.json", '{"lr": 1,\n}', "no comma before }|trailing comma"),
        ("a.yaml", "model:\n\xa0\xa0use_lstm: true", "line 2: it has a no-break space"),
        ("a.yaml", "lr:\xa00.1", "line 1: it has a no-break space"),
        ("a.toml", "lr =\xa00.1", "line 1: it has a no-break space"),
        ("a.json", '{"lr":\xa00.1}', "line 1: it has a no-break space"),
        *((f"a.{kind}", "```\n{}\n```", "line 1: .* fence") for kind in ("yaml", "json", "toml")),
    ],
    ids=lambda value: value[:12],
)
def test_a_settings_file_is_refused_with_the_cause(name, text, message, tmp_path):
    (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(rlcore.ConfigError, match=message):
        read_experiment(tmp_path / name)


def test_only_the_first_problems_are_listed():
    with pytest.raises(rlcore.ConfigError, match="And 9,900 more") as caught:
        rlcore.build("IMPALA", {f"key{i}": 1 for i in range(10_000)})
    assert str(caught.value).count("\n") == 101


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_threads_stay_within_a_containers_quota(files, cores, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr(machine, "allowed_cores", lambda: 64)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert machine.usable_cores() == cores


def test_numpy_2s_printed_lists_are_read_from_a_table(tmp_path):
    obs = np.float32([[0.1, -2e-7], [0.25, 3], [4, 5]])
    with (tmp_path / "steps.csv").open("w", newline="") as file:
        lines = ([repr(list(x)), repr(np.int64(i % 2))] for i, x in enumerate(obs))
        csv.writer(file).writerows([["obs", "actions"], *lines])
    config = {"input": tmp_path / "steps.csv", "framework": "numpy", "num_workers": 0}
    with rlcore.build("BC", config) as trainer:
        (batch,) = trainer.workers.sample()
    np.testing.assert_array_equal(np.unique(batch["obs"][0], axis=0), obs)
