"""SAC and TD3 for rlcore. The names in `__all__` are public; the modules are not."""

from typing import TYPE_CHECKING

from rlcore import lazy_exports

__all__ = ["DEFAULT_CONFIG", "SAC", "TD3", "TD3_DEFAULT_CONFIG", "SACTrainer", "TD3Trainer"]

if TYPE_CHECKING:
    from rlcore_sac.algorithm import (
        DEFAULT_CONFIG,
        SAC,
        TD3,
        TD3_DEFAULT_CONFIG,
        SACTrainer,
        TD3Trainer,
    )
else:
    __getattr__ = lazy_exports(__name__, dict.fromkeys(__all__, ".algorithm"))
