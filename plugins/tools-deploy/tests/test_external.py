"""`--env external`: training on what clients play."""

import http.client
import itertools
import json
import random
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.testing import ConstantEnv, CueEnv, MaskedEnv, MatchEnv, RandomEnv
from rlcore.tools import RunFolder
from rlcore_deploy.protocol.spaces import write_space

CLIENTS = Path(__file__).parents[3] / "examples" / "clients"
PLUGINS = {"PPO": "ppo", "IMPALA": "impala", "DQN": "apex", "APEX": "apex", "SAC": "sac"}
THREE = {"observation_space": {"type": "Box", "shape": [3]}}
THREE |= {"action_space": {"type": "Discrete", "n": 3}, "port": 0}
MEMORY = {"use_lstm": True, "lstm_cell_size": 16, "fcnet_hiddens": [16]}
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="needs node")


def build(algorithm, env=None, **config):
    pytest.importorskip(f"rlcore_{PLUGINS[algorithm]}")
    own = {key: write_space(getattr(env, key)) for key in THREE if env and key != "port"}
    config["env_config"] = THREE | own | config.get("env_config", {})
    return rlcore.build(algorithm, {"framework": "numpy", "seed": 0} | config, "external")


def source_of(trainer):
    return trainer.workers.local_worker().source


@contextmanager
def playing(trainer, connect, make, count=1, url=None):
    """Clients that play until the trainer stops."""

    def play(index):
        client, env = connect(url), make()
        with suppress(OSError, http.client.HTTPException):
            for number in itertools.count():
                fields = {"observation": env.reset(seed=1000 * number + index)[0]}
                for step in itertools.count():
                    status, answer = client.post(episode=f"{index}/{number}", step=step, **fields)
                    if status == 503:
                        return
                    assert status == 200, answer
                    if (action := answer["action"]) is None:
                        break
                    action = np.float32(action) if isinstance(action, list) else action
                    names = "observation", "reward", "terminated", "truncated", "info"
                    fields = dict(zip(names, env.step(action), strict=True))

    url = url or source_of(trainer).url
    with ThreadPoolExecutor(count) as pool, trainer:
        players = [pool.submit(play, index) for index in range(count)]
        yield trainer
    for player in players:
        player.result()


def until(trainer, steps, bar=np.inf):
    while (result := trainer.train())["timesteps_total"] < steps:
        if result["episode_reward_mean"] >= bar:
            break
    return result


@pytest.mark.parametrize(
    ("algorithm", "make", "config"),
    [
        ("PPO", MaskedEnv, {"train_batch_size": 256, "lr": 3e-3}),
        ("IMPALA", MatchEnv, {"num_envs_per_worker": 4, "train_batch_size": 128}),
        ("DQN", MatchEnv, {"exploration_config": {"epsilon_timesteps": 300}}),
        ("SAC", partial(MatchEnv, spaces.Box(-2, 2, (1,))), {"training_intensity": 64}),
        ("PPO", partial(CueEnv, 2), {"model": MEMORY, "train_batch_size": 256, "lr": 3e-3}),
        pytest.param(
            "IMPALA",
            CueEnv,
            {"model": MEMORY, "train_batch_size": 128, "num_envs_per_worker": 4},
            marks=pytest.mark.slow,
        ),
        pytest.param("DQN", CueEnv, {"model": MEMORY}, marks=pytest.mark.slow),
    ],
)
def test_algorithms_learn_from_several_clients(algorithm, make, config, connect):
    config = {"timesteps_per_iteration": 200, "model": {"fcnet_hiddens": [32, 32]}} | config
    config |= {"learning_starts": 200} if algorithm in ("DQN", "SAC") else {}
    with playing(build(algorithm, make(), **config), connect, make, 4) as trainer:
        assert until(trainer, 60_000, 0.85)["episode_reward_mean"] >= 0.85


