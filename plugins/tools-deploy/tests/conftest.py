"""Servers on loopback, and clients for them."""

import http.client
import json
import re
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import numpy as np
import pytest

import rlcore
from rlcore.testing import RandomEnv
from rlcore_deploy.protocol.access import Access
from rlcore_deploy.protocol.episodes import EpisodeTable
from rlcore_deploy.serving.recording import Recording
from rlcore_deploy.serving.service import Service


def plain(value):
    return value.tolist()


class Client:
    def __init__(self, url):
        self.url = url
        self.connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)

    def send(self, body, headers=(), method="POST", path="/act"):
        headers = {"Content-Type": "application/json", **dict(headers)}
        self.connection.request(method, path, body, headers)
        response = self.connection.getresponse()
        text = response.read().decode()
        is_json = response.headers["Content-Type"].startswith("application/json")
        return response.status, json.loads(text) if is_json else text

    def post(self, **fields):
        return self.send(json.dumps(fields, default=plain).encode())

    def get(self, path):
        status, answer = self.send(None, method="GET", path=path)
        assert status == 200, answer
        return answer

    def act(self, episode, step, observation, **fields):
        fields = {"episode": episode, "step": step, "observation": observation} | fields
        status, answer = self.post(**{"reward": 0} | fields)
        assert status == 200, answer
        return answer["action"]


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("RLCORE_TOKEN", raising=False)


@pytest.fixture
def connect():
    """A client for a URL, or for the command that is about to print one."""
    with ExitStack() as stack:

        def connect(target, stream="stdout"):
            if not isinstance(target, str):
                said = (re.search(r"http://[\d.:]+", line) for line in getattr(target, stream))
                found = next(filter(None, said), None)
                assert found, target.communicate()
                target = found[0]
            client = Client(target)
            stack.callback(client.connection.close)
            return client

        yield connect


@pytest.fixture
def saved_policy(tmp_path):
    """A checkpoint whose weights are large and random, so that every input shows in its actions."""

    def save(observations=None, actions=None, name="policy", **config):
        spaces = {"observation_space": observations, "action_space": actions}
        config = {"framework": "numpy", "seed": 0, "env_config": spaces} | config
        with rlcore.build("PPO", config, RandomEnv) as trainer:
            policy, rng = trainer.get_policy(), np.random.default_rng(0)
            weights = policy.get_weights()
            policy.set_weights(
                {k: x + rng.normal(0, 0.1, x.shape) * (x.ndim == 2) for k, x in weights.items()}
            )
            return trainer.save(tmp_path / name)

    pytest.importorskip("rlcore_ppo")
    return save


@pytest.fixture
def served(connect):
    """What `rlcore serve` runs, in this process. Its client has the `service`."""
    with ExitStack() as stack:

        def serve(path, timeout=300, limit=100, record=None, explore=False):
            policy, access = rlcore.load_policy(path), Access("127.0.0.1", 0)
            policy.explores, recording = explore, record and Recording(record, policy)
            service = Service(policy, access, EpisodeTable(timeout, limit), recording)
            client = connect(access.url)
            client.service = stack.enter_context(closing(service))
            return client

        yield serve
