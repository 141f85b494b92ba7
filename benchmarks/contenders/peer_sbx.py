"""sbx, which is Stable-Baselines3 with its updates in JAX. It compiles while it warms up."""

import sbx
from peer import DQN_OPTIONS, measure
from stable_baselines3.common.env_util import make_vec_env


def ppo(seed, envs, length, minibatch, steps):
    options = {"n_steps": length, "batch_size": minibatch, "n_epochs": 4, "learning_rate": 1e-3}
    model = sbx.PPO("MlpPolicy", make_vec_env("CartPole-v1", envs, seed), seed=seed, **options)
    return measure(model, 17 * envs * length, steps)


def dqn(seed, steps):
    env = make_vec_env("CartPole-v1", 1, seed)
    model = sbx.DQN("MlpPolicy", env, exploration_fraction=8000 / steps, seed=seed, **DQN_OPTIONS)
    return measure(model, 1536, steps)


def sac(seed, steps, env="HalfCheetah-v5", batch=256):
    options = {"learning_starts": 1000, "train_freq": 8, "gradient_steps": 8, "learning_rate": 1e-3}
    options |= {"batch_size": batch, "stats_window_size": 5}
    model = sbx.SAC("MlpPolicy", make_vec_env(env, 1, seed), seed=seed, **options)
    return measure(model, 1100, steps)
