"""`rlcore new-plugin`."""

import re
import shutil
from pathlib import Path
from string import Template
from typing import Annotated

import typer

import rlcore
from rlcore._base.errors import ConfigError
from rlcore._plugins import hooks, host

_TEMPLATE = Path(__file__).with_name("plugin_template")


def new_plugin(
    name: Annotated[
        str,
        typer.Argument(metavar="NAME", help="Names the folder and, in upper case, the algorithm."),
    ],
) -> None:
    """Start an algorithm of your own.

    It writes ./NAME, an installable package with a small working algorithm and its tests.
    """
    names, folder = _names(name), Path(name)
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise ConfigError(f"./{name} exists already. Choose another name, or move it away.")
    for plugin in host.installed_plugins():
        offered = [algorithm.upper() for algorithm in plugin.offers.get("algorithm", ())]
        if plugin.name == names["distribution"] or names["algorithm"] in offered:
            raise ConfigError(
                f"A plugin named {name!r} would clash with the installed {plugin.name}. Choose "
                "another name."
            )
    try:
        for source in _TEMPLATE.rglob("*.template"):
            parts = source.relative_to(_TEMPLATE).with_suffix("").parts
            file = folder.joinpath(*(names["package"] if x == "package" else x for x in parts))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(Template(source.read_text("utf-8")).substitute(names), "utf-8")
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise ConfigError(f"Cannot write ./{name}: {error.strerror}.") from None
    print(
        f"The algorithm {names['algorithm']} is in ./{name}. Its loss is in "
        f"{name}/src/{names['package']}/loss.py. Next:\n"
        f"  pip install -e './{name}[test]'\n"
        f"  pytest {name}\n"
        f"  rlcore train {names['algorithm']} --preset cartpole --stop episode_reward_mean=200"
    )


def _names(name: str) -> dict[str, str]:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name):
        raise ConfigError(
            f"{name!r} cannot name a package. Start with a letter, and use letters and digits, "
            "with - or _ between them."
        )
    words = re.split("[-_]", re.sub(r"^rlcore[-_](?=[a-z])", "", name.lower()))
    major, minor = map(int, rlcore.__version__.split(".")[:2])
    return {
        "algorithm": name.upper(),
        "prefix": "".join(word.capitalize() for word in words),
        "package": "_".join(["rlcore", *words]),
        "distribution": "-".join(["rlcore", *words]),
        "requirement": f"rlcore>={major}.{minor},<{major}.{minor + 1}",
        "interface": str(hooks.INTERFACE_VERSION),
    }
