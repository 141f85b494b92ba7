"""Gymnasium ids that exist once another package has registered them."""

from dataclasses import dataclass
from importlib.util import find_spec

from rlcore._errors import ConfigError
from rlcore._plugins.install_hints import extra_hint
from rlcore._plugins.references import load_reference


@dataclass(frozen=True)
class EnvFamily:
    """Offer it through `rlcore_environments` under a pattern of ids, such as "MiniGrid-*"."""

    registers: str
    """The module whose import registers the ids, or the "module:function" that does."""
    package: str
    """What to install."""
    hint: str = ""
    """How, where `pip install <package>` is not the way."""

    def register(self, name: str) -> None:
        if find_spec(self.registers.partition(":")[0].partition(".")[0]) is None:
            hint = self.hint or f" Add it: pip install {self.package}"
            raise ConfigError(f"The environment {name} needs {self.package}.{hint}")
        found = load_reference(self.registers)
        if ":" in self.registers:
            found()


ATARI = EnvFamily("ale_py", "ale-py", extra_hint("atari"))
HIGHWAY = EnvFamily("highway_env", "highway-env")
MINATAR = EnvFamily("minatar.gym:register_envs", "minatar")
MINIGRID = EnvFamily("minigrid", "minigrid")
POPGYM = EnvFamily("popgym", "popgym")
