"""MLflow, through its client alone, which leaves a program's own active run as it is."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import Field

from rlcore.api import Section, Tracker, TrackerContext, numbers_of, require_extra

_KEY = "rlcore.key"
_LOCAL = "sqlite:///"


def _name(key: str) -> str:
    """MLflow takes few signs in a name, and only one that is also a tidy path."""
    return re.sub(r"[^\w./ -]|(?<![^/])[./]|/$", "_", key)[:250]


class MlflowOptions(Section):
    tracking_uri: str | None = Field(None, description="By default, MLflow's own choice.")
    experiment: str = Field("rlcore", min_length=1, description="It is made if it is missing.")
    name: str | None = Field(None, description="The run's; by default, its folder's.")
    tags: dict[str, str] = Field({}, description="For the run.")


class Mlflow(Tracker):
    Options = MlflowOptions

    @classmethod
    def check(cls) -> None:
        require_extra("mlflow", "mlflow", "The tracker mlflow")

    def __init__(self, context: TrackerContext) -> None:
        super().__init__(context)
        import mlflow

        uri = context.options.tracking_uri or mlflow.get_tracking_uri()
        if not uri.startswith(_LOCAL):
            self._open(mlflow.MlflowClient(uri))
            return
        # Seeds that start together would each create the tables.
        with FileLock(f"{uri.removeprefix(_LOCAL)}.lock"):
            self._open(mlflow.MlflowClient(uri))

    def _open(self, client: Any) -> None:
        from mlflow.entities import Param, RunTag

        context, options = self.context, self.context.options
        known = client.get_experiment_by_name(options.experiment)
        experiment = known.experiment_id if known else client.create_experiment(options.experiment)
        earlier = client.search_runs([experiment], f"tags.`{_KEY}` = '{context.key}'")
        tags, name = options.tags | {_KEY: context.key}, options.name or context.name
        run = earlier[0] if earlier else client.create_run(experiment, tags=tags, run_name=name)
        self._client, self._run = client, run.info.run_id
        client.update_run(self._run, "RUNNING")
        given = {
            _name(key): (value if isinstance(value, str) else json.dumps(value))[:6000]
            for key, value in context.settings.items()
        }
        # A parameter cannot change, so what a resume changes becomes a tag.
        old = run.data.params
        new = [Param(key, x) for key, x in given.items() if key not in old]
        changed = [RunTag(f"resumed.{k}", x) for k, x in given.items() if old.get(k, x) != x]
        client.log_batch(self._run, params=new, tags=changed)

    def log(self, results: Sequence[Mapping[str, Any]]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = [
            Metric(_name(key), value, now, result["timesteps_total"])
            for result in results
            for key, value in numbers_of(result).items()
        ]
        self._client.log_batch(self._run, metrics)

    def keep(self, checkpoint: Path) -> None:
        self._client.log_artifacts(self._run, str(checkpoint), "best")

    def close(self, failed: bool) -> None:
        self._client.set_terminated(self._run, "FAILED" if failed else "FINISHED")
