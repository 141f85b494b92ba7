"""Where a sweep writes."""

from pathlib import Path
from typing import Any

from rlcore import ConfigError
from rlcore.tools import explained


def check_storage(path: Any, filesystem: Any) -> None:
    if filesystem is not None and not path:
        raise ConfigError("storage_filesystem needs a storage_path, the folder on it.")


def storage_folder(path: Any, filesystem: Any) -> str:
    """Tune takes no relative path, and its own default is in the home folder."""
    if filesystem is not None or "://" in str(path):
        return str(path)
    folder = Path(path or "runs").expanduser().absolute()
    with explained(ConfigError, f"Cannot write to {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
    return str(folder)
