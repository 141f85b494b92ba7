"""What a trial reserves, and whether the cluster can ever give it."""

from collections import Counter

from rlcore._actors import placement, runtime
from rlcore._base.errors import ConfigError
from rlcore._settings.base import Settings
from rlcore._training.resources import ResourceRequest, remote_actors, resource_request
from rlcore.interfaces.algorithm import Algorithm


def trial_bundles(algorithm: Algorithm, settings: Settings) -> list[dict[str, float]]:
    """The learner's bundle, and then its actors'. A request that cannot be met is refused."""
    request = resource_request(algorithm, settings)
    nodes = [Counter(node["Resources"]) for node in placement.live_nodes()]
    bundles = [dict(bundle) for bundle in request.bundles]
    for bundle, spec in zip(bundles[1:], remote_actors(algorithm, settings), strict=True):
        bundle |= (pin := placement.pin(spec))
        if not any(pin.keys() <= node.keys() for node in nodes) and not placement.can_grow():
            raise ConfigError(f"The {spec.name} is pinned to {spec.node}, which is no live node.")
    if runtime.is_private():
        # Its CPUs only limit how many trials run at once. A larger trial takes them all.
        left: float = nodes[0]["CPU"]
        for bundle in bundles:
            bundle["CPU"] = min(bundle["CPU"], left)
            left = round(left - bundle["CPU"], 4)
    if not _fit(bundles, nodes) and not placement.can_grow():
        raise ConfigError(f"{_refusal(request, nodes)} {settings.smaller_run}".strip())
    # Ray takes no empty bundle.
    asked = ({kind: amount for kind, amount in bundle.items() if amount} for bundle in bundles)
    return [bundle for bundle in asked if bundle]


def _fit(bundles: list[dict[str, float]], nodes: list[Counter[str]]) -> bool:
    rooms = [placement.Room(node) for node in nodes]
    hardest = sorted(bundles, key=lambda b: (len(b), b.get("GPU", 0), b["CPU"]), reverse=True)
    return all(any(room.take(bundle) for room in rooms) for bundle in hardest)


def _refusal(request: ResourceRequest, nodes: list[Counter[str]]) -> str:
    asked, offered = request.required_resources, sum(nodes, Counter())
    kinds = ["GPU"] if runtime.is_private() else ["CPU", "GPU"]
    levers = {
        "CPU": "num_workers, num_cpus_per_worker or num_learner_threads",
        "GPU": "num_gpus or the GPUs that a worker takes",
    }
    for kind in kinds:
        if (amount := asked.get(kind, 0)) > offered[kind] + placement.ROUNDING:
            return (
                f"A trial can never be placed: it needs {amount:g} {kind}{'s' * (amount != 1)}, "
                f"and Ray has {offered[kind]:g}. Lower {levers[kind]}."
            )
    sizes = [{kind: node[kind] for kind in ("CPU", "GPU")} for node in nodes]
    return (
        f"A trial can never be placed: its processes need {request.bundles}, which do not fit on "
        f"nodes of {sizes}. Lower what one process takes, or add a larger node."
    )


def check_reserved(bundles: list[dict[str, float]], reserved: dict[str, float]) -> None:
    """A scheduler may change a trial's settings, but Tune keeps its first reservation."""
    for kind, amount in ResourceRequest(bundles).required_resources.items():
        shared = kind == "CPU" and runtime.is_private()
        if not shared and amount > reserved.get(kind, 0) + placement.ROUNDING:
            raise ConfigError(
                f"The trial's settings now need {amount:g} {kind}s, and it has reserved "
                f"{reserved.get(kind, 0):g}. A scheduler cannot add workers or GPUs to a trial."
            )
