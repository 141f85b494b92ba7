"""CartPole-v1 as a simulator that owns its loop, for `--env external` and `rlcore serve` alike.

It needs the standard library alone. It prints each episode's return, and ends once the server has
been gone for --patience seconds.
"""

import argparse
import http.client
import itertools
import json
import math
import os
import random
import sys
import time
import uuid
from typing import Any
from urllib.parse import urlsplit


class Client:
    def __init__(self, url: str, patience: float) -> None:
        self._url, self._patience, self._was_answered = url, patience, False
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc)
        self._headers = {"Content-Type": "application/json"}
        if token := os.environ.get("RLCORE_TOKEN"):
            self._headers["Authorization"] = f"Bearer {token}"

    def _post(self, body: bytes) -> tuple[int, bytes]:
        try:
            self._connection.request("POST", "/act", body, self._headers)
            response = self._connection.getresponse()
            return response.status, response.read()
        except (OSError, http.client.HTTPException):
            self._connection.close()
            return 503, b""

    def act(self, **message: Any) -> Any:
        """The answer, or None if the server no longer has the episode, as after a restart.

        A step that is sent twice counts once, so it is always safe to send it again.
        """
        for _ in range(1 + int(10 * self._patience)):
            status, answer = self._post(json.dumps(message).encode())
            self._was_answered |= status == 200
            if status in (200, 409):
                return json.loads(answer) if status == 200 else None
            if status not in (429, 503):
                raise RuntimeError(f"{status} {answer.decode()}")
            time.sleep(0.1)
        print(f"No answer from {self._url}", file=sys.stderr)
        sys.exit(0 if self._was_answered else 1)


def advance(observation: list[float], action: int) -> list[float]:
    """Barto, Sutton and Anderson's (1983) cart and pole, with Gymnasium's constants."""
    x, speed, angle, spin = observation
    sin, cos = math.sin(angle), math.cos(angle)
    push = ((10 if action == 1 else -10) + 0.05 * spin**2 * sin) / 1.1
    turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
    gain = push - 0.05 * turn * cos / 1.1
    return [x + 0.02 * speed, speed + 0.02 * gain, angle + 0.02 * spin, spin + 0.02 * turn]


def play_episode(client: Client) -> None:
    episode, step = str(uuid.uuid4()), 0
    observation = [random.uniform(-0.05, 0.05) for _ in range(4)]
    answer = client.act(episode=episode, step=step, observation=observation)
    while answer and answer["action"] is not None:
        observation, step = advance(observation, answer["action"]), step + 1
        answer = client.act(
            episode=episode,
            step=step,
            observation=observation,
            reward=1,
            terminated=abs(observation[0]) > 2.4 or abs(observation[2]) > math.pi / 15,
            truncated=step == 500,
        )
    if answer:
        print(step, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--episodes", type=int)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--patience", type=float, default=10)
    flags = parser.parse_args()
    random.seed(flags.seed)
    client = Client(flags.url, flags.patience)
    for _ in itertools.islice(itertools.count(), flags.episodes):
        play_episode(client)
