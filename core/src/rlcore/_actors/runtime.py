"""The one place that starts or joins Ray.

A stock `ray.init()` listens on the machine's outside address, asks cloud metadata services which
cloud it is on, and writes a token into the home folder. The Ray started here does none of that.
"""

import atexit
import logging
import os
import secrets
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from typing import Any

from rlcore._base.errors import ConfigError, RunError
from rlcore._base.machine import usable_cores
from rlcore._base.process import handling, variable

_log = logging.getLogger("rlcore")
_LEAST_STORE = 2 * 2**30
_CONNECT_TIMEOUT_S = 10
_START_ATTEMPTS = 3
_REAPER = """
import contextlib, psutil, sys
daemons = []
for pid in sys.argv[1:]:
    with contextlib.suppress(psutil.Error):
        daemons.append(psutil.Process(int(pid)))
sys.stdin.readline()
for daemon in daemons:
    with contextlib.suppress(psutil.Error):  # psutil spares a process that has reused the id.
        daemon.kill()
"""
_private: ExitStack | None = None
"""What undoes the private Ray's changes to this process, while it runs."""
_private_node: str | None = None


def is_running() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def is_private_ray() -> bool:
    """Whether the running Ray is one that `init` started."""
    return is_running() and sys.modules["ray"].get_runtime_context().get_node_id() == _private_node


def stays_here() -> bool:
    """Whether Ray is private, or will be once `init` has been called with no address."""
    return is_private_ray() if is_running() else os.environ.get("RAY_ADDRESS", "") in ("", "local")


def inherit_private_ray() -> None:
    """In a process of a private Ray, such as a Tune trial: treat that Ray as its driver does."""
    global _private_node
    _private_node = sys.modules["ray"].get_runtime_context().get_node_id()


def init(
    num_cpus: int | None = None,
    *,
    address: str | None = None,
    num_gpus: int | None = None,
    object_store_memory: int | None = None,
) -> None:
    """Start a private Ray on this machine, or join the cluster at `address` or `RAY_ADDRESS`.

    It does nothing if Ray is running already. Runs call it themselves when they need to.
    """
    if is_running():
        return
    if find_spec("ray") is None:
        raise ConfigError(
            "Remote workers and sweeps need Ray, which is not installed. It has no build for Intel "
            "Macs. Set num_workers to 0 to run in one process."
        )
    shutdown()
    # Ray replaces the program's own SIGTERM handler.
    keeping_sigterm = handling([signal.SIGTERM] * callable(signal.getsignal(signal.SIGTERM)))
    given = address or os.environ.get("RAY_ADDRESS")
    if given and given != "local":
        if address and (num_cpus, num_gpus, object_store_memory) != (None, None, None):
            raise ConfigError("A running cluster has its own resources. Give `address` alone.")
        with keeping_sigterm:
            _join(given)
        return
    if num_cpus is not None and (not isinstance(num_cpus, int) or num_cpus < 1):
        raise ConfigError(f"num_cpus must be a whole number above 0, not {num_cpus!r}.")
    if num_cpus and num_cpus > (cores := os.cpu_count() or 1):
        _log.warning("The run asks for %d CPUs, which will share %d cores.", num_cpus, cores)
    cpus = num_cpus or usable_cores()
    with keeping_sigterm:
        _on_lasting_thread(lambda: _start(cpus, num_gpus, object_store_memory))


def shutdown() -> None:
    """Stop the Ray that `init` started, as happens at exit. Any other is left running."""
    global _private
    if _private is not None:
        undo, _private = _private, None
        with undo:
            if is_private_ray():
                sys.modules["ray"].shutdown()


