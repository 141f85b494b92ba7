"""Observations with sets among their parts, and the mask that the chosen set makes."""

from collections.abc import Callable, Sequence
from typing import Any

from gymnasium import Space, spaces

from rlcore import ConfigError
from rlcore.api import (
    Array,
    Columns,
    Leaf,
    ObservationCodec,
    Ops,
    Part,
    PartContext,
    Settings,
    Tensor,
    leaves_of,
    suggest,
)
from rlcore_sets.config import GRAPH_ROOM, SEQUENCE_ROOM, SetOptions
from rlcore_sets.encoder import MASK, SetEncoder
from rlcore_sets.padding import BoxSet, GraphSet, PaddedSet, SequenceSet

_NESTS, _RAGGED = (spaces.Dict, spaces.Tuple), (spaces.Sequence, spaces.Graph)


def _path(space: Space[Any], setting: str, name: str | int) -> tuple[Any, ...]:
    """An observation that is no nest is named "obs"."""
    paths = {"/".join(map(str, path)) or "obs": path for path, _ in leaves_of(space, _NESTS)}
    if (name := str(name) or "obs") not in paths:
        raise ConfigError(
            f"model.{setting}: the observation has no part {name!r}.{suggest(name, paths)} Its "
            f"parts: {', '.join(paths)}."
        )
    return paths[name]


class SetCodec(ObservationCodec):
    Options = SetOptions

    @classmethod
    def suits(cls, space: Space[Any], settings: Any) -> bool:
        is_asked = bool(settings.model.sets) or settings.model.choose_from is not None
        return is_asked or any(isinstance(x, _RAGGED) for _, x in leaves_of(space, _NESTS))

    def __init__(self, space: Space[Any], settings: Any, choices: Array) -> None:
        model = settings.model
        if model.custom_model:
            raise ConfigError(
                "model.custom_model cannot take sets. Write it as a network part for "
                "model.encoder, or give it a padded Box without model.sets and model.choose_from."
            )
        self._named = {_path(space, "sets", name) for name in model.sets or ()}
        self._chosen, self._actions = None, 0
        if model.choose_from is not None:
            if len(choices) != 1:
                raise ConfigError(
                    "model.choose_from needs one Discrete choice among the actions, and they have "
                    f"{len(choices)}."
                )
            self._chosen = _path(space, "choose_from", model.choose_from)
            self._actions = int(choices[0])
        self._readers: list[PaddedSet | Leaf] = []
        self.chosen: PaddedSet | None = None
        super().__init__(space, settings, choices)
        self.sets = [x for x in self._readers if isinstance(x, PaddedSet)]
        self.is_large = True
        if self.chosen and len(self.sets) == 1 and (model.max_items or 0) > self.chosen.limit:
            raise ConfigError(
                f"model.max_items is {model.max_items}, but {self._actions} actions can pick only "
                f"{self.chosen.limit} items of {self.chosen.label}. Lower it, or add actions."
            )

    def leaves_for(self, path: tuple[Any, ...], space: Any, settings: Any) -> list[Leaf]:
        most, is_chosen = settings.model.max_items, path == self._chosen
        if is_chosen:
            most = min(most or self._actions, self._actions)
        place: tuple[tuple[Any, ...], Settings, str] = path, settings, self.nest.label(path)
        found: PaddedSet
        if isinstance(space, spaces.Sequence):
            found = SequenceSet(*place, space, most or self._actions or SEQUENCE_ROOM)
        elif isinstance(space, spaces.Graph):
            found = GraphSet(*place, space, most or self._actions or GRAPH_ROOM)
        elif is_chosen or path in self._named:
            found = BoxSet(*place, space, most)
            found.is_chosen = is_chosen
        else:
            self._readers += (leaves := super().leaves_for(path, space, settings))
            return leaves
        self._readers.append(found)
        self.chosen = found if is_chosen else self.chosen
        return found.leaves

    def columns(self, arrays: Sequence[Array]) -> Columns:
        columns: Columns = {}
        for part, x in zip(self._readers, arrays, strict=True):
            columns |= {part.key: part.convert(x)} if isinstance(part, Leaf) else part.columns(x)
        return columns

    def derive(self, ops: Ops, columns: dict[str, Tensor]) -> None:
        for each in (x for x in self.sets if isinstance(x, BoxSet)):
            columns[each.present] = ops.to_float(ops.sum(ops.abs(columns[each.key]), -1) > 0)
        if not self.chosen:
            return
        allowed = there = columns[self.chosen.present][:, : self.chosen.limit]
        if others := self._actions - self.chosen.limit:
            allowed = ops.concat([there, *[there[:, :1] * 0.0 + 1.0] * others])
        if MASK in columns:
            allowed = allowed * ops.reshape(columns[MASK], (-1, self._actions))
        if not others:  # With no item and no other action, some action must still be taken.
            allowed = ops.where(ops.sum(there, -1)[:, None] > 0, allowed, 1.0)
        shape = next((x.shape for x in self.leaves if x.key == MASK), (self._actions,))
        columns[MASK] = ops.reshape(allowed, (-1, *shape))

    def encoder(self, plain: Callable[[PartContext], Part], context: PartContext) -> Part:
        if context.settings.model.encoder is not None:
            return plain(context)
        return SetEncoder(context, self.sets, self.chosen, plain)
