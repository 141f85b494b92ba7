"""Sweeps: `rlcore.tune`, and `rlcore train` with `grid_search`."""

import importlib
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from pyarrow.fs import LocalFileSystem

import rlcore
from rlcore import api, tune
from rlcore._actors import runtime
from rlcore._plugins import host

pytest.importorskip("rlcore_ppo")

SMALL = {
    "env": "CartPole-v1",
    "framework": "numpy",
    "seed": 0,
    "train_batch_size": 512,
    "num_sgd_iter": 4,
    "model": {"fcnet_hiddens": [16]},
}
UNSCALED = {"observation_filter": "NoFilter", "reward_filter": "NoFilter"}
"""Weights follow the filters' statistics, even where lr is 0."""
ONCE = {"training_iteration": 1}
RETURN = {"metric": "episode_reward_mean", "mode": "max"}


@pytest.fixture(autouse=True)
def own_folder_and_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(host, "_registered", dict(host._registered))


def rows(folder):
    return [json.loads(line) for line in Path(folder, "result.jsonl").read_text().splitlines()]


def lr_of(result):
    return result["info"]["learner"]["default_policy"]["cur_lr"]


def python(*arguments, status=0, **variables):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=500,
        env=os.environ | variables,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def train_command(config, *flags):
    Path("sweep.yaml").write_text(json.dumps({"run": "PPO", "config": SMALL | config}))
    return ["-m", "rlcore", "train", "--config", "sweep.yaml", *flags]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("PPOO", {}, "Unknown algorithm 'PPOO'.*Did you mean 'PPO'"),
        ("PPO", {"config": SMALL | {"lrr": 0.1}}, "Did you mean 'lr'"),
        ("PPO", {"config": SMALL | {"gamma": tune.grid_search([0.9, 2])}}, "gamma cannot be 2"),
        ("PPO", {"config": SMALL | {"env": tune.grid_search(["CartPole-v1", "Maze"])}}, "'Maze'"),
        ("PPO", {"config": SMALL | {"model": {"custom_model": "none"}}}, "Unknown model"),
        ("PPO", {"config": SMALL | {"lr": {"grid_search": []}}}, "grid_search of lr needs a list"),
        ("PPO", {"config": SMALL | {"lr": {"grid_search": 0.1}}}, "grid_search of lr needs a list"),
        ("PPO", {"config": SMALL | {"initial_weights": "gone"}}, "gone does not exist"),
        ("PPO", {"config": {"framework": "numpy"}}, "needs an environment"),
        ("PPO", {"config": SMALL, "stop": {"timestep_total": 1}}, "Did you mean 'timesteps_total'"),
        ("PPO", {"config": SMALL, "stop": 100}, "stop takes a dict"),
        ("PPO", {"config": SMALL, "resources_per_trial": {"cpu": 1}}, "Set num_workers"),
        ("PPO", {"config": SMALL, "resume": True}, "resume needs `name`"),
        ("PPO", {"config": SMALL, "storage_filesystem": LocalFileSystem()}, "needs a storage_path"),
    ],
)
def test_a_mistake_is_refused_before_ray_starts(name, options, message, monkeypatch):
    monkeypatch.setattr(rlcore, "init", lambda *_: pytest.fail("Ray was started"))
    with pytest.raises(rlcore.ConfigError, match=message):
        tune.run(name, **options)
    assert not os.listdir()


def test_a_stored_tuners_space_unpickles_as_todays():
    assert tune.Tuner.can_restore("nowhere") is False
    assert pickle.loads(b"crlcore.tune._space\nComputed\n.") is type(tune.sample_from(int))


def test_a_tuner_refuses_a_filesystem_without_a_path():
    given = tune.RunConfig(storage_filesystem=LocalFileSystem())
    with pytest.raises(rlcore.ConfigError, match="needs a storage_path"):
        tune.Tuner("PPO", param_space=SMALL, run_config=given)
    assert not os.listdir()


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        ({"gamma": {"grid_search": [0.9, 2]}}, ["--stop", "training_iteration=1"], "cannot be 2"),
        ({"lr": {"grid_search": [0.1, 0.2]}}, [], "A sweep needs a stop"),
        pytest.param(
            {"num_gpus": {"grid_search": [0, 64]}},
            ["--stop", "training_iteration=1", "--out", "out"],
            "can never be placed",
            marks=pytest.mark.ray,
        ),
        ({"lr": {"grid_search": [0.1], "other": 1}}, [], "other keys beside grid_search"),
    ],
)
def test_the_command_refuses_a_mistake_and_leaves_nothing(config, flags, message):
    done = python(*train_command(config, *flags), status=2)
    assert message in done.stderr and "Traceback" not in done.stderr
    assert os.listdir() == ["sweep.yaml"]


