"""PQN (Gallici et al. 2024): Q(lambda) on fresh steps, with no replay and no target network.

Many environments take the place of replay, and layer normalisation that of the target.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field, PositiveInt

from rlcore.api import (
    Algorithm,
    Batch,
    Columns,
    Head,
    Loss,
    ModelSettings,
    Network,
    Networks,
    Objective,
    Ops,
    Policy,
    Settings,
    Spaces,
    SyncSamplesOptimizer,
    SyncSamplesSettings,
    Tensor,
    gae,
    trainer_class,
    with_default,
)
from rlcore_apex.config import epsilon_greedy_over
from rlcore_apex.loss import UNITS, is_preferred
from rlcore_apex.network import action_values, best_of, check_discrete, q_extras, q_of

_MODEL = ModelSettings.model_construct(
    fcnet_hiddens=[128],
    fcnet_activation="relu",
    fcnet_init="uniform",
    layer_norm=True,
    vf_share_layers=True,
)


class PQNSettings(SyncSamplesSettings):
    spellings = {"lambda_": "lambda"}
    when_absent = {**SyncSamplesSettings.when_absent, "dueling": True}
    shaping = ("dueling",)

    model: ModelSettings = with_default(Settings, "model", _MODEL)
    num_envs_per_worker: int = with_default(Settings, "num_envs_per_worker", 32)
    train_batch_size: int = with_default(Settings, "train_batch_size", 1024)
    timesteps_per_iteration: int = with_default(Settings, "timesteps_per_iteration", 4000)
    sgd_minibatch_size: int | None = with_default(SyncSamplesSettings, "sgd_minibatch_size", 128)
    num_sgd_iter: PositiveInt = with_default(SyncSamplesSettings, "num_sgd_iter", 2)
    lr: float = with_default(Settings, "lr", 5e-4)
    grad_clip: float | None = with_default(Settings, "grad_clip", 10.0)
    exploration_config: dict[str, Any] = epsilon_greedy_over(100_000)

    lambda_: float = Field(
        0.65, alias="lambda", ge=0, le=1, description="The trace's decay; 0 gives one-step targets."
    )
    dueling: bool = Field(
        False,
        description="Q is a state's value plus each action's advantage. Where rewards stop coming, "
        "the value alone then falls, and a wrong choice may stay for good.",
    )
    trace_through_exploration: bool = Field(
        False,
        description="The trace takes in exploring steps too, as published. A policy then shuns "
        "places where exploring costs much.",
    )


def _networks(settings: PQNSettings, spaces: Spaces) -> Mapping[str, Network]:
    check_discrete(spaces)
    heads = {"advantages": Head(spaces.actions.num_logits, gain=0.1)}
    if settings.dueling:
        heads["value"] = Head(gain=0.1, critic=True)
    return {"q": Network(heads)}


def add_targets(fragment: Columns, policy: Policy) -> Columns:
    """Add `q_targets`, from the action values that were recorded while acting."""
    settings, q = policy.settings, fragment["q_values"]
    arrays = {key: fragment[key].astype(np.float32) for key in ("rewards", "terminated", "valid")}
    arrays["values"] = best_of(q)
    arrays["lambda_"] = np.full(fragment["valid"].shape, settings.lambda_, np.float32)
    if not settings.trace_through_exploration:  # Watkins's trace, which ends before such a step.
        arrays["lambda_"][:-1] *= is_preferred(fragment, q.shape[-1])[1:]
    return fragment | {"q_targets": policy.compute(gae, arrays, gamma=settings.gamma)[0]}


def pqn_loss(ops: Ops, networks: Networks, batch: Batch, c: Mapping[str, Tensor]) -> Loss:
    q = q_of(ops, networks.run("q", batch, slice(batch["valid"].shape[0])), batch["actions"])
    errors = q - networks.scaled(batch["q_targets"])
    metrics = {"mean_q": batch.mean(q), "mean_td_error": batch.mean(errors)}
    return Loss(
        0.5 * batch.mean(errors * errors), {key: networks.unscaled(x) for key, x in metrics.items()}
    )


PQN = Algorithm(
    name="PQN",
    settings=PQNSettings,
    networks=_networks,
    distribution=action_values,
    extras=q_extras,
    record=["q_values"],
    objectives=lambda settings: [Objective(pqn_loss, trains=["q"])],
    units=UNITS,
    postprocess=add_targets,
    optimizer=SyncSamplesOptimizer,
)
PQN_DEFAULT_CONFIG = PQN.default_config()
PQNTrainer = trainer_class(PQN, "PQNTrainer")
