"""Refuse a simulator whose instances share their state, as in a module or a C library.

One instance plays a few steps alone, and again while a second plays between them. Chance, shared
random streams and clocks move what it sees either way. Only shared state moves one number the same
way under every seed.
"""

import faulthandler
import math
from collections.abc import Sequence
from time import perf_counter, sleep
from typing import Any

import numpy as np

from rlcore._base.errors import ConfigError
from rlcore._base.process import GlobalStreams
from rlcore._base.types import Array
from rlcore._data.numpy_ops import numpy_ops
from rlcore._data.observations import MASK_KEY
from rlcore._data.spaces import Spaces
from rlcore._envs.batches import SeparateEnvs, Transition, blamed
from rlcore._envs.curriculum import Curriculum
from rlcore._rollout.stepping import RunningEnvs
from rlcore.interfaces.source import SourceContext

_STEPS, _BURST, _BURST_S = 4, 16, 0.01
"""Before each step of the first, the second takes one, and then more while they are quick."""
_CERTAIN = 20
"""Seeds, beyond those that the number of values calls for. Each halves a false alarm's chance."""
_LONGEST_S = 60


def check_independent(context: SourceContext, pair: Sequence[Any]) -> None:
    """The two environments are used up."""
    # Construction has no time limit, so a remote worker that hangs here must end itself.
    limit = context.settings.sample_timeout_s if context.worker_index else None
    try:
        Curriculum(context.env.schedules, pair).move_to(math.inf if context.env.is_final else 0)
        with blamed(context.env.name):
            is_shared = _is_shared(*(_Probe(env, context, limit) for env in pair))
    except Exception:
        return  # The run will meet the same fault, and report it.
    finally:
        if limit:
            faulthandler.cancel_dump_traceback_later()
    if is_shared:
        raise ConfigError(
            f"Instances of the environment {context.env.name} are not independent: stepping one "
            "changes what another sees, so their episodes would be mixed up. Keep its state on "
            "`self`, or run one a process: put it in no vector with others, and set "
            "vectorization_mode to async, or num_envs_per_worker to 1."
        )


class _Probe:
    """One instance, which takes the same actions in every episode as far as its masks allow."""

    def __init__(self, env: Any, context: SourceContext, limit: float | None) -> None:
        self._envs, self._limit = SeparateEnvs([env], "", context.env.observation_keys), limit
        envs, self._quickest = self._envs, _BURST_S
        self._spaces = Spaces(envs.observation_space, envs.action_space, context.settings)
        shape = _STEPS, 1, self._spaces.actions.num_outputs
        self._outputs = np.random.default_rng(0).standard_normal(shape, np.float32)

    def _watch(self) -> None:
        if self._limit:
            faulthandler.dump_traceback_later(min(self._limit, 1e6), file=2, exit=True)

    def reset(self, seed: int) -> None:
        self._watch()
        self._streams = GlobalStreams(seed)
        with self._streams:
            self.running = RunningEnvs(self._envs, self._spaces, [], seed)

    def step(self, number: int) -> Transition:
        self._watch()
        mask = self.running.inputs.get(MASK_KEY)
        mask = None if mask is None else mask.reshape(1, -1)
        chosen = self._spaces.actions.distribution(numpy_ops, self._outputs[number], mask).mode()
        with self._streams:
            return self.running.advance(chosen, [])

    def burst(self, number: int) -> None:
        """Its length follows the quickest step so far, which a busy machine leaves alone."""
        taken = 0
        while not self.running.ended[0] and taken < min(_BURST, _BURST_S / self._quickest):
            began = perf_counter()
            self.step(number)
            self._quickest, taken = min(self._quickest, perf_counter() - began + 1e-9), taken + 1


def _is_shared(first: _Probe, second: _Probe) -> bool:
    pause, deadline = 0.0, perf_counter() + _LONGEST_S

    def trace(seed: int, is_alone: bool) -> Array:
        nonlocal pause
        rows: list[Array] = []
        for probe in [first] if is_alone else [first, second]:
            probe.reset(seed)
        while len(rows) < _STEPS and not first.running.ended[0]:
            began = perf_counter()
            if is_alone:  # Under odd seeds it waits the longer, or a clock would always be behind.
                sleep(2 * pause * (seed % 2))
            else:
                second.burst(len(rows))
                pause = max(pause, perf_counter() - began)
            obs, *others, _ = first.step(len(rows))
            if any(x.dtype == object for x in obs):
                obs = list(first.running.inputs.values())
            rows.append(np.hstack([np.ravel(x) for x in (*obs, *others)]))
        return np.pad(np.array(rows, np.float64), ((0, _STEPS - len(rows)), (0, 0)))

    order, moved, seed = np.random.default_rng(0), 0, 0
    while perf_counter() < deadline:
        # In either order, or a count of episodes would always be behind too.
        traces = {x: trace(seed, x) for x in order.permutation([False, True]).tolist()}
        moved, seed = moved + np.sign(traces[False] - traces[True]), seed + 1
        if not (np.abs(moved) == seed).any():
            return False
        if seed >= _CERTAIN + math.log2(np.size(moved)):
            return True
    return False