def _start(num_cpus: int, num_gpus: int | None, store: int | None) -> None:
    global _private, _private_node
    with ExitStack() as undo:
        undo.enter_context(variable("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0"))
        undo.enter_context(variable("RAY_USAGE_STATS_ENABLED", "0"))
        # Ray would lower its workers' priority, and any other busy program would then starve them.
        undo.enter_context(variable("RAY_worker_niceness", "0"))
        # It would keep its state on another host.
        undo.enter_context(variable("RAY_REDIS_ADDRESS", None))
        # Ray reads the token once for the life of the process, so it stays.
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
        from unittest.mock import patch

        import ray
        from ray._private import node, ray_constants

        earlier = _daemons()

        # The first variable is read when Ray is imported, which the user may have done already.
        undo.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        # Under `uv run` it would pack the current folder, and uv may reach the network.
        undo.enter_context(patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        # The dashboard process makes the metadata requests, even with the dashboard off.
        with patch.object(node.Node, "start_api_server", lambda *_, **__: None):
            _init_patiently(
                address="local",
                num_cpus=num_cpus,
                num_gpus=num_gpus,
                resources={"TPU": 0},
                object_store_memory=store or _store_size(num_cpus),
                include_dashboard=False,
                logging_level=logging.ERROR,
            )
        undo.callback(_start_reaper(_daemons() - earlier))
        _private_node = ray.get_runtime_context().get_node_id()
        _private = undo.pop_all()
    atexit.register(shutdown)


def _daemons() -> set[Any]:
    """This process's descendants that run Ray's own programs, and so none of the user's."""
    import psutil
    import ray

    folder, found = os.path.join(os.path.dirname(ray.__file__), ""), set()
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if any(word.startswith((folder, "ray::")) for word in child.cmdline()[:3]):
                found.add(child)
    return found


def _init_patiently(**options: Any) -> None:
    """On a very busy machine Ray's daemons give up waiting for each other. A new start mends it."""
    import psutil
    import ray

    for attempt in range(1, _START_ATTEMPTS + 1):
        before = _daemons()
        try:
            ray.init(**options)
        except Exception as error:
            for daemon in _daemons() - before:
                with suppress(psutil.Error):
                    daemon.kill()
            if attempt == _START_ATTEMPTS or "timed out" not in str(error):
                raise RunError(
                    f"Ray did not start: {error} With num_workers 0 a run needs no Ray."
                ) from error
            _log.warning("Ray timed out while starting. Trying again.")
        else:
            return


def _start_reaper(daemons: Iterable[Any]) -> Callable[[], object]:
    """Start a process that ends `daemons` when this one dies, or when the result is called.

    After `kill -9`, Ray's two agents would otherwise linger for a minute.
    """
    command = [sys.executable, "-c", _REAPER, *(str(daemon.pid) for daemon in daemons)]
    reaper = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    # A line, because a forked child of this process may be holding the pipe open.
    return lambda: reaper.communicate(b"\n")


def _store_size(num_cpus: int) -> int:
    """Room for a few large fragments a worker. Pages that are never used cost no memory."""
    import psutil

    limit = 0.3 * psutil.virtual_memory().available
    if os.path.isdir("/dev/shm"):
        limit = min(limit, 0.9 * psutil.disk_usage("/dev/shm").free)
    return int(max(min(max(_LEAST_STORE, num_cpus * 2**28), limit), 2**27))


def _join(address: str) -> None:
    import socket

    host, _, port = address.rpartition("://")[2].rpartition(":")
    advice = "Check that `ray start --head` runs there, or leave the address out to run locally."
    if address != "auto":
        if not port.isdigit():
            raise ConfigError(f"A Ray address is HOST:PORT or 'auto', not {address!r}.")
        try:  # Ray itself would retry for many minutes.
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_S).close()
        except (OSError, OverflowError) as error:
            raise ConfigError(f"No Ray cluster answers at {address}: {error}. {advice}") from None
    import ray

    try:
        ray.init(address=address, logging_level=logging.ERROR)
    except Exception as error:
        raise ConfigError(f"Cannot join the Ray cluster at {address}: {error} {advice}") from None


def _on_lasting_thread(start: Callable[[], None]) -> None:
    """Ray's daemons die with the thread that started them."""
    if threading.current_thread() is threading.main_thread():
        return start()
    outcome: Future[None] = Future()

    def start_and_stay() -> None:
        try:
            start()
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)
            threading.Event().wait()

    threading.Thread(target=start_and_stay, name="rlcore-ray", daemon=True).start()
    return outcome.result()
