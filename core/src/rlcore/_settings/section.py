"""The base of every group of typed settings."""

import math
import typing
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator
from pydantic.fields import FieldInfo

_MOST_DIGITS = 100
"""Products of such numbers still fit in a float."""


def admits(annotation: Any, *kinds: Any) -> bool:
    """Whether one of the `kinds` is the type, or a part of it."""
    return annotation in kinds or any(admits(x, *kinds) for x in typing.get_args(annotation))


def plain_copy(value: Any) -> Any:
    """Copy nested dicts and lists, and share whatever else they hold."""
    if isinstance(value, Section):
        return value.to_dict()
    if type(value) is dict:
        return {key: plain_copy(item) for key, item in value.items()}
    if type(value) is list:
        return [plain_copy(item) for item in value]
    return value


class Section(BaseModel):
    """A frozen group of settings. Give each field a default and a `description`."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        arbitrary_types_allowed=True,
        protected_namespaces=(),
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_lookalikes(cls, value: Any, info: ValidationInfo) -> Any:
        """Pydantic would take true for 1, and NaN for a number."""
        assert info.field_name is not None
        annotation = cls.model_fields[info.field_name].annotation
        if isinstance(value, bool) and not admits(annotation, bool, Any):
            raise ValueError("it does not take true or false")
        if isinstance(value, float) and math.isnan(value):
            raise ValueError("it must be a number")
        if isinstance(value, int) and abs(value) > 10**_MOST_DIGITS:
            raise ValueError(f"it must have at most {_MOST_DIGITS} digits")
        return value

    @classmethod
    def keyed_fields(cls) -> dict[str, tuple[str, FieldInfo]]:
        """Each key as users type it, with its attribute's name and its field."""
        return {field.alias or name: (name, field) for name, field in cls.model_fields.items()}

    @classmethod
    def walk(cls, prefix: str = "") -> Iterator[tuple[str, FieldInfo, Any]]:
        """Every setting as (dotted key, field, default), through nested sections."""
        for key, (_, field) in cls.keyed_fields().items():
            default = field.get_default(call_default_factory=True)
            if isinstance(default, Section):
                values = default.to_dict()
                for inner, inner_field, inner_default in default.walk():
                    yield f"{prefix}{key}.{inner}", inner_field, values.get(inner, inner_default)
            else:
                yield prefix + key, field, default

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return {
            key: plain_copy(field.get_default(call_default_factory=True))
            for key, (_, field) in cls.keyed_fields().items()
        }

    @classmethod
    def differs_in(cls, settings: "Section") -> bool:
        """Whether any of its settings has another value than its default in `settings`."""
        given = settings.to_dict()
        return any(given[key] != default for key, default in cls.defaults().items())

    def to_dict(self) -> dict[str, Any]:
        return {
            key: plain_copy(getattr(self, name)) for key, (name, _) in self.keyed_fields().items()
        }
