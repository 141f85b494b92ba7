"""The policy that learns. It keeps the state that `Update` transforms."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rlcore._base.errors import ConfigError, NonFiniteError
from rlcore._base.types import Array, Tensor, Weights
from rlcore._data.fragments import unpack
from rlcore._data.numpy_ops import numpy_ops
from rlcore._policy.acting import ActingPolicy
from rlcore._policy.architecture import Architecture
from rlcore._policy.compiled_steps import CompiledSteps
from rlcore._policy.filters import Measured
from rlcore._policy.observation_filter import PREFIX, Moments
from rlcore._policy.reward_filter import Rewards
from rlcore._policy.rounds import LONGEST_PERIOD, Prepared, cycle, in_rounds, plain_loop, stacked
from rlcore._policy.staging import prepared, staged
from rlcore._policy.update import Update
from rlcore._settings.base import Settings
from rlcore._settings.schedule import Clock
from rlcore.interfaces.backend import Backend
from rlcore.interfaces.exploration import ExplorationContext
from rlcore.interfaces.policy import Learned, StagedBatch, TrainablePolicy

COUNTERS = ("num_steps_trained", "num_updates", "num_target_updates")
_SETTLED = 1000
"""Observations under which an untrained network follows their statistics, and is not kept."""
_SWEEP_EVERY, _NEGLIGIBLE = 128, 1e-30
"""A dead unit's moments decay into subnormal numbers, on which Intel's processors are many times
slower. From this size, they cannot get there in so many updates."""


def find_devices(backend: Backend, count: int, fake: bool, settings: Settings) -> list[Any]:
    devices = list(backend.devices(count, fake))
    if len(devices) < max(count, 1):
        raise ConfigError(
            f"The settings ask for {count} GPU{'s' * (count > 1)}, but the {backend.name} backend "
            f"finds {len(devices)}. {settings.fewer_gpus(len(devices))}, or set _fake_gpus to run "
            f"the same code on the CPU. {settings.smaller_run}".strip()
        )
    return devices


def _rescaled(flats: Mapping[str, Tensor], marks: Mapping[str, Tensor], gain: Tensor) -> Any:
    return {key: x * (marks[key] * gain + 1.0) for key, x in flats.items()}


class LearningPolicy(ActingPolicy, TrainablePolicy):
    def __init__(
        self, architecture: Architecture, seed: int, clock: Clock, gpus: int, fake: bool = False
    ) -> None:
        settings = architecture.settings
        self.devices = find_devices(architecture.backend, gpus, fake, settings)
        self.rng, acting_rng = np.random.default_rng(seed).spawn(2)
        self.edits = 0
        """How often the weights were set from outside, so that workers can follow."""
        context = ExplorationContext(architecture.spaces)
        super().__init__(architecture, context, None, clock, self.devices[0])
        self.acting_rng = acting_rng
        self.num_updates = self.num_steps_trained = self.num_target_updates = 0
        self.algorithm_state = dict(self.algorithm.initial_state(self.settings))
        self._measured: list[Mapping[str, float]] = []
        self._backend = architecture.backend
        self.update_step = update = Update(architecture, self.devices)
        losses = [objective.loss for objective in update.objectives]
        self._steps = CompiledSteps(architecture, [*losses, self.algorithm.distribution])
        is_simple = not settings.learner_gpus and update.period <= LONGEST_PERIOD
        self._loops = is_simple and settings.compile and not architecture.needs_framework
        self._loops = self._loops and self._backend.compile_loop(update.turn) is not None
        self._rule_counts: dict[str, int] = {}
        self._target_marks = dict.fromkeys(update.targets, 0)
        self._state: dict[str, Tensor] = {}
        self.adopt(architecture.initial_weights())
        self.reset_targets()
        self.hold_actor(0)
        self._value_layers: dict[str, Tensor] = {}
        """For each target network and its original, 1 at the last layers of the value heads."""
        for group in update.targets.keys() & architecture.networks.keys():
            layers = architecture.networks[group].last_layers
            names = [x for head in architecture.filters.value_heads for x in layers.get(head, ())]
            if names:
                shapes = update.layouts[group].shapes.items()
                marks = {name: np.full(shape, name in names) for name, shape in shapes}
                keys = f"weights/{group}", f"target/{group}"
                self._value_layers |= dict.fromkeys(keys, self._flat(group, marks))
        for objective in update.objectives:
            for group in objective.trains:
                zeros = np.zeros(sum(update.layouts[group].sizes), np.float32)
                self._state |= {key: self._put(zeros) for key in update.slot_keys(objective, group)}

    def hold_actor(self, until: int) -> None:
        """Up to this timestep, updates leave the weights that choose actions as they are."""
        self._held_until = until
        held = dict.fromkeys(self.architecture.actor if until else (), 0.0)
        for group, network in self.architecture.networks.items():
            self._state.pop(f"rule/pace/{group}", None)
            shapes, factors = self.update_step.layouts[group].shapes, network.lr_factors | held
            if factors.keys() & shapes.keys():
                pace = {
                    name: np.full(shape, factors.get(name, 1)) for name, shape in shapes.items()
                }
                self._state[f"rule/pace/{group}"] = self._flat(group, pace)

    def _before_update(self) -> None:
        self.fold(observations=False)
        if 0 < self._held_until < self.timestep:
            self.hold_actor(0)

    def _put(self, array: Array) -> Tensor:
        return self._backend.tensor(array, self.devices[0])

    def _flat(self, group: str, weights: Mapping[str, Array], prefix: str = "") -> Tensor:
        pieces = [
            np.ravel(weights[prefix + name]) for name in self.update_step.layouts[group].shapes
        ]
        return self._put(np.concatenate([np.zeros(0), *pieces], dtype=np.float32))

    def _named(self, group: str, flat: Tensor, prefix: str = "") -> Weights:
        weights = self.update_step.layouts[group].unflatten(numpy_ops, self._backend.array(flat))
        return {prefix + name: value for name, value in weights.items()} if prefix else weights

    def snapshot(self) -> Weights:
        if not self._weights:
            weights = {
                name: self._backend.array(self._state[f"buffer/{name}"])
                for name in self.architecture.buffers
            }
            for group in self.update_step.layouts:
                weights |= self._named(group, self._state[self.update_step.copies(group)[0]])
            self._weights = weights | self._statistics
        return self._weights

    def for_workers(self) -> Weights:
        """The `snapshot`, with each network as it is trained, where a lagging copy stands in."""
        weights = self.snapshot()
        for group, target in self.update_step.targets.items():
            if target.is_result:
                weights = weights | self._named(group, self._state[f"weights/{group}"])
        return weights

    def adopt(self, weights: Weights) -> None:
        super().adopt(weights)
        self._statistics = {k: x for k, x in weights.items() if k.startswith(PREFIX)}
        self._unfolded_observations: list[Mapping[str, Moments]] = []
        self._unfolded_rewards: list[Rewards] = []
        flats: dict[str, Tensor] = {}
        for group in self.update_step.layouts:
            keys = f"weights/{group}", self.update_step.copies(group)[0]
            flats |= dict.fromkeys(keys, self._flat(group, weights))
        buffers = {name: weights[name] for name in self.architecture.buffers}
        self._commit(flats | self._buffers(buffers | self.architecture.filters.constants(weights)))
        self.edits += 1

    def _buffers(self, values: Weights) -> dict[str, Tensor]:
        return {f"buffer/{name}": self._put(x) for name, x in values.items()}

    def _commit(self, changed: Mapping[str, Tensor]) -> None:
        self._state, self._weights, self._tensors = {**self._state, **changed}, {}, None

    def observe(self, measured: Measured) -> None:
        """Take a worker's measurements. They act from the next update or `fold` on."""
        if measured.observations:
            self._unfolded_observations.append(measured.observations)
        if measured.rewards:
            self._unfolded_rewards.append(measured.rewards)

    def fold(self, *, observations: bool) -> None:
        """Merge what was observed into the statistics.

        The scale of returns must be known before a reward is trained on. Observations wait until
        weights are published, so that the learner and the workers change together.
        """
        filters, statistics = self.architecture.filters, self._statistics
        changed: Weights = {}
        if filters.rewards and self._unfolded_rewards:
            was_known, before = filters.rewards.has_measured(statistics), filters.scale(statistics)
            while self._unfolded_rewards:
                filters.rewards.merge(statistics, self._unfolded_rewards.pop(0))
            if was_known:
                self._keep_values(before / filters.scale(statistics))
            changed |= filters.rewards.constants(statistics)
        if observations and self._unfolded_observations:
            earlier, least = dict(statistics), 1 if self.num_updates else _SETTLED
            while self._unfolded_observations:
                filters.observations.merge(statistics, self._unfolded_observations.pop(0))
            if filters.keeps_outputs:
                self._keep_outputs(filters.observations.changes(earlier, statistics, least))
            changed |= filters.observations.constants(statistics)
        if changed:
            self._commit(self._buffers(changed))

    def _keep_outputs(self, changes: Mapping[str, tuple[Array, Array]]) -> None:
        """Undo a change of the observations' statistics in the dense layers that read them."""
        for group, network in self.architecture.networks.items():
            readers = [x for t in network.towers for x in t.first_layers() if x[1] in changes]
            for key in (
                {f"weights/{group}", f"target/{group}"} & self._state.keys() if readers else ()
            ):
                flat = np.array(self._backend.array(self._state[key]))
                views = self.update_step.layouts[group].unflatten(numpy_ops, flat)
                for layer, column, start in readers:
                    factor, shift = changes[column]
                    rows = views[layer.w][start : start + len(factor)]
                    views[layer.b] += shift @ rows
                    rows *= factor[:, None]
                self._commit({key: self._put(flat)})

    def _keep_values(self, ratio: float) -> None:
        """Undo a change of scale in the values that bootstrap from a target network.

        This is PopArt (van Hasselt et al. 2016). Without it a growing scale inflates the targets,
        which forget that only at the rate gamma for each of their updates. A scale that falls
        tenfold at once was an outlier's, and the values under it are not worth keeping.
        """
        if not self._value_layers or ratio >= 10:
            return
        if "rescale" not in self._calls:
            self._calls["rescale"] = self.architecture.compiled(_rescaled, small=True)
        flats = {key: self._state[key] for key in self._value_layers}
        with self._backend.on(self.devices[0]):
            gain = self._put(np.array([ratio - 1.0], np.float32))
            self._commit(self._calls["rescale"](flats, self._value_layers, gain))

    @property
    def cur_lr(self) -> float:
        lr: float = self.settings.value_at(self.update_step.objectives[0].lr, self.timestep)
        return lr

    def coefficients(self) -> dict[str, float]:
        names = self.algorithm.coefficients
        scheduled = {name: self.settings.value_at(name, self.timestep) for name in names}
        return scheduled | self.algorithm_state

    def _numbers(self, updates: int) -> Array:
        """A row for each of the next updates."""
        coefficients = self.coefficients()
        rows = [
            [coefficients[x] for x in self.update_step.coefficient_names] for _ in range(updates)
        ]
        for objective in self.update_step.objectives:
            rule = self.update_step.rules[objective.name]
            lr = self.settings.value_at(objective.lr, self.timestep)
            made = self._rule_counts.get(f"{objective.name}/{rule.name}", 0)
            for update, row in enumerate(rows, self.num_updates):
                row += rule.factors(lr, made + 1)
                made += update % objective.every == 0
        return np.array(rows, np.float32)

    def stage(self, batch: Mapping[str, Array]) -> StagedBatch:
        return staged(self.architecture, self.devices, *self._prepared(batch))

    def _prepared(self, batch: Mapping[str, Array]) -> Prepared:
        columns = unpack(batch)
        for addon in self.addons.values():
            columns = addon.on_batch(columns)
        return prepared(self.architecture, columns, self.rng)

    def _run(self, method: str, steps: int, *inputs: Any) -> tuple[dict[str, Tensor], Learned]:
        self._before_update()
        key = method, self.update_step.due(self.num_updates)
        step = partial(getattr(self.update_step, method), key[1])
        with self._backend.on(self.devices[0]):
            inputs = self._state, *inputs, self._put(self._numbers(1)[0])
            made, values, per_sample = self._steps.run(key, step, *inputs)
        values, *arrays = self._backend.arrays([values, *per_sample.values()])
        samples = dict(zip(per_sample, arrays, strict=True))
        return made, Learned(self._finite(key, values), samples, steps)

    def _finite(self, key: Any, values: Array) -> dict[str, float]:
        """The next update's metrics by name. It is refused if any is NaN or infinite."""
        metrics = dict(zip(self.update_step.metric_names[key], values.tolist(), strict=True))
        if math.isfinite(sum(metrics.values())):
            return metrics
        terms = [f"{name} is {x}" for name, x in metrics.items() if not math.isfinite(x)]
        raise NonFiniteError(
            f"Update {self.num_updates + 1} was not applied: {', '.join(terms)}. Look for huge "
            "rewards or observations that no filter scales, or lower lr."
        )

    def _advance(self, changed: Mapping[str, Tensor], *updates: Learned) -> None:
        self._commit(changed)
        for learned in updates:
            self._count(learned)
        if self.num_updates % _SWEEP_EVERY < len(updates):
            ops = self._backend.ops
            with self._backend.on(self.devices[0]):
                for key in (key for key, _, _ in self._kept() if key.startswith("rule/")):
                    slot = self._state[key]
                    self._state[key] = ops.where(ops.abs(slot) < _NEGLIGIBLE, 0.0, slot)

    def _count(self, learned: Learned) -> None:
        due = self.update_step.due(self.num_updates)
        for objective in self.update_step.objectives:
            key = f"{objective.name}/{self.update_step.rules[objective.name].name}"
            self._rule_counts[key] = self._rule_counts.get(key, 0) + (objective.every in due)
        self.num_updates += 1
        self.num_steps_trained += learned.steps
        self.num_target_updates += bool(self.update_step.followers(due))
        self._measured.append(learned.metrics)
        del self._measured[:-10_000]  # A caller who trains by hand never takes them.

    def learn_on_batch(self, batch: Mapping[str, Array] | StagedBatch) -> Learned:
        ready = batch if isinstance(batch, StagedBatch) else self.stage(batch)
        changed, learned = self._run("learn", ready.steps, ready.shards, ready.sample)
        # With no valid step the gradient is zero, but momentum would still move the weights.
        if ready.steps:
            self._advance(changed, learned)
        return learned

    def learn_on_batches(self, batches: Iterable[Mapping[str, Array]]) -> list[Learned]:
        if not self._loops or type(self).learn_on_batch is not LearningPolicy.learn_on_batch:
            return super().learn_on_batches(batches)
        return [x for group in in_rounds(map(self._prepared, batches)) for x in self._round(group)]

    def _round(self, group: Sequence[Prepared]) -> list[Learned]:
        """Whole periods of updates go to the backend's loop. Those around them are made singly."""
        period = self.update_step.period
        start = -self.num_updates % period if group[0][1] else len(group)
        stop = start + max(len(group) - start, 0) // period * period
        place = partial(staged, self.architecture, self.devices)
        learned = [self.learn_on_batch(place(*x)) for x in group[:start]]
        learned += self._periods(group[start:stop]) if stop > start else []
        return learned + [self.learn_on_batch(place(*x)) for x in group[stop:]]

    def _periods(self, group: Sequence[Prepared]) -> list[Learned]:
        update, backend, device = self.update_step, self._backend, self.devices[0]
        (state, numbers), period = self.begin_updates(len(group)), update.period
        columns, steps = zip(*group, strict=True)
        inputs = [(stacked(columns[i::period]), numbers[i::period]) for i in range(period)]
        plain = partial(plain_loop, update, backend, device)
        build = partial(backend.compile_loop, partial(cycle, update))
        with backend.on(device):
            changed, phases = self._steps.run("round", plain, state, inputs, build=build)
        values = [phases[i % period][0][i // period] for i in range(len(group))]
        # The updates before the first that is not finite stand, so they are made again.
        if sound := int(np.argmin([math.isfinite(sum(x.tolist())) for x in values])):
            self._round(group[:sound])
            values = values[sound:]
        learned = self.end_updates(changed, values, steps)
        return [
            x._replace(per_sample={k: y[i // period] for k, y in phases[i % period][1].items()})
            for i, x in enumerate(learned)
        ]

    def begin_updates(self, count: int) -> tuple[dict[str, Tensor], Array]:
        self._before_update()
        return dict(self._state), self._numbers(count)

    def end_updates(
        self, changed: Mapping[str, Tensor], metrics: Iterable[Array], steps: Iterable[int]
    ) -> list[Learned]:
        learned = [
            Learned(self._finite(("learn", self.update_step.due(i)), values), {}, int(count))
            for i, (values, count) in enumerate(zip(metrics, steps, strict=True), self.num_updates)
        ]
        self._advance(changed, *learned)
        return learned

    def compute_gradients(self, batch: Mapping[str, Array]) -> tuple[Weights, Learned]:
        ready = self.stage(batch)
        made, learned = self._run("gradients", ready.steps, ready.shards, ready.sample)
        gradients = {k: self._backend.array(x) for k, x in made.items() if k.startswith("buffer/")}
        for objective in self.update_step.objectives:
            for group in objective.trains:
                prefix = f"{objective.name}/"
                gradients |= self._named(group, made[prefix + group], prefix)
        return gradients, learned

    def apply_gradients(
        self, gradients: Mapping[str, Array], learned: Learned | None = None
    ) -> None:
        flats = {k: self._put(np.array(x)) for k, x in gradients.items() if k.startswith("buffer/")}
        for objective in self.update_step.objectives:
            for group in objective.trains:
                prefix = f"{objective.name}/"
                flats[prefix + group] = self._flat(group, gradients, prefix)
        changed, applied = self._run("apply", learned.steps if learned else 0, flats)
        metrics = (learned.metrics if learned else {}) | applied.metrics
        self._advance(changed, applied._replace(metrics=metrics))

    def update_target(self, steps: int | None = None) -> None:
        updated = False
        for group, target in self.update_step.targets.items():
            if steps is not None:
                if not target.period or steps - self._target_marks[group] < target.period:
                    continue
                self._target_marks[group] = steps - steps % target.period
            with self._backend.on(self.devices[0]):
                self._commit(self.update_step.blend(self._state, group))
            updated = True
        self.num_target_updates += updated

    def reset_targets(self) -> None:
        pairs = map(self.update_step.copies, self.update_step.targets)
        self._state |= {other: self._state[result] for result, other in pairs}

    def take_updates(self) -> list[Mapping[str, float]]:
        """The metrics of each update since the last call."""
        measured, self._measured = self._measured, []
        return measured

    def get_state(self) -> tuple[dict[str, Any], Weights]:
        """All but the weights: plain data, and arrays by name."""
        data = {name: getattr(self, name) for name in COUNTERS} | {
            "held_until": self._held_until,
            "rule_counts": dict(self._rule_counts),
            "target_marks": dict(self._target_marks),
            "algorithm_state": {name: float(x) for name, x in self.algorithm_state.items()},
            # As text, because the generators' 128-bit integers overflow most JSON readers.
            "random": json.dumps([x.bit_generator.state for x in (self.rng, self.acting_rng)]),
        }
        arrays: Weights = {}
        for key, prefix, group in self._kept():
            arrays |= self._named(group, self._state[key], prefix)
        return data, arrays

    def set_state(self, data: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        """What the saved state lacks, such as another update rule's moments, starts afresh."""
        for name in COUNTERS:
            setattr(self, name, data[name])
        self._rule_counts = dict(data["rule_counts"])
        self.hold_actor(data.get("held_until", 0))
        self._target_marks = {g: data["target_marks"].get(g, 0) for g in self._target_marks}
        saved = data["algorithm_state"]
        self.algorithm_state = {k: saved.get(k, x) for k, x in self.algorithm_state.items()}
        self.rng.bit_generator.state, self.acting_rng.bit_generator.state = json.loads(
            data["random"]
        )
        self.reset_targets()
        for key, prefix, group in self._kept():
            shapes = self.update_step.layouts[group].shapes
            if all(prefix + name in arrays for name in shapes):
                self._state[key] = self._flat(group, arrays, prefix)
            elif key.startswith("rule/"):
                self._state[key] = self._state[key] * 0.0

    def _kept(self) -> list[tuple[str, str, str]]:
        """(state key, prefix in a checkpoint, group) of each second copy and update-rule slot."""
        kept = [(self.update_step.copies(group)[1], group) for group in self.update_step.targets]
        for objective in self.update_step.objectives:
            for group in objective.trains:
                kept += [(key, group) for key in self.update_step.slot_keys(objective, group)]
        return [(key, key.removesuffix(group), group) for key, group in kept]


def mean_metrics(measured: list[Mapping[str, float]]) -> dict[str, float]:
    if len(measured) == 1:
        return dict(measured[0])
    counts = Counter(name for metrics in measured for name in metrics)
    return {name: sum(m.get(name, 0.0) for m in measured) / n for name, n in counts.items()}