@pytest.fixture(scope="class")
def private_ray():
    rlcore.shutdown()
    rlcore.init(num_cpus=2)
    yield
    rlcore.shutdown()


@pytest.mark.ray
@pytest.mark.usefixtures("private_ray")
class TestOnOneRay:
    @pytest.mark.slow
    def test_asha_ends_the_worse_trial_early(self):
        scheduler = tune.schedulers.ASHAScheduler(max_t=8, grace_period=6, reduction_factor=2)
        handler = signal.getsignal(signal.SIGINT)
        analysis = tune.run(
            "ppo",
            config=SMALL | {"lr": tune.grid_search([0.01, 0.0])},
            scheduler=scheduler,
            max_concurrent_trials=1,
            reuse_actors=True,
            verbose=0,
            **RETURN,
        )
        assert [[lr_of(row) for row in rows(trial.path)] for trial in analysis.trials] == [
            [0.01] * 8,
            [0.0] * 6,
        ]
        assert analysis.best_config["lr"] == 0.01
        assert Path(analysis.experiment_path).parent == Path("runs").absolute()
        for trial, iterations in zip(analysis.trials, (8, 6), strict=True):
            with rlcore.restore(trial.path) as trainer:
                assert (trainer.iteration, trainer.config["lr"]) == (iterations, trial.config["lr"])
        assert signal.getsignal(signal.SIGINT) is handler

    @pytest.mark.slow
    def test_a_population_member_takes_anothers_checkpoint_and_a_new_lr(self):
        scheduler = tune.schedulers.PopulationBasedTraining(
            time_attr="training_iteration",
            perturbation_interval=6,
            quantile_fraction=0.5,
            custom_explore_fn=lambda config: config | {"lr": 0.0},
            synch=True,
        )
        config = SMALL | UNSCALED | {"lr": tune.grid_search([0.01, 1e-5])}
        stop = {"training_iteration": 8}
        leader, follower = tune.run(
            "PPO", config=config, stop=stop, scheduler=scheduler, verbose=0, **RETURN
        ).trials
        assert [lr_of(row) for row in rows(leader.path)] == [0.01] * 8
        assert [lr_of(row) for row in rows(follower.path)] == [1e-5] * 6 + [0.0] * 2

        def weights(*path):
            found = rlcore.load_policy(Path(*path)).get_weights()
            trained = sorted(name for name in found if not name.startswith("filter/"))
            return np.concatenate([found[name].ravel() for name in trained])

        # With the new lr of 0, two more iterations leave the weights as they were taken.
        taken = weights(leader.path, "checkpoint_000000")
        assert np.array_equal(weights(follower.path), taken)
        before = [rows(trial.path)[5]["episode_reward_mean"] for trial in (follower, leader)]
        assert before[0] < before[1]
        assert not np.array_equal(weights(leader.path), taken)
        assert json.loads(Path(follower.path, "settings.json").read_text())["config"]["lr"] == 0

    def test_a_stop_on_the_return_waits_for_a_full_window_and_checkpoints_are_pruned(self):
        config = SMALL | {"lr": 0.0, "checkpoint_freq": 1, "keep_checkpoints_num": 1}
        (trial,) = tune.run("PPO", config=config, stop={"episode_reward_mean": 5}, verbose=0).trials
        *early, last = results = rows(trial.path)
        assert len(early) > 2
        assert all(r["episode_reward_mean"] > 5 and r["episodes_total"] < 100 for r in early)
        assert last["episodes_total"] >= 100
        best = int(np.argmax([result["episode_reward_mean"] for result in results]))
        kept = {folder.name for folder in Path(trial.path).glob("checkpoint_*")}
        assert kept == {f"checkpoint_{index:06d}" for index in (best, len(early))}

    @pytest.mark.slow
    def test_values_are_drawn_once_a_trial_and_see_the_defaults(self):
        seeds = iter([5, 6])
        config = SMALL | {
            "seed": tune.sample_from(lambda: next(seeds)),
            "gamma": tune.grid_search([0.5, 0.25]),
            "lr": tune.sample_from(lambda spec: spec.config.gamma / 100 + spec.config.num_gpus),
            "lambda": tune.sample_from(lambda config: config["gamma"]),
            "clip_param": tune.uniform(0.3, 0.4),
        }
        trials = tune.run("PPO", config=config, stop=ONCE, verbose=0).trials
        saved = [json.loads(Path(t.path, "settings.json").read_text())["config"] for t in trials]
        found = [(each["seed"], each["lr"], each["lambda"]) for each in saved]
        assert found == [(5, 0.005, 0.5), (6, 0.0025, 0.25)]
        assert all(0.3 <= each["clip_param"] <= 0.4 for each in saved)

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            ({"num_gpus": 64}, "can never be placed: it needs 64 GPUs"),
            ({"gamma": tune.sample_from(lambda spec: 0.5 + spec.config.seed)}, "cannot be 1.5"),
            ({"env_config": {"lock": threading.Lock()}}, "cannot be sent to the trials"),
        ],
    )
    def test_what_tune_finds_is_refused_before_any_trial_starts(self, change, message):
        config = SMALL | {"seed": tune.grid_search([0, 1])} | change
        with pytest.raises(rlcore.ConfigError, match=message):
            tune.run("PPO", config=config, stop=ONCE, verbose=0)
        assert not list(Path().glob("runs/*"))

    @pytest.mark.slow
    def test_a_later_trial_that_cannot_be_placed_fails_alone(self, monkeypatch):
        monkeypatch.setenv("TUNE_MAX_PENDING_TRIALS_PG", "1")
        config = SMALL | {"num_gpus": tune.grid_search([0, 64, 0])}
        with pytest.raises(rlcore.RunError, match=r"(?s)1 of 3 trials failed.*never be placed"):
            tune.run("PPO", config=config, stop=ONCE, name="mixed", verbose=0)
        assert len(list(Path("runs/mixed").glob("*/checkpoint_000000"))) == 2

    def test_a_failing_trial_names_its_cause_and_keeps_its_weights(self):
        def fail(trainer, result):
            if result["training_iteration"] == 3:
                raise OSError("the licence ran out")

        config = SMALL | {"callbacks": {"on_train_result": fail}}
        with pytest.raises(tune.TuneError, match="OSError: the licence ran out"):
            tune.run("PPO", config=config, stop={"training_iteration": 5}, verbose=0)
        (folder,) = Path().glob("runs/*/trial_*")
        with rlcore.restore(folder, {"callbacks": None}) as trainer:
            assert trainer.iteration == 3

    @pytest.mark.slow
    def test_a_trial_larger_than_a_private_ray_runs_with_relative_paths(self):
        with rlcore.build("PPO", SMALL | UNSCALED | {"seed": 7}) as trainer:
            trainer.save("donor")
            weights = trainer.get_policy().get_weights()
        config = SMALL | {"num_workers": 2, "lr": 0.0, "initial_weights": "donor"}
        (trial,) = tune.run("PPO", config=config, stop=ONCE, verbose=0).trials
        assert trial.placement_group_factory.required_resources == {"CPU": 2}
        found = rlcore.load_policy(trial.path).get_weights()
        assert all((found[k] == x).all() for k, x in weights.items() if not k.startswith("filter/"))

    @pytest.mark.slow
    def test_on_a_cluster_cpus_count_and_code_travels(self, tmp_path, monkeypatch):
        monkeypatch.setattr(runtime, "_private_node", None)
        with pytest.raises(rlcore.ConfigError, match="it needs 3 CPUs, and Ray has 2"):
            tune.run("PPO", config=SMALL | {"num_workers": 2}, stop=ONCE, verbose=0)

        # The trial's processes cannot import from this folder.
        (tmp_path / "code").mkdir()
        (tmp_path / "code/only_here.py").write_text(
            "import gymnasium\n"
            "def make(eval):\n"
            "    return gymnasium.make('CartPole-v1', max_episode_steps=len(eval))\n"
        )
        monkeypatch.syspath_prepend(tmp_path / "code")
        envs = tune.grid_search(["only_here:make", importlib.import_module("only_here").make])
        # Left to itself, Tune would evaluate what stands under a lone key `eval`.
        config = SMALL | {"env": envs, "env_config": {"eval": "1/0"}, "num_workers": 1}
        for trial in tune.run("PPO", config=config, stop=ONCE, verbose=0).trials:
            assert trial.placement_group_factory.bundles == [{"CPU": 1}, {"CPU": 1}]
            assert trial.last_result["episode_len_mean"] == 3
            with rlcore.restore(trial.path, {"num_workers": 0}, trust=True) as trainer:
                assert trainer.evaluate(2)["episode_len_mean"] == 3

    @pytest.mark.slow
    def test_a_tuner_takes_a_variant_and_restores_a_failed_trial(self):
        from rlcore_ppo import PPOTrainer

        def fail_once(trainer, result):
            if result["training_iteration"] == 2 and not Path("failed").exists():
                Path("failed").touch()
                raise OSError("once")

        variant = PPOTrainer.with_updates(name="Mine")
        rlcore.register_env("pole", lambda config: gymnasium.make("CartPole-v1"))
        space = SMALL | {"env": "pole", "callbacks": {"on_train_result": fail_once}}
        run_config = tune.RunConfig(stop={"training_iteration": 3}, verbose=0)
        first = tune.Tuner(variant, param_space=space, run_config=run_config).fit()
        assert first.num_errors == 1
        folder = Path(first.experiment_path).relative_to(Path.cwd())
        assert folder.parts[0] == "runs"

        restored = tune.Tuner.restore(folder, variant, param_space=space, resume_errored=True)
        (result,) = restored.fit()
        assert result.error is None
        assert (
            result.metrics["training_iteration"],
            result.metrics["iterations_since_restore"],
        ) == (
            3,
            1,
        )
        assert "ray.rllib" not in sys.modules

    @pytest.mark.slow
    def test_a_tuner_is_restored_without_its_space(self):
        space = SMALL | {"lr": tune.grid_search([1e-3, 1e-4])}
        space["callbacks"] = {"on_train_result": lambda result: Path("mended").read_text()}
        first = tune.Tuner(
            "PPO", param_space=space, run_config=tune.RunConfig(stop=ONCE, verbose=0)
        ).fit()
        assert first.num_errors == 2
        Path("mended").touch()
        results = tune.Tuner.restore(first.experiment_path, "PPO", restart_errored=True).fit()
        assert sorted(lr_of(result.metrics) for result in results) == [1e-4, 1e-3]
        assert len(tune.Tuner.restore(first.experiment_path, "PPO").fit()) == 2

    @pytest.mark.slow
    def test_a_trial_reserves_the_nodes_of_its_replay_shards(self):
        config = {"env": "CartPole-v1", "framework": "numpy", "num_workers": 1, "num_gpus": 0}
        config |= {"optimizer": {"num_replay_buffer_shards": 1}, "buffer_size": 1000}
        config |= {"timesteps_per_iteration": 1, "min_iter_time_s": 0}
        here = config | {"replay_shard_nodes": ["127.0.0.1"]}
        (trial,) = tune.run("APEX", config=here, stop=ONCE, verbose=0).trials
        assert trial.last_result["timesteps_total"] > 0
        with pytest.raises(rlcore.ConfigError, match="pinned to elsewhere"):
            tune.run("APEX", config=config | {"replay_shard_nodes": ["elsewhere"]}, stop=ONCE)

    @pytest.mark.slow
    def test_a_scripts_add_on_reaches_the_trials_with_its_setting(self):
        class Echo(api.AddOn):
            class Options(api.Section):
                echo: int = 0

            def report(self, result):
                result["echo"] = self.settings.echo

        rlcore.register_addon("echoing", Echo)
        (trial,) = tune.run("PPO", config=SMALL | {"echo": 7}, stop=ONCE, verbose=0).trials
        assert trial.last_result["echo"] == 7

    def test_a_function_of_the_users_is_tunes_business(self):
        def square(config):
            return {"score": config["x"] ** 2}

        config = {"x": tune.sample_from(lambda: 3)}
        (trial,) = tune.run(square, config=config, storage_path="out", verbose=0).trials
        assert trial.last_result["score"] == 9
        assert Path(trial.path).is_relative_to(Path("out").absolute())


