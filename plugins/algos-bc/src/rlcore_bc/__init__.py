"""Behaviour cloning for rlcore. The names in `__all__` are public; the modules are not."""

from typing import TYPE_CHECKING

from rlcore import lazy_exports

__all__ = ["BC", "DEFAULT_CONFIG", "BCAgent", "BCTrainer"]

if TYPE_CHECKING:
    from rlcore_bc.algorithm import BC, DEFAULT_CONFIG, BCAgent, BCTrainer
else:
    __getattr__ = lazy_exports(__name__, dict.fromkeys(__all__, ".algorithm"))
