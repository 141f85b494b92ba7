"""Settings described for people, from their typed definitions."""

import json
from collections.abc import Mapping
from typing import Any

from rlcore._settings.base import Settings
from rlcore._settings.dotted import get_dotted
from rlcore._settings.spellings import declared_spellings


def described_settings(
    schema: type[Settings], layer: Mapping[str, Any] | None = None
) -> list[tuple[str, str, str]]:
    """(dotted key, default, meaning) of each setting that it takes. `layer` has other defaults."""
    rows, spellings = [], declared_spellings(schema)
    for key, field, default in schema.walk():
        others = [other for other, main in spellings.items() if main == key]
        also = f" Also spelt {', '.join(others)}." if others else ""
        if key not in schema.refused:
            rows.append(
                (
                    key,
                    json.dumps(get_dotted(layer or {}, key, default), default=str),
                    f"{field.description or ''}{also}",
                )
            )
    return rows
