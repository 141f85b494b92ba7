"""A source is where a worker's fragments come from: environments, or an algorithm's own."""

from abc import ABC
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, ClassVar, NamedTuple

from gymnasium import Space

from rlcore._base.errors import ConfigError, RunError
from rlcore._base.types import Columns
from rlcore.interfaces.coordinator import Coordinator
from rlcore.interfaces.episodes import Episode, Spectator
from rlcore.interfaces.policy import DEFAULT_POLICY_ID, Policy


@dataclass(frozen=True)
class SourceContext:
    """Which worker a source serves."""

    settings: Any
    env: Any
    """An `EnvFactory`, or None."""
    worker_index: int
    """0 in the driver; remote workers count from 1."""
    num_workers: int
    seed: int
    """This worker's own. `settings.seed` is the same on all of them."""
    setup: Any = None
    """What `Algorithm.setup` returned."""
    evaluation_episodes: int = 0
    """Above 0, it is built to play about that many episodes, and never to train."""
    multiagent: Any = None
    """`settings.multiagent`, with functions in place of their names."""
    spectator: Spectator | None = None
    """It is there only where a callback follows episodes step by step."""
    takes_central: Callable[["PolicySpaces"], bool] | None = None
    """Whether the run would use a `central_size` that no setting asks for, with these spaces."""


class PolicySpaces(NamedTuple):
    """What a source shows one policy."""

    observation_space: Space[Any]
    action_space: Space[Any]
    width: int = 1
    """How many rows it acts on at once, and about B, the width of its fragments."""
    central_size: int = 0
    """The width of the fragments' column `central`, which only the policy's critic reads."""
    max_cycles: int = 0
    """In a game that states it: an agent's moves before the time limit. `for_task` may read it."""


class Sampled(NamedTuple):
    """One turn of a source."""

    fragments: Mapping[str, Columns]
    """By policy id. A policy that has nothing to learn from is left out."""
    episodes: Sequence[Episode] = ()
    steps: int | None = None
    """What the run's clock advances by. By default, all the fragments' valid steps."""
    env_seconds: float | None = None
    """The time that was not spent on acting. By default, all of it."""
    notes: Any = None
    """For the run's `Coordinator`."""


class Source(ABC):
    """Built once in every worker that samples.

    For one policy and no episodes, set the two spaces and write `sample`. For anything more, write
    `sample_by_policy`, and for several policies `spaces_by_policy` too.
    """

    observation_space: Space[Any]
    action_space: Space[Any]
    num_envs: int
    """B, the width of its fragments."""
    reports_episodes: ClassVar[bool] = False
    """Set it on the class that is the algorithm's `source`. A run can then stop on its returns,
    and evaluates on it in place of `env`. The core adds the extras that its fragments must keep."""
    envs: Any = None
    """Its `EnvBatch`, if it steps Gymnasium's environments."""
    render_fps: float = 30
    left_out: Sequence[str] = ()
    """The parts of its observations that no network can take, for a warning."""

    def spaces_by_policy(self) -> Mapping[str, PolicySpaces]:
        """The run's policies, by id. Every worker's source must give the same."""
        only = PolicySpaces(self.observation_space, self.action_space, self.num_envs)
        return {DEFAULT_POLICY_ID: only}

    def sample(self, policy: Policy, deadline: float) -> Columns | None:
        """Return a fragment: observation columns, `actions`, `valid` and any others.

        A slow source returns None soon after `time.perf_counter()` passes `deadline`, to show
        that it is alive, and carries on at the next call.
        """
        raise NotImplementedError(f"{type(self).__name__} needs `sample` or `sample_by_policy`.")

    def sample_by_policy(self, policies: Mapping[str, Policy], deadline: float) -> Sampled | None:
        """The same for any number of policies, with the episodes that ended on the way."""
        ((policy_id, policy),) = policies.items()
        fragment = self.sample(policy, deadline)
        return None if fragment is None else Sampled({policy_id: fragment})

    def play_episodes(
        self, policies: Mapping[str, Policy], count: int, seed: int
    ) -> Iterator[Sequence[Episode]]:
        """For evaluation: play `count` episodes, and often yield those that have just ended.

        This takes the first that sampling ends. Where many run side by side, that favours the
        short ones, so such a source writes its own.
        """
        limit, idle = next(iter(policies.values())).settings.evaluation_max_episode_steps, 0
        while count > 0:
            sampled = self.sample_by_policy(policies, perf_counter() + 1) or Sampled({})
            rows = max((len(x["valid"]) for x in sampled.fragments.values()), default=1)
            if (idle := 0 if sampled.episodes else idle + rows) > limit:
                raise RunError(f"No episode ended within evaluation_max_episode_steps ({limit}).")
            yield sampled.episodes[:count]
            count -= len(sampled.episodes)

    def frames(self, policies: Mapping[str, Policy], seed: int) -> Iterator[Any]:
        """For a video: play one episode, and yield an image of each moment."""
        raise ConfigError(f"{type(self).__name__} has no `frames`, so it cannot be filmed.")

    def environments(self) -> Sequence[Any]:
        """Its environments within their wrappers, for `foreach_env` and `env_schedule`."""
        return ()

    def keep(self, policy_id: str, columns: Sequence[str]) -> None:
        """From now on, give that policy's fragments these columns [T, B, ...] for its add-ons.

        `info/<key>` holds each step's `info_value`. `episode` numbers each agent's episodes.
        """
        raise ConfigError(
            f"An add-on needs the column {columns[0]}, which this run's source lacks."
        )

    def coordinator(self) -> Coordinator | None:
        """A new driver's side for this kind of source, if it needs one."""
        return None

    def receive(self, news: Any) -> None:  # noqa: B027
        """Take the coordinator's latest `news`."""

    def close(self) -> None:  # noqa: B027
        """Release what it holds."""
