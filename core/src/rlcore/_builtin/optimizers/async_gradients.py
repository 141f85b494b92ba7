"""Workers compute gradients, and the driver applies each as it arrives (Mnih et al. 2016)."""

from pydantic import Field, PositiveInt

from rlcore.api import (
    AddOn,
    Columns,
    Learned,
    Optimizer,
    OptimizerContext,
    RolloutWorker,
    Section,
    Settings,
    Weights,
)


class GradientOptions(Section):
    grads_per_step: PositiveInt = Field(
        100, description="Gradients that are applied before an iteration may end."
    )


class AsyncGradientsSettings(Settings):
    """An algorithm that uses `AsyncGradientsOptimizer` derives its settings from these."""

    run_wide = True
    refused = {
        "train_batch_size": "each gradient comes from one fragment; set rollout_fragment_length "
        "and num_envs_per_worker.",
        "num_multi_gpu_tower_stacks": "no batch waits for the learner; remove it.",
    }

    optimizer: GradientOptions = Field(default_factory=GradientOptions.model_construct)


def _gradients(worker: RolloutWorker, fragment: Columns) -> tuple[Weights, Learned]:
    return worker.trainable_policy().compute_gradients(fragment)


class AsyncGradientsOptimizer(Optimizer):
    """Each worker has one request open, made with the weights that followed its last gradient.

    A gradient is so about `num_workers - 1` updates old, and a lost worker costs one gradient.
    Workers send their fragments instead where the learner has several GPUs, or an `on_batch`.
    """

    def __init__(self, context: OptimizerContext) -> None:
        super().__init__(context)
        self._applied = 0
        addons = [x for policy in self.policies.values() for x in policy.addons.values()]
        self._learns_here = self.settings.learner_gpus > 1 or any(
            type(addon).on_batch is not AddOn.on_batch for addon in addons
        )

    def step(self) -> bool:
        self._request()
        # One at a time, since `collect` counts the steps into the iteration.
        may_end = False
        for key, (index, payload, *_) in self.workers.collect_by_policy(limit=1):
            policy = self.policies[key]
            with self.timers.stage("learn"):
                if self._computes_gradients(index):
                    gradients, learned = payload
                    # With no valid step the gradient is zero, but momentum would move the weights.
                    if learned.steps:
                        policy.apply_gradients(gradients, learned)
                else:
                    learned = policy.learn_on_batch(payload)
                policy.update_target(policy.num_steps_trained)
            self.workers.sync_weights()
            self.applied(learned)
            self._applied = (self._applied + 1) % self.settings.optimizer.grads_per_step
            may_end |= not self._applied
        return may_end

    def applied(self, learned: Learned) -> None:
        """Called after each gradient, for a subclass that reports on them."""

    def _computes_gradients(self, worker_index: int) -> bool:
        return worker_index > 0 and not self._learns_here

    def _request(self) -> None:
        with self.timers.stage("sync"):
            for index in self.workers.idle():
                task = _gradients if self._computes_gradients(index) else None
                self.workers.request(index, task=task)
