"""DQN, and Ape-X: the same learner, fed by many workers through sharded replay."""

from functools import partial
from pathlib import Path

from rlcore.api import (
    Algorithm,
    AsyncReplayOptimizer,
    Objective,
    SyncReplayOptimizer,
    Target,
    trainer_class,
)
from rlcore_apex.config import ApexSettings, DQNSettings
from rlcore_apex.loss import n_step_transitions, q_loss
from rlcore_apex.network import action_values, q_extras, q_network

_PRESETS = Path(__file__).with_name("presets")

DQN = Algorithm(
    name="DQN",
    settings=DQNSettings,
    networks=q_network,
    distribution=action_values,
    extras=q_extras,
    objectives=lambda s: [Objective(partial(q_loss, double_q=s.double_q), trains=["q"])],
    targets=lambda s: {"q": Target(s.target_network_update_freq, s.tau)},
    postprocess=n_step_transitions,
    optimizer=SyncReplayOptimizer,
    presets=_PRESETS / "dqn",
)
APEX = DQN.with_updates(
    name="APEX",
    settings=ApexSettings,
    # First priorities then need no second pass through the network.
    record=["q_values"],
    optimizer=AsyncReplayOptimizer,
    presets=_PRESETS / "apex",
)

DQN_DEFAULT_CONFIG = DQN.default_config()
DEFAULT_CONFIG = APEX.default_config()
# The older spellings, which Ape-X's users know these two by.
DEFAULT_CONFIG["sample_batch_size"] = DEFAULT_CONFIG["rollout_fragment_length"]
DEFAULT_CONFIG["exploration"] = dict(DEFAULT_CONFIG["exploration_config"])

DQNTrainer = trainer_class(DQN, "DQNTrainer")
ApexTrainer = trainer_class(APEX, "ApexTrainer")
