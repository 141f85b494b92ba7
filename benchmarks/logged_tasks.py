"""The policies and the logs that logs.py measures on. Each is made once, from seeded runs."""

import functools
import json
import os
from pathlib import Path

import gymnasium
import numpy as np
from contenders.ours import PEERS_SAC

import rlcore
from rlcore.api import read_preset

CACHE = Path(os.environ.get("RLCORE_LOGS_CACHE", "runs/logs-benchmark"))
GAMMA = 0.99
TEACHERS = {
    "Pendulum-v1": (
        "SAC",
        read_preset("SAC", "pendulum").config | {"timesteps_per_iteration": 400},
        16_000,
    ),
    "CartPole-v1": ("DQN", {"env": "CartPole-v1", "timesteps_per_iteration": 500}, 30_000),
}


def play(env_id, choose, seeds):
    """An episode for each seed, side by side. `choose(obs)` gives actions and log-probabilities."""
    envs = [gymnasium.make(env_id, disable_env_checker=True) for _ in seeds]
    obs = [env.reset(seed=int(seed))[0] for env, seed in zip(envs, seeds, strict=True)]
    rows, running = [[] for _ in seeds], list(range(len(seeds)))
    while running:
        for i, action, logp in zip(running, *choose(np.array([obs[i] for i in running]))):  # noqa: B905
            after, reward, *ends, _ = envs[i].step(action)
            rows[i].append((obs[i], action, reward, after, *ends, logp, seeds[i]))
            obs[i] = after
        running = [i for i in running if not any(rows[i][-1][4:6])]
    names = "obs action reward next_obs terminated truncated action_logp episode".split()
    return dict(zip(names, map(np.array, zip(*sum(rows, []), strict=True)), strict=True))  # noqa: RUF017


def returns(log, gamma=1.0):
    each = np.split(log["reward"], np.flatnonzero(np.diff(log["episode"])) + 1)
    return np.array([x @ gamma ** np.arange(len(x)) for x in each])


def greedy(policy):
    return lambda obs: (policy.compute_actions(obs, explore=False), np.zeros(len(obs)))


def score(env_id, policy, episodes=50, gamma=1.0):
    return returns(play(env_id, greedy(policy), range(10**6, 10**6 + episodes)), gamma).mean()


@functools.cache
def ladder(env_id):
    """Six checkpoints of one run, spread from its worst to its best, with their true values."""
    folder = CACHE / env_id
    if not (folder / "ladder.json").exists():
        (name, config, steps), found = TEACHERS[env_id], {}
        with rlcore.build(name, config | {"seed": 0, "framework": "torch"}) as trainer:
            while (done := trainer.train()["timesteps_total"]) <= steps:
                policy = trainer.get_policy()
                found[trainer.save(folder / str(done))] = score(env_id, policy, 8, GAMMA)
        paths = []
        for level in np.linspace(max(found.values()), min(found.values()), 6):
            others = reversed([x for x in found if x not in paths])
            paths.append(min(others, key=lambda x: abs(found[x] - level)))
        values = {Path(x).name: score(env_id, rlcore.load_policy(x), 200, GAMMA) for x in paths}
        (folder / "ladder.json").write_text(json.dumps(sorted(values.items(), key=lambda x: x[1])))
    return {folder / name: x for name, x in json.loads((folder / "ladder.json").read_text())}


def expert(env_id):
    return rlcore.load_policy(list(ladder(env_id))[-1])


def joined(*logs):
    return {name: np.concatenate([log[name] for log in logs]) for name in logs[0]}


def pendulum_mixture(seed, episodes=100):
    """A fifth are the expert's, a fifth have noise of half the largest torque, the rest random."""
    rng, act = np.random.default_rng(seed), expert("Pendulum-v1").compute_actions
    players = [
        act,
        lambda obs: np.clip(act(obs) + rng.normal(size=(len(obs), 1)), -2, 2),
        lambda obs: rng.uniform(-2, 2, (len(obs), 1)),
    ]
    seeds = np.split(1000 * seed + np.arange(episodes), [episodes // 5, 2 * episodes // 5])
    log = joined(
        *(
            play("Pendulum-v1", lambda obs, f=f: (np.float32(f(obs)), np.zeros(len(obs))), own)
            for f, own in zip(players, seeds, strict=True)
        )
    )
    del log["action_logp"]  # The expert's actions have no density.
    return log


def cartpole_mixture(seed, episodes=200):
    """The expert acts at random in 20%, 50%, 80% or all of its steps, in 1, 2, 3 and 4 tenths."""
    rng, act = np.random.default_rng(seed), expert("CartPole-v1").compute_actions

    def choose(epsilon, obs):
        flips = rng.random(len(obs)) < epsilon / 2
        return act(obs) ^ flips, np.log(np.where(flips, epsilon / 2, 1 - epsilon / 2))

    seeds = np.split(1000 * seed + np.arange(episodes), np.array([1, 3, 6]) * episodes // 10)
    pairs = zip((0.2, 0.5, 0.8, 1.0), seeds, strict=True)
    return joined(*(play("CartPole-v1", functools.partial(choose, x), own) for x, own in pairs))


def mixture(env_id, seed, episodes=None):
    path = CACHE / env_id / f"mixture-{seed}-{episodes or 'whole'}.npz"
    if not path.exists():
        make = pendulum_mixture if env_id == "Pendulum-v1" else cartpole_mixture
        np.savez(path, **make(seed, *[episodes] * bool(episodes)))
    return path


class Recorder(gymnasium.Wrapper):
    """Keeps every step of a run, which is what its replay holds."""

    rows = []

    def reset(self, **options):
        self._obs, info = super().reset(**options)
        return self._obs, info

    def step(self, action):
        after, reward, terminated, truncated, info = super().step(action)
        self.rows.append((self._obs, np.array(action), reward, after, terminated, truncated))
        self._obs = after
        return after, reward, terminated, truncated, info


def sac_replay(env_id, steps):
    """All the steps of a run of SAC as it was published."""
    path = CACHE / f"{env_id}-replay-{steps}.npz"
    if not path.exists():
        Recorder.rows.clear()
        config = {"seed": 0, "framework": "torch", "wrappers": [Recorder]} | PEERS_SAC
        rlcore.run("SAC", config, {"timesteps_total": steps}, env=env_id, progress=False)
        names = "obs action reward next_obs terminated truncated".split()
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **dict(zip(names, zip(*Recorder.rows, strict=True), strict=True)))
    return path
