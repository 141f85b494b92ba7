"""`rlcore serve`: the command, its recordings, and following a run."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.testing import MatchEnv, PixelEnv
from rlcore.tools import RunFolder
from rlcore_deploy.serving.command import serve
from rlcore_deploy.serving.saved import Follower, Loader, best_of

CLIENTS = Path(__file__).parents[3] / "examples" / "clients"
OBS = [0.5, 0.25, 0.125]
BARE = """
import runpy, sys
sys.modules |= dict.fromkeys(["ray", "torch", "tensorflow", "keras", "jax"])
runpy.run_module("rlcore", run_name="__main__")
"""


def steps(path):
    """A recording's rows."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    lines = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    rows = []
    for line in lines:
        del line["type"]
        rows += [dict(zip(line, row, strict=True)) for row in zip(*line.values(), strict=True)]
    return sorted(rows, key=lambda row: row["episode_id"])


def test_a_recording_keeps_endings_apart_and_counts_a_step_once(saved_policy, served, tmp_path):
    client = served(saved_policy(), record=tmp_path / "log.jsonl")
    ends, taken = {"a": {"terminated": True}, "b": {"truncated": True}, "c": {}, "d": {}}, {}
    for step in range(3):
        for i, (name, end) in enumerate(ends.items()):
            for _ in range(2):
                fields = {"reward": step * 1.5} | (end if step == 2 else {})
                taken[i, step] = client.act(name, step, [i, step, 0], **fields)
    assert client.post(observation=OBS)[0] == 200
    assert "reward is missing" in client.post(episode="d", step=3, observation=OBS)[1]["error"]
    client.service.desk.table.open["c"].heard_at -= 301
    while client.get("/health")["steps_recorded"] < 7:
        time.sleep(0.02)
    client.service.close()
    assert steps(tmp_path / "log.jsonl") == [
        {"episode_id": i, "obs": [i, step, 0], "next_obs": [i, step + 1, 0]}
        | {"actions": taken[i, step], "action_logp": 0, "rewards": 1.5 * (step + 1)}
        | {"terminated": (i, step) == (0, 1), "truncated": i > 0 and step == 1}
        for i in range(4)
        for step in range(2)
    ]


def test_an_exploring_recording_has_the_probabilities_under_the_masks(
    saved_policy, served, tmp_path
):
    path = saved_policy(None, spaces.Discrete(3))
    client = served(path, record=tmp_path / "logs", explore=True)
    for step in range(41):
        client.act("a", step, OBS, action_mask=[1, 0, 1], terminated=step == 40)
    client.service.close()
    rows, policy = steps(tmp_path / "logs"), rlcore.load_policy(path)
    actions, _, extra = policy.compute_actions(
        [OBS] * 99, explore=True, full_fetch=True, action_mask=[[1, 0, 1]] * 99
    )
    expected = dict(zip(actions.tolist(), extra["action_logp"].tolist(), strict=True))
    assert {row["actions"]: row["action_logp"] for row in rows} == pytest.approx(expected, abs=1e-5)
    assert np.exp(list(expected.values())).sum() == pytest.approx(1)
    assert {str(row["action_mask"]) for row in rows} == {"[1, 0, 1]"}


@pytest.mark.parametrize("algorithm", ["BC", "MARWIL"])
def test_offline_algorithms_read_a_recording_of_nests(algorithm, saved_policy, served, tmp_path):
    pytest.importorskip("rlcore_bc")
    box = spaces.Box(-1, 1, (2,))
    shown = spaces.Dict({"arm": spaces.Tuple([box, box]), "gear": spaces.Discrete(3)}, seed=0)
    client = served(saved_policy(shown, box), record=tmp_path / "logs", explore=True)
    for step in range(11):
        for name in "abcdef":
            client.act(
                name, step, shown.sample(), reward=step, terminated=step == 10 and name < "d"
            )
        client.service._server.loop.call_soon_threadsafe(client.service._recording.flush)
    client.service.close()
    config = {"input": str(tmp_path / "logs"), "framework": "numpy", "timesteps_per_iteration": 1}
    config |= {"num_workers": 0}
    with rlcore.build(algorithm, config) as trainer:
        assert trainer.train()["info"]["num_steps_trained"] > 0
        assert trainer.compute_single_action(shown.sample()).shape == (2,)


def test_a_killed_server_leaves_what_it_recorded(saved_policy, cli, connect):
    path = saved_policy(spaces.Box(-9, 9, (4,)))
    client = connect(server := cli.start("serve --port 0 --record logs --explore", path))
    command = [
        sys.executable,
        "-S",
        CLIENTS / "cartpole.py",
        "--url",
        client.url,
        "--episodes",
        "5",
    ]
    lengths = list(map(int, subprocess.check_output(command, timeout=100).split()))
    for step in range(30):  # An episode that never ends.
        client.act("plant", step, [0, 0, 0, step], reward=step)
    cli.wait_for(lambda: client.get("/health")["steps_recorded"] == sum(lengths) + 28, server)
    server.kill()
    rows = steps(cli.folder / "logs")
    assert np.bincount([row["episode_id"] for row in rows]).tolist() == [*lengths, 28]
    assert sum(row["terminated"] for row in rows) == 5
    assert all(row["action_logp"] < 0 for row in rows)


