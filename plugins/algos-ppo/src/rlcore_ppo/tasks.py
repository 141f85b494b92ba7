"""The defaults that differ for grids and for short games."""

from typing import Any

from rlcore.api import Settings, Spaces

TUNED_TOGETHER = (
    ("gamma", "lambda"),
    ("lr", "lr_halved_at", "lr_schedule"),
    ("train_batch_size", "sgd_minibatch_size", "num_sgd_iter"),
    ("model.fcnet_hiddens", "model.fcnet_activation"),
)
_SHORT = range(10, 101)
"""Time limits under the default discount's horizon. Below them, a discount to match is drastic."""


def defaults_for(settings: Settings, spaces: Spaces) -> dict[str, Any]:
    is_plain, teams = settings.model.is_plain, settings.multiagent
    is_short = spaces.max_cycles in _SHORT and not (teams.self_play or settings.env_schedule)
    found: dict[str, Any] = {}
    if is_short:
        # A value that looks far past the limit rests on its own guesses, which drown the rewards.
        found |= {"gamma": 1 - 1 / spaces.max_cycles, "lambda": 0.8}
    if is_plain and spaces.observations.has_grid_filters:
        found |= {"model.fcnet_hiddens": [128], "model.fcnet_activation": "relu"}
        found |= {"model.layer_norm": True, "lr": 1e-3}
        found |= {"train_batch_size": 2048, "sgd_minibatch_size": 256, "num_sgd_iter": 3}
    elif is_plain and is_short:
        found |= {"lr": 2e-3, "lr_halved_at": 500_000}
        found |= {"train_batch_size": 2048, "sgd_minibatch_size": 256, "num_sgd_iter": 6}
        if spaces.central_size:
            # On one agent's observation alone, a value cannot tell a good message from good luck.
            found["multiagent.central_critic"] = "observations"
    return found
