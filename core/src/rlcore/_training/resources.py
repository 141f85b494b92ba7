"""What a run needs of its machines."""

from dataclasses import dataclass

from rlcore._blueprint import Blueprint
from rlcore._errors import ConfigError
from rlcore._plugins import host
from rlcore._policy.learning import find_devices
from rlcore._sampling.worker_set import worker_spec
from rlcore._settings.base import Settings
from rlcore._training.evaluation import evaluation_specs
from rlcore.interfaces.actors import ActorSpec
from rlcore.interfaces.algorithm import Algorithm


@dataclass(frozen=True)
class ResourceRequest:
    bundles: list[dict[str, float]]
    """The driver's, and then one for each helper actor, worker and evaluation worker."""

    @property
    def required_resources(self) -> dict[str, float]:
        """The sum of the bundles."""
        kinds = dict.fromkeys(kind for bundle in self.bundles for kind in bundle)
        return {kind: sum(bundle.get(kind, 0) for bundle in self.bundles) for kind in kinds}


def remote_actors(algorithm: Algorithm, settings: Settings) -> list[ActorSpec]:
    specs = [
        *host.resolve("optimizer", algorithm.optimizer).helpers(settings),
        *(worker_spec(settings, "worker", i + 1, None) for i in range(settings.num_workers)),
        *evaluation_specs(settings),
    ]
    return [spec for spec in specs if spec.remote]


def resource_request(algorithm: Algorithm, settings: Settings) -> ResourceRequest:
    specs = remote_actors(algorithm, settings)
    driver = settings.num_learner_threads or 1, 0 if settings.fake_gpus else settings.learner_gpus
    demands = [driver, *((spec.num_cpus, spec.num_gpus) for spec in specs)]
    return ResourceRequest(
        [{"CPU": cpus} | ({"GPU": gpus} if gpus else {}) for cpus, gpus in demands]
    )


def check_gpus(blueprint: Blueprint) -> None:
    """Report a missing GPU before any worker is started."""
    settings = blueprint.settings
    if settings.learner_gpus and not settings.fake_gpus:
        try:
            find_devices(blueprint.load_backend(), settings.learner_gpus, False)
        except ConfigError as error:
            raise ConfigError(f"{error} {settings.smaller_run}".strip()) from None
