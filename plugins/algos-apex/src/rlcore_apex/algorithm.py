"""DQN; Ape-X, which feeds it from many workers through sharded replay; and R2D2, with memory."""

from pathlib import Path

from rlcore.api import (
    Algorithm,
    AsyncReplayOptimizer,
    Objective,
    SyncReplayOptimizer,
    Target,
    trainer_class,
)
from rlcore_apex.config import ApexSettings, DQNSettings, R2D2Settings
from rlcore_apex.loss import loss_for, n_step_transitions, units_for
from rlcore_apex.network import action_values, q_extras, q_network

_PRESETS = Path(__file__).with_name("presets")

DQN = Algorithm(
    name="DQN",
    settings=DQNSettings,
    networks=q_network,
    distribution=action_values,
    extras=q_extras,
    objectives=lambda s: [Objective(loss_for(s), trains=["q"])],
    units=units_for,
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
R2D2 = DQN.with_updates(name="R2D2", settings=R2D2Settings, presets=_PRESETS / "r2d2")

DQN_DEFAULT_CONFIG = DQN.default_config()
R2D2_DEFAULT_CONFIG = R2D2.default_config()
DEFAULT_CONFIG = APEX.default_config()
# The older spellings, which Ape-X's users know these two by.
DEFAULT_CONFIG["sample_batch_size"] = DEFAULT_CONFIG["rollout_fragment_length"]
DEFAULT_CONFIG["exploration"] = dict(DEFAULT_CONFIG["exploration_config"])

DQNTrainer = trainer_class(DQN, "DQNTrainer")
R2D2Trainer = trainer_class(R2D2, "R2D2Trainer")
ApexTrainer = trainer_class(APEX, "ApexTrainer")
