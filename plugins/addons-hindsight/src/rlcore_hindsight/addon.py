"""Give replayed steps the goals that their episodes went on to reach.

Workers note what each step's own goal earned it. A draw swaps only that part of the reward and of
the ending, so what no goal explains, such as a crash, stays.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from functools import partial
from typing import Any, cast

import numpy as np

from rlcore import ConfigError, Episode
from rlcore.api import (
    DEFAULT_POLICY_ID,
    AddOn,
    AddOnContext,
    Algorithm,
    Array,
    Columns,
    Policy,
    SyncReplaySettings,
    TrainablePolicy,
)
from rlcore_hindsight.config import Block, HindsightOptions
from rlcore_hindsight.endings import Endings
from rlcore_hindsight.goals import ACHIEVED, DESIRED, Goals, after, has_goals
from rlcore_hindsight.infos import packed, unpacked
from rlcore_hindsight.judging import REWARD, Verdict, can_judge, judge

_OWN = "hindsight/"
_PAID, _ENDED = f"{_OWN}rewards", f"{_OWN}terminated"
_INFO_BYTES = 512
_STEPS_TO_A_WARNING = 200
_log = logging.getLogger("rlcore")


def _on_first_env(fn: Callable[[Any], Any], holder: Any) -> Any:
    """`holder` is a worker, or an add-on's context on one."""
    return next(map(fn, holder.source.environments()), False)


def _share(fragment: Columns) -> float:
    """A graded reward says how near a step came to its own goal, so more steps keep theirs."""
    is_graded = _PAID in fragment and len(np.unique(fragment[_PAID][0])) > 2
    return 0.4 if is_graded else 0.8


