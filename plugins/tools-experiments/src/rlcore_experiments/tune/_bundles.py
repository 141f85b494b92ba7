"""What a trial reserves, and whether the cluster can ever give it."""

import ray

from rlcore import ConfigError
from rlcore.api import Settings, is_private_ray
from rlcore.tools import ResourceRequest
from rlcore_experiments.tune._job import Job

_ROUNDING = 1e-6
"""Resources come in fractions, whose sums are not exact."""


def trial_bundles(job: Job, settings: Settings) -> list[dict[str, float]]:
    """The learner's bundle, and then its actors'. A request that cannot be met is refused."""
    request, offered = job.request(settings), ray.cluster_resources()
    try:
        bundles = request.placed()
    except ConfigError as error:
        problem = f"{error} {settings.smaller_run}".strip()
        for kind in ["GPU"] if is_private_ray() else ["GPU", "CPU"]:
            if (needs := request.required_resources.get(kind, 0)) > (has := offered.get(kind, 0)):
                problem = f"it needs {needs:g} {kind}s, and Ray has {has:g}. {problem}"
        raise ConfigError(f"A trial can never be placed: {problem}") from None
    if is_private_ray():
        # Its CPUs only limit how many trials run at once. A larger trial takes them all.
        left: float = offered["CPU"]
        for bundle in bundles:
            bundle["CPU"] = min(bundle["CPU"], left)
            left = round(left - bundle["CPU"], 4)
    # Ray takes no empty bundle.
    asked = ({kind: amount for kind, amount in bundle.items() if amount} for bundle in bundles)
    return [bundle for bundle in asked if bundle]


def check_reserved(bundles: list[dict[str, float]], reserved: dict[str, float]) -> None:
    """A scheduler may change a trial's settings, but Tune keeps its first reservation."""
    for kind, amount in ResourceRequest(bundles).required_resources.items():
        shared = kind == "CPU" and is_private_ray()
        if not shared and amount > reserved.get(kind, 0) + _ROUNDING:
            raise ConfigError(
                f"The trial's settings now need {amount:g} {kind}s, and it has reserved "
                f"{reserved.get(kind, 0):g}. A scheduler cannot add workers or GPUs to a trial."
            )
