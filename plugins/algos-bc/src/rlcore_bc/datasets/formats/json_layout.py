"""Whether each line of a JSON Lines file is a batch of steps, or one step."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rlcore_bc.datasets.columns import Layout

_LONGEST_GUESSED_STEP = 32


class Verdict(NamedTuple):
    is_step: bool
    doubt: str | None = None
    """What to tell the user, where the file could be either."""


def _outline(value: Any) -> tuple[int, ...]:
    """The lengths of a value, of its first item, and so on."""
    return (len(value), *_outline(value[0] if value else 0)) if isinstance(value, list) else ()


def judge(
    lines: Sequence[Mapping[str, Any]], layout: Layout, observation_shape: Sequence[int] | None
) -> Verdict:
    """`lines` are the file's first. `observation_shape` is the environment's, if it has one."""
    first = lines[0]
    observed, acted = (
        [_outline(first[name]) for names in leaves.values() for name in names]
        for leaves in (layout.observation, layout.action)
    )
    marks = [_outline(first[name]) for name in (*layout.reward, *layout.done)]
    if any(isinstance(first[name], str) for name in layout.used if name not in layout.episode):
        return Verdict(False)  # Packed.
    if () in observed + acted:
        return Verdict(len(lines) > 1)
    lengths = {shape[0] for shape in observed + acted}
    forms = {tuple(_outline(line.get(name)) for name in layout.used) for line in lines}
    if len(lines) == 1 or len(forms) > 1 or (marks and () not in marks and max(marks) > (1,)):
        return Verdict(False)
    if observation_shape is not None and len(observed) == 1:
        return Verdict(observed[0] == tuple(observation_shape))
    is_flat = any(len(shape) == 1 for shape in observed)
    if len(lengths) > 1:
        # A batch that holds the observation after its last action is refused as such.
        return Verdict(is_flat or observed[0][0] != acted[0][0] + 1)
    (length,) = lengths
    if length == 1 or not is_flat:
        return Verdict(False)
    if () in marks:
        return Verdict(True)
    names = [name for names in layout.observation.values() for name in names]
    values = [x for line in lines for name in names for x in line[name]]
    has_fractions = any(isinstance(x, float) and not x.is_integer() for x in values)
    is_step = has_fractions and length <= _LONGEST_GUESSED_STEP
    readings = [f"{length} steps of one value", f"one step of {length} values"]
    return Verdict(
        is_step,
        f"a line could be {' or '.join(readings)}, and is read as {readings[is_step]}. To settle "
        'it, give env, or add "reward": 0 to each step or "type": "SampleBatch" to each batch.',
    )
