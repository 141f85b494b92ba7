"""Make each trial's folder a run folder: a short name, settings.json and result.jsonl."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.logger import LoggerCallback

from rlcore.tools import RunFolder, to_json
from rlcore_experiments.tune._job import Job

_TUNES_OWN = {
    *"config date done experiment_tag hostname node_ip pid should_checkpoint timestamp".split(),
    *"iterations_since_restore time_since_restore timesteps_since_restore trial_id".split(),
}
_LONGEST_NAME = 100


def trial_name(trial: Trial) -> str:
    return f"{trial.trainable_name}_{trial.trial_id}"


def folder_name(trial: Trial) -> str:
    """The trial's id and its own values. Tune's default would show 1e-5 as 0.0000."""
    shown = [
        f"{key}={f'{value:.4g}' if isinstance(value, float) else value}"
        for key, value in trial.evaluated_params.items()
        if "_ph'" not in str(value)  # Tune's placeholder for an object.
    ]
    name = re.sub(r"[^\w.=,+-]+", "_", re.sub(r"[\s\[\]()'{}]", "", ",".join(shown)), flags=re.A)
    return f"trial_{trial.trial_id}_{name}"[:_LONGEST_NAME].rstrip("_.")


def own_result(result: Mapping[str, Any]) -> dict[str, Any]:
    """A result as the trainer gave it."""
    return {key: value for key, value in result.items() if key not in _TUNES_OWN}


class RunLogs(LoggerCallback):
    """It writes where Tune's loggers do, and Tune copies that to the trial's folder."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._logging: set[str] = set()

    def log_trial_start(self, trial: Trial) -> None:
        self._logging.discard(trial.trial_id)

    def log_trial_result(self, iteration: int, trial: Trial, result: dict[str, Any]) -> None:
        folder = RunFolder(str(trial.local_path))
        if trial.trial_id not in self._logging:
            self._logging.add(trial.trial_id)
            self._begin(trial, folder, result)
        with folder.results_file.open("a", encoding="utf-8") as file:
            file.write(f"{to_json(own_result(result))}\n")

    def _begin(self, trial: Trial, folder: RunFolder, result: Mapping[str, Any]) -> None:
        """At each start, since a trial may come back with other settings or from further back."""
        chosen = {key: result["config"][key] for key in ("seed", "framework")}
        config = self._job.plan(trial.config, chosen).settings().to_dict()
        folder.write_settings(self._job.algorithm.name, config, self._job.limits)
        if not folder.results_file.exists() and result["training_iteration"] > 1:
            _fetch(trial, folder.results_file)
        folder.keep_results(result["training_iteration"] - 1)


def _fetch(trial: Trial, file: Path) -> None:
    storage: Any = trial.storage
    try:
        with storage.storage_filesystem.open_input_stream(f"{trial.path}/{file.name}") as stream:
            file.write_bytes(stream.readall())
    except FileNotFoundError:
        pass  # The trial began from another run's checkpoint.
