"""The setting `hindsight`."""

from typing import Any, Literal

from pydantic import Field, ValidationError, field_validator

from rlcore.api import Section, suggest


class Block(Section):
    """What `hindsight` may hold in place of a switch."""

    strategy: Literal["future", "final"] = "future"
    share: float | None = Field(None, gt=0, le=1)
    info_bytes: int | None = Field(None, ge=2, le=1 << 16)


class HindsightOptions(Section):
    hindsight: Any = Field(
        "auto",
        description="Replace replayed steps' goals with ones that were reached: auto, true, false, "
        "or a block with strategy (future, final), share and info_bytes.",
    )

    @field_validator("hindsight")
    @classmethod
    def _check_hindsight(cls, value: Any) -> Any:
        if isinstance(value, bool) or (isinstance(value, str) and value == "auto"):
            return value
        if not isinstance(value, dict):
            raise ValueError("it takes true, false, a block such as {share: 0.8}, or auto")
        for key in value.keys() - Block.model_fields.keys():
            hint = suggest(str(key), Block.model_fields)
            raise ValueError(f"it takes {', '.join(Block.model_fields)}, not {key!r}.{hint}")
        try:
            Block.model_validate(value)
        except ValidationError as error:
            first = error.errors()[0]
            reason = first["msg"].removeprefix("Value error, ").lower()
            raise ValueError(f"for {first['loc'][0]}, {reason}") from None
        return value
