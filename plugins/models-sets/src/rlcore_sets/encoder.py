"""The encoder of observations with sets, and the heads that score each item."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rlcore.api import Head, Ops, Part, PartContext, Tensor, Uniform
from rlcore_sets.attention import Linear, PairAttention, Summary, Tensors
from rlcore_sets.config import HEADS, ITEM_LAYERS, ITEM_SIZE
from rlcore_sets.padding import PaddedSet

MASK = "obs/action_mask"


class _SetLayers:
    """One set's layers. `around` and `whole` are the widths of what its items are told."""

    def __init__(
        self, context: PartContext, form: PaddedSet, flagged: bool, around: int, whole: int
    ) -> None:
        model: Any = context.settings.model
        width, layers = model.item_size or ITEM_SIZE, range(model.item_layers or ITEM_LAYERS)
        self.form, self._all_pairs = form, model.item_pairs
        inputs = form.size + flagged + 2 * bool(form.links)
        self._item = Linear(context, "item", inputs, width, 0.5 if around else 1.0)
        self._around = Linear(context, "around", around, width, 0.5) if around else None
        self.summaries = [Summary(context, f"summary{i}", width) for i in range(len(layers) + 1)]
        self._own = [Linear(context, f"own{i}", width, width, 0.5) for i in layers]
        self._whole = [Linear(context, f"whole{i}", whole, width, 0.25) for i in layers]
        self._attention: list[PairAttention] = []
        if form.links or model.item_pairs:
            edge = context.shape[form.edges][-1] if form.edges else 0
            size = 2 * (1 + edge) if form.links else 0
            self._attention = [PairAttention(context, f"attention{i}", width, size) for i in layers]

    def pairs(self, ops: Ops, x: Tensors) -> tuple[Tensor, Tensor]:
        """Who may attend to whom, and what is known of each pair: its edges in both directions."""
        form = self.form
        allowed = x[form.present][:, None]
        if not form.links:
            return allowed, None
        links = x[form.links]
        if not self._all_pairs:
            itself = ops.constant(np.eye(form.room, dtype=np.float32), links)
            allowed = ops.to_float(links + ops.transpose(links, (0, 2, 1)) + itself > 0)
        known = links[..., None]
        if form.edges:
            known = ops.concat([known, x[form.edges] * known])
        return allowed, ops.concat([known, ops.transpose(known, (0, 2, 1, 3))])

    def embed(
        self, ops: Ops, weights: Tensors, x: Tensors, flags: Tensor, around: Tensor
    ) -> Tensor:
        features = [x[self.form.key]] + ([] if flags is None else [flags[..., None]])
        if self.form.links:  # Attention takes means, so it cannot count a node's edges.
            features += [ops.log(1.0 + ops.sum(x[self.form.links], i))[..., None] for i in (1, 2)]
        items = self._item(ops, weights, ops.concat(features) if features[1:] else features[0])
        if self._around:
            items = items + self._around(ops, weights, around)[:, None]
        return ops.relu(items)

    def update(
        self, ops: Ops, weights: Tensors, layer: int, items: Tensor, pairs: Any, whole: Tensor
    ) -> Tensor:
        if self._attention:
            items = items + self._attention[layer](ops, weights, items, *pairs)
        told = self._whole[layer](ops, weights, whole)[:, None]
        return items + ops.relu(self._own[layer](ops, weights, items) + told)


class SetEncoder(Part):
    """In each round, attention sums up every set, and each item reads all the summaries.

    Its output is the other parts' features and the last summaries. The chosen set's items are
    carried to the heads, which score each against a query, as in Kool et al. (2019).
    """

    def __init__(
        self,
        context: PartContext,
        sets: Sequence[PaddedSet],
        chosen: PaddedSet | None,
        plain: Callable[[PartContext], Part],
    ) -> None:
        model: Any = context.settings.model
        self._width: int = model.item_size or ITEM_SIZE
        self._rounds: int = model.item_layers or ITEM_LAYERS
        self._chosen, self._actions = chosen, context.spaces.actions
        taken = {leaf.key for each in sets for leaf in each.leaves}
        # In the order of the actions it would give the items' order away, so each gets its flag.
        self._flagged = bool(chosen) and MASK in context.shape
        shapes = {k: x for k, x in context.shape.items() if k not in taken}
        if self._flagged:
            del shapes[MASK]
        self._plain = plain(context.at("", shapes))
        around = self._plain.size
        if chosen and self._flagged:
            around += self._actions.num_logits - chosen.limit
        whole = around + len(sets) * (HEADS * self._width + 1)
        self._sets = [
            _SetLayers(
                context.at(x.key, context.shape), x, self._flagged and x is chosen, around, whole
            )
            for x in sets
        ]
        if chosen:
            self._absent = context.weight("absent_item", Uniform((self._width,), 1.0))
            self.carried = chosen.limit * self._width
        self.size = whole + self.carried

    def _around(self, ops: Ops, weights: Tensors, x: Tensors) -> tuple[list[Tensor], Tensor]:
        """The features of all that is no set, and the mask's flags for the chosen items."""
        around = [self._plain(ops, weights, x)] if self._plain.size else []
        if not (self._chosen and self._flagged):
            return around, None
        picks, count = self._chosen.limit, self._actions.num_logits
        mask = ops.reshape(x[MASK], (-1, count))
        around += [mask[:, picks:]] if picks < count else []
        return around, ops.concat([mask[:, :picks], x[self._chosen.present][:, picks:]])

    def __call__(self, ops: Ops, weights: Tensors, x: Tensors) -> Tensor:
        around, flags = self._around(ops, weights, x)
        joined = ops.concat(around) if around else None
        pairs = {each: each.pairs(ops, x) for each in self._sets}
        items = {
            each: each.embed(ops, weights, x, flags if each.form is self._chosen else None, joined)
            for each in self._sets
        }

        def summed_up(layer: int) -> list[Tensor]:
            return around + [
                each.summaries[layer](ops, weights, items[each], x[each.form.present])
                for each in self._sets
            ]

        for layer in range(self._rounds):
            whole = ops.concat(summed_up(layer))
            for each in self._sets:
                items[each] = each.update(ops, weights, layer, items[each], pairs[each], whole)
        outputs = summed_up(self._rounds)
        for each in (each for each in self._sets if each.form is self._chosen):
            there = x[each.form.present][..., None] > 0
            keys = ops.where(there, items[each], weights[self._absent])
            outputs.append(ops.reshape(keys[:, : each.form.limit], (-1, self.carried)))
        return ops.concat(outputs)

    def head(self, spec: Head) -> tuple[Head, Callable[[Ops, Tensor, Tensor], Tensor] | None]:
        """A head gives a query for each of an item's outputs, in place of all items' outputs."""
        each = spec.per_choice
        if each is None:
            each = int(spec.size == self._actions.num_outputs)
        if not (self._chosen and spec.size and each):
            return spec, None
        rest = spec.size - each * self._chosen.limit
        return replace(spec, size=each * self._width + rest), partial(self._score, each, rest)

    def _score(self, each: int, rest: int, ops: Ops, outputs: Tensor, carried: Tensor) -> Tensor:
        width, picks = self._width, self.carried // self._width
        queries = ops.reshape(outputs[:, : each * width], (-1, width, each)) * width**-0.5
        scores = ops.reshape(ops.reshape(carried, (-1, picks, width)) @ queries, (-1, picks * each))
        return ops.concat([scores, outputs[:, each * width :]]) if rest else scores