class Hindsight(AddOn):
    Options = HindsightOptions
    info_columns = ("*",)

    @classmethod
    def suits(cls, algorithm: Algorithm) -> bool:
        return issubclass(algorithm.settings, SyncReplaySettings) and not algorithm.source

    @classmethod
    def is_wanted(cls, settings: Any) -> bool:
        return settings.hindsight is not False

    @classmethod
    def applies(cls, policy: Policy) -> bool:
        """Where it was asked for, `__init__` says what is lacking."""
        return has_goals(policy) or policy.settings.hindsight != "auto"

    def __init__(self, context: AddOnContext) -> None:
        super().__init__(context)
        given = self.settings.hindsight
        self._block = Block.model_validate(given if isinstance(given, dict) else {})
        self._takes_batches: dict[str, bool] = {}
        self._read: set[Any] = set()
        self._room: int | None = self._block.info_bytes
        """Bytes for a step's info. Unless they are given, a worker's first steps show the need."""
        self._endings = Endings()
        self._steps = self._unexplained = self._replaced = 0
        self._earned, self._has_warned = 0.0, False
        problem = None
        if not has_goals(self.policy):
            problem = f"the observation has no {ACHIEVED} and {DESIRED}"
        elif not self._ask(can_judge):
            problem = f"the environment has no {REWARD}"
        elif (problem := self._obstacle()) and given == "auto" and context.workers:
            _log.warning("hindsight is off, as %s. Set it to false to silence this.", problem)
        if problem and given != "auto" and context.policy_id == DEFAULT_POLICY_ID:
            raise ConfigError(f"hindsight cannot be on, as {problem}. Remove it.")
        self.is_idle = bool(problem)

    def _obstacle(self) -> str | None:
        self._goals = Goals(self.policy)
        if not self.context.has_replay:
            return "this run has no replay whose steps it could change"
        if self.policy.get_initial_state():
            return "the model has memory, such as model.use_lstm"
        return self._goals.problem()

    def _ask(self, fn: Callable[[Any], Any]) -> Any:
        """Call it on one of the run's environments. With remote workers the driver has none."""
        if not (workers := self.context.workers):
            return _on_first_env(fn, self.context)
        if not (remotes := workers.remote_workers()):
            return _on_first_env(fn, workers.local_worker())
        actor = next((x for x in remotes if x.ready), remotes[0])
        call = partial(_on_first_env, fn)
        return actor.call("apply", None, self.policy.timestep, call, allowance=0)

    def _judged(self, achieved: list[Array], desired: list[Array], infos: list[Any]) -> Verdict:
        goals = self._goals.values(achieved), self._goals.values(desired)
        verdict: Verdict = self._ask(partial(judge, *goals, infos, self._takes_batches))
        self._takes_batches = verdict.takes_batches
        rewards = self.policy.spaces.clip_rewards(verdict.rewards).astype(np.float32)
        return verdict._replace(rewards=rewards)

    def on_fragment(self, fragment: Columns) -> Columns:
        fragment, valid = dict(fragment), fragment["valid"] != 0
        infos = fragment.pop("info/*")[valid].tolist()
        paid, ended = np.zeros(valid.shape, np.float32), np.zeros_like(valid)
        if count := len(infos):
            achieved = after(fragment, self._goals.achieved, valid)
            desired = after(fragment, self._goals.desired, valid)
            # A second time with each goal met, for a function that reads the info only then.
            verdict = self._judged(
                [np.concatenate([x, x]) for x in achieved],
                [np.concatenate(pair) for pair in zip(desired, achieved, strict=True)],
                infos * 2,
            )
            paid[valid] = verdict.rewards[:count]
            if verdict.terminated is not None:
                ended[valid] = verdict.terminated[:count]
            self._read |= verdict.read
            if self._room is None:
                self._room = _INFO_BYTES if self._read else 0
            is_alike = np.isclose(paid, fragment["rewards"], 1e-3, 1e-4 * np.abs(paid).max())
            self.notes = count, int(np.count_nonzero(~is_alike[valid]))
        if self._room or self._read:
            column = np.zeros((*valid.shape, self._room or 0), np.uint8)
            column[valid] = packed(infos, self._read, column.shape[-1])
            fragment[f"{_OWN}info{self._room}"] = column
        return fragment | {_PAID: paid, _ENDED: ended}

    def redraw(self, fragment: Columns, buffer: Any, ids: Array) -> Columns:
        rng, block, goals = cast(TrainablePolicy, self.policy).rng, self._block, self._goals
        kept = {name: x for name, x in fragment.items() if not name.startswith(_OWN)}
        chosen = np.flatnonzero(rng.random(len(ids)) < (block.share or _share(fragment)))
        if not len(chosen):
            return kept
        left = buffer.steps_after(ids[chosen])
        ahead = left if block.strategy == "final" else rng.integers(left + 1)
        later = buffer.fragment(ids[chosen], ahead=ahead)
        rows, places = np.nonzero(fragment["valid"][:, chosen])
        steps = rows, chosen[places]
        achieved, old = (after(fragment, x, steps) for x in (goals.achieved, goals.desired))
        for name, reached in zip(goals.desired, goals.achieved, strict=True):
            kept[name][:, chosen] = later[reached][1]

        stored = next((x for name, x in fragment.items() if name.startswith(f"{_OWN}info")), None)
        infos = [{}] * len(rows) if stored is None else unpacked(stored[steps])
        new = self._judged(achieved, after(kept, goals.desired, steps), infos)
        if new.read and stored is None:
            raise ConfigError(
                f"hindsight needs the info's {sorted(map(str, new.read))}, which some of replay's "
                "steps lack. Leave out any logs, set hindsight.info_bytes, and before a resume "
                "remove the run's folder `replay`."
            )
        if _PAID in fragment:
            paid, ended = fragment[_PAID][steps], fragment[_ENDED][steps]
        else:  # Some of replay's steps came from no worker.
            paid, ended = self._judged(achieved, old, infos)[:2]  # type: ignore[assignment]
        kept["rewards"][steps] = (kept["rewards"][steps] - paid) + new.rewards
        if (met := new.terminated) is None:
            self._endings.see(paid, kept["terminated"][steps])
            met, ended = self._endings.are_met(new.rewards), self._endings.are_met(paid)
        kept["terminated"][steps] = met | (kept["terminated"][steps] & ~ended)
        kept["valid"][1:] &= ~np.logical_or.accumulate(kept["terminated"][:-1])
        self._replaced += len(chosen)
        self._earned += float(new.rewards[: len(chosen)].sum())
        return kept

    def get_state(self) -> dict[str, Any]:
        return {"endings": np.array(astuple(self._endings))}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._endings = Endings(*map(float, state["endings"]))

    def count(self, notes: tuple[int, int] | None, episodes: Sequence[Episode]) -> None:
        if notes:
            self._steps, self._unexplained = self._steps + notes[0], self._unexplained + notes[1]

    def report(self, result: dict[str, Any]) -> None:
        learner = result["info"]["learner"][self.context.policy_id]
        if self._replaced:
            learner["hindsight_reward_mean"] = self._earned / self._replaced
        self._replaced, self._earned = 0, 0.0
        share = self._unexplained / max(self._steps, _STEPS_TO_A_WARNING)
        if share > 0.5 and not self._has_warned:
            self._has_warned = True
            text = (
                f"At {share:.0%} of the steps the reward is not what {REWARD} gives. hindsight "
                "keeps the difference, which is right only if no goal changes it. A wrapper that "
                f"scales rewards or goals needs a {REWARD} of its own."
            )
            result["warnings"].append(text)
            _log.warning("%s", text)
