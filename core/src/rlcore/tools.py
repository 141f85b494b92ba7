"""What tools build on: commands' extensions, launchers, readers of run folders and dialects."""

from rlcore._base.lazy import facade as _facade

__all__, __getattr__, __dir__ = _facade(__name__, __file__)
