"""One network: an encoder, perhaps an LSTM, and heads. Critics may have a tower of their own."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from rlcore._base.errors import ConfigError
from rlcore._base.types import Array, Tensor
from rlcore._data.observations import CENTRAL_KEY
from rlcore._data.ops import Ops
from rlcore._data.spaces import Spaces
from rlcore._policy.custom_model import CustomEncoder
from rlcore._policy.layers import (
    BuiltinEncoder,
    Dense,
    Lstm,
    Mlp,
    NoisyDense,
    Table,
    Tensors,
    activate,
)
from rlcore._settings.model import ModelSettings
from rlcore.interfaces.algorithm import Head, Network

Encoder = BuiltinEncoder | CustomEncoder
NOISE_KEY = "weight_noise"
"""The input that noisy layers read. Without it they use their mean weights."""


class Outputs(dict[str, Tensor]):
    """A network's heads [R, B, ...] by name, with `action_mask` where there is one."""

    def __missing__(self, key: str) -> Tensor:
        raise KeyError(f"The network has no head {key!r}, only {', '.join(self)}.")

    def rows(self, rows: slice) -> "Outputs":
        return Outputs({name: x[rows] for name, x in self.items()})


class _Head:
    def __init__(
        self, table: Table, name: str, spec: Head, inputs: int, model: ModelSettings, noise: int
    ) -> None:
        """`noise` is how much of a row's noise is taken by the heads before this one."""
        self.spec = spec
        self.mlp = Mlp(table, name, inputs, spec.hiddens, model)
        self.last = Dense(table, name, self.mlp.size, (spec.size or 1) - spec.free, spec.gain)
        self.free = f"{name}/free"
        first = np.zeros(spec.size or 1, np.float32)
        first[len(first) - len(spec.start) :] = spec.start
        table[self.last.b], free = np.split(first, [len(first) - spec.free])
        if spec.free:
            table[self.free] = free
        self.noisy: list[NoisyDense] = []
        for layer in [*self.mlp.layers, self.last] if spec.noise else ():
            self.noisy.append(NoisyDense(table, layer, spec.noise, noise))
            noise = self.noisy[-1].stop
        self.noise_end = noise
        spreads = [name for layer in self.noisy[-1:] for name in (layer.w, layer.b)]
        self.last_weights = self.last.w, self.last.b, self.free, *spreads

    def __call__(self, ops: Ops, weights: Tensors, x: Tensor, noise: Tensor | None) -> Tensor:
        if noise is None or not self.noisy:
            y = self.last(ops, weights, self.mlp(ops, weights, x))
        else:
            for layer in self.noisy[:-1]:
                x = activate(ops, self.mlp.activation, layer(ops, weights, x, noise))
            y = self.noisy[-1](ops, weights, x, noise)
        if self.spec.free:
            y = ops.concat([y, 0.0 * ops.stop_gradient(y[:, :1]) + weights[self.free]])
        return y if self.spec.size else ops.reshape(y, (-1,))


