"""One network: a tower of parts, and heads. Critics may have a tower of their own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from rlcore._base.errors import ConfigError
from rlcore._base.types import Array, Tensor
from rlcore._data.observations import CENTRAL_KEY
from rlcore._data.ops import Ops
from rlcore._policy.custom_model import CustomEncoder
from rlcore._policy.layers import Mlp, NoisyDense
from rlcore._policy.memory import Stepped
from rlcore._policy.part import Dense, Orthogonal, Part, PartContext, Tensors
from rlcore.interfaces.algorithm import Head, Network

NOISE_KEY = "weight_noise"
"""The input that noisy layers read. Without it they use their mean weights."""
READ_KEY = "read"
"""The input that holds what a network reads of the others."""
_FEATURES = ""
"""Among a part's inputs, the output of the part before it."""
Recur = Callable[[Part, Ops, Tensors, Any, list[Tensor]], Stepped]
"""Runs a part's memory over many steps."""


class Outputs(dict[str, Tensor]):
    """A network's heads [R, B, ...] by name, with `action_mask` where there is one."""

    def __missing__(self, key: str) -> Tensor:
        raise KeyError(f"The network has no head {key!r}, only {', '.join(self)}.")

    def rows(self, rows: slice) -> "Outputs":
        return Outputs({name: x[rows] for name, x in self.items()})


class _Head:
    def __init__(self, context: PartContext, name: str, spec: Head, then: Any, noise: int) -> None:
        """`noise` is how much of a row's noise is taken by the heads before this one."""
        self.spec, self.then, self.mlp = (
            spec,
            then,
            Mlp(context.at(name, context.shape), spec.hiddens),
        )
        first = np.zeros(spec.size or 1, np.float32)
        first[len(first) - len(spec.start) :] = spec.start
        bias, free = np.split(first, [len(first) - spec.free])
        self.last = Dense(context, name, Orthogonal((self.mlp.size, len(bias)), spec.gain), bias)
        self.free = context.weight(f"{name}/free", free) if spec.free else ""
        self.noisy: list[NoisyDense] = []
        for layer in [*self.mlp.layers, self.last] if spec.noise else ():
            self.noisy.append(NoisyDense(context, layer, spec.noise, noise))
            noise = self.noisy[-1].stop
        self.noise_end = noise
        spreads = [name for layer in self.noisy[-1:] for name in (layer.w, layer.b)]
        self.last_weights = self.last.w, self.last.b, self.free, *spreads

    def __call__(self, ops: Ops, weights: Tensors, x: Tensor, noise: Tensor | None) -> Tensor:
        if noise is None or not self.noisy:
            y = self.last(ops, weights, self.mlp(ops, weights, x))
        else:
            for i, layer in enumerate(self.noisy[:-1]):
                x = self.mlp.after(i, ops, weights, layer(ops, weights, x, noise))
            y = self.noisy[-1](ops, weights, x, noise)
        if self.spec.free:
            y = ops.concat([y, 0.0 * ops.stop_gradient(y[:, :1]) + weights[self.free]])
        return y if self.spec.size else ops.reshape(y, (-1,))


