"""What a run needs of its machines."""

import math
from dataclasses import dataclass, field
from typing import Any

from rlcore._base.errors import ConfigError
from rlcore._base.machine import check_memory
from rlcore._config.addons import adapted
from rlcore._policy.architecture import Architecture
from rlcore._policy.learning import find_devices
from rlcore._policy.part import check_weights
from rlcore._policy.spec import PolicySpec
from rlcore._rollout.worker_set import worker_spec
from rlcore._settings.base import Settings
from rlcore._training.evaluation import evaluation_specs
from rlcore.interfaces.actors import ActorSpec
from rlcore.interfaces.algorithm import Algorithm

_BYTES_A_WEIGHT = 32
"""With its gradient and Adam's two moments, each before and after an update."""
_BYTES_A_STEP = 32
"""Beside its observation."""


@dataclass(frozen=True)
class ResourceRequest:
    """What a run reserves, as `default_resource_request` of a trainer class gives it."""

    bundles: list[dict[str, float]]
    """The driver's, and then one for each helper actor, worker and evaluation worker."""
    _specs: list[ActorSpec] = field(default_factory=list, repr=False, compare=False)

    @property
    def required_resources(self) -> dict[str, float]:
        """The sum of the bundles."""
        kinds = dict.fromkeys(kind for bundle in self.bundles for kind in bundle)
        return {kind: sum(bundle.get(kind, 0) for bundle in self.bundles) for kind in kinds}

    def placed(self) -> list[dict[str, float]]:
        """The bundles, pinned to any nodes that they name. The running Ray must have room."""
        from rlcore._actors import placement

        if problem := placement.never_fits(self._specs):
            raise ConfigError(problem)
        return [x | placement.pin(spec) for x, spec in zip(self.bundles, self._specs, strict=True)]


def processes(algorithm: Algorithm, settings: Settings) -> list[ActorSpec]:
    """The driver, and then the run's remote actors."""
    gpus = 0 if settings.fake_gpus else settings.learner_gpus
    optimizer: Any = adapted(algorithm, settings).optimizer
    specs = [
        ActorSpec("learner", 0, id, num_cpus=settings.num_learner_threads or 1, num_gpus=gpus),
        *optimizer.helpers(settings),
        *(worker_spec(settings, i + 1) for i in range(settings.num_workers)),
        *evaluation_specs(settings),
    ]
    return [spec for spec in specs if spec.remote]


def resource_request(algorithm: Algorithm, settings: Settings) -> ResourceRequest:
    specs = processes(algorithm, settings)
    bundles = [{"CPU": x.num_cpus} | ({"GPU": x.num_gpus} if x.num_gpus else {}) for x in specs]
    return ResourceRequest(bundles, specs)


def check_sizes(architecture: Architecture, settings: Settings, envs_per_worker: int) -> None:
    """Refuse a learner, a fragment or a batch that cannot fit in memory."""
    spaces = architecture.spaces
    check_weights(sum(map(math.prod, architecture.shapes.values())), _BYTES_A_WEIGHT)
    step = _BYTES_A_STEP + 4 * spaces.central_size
    step += sum(leaf.stored_bytes for leaf in spaces.observations.leaves)
    steps = settings.train_batch_size
    check_memory(2 * step * steps, f"A batch of {steps:,} steps", "train_batch_size")
    steps = envs_per_worker * settings.fragment_length(envs_per_worker)
    sizes = ("rollout_fragment_length", "num_envs_per_worker", "batch_size")
    levers = " or ".join(x for x in sizes if hasattr(settings, x) and x not in settings.refused)
    check_memory(step * steps, f"A fragment of {steps:,} steps", levers)


def check_gpus(spec: PolicySpec) -> None:
    """Report a missing GPU before any worker is started."""
    settings = spec.settings
    if settings.learner_gpus and not settings.fake_gpus:
        find_devices(spec.load_backend(), settings.learner_gpus, False, settings)
