"""Stable-Baselines3 on each workload. Rates leave out as much warming up as ours do."""

import time

import numpy as np
import torch
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

DQN_OPTIONS = {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_final_eps": 0.04,
    "policy_kwargs": {"net_arch": [256, 256]},
}


def mean_return(model):
    return float(np.mean([episode["r"] for episode in model.ep_info_buffer] or [np.nan]))


def measure(model, warm_up, steps):
    marks = []

    def mark(*_):
        if not marks and model.num_timesteps > warm_up:
            marks.extend((model.num_timesteps, time.perf_counter()))
        return True

    model.learn(steps, callback=mark)
    rate = (model.num_timesteps - marks[0]) / (time.perf_counter() - marks[1])
    return {"rate": rate, "return": mean_return(model)}


def solve(seed):
    """PPO at the settings that its zoo publishes for CartPole-v1, to a mean of 450."""
    torch.set_num_threads(1)
    model = PPO(
        "MlpPolicy",
        make_vec_env("CartPole-v1", 8, seed),
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        learning_rate=lambda left: 1e-3 * max(left, 0),
        clip_range=lambda left: 0.2 * max(left, 0),
        seed=seed,
        device="cpu",
    )

    def unsolved(*_):
        checked = model.num_timesteps % 256 == 0 and len(model.ep_info_buffer) == 100
        return not (checked and mean_return(model) >= 450)

    model.learn(100_000, callback=unsolved)
    return {"return": mean_return(model)}


def ppo(seed, envs, length, minibatch, steps):
    torch.set_num_threads(1)
    env = make_vec_env("CartPole-v1", envs, seed)
    options = {"n_steps": length, "batch_size": minibatch, "n_epochs": 4, "learning_rate": 1e-3}
    return measure(
        PPO("MlpPolicy", env, seed=seed, device="cpu", **options), 17 * envs * length, steps
    )


def dqn(seed, steps):
    torch.set_num_threads(1)
    env, explores = make_vec_env("CartPole-v1", 1, seed), 8000 / steps
    model = DQN(
        "MlpPolicy", env, exploration_fraction=explores, seed=seed, device="cpu", **DQN_OPTIONS
    )
    return measure(model, 1280, steps)


def pong(seed, steps):
    import ale_py  # noqa: F401

    env = VecFrameStack(make_atari_env("PongNoFrameskip-v4", 16, seed), 4)
    model = A2C("CnnPolicy", env, n_steps=20, ent_coef=0.01, seed=seed, device="cpu")
    return measure(model, 640, steps)
