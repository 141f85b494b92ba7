from rlcore._actors.runtime import is_private_ray as is_private_ray
from rlcore._base.errors import suggest as suggest
from rlcore._base.files import text_encoding as text_encoding
from rlcore._base.machine import (
    available_bytes as available_bytes,
    check_memory as check_memory,
    cpu_features as cpu_features,
    keep_freed_memory as keep_freed_memory,
)
from rlcore._base.nests import (
    flatten_tensors as flatten_tensors,
    leaves_of as leaves_of,
    map_leaves as map_leaves,
    map_tensors as map_tensors,
)
from rlcore._base.signatures import signature_of as signature_of
from rlcore._base.timers import Timers as Timers
from rlcore._base.types import (
    Array as Array,
    Columns as Columns,
    Tensor as Tensor,
    Weights as Weights,
)
from rlcore._builtin.batching import Batcher as Batcher, Minibatches as Minibatches
from rlcore._builtin.explorations import (
    EpsilonGreedy as EpsilonGreedy,
    GaussianNoise as GaussianNoise,
    PerWorkerEpsilonGreedy as PerWorkerEpsilonGreedy,
    SoftQ as SoftQ,
    StochasticSampling as StochasticSampling,
)
from rlcore._builtin.optimizers.async_gradients import (
    AsyncGradientsOptimizer as AsyncGradientsOptimizer,
    AsyncGradientsSettings as AsyncGradientsSettings,
)
from rlcore._builtin.optimizers.async_replay import (
    AsyncReplayOptimizer as AsyncReplayOptimizer,
    AsyncReplaySettings as AsyncReplaySettings,
)
from rlcore._builtin.optimizers.async_samples import (
    AsyncSamplesOptimizer as AsyncSamplesOptimizer,
    AsyncSamplesSettings as AsyncSamplesSettings,
)
from rlcore._builtin.optimizers.sync_replay import (
    SyncReplayOptimizer as SyncReplayOptimizer,
    SyncReplaySettings as SyncReplaySettings,
)
from rlcore._builtin.optimizers.sync_samples import (
    SyncSamplesOptimizer as SyncSamplesOptimizer,
    SyncSamplesSettings as SyncSamplesSettings,
)
from rlcore._builtin.replay.buffer import ReplayBuffer as ReplayBuffer
from rlcore._builtin.replay.priorities import Priorities as Priorities
from rlcore._builtin.replay.transitions import Transitions as Transitions
from rlcore._config.experiment import (
    parse_assignments as parse_assignments,
    read_preset as read_preset,
)
from rlcore._config.layers import resolve_settings as resolve_settings
from rlcore._data.distributions import (
    MASKED as MASKED,
    Categorical as Categorical,
    Distribution as Distribution,
    Gaussian as Gaussian,
)
from rlcore._data.fragments import as_floats as as_floats, join as join, unpack as unpack
from rlcore._data.numpy_ops import NumpyOps as NumpyOps, numpy_ops as numpy_ops
from rlcore._data.observations import (
    Leaf as Leaf,
    ObservationCodec as ObservationCodec,
    is_observation as is_observation,
)
from rlcore._data.ops import Ops as Ops
from rlcore._data.parts import used_parts as used_parts
from rlcore._data.returns import gae as gae, n_step_returns as n_step_returns, vtrace as vtrace
from rlcore._data.space_nests import MisfitError as MisfitError
from rlcore._data.spaces import Spaces as Spaces, check_spaces as check_spaces
from rlcore._envs.batches import EnvBatch as EnvBatch, blamed as blamed
from rlcore._envs.factory import EnvFactory as EnvFactory
from rlcore._envs.ids import EnvFamily as EnvFamily
from rlcore._envs.layers import within as within
from rlcore._format.logs import numbers_of as numbers_of
from rlcore._policy.layers import LayerNorm as LayerNorm, Mlp as Mlp, activate as activate
from rlcore._policy.loss_inputs import Batch as Batch, Networks as Networks
from rlcore._policy.network import Outputs as Outputs
from rlcore._policy.part import (
    Dense as Dense,
    Orthogonal as Orthogonal,
    Part as Part,
    PartContext as PartContext,
    Uniform as Uniform,
)
from rlcore._policy.update import Update as Update
from rlcore._rollout.infos import info_value as info_value
from rlcore._rollout.sampler import Sampler as Sampler
from rlcore._rollout.stepping import Moment as Moment, play as play
from rlcore._rollout.worker import RolloutWorker as RolloutWorker
from rlcore._rollout.worker_set import RolloutWorkerSet as RolloutWorkerSet
from rlcore._settings.base import Settings as Settings, with_default as with_default
from rlcore._settings.model import ModelSettings as ModelSettings
from rlcore._settings.schedule import Schedule as Schedule
from rlcore._settings.section import Section as Section
from rlcore._training.trainer import trainer_class as trainer_class
from rlcore.interfaces.actors import Actor as Actor, Actors as Actors, ActorSpec as ActorSpec
from rlcore.interfaces.addon import AddOn as AddOn, AddOnContext as AddOnContext
from rlcore.interfaces.algorithm import (
    Algorithm as Algorithm,
    Head as Head,
    Loss as Loss,
    Network as Network,
    Objective as Objective,
    Target as Target,
    actor_critic as actor_critic,
    policy_head as policy_head,
)
from rlcore.interfaces.backend import Backend as Backend, CustomModel as CustomModel
from rlcore.interfaces.coordinator import Coordinator as Coordinator
from rlcore.interfaces.episodes import Spectator as Spectator
from rlcore.interfaces.exploration import (
    Exploration as Exploration,
    ExplorationContext as ExplorationContext,
)
from rlcore.interfaces.optimizer import (
    Optimizer as Optimizer,
    OptimizerContext as OptimizerContext,
    Piece as Piece,
)
from rlcore.interfaces.policy import (
    DEFAULT_POLICY_ID as DEFAULT_POLICY_ID,
    Choice as Choice,
    Learned as Learned,
    Policy as Policy,
    StagedBatch as StagedBatch,
    TrainablePolicy as TrainablePolicy,
)
from rlcore.interfaces.source import (
    PolicySpaces as PolicySpaces,
    Sampled as Sampled,
    Source as Source,
    SourceContext as SourceContext,
)
from rlcore.interfaces.tracker import Tracker as Tracker, TrackerContext as TrackerContext
from rlcore.interfaces.units import Units as Units
from rlcore.interfaces.worker_set import Delivery as Delivery, WorkerSet as WorkerSet

__all__: list[str]
