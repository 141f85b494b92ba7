"""Notice the ways in which a run fails to learn, and say each once.

A symptom that a healthy run also shows, such as actions at their bounds, counts only while the
return is no better than at the start.
"""

import logging
import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlcore._base.types import Columns
from rlcore._envs.batches import SeparateEnvs
from rlcore._plugins.host import plugin_hint
from rlcore._policy.reward_filter import GLITCH_PEAKS, usual_peak
from rlcore._rollout.episodes import returns_of
from rlcore.interfaces.addon import AddOn, AddOnContext
from rlcore.interfaces.episodes import Episode
from rlcore.interfaces.policy import DEFAULT_POLICY_ID

_EPISODES, _MOST_EPISODES = 20, 100
"""The first and the latest episodes are compared, from so many to so many of each."""
_STEPS_TO_AN_UPDATE = 10_000
_USUAL_WARM_UP = 100_000
_LONG_EPISODE = 5000
_STEPS_TO_A_REWARD = 50_000
_EARLY = 50_000
_STEPS_OF_BLIND_VALUES = 60_000
_STEPS_AT_BOUNDS = 20_000
_STEPS_IMPROVED = 15_000
_SLOW_STEP_S, _SLOW_FOR_S = 0.002, 5.0
_NARROW = math.log(0.05) + 0.5 * math.log(2 * math.pi * math.e)
"""The entropy of a Box value with a deviation of 0.05, where its bounds are -1 and 1."""


class _Signs(NamedTuple):
    """What a fragment shows."""

    steps: int
    rewards: tuple[float, ...] = ()
    """The lowest and the highest, before any limit."""
    box_values: int = 0
    at_bounds: int = 0
    in_turn: bool = False