class _Tower:
    """Its state is the encoder's own, followed by the LSTM's h and c."""

    def __init__(
        self, table: Table, name: str, encoder: Encoder, spaces: Spaces, model: ModelSettings
    ) -> None:
        self.encoder, self.chunk, self.size = encoder, model.max_seq_len, encoder.size
        self.own = len(encoder.initial_state)
        self.initial_state = list(encoder.initial_state)
        self.lstm = None
        if model.use_lstm:
            inputs, self.size = encoder.size + spaces.previous_size, model.lstm_cell_size
            self.lstm = Lstm(table, f"{name}/lstm", inputs, self.size, self.chunk)
            self.initial_state += [np.zeros(self.size, np.float32) for _ in range(2)]
        self.heads: dict[str, _Head] = {}
        self.rater: Mlp | None = None
        """Joins the actions to a memory's output, since that must not follow those being rated."""

    def first_layers(self) -> Iterator[tuple[Dense, str, int]]:
        """Each dense layer that reads a column, that column, and the first row that it meets."""
        if self.lstm:
            yield self.lstm.project, "previous", self.encoder.size
        if isinstance(self.encoder, BuiltinEncoder):
            heads = [[*head.mlp.layers, head.last][0] for head in self.heads.values()]
            layers = self.encoder.mlp.layers[:1] or ([self.lstm.project] if self.lstm else heads)
            yield from ((x, *place) for x in layers for place in self.encoder.places.items())

    def step(
        self, ops: Ops, weights: Tensors, inputs: Tensors, state: Sequence[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        x, own = self.encoder(ops, weights, inputs, state[: self.own], None)
        if not self.lstm:
            return x, list(own)
        if "previous" in inputs:
            x = ops.concat([x, inputs["previous"]])
        x, cell = self.lstm.step(ops, weights, x, state[self.own :])
        return x, [*own, *cell]

    def unroll(
        self, ops: Ops, weights: Tensors, inputs: Tensors, state: Sequence[Tensor], starts: Tensor
    ) -> Tensor:
        if self.own:
            x, _ = self._step_through(ops, weights, inputs, state[: self.own], starts, self.chunk)
        else:
            x, _ = self.encoder(ops, weights, inputs, (), inputs.get("actions"))
        if not self.lstm:
            return x
        if "previous" in inputs:
            x = ops.concat([x, inputs["previous"]])
        return self.lstm.unroll(ops, weights, x, state[self.own :], starts)

    def follow(
        self, ops: Ops, weights: Tensors, inputs: Tensors, state: Sequence[Tensor], starts: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        own: Sequence[Tensor] = [part[None] for part in state[: self.own]]
        if own:
            x, own = self._step_through(ops, weights, inputs, own, starts, starts.shape[0])
        else:
            x, _ = self.encoder(ops, weights, inputs, (), None)
        if not self.lstm:
            return x, list(own)
        if "previous" in inputs:
            x = ops.concat([x, inputs["previous"]])
        x, cell = self.lstm.follow(ops, weights, x, state[self.own :], starts)
        return x, [*own, *cell]

    def _step_through(
        self,
        ops: Ops,
        weights: Tensors,
        inputs: Tensors,
        stored: Sequence[Tensor],
        starts: Tensor,
        chunk: int,
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """Call a model that has its own memory, a row at a time."""
        rows, width = starts.shape
        initial = [ops.constant(x, starts) for x in self.encoder.initial_state]
        state: Sequence[Tensor] = ()
        results = []
        for row in range(rows):
            if row % chunk == 0:
                state = [part[row // chunk] for part in stored]
            state = [
                ops.where(ops.reshape(starts[row], (width, *[1] * len(x.shape))) > 0, x, part)
                for x, part in zip(initial, state, strict=True)
            ]
            now = {key: x[row * width : (row + 1) * width] for key, x in inputs.items()}
            result, state = self.encoder(ops, weights, now, state, now.get("actions"))
            results.append(result)
        return ops.concat(results, 0), state

    def outputs(self, ops: Ops, weights: Tensors, x: Tensor, inputs: Tensors) -> dict[str, Tensor]:
        if not self.size:
            return {"policy": x[:, :-1], "value": x[:, -1]}
        if self.rater:
            x = self.rater(ops, weights, ops.concat([x, inputs["actions"]]))
        noise = inputs.get(NOISE_KEY)
        return {name: head(ops, weights, x, noise) for name, head in self.heads.items()}


class BuiltNetwork:
    """`inputs` hold the prepared observation columns, and perhaps `previous` and `actions`."""

    def __init__(
        self,
        name: str,
        spec: Network,
        spaces: Spaces,
        model: ModelSettings,
        make_encoder: Callable[[Table, str, Network], Encoder],
    ) -> None:
        self.spec, self._is_central = spec, bool(spaces.central_size)
        self.table: Table = {}
        self.noise_size = 0

        def tower(role: str) -> _Tower:
            encoder = make_encoder(self.table, f"{name}/{role}", spec)
            made = _Tower(self.table, f"{name}/{role}", encoder, spaces, model)
            if spec.takes_actions and made.initial_state:
                inputs, widths = made.size + spaces.actions.size, model.fcnet_hiddens or [made.size]
                made.rater = Mlp(self.table, f"{name}/{role}/rater", inputs, widths, model)
                made.size = made.rater.size
            return made

        self.towers = [tower("main")]
        if not self.towers[0].encoder.size:
            self._check_pair(model, spaces)
        else:
            shared = model.vf_share_layers
            if shared is None:
                shared = bool(model.use_lstm or model.custom_model or spaces.observations.convolved)
            if spaces.central_size:
                path, plain = f"{name}/critic/central", model.model_copy(update={"use_lstm": False})
                encoder = BuiltinEncoder(self.table, path, spaces, model, 0, spaces.central_size)
                self.towers.append(_Tower(self.table, path, encoder, spaces, plain))
            elif not shared and len({head.critic for head in spec.heads.values()}) == 2:
                self.towers.append(tower("critic"))
            for key, head in spec.heads.items():
                owner = self.towers[-1 if head.critic else 0]
                path = f"{name}/head/{key}"
                owner.heads[key] = _Head(self.table, path, head, owner.size, model, self.noise_size)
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

    def _check_pair(self, model: ModelSettings, spaces: Spaces) -> None:
        fix = "Return features [N, F] instead, and the library adds the rest."
        if (
            list(self.spec.heads) not in (["policy"], ["policy", "value"])
            or self.spec.takes_actions
        ):
            raise ConfigError(
                "The custom model returns (outputs, value), but this algorithm needs the heads "
                f"{', '.join(self.spec.heads)}. {fix}"
            )
        unmet = {
            "use_lstm": model.use_lstm,
            "central critic": spaces.central_size,
            "noisy layers": any(head.noise for head in self.spec.heads.values()),
            "vf_share_layers turned off": model.vf_share_layers is False,
            "learning rate for one head": any(h.lr_factor != 1 for h in self.spec.heads.values()),
        }
        for what in filter(unmet.get, unmet):
            raise ConfigError(f"A model that returns (outputs, value) takes no {what}. {fix}")

    def _fed(self, inputs: Tensors) -> list[_Tower]:
        """A central critic has nothing to say where only the agent's own observation is known."""
        return self.towers[:1] if self._is_central and CENTRAL_KEY not in inputs else self.towers

    def step(
        self, ops: Ops, weights: Tensors, inputs: Tensors, state: Sequence[Tensor], critics: bool
    ) -> tuple[dict[str, Tensor], list[Tensor]]:
        """One step for a batch [N, ...]. Without `critics`, skip a tower that only they need."""
        features: list[Tensor] = []
        next_state: list[Tensor] = []
        for tower in self._fed(inputs) if critics or state else self.towers[:1]:
            mine = state[len(next_state) : len(next_state) + len(tower.initial_state)]
            x, after = tower.step(ops, weights, inputs, mine)
            features.append(x)
            next_state += after
        return self.heads(ops, weights, features, inputs), next_state

    def unroll(
        self, ops: Ops, weights: Tensors, inputs: Tensors, state: Sequence[Tensor], starts: Any
    ) -> dict[str, Tensor]:
        """All rows at once: inputs [R * B, ...], stored states [C, B, ...], `starts` [R, B]."""
        features = []
        for tower in self._fed(inputs):
            mine, state = state[: len(tower.initial_state)], state[len(tower.initial_state) :]
            features.append(tower.unroll(ops, weights, inputs, mine, starts))
        return self.heads(ops, weights, features, inputs)

    def follow(
        self, ops: Ops, weights: Tensors, inputs: Tensors, state: Sequence[Tensor], starts: Tensor
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Each tower's features and the last state, for all rows in one piece from a state."""
        features: list[Tensor] = []
        next_state: list[Tensor] = []
        for tower in self.towers:
            mine = state[len(next_state) : len(next_state) + len(tower.initial_state)]
            x, after = tower.follow(ops, weights, inputs, mine, starts)
            features.append(x)
            next_state += after
        return features, next_state

    def heads(
        self, ops: Ops, weights: Tensors, features: Sequence[Tensor], inputs: Tensors
    ) -> dict[str, Tensor]:
        """The outputs of the towers whose `features` are given."""
        outputs: dict[str, Tensor] = {}
        for tower, x in zip(self.towers, features, strict=False):
            outputs |= tower.outputs(ops, weights, x, inputs)
        return outputs | dict(self.spec.finish(ops, outputs)) if self.spec.finish else outputs
