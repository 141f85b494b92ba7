"""Real games, real algorithms, and all that surrounds a run."""

import json
import os
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from pettingzoo import ParallelEnv

import rlcore
from rlcore import testing

TICTACTOE = "pettingzoo.classic.tictactoe.tictactoe:env"
SPEAKER = "mpe2.simple_speaker_listener_v4:parallel_env"
SMALL = {"framework": "numpy", "seed": 0, "num_workers": 0, "num_gpus": 0, "min_iter_time_s": 0}
SMALL |= {"timesteps_per_iteration": 256, "model": {"fcnet_hiddens": [16]}}
SIDES = {"policy_mapping_fn": {"player_1": "x", "player_2": "o"}}
REPLAY = {"buffer_size": 2000, "learning_starts": 100, "train_batch_size": 16}
PLUGINS = {"PPO": "ppo", "IMPALA": "impala", "DQN": "apex", "APEX": "apex"}
PLUGINS |= {"SAC": "sac", "TD3": "sac", "APPO": "impala", "R2D2": "apex", "PQN": "apex"}


def build(name, env=TICTACTOE, **config):
    pytest.importorskip("mpe2" if "mpe2" in str(env) else "pygame")
    if name == "REFERENCE":
        return rlcore.build(testing.REFERENCE, SMALL | config, env)
    pytest.importorskip(f"rlcore_{PLUGINS[name]}")
    sizes = {"PPO": {"train_batch_size": 256, "num_sgd_iter": 2}, "IMPALA": {}, "APPO": {}}
    sizes["PQN"] = sizes["PPO"] | {"num_envs_per_worker": 8}
    return rlcore.build(
        name, SMALL | sizes.get(name, REPLAY | {"training_intensity": 1}) | config, env
    )


def weights_of(trainer):
    return {key: policy.get_weights() for key, policy in trainer.policies.items()}


def command(*words, status=0, before="pass"):
    code = f"import sys; {before}; from rlcore.__main__ import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, words)], capture_output=True, text=True, timeout=200
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr * bool(status)


@pytest.fixture(scope="module")
def cluster():
    rlcore.init(num_cpus=4)
    yield
    rlcore.shutdown()


@pytest.mark.parametrize("name", PLUGINS)
def test_every_algorithm_trains_agents_with_unlike_spaces(name, backend):
    actions = {"continuous_actions": name in ("SAC", "TD3")}
    with build(name, SPEAKER, env_config=actions, framework=backend) as trainer:
        result = [trainer.train() for _ in range(2)][-1]
        assert trainer.evaluate(2)["episode_len_mean"] == 25
        assert all(policy.num_updates for policy in trainer.policies.values())
    assert list(result["policy_reward_mean"]) == ["speaker", "listener"]
    assert result["agent_timesteps_total"] == 2 * result["timesteps_total"]


@pytest.mark.ray
@pytest.mark.parametrize("name", ["PPO", "IMPALA", "DQN", "APEX"])
def test_self_play_runs_on_workers_and_outlasts_a_lost_one(name, cluster):
    teams = {"self_play": {"interval": 200, "current_share": 0}}
    shards = {"optimizer": {"num_replay_buffer_shards": 1}} if name == "APEX" else {}
    with build(name, num_workers=1, multiagent=teams, **shards) as trainer:
        trainer.train()
        os.kill(testing.actor_pid(trainer.workers.remote_workers()[0]), signal.SIGKILL)
        while not trainer.train()["num_worker_restarts"]:
            pass
        before = trainer.train()["self_play"]
        after = [trainer.train() for _ in range(2)][-1]["self_play"]
    assert after["rating"] != before["rating"], "the new worker meets the pool"
    assert after["pool_size"] > 1