class Health(AddOn):
    def __init__(self, context: AddOnContext) -> None:
        super().__init__(context)
        self._policy: Any = context.policy
        self._id, self._least_norm, settings = context.policy_id, math.inf, self.settings
        self._said: list[str] = []
        is_trained = settings.initial_weights is not None
        self._first: list[float] | None = None if is_trained or settings.env_schedule else []
        """The first episodes' returns, where they are a baseline: untrained, on the same task."""
        self._latest: deque[float] = deque(maxlen=_MOST_EPISODES)
        self._episodes, self._ending, self._own_steps = 0, False, 0
        self._signs: list[_Signs] = []
        self._rewards: list[float] = []
        """The lowest so far, and the highest."""
        self._since: dict[str, tuple[int, int, int]] = {}
        """The step, episode and iteration at which each present symptom began."""

    @classmethod
    def is_wanted(cls, settings: Any) -> bool:
        return True

    def get_state(self) -> dict[str, Any]:
        return {"said": self._said, "first": self._first, "rewards": self._rewards}

    def set_state(self, state: Mapping[str, Any] | None) -> None:
        """A checkpoint without a state has its early steps behind it."""
        state = state or {"said": [], "first": None}
        self._said = [str(x) for x in state["said"]]
        self._rewards = [float(x) for x in state.get("rewards", [0, math.ulp(0)])]
        self._first = None if state["first"] is None else [float(x) for x in state["first"]]
        self._since.clear()

    def on_fragment(self, fragment: Columns) -> Columns:
        valid, codec = fragment["valid"] != 0, self.policy.spaces.actions
        signs = _Signs(int(np.count_nonzero(valid)))
        if signs.steps and self.context.source.reports_episodes and "rewards" in fragment:
            paid = fragment["rewards"][valid]
            signs = signs._replace(rewards=(float(paid.min()), float(paid.max())))
        if signs.rewards and codec.num_reals:
            reals = fragment["actions"][valid][:, codec.size - codec.num_reals :]
            width = codec.high - codec.low
            near = np.where(width < 1e30, 0.005 * width, 0)  # tanh only comes close to a bound.
            is_at = ((reals <= codec.low + near) | (reals >= codec.high - near)) & (width > 0)
            signs = signs._replace(box_values=reals.size, at_bounds=int(np.count_nonzero(is_at)))
        self.notes = signs._replace(in_turn=type(self.context.source.envs) is SeparateEnvs)
        return fragment

    def count(self, notes: _Signs | None, episodes: Sequence[Episode]) -> None:
        returns = returns_of((x for x in episodes if x.reported), self._id)
        if notes:
            self._signs.append(notes)
            self._own_steps += notes.steps
        self._episodes += len(returns)
        self._latest.extend(returns)
        if self._first is not None:
            self._first += returns[: _MOST_EPISODES - len(self._first)]

    def after_updates(self, metrics: Sequence[Mapping[str, float]]) -> None:
        self._least_norm = min(self._least_norm, *(x.get("grad_gnorm", 0.0) for x in metrics))

    def report(self, result: dict[str, Any]) -> None:
        self._result = result
        self._steps: int = result["timesteps_total"]
        self._learner: Mapping[str, float] = result["info"]["learner"][self._id]
        if seen := [*self._rewards, *(reward for x in self._signs for reward in x.rewards)]:
            self._rewards = [min(seen), max(seen)]
        self._largest = max(map(abs, self._rewards), default=0.0)
        gain = self._gain()
        self._stalled = gain is not None and gain <= 2
        if self._lasted("improved", gain is not None and gain > 3)[0] >= _STEPS_IMPROVED:
            self._first = None  # It has learned something, and a later dip does not undo that.
        checks = [self._no_update, self._not_moving]
        if self._policy.algorithm.plays(self.settings):
            checks += [self._no_episode, self._no_reward, self._outlier, self._no_hindsight]
            checks += [self._collapsed, self._blind_values, self._at_bounds, self._slow_envs]
        self._say(checks)
        self._signs, self._least_norm = [], math.inf

    def conclude(self, result: dict[str, Any]) -> None:
        self._result, self._ending = result, True
        self._say([self._no_update])

    def _say(self, checks: Sequence[Callable[[], str | None]]) -> None:
        for check in checks if self._own_steps else ():
            if (name := check.__name__.lstrip("_")) not in self._said and (text := check()):
                self._said.append(name)
                text = text if self._id == DEFAULT_POLICY_ID else f"{self._id}: {text}"
                self._result.setdefault("warnings", []).append(text)
                logging.getLogger("rlcore").warning("%s", text)

    def _lasted(self, name: str, present: bool) -> tuple[int, int, int]:
        """For how many steps, episodes and iterations a symptom has been there without a break."""
        now = self._steps, self._episodes, self._result["training_iteration"]
        if not present:
            self._since.pop(name, None)
            return 0, 0, 0
        steps, episodes, iteration = self._since.setdefault(name, now)
        return now[0] - steps, now[1] - episodes, now[2] - iteration

    def _gain(self) -> float | None:
        """By how many standard errors the latest episodes beat the first, if that can be told."""
        count = min(len(self._latest), self._result["episodes_total"] // 2)
        # Where another figure is the headline, as in a zero-sum game, returns show no progress.
        if self._first is None or count < _EPISODES or self._result.get("headline"):
            return None
        returns = np.array([*self._first[:count], *list(self._latest)[-count:]])
        gains = []
        # Ranks see past one wild episode, and means see a few episodes that have become good.
        for values in (returns, np.searchsorted(np.sort(returns), returns)):
            first, latest = values[:-count], values[-count:]
            error = math.sqrt((first.var() + latest.var()) / count)
            gains.append(float(latest.mean() - first.mean()) / (error or math.ulp(1)))
        return max(gains)

    def _filter_advice(self, otherwise: str) -> str:
        """Where a filter is off, units are the likeliest cause."""
        filters, settings = self._policy.architecture.filters, self._policy.settings
        if settings.reward_filter == "NoFilter":
            return f"Set reward_filter to auto, or {otherwise}."
        measures = [x for x in self._policy.spaces.observations.leaves if x.is_measure]
        if not filters.observations.columns and not all(leaf.image for leaf in measures):
            kind = "auto" if settings.observation_filter == "NoFilter" else "MeanStdFilter"
            return f"Set observation_filter to {kind}, or {otherwise}."
        return f"{otherwise[0].upper()}{otherwise[1:]}."

    def _no_update(self) -> str | None:
        settings = self._policy.settings
        start = getattr(settings, "learning_starts", 0)
        patience = _STEPS_TO_AN_UPDATE + (start if start <= _USUAL_WARM_UP else 0)
        if self._policy.num_updates or (self._steps < patience and not self._ending):
            return None
        advice = f"Lower train_batch_size ({settings.train_batch_size:,})"
        if start >= self._own_steps:  # In a game, a policy may get few of the run's steps.
            advice = f"Lower learning_starts ({start:,})"
        elif intensity := getattr(settings, "training_intensity", None):
            advice += f" or raise training_intensity ({intensity:g})"
        return f"No update has been made in {self._steps:,} steps. {advice}, or run for longer."

    def _not_moving(self) -> str | None:
        kl, clip = self._learner.get("kl"), self._policy.settings.grad_clip
        if kl is None or clip is None or not self._learner["cur_lr"]:
            return None
        # A policy that has learned comes to rest too.
        is_held = kl < 1e-4 and self._least_norm > 10 * clip
        if self._lasted("not_moving", is_held)[2] < 2 or not self._stalled:
            return None
        return (
            f"The policy is not moving: kl is {kl:.1g}, and every gradient is clipped, from a norm "
            f"of {self._least_norm:.3g} or more to {clip:g}. "
            + self._filter_advice(f"raise lr ({self._learner['cur_lr']:g})")
        )

    def _no_episode(self) -> str | None:
        workers = self.context.workers
        envs = max(len(workers.remote_workers()), 1) * workers.envs_per_worker
        if self._result["episodes_total"] or self._steps < _LONG_EPISODE * envs:
            return None
        return (
            f"No episode has ended in {self._steps:,} steps, so there is no return yet. If step() "
            "never gives terminated or truncated, set wrappers to "
            "[{gymnasium.wrappers:TimeLimit: {max_episode_steps: 1000}}]."
        )

    def _no_reward(self) -> str | None:
        if len(set(self._rewards)) != 1 or self._steps < _STEPS_TO_A_REWARD:
            return None
        # One that is always the same still tells long episodes from short ones.
        if self._largest and (self._first is None or len({*self._first, *self._latest}) > 1):
            return None
        settings = self._policy.settings
        explore = "entropy_coeff" if hasattr(settings, "entropy_coeff") else "exploration_config"
        return (
            f"Every reward in {self._steps:,} steps was {self._rewards[0]:g}, and no episode did "
            "better than another, so there is nothing to learn from. Check what step() returns, "
            f"reward the way to the goal, or explore more with {explore}."
        )

    def _no_hindsight(self) -> str | None:
        parts = {x.split("/")[1] for x in self._policy.spaces.observations.keys if "/" in x}
        may_use = self.context.has_replay and {"achieved_goal", "desired_goal"} <= parts
        is_due = may_use and self._result["training_iteration"] == 1
        if is_due and (hint := plugin_hint("addon", "hindsight")):
            return f"With goals and a compute_reward, hindsight replay learns far sooner.{hint}"
        return None

    def _outlier(self) -> str | None:
        if not self._policy.architecture.filters.rewards:
            return None
        peak = usual_peak(self._policy.snapshot())
        if not peak or self._largest <= GLITCH_PEAKS * peak:
            return None
        return (
            f"A reward of size {self._largest:.3g} came where large ones are about {peak:.3g}. "
            "Until a third such comes, training takes them for glitches of the usual size. Check "
            "the environment, or set reward_filter to NoFilter."
        )

    def _slow_envs(self) -> str | None:
        result, workers = self._result, max(self.settings.num_workers, 1)
        share = (seconds := result["timers"]["env"]) / result["time_this_iter_s"]
        each = seconds * workers / max(result["timesteps_this_iter"], 1)
        is_slow = share > 0.7 and each > _SLOW_STEP_S and any(x.in_turn for x in self._signs)
        if not is_slow or result["time_total_s"] < _SLOW_FOR_S:
            return None
        more = " and raise num_envs_per_worker" * (self.settings.num_envs_per_worker == 1)
        return (
            f"{share:.0%} of the time goes to stepping environments one after another, at "
            f"{1000 * each:.3g} ms a step. Set vectorization_mode to async{more}."
        )

    def _collapsed(self) -> str | None:
        spaces, entropy = self._policy.spaces, self._learner.get("entropy", math.inf)
        actions = spaces.actions
        sizes = np.minimum(actions.choice_sizes, 2 if spaces.observations.has_mask else math.inf)
        least = 0.05 * (np.log(sizes).sum() + actions.num_bits * math.log(2))
        is_steered = hasattr(self._policy.settings, "target_entropy")  # So it comes back by itself.
        is_low = entropy < least + _NARROW * actions.num_reals and not is_steered
        steps, episodes, _ = self._lasted("collapsed", is_low)
        if self._steps - steps > _EARLY or episodes < _EPISODES or not self._stalled:
            return None
        advice = f"lower lr ({self._learner['cur_lr']:g})"
        advice += " or raise entropy_coeff" * hasattr(self._policy.settings, "entropy_coeff")
        return (
            f"The entropy collapsed within {self._steps - steps:,} steps, to {entropy:.2g}, and "
            "the return has not improved: the policy does not explore. "
            + self._filter_advice(advice)
        )

    def _blind_values(self) -> str | None:
        explained = self._learner.get("vf_explained_var", 1.0)
        steps, _, _ = self._lasted("blind_values", bool(self._largest) and explained < 0.05)
        if steps < _STEPS_OF_BLIND_VALUES or not self._stalled:
            return None
        advice = "check that the observation shows the state, and try model.use_lstm"
        if not self._learner.get("vf_loss_coeff", 1.0):
            advice = "raise vf_loss_coeff (0)"
        return (
            f"The values have explained nothing for {steps:,} steps (vf_explained_var "
            f"{explained:.2f}), and the return has not improved. {self._filter_advice(advice)}"
        )

    def _at_bounds(self) -> str | None:
        values = sum(x.box_values for x in self._signs)
        share = sum(x.at_bounds for x in self._signs) / max(values, 1)
        steps, episodes, _ = self._lasted("at_bounds", share > 0.6)
        if steps < _STEPS_AT_BOUNDS or episodes < 2 * _EPISODES or not self._stalled:
            return None
        advice = self._filter_advice(f"lower lr ({self._learner['cur_lr']:g})")
        if not self._policy.settings.normalize_actions:
            advice = "Turn normalize_actions on."
        return (
            f"{share:.0%} of the Box actions are at their bounds, and the return has not improved "
            f"in {self._steps:,} steps. {advice}"
        )
