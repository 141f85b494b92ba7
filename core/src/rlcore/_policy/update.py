"""One training step as a pure function, which each backend compiles.

Its `state` is a dict of tensors. All weights of a network (or a scalar) lie in one flat vector, so
that an update rule costs a few operations however many layers there are:

    weights/<group>                             the flat weights that are trained
    target/<group>                              a target network's
    rule/<objective>/<rule>/<slot>/<group>      the update rule's moments
    rule/pace/<group>                           each weight's factor on the rate, where any is not 1
    buffer/<weight>                             what no gradient changes, and the filters' constants
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from rlcore._base.errors import ConfigError, suggest
from rlcore._base.types import Tensor
from rlcore._data.ops import Ops
from rlcore._policy.architecture import Architecture
from rlcore._policy.loss_inputs import SHARE, Batch, Coefficients, Networks
from rlcore._policy.part import Tensors
from rlcore._policy.update_rules import update_rule
from rlcore.interfaces.algorithm import Objective

Outcome = tuple[dict[str, Tensor], Tensor, dict[str, Tensor]]
"""The tensors that were made, the stacked metrics, and the per-sample values."""
Due = tuple[int, ...]
"""The values of `every` whose turn it is."""


class Layout:
    """Where each weight of a group lies in its flat vector."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.shapes = shapes
        self.sizes = [math.prod(shape) for shape in shapes.values()]

    def unflatten(self, ops: Ops, flat: Tensor) -> dict[str, Tensor]:
        pieces = zip(self.shapes.items(), ops.split(flat, self.sizes), strict=True)
        return {name: x if len(s) == 1 else ops.reshape(x, s) for (name, s), x in pieces}

    def flatten(self, ops: Ops, weights: Tensors) -> Tensor:
        return ops.concat(
            [
                weights[name] if len(shape) == 1 else ops.reshape(weights[name], (-1,))
                for name, shape in self.shapes.items()
            ]
        )


