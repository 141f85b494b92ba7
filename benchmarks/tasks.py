"""Public tasks, altered: with a part of the state hidden, or as recordings of mixed quality."""

import gymnasium
import numpy as np

_POSITIONS = {"CartPole-v1": [0, 2], "Pendulum-v1": [0, 1]}


class WithoutVelocities(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self._kept, whole = _POSITIONS[env.spec.id], env.observation_space
        self.observation_space = gymnasium.spaces.Box(whole.low[self._kept], whole.high[self._kept])

    def observation(self, observation):
        return observation[self._kept]


def mixed_cartpole(path, seed):
    """10,000 steps of an expert, and 40,000 of one who does the opposite four times in five."""
    env, rng, rows = gymnasium.make("CartPole-v1"), np.random.default_rng(seed), []
    env.reset(seed=seed)
    while len(rows) < 50_000:
        (obs, _), done, contrary = env.reset(), False, 0.8 * (len(rows) >= 10_000)
        while not done:
            action = int(obs @ [0.1, 0.5, 6, 1] > 0) ^ (rng.random() < contrary)
            after, reward, *ends, _ = env.step(action)
            rows.append((obs, action, reward, done := any(ends)))
            obs = after
    np.savez(
        path, **dict(zip(("obs", "action", "reward", "done"), zip(*rows, strict=True), strict=True))
    )
