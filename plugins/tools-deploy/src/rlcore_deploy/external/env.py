"""What `env: external` makes: a description of the clients' simulator, and where to listen."""

import math
from collections.abc import Mapping
from typing import Any, NoReturn

import gymnasium

from rlcore import ConfigError
from rlcore.api import suggest
from rlcore_deploy.protocol.access import HOST, PORT, TOKEN
from rlcore_deploy.protocol.episodes import MAX_EPISODES, TIMEOUT_S
from rlcore_deploy.protocol.spaces import read_space

_SPACES = ("observation_space", "action_space")
_KEYS = (*_SPACES, "port", "host", "episode_timeout_s", "max_episodes")


def _number(
    config: Mapping[str, Any], key: str, default: float, least: float, most: float
) -> float:
    value: float = config.get(key, default)
    is_whole = isinstance(default, int)
    if type(value) not in (int, float) or not least <= value <= most or (is_whole and value % 1):
        kind = "a whole number" if is_whole else "a number"
        span = f"from {least:g} " + (f"to {most:g}" if most < math.inf else "on")
        raise ConfigError(f"env_config.{key} must be {kind} {span}, not {value!r}.")
    return value


class External(gymnasium.Env[Any, Any]):
    """It is never stepped: `ExternalSource` takes it over."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        for key in (key for key in config if key not in _KEYS):
            hint = suggest(str(key), _KEYS) or f" A token goes into the variable {TOKEN}." * (
                "token" in str(key).lower()
            )
            raise ConfigError(
                f"env_config.{key} is unknown. The environment external takes "
                f"{', '.join(_KEYS)}.{hint}"
            )
        for key in (key for key in _SPACES if key not in config):
            raise ConfigError(
                f"The environment external needs env_config.{key}, such as "
                "{type: Box, low: -1, high: 1, shape: [2]} or {type: Discrete, n: 2}."
            )
        self.observation_space, self.action_space = (
            read_space(config[key], f"env_config.{key}") for key in _SPACES
        )
        self.host = config.get("host", HOST)
        if not isinstance(self.host, str):
            raise ConfigError(f"env_config.host must be text such as {HOST}, not {self.host!r}.")
        self.port = int(_number(config, "port", PORT, 0, 65535))
        self.timeout_s = _number(config, "episode_timeout_s", TIMEOUT_S, 0.01, math.inf)
        self.max_episodes = int(_number(config, "max_episodes", MAX_EPISODES, 1, math.inf))

    def reset(self, **_: Any) -> NoReturn:
        raise ConfigError(
            "The clients of the environment external step it themselves, so it takes no wrappers "
            "and no vectorization_mode. Make those changes in the client."
        )
