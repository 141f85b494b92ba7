"""SAC for rlcore. The names in `__all__` are public; the modules are not."""

from typing import TYPE_CHECKING

from rlcore import lazy_exports

__all__ = ["DEFAULT_CONFIG", "SAC", "SACTrainer"]

if TYPE_CHECKING:
    from rlcore_sac.algorithm import DEFAULT_CONFIG, SAC, SACTrainer
else:
    __getattr__ = lazy_exports(__name__, dict.fromkeys(__all__, ".algorithm"))