def test_sets_of_any_size_are_trained_on_and_served(connect, served, tmp_path):
    pytest.importorskip("rlcore_sets")
    item = spaces.Box(-1, 1, (2,))
    shown = spaces.Dict({"jobs": spaces.Sequence(item), "map": spaces.Graph(item, None)})
    make, model = partial(RandomEnv, shown, spaces.Discrete(40)), {"choose_from": "jobs"}
    with playing(build("PPO", make(), train_batch_size=32, model=model), connect, make) as trainer:
        assert trainer.train()["info"]["num_steps_trained"] > 0
        client = served(path := trainer.save(tmp_path / "sets"), explore=True)
    obs = {"jobs": [[0, 1], [1, 0]], "map": {"nodes": [[0, 0], [1, 1]], "edge_links": [[0, 1]]}}
    assert {client.act("a", step // 2, obs) for step in range(40)} == {0, 1}
    assert "shape" in client.post(observation=obs | {"jobs": [[1]]})[1]["error"]
    with pytest.raises(rlcore.ConfigError, match="varies in size"):
        served(path, record=tmp_path / "logs")


def test_sac_with_memory_trains_on_windows(connect):
    make = partial(MatchEnv, spaces.Box(-2, 2, (1,)))
    config = {"learning_starts": 100, "timesteps_per_iteration": 200, "training_intensity": 4}
    with playing(build("SAC", make(), model=MEMORY, **config), connect, make, 2) as trainer:
        assert trainer.train()["info"]["num_steps_trained"] > 0


@pytest.mark.parametrize(("truncates", "value"), [(False, 1), (True, 2)])
def test_a_truncated_episode_is_bootstrapped(truncates, value, connect):
    make, config = partial(ConstantEnv, truncates), {"gamma": 0.5, "train_batch_size": 64}
    with playing(build("PPO", make(), **config), connect, make) as trainer:
        until(trainer, 1200)
        found = trainer.compute_single_action([1], full_fetch=True)[2]["vf_preds"]
    assert found == pytest.approx(value, abs=0.15)


@pytest.mark.parametrize("algorithm", ["PPO", "IMPALA"])
def test_fragments_hold_each_step_once_and_the_learner_sees_what_the_actor_saw(algorithm, connect):
    """Each observation is its episode, its step and a mark, and each reward is its step."""
    model = MEMORY | {"max_seq_len": 3, "lstm_use_prev_action": True, "lstm_use_prev_reward": True}
    trainer = build(algorithm, model=model, rollout_fragment_length=7, num_envs_per_worker=3)
    rng, sent = random.Random(0), set()
    lengths = {name: rng.choice([1, 2, 7, 8, 20]) for name in range(40)}
    ends = {name: ["terminated", "truncated", "silent"][name % 3] for name in lengths}
    client, source = connect(source_of(trainer).url), source_of(trainer)

    def play():
        at = dict.fromkeys(lengths, 0)
        while at:
            step = at[name := rng.choice(list(at)[:6])]
            end = {ends[name]: True} if step == lengths[name] and ends[name] != "silent" else {}
            for _ in range(rng.choice([1, 2])):
                fields = {"reward": step, "action_mask": np.arange(3) != step % 3} | end
                action = client.act(str(name), step, [name, step, 1], **fields)
            at[name] += 1
            if step == lengths[name]:
                del at[name]
            else:
                sent.add((name, step, action))
        source._desk.table.timeout_s = 0
        while client.get("/health")["episodes_open"]:
            time.sleep(0.01)

    with ThreadPoolExecutor(1) as pool, trainer:
        source.keep("default_policy", ["episode"])
        policy, turns, player = trainer.get_policy(), [], pool.submit(play)
        while not player.done():
            turns.append(
                source.sample_by_policy({"default_policy": policy}, 0.05 + time.perf_counter())
            )
        player.result()
        source.num_envs = 0  # A turn then takes what is left.
        if source._collector.ready:
            turns.append(source.sample_by_policy({"default_policy": policy}, np.inf))
    found = []
    for x in (x for turn in turns for x in turn.fragments.values()):
        valid = x["valid"]
        now, after = x["obs"][:-1][valid], x["obs"][1:][valid]
        np.testing.assert_array_equal(after, now + np.array([0, 1, 0]))
        np.testing.assert_array_equal(x["rewards"][valid], after[:, 1])
        np.testing.assert_array_equal(x["episode_start"], x["obs"][..., 1] == 0)
        is_over = [(ends[name], step) == ("terminated", lengths[name]) for name, step, _ in after]
        assert x["terminated"][valid].tolist() == is_over
        assert len({*zip(x["episode"][valid], now[:, 0], strict=True)}) == len({*now[:, 0]})
        assert not (x["actions"][valid] == now[:, 1] % 3).any()
        logp = policy.evaluate_batch(x)["action_logp"]
        np.testing.assert_allclose(logp[valid], x["action_logp"][valid], atol=1e-6)
        found += zip(now[:, 0], now[:, 1], x["actions"][valid], strict=True)
    assert sorted(found) == sorted(sent)
    played = [(x.length, x.total_reward, x.reported) for turn in turns for x in turn.episodes]
    expected = [(n, n * (n + 1) / 2, ends[name] != "silent") for name, n in lengths.items()]
    assert sorted(played) == sorted(expected)


def test_a_slow_client_holds_back_no_other_and_waiting_for_the_learner_is_no_silence(connect):
    trainer = build("PPO", CueEnv(), train_batch_size=64)
    slow = connect(source_of(trainer).url)
    with ThreadPoolExecutor(1) as pool, playing(trainer, connect, CueEnv):
        answer = pool.submit(slow.act, "slow", 0, [0, 0, 0])
        while not answer.done():
            trainer.train()
        for _ in range(3):
            trainer.train()
        table = source_of(trainer)._desk.table
        answer = pool.submit(slow.act, "slow", 1, [0, 0, 0])
        while source_of(trainer)._server._waiting < 2 or source_of(trainer)._arrived.empty():
            time.sleep(0.01)
        time.sleep(0.2)
        table.open["slow"].heard_at -= 301
        assert trainer.train()["info"]["episodes_timed_out"] == 0
        assert answer.result() in (0, 1)
        table.open["slow"].heard_at -= 301
        result = trainer.train()
    assert (result["info"]["episodes_timed_out"], result["episode_len_mean"]) == (1, 4)


def test_callbacks_and_info_keys_follow_the_clients_and_a_bad_info_is_refused(connect):
    class Costly(CueEnv):
        def step(self, action):
            return *super().step(action)[:4], {"fuel": {"used": self.steps}}

    class Count(rlcore.Callbacks):
        def on_episode_step(self, episode):
            episode.custom_metrics["steps"] = episode.custom_metrics.get("steps", 0) + 1

    trainer = build("PPO", CueEnv(), train_batch_size=64, info_keys=["fuel/used"], callbacks=Count)
    client = connect(source_of(trainer).url)

    def wrong():
        client.act("a", 0, [0, 0, 0])
        fields = {"episode": "a", "step": 1, "observation": [0, 0, 0], "reward": 0}
        changes = {"info": {"fuel": {"used": "all"}}}, {"reward": None}, {"episode": None}
        return [client.post(**fields | x, terminated=True)[1]["error"] for x in changes]

    with ThreadPoolExecutor(1) as pool, playing(trainer, connect, Costly, 2):
        errors = pool.submit(wrong)
        while (metrics := trainer.train()["custom_metrics"]) and not errors.done():
            pass
    assert (metrics["steps_mean"], metrics["fuel/used_mean"]) == (4, 4)
    causes = "info's 'fuel/used' must be", "reward is missing", "episode is missing"
    assert all(map(str.startswith, errors.result(), causes))


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"env_config": {"prot": 1}}, "Did you mean 'port'"),
        ({"env_config": {"token": "x"}}, "variable RLCORE_TOKEN"),
        ({"env_config": {"port": 70_000}}, "env_config.port must be"),
        ({"env_config": {"episode_timeout_s": 0}}, "episode_timeout_s must be"),
        ({"env_config": {"host": "0.0.0.0"}}, "not loopback"),
        ({"env_config": {"action_space": None}}, "env_config.action_space must be like"),
        ({"evaluation_interval": 1}, "takes no evaluation_interval"),
        ({"env_schedule": {"level": [[0, 1], [9, 2]]}}, "takes no env_schedule"),
        ({"wrappers": [{"gymnasium.wrappers:ClipReward": {"max_reward": 1}}]}, "takes no wrappers"),
    ],
)
def test_what_cannot_act_is_refused(config, cause):
    with pytest.raises(rlcore.ConfigError, match=cause), build("PPO", **config) as trainer:
        assert "wrappers" in config
        trainer.train()


