"""`rlcore serve`."""

import gc
import logging
import signal
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from threadpoolctl import threadpool_limits

from rlcore import ConfigError, RunError
from rlcore.api import parse_assignments
from rlcore.tools import RunFolder, handling
from rlcore_deploy.export import Folder, PolicyId, Set, Trust
from rlcore_deploy.protocol.access import HOST, PORT, Access
from rlcore_deploy.protocol.episodes import MAX_EPISODES, TIMEOUT_S, EpisodeTable
from rlcore_deploy.serving.recording import Recording
from rlcore_deploy.serving.saved import Follower, Loader, best_of

_NAP_S, _FOLLOW_S = 0.1, 1.0


def serve(
    folder: Folder,
    host: Annotated[str, typer.Option(help="Any but loopback needs RLCORE_TOKEN.")] = HOST,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = PORT,
    follow: Annotated[
        bool, typer.Option("--follow", help="Give new episodes the run's best policy so far.")
    ] = False,
    record: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Log the episodes to a folder, or a new FILE.jsonl."),
    ] = None,
    explore: Annotated[bool, typer.Option("--explore", help="Act as in training.")] = False,
    episode_timeout_s: Annotated[
        float, typer.Option(min=0.01, help="Silence after which an episode is truncated.")
    ] = TIMEOUT_S,
    max_episodes: Annotated[int, typer.Option(min=1, help="Open at once.")] = MAX_EPISODES,
    set_: Set = None,
    trust: Trust = False,
    policy: PolicyId = None,
) -> None:
    """Answer POST /act with a saved policy's actions, until Ctrl-C.

    \b
    Example:
      rlcore serve runs/first --port 8000
    """
    from rlcore_deploy.serving.service import Service

    if not episode_timeout_s > 0:
        raise ConfigError(f"--episode-timeout-s must be a number above 0, not {episode_timeout_s}.")
    access, folder = Access(host, port), folder.expanduser()
    load = Loader(parse_assignments("--set", set_ or (), nest=True), trust, policy, explore)
    folder = best_of(folder) if follow else folder
    saved = RunFolder(folder).checkpoint()
    loaded, follower = load(saved.path), Follower(folder, load, saved) if follow else None
    recording = Recording(record.expanduser(), loaded) if record else None
    table, signals = EpisodeTable(episode_timeout_s, max_episodes), list[int]()
    gc.freeze()  # A full collection of all that was imported would stall every client.
    with (
        handling((signal.SIGINT, signal.SIGTERM), lambda number, _: signals.append(number)),
        threadpool_limits(1, "blas"),  # For small batches, more threads only spin.
        closing(Service(loaded, access, table, recording)) as service,
    ):
        print(f"Serving {saved.path} at {access.url}/act", flush=True)
        if recording:
            print(f"Recording to {recording.path}", flush=True)
        desk, due, must_warn = service.desk, 0.0, recording is not None
        while not signals:
            time.sleep(_NAP_S)
            if must_warn and desk.alone:
                must_warn = False
                logging.getLogger("rlcore").warning(
                    "Requests without `episode` and `step` are answered, but cannot be recorded."
                )
            if follower and time.monotonic() >= due:
                desk.policy = follower.newer(desk.policy) or desk.policy
                due = time.monotonic() + _FOLLOW_S
    if recording:
        if recording.failure:
            raise RunError(f"{recording.failure} It holds the {recording.steps:,} steps before.")
        print(
            f"Recorded {recording.steps:,} steps" + f" in {recording.path}" * bool(recording.steps)
        )
    raise typer.Exit(128 + signals[0])
