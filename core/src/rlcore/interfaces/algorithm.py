"""An algorithm is a frozen record of settings, networks, losses and a training loop."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rlcore._base.types import Columns, Tensor
from rlcore._data.distributions import Distribution
from rlcore._data.ops import Ops
from rlcore._data.spaces import Spaces
from rlcore._settings.base import Settings
from rlcore.interfaces.optimizer import Optimizer
from rlcore.interfaces.policy import Policy
from rlcore.interfaces.source import Source, SourceContext
from rlcore.interfaces.units import Units
from rlcore.interfaces.worker_set import WorkerSet


@dataclass(frozen=True)
class Head:
    """One output of a network."""

    size: int | None = None
    """The length of its last axis. None gives one number a row, with no such axis."""
    gain: float = 1.0
    """The scale of its last layer's first weights."""
    hiddens: Sequence[int] = ()
    free: int = 0
    """How many of its last outputs are plain parameters, the same for every observation."""
    critic: bool = False
    """Choosing actions does not need it. It gets its own encoder unless `vf_share_layers`."""
    lr_factor: float = 1.0
    """Multiplies the learning rate of its last layer."""
    start: Sequence[float] = ()
    """About what its last outputs are at first. The others start near 0."""
    noise: float = 0.0
    """Above 0, its layers learn noise to explore with (Fortunato et al. 2018), from this size."""
    per_choice: int | None = None
    """Its outputs for each discrete choice. By default 1 if it has the policy's size, else 0."""


@dataclass(frozen=True)
class Network:
    """Heads on the parts that the `model` settings describe."""

    heads: Mapping[str, Head]
    takes_actions: bool = False
    """It is given Box actions beside the observations."""
    finish: Callable[[Ops, Mapping[str, Tensor]], Mapping[str, Tensor]] | None = None
    """Makes further outputs from the heads [N, ...], wherever the network runs."""
    reads: Sequence[str] = ("obs",)
    """Its inputs: "obs", and other networks' heads as "network/head". Those run first."""
    memory: bool = True
    """False leaves out the memory that `model` asks for, as a network that is read must."""


@dataclass(frozen=True)
class Target:
    """A lagging copy of a network: target += blend * (network - target)."""

    period: int = 0
    """Steps between updates, by the optimizer's count. 0 means after every update."""
    blend: float = 1.0
    every: int = 1
    """With `period` 0, it follows only one update in this many."""
    is_result: bool = False
    """The copy is what the run hands over: it is evaluated, exported and given by `get_weights`.
    Workers sample with the network itself."""


class Loss(NamedTuple):
    """Make the value and every metric with `batch.mean`, so that devices' shares add up."""

    value: Tensor
    metrics: Mapping[str, Tensor] = {}
    per_sample: Mapping[str, Tensor] = {}
    """Values [T, B] for the optimizer. Later objectives of the update find them in their batch."""


@dataclass(frozen=True)
class Objective:
    """A pure loss, and what it trains."""

    loss: Callable[[Ops, Any, Any, Mapping[str, Tensor]], Loss]
    """It gets the ops, the `Networks`, the `Batch` and the coefficients."""
    trains: Sequence[str]
    """Names of networks and scalars. All others are constants to this loss."""
    name: str = "total"
    """Results report it as `<name>_loss`."""
    lr: str = "lr"
    """The setting that holds its learning rate."""
    update_rule: str | None = None
    """"adam" or "rmsprop"; by default, `opt_type`."""
    every: int = 1
    """It is trained in only one update of this many: the first, and so on."""


def policy_head(spaces: Spaces, log_std: float = 0.0) -> Head:
    """The head that the default `distribution` reads, under the name "policy".

    `log_std` is the first spread of Box actions.
    """
    actions = spaces.actions
    start = (log_std,) * actions.num_reals
    return Head(actions.num_outputs, gain=0.01, free=actions.num_free, start=start)


