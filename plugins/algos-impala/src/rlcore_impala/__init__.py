"""IMPALA and APPO for rlcore. The names in `__all__` are public; the modules are not."""

from typing import TYPE_CHECKING

from rlcore import lazy_exports

__all__ = [
    "APPO",
    "APPO_DEFAULT_CONFIG",
    "DEFAULT_CONFIG",
    "IMPALA",
    "APPOTrainer",
    "ImpalaTrainer",
]

if TYPE_CHECKING:
    from rlcore_impala.algorithm import DEFAULT_CONFIG, IMPALA, ImpalaTrainer
    from rlcore_impala.appo import APPO, APPO_DEFAULT_CONFIG, APPOTrainer
else:
    __getattr__ = lazy_exports(
        __name__, {x: ".appo" if "APPO" in x else ".algorithm" for x in __all__}
    )
