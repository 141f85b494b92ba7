"""What a client gets for its requests, right or wrong."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore_deploy.protocol import server
from rlcore_deploy.protocol.access import Access
from rlcore_deploy.protocol.desk import Desk
from rlcore_deploy.protocol.episodes import REMEMBERED_ENDS, EpisodeTable
from rlcore_deploy.protocol.messages import read_message
from rlcore_deploy.protocol.spaces import read_space, write_space

OPEN = spaces.Box(-np.inf, np.inf, (2,))
MEMORY = {"use_lstm": True, "lstm_cell_size": 16}
MEMORY |= {"lstm_use_prev_action": True, "lstm_use_prev_reward": True}
OBS = [0.1, 0.2, 0.3]
NEST = spaces.Dict(
    {"arm": spaces.Tuple([OPEN, spaces.Discrete(3, start=-1)]), "on": spaces.MultiBinary(2)}
)


def message(**fields):
    return read_message(json.dumps(fields).encode())


def refusal(answer, status, cause):
    assert answer[0] == status, answer
    assert list(answer[1]) == ["error"]
    assert cause in answer[1]["error"]


def test_a_policy_without_memory_needs_only_the_observation(saved_policy, served):
    client, policy = served(path := saved_policy()), rlcore.load_policy(path)
    shown = np.random.default_rng(0).normal(size=(20, 3))
    answers = [client.post(observation=x) for x in shown]
    assert answers == [(200, {"action": x}) for x in policy.compute_actions(shown).tolist()]
    assert {answer["action"] for _, answer in answers} == {0, 1}
    assert client.get("/health")["episodes_open"] == 0


def test_each_episode_keeps_its_memory_action_and_reward(saved_policy, served, connect):
    client = served(path := saved_policy(OPEN, OPEN, model=MEMORY))
    policy = rlcore.load_policy(path)

    def play(seed):
        own, rng = connect(client.url), np.random.default_rng(seed)
        state, action, reward = policy.get_initial_state(), None, None
        for step, obs in enumerate(rng.normal(size=(12, 2))):
            given = own.act(f"läuft/{seed}", step, obs, reward=reward)
            assert own.act(f"läuft/{seed}", step, obs, reward=reward) == given
            action, state, _ = policy.compute_single_action(obs, state, action, reward)
            np.testing.assert_allclose(given, action, atol=1e-4)
            reward = rng.normal()
        assert own.act(f"läuft/{seed}", 12, [0, 0], truncated=True) is None

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(play, range(16)))
    assert client.get("/health")["episodes_open"] == 0
    refusal(client.post(observation=[0, 0]), 400, "This policy has memory")
    client.act("a", 0, [0, 0])
    refusal(client.post(episode="a", step=1, observation=[0, 0]), 400, "reward is missing")


def test_requests_that_arrive_together_are_one_batch(saved_policy, served, connect):
    client = served(saved_policy())
    others = [connect(client.url) for _ in range(10)]
    for other in others:
        other.get("/health")
    here, there = socket.socketpair()
    with here, there:  # The server is held up while all of them send.
        client.service._server.loop.call_soon_threadsafe(lambda: (there.send(b"."), there.recv(1)))
        here.recv(1)
        for other in others:
            body = json.dumps({"observation": OBS}).encode()
            other.connection.request("POST", "/act", body, {"Content-Type": "application/json"})
        here.send(b".")
        assert [other.connection.getresponse().status for other in others] == [200] * 10
    health = client.get("/health")
    assert (health["requests"], health["batches"]) == (10, 1)


def test_a_bad_message_harms_no_other_in_its_batch(saved_policy):
    policy = rlcore.load_policy(saved_policy(OPEN, OPEN, model=MEMORY))
    good = [
        {"episode": x, "step": i, "observation": [i, 1], "reward": i} for i in (0, 1) for x in "ab"
    ]
    bad = [{"episode": "c", "step": 0, "observation": x} for x in ([1], [np.nan, 0], ["1", "2"])]
    bad.append(good[2] | {"observation": [[1, 2]]})
    clean = [message(**x) for x in good]
    Desk(policy, EpisodeTable(9, 9)).answer(clean)
    mixed = [message(**x) for x in (bad[0], *good[:2], *bad[1:], *good[2:], good[3])]
    (desk := Desk(policy, EpisodeTable(9, 9))).answer(mixed)
    assert [x.status for x in mixed] == [400, 200, 200, 400, 400, 400, 200, 200, 200]
    found = [json.loads(x.reply)["action"] for x in mixed if x.status == 200]
    expected = [json.loads(x.reply)["action"] for x in (*clean, clean[3])]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert {name: x.step for name, x in desk.table.open.items()} == {"a": 1, "b": 1}


def test_a_wrong_request_is_refused_by_its_cause_and_the_episode_goes_on(saved_policy, served):
    client = served(saved_policy())
    client.act("a", 0, OBS)
    for change, cause in [
        ({"observation": [0.1, 0.2]}, "shape (2,), but its space has (3,)"),
        ({"observation": [OBS]}, "shape (1, 3)"),
        ({"observation": 1}, "shape ()"),
        ({"observation": [0, [1], 2]}, "not numbers"),
        ({"observation": [0, None, 2]}, "not numbers"),
        ({"observation": {"a": 1}}, "not numbers"),
        ({"observation": ["0", "1", "2"]}, "not numbers"),
        ({"observation": [0, np.nan, 2]}, "holds NaN"),
        ({"observation": [0, 1e39, 2]}, "infinite"),
        ({"observation": [10**400]}, "too large"),
        ({"observation": None}, "observation is missing"),
        ({"rewrad": 1}, "Did you mean 'reward'"),
        ({"reward": np.nan}, "reward must be a finite number, not NaN"),
        ({"reward": 10**400}, "reward must be a finite number"),
        ({"reward": "1"}, "reward must be"),
        ({"episode": "b", "step": 0}, "step 0 has none"),
        ({"episode": 7}, "episode must be text"),
        ({"episode": "a" * 1001}, "at most 1,000"),
        ({"step": -1}, "step must be"),
        ({"step": 1.5}, "step must be"),
        ({"step": True}, "step must be"),
        ({"terminated": "false"}, "terminated must be true or false"),
        ({"truncated": [0]}, "truncated must be true or false"),
        ({"info": []}, "info must be an object"),
        ({"action_mask": [1, 1, 1]}, "has 2 discrete choices"),
        ({"action_mask": {"a": 1}}, "has 2 discrete choices"),
        ({"action_mask": [0, 0]}, "all zero"),
    ]:
        fields = {"episode": "a", "step": 1, "observation": OBS, "reward": 1} | change
        refusal(client.post(**fields), 400, cause)
    for body, cause in [
        (b"", "not JSON"),
        (b'{"observation": [0, nan, 1]}', "column 21"),
        (b'{"episode": "\xe9"}', "not JSON"),
        (b"[0, 1, 2]", "must be an object"),
        (b'{"step": 1, "step": 2}', "'step' is given twice"),
        (b'{"step": %b}' % (b"9" * 5000), "not JSON"),
        (b'{"info": {"a": %b%b}}' % (b"[" * 63, b"]" * 63), "more than 64 deep"),
        (b"[" * 500_000, "more than 64 deep"),
    ]:
        refusal(client.send(body), 400, cause)
    assert client.act("a", 1.0, OBS, terminated=0, info={"note": "[" * 200}) in (0, 1)
    assert client.get("/health")["episodes_open"] == 1
    text = json.dumps({"observation": OBS}, indent=1).replace("\n", "\r\n")
    answers = [client.send(text.encode(x)) for x in ("utf-8", "utf-8-sig", "utf-16")]
    assert answers == [client.post(observation=OBS)] * 3


def test_steps_come_in_order_and_none_after_the_end(saved_policy, served):
    client = served(saved_policy())
    refusal(client.post(episode="a", step=3, observation=OBS), 409, "is unknown at step 3")
    client.act("a", 0, OBS)
    client.act("a", 1, OBS)
    for step in (0, 3):
        refusal(client.post(episode="a", step=step, observation=OBS), 409, "its next step is 2")
    refusal(client.post(episode="a", step=1, observation=[0, 0, 0]), 409, "another observation")
    for _ in range(2):
        assert client.act("a", 2, OBS, terminated=True) is None
    refusal(client.post(episode="a", step=3, observation=OBS), 409, "ended at step 2")
    refusal(client.post(episode="a", step=2, observation=OBS), 409, "has ended")
    assert client.act("a", 0, OBS) in (0, 1)


def test_open_episodes_are_limited_and_silent_ones_make_room(saved_policy, served):
    client = served(saved_policy(), limit=2)
    client.act("a", 0, OBS)
    client.act("b", 0, OBS)
    refusal(client.post(episode="c", step=0, observation=OBS), 429, "2 episodes are open")
    client.act("a", 1, OBS)
    client.service.desk.table.open["b"].heard_at -= 301
    while not client.get("/health")["episodes_timed_out"]:
        time.sleep(0.02)
    refusal(client.post(episode="b", step=1, observation=OBS), 409, "silent for over 300 s")
    client.act("c", 0, OBS)
    client.act("a", 2, OBS)


def test_ended_and_abandoned_episodes_leave_a_bounded_trace(saved_policy):
    desk = Desk(rlcore.load_policy(saved_policy()), table := EpisodeTable(0, 1000))
    for first in range(0, 12_000, 1000):
        names = range(first, first + 1000)
        desk.answer(
            [message(episode=str(x), step=0, observation=OBS, terminated=x % 2) for x in names]
        )
        time.sleep(0.02)
        desk.sweep()
    assert (len(table.open), len(table._ended), desk.timed_out) == (0, REMEMBERED_ENDS, 6000)


def test_masks_are_obeyed_beside_and_within_the_observation(saved_policy, served):
    client = served(saved_policy(None, spaces.Discrete(4, start=10)), explore=True)
    for step, allowed in enumerate([0, 1, 2, 3] * 3):
        assert client.act("a", step, OBS, action_mask=np.arange(4) == allowed) == 10 + allowed
    assert client.act("a", 12, OBS, action_mask=[0] * 4, terminated=True) is None
    within = spaces.Dict({"action_mask": spaces.MultiBinary(3), "x": OPEN})
    client = served(saved_policy(within, spaces.Discrete(3), "within"), explore=True)
    for step in range(10):
        obs = {"action_mask": [1, 1, 0], "x": [0, 0]}
        assert client.act("a", step, obs, action_mask=[0, 1, 1]) == 1


def test_nests_are_objects_and_lists_both_ways(saved_policy, served):
    actions = spaces.Dict(
        {3: spaces.MultiDiscrete([2, 3]), 5: spaces.Tuple([spaces.Box(0, 9, (1,))])}
    )
    client, obs = served(path := saved_policy(NEST, actions)), {"arm": [[1, 2], -1], "on": [0, 1]}
    expected = rlcore.load_policy(path).compute_single_action(obs)
    assert client.act("a", 0, obs) == {"3": expected[3].tolist(), "5": [expected[5][0].tolist()]}
    for change, cause in [
        ({"arm": [[1, 2]]}, "observation['arm'] must be a list of 2 parts"),
        ({"arm": [[1, 2], 2]}, "holds 2, outside its space's -1 to 1"),
        ({"arm": [[1, 2], 0.5]}, "holds 0.5"),
        ({"no": [0, 1]}, "unknown part 'no'"),
    ]:
        refusal(client.post(observation=obs | change), 400, cause)
    refusal(client.post(observation={"on": [0, 1]}), 400, "observation['arm'][0] is missing")
    refusal(client.post(observation=[1]), 400, "must be an object with arm, on")
    picky = served(saved_policy(NEST, None, "picky", observation_keys=["on"]))
    assert picky.act("a", 0, obs) in (0, 1)


@pytest.mark.parametrize(
    "space",
    [
        NEST,
        spaces.Box(np.float32([-4.8, -np.inf]), np.float32([4.8, 0])),
        spaces.Box(0, 255, (2, 2, 3), np.uint8),
        spaces.Box(-1, 1, (), np.float64),
        spaces.Box(-5, 5, (2,), np.int64),
        spaces.MultiDiscrete([[2, 3]], start=[[1, -1]]),
        spaces.MultiBinary([2, 3]),
        spaces.Sequence(OPEN, stack=True),
        spaces.Graph(OPEN, None),
        spaces.Graph(OPEN, spaces.Discrete(2)),
    ],
)
def test_a_space_is_written_as_strict_json_and_read_back(space):
    found = read_space(json.loads(json.dumps(write_space(space), allow_nan=False)), "x")
    assert (found, found.dtype) == (space, space.dtype)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("Discrete(2)", "x must be like"),
        ({"type": "box"}, "Did you mean 'Box'"),
        ({"type": "Discrete"}, "needs 'n'"),
        ({"type": "Discrete", "n": 2.5}, "whole numbers"),
        ({"type": "Discrete", "n": 0}, "1 or more"),
        ({"type": "Box", "low": 0, "high": 1}, "needs 'shape'"),
        ({"type": "Box", "low": 2, "high": 1, "shape": [1]}, "x is no Box"),
        ({"type": "Box", "low": [0, 0], "shape": [3]}, "have the shape"),
        ({"type": "Box", "shape": [10**7, 10**7]}, "The bounds of x"),
        ({"type": "Tuple", "spaces": [{"type": "Box", "shap": [1]}]}, "x.0 has the unknown key"),
    ],
)
def test_a_wrong_space_is_refused_by_its_setting(written, cause):
    with pytest.raises(rlcore.ConfigError, match=cause):
        read_space(written, "x")


def test_the_server_describes_itself(saved_policy, served):
    client = served(saved_policy())
    assert client.get("/spaces") == {
        "observation_space": {"type": "Box", "low": -1, "high": 1, "shape": [3]},
        "action_space": {"type": "Discrete", "n": 2},
    }
    assert client.get("/health")["status"] == "ok"
    act = client.get("/openapi.json")["paths"]["/act"]["post"]
    fields = act["requestBody"]["content"]["application/json"]["schema"]["properties"]
    assert fields["observation"]["maxItems"] == 3
    page = client.get("/docs")
    assert all(f"<td>{name}</td>" in page for name in [*fields, *act["responses"]])
    refusal(client.send(None, method="GET"), 405, "/act takes POST")
    refusal(client.send(b"{}", path="/predict"), 404, "POST /act")


def test_a_web_page_cannot_call_it(saved_policy, served):
    client, body = served(saved_policy()), json.dumps({"observation": OBS}).encode()
    for host in ("page.invalid", "localhost.page.invalid:80", "127.0.0.1.page.invalid", ""):
        refusal(client.send(body, {"Host": host}), 403, "Host")
        refusal(client.send(None, {"Host": host}, "GET", "/spaces"), 403, "Host")
    for kind in ("text/plain", "application/x-www-form-urlencoded", "text/plain; application/json"):
        refusal(client.send(body, {"Content-Type": kind}), 415, "Content-Type")
    for method in ("POST", "OPTIONS"):
        refusal(client.send(body, {"Origin": "http://localhost:3000"}, method), 403, "web page")
    for host in ("LOCALHOST:8000", "[::1]:8000", "127.0.0.1"):
        headers = {"Host": host, "Content-Type": "Application/JSON; charset=utf-8"}
        assert client.send(body, headers)[0] == 200


def raw(client, headers, body=b""):
    """The first answer to a request that no library has tidied."""
    with socket.create_connection(("127.0.0.1", client.connection.port), 20) as connection:
        start = b"POST /act HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        connection.sendall(start + headers + b"\r\n\r\n" + body)
        return connection.recv(4096).decode(errors="replace")


def test_a_body_past_the_limit_is_refused_before_it_is_sent(saved_policy, served, monkeypatch):
    client, limit = served(saved_policy()), 2**20 + 3 * 32
    assert "limit of 1,048,672 bytes" in raw(client, b"Content-Length: %d" % (limit + 1))
    asking = b"Expect: 100-continue\r\nContent-Length: %d"
    assert " 413 " in raw(client, asking % (limit + 1))
    assert " 100 " in raw(client, asking % limit)
    chunk = b"%x\r\n" % (2 * limit) + b" " * (limit + 1)
    assert " 413 " in raw(client, b"Transfer-Encoding: chunked", chunk)
    assert client.send(json.dumps({"observation": OBS}).encode().ljust(limit))[0] == 200
    monkeypatch.setattr(server, "BODY_TIMEOUT_S", 0.05)
    assert " 408 " in raw(client, b"Content-Length: 9", b"{")
    monkeypatch.setattr(server, "MAX_WAITING", 0)
    refusal(client.post(observation=OBS), 429, "wait already")


def test_with_a_token_every_path_needs_it_and_no_log_shows_it(
    saved_policy, served, monkeypatch, caplog, capfd
):
    monkeypatch.setenv("RLCORE_TOKEN", "open-sesame")
    caplog.set_level("DEBUG")
    client, body = served(saved_policy()), json.dumps({"observation": OBS}).encode()
    for sent in ("", "Bearer open", "Bearer open-sesamé", "Basic open-sesame", "open-sesame"):
        refusal(client.send(body, {"Authorization": sent}), 401, "RLCORE_TOKEN")
    for path in ("/health", "/spaces", "/docs", "/openapi.json"):
        refusal(client.send(None, (), "GET", path), 401, "RLCORE_TOKEN")
    assert client.send(body, {"Authorization": "Bearer open-sesame"})[0] == 200
    assert " 400 " in raw(client, b"Authorization : Bearer open-sesame")
    assert "sesame" not in caplog.text + "".join(capfd.readouterr())


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "plant.invalid", "localhost.invalid"])
def test_any_other_address_needs_a_token(host, monkeypatch):
    """Nothing listens here: `Access` only decides."""
    monkeypatch.setenv("RLCORE_TOKEN", " ")
    with pytest.raises(rlcore.ConfigError, match="RLCORE_TOKEN"):
        Access(host, 0)
    monkeypatch.setenv("RLCORE_TOKEN", "open-sesame")
    Access(host, 0).check({"Host": "plant.invalid", "Authorization": "Bearer open-sesame"})
    with pytest.raises(Exception, match="Bearer <token>"):
        Access(host, 0).check({"Host": "plant.invalid"})