def test_a_trainer_holds_its_port_until_it_stops_and_evaluates_nothing_meanwhile(connect):
    with build("PPO") as trainer:
        client = connect(source_of(trainer).url)
        assert client.get("/spaces")["action_space"] == THREE["action_space"]
        with pytest.raises(rlcore.ConfigError, match="Cannot listen"):
            build("PPO", env_config={"port": client.connection.port})
        with pytest.raises(rlcore.ConfigError, match="rlcore evaluate"):
            trainer.evaluate(1)
    build("PPO", env_config={"port": client.connection.port}).stop()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def start_training(cli, *more, port=0):
    pytest.importorskip("rlcore_ppo")
    line = f"train PPO --framework numpy --seed 0 --out run --set env_config.port={port}"
    return cli.start(line, "--config", CLIENTS / "cartpole.yaml", *more)


def test_with_no_client_a_run_says_where_it_listens_and_ctrl_c_saves(cli, connect, monkeypatch):
    monkeypatch.setenv("RLCORE_TOKEN", "open-sesame")
    client = connect(run := start_training(cli), "stderr")
    assert client.send(None, (), "GET", "/health")[0] == 401
    ask = partial(client.send, None, {"Authorization": "Bearer open-sesame"}, "GET", "/health")
    cli.wait_for(lambda: ask()[1]["timestep"] == 0, run)
    run.send_signal(signal.SIGINT)
    said = "".join(run.communicate(timeout=60))
    assert (run.returncode, "The run is saved in run" in said) == (130, True)
    assert RunFolder(cli.folder / "run").has_checkpoint
    files = [x.read_bytes() for x in cli.folder.rglob("*") if x.is_file()]
    assert not any(b"sesame" in x for x in [*files, said.encode()])