SCRIPT = """
import os, sys
import gymnasium, numpy as np, torch
import rlcore
from rlcore import tune

class Corridor(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=2):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        assert "ray.rllib" not in sys.modules
        self.steps += 1
        return np.ones(2, np.float32), 1.0, self.steps == self.length, False, {}

class Net(torch.nn.Module):
    def __init__(self, obs_space, action_space, num_outputs):
        super().__init__()
        self.mine = torch.nn.Linear(2, 4)

    def forward(self, obs):
        return self.mine(obs)

def look_around(trainer, result):
    result["rllib"] = "ray.rllib" in sys.modules
    result["worker_pids"] = trainer.workers.foreach_worker(lambda worker: os.getpid())

def init(num_cpus, start=rlcore.init):
    assert "ray" not in sys.modules
    rlcore.init = start
    start(num_cpus)

rlcore.init = init
rlcore.register_env("corridor", lambda config: Corridor(3))
gymnasium.register("Corridor-v0", Corridor, kwargs={"length": 4})
rlcore.ModelCatalog.register_custom_model("net", Net)
config = {
    "env": tune.grid_search([Corridor, "corridor", "Corridor-v0"]),
    "model": {"custom_model": "net"},
    "framework": "torch",
    "num_workers": 1,
    "num_cpus_per_worker": os.cpu_count(),
    "train_batch_size": tune.sample_from(lambda spec: 64 * spec.config.num_workers),
    "callbacks": {"on_train_result": look_around},
}
trials = tune.run("PPO", config=config, stop={"training_iteration": 1}, reuse_actors=True).trials
assert sys.modules["ray"].cluster_resources()["CPU"] == os.cpu_count() + 1
for trial, length in zip(trials, (2, 3, 4), strict=True):
    result = trial.last_result
    assert result["episode_len_mean"] == length and not result["rllib"]
    assert set(result["worker_pids"]) - {result["pid"], os.getpid()}
    with rlcore.restore(trial.path, {"num_workers": 0}, trust=True) as trainer:
        assert trainer.train()["training_iteration"] == 2
        assert any("mine" in name for name in trainer.get_policy().get_weights())
assert "ray.rllib" not in sys.modules
"""


