"""Where BC's workers draw their batches from: each from its own share of the input."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rlcore import ConfigError
from rlcore.api import Array, Columns, Policy, Source, SourceContext, Spaces
from rlcore_bc.config import LoggedSettings
from rlcore_bc.datasets.dataset import Dataset
from rlcore_bc.datasets.progress import tell
from rlcore_bc.feeding.batches import Recording
from rlcore_bc.feeding.returns import Returns
from rlcore_bc.feeding.shares import hold_out, share_of


@dataclass(frozen=True)
class CheckedInput:
    dataset: Dataset
    training: Array
    validation: Array
    gamma: float | None = None
    """With it, each step comes as if it ended an episode and earned all its discounted return."""
    offset: float = 0.0
    """The `value_offset` of a new policy, which is taken off every such return."""


def check_input(
    settings: LoggedSettings,
    env_spaces: tuple[Any, Any] | None,
    name: str = "BC",
    gamma: float | None = None,
    *,
    uses_next: bool = False,
) -> CheckedInput:
    """The driver reads everything once, so that a fault shows before any worker starts."""
    if settings.input is None:
        raise ConfigError(f"{name} needs recorded episodes. Give `input`, or --set input=PATH.")
    for key in ("observation_keys", "wrappers") if settings.env is None else ():
        if getattr(settings, key):
            raise ConfigError(f"{key} acts on an environment. Give `env`, or remove it.")
    dataset = settings.open_input(
        env_spaces,
        picks_parts=settings.observation_keys is not None,
        uses_endings=gamma is not None or bool(settings.estimate_interval),
        uses_next=uses_next,
    )
    model = settings.model
    if model.has_memory and model.lstm_use_prev_reward and dataset.without_rewards:
        raise ConfigError(
            f"model.lstm_use_prev_reward needs a reward column, and {dataset.without_rewards} "
            "has none. If it has another name, give it in input_columns."
        )
    training, validation = hold_out(len(dataset.lengths), settings.validation_fraction)
    held = f"{len(validation):,} held out" if len(validation) else "none held out"
    held += " for estimate" if uses_next else " for validation_loss"
    tell("\n".join([f"{dataset.summary[0]}; {held}", *dataset.summary[1:]]))
    return CheckedInput(dataset, training, validation, gamma)


class DatasetSource(Source):
    def __init__(self, context: SourceContext) -> None:
        settings, dataset = context.settings, context.setup.dataset
        self.observation_space, self.action_space = dataset.observation_space, dataset.action_space
        self.num_envs = settings.batch_size
        # Workers that are added later double up, so that no share is ever left out.
        count = max(settings.num_workers, 1)
        index = max(context.worker_index - 1, 0) % count
        share = share_of(context.setup.training, dataset.lengths, index, count)
        spaces = Spaces(self.observation_space, self.action_space, settings)
        title = f"Reading share {index + 1} of {count}"
        self._gamma = gamma = context.setup.gamma
        self._recording = Recording(dataset, share, spaces, settings, title, with_last=bool(gamma))
        self._returns: Returns | None = None
        self._rng = np.random.default_rng(context.seed)
        self._batches: Any = None

    def sample(self, policy: Policy, deadline: float) -> Columns:
        self._batches = self._batches or self._recording.at_random(policy, self._rng)
        batch: Columns = next(self._batches)
        positions = batch.pop("positions")
        if self._gamma is not None:
            if self._returns is None or self._returns.offset != policy.value_offset:
                self._returns = Returns(self._recording, self._gamma, policy.value_offset)
            batch |= self._returns.at(positions, policy) | {"terminated": batch["valid"]}
        return batch

    def close(self) -> None:
        self._recording.close()
