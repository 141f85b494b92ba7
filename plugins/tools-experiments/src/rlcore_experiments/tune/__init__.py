"""`rlcore.tune`: Ray Tune, with every installed algorithm as a trainable.

The names in `__all__` are public. Ray Tune's other names (`loguniform`, `TuneConfig`, `schedulers`
and so on) are here too, and import Ray when they are first used.
"""

from typing import Any

from rlcore import register_env
from rlcore_experiments.tune._run import import_ray_tune as _import_ray_tune, run
from rlcore_experiments.tune._space import grid_search, sample_from
from rlcore_experiments.tune._tuner import Tuner

__all__ = ["Tuner", "grid_search", "register_env", "run", "sample_from"]

_WITHHELD = ("run_experiments", "Experiment")
"""They would start a Ray that is not private, and look the algorithm up in RLlib."""


def __getattr__(name: str) -> Any:
    if name in _WITHHELD:
        raise AttributeError(f"rlcore.tune has no {name}. Use tune.run or tune.Tuner.")
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_import_ray_tune(), name)