def test_a_full_disk_ends_the_recording_at_a_whole_line_and_not_the_serving(
    saved_policy, cli, connect
):
    resource = pytest.importorskip("resource")
    if not hasattr(resource, "prlimit"):
        pytest.skip("needs prlimit")
    client = connect(server := cli.start("serve --port 0 --record log.jsonl", saved_policy()))
    for step in range(5):
        client.act("a", step, OBS)
    cli.wait_for(lambda: client.get("/health")["steps_recorded"] == 3, server)
    limit = (cli.folder / "log.jsonl").stat().st_size + 50
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (limit, limit))
    client.act("a", 5, OBS)
    cli.wait_for(lambda: client.get("/health")["recording_error"], server)
    assert client.act("a", 6, OBS) in (0, 1)
    server.terminate()
    assert "It holds the 3 steps before" in server.communicate()[1]
    assert (server.returncode, len(steps(cli.folder / "log.jsonl"))) == (1, 3)


def test_images_are_served_with_no_ray_and_no_framework_and_ctrl_c_ends_it(tmp_path, connect):
    pytest.importorskip("rlcore_ppo")
    with rlcore.build("PPO", {"framework": "numpy"}, PixelEnv) as trainer:
        path = Path(trainer.save(tmp_path / "pixels"))
    image = np.random.default_rng(0).integers(256, size=(12, 12, 3), dtype=np.uint8)
    expected = rlcore.load_policy(path).compute_single_action(image)
    manifest = path / "checkpoint.json"
    manifest.write_text(
        manifest.read_text().replace('"framework": "numpy"', '"framework": "torch"')
    )
    command = [sys.executable, "-c", BARE, "serve", path, "--port", "0", "--record", tmp_path / "x"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            client = connect(server)
            assert [client.act("a", step, image) for step in (0, 1)] == [expected] * 2
            assert "uint8 cannot hold" in client.post(observation=image + 300.0)[1]["error"]
            server.send_signal(signal.SIGINT)
            assert "Recorded 1 steps" in server.communicate(timeout=60)[0]
        finally:
            server.kill()
    assert server.returncode == 130
    assert [row["truncated"] for row in steps(tmp_path / "x")] == [True]


def test_mistakes_in_the_call_are_named_and_leave_nothing(saved_policy, served, tmp_path):
    path, log = Path(saved_policy()), tmp_path / "log.jsonl"
    log.write_text("mine")
    taken = served(path).connection.port
    for options, cause in [
        ({"host": "0.0.0.0"}, "RLCORE_TOKEN"),
        ({"port": taken, "record": tmp_path / "new.jsonl"}, "Cannot listen at .* in use"),
        ({"record": log}, "exists already"),
        ({"follow": True}, "needs a run folder"),
        ({"set_": ["lr=1"]}, "would change nothing"),
        ({"episode_timeout_s": float("nan")}, "above 0"),
    ]:
        with pytest.raises(rlcore.ConfigError, match=cause):
            serve(path, **{"port": taken} | options)
    assert (log.read_text(), sorted(os.listdir(tmp_path))) == ("mine", ["log.jsonl", "policy"])


def train(out, iterations, **more):
    pytest.importorskip("rlcore_ppo")
    config = {"framework": "numpy", "seed": 0, "train_batch_size": 256}
    config |= {"env_config": {"action_space": spaces.Box(-1, 1, (1,))}} | more
    rlcore.run(
        "PPO", config, {"training_iteration": iterations}, env=MatchEnv, out=out, resume=True
    )
    return rlcore.load_policy(out / "best")


def test_follow_gives_a_better_policy_to_new_episodes_and_not_to_open_ones(cli, connect):
    first = train(cli.folder / "run", 1)
    client = connect(server := cli.start("serve run --follow --port 0"))
    before = client.act("old", 0, [1, -1])
    second = train(cli.folder / "run", 5)
    cli.wait_for(lambda: client.get("/health")["timestep"] == second.timestep, server)
    after = client.act("new", 0, [1, -1])
    assert client.act("old", 1, [1, -1]) == before != pytest.approx(after, abs=0.01)
    expected = [x.compute_single_action([1, -1]) for x in (first, second)]
    np.testing.assert_allclose([before, after], expected, atol=1e-6)


def test_follow_keeps_its_policy_while_the_best_cannot_be_read(tmp_path, caplog):
    policy, best = train(tmp_path / "run", 1), best_of(tmp_path / "run")
    follower = Follower(best, Loader({}, False, None, False), RunFolder(best).checkpoint())
    assert follower.newer(policy) is None
    train(tmp_path / "run", 5)
    (file,) = RunFolder(best).checkpoint().path.glob("weights-*")
    whole = file.read_bytes()
    file.write_bytes(whole[:-9])
    assert [follower.newer(policy), follower.newer(policy)] == [None, None]
    assert caplog.text.count("The policy stays as it is") == 1
    file.write_bytes(whole)
    assert follower.newer(policy).timestep > policy.timestep
