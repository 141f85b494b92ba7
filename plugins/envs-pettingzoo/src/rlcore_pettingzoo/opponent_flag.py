"""`rlcore evaluate --opponent`."""

from dataclasses import replace
from typing import Annotated

import typer

from rlcore.tools import Evaluation

Opponent = Annotated[
    str | None, typer.Option(metavar="random|DIR", help="Takes a game's other seats.")
]


def opponent(asked: Evaluation, opponent: Opponent = None) -> Evaluation | None:
    teams = asked.config.get("multiagent") or {}
    if not opponent or not isinstance(teams, dict):  # The latter is refused with the settings.
        return None
    return replace(asked, config=asked.config | {"multiagent": teams | {"opponent": opponent}})
