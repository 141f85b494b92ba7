"""A testing kit for plugins: small environments with known answers, and ready checks.

It also gives pytest two fixtures. A test that takes `backend` runs once for each installed backend,
and one that takes `framework` runs for those that have convolutions.
"""

from rlcore._base.lazy import facade as _facade

__all__, __getattr__, __dir__ = _facade(__name__, __file__)
