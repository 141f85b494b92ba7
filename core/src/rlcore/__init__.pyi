from rlcore._actors.runtime import init as init, shutdown as shutdown
from rlcore._base.errors import (
    CheckpointError as CheckpointError,
    ConfigError as ConfigError,
    EnvError as EnvError,
    Error as Error,
    NonFiniteError as NonFiniteError,
    RunError as RunError,
    WorkerError as WorkerError,
)
from rlcore._base.lazy import lazy_exports as lazy_exports
from rlcore._config.addons import register_addon as register_addon
from rlcore._config.names import (
    ModelCatalog as ModelCatalog,
    register_algorithm as register_algorithm,
    register_env as register_env,
    register_part as register_part,
)
from rlcore._envs.factory import EnvContext as EnvContext
from rlcore._plugins.hooks import hookimpl as hookimpl
from rlcore._training.loading import load_policy as load_policy
from rlcore._training.run import run as run
from rlcore._training.trainer import Trainer as Trainer, build as build, restore as restore
from rlcore.interfaces.episodes import Callbacks as Callbacks, Episode as Episode

__all__: list[str]
__version__: str
