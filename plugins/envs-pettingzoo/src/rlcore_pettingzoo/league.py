"""The driver's side of a game: it counts the agents' steps, and keeps the pool of past selves."""

import logging
import math
import sys
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import Field, PositiveInt

from rlcore.api import Array, Coordinator, Section, TrainablePolicy, Weights

_PACE = 2.0
"""Rating points that a surprising game is worth: few, since games come by the thousand."""
_PATIENCE = 200
"""Episodes after which a policy that has not played is pointed out."""
_NO_RANK = "episode_len_mean"
"""The headline that shows progress, and by which nothing is ranked."""


class SelfPlay(Section):
    pool_size: PositiveInt = Field(20, description="Past selves that are kept.")
    interval: PositiveInt = Field(20_000, description="Steps between two additions to the pool.")
    current_share: float = Field(0.5, ge=0, le=1, description="Episodes against the current self.")
    entropy_coeff: float = Field(
        0.1, ge=0, le=1e6, description="Replaces the algorithm's default, for choices."
    )


class PastSelf(NamedTuple):
    """It goes by the step at which it was copied."""

    timestep: int
    rating: float
    weights: Mapping[str, Weights]


@dataclass
class Notes:
    """What one turn of a worker adds."""

    agent_steps: int = 0
    episodes: int = 0
    played: set[str] = field(default_factory=set)
    matches: list[tuple[float, float]] = field(default_factory=list)
    """Of each game against the pool: its rating, and 1, 0.5 or 0 for a win, draw or loss."""
    has_stakes: bool = False
    """Whether agents' returns have varied, or have cancelled each other out."""
    has_surplus: bool = False
    """Whether their sum has varied."""
    warnings: list[str] = field(default_factory=list)


