"""rlcore on each workload. Rates leave out the first iterations, in which things warm up."""

import runpy
import time
from pathlib import Path

import rlcore
from rlcore.api import read_preset

ONE_THREAD = {"num_learner_threads": 1}
PEERS_SAC = {
    "model": {"layer_norm": False},
    "tau": 0.005,
    "policy_delay": 1,
    "learning_starts": 1000,
    "actor_tau": 1,
}
"""SAC as it was published in 2018, which is what the peers run."""
PEERS_DQN = {
    "model": {"fcnet_hiddens": [256, 256]},
    "double_q": False,
    "dueling": False,
    "prioritized_replay": False,
    "n_step": 1,
    "num_envs_per_worker": 1,
    "rollout_fragment_length": 256,
    "train_batch_size": 64,
    "training_intensity": 32,
    "target_network_update_freq": 10,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "timesteps_per_iteration": 1200,
    "lr": 2.3e-3,
    "adam_epsilon": 1e-8,
    "exploration_config": {"final_epsilon": 0.04, "epsilon_timesteps": 8000},
}
"""The settings that Stable-Baselines3's zoo publishes for DQN on CartPole-v1."""


def measure(algorithm, config, steps, warm_updates=1):
    with rlcore.build(algorithm, config) as trainer:
        while (result := trainer.train())["info"]["num_updates"] < warm_updates:
            continue
        first = result
        began, timers = time.perf_counter(), dict.fromkeys(first["timers"], 0.0)
        while result["timesteps_total"] < steps:
            result = trainer.train()
            timers = {stage: spent + result["timers"][stage] for stage, spent in timers.items()}
        timed = time.perf_counter() - began
    rate = (result["timesteps_total"] - first["timesteps_total"]) / timed
    return {"rate": rate, "return": result["episode_reward_mean"], "timers": timers, "timed": timed}


def ppo_config(seed, envs, length, minibatch):
    return ONE_THREAD | {
        "env": "CartPole-v1",
        "seed": seed,
        "num_envs_per_worker": envs,
        "rollout_fragment_length": length,
        "train_batch_size": envs * length,
        "sgd_minibatch_size": minibatch,
        "num_sgd_iter": 4,
        "lr": 1e-3,
    }


def ppo(seed, envs, length, minibatch, steps, native=True, framework="torch", **more):
    config = ppo_config(seed, envs, length, minibatch)
    config |= {"framework": framework, "native_vector_env": native}
    # TensorFlow compiles once more, with XLA, after 256 updates.
    return measure("PPO", config | more, steps, warm_updates=260)


def dqn(seed, steps, framework="torch", **more):
    config = {"env": "CartPole-v1", "seed": seed, "framework": framework}
    return measure("DQN", config | PEERS_DQN | ONE_THREAD | more, steps, warm_updates=260)


def sac(seed, steps, env="HalfCheetah-v5", batch=256, framework="torch", **more):
    config = {
        "env": env,
        "metrics_num_episodes_for_smoothing": 5,
        "seed": seed,
        "framework": framework,
        "train_batch_size": batch,
        "training_intensity": batch,
        "timesteps_per_iteration": 100,
    }
    # JAX compiles once more after 128 updates, to clear moments that have decayed.
    warm_updates = 260 if framework == "tf" else 130
    return measure("SAC", config | PEERS_SAC | ONE_THREAD | more, steps, warm_updates)


def gymnax_dqn(seed, steps, envs, batch, updates, length, **more):
    """`updates` follow each step of all the environments, in rounds after `length` such steps."""
    config = {
        "env": "gymnax/CartPole-v1",
        "dueling": False,
        "prioritized_replay": False,
        "n_step": 1,
        "target_network_update_freq": 256,
        "exploration_config": {"final_epsilon": 0.02, "epsilon_timesteps": 10_000},
    }
    return _replaying("DQN", config | more, seed, steps, envs, batch, updates, length)


def gymnax_sac(seed, steps, envs, batch, updates, length, **more):
    config = {"env": "gymnax/Pendulum-v1", "metrics_num_episodes_for_smoothing": 10}
    return _replaying("SAC", config | PEERS_SAC | more, seed, steps, envs, batch, updates, length)


def _replaying(algorithm, config, seed, steps, envs, batch, updates, length):
    config |= {
        "seed": seed,
        "model": {"fcnet_hiddens": [64, 64]},
        "num_envs_per_worker": envs,
        "rollout_fragment_length": length,
        "train_batch_size": batch,
        "training_intensity": batch * updates / envs,
        "buffer_size": steps,
        "learning_starts": 1000,
        "timesteps_per_iteration": 1000,
        "lr": 1e-3,
    }
    return measure(algorithm, config | ONE_THREAD, steps, warm_updates=260)


def gymnax_solve(seed, envs, length, minibatch):
    config = ppo_config(seed, envs, length, minibatch) | {"framework": "jax"}
    with rlcore.build("PPO", config, "gymnax/CartPole-v1") as trainer:
        while not (result := trainer.train())["episode_reward_mean"] >= 450:
            continue
    return {"return": result["episode_reward_mean"], "steps": result["timesteps_total"]}


def pong(seed, steps, framework="torch", **more):
    config = {
        "env": "ALE/Pong-v5",
        "seed": seed,
        "framework": framework,
        "num_workers": 1,
        "timesteps_per_iteration": 640,
    }
    return measure("IMPALA", read_preset("IMPALA", "atari-84").config | config | more, steps)


def impala(seed, steps, native, **more):
    config = {
        "env": "CartPole-v1",
        "seed": seed,
        "framework": "torch",
        "native_vector_env": native,
        "num_envs_per_worker": 64,
        "train_batch_size": 64 * 32,
    }
    return measure("IMPALA", config | ONE_THREAD | more, steps)


def pipeline_config():
    """The settings of examples/fast_image.py."""
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "fast_image.py"))
    return {
        "env": example["FastImageEnv"],
        "framework": "torch",
        "model": {"custom_model": example["torch_model"]()},
        "compress_observations": True,
        "num_workers": 2,
        "num_envs_per_worker": 10,
        "num_aggregation_workers": 1,
        "broadcast_interval": 50,
        "rollout_fragment_length": 100,
        "train_batch_size": 1000,
        "fake_sampler": True,
    }


def pipeline(seed, steps):
    # The first iteration also covers the one real fragment of each worker.
    return measure(
        "IMPALA", pipeline_config() | {"seed": seed, "timesteps_per_iteration": 20_000}, steps
    )
