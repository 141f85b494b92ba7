"""Random network distillation (Burda et al. 2018): a bonus for observations that are new."""

import numpy as np
from pydantic import Field

from rlcore import api

_HIDDEN, _OUTPUTS, _STEP = 256, 16, 0.5


class Curiosity(api.AddOn):
    """A predictor learns to copy a random network. Where it is still wrong, few steps have been.

    `shared` is the predictor's last layer, the one that learns.
    """

    class Options(api.Section):
        curiosity: float = Field(0.0, ge=0, le=1e6, description="Reward for a new observation.")

    @classmethod
    def suits(cls, algorithm: api.Algorithm) -> bool:
        """A bonus in replay would go stale, and recordings cannot explore."""
        return issubclass(algorithm.settings, (api.SyncSamplesSettings, api.AsyncSamplesSettings))

    def __init__(self, context: api.AddOnContext) -> None:
        super().__init__(context)
        self._leaves = self.policy.spaces.observations.leaves
        size = sum(leaf.stored_bytes // leaf.dtype.itemsize for leaf in self._leaves)
        rng = np.random.default_rng(context.seed)
        self._first = rng.standard_normal((size, _HIDDEN + _OUTPUTS), np.float32) * 3
        self._phases = rng.uniform(0, 2 * np.pi, _HIDDEN + _OUTPUTS).astype(np.float32)
        self.shared = np.zeros((_HIDDEN, _OUTPUTS), np.float32)

    def _errors(self, columns: api.Columns, rows: slice) -> tuple[api.Array, api.Array]:
        """The predictor's hidden units and its errors, both [T, B, ...]."""
        parts = [columns[leaf.key][rows] for leaf in self._leaves]
        inputs = np.concatenate([x.reshape(*x.shape[:2], -1) for x in parts], axis=-1)
        units = np.cos(inputs @ self._first + self._phases)
        hidden = units[..., :_HIDDEN] / _HIDDEN**0.5
        return hidden, hidden @ self.shared - units[..., _HIDDEN:]

    def on_fragment(self, fragment: api.Columns) -> api.Columns:
        _, errors = self._errors(fragment, slice(1, None))  # What each step led to.
        bonus = self.settings.curiosity * 2 * np.mean(errors**2, axis=-1) * fragment["valid"]
        return fragment | {"rewards": fragment["rewards"] + bonus}

    def on_batch(self, batch: api.Columns) -> api.Columns:
        valid = batch["valid"] != 0
        hidden, errors = self._errors(batch, slice(len(valid)))
        self.shared = self.shared - _STEP * hidden[valid].T @ errors[valid] / valid.size
        return batch

    def get_state(self) -> api.Array:
        return np.asarray(self.shared)

    def set_state(self, state: api.Array) -> None:
        self.shared = state
