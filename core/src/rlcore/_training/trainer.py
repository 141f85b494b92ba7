"""The trainer: it assembles a run's parts, and drives them an iteration at a time."""

import math
import os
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
from rlcore._config.layers import chosen_keys, resolve_settings
from rlcore._config.names import find_algorithm
from rlcore._data.parts import in_order_of
from rlcore._data.spaces import Spaces, check_spaces, paths
from rlcore._format.checkpoint import Checkpoint, open_checkpoint, write_checkpoint
from rlcore._format.trust import note_named
from rlcore._plugins import host
from rlcore._policy.architecture import Architecture
from rlcore._policy.learning import LearningPolicy, mean_metrics
from rlcore._policy.update_rules import warn_of_unused
from rlcore._rollout.spec import resolve_blueprint
from rlcore._rollout.worker_set import RolloutWorkerSet
from rlcore._settings.base import Settings
from rlcore._training.evaluation import Evaluator
from rlcore._training.health import Health
from rlcore._training.resources import (
    ResourceRequest,
    check_gpus,
    check_sizes,
    learner_threads,
    remote_actors,
    resource_request,
)
from rlcore._training.run_folder import new_run_path
from rlcore._training.saved_settings import (
    damage_reported,
    inherited,
    inherited_settings,
    restored_settings,
    saved_algorithm,
    saved_spaces,
)
from rlcore._training.saved_state import (
    Contents,
    Progress,
    contents_of,
    load_initial_weights,
    load_learner,
)
from rlcore._training.setup import set_up
from rlcore.interfaces.algorithm import Algorithm
from rlcore.interfaces.optimizer import Optimizer, OptimizerContext
from rlcore.interfaces.policy import DEFAULT_POLICY_ID

_LEARNER_STREAM = 0
_classes: "weakref.WeakValueDictionary[int, type[Trainer]]" = weakref.WeakValueDictionary()
"""Each algorithm's first trainer class, so that `build` gives an instance of the exported one."""


