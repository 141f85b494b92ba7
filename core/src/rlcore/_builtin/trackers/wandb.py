"""Weights & Biases, as a run of its own beside any that the program has."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from rlcore.api import Section, Tracker, TrackerContext, numbers_of, require_extra

_CONNECT_S = 15
"""A program cannot exit while the client is trying to start a run."""


class WandbOptions(Section):
    project: str = Field("rlcore", min_length=1, description="It is made if it is missing.")
    entity: str | None = Field(None, description="The team; by default, the user's own.")
    name: str | None = Field(None, description="The run's; by default, its folder's.")
    group: str | None = Field(None, description="Runs of one group are drawn together.")
    tags: list[str] = Field([], description="For the run.")
    mode: Literal["online", "offline"] | None = Field(None, description="Else WANDB_MODE decides.")


class Wandb(Tracker):
    Options = WandbOptions

    @classmethod
    def check(cls) -> None:
        require_extra("wandb", "wandb", "The tracker wandb")

    def __init__(self, context: TrackerContext) -> None:
        super().__init__(context)
        import wandb

        # It is given the settings and the results, and gathers nothing else.
        reticent = wandb.Settings(
            console="off",
            quiet=True,
            x_disable_meta=True,
            x_disable_stats=True,
            init_timeout=_CONNECT_S,
        )
        options = context.options.to_dict() | {"name": context.options.name or context.name}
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
