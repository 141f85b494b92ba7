"""Settings described for people, from their typed definitions."""

import json

from rlcore._settings.base import Settings
from rlcore._settings.layers import all_spellings


def described_settings(schema: type[Settings]) -> list[tuple[str, str, str]]:
    """(dotted key, default, meaning) of each setting that the algorithm takes."""
    rows = []
    for key, field, default in schema.walk():
        others = [other for other, main in all_spellings(schema).items() if main == key]
        also = f" Also spelt {', '.join(others)}." if others else ""
        if key not in schema.refused:
            rows.append((key, json.dumps(default, default=str), f"{field.description or ''}{also}"))
    return rows