@pytest.mark.parametrize(
    "name",
    [
        *(kind + ids for kind in ("env", "parallel") for ids in ("", "_cust_agentid")),
        *(f"env_action_mask_{place}" for place in ("info", "obs")),
    ],
)
def test_pettingzoos_games_with_generated_agents_train(name):
    maker = "parallel_env" if "parallel" in name else "env"
    game = f"pettingzoo.test.example_envs.generated_agents_{name}_v0:{maker}"
    with build("REFERENCE", game, num_envs_per_worker=2, timesteps_per_iteration=400) as trainer:
        result = trainer.train()
    assert result["info"]["num_steps_trained"] > 100
    assert list(trainer.policies) == ["agent"]


class Alone(ParallelEnv):
    """A single-agent task as a game of one."""

    metadata, possible_agents = {}, ["solo"]

    def __init__(self):
        self.env = gymnasium.make("CartPole-v1")
        self.observation_space = lambda _: self.env.observation_space
        self.action_space = lambda _: self.env.action_space

    def reset(self, seed=None, options=None):
        self.agents = ["solo"]
        return tuple({"solo": x} for x in self.env.reset(seed=seed))

    def step(self, actions):
        result = self.env.step(actions["solo"])
        self.agents = [] if any(result[2:4]) else self.agents
        return tuple({"solo": x} for x in result)


def test_a_game_of_one_learns_as_the_plain_task_does():
    pytest.importorskip("rlcore_ppo")
    results = [
        testing.check_learning("PPO", {"env": env, "framework": "numpy"}, 100, 40_000)
        for env in ("CartPole-v1", Alone)
    ]
    assert results[1]["timesteps_total"] < 1.5 * results[0]["timesteps_total"]


def test_each_policy_keeps_its_own_settings_and_state_through_a_resume(tmp_path):
    soft = {"exploration_config": {"type": "SoftQ"}, "model": {"fcnet_activation": "elu"}}
    own = {"speaker": {"lr_schedule": [[0, 0.01], [1000, 0]]}, "listener": soft}
    config = {"multiagent": {"policies": own}, "store_buffer_in_checkpoints": True}
    with build("DQN", SPEAKER, **config) as trainer:
        result, weights = trainer.train(), weights_of(trainer)
        values = trainer.get_policy("listener").compute_actions(np.ones((1, 11)), full_fetch=True)
        states = {key: x.get_state() for key, x in trainer.policies.items()}
        trainer.save(tmp_path)
        trainer.train()
        trainer.restore(tmp_path)
        np.testing.assert_equal(weights_of(trainer), weights)
    rates = [x["cur_lr"] for x in result["info"]["learner"].values()]
    assert rates == pytest.approx([0.01 - 1e-5 * result["timesteps_total"], trainer.config["lr"]])
    with rlcore.restore(tmp_path) as trainer:
        np.testing.assert_equal({k: x.get_state() for k, x in trainer.policies.items()}, states)
        kinds = [type(x.exploration).__name__ for x in trainer.policies.values()]
        later = trainer.train()
    assert kinds == ["EpsilonGreedy", "SoftQ"]
    assert (
        later["info"]["replay_size"]
        == later["agent_timesteps_total"]
        == 2 * later["timesteps_total"]
    )
    loaded = rlcore.load_policy(tmp_path, policy_id="listener")
    found = loaded.compute_actions(np.ones((1, 11)), full_fetch=True)
    np.testing.assert_allclose(found[2]["q_values"], values[2]["q_values"], rtol=1e-5)


def test_the_pool_is_bounded_spans_the_run_and_survives_a_resume(tmp_path):
    with build("PPO", multiagent={"self_play": {"pool_size": 3, "interval": 200}}) as trainer:
        trainer.train()
        first = trainer.workers.coordinator.news[0].weights
        result = [trainer.train() for _ in range(6)][-1]
        pool = trainer.workers.coordinator.news
        trainer.save(tmp_path)
    assert (len(pool), pool[-1].timestep) == (3, result["timesteps_total"])
    np.testing.assert_equal(pool[0].weights, first)
    with rlcore.restore(tmp_path) as trainer:
        np.testing.assert_equal(trainer.workers.coordinator.news, pool)
        assert abs(trainer.train()["self_play"]["rating"] - result["self_play"]["rating"]) < 30


