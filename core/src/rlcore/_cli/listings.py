"""`rlcore config` and `rlcore plugins`."""

import json as jsonlib

from rlcore._cli import options
from rlcore._config.addons import schema_of
from rlcore._config.spellings import declared_spellings
from rlcore._plugins import host
from rlcore._settings.base import Settings


def config(algo: options.Algo = None) -> None:
    """List an algorithm's settings and presets."""
    from rlcore._config.experiment import preset_files

    algorithm = options.named_algorithm(algo, "config")
    for key, default, meaning in described_settings(schema_of(algorithm)):
        print(f"{f'{key} = {default}':<44} {meaning}")
    presets = preset_files(algorithm)
    print(f"\nPresets (--preset NAME):{'' if presets else ' none'}")
    for name, file in presets.items():
        first_line = file.read_text(encoding="utf-8").partition("\n")[0]
        print(f"  {name:<14} {first_line[1:].strip() if first_line.startswith('#') else ''}")


def plugins(json: options.Json = False) -> None:
    """List the plugins, and why any failed to load."""
    for plugin in host.installed_plugins():
        offers = {f"{kind}s": list(offered) for kind, offered in plugin.offers.items()}
        if json:
            about = {"name": plugin.name, "version": plugin.version, "error": plugin.error}
            print(jsonlib.dumps(about | {"offers": offers}))
            continue
        print(f"{plugin.name} {plugin.version}")
        if plugin.error:
            print(f"  failed to load: {plugin.error}")
        for kind, names in offers.items():
            print(f"  {kind}: {', '.join(names)}")


def described_settings(schema: type[Settings]) -> list[tuple[str, str, str]]:
    """(dotted key, default, meaning) of each setting that it takes."""
    rows, spellings = [], declared_spellings(schema)
    for key, field, default in schema.walk():
        others = [other for other, main in spellings.items() if main == key]
        also = f" Also spelt {', '.join(others)}." if others else ""
        if key not in schema.refused:
            shown = jsonlib.dumps(default, default=str)
            rows.append((key, shown, f"{field.description or ''}{also}"))
    return rows