class _Tower:
    """The encoder, the MLP and the memory, as far as it has them. Its state is theirs in turn."""

    def __init__(
        self, context: PartContext, spec: Network, encoder: Part | None, read: int, central: int = 0
    ) -> None:
        """`read` and `central` are the widths of those inputs."""
        spaces, model = context.spaces, context.settings.model
        self.stages: list[tuple[Part | None, Mapping[str, int]]] = []
        """Each part, with the widths of the inputs that are joined for it."""
        self.heads: dict[str, _Head] = {}
        self.initial_state: list[Array] = []
        self.size, self.encoder, self._carried = 0, encoder, encoder.carried if encoder else 0
        is_custom = isinstance(encoder, CustomEncoder)
        self.is_pair = is_custom and not (encoder and encoder.size)

        def add(place: str | None, widths: Mapping[str, int]) -> None:
            widths = {k: n for k, n in widths.items() if n or (k == _FEATURES and self.stages)}
            self.size = sum(widths.values())
            self._append(context.at("", (self.size,)).build(place) if place else None, widths)

        if encoder:
            self._append(encoder, {})
        has_memory = model.has_memory and spec.memory and not central
        # A memory must not follow the actions that are being rated, so they join after it.
        rates_late = spec.takes_actions and bool(has_memory or self.initial_state)
        actions = spaces.actions.size if spec.takes_actions and not rates_late else 0
        is_image = spaces.observations.convolved and len(spaces.observations.leaves) == 1
        is_done = (is_custom or is_image) and not (central or read or actions)
        has_mlp = model.mlp is not None or (model.fcnet_hiddens and not is_done)
        widths = {CENTRAL_KEY: central, _FEATURES: self.size, READ_KEY: read, "actions": actions}
        add("mlp" if has_mlp else None, widths)
        if has_memory:
            add("memory", {_FEATURES: self.size, "previous": spaces.previous_size})
        self.rater = None
        if rates_late:
            own = context.at("rater", (self.size + spaces.actions.size,))
            has_mlp = model.mlp is not None or model.fcnet_hiddens
            self.rater = own.build("mlp") if has_mlp else Mlp(own, [self.size])
            self.size = self.rater.size

    def _append(self, part: Part | None, widths: Mapping[str, int]) -> None:
        self.stages.append((part, widths))
        if part:
            self.size = part.size - part.carried
            self.initial_state += part.initial_state

    def first_layers(self) -> Iterator[tuple[Dense, str, int]]:
        """Each dense layer that reads a column, that column, and the first row that it meets."""
        places: Mapping[str, int] = {}
        for part, widths in self.stages:
            joined = dict(zip(widths, accumulate(widths.values(), initial=0), strict=False))
            start = joined.pop(_FEATURES, 0)
            joined |= {column: start + row for column, row in places.items()}
            for layer in part.first_layers if part else ():
                yield from ((layer, *place) for place in joined.items())
            places = part.places if part else joined
        for head in self.heads.values():
            yield from (([*head.mlp.layers, head.last][0], *place) for place in places.items())

    def run(
        self, ops: Ops, weights: Tensors, inputs: Tensors, state: Any, recur: Recur | None
    ) -> tuple[Tensor, list[Tensor]]:
        """Its features and next state. It takes its own tensors from the iterator `state`."""
        x: Any = inputs
        carried = None
        after: list[Tensor] = []
        for part, widths in self.stages:
            if len(widths) > 1:
                x = ops.concat([x if key == _FEATURES else inputs[key] for key in widths])
            elif READ_KEY in widths:
                x = inputs[READ_KEY]
            if part:
                x = part(ops, weights, x)
                if part.initial_state:
                    given = ops, weights, x, [next(state) for _ in part.initial_state]
                    x, mine = recur(part, *given) if recur else part.step(*given)
                    after += mine
                if part.carried:
                    x, carried = ops.split(x, [part.size - part.carried, part.carried])
        return x if carried is None else ops.concat([x, carried]), after

    def outputs(self, ops: Ops, weights: Tensors, x: Tensor, inputs: Tensors) -> dict[str, Tensor]:
        if self.is_pair:
            return {"policy": x[:, :-1], "value": x[:, -1]}
        sizes = x.shape[1] - self._carried, self._carried
        x, carried = ops.split(x, sizes) if self._carried else (x, None)
        if self.rater:
            x = self.rater(ops, weights, ops.concat([x, inputs["actions"]]))
        noise = inputs.get(NOISE_KEY)
        found = ((name, head, head(ops, weights, x, noise)) for name, head in self.heads.items())
        return {name: head.then(ops, y, carried) if head.then else y for name, head, y in found}


