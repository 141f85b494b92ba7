"""The project's checks. `nox` runs the default sessions; `nox -l` lists the others."""

import json
import os
import re
import shutil
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

import nox

ROOT = Path(__file__).parent
BACKENDS = {
    "numpy": [],
    "torch": ["./plugins/rl-torch"],
    "tf": ["./plugins/rl-tf", "tensorflow-cpu"],
    "jax": ["./plugins/rl-jax[flax]"],
}
ALGORITHMS = sorted(path.name.removeprefix("algos-") for path in ROOT.glob("plugins/algos-*"))
PACKAGES = ["core", *sorted(f"plugins/{path.name}" for path in ROOT.glob("plugins/*-*"))]
EXAMPLE_PLUGINS = sorted(
    f"examples/plugins/{path.parent.name}"
    for path in ROOT.glob("examples/plugins/*/pyproject.toml")
)
MAIN_JOB = "train IMPALA --env CartPole-v1 --seed 0 --stop episode_reward_mean=450".split()
PYTEST = ["pytest", "pytest-timeout", "hypothesis"]

nox.options.sessions = ["lint", "types", "manual", "tests", "bare"]
nox.options.default_venv_backend = "venv"  # Its pip follows the user's own pip settings.


def install(session: nox.Session, *requirements: str) -> None:
    session.install("--quiet", "--constraint", "constraints.txt", *requirements)


def use_full_environment(session: nox.Session) -> None:
    """Every package, editable, with all frameworks: one environment that the sessions share."""
    folder, stamp = ROOT / ".nox" / "full", ROOT / ".nox" / "full" / "installed"
    files = ["constraints.txt", "requirements-dev.txt", *(f"{p}/pyproject.toml" for p in PACKAGES)]
    wanted = "".join((ROOT / file).read_text() for file in files)
    scripts = folder / ("Scripts" if os.name == "nt" else "bin")
    if not stamp.exists() or stamp.read_text() != wanted:
        session.run(sys.executable, "-m", "venv", "--clear", str(folder))
        python = str(scripts / "python")
        flags = "pip", "install", "--quiet", "--constraint", "constraints.txt"
        # pip's settings choose the build of torch. uv installs the rest several times as fast.
        session.run(python, "-m", *flags, "--no-compile", "torch", "uv")
        session.run(python, "-m", "uv", *flags, "--system-certs", "-r", "requirements-dev.txt")
        stamp.write_text(wanted)
    os.environ["PATH"] = f"{scripts}{os.pathsep}{os.environ['PATH']}"


@nox.session(python=False)
def lint(session: nox.Session) -> None:
    """Style, formatting, and the direction of imports."""
    use_full_environment(session)
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports")


@nox.session(python=False)
def types(session: nox.Session) -> None:
    """mypy, strict, on the source."""
    use_full_environment(session)
    session.run("mypy", *(f"{package}/src" for package in PACKAGES + EXAMPLE_PLUGINS))


@nox.session(python=False)
def manual(session: nox.Session) -> None:
    """Build the manual into build/manual. A broken link or a name with no docstring fails it."""
    use_full_environment(session)
    session.run("mkdocs", "build", "--strict")


@nox.session(python=False)
def tests(session: nox.Session) -> None:
    """Every package's tests, in one environment. Arguments after -- go to pytest."""
    use_full_environment(session)
    flags = session.posargs or ["-n", "2", "--dist", "loadfile", "--durations=15"]
    # torch's idle threads would spin on the core that the other half of the tests needs.
    session.run("pytest", *flags, env={"OMP_WAIT_POLICY": "PASSIVE"})


@nox.session(python=False)
def learning(session: nox.Session) -> None:
    """The long learning runs, on five seeds."""
    use_full_environment(session)
    session.run("pytest", "-m", "learning", "-rP", "--timeout=7200", *session.posargs)


@nox.session(python=False)
def faults(session: nox.Session) -> None:
    """Killed processes, full disks and lost hosts. Some need root."""
    use_full_environment(session)
    session.run("pytest", "-m", "faults", "-rs", "--timeout=1800", *session.posargs)


@nox.session(python=False)
def slow(session: nox.Session) -> None:
    """Other long checks, and most cases on TensorFlow and JAX."""
    use_full_environment(session)
    session.run("pytest", "-m", "slow", "-rP", "--timeout=3600", *session.posargs)


@nox.session(python=False)
def properties(session: nox.Session) -> None:
    """The property-based tests, with many more examples."""
    use_full_environment(session)
    files = sorted(map(str, ROOT.glob("tests/test_any_*.py")))
    deep = {"HYPOTHESIS_PROFILE": "deep"}
    session.run("pytest", *files, "--timeout=3600", *session.posargs, env=deep)


def run_main_job(session: nox.Session) -> None:
    """Train outside the checkout, so that only what is installed can be imported."""
    with tempfile.TemporaryDirectory() as folder, session.chdir(folder):
        session.run("rlcore", *MAIN_JOB, "--stop", "timesteps_total=1e6", "--out", "run")
        printed = session.run("rlcore", "evaluate", "run", "--json", silent=True)
        if json.loads(str(printed).splitlines()[-1])["episode_reward_mean"] < 400:
            session.error(f"The policy did not learn: {printed}")


