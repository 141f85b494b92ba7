"""Behaviour cloning for rlcore. The names in `__all__` are public; the modules are not.

The algorithm is `config.py`, `loss.py`, `optimizer.py` and `algorithm.py`. `datasets/` reads and
writes the formats, `feeding/` turns a dataset into batches, and `record.py` is the command.
"""

from typing import TYPE_CHECKING

from rlcore import lazy_exports

__all__ = ["BC", "DEFAULT_CONFIG", "BCAgent", "BCTrainer"]

if TYPE_CHECKING:
    from rlcore_bc.algorithm import BC, DEFAULT_CONFIG, BCAgent, BCTrainer
else:
    __getattr__ = lazy_exports(__name__, dict.fromkeys(__all__, ".algorithm"))