class Trainer:
    """`trainer_class(algorithm)` makes the subclass for an algorithm."""

    algorithm: ClassVar[Algorithm]

    def __init__(self, config: Mapping[str, Any] | None = None, env: Any = None) -> None:
        layer = None if env is None else {"env": env}
        self._open(self._resolve(config, layer), None, chosen_keys(self.algorithm.settings, config))

    @classmethod
    def _resolve(cls, *layers: Mapping[str, Any] | None) -> Settings:
        return resolve_settings(cls.algorithm.settings, cls.algorithm.base_layer(), *layers)

    @classmethod
    def with_updates(cls, **changes: Any) -> "type[Trainer]":
        """The trainer class of `algorithm.with_updates(...)`."""
        return trainer_class(cls.algorithm.with_updates(**changes))

    @classmethod
    def default_resource_request(cls, config: Mapping[str, Any] | None = None) -> ResourceRequest:
        """What a run with these settings reserves."""
        return resource_request(cls.algorithm, cls._resolve(config))

    def _open(
        self, settings: Settings, checkpoint: Checkpoint | None, chosen: Collection[str]
    ) -> None:
        """`chosen` names the settings that were given, even if at their default."""
        donor, self._chosen = None, chosen
        if checkpoint is None:
            note_named(settings.to_dict())
            if settings.initial_weights is not None:
                settings, donor = inherited_settings(self.algorithm, settings, chosen)
        blueprint = resolve_blueprint(self.algorithm, settings, training=True)
        if (earlier := checkpoint or donor) and blueprint.env:
            env = replace(blueprint.env, order=saved_spaces(earlier))
            blueprint = replace(blueprint, env=env)
        self.settings = settings = blueprint.settings
        self.config = settings.to_dict()
        self.iteration, self._seconds, self._earlier_restarts = 0, 0.0, 0
        self._interrupted = False
        self._latest: dict[str, Any] | None = None
        """The last iteration's result, even if its evaluation or a callback then failed."""
        self._turn: threading.RLock = vars(self).get("_turn") or threading.RLock()
        self._timers = Timers()
        warn_of_unused(self.algorithm, settings)
        check_gpus(blueprint)
        blueprint = set_up(blueprint, saved_spaces(earlier) if earlier else None)
        self._on_result = blueprint.bound_callbacks.on_train_result
        optimizer = host.resolve("optimizer", self.algorithm.optimizer)
        planned = remote_actors(self.algorithm, settings)
        with ExitStack() as stack:
            self._supervisor = supervisor = Supervisor(blueprint, self._timers, planned)
            stack.callback(supervisor.stop)
            helpers = supervisor.start(optimizer.helpers(settings))
            resumed_at = checkpoint.data["policy"]["timestep"] if checkpoint else 0
            self.workers = workers = RolloutWorkerSet(
                blueprint, supervisor, self._timers, resumed_at
            )
            found = workers.observation_space, workers.action_space
            spaces = Spaces(*(saved_spaces(checkpoint) if checkpoint else found), settings)
            check_spaces(spaces, *found, "The environment")
            optimizer.check(settings, spaces, helpers)
            threads = learner_threads(settings, blueprint.needs_framework(spaces))
            architecture = Architecture(blueprint, spaces, threads)
            check_sizes(architecture, workers.envs_per_worker)
            # Two thread pools that spin for the same cores slow each other down.
            self._numpy_threads = threads if architecture.backend.name == "numpy" else 1
            with numpy_threads(1):
                seed = blueprint.stream(_LEARNER_STREAM)
                # When `restore` opens the trainer again, callers may hold its policy.
                policy = vars(self).get("_policy") or object.__new__(LearningPolicy)
                LearningPolicy.__init__(
                    policy, architecture, seed, settings.learner_gpus, settings.fake_gpus
                )
            self._policy: LearningPolicy = policy
            if donor:
                load_initial_weights(policy, donor)
            plays = self.algorithm.source is None and not settings.fake_sampler
            self._health = Health(policy, plays=plays, fresh=donor is None)
            workers.attach(policy, self._health.add)
            self._evaluator = Evaluator(policy, supervisor)
            stack.callback(self._evaluator.close)
            context = OptimizerContext(
                settings, policy, workers, supervisor, helpers, self._timers, blueprint.setup
            )
            self.optimizer: Optimizer = optimizer(context)
            if checkpoint:
                self._load(checkpoint)
            self._close = weakref.finalize(self, stack.pop_all().close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, *__: object) -> None:
        try:
            self.stop()
        except Exception as second:
            if error is None:
                raise
            error.add_note(f"Closing then failed too: {second!r}")

    def stop(self) -> None:
        """End the workers and close the environments. The policy still acts and saves."""
        self._close()

    def interrupt(self) -> None:
        """Make the `train` that is running return early. A signal handler may call this."""
        self._interrupted = True

    def get_policy(self, policy_id: str = DEFAULT_POLICY_ID) -> LearningPolicy:
        if policy_id != DEFAULT_POLICY_ID:
            raise ConfigError(f"There is no policy {policy_id!r}, only {DEFAULT_POLICY_ID!r}.")
        return self._policy

    def compute_single_action(self, *args: Any, **kwargs: Any) -> Any:
        """See `Policy.compute_single_action`. A trainer explores unless `explore` is False."""
        return self._policy.compute_single_action(*args, **kwargs)

    compute_action = compute_single_action

    def train(self) -> dict[str, Any]:
        """Run one iteration, and return its result. Calls from several threads take turns."""
        with self._turn:
            return self._iterate()

    def _iterate(self) -> dict[str, Any]:
        self._supervisor.check_running()
        settings, policy = self.settings, self._policy
        began, first = time.perf_counter(), policy.timestep
        self._timers.take()
        # Metrics that are waiting show that the caller has trained the policy by hand.
        policy.edits += bool(policy.take_updates())
        self.workers.follow_edits()
        measured: list[Mapping[str, float]] = []
        least_norm = math.inf
        with numpy_threads(self._numpy_threads):
            while not self._interrupted:
                may_end = self.optimizer.step()
                if updates := policy.take_updates():
                    measured.append(metrics := mean_metrics(updates))
                    least_norm = min(least_norm, *(x.get("grad_gnorm", 0.0) for x in updates))
                    if after := self.algorithm.after_optimizer_step:
                        state = after(policy.algorithm_state, metrics, settings)
                        policy.algorithm_state = policy.algorithm_state | dict(state)
                if (
                    may_end
                    and policy.timestep - first >= settings.timesteps_per_iteration
                    and time.perf_counter() - began >= settings.min_iter_time_s
                ):
                    break
        self.iteration += 1
        result = self._result(policy.timestep - first, time.perf_counter() - began, measured)
        self._latest = result
        envs = max(len(self.workers.remote_workers()), 1) * self.workers.envs_per_worker
        result["warnings"] = self._health.warnings(result, least_norm, envs)
        interval, interrupted = settings.evaluation_interval, self._interrupted
        self._interrupted = False
        if interval and self.iteration % interval == 0 and not interrupted:
            began = time.perf_counter()
            result["evaluation"] = self.evaluate()
            result["time_total_s"] = self._seconds = self._seconds + time.perf_counter() - began
        if self._on_result:
            self._on_result(self, result)
        return result

    @property
    def _restarts(self) -> int:
        return self._earlier_restarts + self._supervisor.restarts

    def _result(self, steps: int, seconds: float, measured: Any) -> dict[str, Any]:
        policy = self._policy
        self._seconds += seconds
        learner = {"cur_lr": policy.cur_lr, **policy.coefficients(), **mean_metrics(measured)}
        result = {
            "training_iteration": self.iteration,
            "timesteps_total": policy.timestep,
            "timesteps_this_iter": steps,
            **self.workers.episodes.summary(),
            "time_this_iter_s": seconds,
            "time_total_s": self._seconds,
            "timers": self._timers.take(),
            "evaluation": {},
            "num_worker_restarts": self._restarts,
            "info": {
                "num_steps_sampled": policy.timestep,
                "num_steps_trained": policy.num_steps_trained,
                "num_updates": policy.num_updates,
                "num_target_updates": policy.num_target_updates,
                "policy_lag": self.workers.take_lag(),
                "learner": {DEFAULT_POLICY_ID: learner},
            },
        }
        self.optimizer.report(result)
        return result

    def evaluate(
        self, episodes: int | None = None, *, seed: int | None = None, explore: bool = False
    ) -> dict[str, Any]:
        """Play whole episodes on separate environments. It changes nothing in training."""
        self._supervisor.check_running()
        with numpy_threads(1):
            return self._evaluator.evaluate(episodes, seed, explore)

    def save(self, path: str | os.PathLike[str] | None = None) -> str:
        """Write a checkpoint into the folder `path`, by default a new one under runs/."""
        if path is None:
            path = new_run_path(self.algorithm.name, self.settings.env)
        folder = Path(path).expanduser()
        write_checkpoint(folder, *self._contents())
        return str(folder)

    def _contents(self) -> Contents:
        episodes = self.workers.episodes.as_finished()
        progress = Progress(
            self.iteration, self._seconds, self._restarts, episodes, self._health.get_state()
        )
        return contents_of(self._policy, self.optimizer, progress, stopped=not self._close.alive)

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Take a checkpoint's weights and progress, and the settings that shape its policy.

        Where those differ, the workers and the optimizer are built anew. Other settings stay.
        """
        self._supervisor.check_running()
        checkpoint = open_checkpoint(path)
        who, saved = str(checkpoint.folder), saved_spaces(checkpoint)
        mine = self._policy.observation_space, self._policy.action_space
        observations, actions = map(in_order_of, saved, mine) if self._policy.env else saved
        check_spaces(self._policy.spaces, observations, actions, who)
        settings = inherited(self.algorithm, self.settings, checkpoint, who, chosen=self._chosen)
        if settings is self.settings and paths(*saved) == paths(*mine):
            self._load(checkpoint)
            return
        # First all that can fail, so that a wrong checkpoint leaves the trainer as it is.
        blueprint = resolve_blueprint(self.algorithm, settings, training=True)
        spaces = Spaces(*saved, settings)
        Architecture(blueprint, spaces, None).checked(checkpoint.arrays("weights"))
        for part in ("learner", "optimizer"):
            checkpoint.arrays(part)
        self._close()
        self._open(settings, checkpoint, self._chosen)

    def _load(self, checkpoint: Checkpoint) -> None:
        held = checkpoint.arrays("optimizer")  # First, so that a damaged file changes nothing.
        progress = load_learner(self._policy, checkpoint)
        with damage_reported(checkpoint):
            self.iteration, self._seconds = progress.iteration, progress.seconds
            self._earlier_restarts = progress.restarts - self._supervisor.restarts
            self.workers.episodes.reset(progress.episodes)
            self._health.set_state(progress.health)
        self.workers.follow_edits()
        self.optimizer.set_state(held)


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
    chosen: Collection[str] = (),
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
