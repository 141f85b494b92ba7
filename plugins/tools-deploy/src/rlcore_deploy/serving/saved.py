"""The saved policy that is served, and a run's newer best ones."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlcore import ConfigError, Error, load_policy
from rlcore.api import Policy, check_spaces
from rlcore.tools import RunFolder, SavedCheckpoint, refuse_idle

_log = logging.getLogger("rlcore")


@dataclass(frozen=True)
class Loader:
    config: dict[str, Any]
    trust: bool
    policy_id: str | None
    explore: bool

    def __call__(self, path: Path) -> Policy:
        models = (
            RunFolder(path).policy(self.policy_id).config.get("model"),
            self.config.get("model"),
        )
        is_custom = any(isinstance(x, dict) and x.get("custom_model") for x in models)
        # Convolutions would load the framework that trained them.
        config = self.config if is_custom else {"framework": "numpy"} | self.config
        policy = load_policy(path, config, trust=self.trust, policy_id=self.policy_id)
        acting = ["framework", "precision", "compile", *["exploration_config"] * self.explore]
        refuse_idle(policy.settings, self.config, acting)
        policy.explores = self.explore
        return policy


def best_of(folder: Path) -> Path:
    """The name under which a run's best checkpoint opens, whichever that is."""
    best = folder if folder.name == "best" and not folder.exists() else folder / "best"
    RunFolder(best.parent).checkpoint()
    if best.exists() or not RunFolder(best.parent).settings():
        raise ConfigError(
            f"--follow needs a run folder without a `best` of your own, and {folder} is none."
        )
    return best


class Follower:
    def __init__(self, best: Path, load: Loader, served: SavedCheckpoint) -> None:
        self._best, self._load, self._served = best, load, served
        self._said: set[str] = set()

    def _once(self, record: logging.LogRecord) -> bool:
        """Each look at the folder would repeat the last one's warnings."""
        is_new = (text := record.getMessage()) not in self._said
        self._said.add(text)
        return is_new

    def newer(self, current: Policy) -> Policy | None:
        """The run's best policy, if that has changed. A fault is logged, and changes nothing."""
        _log.addFilter(self._once)
        try:
            found = RunFolder(self._best).checkpoint()
            if found == self._served:
                return None
            policy = self._load(found.path)
            check_spaces(current.spaces, *policy.spaces.pair, str(found.path))
        except (Error, OSError) as error:  # The run may have pruned it in the meantime.
            _log.warning("The policy stays as it is. %s", error)
            return None
        finally:
            _log.removeFilter(self._once)
        self._served = found
        self._said.clear()
        print(f"New episodes get the policy of {found.path}", flush=True)
        return policy
