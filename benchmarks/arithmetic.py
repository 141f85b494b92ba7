"""The multiply-adds that one environment step of a workload needs, and this machine's best rate."""

import timeit
from functools import cache
from itertools import pairwise

import numpy as np
from threadpoolctl import threadpool_limits


def _dense(*sizes):
    """Each layer's multiply-adds for one row."""
    return [inputs * outputs for inputs, outputs in pairwise(sizes)]


def _trained(layers):
    """Forward, and both gradients of each layer, but for that of the observations."""
    return 3 * sum(layers) - layers[0]


def _actor_critic(passes):
    towers = _dense(4, 64, 64, 2), _dense(4, 64, 64, 1)
    return sum(sum(tower) + passes * _trained(tower) for tower in towers)


def _dqn(q, trained, targets):
    """`trained` steps for each that is sampled, whose targets take so many passes."""
    return sum(q) + trained * (targets * sum(q) + _trained(q))


def _sac(actor, critic, trained):
    targets, improving = sum(actor) + 2 * sum(critic), _trained(actor) + 2 * 2 * sum(critic)
    return sum(actor) + trained * (targets + 2 * _trained(critic) + improving)


_NATURE = [20**2 * 8**2 * 4 * 32, 9**2 * 4**2 * 32 * 64, 7**2 * 3**2 * 64**2, *_dense(3136, 512, 7)]

PER_STEP = {
    "ppo": _actor_critic(passes=4),
    "dqn": _dqn(_dense(4, 256, 256, 2), 32, 1),
    "gymnax_dqn": _dqn(_dense(4, 64, 64, 2), 16, 2),
    "sac": _sac(_dense(17, 256, 256, 12), _dense(23, 256, 256, 1), 256),
    "gymnax_sac": _sac(_dense(3, 64, 64, 2), _dense(4, 64, 64, 1), 256),
    "solve": _actor_critic(passes=1),
    "pong": sum(_NATURE) + _trained(_NATURE),
}


@cache
def best_rate():
    """Multiply-adds a second on one core: the fastest of many float32 products of side 256."""
    x = np.ones((256, 256), np.float32)
    y = x.copy()  # NumPy has a shortcut for a product with itself.
    with threadpool_limits(1):
        return 256**3 / min(timeit.repeat(lambda: x @ y, number=1, repeat=3000))