class Update:
    """A policy's `update_step`. It holds no tensors."""

    def __init__(self, architecture: Architecture, devices: Sequence[Any]) -> None:
        self._architecture, self._devices = architecture, devices
        self._backend, self.ops = architecture.backend, architecture.ops(devices[0])
        algorithm, settings = architecture.algorithm, architecture.settings
        self._grad_clip, self.noise_size = settings.grad_clip, architecture.noise_size
        self.layouts = {
            group: Layout({name: first.shape for name, first in table.items()})
            for group, table in architecture.groups.items()
        }
        self._lacks_scaling = bool(architecture.filters.value_heads)
        self.objectives = list(algorithm.objectives(settings))
        self.targets = algorithm.targets(settings)
        self.rules = {
            objective.name: update_rule(objective.update_rule or settings.opt_type, settings)
            for objective in self.objectives
        }
        if len(self.rules) < len(self.objectives):
            raise ConfigError(f"Each objective of {algorithm.name} needs a name of its own.")
        everies = {x.every for x in self.objectives} | {x.every for x in self.targets.values()}
        self._everies = sorted(everies)
        if min(each.every for each in self.objectives) != 1 or self._everies[0] < 1:
            raise ConfigError(f"{algorithm.name}: `every` is 1 or more, and 1 for some objective.")
        self.period = math.lcm(*everies)
        """After so many updates, the turns of objectives and targets repeat."""
        for group in [*self.targets, *(g for o in self.objectives for g in o.trains)]:
            if group not in self.layouts:
                hint = suggest(group, self.layouts)
                raise ConfigError(f"{algorithm.name} has no network or scalar {group!r}.{hint}")
            if not self.layouts[group].sizes:
                raise ConfigError(f"The network {group!r} has no trainable parameter.")
        for name in algorithm.coefficients:
            if not hasattr(settings, name):
                hint = suggest(name, type(settings).model_fields)
                raise ConfigError(f"{algorithm.name}'s coefficient {name!r} is no setting.{hint}")
        self.coefficient_names = [*algorithm.coefficients, *algorithm.initial_state(settings)]
        """`numbers` holds these, and then two factors for each objective's update rule."""
        self.metric_names: dict[tuple[str, Due], list[str]] = {}
        """The names of each method's stacked metrics, known once it has run."""

    def copies(self, group: str) -> tuple[str, str]:
        """The keys in `state` of the copy of a group that is the result, and of the other."""
        keys = f"weights/{group}", f"target/{group}"
        return keys[::-1] if group in self.targets and self.targets[group].is_result else keys

    def slot_keys(self, objective: Objective, group: str) -> list[str]:
        rule = self.rules[objective.name]
        return [f"rule/{objective.name}/{rule.name}/{slot}/{group}" for slot in rule.slots]

    def due(self, updates: int) -> Due:
        """What takes part in the update that follows so many."""
        return tuple(every for every in self._everies if updates % every == 0)

    def learn(
        self, due: Due, state: Tensors, shards: Any, sample: Tensors, numbers: Tensor
    ) -> Outcome:
        """Train each objective in turn. Return the entries of `state` that changed."""
        changed: dict[str, Tensor] = {}
        metrics: dict[str, Tensor] = {}
        per_sample: dict[str, Tensor] = {}
        values, shards = self.ops.unstack(numbers), list(shards)
        for objective in (each for each in self.objectives if each.every in due):
            now = {**state, **changed}
            gradients = self._gradients(objective, now, shards, values, metrics, per_sample)
            changed |= self._descend(objective, now, gradients, values, metrics)
        changed |= self._follow(due, {**state, **changed})
        changed |= self._refresh({**state, **changed}, sample)
        return changed, self._stack(("learn", due), metrics), per_sample

    def turn(
        self, state: Tensors, inputs: tuple[Tensors, Tensor], made: int = 0
    ) -> tuple[Tensors, Any]:
        """One update on a batch and its row of numbers, in the form that a compiled loop takes.

        Return the entries of `state` that changed, and [stacked metrics, per-sample values].
        `made` counts the updates before it, which matters only where `every` is not 1.
        """
        (batch, numbers), ops = inputs, self.ops
        if SHARE not in batch:
            batch = {**batch, SHARE: batch["valid"] / ops.maximum(ops.sum(batch["valid"]), 1.0)}
        changed, *outputs = self.learn(self.due(made), state, [batch], {}, numbers)
        return changed, outputs

    def gradients(
        self, due: Due, state: Tensors, shards: Any, sample: Tensors, numbers: Tensor
    ) -> Outcome:
        """Return flat gradients as `<objective>/<group>`, and any refreshed buffers."""
        found = self._refresh(state, sample)
        metrics: dict[str, Tensor] = {}
        per_sample: dict[str, Tensor] = {}
        values, shards = self.ops.unstack(numbers), list(shards)
        for objective in self.objectives:
            gradients = self._gradients(objective, state, shards, values, metrics, per_sample)
            found |= {f"{objective.name}/{group}": flat for group, flat in gradients.items()}
        return found, self._stack(("gradients", due), metrics), per_sample

    def apply(self, due: Due, state: Tensors, gradients: Tensors, numbers: Tensor) -> Outcome:
        changed = {key: x for key, x in gradients.items() if key.startswith("buffer/")}
        metrics: dict[str, Tensor] = {}
        values = self.ops.unstack(numbers)
        for objective in (each for each in self.objectives if each.every in due):
            mine = {group: gradients[f"{objective.name}/{group}"] for group in objective.trains}
            changed |= self._descend(objective, {**state, **changed}, mine, values, metrics)
        changed |= self._follow(due, {**state, **changed})
        return changed, self._stack(("apply", due), metrics), {}

    def blend(self, state: Tensors, group: str) -> dict[str, Tensor]:
        """One target network's next weights."""
        weights, blend = state[f"weights/{group}"], self.targets[group].blend
        if blend != 1:
            weights = blend * weights + (1 - blend) * state[f"target/{group}"]
        return {f"target/{group}": weights}

    def followers(self, due: Due) -> list[str]:
        """The target networks that move in this update."""
        return [group for group, x in self.targets.items() if not x.period and x.every in due]

    def _follow(self, due: Due, state: Tensors) -> dict[str, Tensor]:
        return {k: x for group in self.followers(due) for k, x in self.blend(state, group).items()}

    def _stack(self, method: tuple[str, Due], metrics: Tensors) -> Tensor:
        if self._lacks_scaling and method[0] != "apply":
            raise ConfigError(
                f"The `units` of {self._architecture.algorithm.name} put values on a running "
                "scale, but no loss calls networks.scaled. Pass rewards and returns through it, or "
                "give the algorithm units=api.Units()."
            )
        self.metric_names[method] = list(metrics)
        return self.ops.stack(list(metrics.values()))

    def weights(self, state: Tensors) -> dict[str, Tensor]:
        """The weights by name, as the acting step reads them."""
        weights = {
            k.removeprefix("buffer/"): x for k, x in state.items() if k.startswith("buffer/")
        }
        for group, layout in self.layouts.items():
            weights |= layout.unflatten(self.ops, state[f"weights/{group}"])
        return weights

    def _refresh(self, state: Tensors, sample: Tensors) -> dict[str, Tensor]:
        if not sample:
            return {}
        weights = self.weights(state)
        obs = self._architecture.prepare(self.ops, weights, sample)
        return {
            f"buffer/{name}": value
            for encoder in self._architecture.refreshed
            for name, value in encoder.refresh(self.ops, weights, obs).items()
        }

    def _gradients(
        self,
        objective: Objective,
        state: Tensors,
        shards: list[Tensors],
        values: Sequence[Tensor],
        metrics: dict[str, Tensor],
        per_sample: dict[str, Tensor],
    ) -> dict[str, Tensor]:
        """Flat gradients, added over the replicas. Their other findings go into the two dicts.

        Each shard gains its per-sample values as columns, for the objectives that follow.
        """
        backend, ops = self._backend, self.ops
        coefficients = dict(zip(self.coefficient_names, values, strict=False))
        shared = {key: x for key, x in state.items() if not key.startswith("rule/")}

        def moved(tensors: Tensors, device: Any) -> dict[str, Tensor]:
            return {key: backend.move(x, device) for key, x in tensors.items()}

        # A copy waits for the work that its source has queued. So that GPUs overlap, all inputs go
        # out before any replica starts, and all replicas start before any result comes back.
        others = [
            (device, moved(shared, device), shard, moved(coefficients, device))
            for device, shard in zip(self._devices[1:], shards[1:], strict=False)
        ]
        replicas = [self._replica(objective, shared, shards[0], coefficients)]
        for device, *inputs in others:
            with backend.on(device):
                replicas.append(self._replica(objective, *inputs))
        shards[:] = [found[2] | dict(x) for found, x in zip(replicas, shards, strict=True)]
        gradients, measured, samples = replicas[0]
        for replica in replicas[1:]:
            more = [moved(part, self._devices[0]) for part in replica]
            gradients = {key: x + more[0][key] for key, x in gradients.items()}
            measured = {key: x + more[1][key] for key, x in measured.items()}
            samples = {key: ops.concat([x, more[2][key]], 1) for key, x in samples.items()}
        metrics |= measured
        per_sample |= samples
        return gradients

    def _replica(
        self, objective: Objective, state: Tensors, shard: Tensors, coefficients: Tensors
    ) -> tuple[dict[str, Tensor], ...]:
        ops = self.ops
        constants = self.weights(state)
        targets = {g: self.layouts[g].unflatten(ops, state[f"target/{g}"]) for g in self.targets}
        names = [name for group in objective.trains for name in self.layouts[group].shapes]

        def loss(parameters: Sequence[Tensor]) -> tuple[Tensor, Any]:
            weights = constants | dict(zip(names, parameters, strict=True))
            networks = Networks(ops, self._architecture, weights, constants, targets)
            value, metrics, per_sample = objective.loss(
                ops, networks, Batch(ops, shard), Coefficients(coefficients)
            )
            self._lacks_scaling &= not networks._has_scaled
            metrics = {**metrics, f"{objective.name}_loss": value}
            for name, x in metrics.items():
                if shape := tuple(getattr(x, "shape", ())):
                    raise ConfigError(
                        f"The loss's {name} has the shape {shape}. Make it one number with "
                        "batch.mean."
                    )
            # Lists, because some frameworks sort a dict's keys.
            keys[:] = list(metrics), list(per_sample)
            return value, [list(map(ops.stop_gradient, x.values())) for x in (metrics, per_sample)]

        keys: list[list[str]] = []
        found, aux = self._backend.gradients(loss, [constants[name] for name in names])
        by_name = dict(zip(names, found, strict=True))
        gradients = {g: self.layouts[g].flatten(ops, by_name) for g in objective.trains}
        return gradients, *(dict(zip(k, x, strict=True)) for k, x in zip(keys, aux, strict=True))

    def _descend(
        self,
        objective: Objective,
        state: Tensors,
        gradients: Tensors,
        values: Sequence[Tensor],
        metrics: dict[str, Tensor],
    ) -> dict[str, Tensor]:
        """Clip the gradients by their global norm, and apply the update rule."""
        ops = self.ops
        changed: dict[str, Tensor] = {}
        norm = ops.sqrt(sum(ops.sum_of_products(flat, flat) for flat in gradients.values()))
        prefix = f"{objective.name}_" if len(self.objectives) > 1 else ""
        metrics[f"{prefix}grad_gnorm"] = norm
        first = len(self.coefficient_names) + 2 * list(self.rules).index(objective.name)
        for group, flat in gradients.items():
            if self._grad_clip is not None and math.isfinite(self._grad_clip):
                flat = flat * (self._grad_clip / ops.maximum(norm, self._grad_clip))
            keys = [f"weights/{group}", *self.slot_keys(objective, group)]
            weights, *slots = (state[key] for key in keys)
            rate, pace = values[first], state.get(f"rule/pace/{group}")
            factors = rate if pace is None else rate * pace, values[first + 1]
            updated = self.rules[objective.name].apply(ops, weights, flat, slots, *factors)
            changed |= dict(zip(keys, updated, strict=True))
        return changed
