"""Environments and the policy's memory of each, moved on a step at a time."""

import numpy as np

from rlcore._base.types import Array
from rlcore._envs.batches import EnvBatch, Transition
from rlcore._policy.acting import ActingPolicy


def _where(chosen: Array, a: Array, b: Array) -> Array:
    return np.where(chosen.reshape(-1, *[1] * (b.ndim - 1)), a, b)


class Lanes:
    """`inputs` and `state` are what the policy is to be given next."""

    def __init__(self, envs: EnvBatch, policy: ActingPolicy, seed: int) -> None:
        self._envs, self._spaces = envs, policy.spaces
        self._initial = policy.get_initial_state()
        self.inputs = self._spaces.observations.convert(envs.reset(seed))
        self.state = [np.stack([x] * envs.num_envs) for x in self._initial]
        self.ended = np.zeros(envs.num_envs, np.bool_)
        """Which lanes show an episode's last observation."""
        if self._spaces.previous_size:
            self.inputs["previous"] = self._spaces.previous(envs.num_envs, None, None)

    def play(self, policy: ActingPolicy, explore: bool) -> Transition:
        """Advance by the policy's own choice."""
        step = policy.act(self.inputs, self.state, explore, False)
        return self.advance(step.actions, step.state)

    def advance(self, actions: Array, state: list[Array]) -> Transition:
        spaces, restarted = self._spaces, self.ended
        transition = self._envs.step(spaces.actions.decode(actions))
        moved = transition.moved
        self.ended = transition.terminated | transition.truncated
        inputs = spaces.observations.convert(transition.observations, self.ended)
        if self._initial:
            # A step that is not for all lanes is only for those that restart.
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
