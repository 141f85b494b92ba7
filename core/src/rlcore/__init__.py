"""rlcore: distributed reinforcement learning, with algorithms and frameworks as plugins.

The public names are those in the `__all__` of this module, `rlcore.api` (for plugin authors),
`rlcore.tools`, `rlcore.tune` and `rlcore.testing`. Everything else is private and may change.
"""

from rlcore._base.lazy import facade as _facade

__version__ = "0.1.0"
__all__, __getattr__, __dir__ = _facade(__name__, __file__)
