"""Soft Q-learning (Haarnoja et al. 2017) for Discrete actions.

The policy is the softmax of the action values over a temperature, and a state is worth what that
policy earns there plus its entropy.
"""

from collections.abc import Mapping

from pydantic import Field

from rlcore import ConfigError, api
from rlcore.api import Tensor, with_default

_NOW, _NEXT = slice(0, 1), slice(1, 2)
_TEMPERATURE = 0.02
"""In scaled returns, so it suits any units."""


class SoftQSettings(api.SyncReplaySettings):
    num_envs_per_worker: int = with_default(api.Settings, "num_envs_per_worker", 4)
    train_batch_size: int = with_default(api.Settings, "train_batch_size", 128)
    training_intensity: float | None = with_default(
        api.SyncReplaySettings, "training_intensity", 32
    )
    tau: float = Field(0.02, gt=0, le=1, description="How fast the target network follows.")


def networks(settings: SoftQSettings, spaces: api.Spaces) -> Mapping[str, api.Network]:
    if not spaces.actions.is_discrete:
        raise ConfigError(f"SOFTQ needs Discrete actions, not {spaces.action_space}. Use SAC.")
    return {"q": api.Network({"q": api.Head(spaces.actions.num_logits, gain=0.01)})}


def distribution(ops: api.Ops, spaces: api.Spaces, out: Mapping[str, Tensor]) -> api.Distribution:
    return api.Categorical(ops, out["q"] / _TEMPERATURE, out.get("action_mask"))


def loss(ops: api.Ops, nets: api.Networks, batch: api.Batch, c: Mapping[str, Tensor]) -> api.Loss:
    after = nets.run("q", batch, _NEXT, target=True)
    policy = nets.distribution(after)
    best = policy.mode()
    # Q(a) - temperature * log p(a) is the soft value, whichever action a is.
    later = ops.gather(after["q"], best) - _TEMPERATURE * policy.log_prob(best)
    targets = nets.scaled(batch["rewards"]) + c["gamma"] * (1.0 - batch["terminated"]) * later
    q = ops.gather(nets.run("q", batch, _NOW)["q"], batch["actions"])
    errors = q - targets
    return api.Loss(
        batch.mean(batch["weights"] * errors * errors),
        {"mean_q": nets.unscaled(batch.mean(q))},
        {"td_error": errors},
    )


SOFTQ = api.Algorithm(
    name="SOFTQ",
    settings=SoftQSettings,
    networks=networks,
    distribution=distribution,
    objectives=lambda settings: [api.Objective(loss, trains=["q"])],
    units=api.Units(value_heads=["q"], size=2.0),
    targets=lambda settings: {"q": api.Target(blend=settings.tau)},
    coefficients=["gamma"],
    optimizer=api.SyncReplayOptimizer,
)
