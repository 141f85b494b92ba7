"""What actors ask of a cluster, and whether it can be met."""

import json
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ray
from ray.experimental import internal_kv

from rlcore._actors import runtime
from rlcore._base.errors import ConfigError
from rlcore.interfaces.actors import ActorSpec

ROUNDING = 1e-6
"""Resources come in fractions, whose sums are not exact."""
_RESERVE_TIMEOUT_S, _REPORT_TIMEOUT_S = 10, 8


def _demand(spec: ActorSpec) -> dict[str, float]:
    # On a private Ray the operating system shares out the cores, so any number of actors fits.
    return {"CPU": 0 if runtime.is_private_ray() else spec.num_cpus, "GPU": spec.num_gpus}


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _hosts(spec: ActorSpec, nodes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    keys = ("NodeID", "NodeManagerAddress", "NodeManagerHostname")
    return [node for node in nodes if spec.node is None or spec.node in map(node.get, keys)]


def _in_trial() -> bool:
    """A Tune trial's actors live in its placement group, which Tune has checked and placed."""
    return ray.util.get_current_placement_group() is not None


def pin(spec: ActorSpec) -> dict[str, float]:
    """The resource that only the actor's own node has, if it names one."""
    if spec.node is None:
        return {}
    known = _hosts(spec, live_nodes())
    return {f"node:{known[0]['NodeManagerAddress'] if known else spec.node}": 0.001}


def options(spec: ActorSpec) -> dict[str, Any]:
    """The options of the Ray actor."""
    demand = _demand(spec)
    found: dict[str, Any] = {"num_cpus": demand["CPU"], "num_gpus": demand["GPU"]}
    if spec.node is not None:
        # While the node is down, wait for one to come back at its address.
        known = _hosts(spec, live_nodes())
        if known and spec.node == known[0]["NodeID"] and not _in_trial():
            found["label_selector"] = {"ray.io/node-id": spec.node}
        else:
            found["resources"] = pin(spec)
    if not _in_trial():
        found["scheduling_strategy"] = "SPREAD"
    return found


def can_grow() -> bool:
    """Whether an autoscaler runs. Ray does not tell its limits."""
    if runtime.is_private_ray():
        return False
    # Version 2 needs every node to name its group.
    if any(node["Labels"].get("ray.io/node-group") for node in live_nodes()):
        return True
    # Version 1 shows only in the report behind `ray status`, which a new head takes seconds to
    # write. There, a node that was started by hand has the type node_<id>.
    for _ in range(_REPORT_TIMEOUT_S):
        status = json.loads(internal_kv._internal_kv_get("__autoscaling_status") or "{}")
        if report := status.get("autoscaler_report"):
            return not all(kind.startswith("node_") for kind in report["active_nodes"])
        time.sleep(1)
    return False


class Room:
    """What a node has left. A fraction of a GPU must lie on one device."""

    def __init__(self, resources: Mapping[str, float]) -> None:
        self._left = dict(resources)
        whole, part = divmod(self._left.pop("GPU", 0), 1)
        self._gpus = [part, *[1.0] * int(whole)]

    def take(self, demand: Mapping[str, float]) -> bool:
        """Subtract `demand`, if there is room for it."""
        others = {kind: amount for kind, amount in demand.items() if kind != "GPU"}
        share, count = min(gpus := demand.get("GPU", 0), 1), math.ceil(gpus)
        devices = [i for i, left in enumerate(self._gpus) if left >= share - ROUNDING][:count]
        if len(devices) < count or any(
            self._left.get(kind, 0) < amount - ROUNDING for kind, amount in others.items()
        ):
            return False
        for device in devices:
            self._gpus[device] -= share
        self._left |= {kind: self._left.get(kind, 0) - amount for kind, amount in others.items()}
        return True


def _shortfall(specs: Sequence[ActorSpec], free: dict[str, dict[str, float]]) -> str | None:
    """Why the actors do not fit into each node's `free` resources, if they do not."""
    nodes = live_nodes()
    rooms = {node["NodeID"]: Room(free.get(node["NodeID"], {})) for node in nodes}
    offered = {kind: sum(each.get(kind, 0) for each in free.values()) for kind in ("CPU", "GPU")}
    for spec in sorted(specs, key=lambda s: (s.node is None, -s.num_gpus, -s.num_cpus)):
        hosts, demand = _hosts(spec, nodes), _demand(spec)
        if not hosts:
            known = ", ".join(sorted({node["NodeManagerAddress"] for node in nodes}))
            return f"The {spec.name} is pinned to {spec.node}, but the cluster's nodes are {known}."
        if not any(rooms[node["NodeID"]].take(demand) for node in hosts):
            asked = {kind: sum(_demand(each)[kind] for each in specs) for kind in offered}
            return (
                f"There is no room for {spec.name}: {len(specs)} actors ask for {asked['CPU']:g} "
                f"CPUs and {asked['GPU']:g} GPUs, and Ray has {offered['CPU']:g} and "
                f"{offered['GPU']:g} for them. Lower num_workers, num_cpus_per_worker, num_gpus or "
                "the GPUs a worker takes (a fraction must fit on one device), or add nodes."
            )
    return None


def _totals() -> dict[str, dict[str, float]]:
    return {node["NodeID"]: dict(node["Resources"]) for node in live_nodes()}


def never_fits(specs: Sequence[ActorSpec]) -> str | None:
    """Why the actors would not fit even if the cluster were idle, if they would not."""
    problem = _shortfall(specs, _totals())
    return None if problem and can_grow() else problem


def check_capacity(specs: Sequence[ActorSpec]) -> None:
    if not _in_trial() and (problem := never_fits(specs)):
        raise ConfigError(problem)


def reserve_learner_gpus(count: int, specs: Sequence[ActorSpec]) -> Callable[[], object] | None:
    """Hold this node's first GPUs, which the learner uses, and return what frees them again.

    Ray gives out the lowest free devices, so this comes before any of `specs` starts.
    """
    here, totals = ray.get_runtime_context().get_node_id(), _totals()
    if _in_trial() or not count or not totals.get(here, {}).get("GPU"):
        return None
    totals[here]["GPU"] -= count
    if totals[here]["GPU"] >= 0 and (not _shortfall(specs, totals) or can_grow()):
        group = ray.util.placement_group(
            [{"GPU": count}], bundle_label_selector=[{"ray.io/node-id": here}]
        )
        if group.wait(_RESERVE_TIMEOUT_S):
            return lambda: ray.util.remove_placement_group(group)
        ray.util.remove_placement_group(group)
    logging.getLogger("rlcore").warning(
        "Ray has no GPUs to spare for the learner alone, so it may share its own with other work."
    )
    return None


def check_free(specs: Sequence[ActorSpec]) -> None:
    """Refuse actors that are still waiting because others hold the room."""
    free = ray._private.state.available_resources_per_node()
    if not _in_trial() and (problem := _shortfall(specs, free)) and not can_grow():
        raise ConfigError(f"{problem} Other work holds the rest of the cluster.")
