"""What a run is to be, before anything is built."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlcore._base.errors import ConfigError
from rlcore._config.names import find_algorithm
from rlcore._format.checkpoint import Checkpoint, open_checkpoint
from rlcore._settings.base import Settings
from rlcore._training.saved_settings import restored_settings, saved_algorithm
from rlcore._training.setup import checked_settings, settings_of
from rlcore.interfaces.algorithm import Algorithm


@dataclass(frozen=True)
class Plan:
    """A run as it was asked for. `dataclasses.replace` gives a changed one."""

    algorithm: Any
    """A name or a record. None takes the checkpoint's."""
    layers: Sequence[Mapping[str, Any] | None]
    """Settings as they were given. Later ones win."""
    stop: Any
    """None, when resuming, takes the run's own."""
    out: Path | None = None
    make_folder: bool = False
    """Without `out`, write to a new folder under runs/."""
    resume: bool = False
    """Go on from `out` if it holds a checkpoint."""
    trust: bool = False
    like: Path | None = None
    """Where `out` has no checkpoint, a run whose settings and stop lie under the layers."""
    patience: float = 0
    """Seconds to wait for another writer to leave `out`."""

    def settings(self) -> Settings:
        """The layers over the algorithm's defaults. No name in them is looked up."""
        return settings_of(find_algorithm(self.algorithm), *self.layers)

    def checked(self) -> tuple[Algorithm, Settings]:
        """What would run, or one `ConfigError` with all that shows without an environment."""
        return planned(self, self.like)[:2]


def planned(plan: Plan, earlier: Path | None) -> tuple[Algorithm, Settings, Checkpoint | None]:
    """What is to run, on its own or on top of the `earlier` run's latest checkpoint."""
    if earlier is None:
        algorithm = find_algorithm(plan.algorithm)
        return algorithm, checked_settings(algorithm, plan.stop, *plan.layers), None
    checkpoint = open_checkpoint(earlier)
    algorithm, saved = saved_algorithm(checkpoint, plan.algorithm), checkpoint.data["algorithm"]
    if algorithm.name != saved:
        raise ConfigError(f"{earlier} holds a run of {saved}, not {algorithm.name}.")
    settings = restored_settings(checkpoint, algorithm, *plan.layers, trust=plan.trust)
    return algorithm, settings, checkpoint