class BuiltNetwork:
    """`inputs` hold the prepared observation columns, and perhaps `previous` and `actions`."""

    def __init__(
        self,
        context: PartContext,
        spec: Network,
        make_encoder: Callable[[PartContext, Network], Part],
        sources: Sequence[tuple["BuiltNetwork", str]],
    ) -> None:
        """`sources` are the heads that it reads, each with its network."""
        spaces, model = context.spaces, context.settings.model
        self.spec, self.sources, self._is_central = spec, sources, bool(spaces.central_size)
        self.name, self.noise_size = context.name, 0
        self.read_size = sum(network.spec.heads[head].size or 1 for network, head in sources)

        def tower(role: str) -> _Tower:
            own = context.at(role, context.shape)
            encoder = make_encoder(own, spec) if "obs" in spec.reads else None
            if isinstance(encoder, CustomEncoder) and not encoder.size:
                self._check_pair(context)
            return _Tower(own, spec, encoder, self.read_size)

        self.towers = [tower("main")]
        if not self.towers[0].is_pair:
            shared = model.vf_share_layers
            if shared is None:
                is_large = model.custom_model or model.encoder or spaces.observations.is_large
                shared = bool(model.has_memory or is_large)
            if size := spaces.central_size:
                own = context.at("critic/central", context.shape)
                self.towers.append(_Tower(own, spec, own.build("encoder"), 0, size))
            elif not shared and len({head.critic for head in spec.heads.values()}) == 2:
                self.towers.append(tower("critic"))
            for key, head in spec.heads.items():
                owner = self.towers[-1 if head.critic else 0]
                own = context.at("head", (owner.size,))
                made = owner.encoder.head(head) if owner.encoder else (head, None)
                owner.heads[key] = _Head(own, key, *made, self.noise_size)
                self.noise_size = owner.heads[key].noise_end
        self.lr_factors = {
            weight: head.spec.lr_factor
            for owner in self.towers
            for head in owner.heads.values()
            for weight in (head.last.w, head.last.b)
            if head.spec.lr_factor != 1
        }
        self.last_layers = {
            key: head.last_weights for owner in self.towers for key, head in owner.heads.items()
        }
        """By head, the weights that its output is proportional to."""
        self.initial_state: list[Array] = [x for t in self.towers for x in t.initial_state]

    def _check_pair(self, context: PartContext) -> None:
        model, has_inputs = context.settings.model, self.spec.takes_actions or self.sources
        fix = "Return features [N, F] instead, and the library adds the rest."
        if has_inputs or list(self.spec.heads) not in (["policy"], ["policy", "value"]):
            raise ConfigError(
                "The custom model returns (outputs, value), but this algorithm needs the heads "
                f"{', '.join(self.spec.heads)}. {fix}"
            )
        unmet = {
            "use_lstm": model.use_lstm,
            "model.mlp or model.memory": model.mlp or model.memory,
            "central critic": context.spaces.central_size,
            "noisy layers": any(head.noise for head in self.spec.heads.values()),
            "vf_share_layers turned off": model.vf_share_layers is False,
            "learning rate for one head": any(h.lr_factor != 1 for h in self.spec.heads.values()),
        }
        for what in filter(unmet.get, unmet):
            raise ConfigError(f"A model that returns (outputs, value) takes no {what}. {fix}")

    def with_read(self, ops: Ops, weights: Tensors, inputs: Tensors) -> Tensors:
        """The inputs, with the heads that it reads, unless those are given."""
        if not self.sources or READ_KEY in inputs:
            return inputs
        found = {x: x.step(ops, weights, inputs, (), True)[0] for x in dict(self.sources)}
        heads = [found[network][head] for network, head in self.sources]
        heads = [x if len(x.shape) > 1 else x[:, None] for x in heads]
        return {**inputs, READ_KEY: ops.concat(heads)}

    def features(
        self,
        ops: Ops,
        weights: Tensors,
        inputs: Tensors,
        state: Sequence[Tensor],
        recur: Recur | None = None,
        critics: bool = True,
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Each tower's features and the next state: for one step, or with `recur` for many.

        A central critic has nothing to say where only the agent's own observation is known.
        """
        critics = critics and (CENTRAL_KEY in inputs or not self._is_central)
        inputs, given = self.with_read(ops, weights, inputs), iter(state)
        features: list[Tensor] = []
        next_state: list[Tensor] = []
        for tower in self.towers if critics else self.towers[:1]:
            x, after = tower.run(ops, weights, inputs, given, recur)
            features.append(x)
            next_state += after
        return features, next_state

    def step(
        self, ops: Ops, weights: Tensors, inputs: Tensors, state: Sequence[Tensor], critics: bool
    ) -> tuple[dict[str, Tensor], list[Tensor]]:
        """One step for a batch [N, ...]. Without `critics`, skip a tower that only they need."""
        features, state = self.features(ops, weights, inputs, state, None, critics or bool(state))
        return self.heads(ops, weights, features, inputs), state

    def heads(
        self, ops: Ops, weights: Tensors, features: Sequence[Tensor], inputs: Tensors
    ) -> dict[str, Tensor]:
        """The outputs of the towers whose `features` are given."""
        outputs: dict[str, Tensor] = {}
        for tower, x in zip(self.towers, features, strict=False):
            outputs |= tower.outputs(ops, weights, x, inputs)
        return outputs | dict(self.spec.finish(ops, outputs)) if self.spec.finish else outputs
