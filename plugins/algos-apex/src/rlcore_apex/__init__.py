"""DQN, Ape-X, R2D2 and PQN for rlcore. The names in `__all__` are public; the modules are not."""

from typing import TYPE_CHECKING

from rlcore import lazy_exports

__all__ = [
    "APEX",
    "DEFAULT_CONFIG",
    "DQN",
    "DQN_DEFAULT_CONFIG",
    "PQN",
    "PQN_DEFAULT_CONFIG",
    "R2D2",
    "R2D2_DEFAULT_CONFIG",
    "ApexTrainer",
    "DQNTrainer",
    "PQNTrainer",
    "R2D2Trainer",
]

if TYPE_CHECKING:
    from rlcore_apex.algorithm import (
        APEX,
        DEFAULT_CONFIG,
        DQN,
        DQN_DEFAULT_CONFIG,
        R2D2,
        R2D2_DEFAULT_CONFIG,
        ApexTrainer,
        DQNTrainer,
        R2D2Trainer,
    )
    from rlcore_apex.pqn import PQN, PQN_DEFAULT_CONFIG, PQNTrainer
else:
    __getattr__ = lazy_exports(
        __name__, {x: ".pqn" if "PQN" in x else ".algorithm" for x in __all__}
    )
