"""rejax, whose environment and whole loop are one compiled program."""

import time
from functools import cache

import jax
from rejax import PPO


@cache
def compiled_ppo(envs, length, minibatch, rounds):
    algorithm = PPO.create(
        env="CartPole-v1",
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
        num_envs=envs,
        num_steps=length,
        num_minibatches=envs * length // minibatch,
        num_epochs=4,
        learning_rate=1e-3,
        max_grad_norm=0.5,
    )
    first = algorithm.init_state(jax.random.PRNGKey(0))
    structure = jax.tree.structure(first)  # Each state has a class of its own.

    def train(key):
        state = jax.tree.unflatten(structure, jax.tree.leaves(algorithm.init_state(key)))
        return jax.lax.fori_loop(0, rounds, lambda _, now: algorithm.train_iteration(now), state)

    evaluate = jax.jit(lambda state, key: algorithm.eval_callback(algorithm, state, key))
    return jax.jit(train).lower(jax.random.PRNGKey(0)).compile(), evaluate


def ppo(seed, envs, length, minibatch, steps):
    rounds, key = -(-steps // (envs * length)), jax.random.PRNGKey(seed)
    train, evaluate = compiled_ppo(envs, length, minibatch, rounds)
    began = time.perf_counter()
    last = jax.block_until_ready(train(key))
    rate = rounds * envs * length / (time.perf_counter() - began)
    # It keeps no returns as it trains, so these are 128 further episodes, with sampled actions.
    return {"rate": rate, "return": float(evaluate(last, key)[1].mean())}
