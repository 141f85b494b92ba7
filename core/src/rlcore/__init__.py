"""rlcore: distributed reinforcement learning, with algorithms and frameworks as plugins.

The public names are those in the `__all__` of this module, `rlcore.api` (for plugin authors),
`rlcore.tune` and `rlcore.testing`. Everything else is private and may change.
"""

from typing import TYPE_CHECKING

from rlcore._errors import (
    CheckpointError,
    ConfigError,
    EnvError,
    Error,
    NonFiniteError,
    RunError,
    WorkerError,
)
from rlcore._lazy import lazy_exports

__version__ = "0.1.0"

if TYPE_CHECKING:
    from rlcore._checkpoints.loaded_policy import load_policy
    from rlcore._envs.factory import EnvContext
    from rlcore._plugins.hooks import hookimpl
    from rlcore._plugins.registration import ModelCatalog, register_algorithm, register_env
    from rlcore._remote.runtime import init, shutdown
    from rlcore._sampling.callbacks import Callbacks
    from rlcore._sampling.episodes import Episode
    from rlcore._training.run import run
    from rlcore._training.trainer import Trainer, build, restore
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "Callbacks": "._sampling.callbacks",
            "Episode": "._sampling.episodes",
            "EnvContext": "._envs.factory",
            "ModelCatalog": "._plugins.registration",
            "Trainer": "._training.trainer",
            "build": "._training.trainer",
            "restore": "._training.trainer",
            "run": "._training.run",
            "load_policy": "._checkpoints.loaded_policy",
            "init": "._remote.runtime",
            "shutdown": "._remote.runtime",
            "register_env": "._plugins.registration",
            "register_algorithm": "._plugins.registration",
            "hookimpl": "._plugins.hooks",
        },
    )

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Callbacks",
    "CheckpointError",
    "ConfigError",
    "EnvContext",
    "EnvError",
    "Episode",
    "Error",
    "ModelCatalog",
    "NonFiniteError",
    "RunError",
    "Trainer",
    "WorkerError",
    "build",
    "hookimpl",
    "init",
    "lazy_exports",
    "load_policy",
    "register_algorithm",
    "register_env",
    "restore",
    "run",
    "shutdown",
]
