"""Learning from logs, for rlcore. The names in `__all__` are public; the modules are not.

BC is `config.py`, `loss.py`, `optimizer.py` and `algorithm.py`, and `marwil.py` builds on it.
`offline/` has IQL and TD3BC, `addon.py` gives logs to SAC, TD3 and DQN, and `estimating/` rates a
policy. `datasets/` reads and writes the formats, `feeding/` turns a dataset into batches, and
`record.py` is a command.
"""

from typing import TYPE_CHECKING

from rlcore import lazy_exports

__all__ = [
    "BC",
    "DEFAULT_CONFIG",
    "IQL",
    "IQL_DEFAULT_CONFIG",
    "MARWIL",
    "MARWIL_DEFAULT_CONFIG",
    "TD3BC",
    "TD3BC_DEFAULT_CONFIG",
    "BCAgent",
    "BCTrainer",
    "IQLTrainer",
    "MARWILTrainer",
    "TD3BCTrainer",
    "estimate",
]
_MODULES = {
    "MARWIL": ".marwil",
    "IQL": ".offline.iql",
    "TD3BC": ".offline.td3bc",
    "estimate": ".estimating.estimates",
}

if TYPE_CHECKING:
    from rlcore_bc.algorithm import BC, DEFAULT_CONFIG, BCAgent, BCTrainer
    from rlcore_bc.estimating.estimates import estimate
    from rlcore_bc.marwil import MARWIL, MARWIL_DEFAULT_CONFIG, MARWILTrainer
    from rlcore_bc.offline.iql import IQL, IQL_DEFAULT_CONFIG, IQLTrainer
    from rlcore_bc.offline.td3bc import TD3BC, TD3BC_DEFAULT_CONFIG, TD3BCTrainer
else:
    __getattr__ = lazy_exports(
        __name__,
        {x: next((m for k, m in _MODULES.items() if k in x), ".algorithm") for x in __all__},
    )
