"""What plugin authors build on: the interfaces, and the parts that the core offers to fill them."""

from rlcore._base.lazy import facade as _facade

__all__, __getattr__, __dir__ = _facade(__name__, __file__)
