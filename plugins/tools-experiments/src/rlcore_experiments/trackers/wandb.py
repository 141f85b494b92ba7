"""Weights & Biases, as a run of its own beside any that the program has."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, ValidationError

from rlcore import ConfigError
from rlcore.api import Section, Tracker, TrackerContext, numbers_of
from rlcore.tools import require_package

_CONNECT_S = 15
"""A program cannot exit while the client is trying to start a run."""


class WandbOptions(Section):
    project: str = Field("rlcore", min_length=1, description="It is made if it is missing.")
    entity: str | None = Field(None, description="The team; by default, the user's own.")
    name: str | None = Field(None, description="The run's; by default, its folder's.")
    group: str | None = Field(None, description="Runs of one group are drawn together.")
    tags: list[str] = Field([], description="For the run.")
    mode: Literal["online", "offline"] | None = Field(None, description="Else WANDB_MODE decides.")


@contextmanager
def _client() -> Iterator[Any]:
    """The module. What no retry mends is a `ConfigError`."""
    # It would report to its makers, even offline, and has no other switch.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    try:
        yield wandb
    except (wandb.errors.UsageError, wandb.errors.AuthenticationError, ValidationError) as error:
        text = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
        raise ConfigError(f"trackers.wandb: {text.rstrip('.')}.") from None


def _has_key(settings: Any) -> bool:
    """`wandb.login` could tell, but it rewrites the user's settings."""
    files = (Path(x).expanduser() for x in (os.getenv("NETRC", ""), "~/.netrc", "~/_netrc"))
    host = urlsplit(settings.base_url).netloc.encode()
    is_stored = any(file.is_file() and host in file.read_bytes() for file in files)
    return bool(settings.api_key or settings.identity_token_file or is_stored)


class Wandb(Tracker):
    Options = WandbOptions

    @classmethod
    def check(cls) -> None:
        require_package("wandb", "./plugins/tools-experiments[wandb]", "The tracker wandb")

    @classmethod
    def check_options(cls, options: WandbOptions) -> None:
        with _client() as wandb:
            wandb.Settings(project=options.project, run_tags=options.tags)
            usual = wandb.setup().settings
        if (options.mode or usual.mode) == "online" and not _has_key(usual):
            raise ConfigError(
                "trackers.wandb has no API key. Run `wandb login`, set WANDB_API_KEY, or set "
                "trackers.wandb.mode to offline."
            )

    def __init__(self, context: TrackerContext) -> None:
        super().__init__(context)
        options = context.options.to_dict() | {"name": context.options.name or context.name}
        with _client() as wandb:
            # It is given the settings and the results, and gathers nothing else.
            reticent = wandb.Settings(
                console="off",
                quiet=True,
                x_disable_meta=True,
                x_disable_stats=True,
                init_timeout=_CONNECT_S,
            )
            self._run = wandb.init(
                **options,
                id=context.key,
                resume="allow",
                reinit="create_new",
                dir=context.folder,
                config=dict(context.settings),
                allow_val_change=True,
                settings=reticent,
            )
        # Its own step may never fall, and ours does when a killed run goes on from a checkpoint.
        self._run.define_metric("*", step_metric="timesteps_total")

    def log(self, results: Sequence[Mapping[str, Any]]) -> None:
        for result in results:
            self._run.log(numbers_of(result))

    def keep(self, checkpoint: Path) -> None:
        self._run.log_artifact(str(checkpoint), f"{self.context.key}-best", "model")

    def close(self, failed: bool) -> None:
        self._run.finish(int(failed))
