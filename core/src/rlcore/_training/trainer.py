"""The trainer: it assembles a run's parts, and drives them an iteration at a time."""

import math
import os
import sys
import threading
import time
import weakref
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

from rlcore._actors.supervisor import Supervisor
from rlcore._base.errors import ConfigError
from rlcore._base.machine import numpy_threads
from rlcore._base.timers import Timers
from rlcore._config.layers import WHOLE, chosen_keys
from rlcore._config.names import find_algorithm
from rlcore._data.parts import in_order_of
from rlcore._data.spaces import Spaces, check_spaces, paths
from rlcore._format.checkpoint import Checkpoint, damage_reported, open_checkpoint, write_checkpoint
from rlcore._format.pieces import PieceStore
from rlcore._format.trust import note_named
from rlcore._format.values import Unavailable, decode
from rlcore._policy.architecture import Architecture
from rlcore._policy.learning import COUNTERS, LearningPolicy, mean_metrics
from rlcore._policy.spec import salt
from rlcore._policy.update_rules import check_unused
from rlcore._rollout.addons import close_addons, each_addon
from rlcore._rollout.worker_set import RolloutWorkerSet
from rlcore._settings.base import Settings
from rlcore._settings.schedule import Clock
from rlcore._training.evaluation import Evaluator, Plateau
from rlcore._training.initial_weights import load_initial_weights
from rlcore._training.policy_specs import check_named, donor_of, with_policies
from rlcore._training.resources import (
    ResourceRequest,
    check_gpus,
    check_sizes,
    processes,
    resource_request,
)
from rlcore._training.run_folder import new_run_path, run_name, run_root
from rlcore._training.saved_settings import (
    inherited,
    inherited_settings,
    restored_settings,
    saved_algorithm,
)
from rlcore._training.saved_state import (
    Contents,
    callback_states,
    check_ids,
    contents_of,
    if_reachable,
    load_learners,
)
from rlcore._training.setup import resolve_run, set_up, settings_of
from rlcore._training.stop import STALE
from rlcore._training.threads import LearnerThreads
from rlcore._training.tracking import Tracking
from rlcore._training.tracking_key import key_of
from rlcore.interfaces.algorithm import Algorithm
from rlcore.interfaces.optimizer import Optimizer, OptimizerContext
from rlcore.interfaces.policy import DEFAULT_POLICY_ID, pick_policy
from rlcore.interfaces.source import PolicySpaces

_LEARNER_STREAM = 0
_GRACE_S = 2.0
"""How long a run that is out of time waits for its optimizer to finish a round."""
_SPARE_CHECKPOINTS, _SPARE_BYTES = 6, 1 << 20
"""The room that replay leaves on a disk, for later checkpoints and the logs."""
_classes: "weakref.WeakValueDictionary[int, type[Trainer]]" = weakref.WeakValueDictionary()
"""Each algorithm's first trainer class, so that `build` gives an instance of the exported one."""