def test_self_play_raises_only_a_default_entropy_bonus_for_choices(tmp_path):
    def bonus(trainer):
        with trainer:
            learners = trainer.train()["info"]["learner"].values()
            trainer.save(tmp_path)
        return {x["entropy_coeff"] for x in learners}

    teams, reals = {"self_play": True}, {"continuous_actions": True}
    assert bonus(build("PPO", SPEAKER, multiagent=teams, env_config=reals)) == {0.004}
    assert bonus(build("PPO", multiagent=teams)) == bonus(rlcore.restore(tmp_path)) == {0.1}
    other = {"multiagent": {"self_play": {"entropy_coeff": 0.5}}}
    assert bonus(rlcore.restore(tmp_path, other)) == {0.5}
    assert bonus(rlcore.restore(tmp_path, {"entropy_coeff": 0.02})) == {0.02}


def test_another_algorithms_run_plays_frozen_and_is_not_needed_again(tmp_path):
    with build("DQN") as trainer:
        trainer.train()
        guest = trainer.get_policy().get_weights()
        trainer.save(tmp_path / "guest")
    teams = SIDES | {"policies": {"x": None, "o": tmp_path / "guest"}, "policies_to_train": ["x"]}
    with build("PPO", multiagent=teams) as trainer:
        result = trainer.train()
        trainer.save(tmp_path / "run")
    assert result["headline"] == "policy_reward_mean/x"
    shutil.rmtree(tmp_path / "guest")
    with rlcore.restore(tmp_path / "run") as trainer:
        trainer.train()
        np.testing.assert_equal(trainer.get_policy("o").get_weights(), guest)
    assert rlcore.load_policy(tmp_path / "run").algorithm.name == "PPO"
    assert rlcore.load_policy(tmp_path / "run", policy_id="o").algorithm.name == "DQN"


def test_a_policy_from_a_checkpoint_brings_its_model_and_trains_on(tmp_path):
    with build("PPO", model={"fcnet_hiddens": [5]}) as trainer:
        trainer.train()
        saved = trainer.get_policy().get_weights()
        trainer.save(tmp_path)
    teams = SIDES | {"policies": {"x": {}, "o": {"checkpoint": tmp_path, "lr": 0.25}}}
    with build("PPO", multiagent=teams, model={}) as trainer:
        np.testing.assert_equal(trainer.get_policy("o").get_weights(), saved)
        assert trainer.train()["info"]["learner"]["o"]["cur_lr"] == 0.25
        assert trainer.get_policy("o").num_updates


def first_free(obs):
    return int(obs["action_mask"].argmax())


def test_a_function_is_a_policy_and_a_learner_beats_it():
    teams = SIDES | {"policies": {"x": {}, "o": first_free}}
    with build("PPO", multiagent=teams, timesteps_per_iteration=6000, lr=0.01) as trainer:
        trainer.train()
        assert trainer.evaluate(4)["policy_reward_mean"] == {"x": 1, "o": -1}


def test_rllibs_block_is_read_as_written():
    class RandomPolicy:
        pass

    def mapping(agent_id, episode, worker, **kwargs):
        return "main" if episode.episode_id % 2 == int(agent_id[-1]) % 2 else "random"

    pytest.importorskip("rlcore_rllib")
    spec = SimpleNamespace(
        policy_class=RandomPolicy, observation_space=None, action_space=None, config={}
    )
    teams = {"policies": {"main": (None, None, None, {"gamma": 0.5}), "random": spec}}
    teams |= {"policy_mapping_fn": mapping, "policies_to_train": ["main"], "policy_map_capacity": 9}
    for config in ({"multiagent": teams}, teams):
        with build("PPO", **config) as trainer:
            returns = trainer.train()["policy_reward_mean"]
            assert trainer.get_policy().settings.gamma == 0.5
        assert returns["main"] == -returns["random"]


