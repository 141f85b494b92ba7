"""The keys that the plugin adds to the group `model`."""

from typing import Any

from pydantic import Field, PositiveInt, field_validator

from rlcore.api import Section

HEADS = 4
ITEM_SIZE, ITEM_LAYERS = 32, 2
SEQUENCE_ROOM, GRAPH_ROOM = 64, 32


class SetOptions(Section):
    sets: list[str | int] | None = Field(
        None,
        description="Paths of Box parts [items, features] that are sets, padded with rows of "
        "zeros. A Sequence or a Graph is one without this.",
    )
    choose_from: str | int | None = Field(
        None, description="The path of the set whose item i is picked by action i."
    )
    max_items: PositiveInt | None = Field(
        None,
        description="The most items that a set may have: by default the number of actions under "
        f"choose_from, and else {SEQUENCE_ROOM}, or {GRAPH_ROOM} for a Graph.",
    )
    item_size: PositiveInt | None = Field(
        None, multiple_of=HEADS, description=f"Width of an item's layers; {ITEM_SIZE} by default."
    )
    item_layers: PositiveInt | None = Field(
        None,
        le=64,
        description=f"Rounds of attention, each one edge further; {ITEM_LAYERS} by default.",
    )
    item_pairs: bool | None = Field(
        None, description="Let every item attend to every other, at a cost of items squared."
    )

    @field_validator("sets", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value