class Trainer:
    """`trainer_class(algorithm)` makes the subclass for an algorithm."""

    algorithm: ClassVar[Algorithm]

    def __init__(self, config: Mapping[str, Any] | None = None, env: Any = None) -> None:
        layer = None if env is None else {"env": env}
        chosen = chosen_keys(self.algorithm.settings, config)
        self._open(settings_of(self.algorithm, config, layer), None, chosen)

    @classmethod
    def with_updates(cls, **changes: Any) -> "type[Trainer]":
        """The trainer class of `algorithm.with_updates(...)`."""
        return trainer_class(cls.algorithm.with_updates(**changes))

    @classmethod
    def default_resource_request(cls, config: Mapping[str, Any] | None = None) -> ResourceRequest:
        """What a run with these settings reserves."""
        return resource_request(cls.algorithm, settings_of(cls.algorithm, config))

    def _open(
        self, settings: Settings, checkpoint: Checkpoint | None, chosen: Collection[str] | None
    ) -> None:
        """`chosen` names the settings that were given, even if at their default.

        It is None where they are a checkpoint's, which has the task's defaults in them already.
        """
        donor = None
        if checkpoint is None:
            note_named(settings.to_dict())
            if settings.initial_weights is not None:
                donor = open_checkpoint(settings.initial_weights)
                donor.say_if_untrained()
                settings = inherited_settings(self.algorithm, settings, donor, chosen or ())
        spec, earlier = resolve_run(self.algorithm, settings), checkpoint or donor
        spec, donors = with_policies(spec, checkpoint, donor)
        saved = earlier.spaces()[:2] if earlier else None
        if spec.env:
            spec = replace(spec, env=replace(spec.env, order=saved))
        self.settings = settings = spec.settings
        if not (chosen is None or spec.own or WHOLE in chosen):
            shaping = [key for key, _, _ in settings.model.walk("model.")] if earlier else []
            spec = replace(spec, chosen={*chosen, *shaping})
        self.iteration, self._seconds, self._earlier_restarts = 0, 0.0, 0
        self._interrupted, self._plateau = False, Plateau()
        self._latest: dict[str, Any] | None = None
        """The last iteration's result, even if its evaluation or a callback then failed."""
        self._turn: threading.RLock = vars(self).get("_turn") or threading.RLock()
        self._timers, self._clock = Timers(), Clock(checkpoint.timestep if checkpoint else 0)
        self._store = PieceStore()
        self._time_limit: float = vars(self).get("_time_limit", math.inf)
        """The `time_total_s` at which an iteration ends, however few steps it has."""
        check_unused(self.algorithm, settings, checkpoint.data["config"] if checkpoint else {})
        check_gpus(spec.policy)
        optimizer: Any = spec.policy.algorithm.optimizer
        kind: Any = spec.policy.algorithm.worker_set
        if not (isinstance(kind, type) and issubclass(kind, RolloutWorkerSet)):
            raise ConfigError(f"A worker_set must derive from api.RolloutWorkerSet, not {kind!r}.")
        planned = processes(self.algorithm, settings)[1:]
        with ExitStack() as stack:
            name = run_name(self.algorithm.name, settings.env)
            self._tracking = Tracking(settings, name)
            stack.callback(self._tracking.close)  # Last, so that no worker waits for it.
            supervisor = Supervisor(settings, spec.users_code(), self._timers, planned)
            self._supervisor = supervisor
            stack.callback(supervisor.stop)
            self._spec = spec = set_up(spec, saved, supervisor)
            helpers = supervisor.start(optimizer.helpers(settings))
            self._threads = LearnerThreads(settings)
            if spec.env and not spec.env.is_stock and settings.framework in sys.modules:
                # The environment may start the framework, which then keeps its settings.
                spec.policy.load_backend().set_threads(self._threads.choose(False))
            self.workers: RolloutWorkerSet = kind(spec, supervisor, self._timers, self._clock)
            stack.callback((workers := self.workers).close)
            workers.open()
            self._call = workers.local_worker().callbacks.call
            self._spec = spec = spec.suited(workers.spaces)
            self.settings = settings = spec.settings
            self.config = settings.to_dict()
            self._tracking.describe(self.algorithm.name, settings)
            check_named(spec, workers.spaces)
            if checkpoint:
                check_ids(checkpoint, workers.spaces)
            # When `restore` opens the trainer again, callers may hold its policies.
            held = vars(self).get("policies", {})
            self.policies: dict[str, LearningPolicy] = {}
            """The run's policies, by id."""
            for key, found in workers.spaces.items():
                shown = spec.saved[key] if checkpoint else found
                spaces = Spaces(shown[0], shown[1], spec.of(key).settings)
                check_spaces(spaces, *found[:2], "The environment")
                if shown.central_size != found.central_size:
                    raise ConfigError("multiagent.central_critic must stay as it was saved.")
                if spec.multiagent.trains(key):
                    optimizer.check(settings, spaces, helpers)
                start = donors.get(key) or (donor and donor_of(donor, key))
                self._add_policy(key, shown, spaces, held.get(key), start)
            trains = spec.multiagent.trains
            self._trained = policies = {k: x for k, x in self.policies.items() if trains(k)}
            stack.callback(close_addons, policies)
            workers.attach(self.policies)
            workers.coordinator.start(policies)
            self._evaluator = Evaluator(spec, self.policies, supervisor, beside_training=True)
            parts = workers, supervisor, helpers, self._timers, spec.setup, policies
            first = next(iter(policies.values()))
            self.optimizer: Optimizer = optimizer(OptimizerContext(settings, first, *parts))
            if checkpoint:
                self._load(checkpoint)
            self._close = weakref.finalize(self, stack.pop_all().close)

    def _add_policy(
        self, key: str, shown: PolicySpaces, spaces: Spaces, held: Any, donor: Checkpoint | None
    ) -> None:
        spec, settings = self._spec, self.settings
        threads = self._threads.choose(spec.of(key).needs_framework(spaces))
        architecture = Architecture(spec.of(key), shown, threads, key)
        check_sizes(architecture, settings, self.workers.spaces[key].width)
        self.policies[key] = policy = held or LearningPolicy.__new__(LearningPolicy, architecture)
        vars(policy).pop("addons", None)
        with numpy_threads(1):
            seed, gpus = spec.stream(_LEARNER_STREAM, *salt(key)), settings.learner_gpus
            type(policy).__init__(policy, architecture, seed, self._clock, gpus, settings.fake_gpus)
        policy.env = spec.env
        if donor:
            load_initial_weights(policy, donor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object = None, error: BaseException | None = None, *__: object) -> None:
        self._tracking.failed = isinstance(error, Exception)
        try:
            self.stop()
        except Exception as second:
            if error is None:
                raise
            error.add_note(f"Closing then failed too: {second!r}")

    def stop(self) -> None:
        """End the workers and close the environments. The policy still acts and saves."""
        if self._close.alive and not vars(self).get("_is_stopping"):
            self._is_stopping = True
            try:
                self._call("on_run_end", self, self._latest)
            finally:
                self._close()

    def interrupt(self) -> None:
        """Make the `train` that is running return early. A signal handler may call this."""
        self._interrupted = True

    def get_policy(self, policy_id: str = DEFAULT_POLICY_ID) -> LearningPolicy:
        return self.policies[pick_policy(self.policies, policy_id, self._trained)]

    def compute_single_action(
        self, *args: Any, policy_id: str = DEFAULT_POLICY_ID, **kwargs: Any
    ) -> Any:
        """See `Policy.compute_single_action`. A trainer explores unless `explore` is False."""
        return self.get_policy(policy_id).compute_single_action(*args, **kwargs)

    compute_action = compute_single_action

    def train(self) -> dict[str, Any]:
        """Run one iteration, and return its result. Calls from several threads take turns."""
        with self._turn:
            return self._iterate()

    def _iterate(self) -> dict[str, Any]:
        self._supervisor.check_running()
        settings, clock, policies = self.settings, self._clock, self._trained
        began, first = time.perf_counter(), clock.timestep
        self._timers.take()
        for policy in policies.values():
            # Metrics that are waiting show that the caller has trained the policy by hand.
            policy.edits += bool(policy.take_updates())
        self.workers.follow_edits()
        measured: dict[str, list[Mapping[str, float]]] = {key: [] for key in policies}
        backend = next(iter(policies.values())).architecture.backend
        with self._threads.limit_numpy(backend):
            while not self._interrupted:
                self._threads.follow(backend)
                may_end = self.optimizer.step()
                for key, policy in policies.items():
                    if updates := policy.take_updates():
                        measured[key].append(metrics := mean_metrics(updates))
                        for addon in policy.addons.values():
                            addon.after_updates(updates)
                        if after := policy.algorithm.after_optimizer_step:
                            state = after(policy.algorithm_state, metrics, policy.settings)
                            policy.algorithm_state = policy.algorithm_state | dict(state)
                seconds = time.perf_counter() - began
                late = self._seconds + seconds - self._time_limit
                is_whole = (
                    clock.timestep - first >= settings.timesteps_per_iteration
                    and seconds >= settings.min_iter_time_s
                )
                if late >= _GRACE_S or (may_end and (is_whole or late >= 0)):
                    break
        self.iteration += 1
        result = self._result(clock.timestep - first, time.perf_counter() - began, measured)
        self._latest = result
        self.workers.coordinator.report(result)
        for _, addon in each_addon(policies):
            addon.report(result)
        interval, interrupted = settings.evaluation_interval, self._interrupted
        self._interrupted = False
        if interval and self.iteration % interval == 0 and not interrupted:
            began = time.perf_counter()
            result["evaluation"] = self.evaluate()
            result["time_total_s"] = self._seconds = self._seconds + time.perf_counter() - began
            self._plateau.add(result)
        if interval:
            result[STALE] = self._plateau.count
        self._call("on_train_result", self, result)
        self._tracking.log(result, self.iteration - 1, first)
        return result

    @property
    def _restarts(self) -> int:
        return self._earlier_restarts + self._supervisor.restarts

    def _counts(self) -> dict[str, int]:
        return {name: sum(getattr(x, name) for x in self._trained.values()) for name in COUNTERS}

    def _progress(self) -> tuple[int, ...]:
        return self.iteration, self._clock.timestep, self._counts()["num_updates"]

    def _result(self, steps: int, seconds: float, measured: Any) -> dict[str, Any]:
        self._seconds += seconds
        learners = {
            key: {"cur_lr": policy.cur_lr, **policy.coefficients(), **mean_metrics(measured[key])}
            for key, policy in self._trained.items()
        }
        result = {
            "training_iteration": self.iteration,
            "timesteps_total": self._clock.timestep,
            "timesteps_this_iter": steps,
            "agent_timesteps_total": self._clock.timestep,
            **self.workers.episodes.summary(self.policies),
            "time_this_iter_s": seconds,
            "time_total_s": self._seconds,
            "timers": self._timers.take(),
            "evaluation": {},
            "num_worker_restarts": self._restarts,
            "info": {
                "num_steps_sampled": self._clock.timestep,
                **self._counts(),
                "policy_lag": self.workers.take_lag(),
                "learner": learners,
            },
            "warnings": [],
        }
        self.optimizer.report(result)
        return result

    def evaluate(
        self, episodes: int | None = None, *, seed: int | None = None, explore: bool = False
    ) -> dict[str, Any]:
        """Play whole episodes on separate environments. It changes nothing in training."""
        self._supervisor.check_running()
        if not self.workers.coordinator.may_evaluate:
            raise ConfigError("Training holds the only environment. Stop, and use rlcore evaluate.")
        result = self._evaluator.evaluate(episodes, seed, explore)
        self._call("on_evaluate_end", self, result)
        return result

    def save(self, path: str | os.PathLike[str] | None = None) -> str:
        """Write a checkpoint into the folder `path`, by default a new one under runs/."""
        if path is None:
            path = new_run_path(self.algorithm.name, self.settings.env)
        folder = Path(path).expanduser()
        write_checkpoint(folder, *self._contents())
        self._finish_save(folder, folder)
        return str(folder)

    def _finish_save(self, checkpoint: Path, replay_in: Path) -> None:
        """Replay is written after the checkpoint, so that the weights never wait for it."""
        size = sum(file.stat().st_size for file in checkpoint.glob("*-*.safetensors"))
        with if_reachable(self.optimizer, stopped=not self._close.alive):
            spare = _SPARE_CHECKPOINTS * size + _SPARE_BYTES
            self._store.write(replay_in, self.optimizer.get_pieces(), spare)
        self._call("on_checkpoint", self, str(checkpoint))

    def _contents(self) -> Contents:
        run = {
            "timestep": self._clock.timestep,
            "iteration": self.iteration,
            "seconds": self._seconds,
            "restarts": self._restarts,
            "key": self._tracking.key,
            "replay_key": self._store.key,
            "best_evaluation": self._plateau.best,
            "stale_evaluations": self._plateau.count,
            "episodes": self.workers.episodes.get_state(),
        }
        run["source"], arrays = self.workers.coordinator.get_state()
        stopped = not self._close.alive
        data, parts = contents_of(self._spec, self.policies, self.optimizer, run, stopped=stopped)
        data["callbacks"] = callback_states(self._keepers(), own := dict[str, Any]())
        return data, parts | {"source": arrays, "callbacks": own}

    def _keepers(self) -> dict[str, Any]:
        """Each add-on's and each callback's `get_state` and `set_state`, by a name that lasts."""
        addons = {label: (x.get_state, x.set_state) for label, x in each_addon(self.policies)}
        return addons | self.workers.local_worker().callbacks.keepers

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Take a checkpoint's weights and progress, and the settings that shape its policy.

        Where those differ, the workers and the optimizer are built anew. Other settings stay.
        """
        self._supervisor.check_running()
        checkpoint = open_checkpoint(path)
        who, is_in_order = str(checkpoint.folder), True
        check_ids(checkpoint, self.policies)
        for key, policy in self.policies.items():
            saved, mine = checkpoint.of(key).spaces()[:2], policy.spaces.pair
            observations, actions = map(in_order_of, saved, mine) if policy.env else saved
            check_spaces(policy.spaces, observations, actions, who)
            is_in_order &= paths(*saved) == paths(*mine)
        settings = inherited(
            self.algorithm, self.settings, checkpoint, who, unchosen=self._spec.unchosen
        )
        central = {"multiagent": {"central_critic": False}}
        if "multiagent.central_critic" in self._spec.unchosen and not any(
            checkpoint.of(key).spaces().central_size for key in self.policies
        ):
            settings = settings_of(self.algorithm, settings.to_dict(), central)
        if settings is self.settings and is_in_order and not self._spec.own:
            self._load(checkpoint)
            return
        # First all that can fail, so that a wrong checkpoint leaves the trainer as it is.
        spec, _ = with_policies(resolve_run(self.algorithm, settings), checkpoint, None)
        for key, shown in spec.saved.items():
            Architecture(spec.of(key), shown).checked(checkpoint.of(key).arrays("weights"))
        for part in checkpoint.data["files"]:
            checkpoint.arrays(part)
        self._close()
        self._open(settings, checkpoint, None)

    def _load(self, checkpoint: Checkpoint) -> None:
        # First, so that a damaged file changes nothing.
        held, shared = checkpoint.arrays("optimizer"), checkpoint.arrays("source")
        with damage_reported(checkpoint.folder):
            own = checkpoint.arrays("callbacks")
            states = decode(checkpoint.data.get("callbacks", {}), own, Unavailable)
        load_learners(self.policies, checkpoint)
        with damage_reported(checkpoint.folder):
            run = decode(checkpoint.data["trainer"], {}, Unavailable)
            self._clock.timestep, self.iteration = run["timestep"], run["iteration"]
            self._seconds, key = run["seconds"], run.get("key", self._tracking.key)
            self._tracking.key = key_of(run_root(checkpoint.folder), key)
            best = run.get("best_evaluation", -math.inf)
            self._plateau = Plateau(best, run.get("stale_evaluations", 0))
            self._earlier_restarts = run["restarts"] - self._supervisor.restarts
            self.workers.episodes.set_state(run["episodes"])
            for key in self.policies:  # Earlier formats keep the warnings' state here, or none.
                states.setdefault(f"warnings of {key}", run.get("health", {}).get(key))
            for label, addon in each_addon(self.policies):
                if label in states:
                    addon.set_state(states[label])
            self.workers.coordinator.set_state(run.get("source"), shared)
        self.workers.follow_edits()
        with damage_reported(checkpoint.folder):
            self.optimizer.set_pieces(self._store.read(checkpoint))
        self.optimizer.set_state(held)
        for name, (_, set_state) in self.workers.local_worker().callbacks.keepers.items():
            if name in states:
                set_state(states[name])


def trainer_class(algorithm: Algorithm, name: str | None = None) -> type[Trainer]:
    """The class that takes `(config=None, env=None)` and trains `algorithm`."""
    made = _classes.get(id(algorithm))
    if made is None or name not in (None, made.__name__):
        namespace = {"algorithm": algorithm, "__doc__": f"Trains {algorithm.name}."}
        made = type(name or f"{algorithm.name}Trainer", (Trainer,), namespace)
        _classes.setdefault(id(algorithm), made)
    return made


def open_trainer(
    algorithm: Algorithm,
    settings: Settings,
    checkpoint: Checkpoint | None,
    chosen: Collection[str] | None = None,
) -> Trainer:
    trainer = object.__new__(trainer_class(algorithm))
    trainer._open(settings, checkpoint, chosen)
    return trainer


def build(algorithm: Any, config: Mapping[str, Any] | None = None, env: Any = None) -> Trainer:
    """A trainer for an installed algorithm's name, or for an `Algorithm`."""
    return trainer_class(find_algorithm(algorithm))(config, env)


def restore(
    path: str | os.PathLike[str],
    config: Mapping[str, Any] | None = None,
    *,
    trust: bool = False,
    algorithm: Any = None,
) -> Trainer:
    """A trainer that goes on from a checkpoint, or from a run folder's latest.

    Settings in `config` win. `trust` lets the checkpoint import the modules that it names.
    """
    checkpoint = open_checkpoint(path)
    found = saved_algorithm(checkpoint, algorithm)
    settings = restored_settings(checkpoint, found, config, trust=trust)
    return open_trainer(found, settings, checkpoint)
