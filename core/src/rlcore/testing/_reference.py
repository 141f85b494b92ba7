"""A tiny advantage actor-critic, with which a backend can be tested on its own."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from rlcore.api import (
    Algorithm,
    AsyncSamplesOptimizer,
    AsyncSamplesSettings,
    Batch,
    Loss,
    ModelSettings,
    Networks,
    Objective,
    Ops,
    Settings,
    Tensor,
    actor_critic,
    gae,
    with_default,
)


class ReferenceSettings(AsyncSamplesSettings):
    num_envs_per_worker: int = with_default(Settings, "num_envs_per_worker", 16)
    rollout_fragment_length: int = with_default(Settings, "rollout_fragment_length", 16)
    train_batch_size: int = with_default(Settings, "train_batch_size", 256)
    timesteps_per_iteration: int = with_default(Settings, "timesteps_per_iteration", 500)
    lr: float = with_default(Settings, "lr", 3e-3)
    # A backend is tested on the values as they come.
    observation_filter: Literal["auto", "NoFilter", "MeanStdFilter"] = with_default(
        Settings, "observation_filter", "NoFilter"
    )
    max_one_hot: int | None = with_default(Settings, "max_one_hot", None)
    model: ModelSettings = Field(
        default_factory=lambda: ModelSettings.model_construct(as_grid=False)
    )


def _loss(ops: Ops, networks: Networks, batch: Batch, c: Mapping[str, Tensor]) -> Loss:
    outputs = networks.run("policy", batch)
    policy = networks.distribution(outputs.rows(slice(-1)))
    columns = {key: batch[key] for key in ("rewards", "terminated", "valid")}
    targets, advantages = gae(
        ops, values=outputs["value"], gamma=c["gamma"], lambda_=0.95, **columns
    )
    errors = outputs["value"][:-1] - targets
    policy_loss = -batch.mean(policy.log_prob(batch["actions"]) * advantages)
    vf_loss, entropy = batch.mean(errors * errors), batch.mean(policy.entropy())
    return Loss(
        policy_loss + 0.25 * vf_loss - 0.003 * entropy,
        {"policy_loss": policy_loss, "vf_loss": vf_loss, "entropy": entropy},
        {"advantages": advantages},
    )


REFERENCE = Algorithm(
    name="REFERENCE",
    settings=ReferenceSettings,
    networks=actor_critic,
    objectives=lambda settings: [Objective(_loss, trains=["policy"])],
    coefficients=["gamma"],
    optimizer=AsyncSamplesOptimizer,
    record=["vf_preds"],
)
"""A small actor-critic, for testing a backend or an optimizer with no algorithm plugin."""