def actor_critic(settings: Settings, spaces: Spaces) -> Mapping[str, Network]:
    """One network, "policy", with the heads "policy" and "value"."""
    return {"policy": Network({"policy": policy_head(spaces), "value": Head(critic=True)})}


def _distribution(ops: Ops, spaces: Spaces, outputs: Mapping[str, Tensor]) -> Distribution:
    return spaces.actions.distribution(ops, outputs["policy"], outputs.get("action_mask"))


def _extras(ops: Ops, spaces: Spaces, outputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    return {"vf_preds": outputs["value"]} if "value" in outputs else {}


_UNSCALED = Units()


def _nothing(*_: Any) -> Mapping[str, Any]:
    return {}


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    """Its functions get the validated settings, an instance of `settings`, where they take any."""

    name: str
    settings: type[Settings]
    networks: Callable[[Any, Spaces], Mapping[str, Network]]
    """The first network acts. Raise `ConfigError` here for a space that does not suit."""
    objectives: Callable[[Any], Sequence[Objective]]
    optimizer: type[Optimizer] | str
    worker_set: type[WorkerSet] | str = "RolloutWorkerSet"
    policy: type[Policy] | str | None = None
    """Its methods come before the built-in policy's, wherever the algorithm acts or learns."""
    coefficients: Sequence[str] = ()
    """Settings that losses get as tensors. A setting `<name>_schedule` overrides each."""
    units: Units | Callable[[Any], Units] = _UNSCALED
    """The heads that hold returns on a running scale."""
    scalars: Callable[[Any, Spaces], Mapping[str, float]] = _nothing
    """Trainable numbers and their first values."""
    targets: Callable[[Any], Mapping[str, Target]] = _nothing
    noise: Callable[[Any, Spaces], Mapping[str, Sequence[int]]] = _nothing
    """Standard normal columns [T, B, *shape] to add to every batch, as name: shape."""
    distribution: Callable[[Ops, Spaces, Mapping[str, Tensor]], Distribution] = _distribution
    extras: Callable[[Ops, Spaces, Mapping[str, Tensor]], Mapping[str, Tensor]] = _extras
    """What `full_fetch` returns beside `action_logp`."""
    record: Sequence[str] = ()
    """The extras that fragments keep, with T + 1 rows."""
    postprocess: Callable[[Columns, Policy], Columns] | None = None
    """Runs on the workers, on every fragment."""
    prepare_batch: Callable[[Columns, Any], Columns] | None = None
    """Runs in NumPy before a batch is split over devices: the place for batch statistics."""
    initial_state: Callable[[Any], Mapping[str, float]] = _nothing
    """Numbers that checkpoints keep and losses get among their coefficients."""
    after_optimizer_step: (
        Callable[[Mapping[str, float], Mapping[str, float], Any], Mapping[str, float]] | None
    ) = None
    """(state, the step's mean metrics, settings) -> the next state."""
    setup: Callable[[Any, tuple[Any, Any] | None], Any] | None = None
    """Runs once in the driver before any worker starts, on the settings and the environment's
    (observation, action) spaces, if there is one. Sources and the optimizer get its result."""
    source: Callable[[SourceContext], Source] | None = None
    """Replaces the environments as the workers' source of fragments."""
    presets: Path | None = None
    """A folder of `<name>.yaml` settings files."""

    def with_updates(self, **changes: Any) -> "Algorithm":
        """A variant with some fields replaced. Give it a `name` of its own."""
        return dataclasses.replace(self, **changes)

    @property
    def source_plays(self) -> bool:
        """Whether it has a source of its own that reports episodes."""
        return getattr(self.source, "reports_episodes", False)

    def plays(self, settings: Any) -> bool:
        """Whether episodes end as it trains."""
        return (self.source is None or self.source_plays) and not settings.fake_sampler

    def units_for(self, settings: Any) -> Units:
        """Its `units` under these settings."""
        return self.units(settings) if callable(self.units) else self.units

    def default_config(self) -> dict[str, Any]:
        """Every setting with its default, in a new plain dict."""
        return self.settings.defaults()
