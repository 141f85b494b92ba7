"""What a trial reserves, and whether the cluster can ever give it."""

from rlcore._actors import placement, runtime
from rlcore._base.errors import ConfigError
from rlcore._settings.base import Settings
from rlcore._training.resources import ResourceRequest, processes, resource_request
from rlcore.interfaces.algorithm import Algorithm


def trial_bundles(algorithm: Algorithm, settings: Settings) -> list[dict[str, float]]:
    """The learner's bundle, and then its actors'. A request that cannot be met is refused."""
    specs, request = processes(algorithm, settings), resource_request(algorithm, settings)
    if problem := placement.never_fits(specs):
        for kind in ["GPU"] if runtime.is_private_ray() else ["GPU", "CPU"]:
            has = sum(node["Resources"].get(kind, 0) for node in placement.live_nodes())
            if (needs := request.required_resources.get(kind, 0)) > has:
                problem = f"it needs {needs:g} {kind}s, and Ray has {has:g}. {problem}"
        raise ConfigError(f"A trial can never be placed: {problem} {settings.smaller_run}".strip())
    pairs = zip(request.bundles, specs, strict=True)
    bundles = [bundle | placement.pin(spec) for bundle, spec in pairs]
    if runtime.is_private_ray():
        # Its CPUs only limit how many trials run at once. A larger trial takes them all.
        left: float = placement.live_nodes()[0]["Resources"]["CPU"]
        for bundle in bundles:
            bundle["CPU"] = min(bundle["CPU"], left)
            left = round(left - bundle["CPU"], 4)
    # Ray takes no empty bundle.
    asked = ({kind: amount for kind, amount in bundle.items() if amount} for bundle in bundles)
    return [bundle for bundle in asked if bundle]


def check_reserved(bundles: list[dict[str, float]], reserved: dict[str, float]) -> None:
    """A scheduler may change a trial's settings, but Tune keeps its first reservation."""
    for kind, amount in ResourceRequest(bundles).required_resources.items():
        shared = kind == "CPU" and runtime.is_private_ray()
        if not shared and amount > reserved.get(kind, 0) + placement.ROUNDING:
            raise ConfigError(
                f"The trial's settings now need {amount:g} {kind}s, and it has reserved "
                f"{reserved.get(kind, 0):g}. A scheduler cannot add workers or GPUs to a trial."
            )
