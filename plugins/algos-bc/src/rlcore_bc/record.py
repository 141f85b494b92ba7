"""`rlcore record`."""

import shlex
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import rlcore
from rlcore.api import Array, EnvBatch, Policy, check_memory, check_spaces, parse_assignments, play
from rlcore_bc.datasets.progress import Progress
from rlcore_bc.datasets.writers import Episode, write_episodes

_RETURN_BYTES = 32
_ACTING = (
    "env env_config wrappers observation_keys env_schedule native_vector_env model framework "
    "evaluation_max_episode_steps normalize_actions exploration_config precision compile"
).split()


def record(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder or a checkpoint.")],
    out: Annotated[Path, typer.Option(help="A new Minari dataset's folder, or FILE.npz.")],
    episodes: Annotated[int, typer.Option(min=1, help="How many to play.")] = 10,
    env: Annotated[str | None, typer.Option(help="By default, the run's own.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Seeds the episodes.")] = None,
    explore: Annotated[bool, typer.Option("--explore", help="Act as in training.")] = False,
    set_: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting.")
    ] = None,
    trust: Annotated[
        bool, typer.Option("--trust", help="Let the checkpoint import the modules that it names.")
    ] = False,
) -> None:
    """Write a saved policy's greedy episodes as a dataset.

    \b
    Example:
      rlcore record runs/first --episodes 20 --out demos.npz
    """
    check_memory(episodes * _RETURN_BYTES, f"The returns of {episodes:,} episodes", "--episodes")
    config = parse_assignments("--set", set_ or (), nest=True) | ({"env": env} if env else {})
    policy = rlcore.load_policy(folder, config, trust=trust, with_env=True)
    for key in (key for key in config if key not in _ACTING):
        raise rlcore.ConfigError(
            f"--set {key} would change nothing here. Remove it. This command takes "
            f"{', '.join(_ACTING)}."
        )
    if policy.env is None:
        raise rlcore.ConfigError(
            "Recording needs an environment, and the run has none. Give --env."
        )
    policy.acting_rng = np.random.default_rng(seed)
    first_seed = int(policy.acting_rng.integers(2**30)) if seed is None else seed
    returns: list[float] = []

    def played(envs: EnvBatch) -> Iterator[Episode]:
        progress, steps = Progress("Recording"), 0
        for number in range(episodes):
            with envs.blamed():
                episode = _play(envs, policy, first_seed + number, explore)
            returns.append(float(episode.rewards.sum()))
            steps += len(episode.rewards)
            progress.update(len(returns) / episodes, steps)
            yield episode

    out = out.expanduser()
    with closing(policy.env.for_playing().open(1)) as envs:
        envs.arrange(policy.observation_space, policy.action_space)
        spaces = envs.observation_space, envs.action_space
        check_spaces(policy.spaces, *spaces, envs.label, playing=True)
        write_episodes(out, played(envs), spaces, envs.spec)
    print(f"Recorded {episodes} episodes with a mean return of {np.mean(returns):.1f} in {out}")
    print(f"Clone them: rlcore train BC --set {shlex.quote(f'input={out}')}")


def _play(envs: EnvBatch, policy: Policy, seed: int, explore: bool) -> Episode:
    """One episode of the first environment. A user's `VectorEnv` may step others beside it."""
    observations, actions = policy.spaces.observations.nest, policy.spaces.actions.nest
    moments = play(envs, policy, seed, explore)
    # An environment may reuse its arrays, and the episode keeps them.
    seen = [[leaf[:1].copy() for leaf in next(moments).observations]]
    taken: list[list[Array]] = []
    rewards: list[float] = []
    logp: list[float] = []
    for moment in moments:
        assert moment.step is not None
        assert moment.logp is not None
        logp.append(float(moment.logp[0]))
        seen.append([leaf[:1].copy() for leaf in moment.observations])
        taken.append(actions.from_batch(actions.build([x[:1].copy() for x in moment.actions])))
        rewards.append(float(moment.step.rewards[0]))
        terminated = bool(moment.step.terminated[0])
        truncated = bool(moment.step.truncated[0]) or not terminated  # Or it was cut off.
    last = np.arange(len(rewards)) == len(rewards) - 1
    return Episode(
        observations.build([np.concatenate(leaf) for leaf in zip(*seen, strict=True)]),
        actions.build([np.concatenate(leaf) for leaf in zip(*taken, strict=True)]),
        np.array(rewards),
        last & terminated,
        last & truncated,
        seed,
        np.array(logp, np.float32),
    )