class League(Coordinator):
    def __init__(
        self,
        mapping: str,
        ids: list[str],
        self_play: SelfPlay | None,
        window: int,
        *,
        evaluates: bool,
        has_opponent: bool,
    ) -> None:
        self._mapping, self._ids, self._unused, self._options = mapping, ids, list(ids), self_play
        self._evaluates, self._has_opponent = evaluates, has_opponent
        self._warnings: dict[str, bool] = {}
        """Each with whether it has been given."""
        self._total = Notes()
        self._scores: deque[float] = deque(maxlen=window)
        self._rating = 0.0
        self.news: tuple[PastSelf, ...] | None = None

    def start(self, policies: Mapping[str, TrainablePolicy]) -> None:
        self._policies = policies
        print(f"Policies: {self._mapping}", file=sys.stderr, flush=True)
        self._keep_exploring()

    def _keep_exploring(self) -> None:
        """Under a task's small bonus both sides settle on one line, and never find its answer."""
        for policy in self._policies.values():
            settings = policy.settings
            declared = type(settings).model_fields.get("entropy_coeff")
            if (
                self._options
                and declared
                and settings.entropy_coeff == declared.default
                and not getattr(settings, "entropy_coeff_schedule", None)
                and not policy.spaces.actions.num_reals  # A deviation would grow without bound.
            ):
                policy.algorithm_state["entropy_coeff"] = self._options.entropy_coeff

    def count(self, notes: Notes | None) -> None:
        if notes is None:
            return
        total = self._total
        total.agent_steps += notes.agent_steps
        total.episodes += notes.episodes
        total.has_stakes |= notes.has_stakes
        total.has_surplus |= notes.has_surplus
        self._warnings = dict.fromkeys(notes.warnings, False) | self._warnings
        self._unused = [key for key in self._unused if key not in notes.played]
        for rating, score in notes.matches:  # Elo's rule, against ratings that stay fixed.
            self._rating += _PACE * (score - 1 / (1 + 10 ** ((rating - self._rating) / 400)))
            self._scores.append(score)
        if self._options:
            self._grow(self._options)

    def _grow(self, options: SelfPlay) -> None:
        pool, now = list(self.news or ()), next(iter(self._policies.values())).timestep
        if not pool or now >= pool[-1].timestep + options.interval:
            weights = {key: policy.get_weights() for key, policy in self._policies.items()}
            pool.append(PastSelf(now, self._rating, weights))
        elif len(pool) <= options.pool_size:
            return
        # Thinned where it is densest, it spans the whole run, and old tricks are not forgotten.
        while len(pool) > options.pool_size:
            gaps = {i: pool[i + 1].timestep - pool[i - 1].timestep for i in range(1, len(pool) - 1)}
            del pool[min(gaps, key=gaps.__getitem__, default=0)]
        self.news = tuple(pool)

    def report(self, result: dict[str, Any]) -> None:
        total = self._total
        result["agent_timesteps_total"] = total.agent_steps
        if self._options:
            scores = list(self._scores)
            result["self_play"] = {
                f"{name}_rate": scores.count(score) / len(scores) if scores else math.nan
                for name, score in {"win": 1.0, "draw": 0.5, "loss": 0.0}.items()
            } | {"rating": self._rating, "pool_size": len(self.news or ())}
        if len(self._ids) > len(self._policies) > 1:
            own = [x for key, x in result["policy_reward_mean"].items() if key in self._policies]
            result["trained_reward_mean"] = sum(own) / len(own) if own else math.nan
        if headline := self._headline():
            result["headline"] = headline
        self._warn(result)

    def _headline(self) -> str | None:
        """What ranks the policies that learn: their results against others that hold still."""
        if self._evaluates and self._has_opponent:
            return "evaluation/custom_metrics/own_reward_mean"
        if self._options and self._options.current_share < 1:
            return "self_play/rating"
        if len(self._ids) > len(self._policies):
            first, *others = self._policies
            return "trained_reward_mean" if others else f"policy_reward_mean/{first}"
        return _NO_RANK if self._total.has_stakes and not self._total.has_surplus else None

    def _warn(self, result: dict[str, Any]) -> None:
        episodes, texts = self._total.episodes, []
        while self._unused and episodes >= _PATIENCE:
            texts.append(
                f"No agent has used the policy {self._unused.pop(0)!r} in {episodes:,} "
                "episodes. Check multiagent.policy_mapping_fn."
            )
        if self._evaluates and episodes >= _PATIENCE and result.get("headline") == _NO_RANK:
            texts.append(
                "The agents' returns always have the same sum, so evaluations cannot show that "
                "they improve, and no checkpoint is the best. Set multiagent.opponent to random "
                "or a run folder."
            )
        self._warnings = dict.fromkeys(texts, False) | self._warnings
        for text in [text for text, is_given in self._warnings.items() if not is_given]:
            self._warnings[text] = True
            result["warnings"].append(text)
            logging.getLogger("rlcore").warning("%s", text)

    def get_state(self) -> tuple[Any, Mapping[str, Array]]:
        total, pool = self._total, self.news or ()
        data = {
            "counts": [total.agent_steps, total.episodes, total.has_stakes, total.has_surplus],
            "unused": self._unused,
            "rating": self._rating,
            "scores": list(self._scores),
            "pool": [[past.timestep, past.rating, list(past.weights)] for past in pool],
        }
        return data, {
            f"{past.timestep}/{place}/{name}": x
            for past in pool
            for place, weights in enumerate(past.weights.values())
            for name, x in weights.items()
        }

    def set_state(self, data: Any, arrays: Mapping[str, Array]) -> None:
        def weights(prefix: str) -> Weights:
            return {k.removeprefix(prefix): x for k, x in arrays.items() if k.startswith(prefix)}

        self._keep_exploring()
        steps, episodes, stakes, surplus = data["counts"]
        self._total = Notes(int(steps), int(episodes), has_stakes=stakes, has_surplus=surplus)
        self._unused, self._rating = list(data["unused"]), float(data["rating"])
        self._scores = deque(map(float, data["scores"]), self._scores.maxlen)
        self.news = tuple(
            PastSelf(int(at), float(rating), {k: weights(f"{at}/{i}/") for i, k in enumerate(ids)})
            for at, rating, ids in data["pool"]
        )