@pytest.mark.parametrize("name", ["DQN", "SAC"])
def test_a_central_critic_is_refused_where_there_is_no_such_value(name):
    actions = {"continuous_actions": name == "SAC"}
    with pytest.raises(rlcore.ConfigError, match=f"central_critic needs .* {name} has other"):
        build(name, SPEAKER, env_config=actions, multiagent={"central_critic": True})


@pytest.mark.parametrize("maker", ["env", "parallel_env"])
@pytest.mark.parametrize(
    ("game", "options"),
    [
        ("classic.rps.rps", {}),
        ("sisl.multiwalker.multiwalker", {"terminate_on_fall": False, "n_walkers": 2}),
    ],
)
def test_a_central_critic_trains_where_state_fails(game, options, maker):
    pytest.importorskip("Box2D")
    config = {"num_envs_per_worker": 1, "multiagent": {"central_critic": True}}
    with build("PPO", f"pettingzoo.{game}:{maker}", env_config=options, **config) as trainer:
        while not trainer.train()["episodes_total"]:
            pass
        assert trainer.get_policy().num_updates


def test_a_checkpoints_functions_are_not_imported_without_trust(tmp_path):
    with build("PPO") as trainer:
        file = tmp_path / "checkpoint.json"
        trainer.save(tmp_path)
    saved = json.loads(file.read_text())
    for teams in [
        {"policy_mapping_fn": "this:s"},
        {"policies": {"player": "this:s"}},
        {"policies": {"player": [None, None, None, {"model": {"custom_model": "this:s"}}]}},
    ]:
        file.write_text(json.dumps(saved | {"config": saved["config"] | {"multiagent": teams}}))
        with pytest.raises(rlcore.CheckpointError, match="names 'this:s'"):
            rlcore.restore(tmp_path)
    assert "this" not in sys.modules


def test_without_the_plugin_a_game_is_recognised(tmp_path):
    pytest.importorskip("rlcore_ppo")
    pytest.importorskip("pygame")
    hide = (
        "from importlib import metadata as m; found = m.entry_points; "
        "m.entry_points = lambda **x: [e for e in found(**x) if e.name != 'pettingzoo']"
    )
    words = f"train PPO --env {TICTACTOE} --framework numpy --out".split()
    printed = command(*words, tmp_path / "run", status=2, before=hide)
    assert "is a pettingzoo game" in printed and "pip install ./plugins/envs-pettingzoo" in printed


@pytest.mark.slow
def test_the_commands_serve_a_game(tmp_path):
    for package in ("rlcore_ppo", "pygame", "rlcore_experiments", "rlcore_deploy"):
        pytest.importorskip(package)
    run, train = tmp_path / "run", f"train PPO --env {TICTACTOE} --framework numpy --seed 0".split()
    stop = "--stop", "self_play.win_rate=0.7"
    printed = command(*train, "--set", "multiagent.self_play=true", *stop, "--out", run)
    assert "rating" in printed and "win rate" in printed
    newest = sorted(run.glob("checkpoints/*/checkpoint.json"))[-1]
    last = json.loads((run / "result.jsonl").read_text().splitlines()[-1])
    assert json.loads(newest.read_text())["run"]["score"] == last["self_play"]["rating"] > 0

    judged = "evaluate", run, "--trust", "--json", "--episodes"
    result = json.loads(
        command(*judged, 200, "--opponent", "random", "--video", tmp_path / "a.gif")
    )
    rates = result["custom_metrics"]
    assert rates["win_as_player_1_mean"] > 0.75 and rates["win_as_player_2_mean"] > 0.4
    assert result["policy_reward_mean"]["player"] == -result["policy_reward_mean"]["opponent"]
    assert (tmp_path / "a.gif").stat().st_size > 1000
    mirror = json.loads(command(*judged, 4, "--opponent", run))["custom_metrics"]
    assert mirror["win_mean"] == mirror["loss_mean"]
    command("plot", run, "--out", tmp_path / "a.svg")
    assert "self_play/rating" in (tmp_path / "a.svg").read_text()
    without = "sys.modules['pettingzoo'] = None"
    assert "action" in command("export", run, "--out", tmp_path / "a.onnx", before=without)


