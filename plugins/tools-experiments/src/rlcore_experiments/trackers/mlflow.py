"""MLflow, through its client alone, which leaves a program's own active run as it is."""

import hashlib
import json
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from html.entities import html5
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import Field, field_validator

from rlcore import ConfigError
from rlcore.api import Section, Tracker, TrackerContext, numbers_of
from rlcore.tools import require_package

_KEY = "rlcore.key"
_LOCAL = "sqlite:///"
_LONGEST_NAME = 240
"""MLflow's 250, less room for "resumed."."""
_ANSWER_S = 2.0
_REFUSALS = ("INVALID_PARAMETER_VALUE", "PERMISSION_DENIED", "UNAUTHENTICATED")
_SIGNS = {
    x: word[:-1].lower()
    for word, x in sorted(html5.items(), key=lambda x: -len(x[0]))
    if word[-1] == ";"
}


def _name(key: str) -> str:
    """MLflow takes few signs, and only a tidy path. Others are spelt out: x<0 is x_lt_0."""
    odd = r"[^\w./ -]|(?<![^/])[./]|/$"
    name = re.sub(odd, lambda x: f"_{_SIGNS.get(x[0], ord(x[0]))}_", key)
    if len(name) <= _LONGEST_NAME:
        return name
    return name[: _LONGEST_NAME - 8] + hashlib.sha256(name.encode()).hexdigest()[:8]


class MlflowOptions(Section):
    tracking_uri: str | None = Field(None, description="By default, MLflow's own choice.")
    experiment: str = Field(
        "rlcore", pattern=r"\S", max_length=500, description="It is made if it is missing."
    )
    name: str | None = Field(None, description="The run's; by default, its folder's.")
    tags: dict[str, str] = Field({}, description="For the run.")

    @field_validator("tags")
    @classmethod
    def _check_tags(cls, tags: dict[str, str]) -> dict[str, str]:
        for key in tags:
            if _name(plain := key.replace(":", "_")) != plain:
                raise ValueError(f"MLflow takes no tag named {key!r}")
        return tags


def _address(options: MlflowOptions) -> str:
    # It would report to its makers, even from a local store, and looks this up at every call.
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow

    return options.tracking_uri or mlflow.get_tracking_uri()


@contextmanager
def _connected(options: MlflowOptions) -> Iterator[tuple[Any, str | None]]:
    """A client, and the experiment's id if it exists. What no retry mends is a `ConfigError`."""
    uri = _address(options)
    import mlflow

    # Seeds that start together would each create the tables.
    file = uri.removeprefix(_LOCAL)
    try:
        with FileLock(f"{file}.lock") if uri.startswith(_LOCAL) else nullcontext():
            client = mlflow.MlflowClient(uri)
            known = client.get_experiment_by_name(options.experiment)
            if known and known.lifecycle_stage == "deleted":
                raise ConfigError(
                    f"trackers.mlflow.experiment: {options.experiment!r} was deleted. Restore it "
                    "in MLflow, or name another."
                )
            yield client, known.experiment_id if known else None
    except Exception as error:
        is_local = uri.startswith(_LOCAL) and not isinstance(error, ConfigError)
        is_unusable = is_local and "database is locked" not in str(error)
        is_refused = getattr(error, "error_code", None) in _REFUSALS
        if is_unusable or is_refused or isinstance(error, ImportError):
            raise ConfigError(f"trackers.mlflow cannot use its store: {error}") from None
        raise


class Mlflow(Tracker):
    Options = MlflowOptions

    @classmethod
    def check(cls) -> None:
        require_package("mlflow", "./plugins/tools-experiments[mlflow]", "The tracker mlflow")

    @classmethod
    def check_options(cls, options: MlflowOptions) -> None:
        """A server that gives no prompt answer may be back later, so it passes."""
        refusals: list[ConfigError] = []

        def ask() -> None:
            try:
                with _connected(options):
                    pass
            except Exception as error:
                refusals.extend([error] if isinstance(error, ConfigError) else [])

        is_local = _address(options).startswith(_LOCAL)
        asking = threading.Thread(target=ask, daemon=True)
        asking.start()
        asking.join(None if is_local else _ANSWER_S)
        if refusals:
            raise refusals[0]

    def __init__(self, context: TrackerContext) -> None:
        super().__init__(context)
        with _connected(context.options) as (client, experiment):
            self._open(client, experiment or client.create_experiment(context.options.experiment))

    def _open(self, client: Any, experiment: str) -> None:
        from mlflow.entities import Param, RunTag

        context, options = self.context, self.context.options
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
