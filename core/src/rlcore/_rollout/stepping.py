"""Move environments on a step at a time, with the policy's memory of each."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rlcore._base.types import Array
from rlcore._data.masks import MaskReader
from rlcore._data.space_nests import MisfitError
from rlcore._data.spaces import Spaces
from rlcore._envs.batches import EnvBatch, Transition
from rlcore.interfaces.episodes import Episode, Spectator
from rlcore.interfaces.policy import Policy


def _where(chosen: Array, a: Array, b: Array) -> Array:
    return np.where(chosen.reshape(-1, *[1] * (b.ndim - 1)), a, b)


class RunningEnvs:
    """`inputs` and `state` are what the policy is to be given next."""

    def __init__(self, envs: EnvBatch, spaces: Spaces, initial: list[Array], seed: int) -> None:
        self._envs, self._spaces, self._initial = envs, spaces, initial
        self._reader: MaskReader | None = None
        self._reads_masks = not self._spaces.observations.has_mask
        self.observations = envs.reset(seed)
        """As the environments gave them, and `actions` as they took them: an array a leaf."""
        self.inputs = self._spaces.observations.convert(self.observations, None, self._masks())
        self.state = [np.stack([x] * envs.num_envs) for x in self._initial]
        self.ended = np.zeros(envs.num_envs, np.bool_)
        """Which of them show an episode's last observation."""
        self._lives = np.zeros(envs.num_envs)
        if self._spaces.previous_size:
            self.inputs["previous"] = self._spaces.previous(envs.num_envs, None, None)

    def advance(self, actions: Array, state: list[Array]) -> Transition:
        spaces, restarted = self._spaces, self.ended
        self.actions = spaces.actions.decode(actions)
        transition = self._envs.step(self.actions)
        self.observations, moved = transition.observations, transition.moved
        self.ended = transition.terminated | transition.truncated
        inputs = spaces.observations.convert(self.observations, self.ended, self._masks())
        if self._initial:
            # A step that is not for all environments is only for those that restart.
            kept = state if moved is None else self.state
            self.state = [
                _where(restarted, *pair) for pair in zip(self._initial, kept, strict=True)
            ]
        if spaces.previous_size:
            previous = self.inputs["previous"]
            if moved is None:
                previous = spaces.previous(len(restarted), actions, transition.rewards)
            inputs["previous"] = previous * ~restarted[:, None]
        self.inputs = inputs
        return transition

    def _masks(self) -> Array | None:
        """The column of the masks that come beside the observations, from the first one on."""
        envs = self._envs
        if not (self._reads_masks and (envs.masks or self._reader)):
            return None
        reader = self._reader or MaskReader(envs.own_action_space, self._spaces.action_space)
        try:
            masks = reader(list(map(envs.masks.get, range(envs.num_envs))))
        except MisfitError as error:
            if self._reader or not envs.is_arranged:
                raise
            # A run that was saved on such an environment never obeyed them, and must still go on.
            logging.getLogger("rlcore").warning("%s: %s. It is not obeyed.", envs.label, error)
            self._reads_masks = False
            return None
        self._reader = reader
        return masks

    def lost_lives(self) -> Array:
        """Which of them have fewer lives than when this was last asked in their episode."""
        lives = np.array([self._envs.last_info(i).get("lives", 0) for i in range(len(self.ended))])
        lost: Array = lives < self._lives
        self._lives = lives * ~self.ended
        return lost

    def show(self, spectator: Spectator, step: Transition, among: Array) -> None:
        """Show the latest step of some environments. For one that had ended, it was a reset."""
        for index in np.flatnonzero(among if step.moved is None else among & step.moved).tolist():
            if spectator.current(index) is None:
                spectator.start(index)
            else:
                spectator.step(index, float(step.rewards[index]), self._envs.last_info(index))


class Moment(NamedTuple):
    """Each array is [B, ...], and the environments may reuse it."""

    observations: list[Array]
    actions: Sequence[Array] = ()
    """Those that led here: one array a leaf, as with `observations`. The start has none."""
    step: Transition | None = None
    episodes: Sequence[Episode] = ()
    """Those that have just ended, or were cut off."""
    logp: Array | None = None
    """Of picking the `actions`."""


def play(
    envs: EnvBatch,
    policy: Policy,
    seed: int,
    explore: bool | None = None,
    count: int = 1,
    spectator: Spectator | None = None,
) -> Iterator[Moment]:
    """Play one episode in each of the first `count` environments, pausing at every observation."""
    running = RunningEnvs(envs, policy.spaces, policy.get_initial_state(), seed)
    limit = policy.settings.evaluation_max_episode_steps
    playing = np.arange(envs.num_envs) < count
    returns, length = np.zeros(envs.num_envs), 0
    if spectator:
        for index in playing.nonzero()[0].tolist():
            spectator.start(index)
    yield Moment(running.observations)
    while playing.any():
        choice = policy.act(running.inputs, running.state, explore, False)
        step = running.advance(choice.actions, choice.state)
        if step.moved is not None:  # It only restarted environments whose episodes are over.
            continue
        if spectator:
            running.show(spectator, step, playing)
        returns, length = returns + step.rewards, length + 1
        if not np.isfinite(returns[playing]).all():
            raise MisfitError("a reward is NaN or infinite")
        over = playing & (running.ended | (length >= limit))
        playing &= ~over
        if length >= limit and (over & ~running.ended).any():
            logging.getLogger("rlcore").warning(
                "An episode was cut off at evaluation_max_episode_steps (%d).", limit
            )
        episodes = [Episode(float(returns[i]), length, 0, i) for i in over.nonzero()[0].tolist()]
        yield Moment(running.observations, running.actions, step, episodes, choice.logp)
