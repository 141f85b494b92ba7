"""Sample a batch with the current weights, learn from it, and publish the new ones."""

from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from numbers import Real
from typing import Any, Self

from pydantic import Field, PositiveInt, PrivateAttr, field_validator, model_validator

from rlcore import ConfigError
from rlcore._builtin.batching import Minibatches
from rlcore.api import (
    Array,
    Columns,
    Optimizer,
    OptimizerContext,
    Settings,
    StagedBatch,
    TrainablePolicy,
    join,
    with_default,
)


class SyncSamplesSettings(Settings):
    """An algorithm that uses `SyncSamplesOptimizer` derives its settings from these."""

    run_wide = True
    spellings = {"minibatch_size": "sgd_minibatch_size", "num_epochs": "num_sgd_iter"}

    timesteps_per_iteration: int = with_default(Settings, "timesteps_per_iteration", 0)
    rollout_fragment_length: Any = Field(
        "auto",
        description="Steps of each environment in a fragment. auto shares train_batch_size out "
        "among all environments.",
    )
    sgd_minibatch_size: PositiveInt | None = Field(
        None, description="Most steps in one update; null takes the whole batch."
    )
    num_sgd_iter: PositiveInt = Field(1, description="Passes over each batch.")
    _auto: bool = PrivateAttr(False)

    @field_validator("rollout_fragment_length")
    @classmethod
    def _check_length(cls, value: Any) -> Any:
        if value == "auto":
            return value
        if isinstance(value, bool) or not isinstance(value, Real) or value < 1 or value % 1 != 0:
            raise ValueError("it must be a positive whole number, or auto")
        return int(float(value))

    @model_validator(mode="after")
    def _share_out(self) -> Self:
        if self.rollout_fragment_length == "auto":
            self._auto = True
            vars(self)["rollout_fragment_length"] = self.fragment_length(self.num_envs_per_worker)
        return self

    def fragment_length(self, num_envs: int) -> int:
        """A user's `VectorEnv` may have another size than `num_envs_per_worker`."""
        if not self._auto:
            return super().fragment_length(num_envs)
        return -(-self.train_batch_size // (max(self.num_workers, 1) * num_envs))

    def ends_passes(self, metrics: Mapping[str, float]) -> bool:
        """Whether the update that measured these metrics is the last on its batch."""
        return False

    @property
    def may_end_passes(self) -> bool:
        """Whether `ends_passes` is to be asked after each update. If not, a round is one call."""
        return type(self).ends_passes is not SyncSamplesSettings.ends_passes

    def to_dict(self) -> dict[str, Any]:
        """`auto` stays, so that a run restored with other workers keeps its batch size."""
        return super().to_dict() | ({"rollout_fragment_length": "auto"} if self._auto else {})


def _ahead(uploads: Iterator[StagedBatch], count: int) -> Iterator[StagedBatch]:
    """The same batches, with `count` more on their way to the devices as each is trained on."""
    waiting = deque(islice(uploads, count))
    for upload in uploads:
        waiting.append(upload)
        yield waiting.popleft()
    yield from waiting


class SyncSamplesOptimizer(Optimizer):
    """A batch is whole rounds of one fragment from every live worker, in the workers' order.
    Once one policy has a batch, all learn from what they have, so no fragment outlives its weights.

    Without `sgd_minibatch_size` a loss gets the batch as it was sampled, with T + 1 observations.
    With it, the loss gets `Minibatches`, and `postprocess` is the place to compute returns.
    """

    def __init__(self, context: OptimizerContext) -> None:
        super().__init__(context)
        if not isinstance(self.settings, SyncSamplesSettings):
            raise ConfigError(
                "SyncSamplesOptimizer needs settings that derive from SyncSamplesSettings, and "
                f"{type(self.settings).__name__} does not."
            )
        self._fragments: dict[str, list[Columns]] = {}

    def step(self) -> bool:
        for key, fragment in self.workers.sample_by_policy():
            self._fragments.setdefault(key, []).append(fragment)
        # Rows, not valid steps: the batch's size then does not depend on where episodes end.
        rows = [sum(x["valid"].size for x in each) for each in self._fragments.values()]
        if max(rows, default=0) < self.settings.train_batch_size:
            return False
        with self.timers.stage("learn"):
            for key in list(self._fragments):
                policy = self.policies[key]
                self._learn(policy, join(self._fragments.pop(key)))
                policy.update_target(policy.num_steps_trained)
        self.workers.sync_weights()
        return True

    def _learn(self, policy: TrainablePolicy, batch: Columns) -> None:
        settings, size = self.settings, self.settings.sgd_minibatch_size
        if size is None:
            passes = iter([policy.stage(batch)] * settings.num_sgd_iter)
        else:
            deck = Minibatches(batch, size, policy.settings.model.max_seq_len)
            dealt = (x for _ in range(settings.num_sgd_iter) for x in deck.shuffled(policy.rng))
            if not (policy.settings.may_end_passes or settings.learner_gpus):
                policy.learn_on_batches(dealt)
                return
            passes = _ahead(map(policy.stage, dealt), settings.num_multi_gpu_tower_stacks)
        for staged in passes:
            if policy.settings.ends_passes(policy.learn_on_batch(staged).metrics):
                break

    def set_state(self, state: Mapping[str, Array]) -> None:
        """What an interrupted iteration had sampled is off-policy for the restored weights."""
        self._fragments = {}
