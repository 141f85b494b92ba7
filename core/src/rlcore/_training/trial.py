"""A run under a scheduler, which steps it and keeps its checkpoints, often in another process."""

import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from rlcore._base.nests import rebuilt
from rlcore._config.layers import chosen_keys
from rlcore._config.names import find_algorithm
from rlcore._envs.factory import resolve_env
from rlcore._format.checkpoint import open_checkpoint, write_checkpoint
from rlcore._format.values import TAG
from rlcore._plugins import host
from rlcore._settings.base import Settings
from rlcore._training.plan import Plan
from rlcore._training.run_folder import is_save_due
from rlcore._training.saved_settings import inherited
from rlcore._training.stop import Stop
from rlcore._training.trainer import open_trainer


class Trial:
    """A plan's `trainer`, with its stop and its times to save. The caller stops the trainer.

    The weights and the progress come from `checkpoint`, which may be another trial's, with the
    settings that shape its policy. The rest are the plan's. Trackers know it by `key` and `name`.
    """

    def __init__(self, plan: Plan, checkpoint: Path | None, key: str, name: str) -> None:
        algorithm, settings = find_algorithm(plan.algorithm), plan.settings()
        saved = open_checkpoint(checkpoint) if checkpoint else None
        chosen = chosen_keys(algorithm.settings, *plan.layers)
        if saved:
            settings = inherited(algorithm, settings, saved, "The checkpoint")
        self._stop = Stop(plan.stop, settings, algorithm)
        self.trainer = open_trainer(algorithm, settings, saved, chosen)
        self.trainer._tracking.key, self.trainer._tracking.name = key, name
        self._saved_at = time.monotonic()

    def is_done(self, result: Mapping[str, Any]) -> bool:
        """Whether a result reaches the stop. A key that it should have and lacks is an error."""
        self._stop.check_keys(result)
        return bool(self._stop.reached(result))

    @property
    def is_save_due(self) -> bool:
        """By `checkpoint_freq` and `checkpoint_interval_s`."""
        return is_save_due(self.trainer.settings, self.trainer.iteration, self._saved_at)

    def save(self, folder: Path, importable: Collection[str] = ()) -> None:
        """Write a checkpoint, without replay. Among others in a run folder, the latest counts.

        `importable` has the "module:Name" of objects that came here by value, and that the user's
        own program can import.
        """

        def named(stored: Any, value: Any) -> Any:
            if not isinstance(stored, dict) or TAG not in stored:
                return rebuilt(stored, lambda key, item: named(item, value[key]))
            reference = f"{getattr(value, '__module__', '')}:{getattr(value, '__qualname__', '')}"
            is_known = stored[TAG] == "missing" and reference in importable
            return {TAG: "import", "value": reference} if is_known else stored

        data, parts = self.trainer._contents()
        config = named(data["config"], self.trainer.settings.to_dict())
        write_checkpoint(folder, data | {"config": config, "run": {}}, parts)
        self.trainer._call("on_checkpoint", self.trainer, str(folder))
        self._saved_at = time.monotonic()


def meaning_of(kind: str, name: str) -> Any:
    """What a name or a "module:Name" stands for here, to `register` in another process."""
    if kind == "environment":
        return resolve_env(Settings.model_construct(env=name)).target
    return host.resolve(kind, name)
