"""Behaviour cloning and MARWIL for rlcore. The names in `__all__` are public; the modules are not.

BC is `config.py`, `loss.py`, `optimizer.py` and `algorithm.py`, and `marwil.py` builds on it.
`datasets/` reads and writes the formats, `feeding/` turns a dataset into batches, and `record.py`
is the command.
"""

from typing import TYPE_CHECKING

from rlcore import lazy_exports

__all__ = [
    "BC",
    "DEFAULT_CONFIG",
    "MARWIL",
    "MARWIL_DEFAULT_CONFIG",
    "BCAgent",
    "BCTrainer",
    "MARWILTrainer",
]

if TYPE_CHECKING:
    from rlcore_bc.algorithm import BC, DEFAULT_CONFIG, BCAgent, BCTrainer
    from rlcore_bc.marwil import MARWIL, MARWIL_DEFAULT_CONFIG, MARWILTrainer
else:
    __getattr__ = lazy_exports(
        __name__, {x: ".marwil" if "MARWIL" in x else ".algorithm" for x in __all__}
    )
