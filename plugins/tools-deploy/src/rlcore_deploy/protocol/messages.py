"""The body of one request to /act, checked as far as that needs no policy and no episode."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlcore.api import suggest

MAX_DEPTH, MAX_ID_LENGTH = 64, 1000
FIELDS = dict.fromkeys(
    "episode step observation reward terminated truncated action_mask info".split()
).keys()
_LARGEST_REWARD = 3e38
_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


class Refusal(Exception):
    """Why a request gets no action. It has changed nothing."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status, self.body = status, json.dumps({"error": cause}).encode()


@dataclass(slots=True, eq=False)
class Message:
    """`reward`, `terminated`, `truncated` and `info` belong to the action before."""

    episode: str | None
    step: int | None
    observation: Any
    reward: float | None
    terminated: bool
    truncated: bool
    action_mask: Any
    info: dict[str, Any] | None
    status: int = 200
    reply: bytes = b""
    """Empty until it is answered."""

    def refuse(self, refusal: Refusal) -> None:
        self.status, self.reply = refusal.status, refusal.body


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        ((twice, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise Refusal(400, f"{twice!r:.80} is given twice.")
    return found


_decode = json.JSONDecoder(object_pairs_hook=_object).decode


def _parsed(body: bytes) -> Any:
    try:
        text = body.decode(json.detect_encoding(body))
        if len(text) > 2 * MAX_DEPTH:
            _check_depth(text)
        return _decode(text)
    except ValueError as error:
        raise Refusal(400, f"The body is not JSON: {error}.") from None


def _check_depth(text: str) -> None:
    if text.count("[") + text.count("{") > MAX_DEPTH:
        steps = _STRING.sub("", text).encode("ascii", "ignore").translate(_STEPS, _NOT_BRACKETS)
        # The sum passes the limit long before it can overflow.
        if np.frombuffer(steps, np.int8).cumsum(dtype=np.int8).max(initial=0) > MAX_DEPTH:
            raise Refusal(400, f"The body is nested more than {MAX_DEPTH} deep.")


def _wrong(field: str, value: Any, wanted: str) -> Refusal:
    return Refusal(400, f"{field} must be {wanted}, not {json.dumps(value):.80}.")


def read_message(body: bytes) -> Message:
    """A field that is null counts as left out."""
    given = _parsed(body)
    if type(given) is not dict:
        raise _wrong("The body", given, 'an object such as {"observation": [0.1, 2.0]}')
    if not given.keys() <= FIELDS:
        name = next(key for key in given if key not in FIELDS)[:80]
        known = f"The fields are {', '.join(FIELDS)}.{suggest(name, FIELDS)}"
        raise Refusal(400, f"Unknown field {name!r}. {known}")
    episode, step, observation, reward, terminated, truncated, mask, info = map(given.get, FIELDS)
    if observation is None:
        raise Refusal(
            400, "observation is missing. Every request needs one, an episode's last too."
        )
    if episode is not None and (type(episode) is not str or len(episode) > MAX_ID_LENGTH):
        raise _wrong("episode", episode, f"text of at most {MAX_ID_LENGTH:,} characters")
    if type(step) is float and step.is_integer():  # Some languages have only one kind of number.
        step = int(step)
    if step is not None and (type(step) is not int or not 0 <= step < 2**63):
        raise _wrong("step", step, "a whole number, from 0")
    if reward is not None:
        if type(reward) not in (float, int) or not abs(reward) < _LARGEST_REWARD:
            raise _wrong("reward", reward, "a finite number")
        reward = float(reward)
    if terminated not in (None, False, True):
        raise _wrong("terminated", terminated, "true or false")
    if truncated not in (None, False, True):
        raise _wrong("truncated", truncated, "true or false")
    if info is not None and type(info) is not dict:
        raise _wrong("info", info, "an object")
    ended = bool(terminated), bool(truncated)
    return Message(episode, step, observation, reward, *ended, mask, info)
