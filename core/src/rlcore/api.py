"""What plugin authors build on: the interfaces, and the parts that the core offers to fill them."""

from rlcore._envs.batches import EnvBatch
from rlcore._envs.factory import EnvFactory
from rlcore._envs.families import EnvFamily
from rlcore._errors import suggest
from rlcore._exploration.stochastic import GaussianNoise, StochasticSampling
from rlcore._exploration.value_based import EpsilonGreedy, PerWorkerEpsilonGreedy, SoftQ
from rlcore._maths.distributions import (
    MASKED,
    Bernoulli,
    Categorical,
    Distribution,
    Gaussian,
    Joint,
)
from rlcore._maths.n_step import n_step_returns
from rlcore._maths.returns import gae, vtrace
from rlcore._networks.architecture import Outputs
from rlcore._numpy.ops import numpy_ops
from rlcore._optimizers.async_gradients import AsyncGradientsOptimizer, AsyncGradientsSettings
from rlcore._optimizers.async_replay import AsyncReplayOptimizer, AsyncReplaySettings
from rlcore._optimizers.async_samples import AsyncSamplesOptimizer, AsyncSamplesSettings
from rlcore._optimizers.sync_replay import SyncReplayOptimizer, SyncReplaySettings
from rlcore._optimizers.sync_samples import SyncSamplesOptimizer, SyncSamplesSettings
from rlcore._policy.loss_inputs import Batch, Networks
from rlcore._sampling.fragments import as_floats, join, unpack
from rlcore._sampling.worker import RolloutWorker
from rlcore._settings.base import Settings, with_default
from rlcore._settings.experiment import parse_assignments, read_preset
from rlcore._settings.layers import resolve_settings
from rlcore._settings.model import ModelSettings
from rlcore._settings.schedule import Schedule, value_at
from rlcore._settings.section import Section
from rlcore._signatures import signature_of
from rlcore._spaces.fit import check_spaces
from rlcore._spaces.nests import MisfitError
from rlcore._spaces.observations import is_observation
from rlcore._spaces.spaces import Spaces
from rlcore._tensor_nests import flatten_tensors, map_tensors
from rlcore._text import text_encoding
from rlcore._training.timers import Timers
from rlcore._training.trainer import trainer_class
from rlcore._types import Array, Columns, Tensor, Weights
from rlcore.interfaces.actors import Actor, Actors, ActorSpec
from rlcore.interfaces.algorithm import (
    Algorithm,
    Head,
    Loss,
    Network,
    Objective,
    Target,
    actor_critic,
    policy_head,
)
from rlcore.interfaces.backend import Backend, CustomModel
from rlcore.interfaces.exploration import Exploration, ExplorationContext
from rlcore.interfaces.ops import Ops
from rlcore.interfaces.optimizer import Optimizer, OptimizerContext
from rlcore.interfaces.policy import (
    DEFAULT_POLICY_ID,
    Learned,
    Policy,
    StagedBatch,
    TrainablePolicy,
)
from rlcore.interfaces.source import Source, SourceContext
from rlcore.interfaces.units import Units
from rlcore.interfaces.worker_set import Delivery, WorkerSet

__all__ = [
    "DEFAULT_POLICY_ID",
    "MASKED",
    "Actor",
    "ActorSpec",
    "Actors",
    "Algorithm",
    "Array",
    "AsyncGradientsOptimizer",
    "AsyncGradientsSettings",
    "AsyncReplayOptimizer",
    "AsyncReplaySettings",
    "AsyncSamplesOptimizer",
    "AsyncSamplesSettings",
    "Backend",
    "Batch",
    "Bernoulli",
    "Categorical",
    "Columns",
    "CustomModel",
    "Delivery",
    "Distribution",
    "EnvBatch",
    "EnvFactory",
    "EnvFamily",
    "EpsilonGreedy",
    "Exploration",
    "ExplorationContext",
    "Gaussian",
    "GaussianNoise",
    "Head",
    "Joint",
    "Learned",
    "Loss",
    "MisfitError",
    "ModelSettings",
    "Network",
    "Networks",
    "Objective",
    "Ops",
    "Optimizer",
    "OptimizerContext",
    "Outputs",
    "PerWorkerEpsilonGreedy",
    "Policy",
    "RolloutWorker",
    "Schedule",
    "Section",
    "Settings",
    "SoftQ",
    "Source",
    "SourceContext",
    "Spaces",
    "StagedBatch",
    "StochasticSampling",
    "SyncReplayOptimizer",
    "SyncReplaySettings",
    "SyncSamplesOptimizer",
    "SyncSamplesSettings",
    "Target",
    "Tensor",
    "Timers",
    "TrainablePolicy",
    "Units",
    "Weights",
    "WorkerSet",
    "actor_critic",
    "as_floats",
    "check_spaces",
    "flatten_tensors",
    "gae",
    "is_observation",
    "join",
    "map_tensors",
    "n_step_returns",
    "numpy_ops",
    "parse_assignments",
    "policy_head",
    "read_preset",
    "resolve_settings",
    "signature_of",
    "suggest",
    "text_encoding",
    "trainer_class",
    "unpack",
    "value_at",
    "vtrace",
    "with_default",
]