@pytest.mark.ray
@pytest.mark.slow
def test_a_scripts_own_code_trains_on_the_workers_of_trials_and_home_stays_empty(tmp_path):
    pytest.importorskip("rlcore_torch")
    Path("script.py").write_text(SCRIPT)
    Path("home").mkdir()
    python("script.py", HOME=str(tmp_path / "home"))
    assert not os.listdir("home")


@pytest.mark.ray
def test_the_command_runs_a_grid_into_run_folders():
    config = {
        "lr": {"grid_search": [0.1, 0.2]},
        "model": {"fcnet_hiddens": [{"grid_search": [4, 8]}, 3]},
    }
    flags = ["--set", "lr=0.01", "--stop", "training_iteration=2", "--out", "my sweep"]
    done = python(*train_command(config, *flags, "--json"))
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    found = sorted((*x["params"].items(), x["training_iteration"], lr_of(x)) for x in lines)
    assert found == [(("model.fcnet_hiddens.0", n), i, 0.01) for n in (4, 8) for i in (1, 2)]
    assert "holds an earlier sweep" in python(*train_command(config, *flags), status=2).stderr
    other = train_command({"gamma": {"grid_search": [0.5, 0.6]}}, *flags, "--resume")
    assert "Give another folder" in python(*other, status=2).stderr

    folder, size = lines[0]["trial"], lines[0]["params"]["model.fcnet_hiddens.0"]
    assert rlcore.load_policy(folder).settings.model.fcnet_hiddens == [size, 3]
    assert "episode_reward_mean" in python("-m", "rlcore", "evaluate", folder).stdout
    python("-m", "rlcore", "resume", folder, "--stop", "training_iteration=3")
    assert [row["training_iteration"] for row in rows(folder)] == [1, 2, 3]
    python("-m", "rlcore", "plot", "my sweep", "--out", "curves.svg")
    assert Path("curves.svg").read_text().count("fcnet_hiddens") == 2


@pytest.mark.ray
@pytest.mark.slow
def test_an_interrupted_sweep_saves_and_resumes():
    config = {"seed": {"grid_search": [1]}, "min_iter_time_s": 0.2}
    command = train_command(config, "--out", "out", "--resume", "--json", "--stop")
    with subprocess.Popen(
        [sys.executable, *command, "training_iteration=100000"],
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            folder = json.loads(process.stdout.readline())["trial"]
            process.stdout.readline()
            os.killpg(process.pid, signal.SIGINT)
            process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode == 130
    with rlcore.restore(folder) as trainer:
        saved = trainer.iteration
    assert saved >= 2

    def resumed(stop):
        lines = python(*command, f"training_iteration={stop}").stdout.splitlines()
        return [json.loads(line)["training_iteration"] for line in lines]

    assert resumed(saved + 1) == [saved + 1]
    assert resumed(saved + 2) == [saved + 2]
    assert [row["training_iteration"] for row in rows(folder)][:2] == [1, 2]
