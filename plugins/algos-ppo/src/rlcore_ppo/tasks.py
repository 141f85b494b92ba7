"""The defaults that differ for grids and for short games.

They come in groups that were chosen together. Where one of a group was changed, the others stay.
"""

from collections.abc import Iterator
from typing import Any

from rlcore.api import Settings, Spaces

_SHORT = range(10, 101)
"""Time limits under the default discount's horizon. Below them, a discount to match is drastic."""


def _groups(settings: Settings, spaces: Spaces) -> Iterator[dict[str, Any]]:
    is_plain, teams = settings.model.is_plain, settings.multiagent
    is_short = spaces.max_cycles in _SHORT and not (teams.self_play or settings.env_schedule)
    if is_short:
        # A value that looks far past the limit rests on its own guesses, which drown the rewards.
        yield {"gamma": 1 - 1 / spaces.max_cycles, "lambda": 0.8}
    if is_plain and spaces.observations.has_grid_filters:
        yield {"model.fcnet_hiddens": [128], "model.fcnet_activation": "relu"}
        yield {"model.layer_norm": True}
        yield {"lr": 1e-3}
        yield {"train_batch_size": 2048, "sgd_minibatch_size": 256, "num_sgd_iter": 3}
    elif is_plain and is_short:
        yield {"lr": 2e-3, "lr_halved_at": 500_000, "lr_schedule": None}
        yield {"train_batch_size": 2048, "sgd_minibatch_size": 256, "num_sgd_iter": 6}
        if spaces.central_size:
            # On one agent's observation alone, a value cannot tell a good message from good luck.
            yield {"multiagent.central_critic": "observations"}


def _flat(config: dict[str, Any]) -> dict[str, Any]:
    inner = {f"{g}.{key}": x for g in ("model", "multiagent") for key, x in config[g].items()}
    return config | inner


def defaults_for(settings: Settings, spaces: Spaces) -> dict[str, Any]:
    if not (offered := list(_groups(settings, spaces))):
        return {}
    now, usual = _flat(settings.to_dict()), _flat(settings.defaults())
    groups = [x for x in offered if all(now[key] == usual[key] for key in x)]
    return {key: value for group in groups for key, value in group.items()}