def test_one_of_several_policies_meets_an_opponent_and_is_exported(tmp_path):
    pytest.importorskip("rlcore_deploy")
    with build("PPO", multiagent=SIDES | {"central_critic": True}) as trainer:
        trainer.train()
        trainer.save(tmp_path)
    words = "evaluate", tmp_path, "--trust", "--json", "--opponent", "random", "--policy", "o"
    assert set(json.loads(command(*words))["policy_reward_mean"]) == {"o", "opponent"}
    export = "export", tmp_path, "--out", tmp_path / "a.onnx"
    assert "several policies: 'x', 'o'" in command(*export, status=2)
    assert "obs" in command(*export, "--policy", "o")


@pytest.mark.ray
@pytest.mark.slow
def test_a_sweep_varies_a_policys_settings(cluster, tmp_path):
    pytest.importorskip("rlcore_ppo")
    pytest.importorskip("rlcore_experiments")
    from rlcore import tune

    teams = SIDES | {"policies": {"x": {"lr": tune.grid_search([0.5, 0.25])}, "o": "random"}}
    config = SMALL | {"env": TICTACTOE, "multiagent": teams, "train_batch_size": 256}
    found = tune.run("PPO", config=config, stop={"training_iteration": 1}, storage_path=tmp_path)
    assert [x.last_result["info"]["learner"]["x"]["cur_lr"] for x in found.trials] == [0.5, 0.25]


@pytest.mark.learning
@pytest.mark.parametrize("name", ["PPO", "IMPALA"])
def test_a_listener_learns_to_heed_the_speaker(name):
    pytest.importorskip(f"rlcore_{PLUGINS[name]}")
    config = {"env": SPEAKER, "framework": "numpy", "multiagent": {"central_critic": True}}
    testing.check_learning(name, config, -30, 1_000_000)


@pytest.mark.parametrize("env", [TICTACTOE, SPEAKER])
def test_callbacks_follow_each_step_of_a_game(env):
    class Follower(rlcore.Callbacks):
        def on_episode_step(self, episode, info):
            episode.user_data["steps"] = episode.length
            episode.custom_metrics["so_far"] = episode.total_reward
            assert info

        def on_episode_end(self, episode):
            assert episode.user_data["steps"] == episode.length

    with build("PPO", env, callbacks=Follower) as trainer:
        for result in (trainer.train(), trainer.evaluate(3)):
            expected = pytest.approx(result["episode_reward_mean"])
            assert result["custom_metrics"]["so_far_mean"] == expected


def test_a_curriculum_reaches_a_game_under_its_wrappers():
    with build("PPO", SPEAKER, env_schedule={"max_cycles": [[0, 3], [10_000, 9]]}) as trainer:
        assert trainer.train()["episode_len_mean"] == 3
        assert trainer.evaluate(2)["episode_len_mean"] == 9
        assert set(trainer.workers.foreach_env(lambda game: game.max_cycles)) == {3}


def test_a_zero_sum_games_flat_return_is_no_stall(monkeypatch):
    monkeypatch.setattr("rlcore._training.health._STEPS_OF_BLIND_VALUES", 0)
    with build("PPO", multiagent={"self_play": True}, lr=1e-9) as trainer:
        results = [trainer.train() for _ in range(5)]
    assert results[-1]["episodes_total"] > 100
    assert not any("not improved" in text for x in results for text in x["warnings"])
