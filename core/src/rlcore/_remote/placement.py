"""What actors ask of a cluster, and whether it can be met."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import ray

from rlcore._errors import ConfigError
from rlcore._remote import runtime
from rlcore.interfaces.actors import ActorSpec

ROUNDING = 1e-6
"""Resources come in fractions, whose sums are not exact."""


def _demand(spec: ActorSpec) -> dict[str, float]:
    # On a private Ray the operating system shares out the cores, so any number of actors fits.
    return {"CPU": 0 if runtime.is_private() else spec.num_cpus, "GPU": spec.num_gpus}


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _hosts(spec: ActorSpec, nodes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    keys = ("NodeID", "NodeManagerAddress", "NodeManagerHostname")
    return [node for node in nodes if spec.node is None or spec.node in map(node.get, keys)]


def _in_trial() -> bool:
    """A Tune trial's actors live in its placement group, which Tune has checked and placed."""
    return ray.util.get_current_placement_group() is not None


def options(spec: ActorSpec) -> dict[str, Any]:
    """The options of the Ray actor."""
    demand = _demand(spec)
    found: dict[str, Any] = {"num_cpus": demand["CPU"], "num_gpus": demand["GPU"]}
    if spec.node is not None:
        # While the node is down, wait for one to come back at its address.
        known = _hosts(spec, live_nodes())
        if known and spec.node == known[0]["NodeID"]:
            found["label_selector"] = {"ray.io/node-id": spec.node}
        else:
            address = known[0]["NodeManagerAddress"] if known else spec.node
            found["resources"] = {f"node:{address}": 0.001}
    if not _in_trial():
        found["scheduling_strategy"] = "SPREAD"
    return found


def can_grow() -> bool:
    """Whether an autoscaler may add nodes."""
    if runtime.is_private():
        return False
    try:
        groups = ray._private.state.state.get_cluster_config().node_group_configs
    except AttributeError:
        return False
    return any(
        group.max_count < 0 or group.max_count > group.min_count
        for group in groups
        if not group.name.startswith("node_")  # How Ray describes nodes that were started by hand.
    )


def take_room(demand: Mapping[str, float], rooms: Iterable[dict[str, float]]) -> bool:
    """Subtract `demand` from the first of `rooms` that has it, if any does."""
    for room in rooms:
        if all(room.get(kind, 0) >= amount - ROUNDING for kind, amount in demand.items()):
            room.update({kind: room.get(kind, 0) - amount for kind, amount in demand.items()})
            return True
    return False


def _shortfall(specs: Sequence[ActorSpec], free: dict[str, dict[str, float]]) -> str | None:
    """Why the actors do not fit into each node's `free` resources, if they do not."""
    nodes = live_nodes()
    offered = {kind: sum(each.get(kind, 0) for each in free.values()) for kind in ("CPU", "GPU")}
    for spec in sorted(specs, key=lambda s: (s.node is None, -s.num_gpus, -s.num_cpus)):
        hosts, demand = _hosts(spec, nodes), _demand(spec)
        if not hosts:
            known = ", ".join(sorted({node["NodeManagerAddress"] for node in nodes}))
            return f"The {spec.name} is pinned to {spec.node}, but the cluster's nodes are {known}."
        if not take_room(demand, (free.get(node["NodeID"], {}) for node in hosts)):
            asked = {kind: sum(_demand(each)[kind] for each in specs) for kind in offered}
            return (
                f"There is no room for {spec.name}: {len(specs)} actors ask for {asked['CPU']:g} "
                f"CPUs and {asked['GPU']:g} GPUs, and Ray has {offered['CPU']:g} and "
                f"{offered['GPU']:g} for them. Lower num_workers, num_cpus_per_worker or the GPUs "
                "a worker takes, or add nodes."
            )
    return None


def check_capacity(specs: Sequence[ActorSpec]) -> None:
    """Refuse actors that would not fit even if the cluster were idle."""
    if not _in_trial():
        totals = {node["NodeID"]: dict(node["Resources"]) for node in live_nodes()}
        if (problem := _shortfall(specs, totals)) and not can_grow():
            raise ConfigError(problem)


def check_free(specs: Sequence[ActorSpec]) -> None:
    """Refuse actors that are still waiting because others hold the room."""
    free = ray._private.state.available_resources_per_node()
    if not _in_trial() and (problem := _shortfall(specs, free)) and not can_grow():
        raise ConfigError(f"{problem} Other work holds the rest of the cluster.")
