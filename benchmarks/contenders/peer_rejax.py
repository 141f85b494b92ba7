"""rejax, whose environment and whole loop are one compiled program."""

import time
from functools import cache

import jax
from rejax import DQN, PPO, SAC


def _ppo(envs, length, minibatch):
    return PPO.create(
        env="CartPole-v1",
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
        num_envs=envs,
        num_steps=length,
        num_minibatches=envs * length // minibatch,
        num_epochs=4,
        learning_rate=1e-3,
        max_grad_norm=0.5,
    )


def _replaying(kind, steps, envs, batch, updates, **more):
    """Its networks have two layers of 64. A buffer larger than the run would only slow it."""
    options = {"num_envs": envs, "batch_size": batch, "num_epochs": updates, "learning_rate": 1e-3}
    relu = {"activation": "relu"}
    return kind.create(agent_kwargs=relu, buffer_size=steps, fill_buffer=1000, **options, **more)


def _dqn(*work):
    explores = {"eps_end": 0.02, "total_timesteps": 100_000, "exploration_fraction": 0.1}
    target = {"target_update_freq": 256, "polyak": 0.0}
    return _replaying(DQN, *work, env="CartPole-v1", max_grad_norm=10.0, **explores, **target)


def _sac(*work):
    # Its targets follow once for all of a step's updates.
    return _replaying(SAC, *work, env="Pendulum-v1", polyak=0.995 ** work[-1])


@cache
def compiled(make, *work):
    """Its first state, its loop for any number of iterations, and its evaluation."""
    algorithm = make(*work)
    structures = []

    @jax.jit
    def start(key):
        leaves, structure = jax.tree.flatten(algorithm.init_state(key))
        structures.append(structure)  # Each state has a class of its own.
        return [jax.numpy.array(x, jax.numpy.result_type(x)) for x in leaves]

    @jax.jit
    def train(leaves, rounds):
        state = jax.tree.unflatten(structures[0], leaves)
        state = jax.lax.fori_loop(0, rounds, lambda _, now: algorithm.train_iteration(now), state)
        return jax.tree.leaves(state)

    @jax.jit
    def evaluate(leaves, key):
        """It keeps no returns as it trains, so these are 128 further episodes."""
        state = jax.tree.unflatten(structures[0], leaves)
        return algorithm.eval_callback(algorithm, state, key)[1].mean()

    return start, train, evaluate


def measure(make, work, seed, steps, per_round, warm_steps):
    (start, train, evaluate), key = compiled(make, *work), jax.random.PRNGKey(seed)
    state = jax.block_until_ready(train(train(start(key), warm := warm_steps // per_round), 0))
    rounds, began = -(-steps // per_round) - warm, time.perf_counter()
    state = jax.block_until_ready(train(state, rounds))
    rate = rounds * per_round / (time.perf_counter() - began)
    return {"rate": rate, "return": float(evaluate(state, key))}


def ppo(seed, envs, length, minibatch, steps):
    return measure(_ppo, (envs, length, minibatch), seed, steps, envs * length, envs * length)


def gymnax_dqn(seed, steps, envs, batch, updates):
    return measure(_dqn, (steps, envs, batch, updates), seed, steps, envs, 2000)


def gymnax_sac(seed, steps, envs, batch, updates):
    return measure(_sac, (steps, envs, batch, updates), seed, steps, envs, 2000)


def gymnax_solve(seed, envs, length, minibatch):
    """It is evaluated after every eighth batch."""
    (start, train, evaluate), key = (
        compiled(_ppo, envs, length, minibatch),
        jax.random.PRNGKey(seed),
    )
    state, steps, reached = start(key), 0, 0.0
    while reached < 450 and steps < 5_000_000:
        state, steps = train(state, 8), steps + 8 * envs * length
        reached = float(evaluate(state, key))
    return {"return": reached, "steps": steps}
