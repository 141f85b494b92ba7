"""DQN, Ape-X and R2D2 for rlcore. The names in `__all__` are public; the modules are not."""

from typing import TYPE_CHECKING

from rlcore import lazy_exports

__all__ = [
    "APEX",
    "DEFAULT_CONFIG",
    "DQN",
    "DQN_DEFAULT_CONFIG",
    "R2D2",
    "R2D2_DEFAULT_CONFIG",
    "ApexTrainer",
    "DQNTrainer",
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
else:
    __getattr__ = lazy_exports(__name__, dict.fromkeys(__all__, ".algorithm"))
