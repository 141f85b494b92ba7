"""`rlcore evaluate`."""

from typing import Annotated

import typer

from rlcore._base.machine import numpy_threads
from rlcore._cli import options
from rlcore._cli.evaluation import Evaluation
from rlcore._cli.extensions import CarryOut, extensible
from rlcore._config.experiment import parse_assignments


@extensible
def evaluate(
    carry_out: CarryOut,
    folder: options.Folder,
    env: options.Env = None,
    episodes: Annotated[int, typer.Option(min=1, help="How many to play.")] = 10,
    seed: Annotated[int | None, typer.Option(min=0, help="Seeds the episodes.")] = None,
    explore: Annotated[bool, typer.Option("--explore", help="Act as in training.")] = False,
    set_: options.Set = None,
    trust: options.Trust = False,
    json: options.Json = False,
    policy: options.PolicyId = None,
) -> None:
    """Play fresh episodes with a saved policy, greedily.

    \b
    Example:
      rlcore evaluate runs/first --episodes 20
    """
    config = parse_assignments("--set", set_ or (), nest=True) | ({"env": env} if env else {})
    with options.json_lines(json) as emit, numpy_threads(1):
        carry_out(Evaluation(folder, config, episodes, seed, explore, trust, policy, emit))