@nox.session
def bare(session: nox.Session) -> None:
    """The core and IMPALA train with no framework installed."""
    install(session, "./core", "./plugins/algos-impala")
    absent = "import importlib.util as u; assert not any(map(u.find_spec, ['torch', 'tensorflow']))"
    session.run("python", "-c", absent)
    run_main_job(session)


@nox.session(tags=["matrix"])
@nox.parametrize("backend", list(BACKENDS), ids=list(BACKENDS))
def matrix(session: nox.Session, backend: str) -> None:
    """Every algorithm plugin on one backend, with no other algorithm or framework installed."""
    install(session, "./core", *BACKENDS[backend], *PYTEST)
    pytest = ["pytest", "-q", f"--rlcore-backend={backend}", *session.posargs]
    session.run(*pytest, f"plugins/rl-{backend}" if BACKENDS[backend] else "core")
    for name in ALGORITHMS:
        install(session, f"./plugins/algos-{name}")
        session.run(*pytest, f"plugins/algos-{name}")
        session.run("pip", "uninstall", "--quiet", "--yes", f"rlcore-{name}")


@nox.session(tags=["matrix"])
@nox.parametrize("backend", list(BACKENDS), ids=list(BACKENDS))
def games(session: nox.Session, backend: str) -> None:
    """The PettingZoo plugin with every algorithm, on one backend alone."""
    plugins = [f"./plugins/algos-{name}" for name in ALGORITHMS] + ["./plugins/envs-pettingzoo"]
    plugins += ["./plugins/tools-experiments", "./plugins/tools-rllib"]
    install(session, "./core", *plugins, *BACKENDS[backend], "mpe2", *PYTEST)
    flags = "-q", f"--rlcore-backend={backend}", *session.posargs
    session.run("pytest", *flags, "plugins/envs-pettingzoo")


@nox.session(tags=["matrix"])
def tools(session: nox.Session) -> None:
    """The tools' plugins with every algorithm, on what they declare and no framework."""
    folders = sorted(f"./plugins/{path.name}" for path in ROOT.glob("plugins/tools-*"))
    algorithms = [f"./plugins/algos-{name}" for name in ALGORITHMS]
    install(session, "./core", *algorithms, *folders, "onnxruntime", *PYTEST)
    session.run("pytest", "-q", *folders, *session.posargs)


@nox.session(python=["3.11", "3.14"], tags=["matrix"])
def pythons(session: nox.Session) -> None:
    """The core on the oldest and the newest Python."""
    session.install("--quiet", "./core", "./plugins/algos-impala", *PYTEST)
    run_main_job(session)
    session.run("pytest", "-q", "core", *session.posargs)


@nox.session
def examples(session: nox.Session) -> None:
    """The example plugins, installed as a stranger would install them."""
    everything = [f"./{package}" for package in PACKAGES + EXAMPLE_PLUGINS]
    install(session, *everything, "tensorflow-cpu", *PYTEST)
    session.run("pytest", *EXAMPLE_PLUGINS, *session.posargs)


@nox.session
@nox.parametrize("source", ["wheels", "git"], ids=["wheels", "git"])
def packaging(session: nox.Session, source: str) -> None:
    """Install from built wheels, or from the last commit by URL, and run the main job."""
    if source == "git":
        url = f"git+{ROOT.as_uri()}#subdirectory="
        install(session, f"{url}core", f"{url}plugins/algos-impala")
    else:
        install(session, "build")
        shutil.rmtree(ROOT / "dist", ignore_errors=True)
        for package in PACKAGES:
            session.run("python", "-m", "build", "--outdir", "dist", package, silent=True)
            check_wheel(session, package)
        wheels = [str(wheel) for wheel in ROOT.glob("dist/*.whl")]
        install(session, *(w for w in wheels if not re.search("rlcore_(torch|tf|jax)-", w)))
    run_main_job(session)


def check_wheel(session: nox.Session, package: str) -> None:
    """A wheel, which is built from the sdist, holds every source file, preset and `py.typed`."""
    (source,) = (ROOT / package / "src").glob("rlcore*")
    (wheel,) = ROOT.glob(f"dist/{source.name}-*.whl")
    files = [f for f in source.rglob("*") if f.is_file() and "__pycache__" not in f.parts]
    wanted = {file.relative_to(source.parent).as_posix() for file in [*files, source / "py.typed"]}
    with zipfile.ZipFile(wheel) as archive:
        if missing := wanted - set(archive.namelist()):
            session.error(f"{wheel.name} lacks {sorted(missing)}")


@nox.session
def lowest(session: nox.Session) -> None:
    """All but the backends, at the lowest versions that they declare."""
    packages = [package for package in PACKAGES if not package.startswith("plugins/rl-")]
    projects = [
        tomllib.loads((ROOT / p / "pyproject.toml").read_text())["project"] for p in packages
    ]
    declared = [need for project in projects for need in project["dependencies"]]
    pins = {need.split(",")[0].replace(">=", "==") for need in declared if "rlcore" not in need}
    session.install("--quiet", *pins, *(f"./{package}" for package in packages), *PYTEST)
    run_main_job(session)
    session.run("pytest", "-q", *packages, *session.posargs)
