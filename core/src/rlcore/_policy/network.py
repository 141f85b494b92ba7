"""One network: an encoder, perhaps an LSTM, and heads. Critics may have a tower of their own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rlcore._base.errors import ConfigError
from rlcore._base.types import Array, Tensor
from rlcore._data.observations import CENTRAL_KEY
from rlcore._data.ops import Ops
from rlcore._data.spaces import Spaces
from rlcore._policy.custom_model import CustomEncoder
from rlcore._policy.layers import BuiltinEncoder, Dense, Lstm, Mlp, Table, Tensors
from rlcore._settings.model import ModelSettings
from rlcore.interfaces.algorithm import Head, Network

Encoder = BuiltinEncoder | CustomEncoder


class Outputs(dict[str, Tensor]):
    """A network's heads [R, B, ...] by name, with `action_mask` where there is one."""

    def __missing__(self, key: str) -> Tensor:
        raise KeyError(f"The network has no head {key!r}, only {', '.join(self)}.")

    def rows(self, rows: slice) -> "Outputs":
        return Outputs({name: x[rows] for name, x in self.items()})


class _Head:
    def __init__(
        self, table: Table, name: str, spec: Head, inputs: int, model: ModelSettings
    ) -> None:
        self.spec = spec
        self.mlp = Mlp(table, name, inputs, spec.hiddens, model)
        self.last = Dense(table, name, self.mlp.size, (spec.size or 1) - spec.free, spec.gain)
        self.free = f"{name}/free"
        first = np.zeros(spec.size or 1, np.float32)
        first[len(first) - len(spec.start) :] = spec.start
        table[self.last.b], free = np.split(first, [len(first) - spec.free])
        if spec.free:
            table[self.free] = free

    def __call__(self, ops: Ops, weights: Tensors, x: Tensor) -> Tensor:
        y = self.last(ops, weights, self.mlp(ops, weights, x))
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
            x = self._step_through(ops, weights, inputs, state[: self.own], starts)
        else:
            x, _ = self.encoder(ops, weights, inputs, (), inputs.get("actions"))
        if not self.lstm:
            return x
        if "previous" in inputs:
            x = ops.concat([x, inputs["previous"]])
        return self.lstm.unroll(ops, weights, x, state[self.own :], starts)

    def _step_through(
        self, ops: Ops, weights: Tensors, inputs: Tensors, stored: Sequence[Tensor], starts: Tensor
    ) -> Tensor:
        """Call a model that has its own memory, a row at a time."""
        rows, width = starts.shape
        initial = [ops.constant(x, starts) for x in self.encoder.initial_state]
        state: Sequence[Tensor] = ()
        results = []
        for row in range(rows):
            if row % self.chunk == 0:
                state = [part[row // self.chunk] for part in stored]
            state = [
                ops.where(ops.reshape(starts[row], (width, *[1] * len(x.shape))) > 0, x, part)
                for x, part in zip(initial, state, strict=True)
            ]
            now = {key: x[row * width : (row + 1) * width] for key, x in inputs.items()}
            result, state = self.encoder(ops, weights, now, state, now.get("actions"))
            results.append(result)
        return ops.concat(results, 0)

    def outputs(self, ops: Ops, weights: Tensors, x: Tensor) -> dict[str, Tensor]:
        if not self.size:
            return {"policy": x[:, :-1], "value": x[:, -1]}
        return {name: head(ops, weights, x) for name, head in self.heads.items()}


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

        def tower(role: str) -> _Tower:
            encoder = make_encoder(self.table, f"{name}/{role}", spec)
            return _Tower(self.table, f"{name}/{role}", encoder, spaces, model)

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
                owner.heads[key] = _Head(self.table, f"{name}/head/{key}", head, owner.size, model)
        self.lr_factors = {
            weight: head.spec.lr_factor
            for owner in self.towers
            for head in owner.heads.values()
            for weight in (head.last.w, head.last.b)
            if head.spec.lr_factor != 1
        }
        self.last_layers = {
            key: (head.last.w, head.last.b, head.free)
            for owner in self.towers
            for key, head in owner.heads.items()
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
        outputs: dict[str, Tensor] = {}
        next_state: list[Tensor] = []
        for tower in self._fed(inputs) if critics or state else self.towers[:1]:
            mine = state[len(next_state) : len(next_state) + len(tower.initial_state)]
            x, after = tower.step(ops, weights, inputs, mine)
            outputs |= tower.outputs(ops, weights, x)
            next_state += after
        return outputs, next_state

    def unroll(
        self, ops: Ops, weights: Tensors, inputs: Tensors, state: Sequence[Tensor], starts: Any
    ) -> dict[str, Tensor]:
        """All rows at once: inputs [R * B, ...], stored states [C, B, ...], `starts` [R, B]."""
        outputs: dict[str, Tensor] = {}
        for tower in self._fed(inputs):
            mine, state = state[: len(tower.initial_state)], state[len(tower.initial_state) :]
            outputs |= tower.outputs(ops, weights, tower.unroll(ops, weights, inputs, mine, starts))
        return outputs