@contextmanager
def node(url, *more):
    command = ["node", CLIENTS / "cartpole.js", "--url", url, *map(str, more)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
        try:
            yield client
        finally:
            client.kill()


@needs_node
def test_one_javascript_client_trains_evaluates_and_is_served(cli, connect):
    run = start_training(cli, "--stop", "episode_reward_mean=70")
    with node(connect(run, "stderr").url, "--poles", 8, "--seed", 0):
        said = "".join(run.communicate(timeout=300))
    assert (run.returncode, "Could not" in said) == (0, False), said
    assert RunFolder(cli.folder / "run").last_result()["timesteps_total"] < 25_000
    with node(connect(cli.start("serve run --port 0")).url, "--episodes", 3, "--seed", 1) as client:
        served = list(map(int, client.communicate(timeout=100)[0].split()))
    evaluation = cli.start("evaluate run --episodes 3 --json")
    with node(connect(evaluation, "stderr").url, "--seed", 1):
        result = json.loads(evaluation.communicate(timeout=100)[0])
    assert result["episode_reward_mean"] == pytest.approx(np.mean(served))
    assert np.mean(served) > 100


@needs_node
@pytest.mark.faults
def test_a_run_goes_on_learning_as_clients_are_killed_and_then_the_trainer(cli, connect):
    port, rng, folder = free_port(), random.Random(0), RunFolder(cli.folder / "run")
    settings = "--set=env_config.episode_timeout_s=1", "--set=checkpoint_freq=1"
    run = start_training(cli, *settings, "--stop=episode_reward_mean=200", port=port)
    url, kills = connect(run, "stderr").url, 0

    def steps():
        return (folder.last_result() or {}).get("timesteps_total", 0)

    def kill_clients_until(condition):
        nonlocal kills
        while not condition():
            with node(url, "--poles", 3):
                time.sleep(rng.uniform(0.2, 0.8))
            kills += 1

    with node(url, "--poles", 2, "--patience", 120) as survivor:
        kill_clients_until(lambda: steps() > 8000 or run.poll() is not None)
        run.kill()
        run.wait()
        before, run = folder.last_result(), cli.start("resume run")
        kill_clients_until(lambda: run.poll() is not None)
        assert survivor.poll() is None
    results = list(folder.results())
    last = results[-1]
    print(
        kills,
        "clients killed;",
        *((x["timesteps_total"], x["episode_reward_mean"]) for x in (before, last)),
    )
    assert run.returncode == 0, run.communicate()
    assert [x["training_iteration"] for x in results] == list(range(1, len(results) + 1))
    assert before["episode_reward_mean"] < 150 < 200 <= last["episode_reward_mean"]
    assert last["timesteps_total"] < 60_000
    assert last["info"]["episodes_timed_out"] > 0


@pytest.mark.ray
@pytest.mark.slow
def test_each_remote_worker_has_a_port_where_none_waits_for_another(connect):
    with pytest.raises(rlcore.ConfigError, match="Set num_workers to 0"):
        build("PPO", num_workers=2)
    config = {"num_envs_per_worker": 4, "train_batch_size": 128, "timesteps_per_iteration": 200}
    port = free_port()
    trainer = build("IMPALA", MatchEnv(), num_workers=2, env_config={"port": port}, **config)
    assert connect(f"http://127.0.0.1:{port}").get("/health")["status"] == "ok"
    with playing(trainer, connect, MatchEnv, 2, f"http://127.0.0.1:{port + 1}"):
        assert until(trainer, 20_000, 0.85)["episode_reward_mean"] >= 0.85
