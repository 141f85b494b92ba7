"""What `checkpoint.json` must hold. It is checked once, so that no reader has to."""

from functools import cache
from typing import Annotated, Any, NotRequired

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

_Count = Annotated[int, Field(ge=0, lt=2**63)]
_Finite = Annotated[float, Field(allow_inf_nan=False)]


class _NotFinite(TypedDict):
    value: Annotated[str, Field(pattern="^(-?inf|nan)$")]


_Number = _Finite | _NotFinite


class _File(TypedDict):
    name: str
    crc32: int


class _Spaces(TypedDict):
    observation: dict[str, Any]
    action: dict[str, Any]
    central: NotRequired[_Count]


class _Policy(TypedDict):
    spaces: _Spaces
    frozen: NotRequired[bool]
    algorithm: NotRequired[str]
    config: NotRequired[dict[str, Any]]
    num_updates: _Count
    num_steps_trained: _Count
    num_target_updates: _Count
    rule_counts: dict[str, _Count]
    target_marks: dict[str, _Count]
    algorithm_state: dict[str, _Number]
    random: str
    held_until: NotRequired[_Count]


class _Episodes(TypedDict):
    count: _Count
    at_level: NotRequired[int | None]
    rewards: list[_Number]
    lengths: list[_Finite]
    custom: list[dict[str, _Number]]
    policy_rewards: NotRequired[list[dict[str, list[_Number]]]]


class _Trainer(TypedDict):
    timestep: _Count
    iteration: _Count
    seconds: Annotated[_Finite, Field(ge=0)]
    restarts: _Count
    episodes: _Episodes
    key: NotRequired[Annotated[str, Field(pattern=r"^\w+$")]]
    replay_key: NotRequired[str]
    best_evaluation: NotRequired[_Number]
    stale_evaluations: NotRequired[_Count]


class _Run(TypedDict):
    score: NotRequired[_Finite | None]  # A Tune trial's has none.
    extra: NotRequired[bool]
    branch: NotRequired[_Count]


class _AddOn(TypedDict):
    plugin: str | None
    settings: list[str]


class _Manifest(TypedDict):
    algorithm: str
    saved_at: _Finite
    files: dict[str, _File]
    config: dict[str, Any]
    policies: Annotated[dict[str, _Policy], Field(min_length=1)]
    trainer: _Trainer
    callbacks: NotRequired[dict[str, Any]]
    addons: NotRequired[dict[str, _AddOn]]
    run: NotRequired[_Run]


@cache
def _adapter() -> TypeAdapter[_Manifest]:
    return TypeAdapter(_Manifest)


def manifest_problem(data: Any) -> str | None:
    try:
        _adapter().validate_python(data, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc'][:4]))!r} is missing or malformed ({first['msg']})"
    return None
